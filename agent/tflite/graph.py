"""A TFLite model's main graph, as plain data."""

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

EDGETPU_OPERATOR = "edgetpu-custom-op"
DETECTION_OPERATOR = "TFLite_Detection_PostProcess"

# Stands in an operator's inputs for an optional one that is left out, such as a bias.
ABSENT = -1


@dataclass(frozen=True)
class Quantization:
    """real = (stored - zero_point) * scale, with one pair for the tensor or for each of `axis`."""

    scale: tuple[float, ...]
    zero_point: tuple[int, ...]
    axis: int = 0

    @classmethod
    def of(cls, scale: float, zero_point: int = 0) -> "Quantization":
        return cls((scale,), (zero_point,))


@dataclass(eq=False)
class Tensor:
    """An activation, or a constant when it has `data`.

    Data that was read from a file is a read-only view of that file's bytes. A type that numpy
    lacks ("int4", "string"), or a sparse constant, has its stored bytes as flat uint8.
    """

    name: str
    shape: tuple[int, ...]
    dtype: str
    quantization: Quantization | None = None
    data: NDArray[Any] | None = None
    shape_signature: tuple[int, ...] | None = None  # -1 marks an axis of any length
    variable: bool = False
    unwritable: str = ""  # what the file says of it that this class cannot hold


@dataclass(eq=False)
class Operator:
    """One step of the graph. `inputs` and `outputs` are tensor indices.

    `options` has the schema's field names, with enumerations as text: `padding` ("SAME"),
    `stride_w`, `stride_h`, `dilation_w_factor`, `filter_width`, `fused_activation_function`...
    """

    name: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    options: dict[str, Any] = field(default_factory=dict)
    custom: bool = False
    version: int = 1
    custom_options: bytes | None = None  # as stored; written in preference to `options`
    unwritable: str = ""  # what the file says of it that this class cannot hold


@dataclass(eq=False)
class Graph:
    """Subgraph 0 of a model, which is the one that an interpreter runs."""

    tensors: list[Tensor]
    operators: list[Operator]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    metadata: dict[str, bytes] = field(default_factory=dict)
    description: str = ""

    @property
    def compiled(self) -> bool:
        """Whether it has been through the Edge TPU compiler."""
        return any(operator.name == EDGETPU_OPERATOR for operator in self.operators)

    def producer(self, tensor: int) -> Operator | None:
        """The operator that computes a tensor; None for an input or a constant."""
        return next((op for op in reversed(self.operators) if tensor in op.outputs), None)

    def consumers(self, tensor: int) -> list[Operator]:
        """The operators that read a tensor, in the order that they run."""
        return [op for op in self.operators if tensor in op.inputs]

    def add_tensor(self, tensor: Tensor) -> int:
        """Appends a tensor and returns its index."""
        self.tensors.append(tensor)
        return len(self.tensors) - 1
