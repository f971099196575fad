"""Clues to the pixel range of a model that does not state it."""

import re

import numpy as np

from agent.model.presets import CAFFE, IMAGENET, RAW, SYMMETRIC, UNIT, Pixels
from agent.model.recognisers.evidence import TRANSPARENT, Evidence
from agent.model.spec import Origin, TensorSpec, Value
from agent.model.tensors import tensor_spec

_CALIBRATED_RANGES = (
    ((0.0, 1.0), UNIT),
    ((-1.0, 1.0), SYMMETRIC),
    ((0.0, 255.0), RAW),
    ((-2.118, 2.64), IMAGENET),
    ((-123.68, 151.06), CAFFE),
)
_REARRANGING = {"PAD", "REVERSE_V2", "STRIDED_SLICE", "RESIZE_BILINEAR"}
_SYMMETRIC_BACKBONES = re.compile(r"mobilenet|inception|xception|nasnet|resnet\d+_?v2")
_FIRST_STEPS = 8


def calibrated_pixels(tensor: TensorSpec) -> Pixels | None:
    """The usual normalisation whose range a tensor was quantised over."""
    if tensor.dtype not in ("uint8", "int8") or (span := tensor.real_range) is None:
        return None
    for (low, high), pixels in _CALIBRATED_RANGES:
        if abs(span[0] - low) + abs(span[1] - high) < 0.04 * (high - low):
            return pixels
    return None


def infer_pixels(evidence: Evidence) -> Value[Pixels]:
    """For an input of real numbers."""
    if found := _from_first_steps(evidence):
        return found
    if "rescaling" in evidence.tensor_names:
        return Value(RAW, Origin.GUESS, "a Keras Rescaling layer seems folded into the weights")
    if evidence.picture.data_format.value == "channels_first" and evidence.picture.channels == 3:
        return Value(IMAGENET, Origin.GUESS, "usual for PyTorch, where channels come first")
    if backbone := _SYMMETRIC_BACKBONES.search(evidence.tensor_names):
        return Value(SYMMETRIC, Origin.GUESS, f"-1 to 1 is usual for {backbone[0]}")
    return Value(UNIT, Origin.GUESS, "nothing in the file tells; 0 to 1 is the most common")


def _from_first_steps(evidence: Evidence) -> Value[Pixels] | None:
    graph, tensor = evidence.graph, evidence.graph.inputs[0]
    for _ in range(_FIRST_STEPS):
        step = next((op for op in graph.consumers(tensor) if op.name != "SHAPE"), None)
        if step is None or not step.outputs:
            break
        if step.name in ("MUL", "DIV", "ADD", "SUB"):
            constant = _constant(evidence, next((i for i in step.inputs if i != tensor), tensor))
            return None if constant is None else _from_arithmetic(step.name, constant)
        if step.name not in TRANSPARENT | _REARRANGING:
            break
        tensor = step.outputs[0]
        if step.name == "QUANTIZE" and (
            pixels := calibrated_pixels(tensor_spec(graph.tensors[tensor]))
        ):
            # Converters are often calibrated on pictures that training would have scaled.
            return Value(pixels, Origin.GUESS, "the graph quantises its input over this range")
    return None


def _constant(evidence: Evidence, index: int) -> float | None:
    """The size of a constant that has one value, or one for each channel."""
    tensor = evidence.graph.tensors[evidence.source(index)[0]]
    if tensor.data is None or tensor.data.size not in (1, 3):
        return None
    return float(np.abs(tensor_spec(tensor).real(tensor.data)).mean())


def _from_arithmetic(operator: str, constant: float) -> Value[Pixels] | None:
    why = f"the graph scales its own input: it starts with {operator} {constant:.4g}"
    if operator in ("ADD", "SUB"):
        pixels = RAW if constant > 10 else UNIT if 0.3 < constant < 0.7 else None
    else:
        factor = constant if operator == "MUL" else 1 / (constant or 1)
        pixels = RAW if factor < 0.03 else UNIT if round(factor, 1) in (2, 255) else None
    return Value(pixels, Origin.GRAPH, why) if pixels else None
