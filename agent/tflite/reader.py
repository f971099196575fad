"""Reads a .tflite file's graph without a runtime."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agent.support.errors import InputError
from agent.tflite import schema
from agent.tflite.graph import ABSENT, Graph, Operator, Quantization, Tensor
from agent.tflite.options import read_builtin_options, read_custom_options
from agent.tflite.tables import Damaged, FlatBuffer, FlatTable, reporting_damage

MAX_TENSORS = 100_000
MAX_OPERATORS = 50_000
MAX_SUBGRAPHS = 10_000
MAX_METADATA_ENTRIES = 256
MAX_RANK = 16

_Span = tuple[int, int]


def read_graph(content: bytes) -> Graph:
    """The main graph of a model. Raises InputError, and nothing else, on any other bytes."""
    if content[4:8] != schema.FILE_IDENTIFIER:
        raise InputError(f"not a TFLite model: expected 'TFL3' at byte 4, found {_kind(content)}")
    with reporting_damage("the model"):
        return _read_model(FlatBuffer(content).root())


def _kind(content: bytes) -> str:
    start = content[:200].lstrip()
    if not content:
        return "an empty file"
    if start.startswith(b"<"):
        return "a web page"
    if start.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer"
    if start.startswith(b"PK"):
        return "a ZIP archive"
    if start.startswith((b"\xff\xd8\xff", b"\x89PNG")):
        return "a picture"
    return f"a file that starts with {content[:8]!r}"


def _read_model(model: FlatTable) -> Graph:
    subgraphs = model.tables(2, MAX_SUBGRAPHS, "subgraphs")
    if not subgraphs:
        raise Damaged("it has no graph")
    main = subgraphs[0]
    buffers = [_buffer_span(table) for table in model.tables(4, 2 * MAX_TENSORS, "buffers")]
    codes = [_operator_code(table) for table in model.tables(1, MAX_OPERATORS, "operator codes")]
    tensors = [_tensor(table, buffers) for table in main.tables(0, MAX_TENSORS, "tensors")]
    operators = [
        _operator(table, codes, len(tensors))
        for table in main.tables(3, MAX_OPERATORS, "operators")
    ]
    metadata = {
        entry.text(0): entry.copy(*_buffer(buffers, entry.scalar(1, "I")))
        for entry in model.tables(6, MAX_METADATA_ENTRIES, "metadata entries")
    }
    return Graph(
        tensors,
        operators,
        inputs=_indices(main, 1, 0, len(tensors)),
        outputs=_indices(main, 2, 0, len(tensors)),
        metadata=metadata,
        description=model.text(3),
    )


def _indices(table: FlatTable, slot: int, least: int, tensor_count: int) -> tuple[int, ...]:
    indices = table.numbers(slot, "i")
    for index in indices:
        if not least <= index < tensor_count:
            raise Damaged(f"it refers to tensor {index} of {tensor_count}")
    return indices


def _outside_span(table: FlatTable, slot: int) -> _Span | None:
    """Newer exporters put large data after the FlatBuffer, and give its offset and size."""
    start = table.scalar(slot, "Q")
    if start <= 1:
        return None
    size = table.scalar(slot + 1, "Q")
    if start + size > len(table.source.content):
        raise Damaged("it is cut short")
    return start, size


def _buffer_span(table: FlatTable) -> _Span:
    return _outside_span(table, 1) or table.span(0)


def _buffer(buffers: list[_Span], index: int) -> _Span:
    if index < len(buffers):
        return buffers[index]
    if index:
        raise Damaged(f"it refers to buffer {index} of {len(buffers)}")
    return 0, 0


def _tensor(table: FlatTable, buffers: list[_Span]) -> Tensor:
    shape = table.numbers(0, "i")
    signature = table.numbers(7, "i")
    if max(len(shape), len(signature)) > MAX_RANK or min(shape, default=0) < -1:
        raise Damaged(f"a tensor has the shape {list(shape[: MAX_RANK + 1])}")
    tensor = Tensor(
        name=table.text(3),
        shape=shape,
        dtype=table.choice(1, schema.TENSOR_TYPES),
        shape_signature=signature or None,
        variable=bool(table.scalar(5, "?")),
    )
    if tensor.dtype not in schema.TENSOR_TYPES:
        tensor.dtype = f"type {tensor.dtype}"
        tensor.unwritable = "an unknown type"
    if parameters := table.table(4):
        tensor.quantization = _quantization(parameters)
        if parameters.scalar(4, "B"):
            tensor.unwritable = "block-wise or custom quantisation"
    if table.field(6):
        tensor.unwritable = "sparse weights"
    if table.scalar(10, "I"):
        tensor.unwritable = "weights in another file"
    start, size = _buffer(buffers, table.scalar(2, "I"))
    if size:
        tensor.data = _data(tensor, table.source.content, start, size)
    return tensor


def _quantization(table: FlatTable) -> Quantization | None:
    scale = table.numbers(2, "f")
    if not scale:
        return None
    zero_point = table.numbers(3, "q") or (0,)
    if len(zero_point) == 1:
        zero_point *= len(scale)
    if len(zero_point) != len(scale):
        raise Damaged(f"a tensor has {len(scale)} scales and {len(zero_point)} zero points")
    return Quantization(scale, zero_point, table.scalar(6, "i"))


def _data(tensor: Tensor, content: bytes, start: int, size: int) -> NDArray[Any]:
    if tensor.unwritable or tensor.dtype not in schema.NUMPY_TYPES:
        return np.frombuffer(content, np.uint8, size, start)
    dtype = np.dtype(tensor.dtype)
    count = math.prod(tensor.shape)
    if min(tensor.shape, default=1) < 1 or count * dtype.itemsize > size:
        raise Damaged(f"a {tensor.dtype} tensor of shape {list(tensor.shape)} has {size} bytes")
    return np.frombuffer(content, dtype, count, start).reshape(tensor.shape)


def _operator_code(table: FlatTable) -> tuple[str, bool, int]:
    # Codes above 127 needed a second field; older files have only the first.
    code = max(table.scalar(0, "b"), table.scalar(3, "i"))
    version = table.scalar(2, "i", 1)
    if code == schema.OPERATOR_CODES["CUSTOM"]:
        return table.text(1), True, version
    known = 0 <= code < len(schema.OPERATOR_NAMES)
    return schema.OPERATOR_NAMES[code] if known else f"BUILTIN_{code}", False, version


def _operator(table: FlatTable, codes: list[tuple[str, bool, int]], tensor_count: int) -> Operator:
    index = table.scalar(0, "I")
    if index >= len(codes):
        raise Damaged(f"it refers to operator code {index} of {len(codes)}")
    name, custom, version = codes[index]
    inputs = _indices(table, 1, ABSENT, tensor_count)
    outputs = _indices(table, 2, ABSENT, tensor_count)
    operator = Operator(name, inputs, outputs, custom=custom, version=version)
    if custom:
        operator.custom_options = table.copy(*(_outside_span(table, 9) or table.span(5)))
        operator.options = read_custom_options(operator.custom_options)
        return operator
    operator.options, complete = read_builtin_options(name, table.scalar(3, "B"), table.table(4))
    if name in schema.CONTROL_FLOW or name.startswith("STABLEHLO_"):
        operator.unwritable = "other subgraphs or StableHLO options"
    elif name not in schema.OPERATOR_CODES:
        operator.unwritable = "an unknown code"
    elif not complete or table.field(12) or table.span(8, 4)[1]:
        operator.unwritable = "unknown options"
    return operator
