"""Works out the picture that a model takes and the shapes that it gives."""

import math
import re
from dataclasses import replace
from pathlib import Path

from agent.config.model import MAX_INPUT_SIDE, MAX_OUTPUTS, PreprocessSettings
from agent.model.evidence import refuse
from agent.model.probe import probe
from agent.model.spec import InputPicture, Origin, Shape, TensorSpec, Value
from agent.model.unusable import refuse_by_operators
from agent.support.errors import InputError, one_line
from agent.tflite.graph import DETECTION_OPERATOR, EDGETPU_OPERATOR, Graph, Tensor
from agent.tflite.metadata import Metadata

MAX_BATCH = 64
MAX_BATCH_PIXELS = MAX_INPUT_SIDE**2

_ANY_SIZE = (256, 256)
_TYPES = ("float32", "float16", "float64", "uint8", "int8", "uint16", "int16", "int32", "int64")
_AUDIO_OPERATORS = {"RFFT2D", "AudioSpectrogram", "Mfcc", "AudioMicrofrontend"}
_AUDIO_NAME = re.compile(r"audio|waveform|mfcc|spectrogram", re.IGNORECASE)
_SELECTING = {"NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", "WHERE"}
_FORMATS = {"tf": "channels_last", "th": "channels_first"}


def tensor_spec(tensor: Tensor) -> TensorSpec:
    plain = TensorSpec(tensor.name, tensor.shape, tensor.dtype)
    stored = tensor.quantization
    if not stored or not stored.scale or "int" not in tensor.dtype:
        return plain
    zero_point = stored.zero_point[0] if stored.zero_point else 0
    if not 0 <= stored.scale[0] < 1e30 or abs(zero_point) > 2**16:
        raise InputError(
            f"expected a usable quantisation for {plain}, found {stored.scale[0]}, {zero_point}"
        )
    return replace(plain, scale=stored.scale[0], zero_point=zero_point)


def refuse_unusable(graph: Graph, metadata: Metadata) -> None:
    names = {operator.name for operator in graph.operators}
    inputs = [graph.tensors[index] for index in graph.inputs]
    refuse_by_operators(names)
    if (
        names & _AUDIO_OPERATORS
        or any(tensor.content == "audio" for tensor in metadata.inputs)
        or any(_AUDIO_NAME.search(tensor.name) and tensor.shape[-1:] != (3,) for tensor in inputs)
    ):
        refuse("an audio model")
    if flex := sorted(name for name in names if name.startswith("Flex")):
        refuse(
            f"a model with Flex operators ({one_line(', '.join(flex), 120)})",
            "they need TensorFlow itself, so convert it with TFLITE_BUILTINS only",
        )
    if len(inputs) != 1:
        raise InputError(f"expected one input, a picture; found {len(inputs)} inputs")
    if not 1 <= len(graph.outputs) <= MAX_OUTPUTS:
        raise InputError(f"expected 1 to {MAX_OUTPUTS} outputs, found {len(graph.outputs)}")
    for tensor in (*inputs, *(graph.tensors[index] for index in graph.outputs)):
        if tensor.dtype not in _TYPES:
            raise InputError(f"expected numbers in {tensor.name[:80]!r}, found {tensor.dtype}")


def read_input(graph: Graph, settings: PreprocessSettings) -> tuple[TensorSpec, InputPicture, int]:
    """The input at the size that it will have, its picture, and its batch size."""
    tensor = graph.tensors[graph.inputs[0]]
    spec = tensor_spec(tensor)
    shape = list(_unflattened(graph, tensor))
    signature = tensor.shape_signature or ()
    free = (
        {i for i, n in enumerate(signature) if n == -1} if len(signature) == len(shape) else set()
    )
    data_format, rows, columns, channel = _axes(shape, settings, spec)
    if free & {rows, columns} and (settings.size or 1 in (shape[rows], shape[columns])):
        for axis, length in zip((columns, rows), settings.size or _ANY_SIZE, strict=True):
            shape[axis] = length if axis in free else shape[axis]
    batched = 0 not in (rows, channel)
    if batched and 0 in free:
        shape[0] = 1
    channels = 1 if channel is None else shape[channel]
    picture = InputPicture(
        shape[columns], shape[rows], min(channels, 3), data_format, channels == 4
    )
    size, batch = (picture.width, picture.height), shape[0] if batched else 1
    if settings.size and settings.size != size:
        raise InputError(
            f"preprocess.size: expected the model's fixed {list(size)}, found {list(settings.size)}"
        )
    if not (1 <= min(size) <= max(size) <= MAX_INPUT_SIDE and 1 <= batch <= MAX_BATCH):
        raise InputError(
            f"expected an input of at most {MAX_BATCH} pictures "
            f"with sides up to {MAX_INPUT_SIDE}, found {spec}"
        )
    if batch * picture.width * picture.height > MAX_BATCH_PIXELS:
        raise InputError(
            f"expected at most {MAX_BATCH_PIXELS:,} pixels in a batch, found {spec}; "
            "export with a batch of 1"
        )
    return (
        (replace(spec, shape=tuple(shape)) if len(shape) == len(spec.shape) else spec),
        picture,
        batch,
    )


def _unflattened(graph: Graph, tensor: Tensor) -> Shape:
    """Early Edge Impulse models take a flat vector, and make a square picture of it at once."""
    if len(tensor.shape) == 2:
        for operator in graph.operators[:8]:
            shape = graph.tensors[operator.outputs[0]].shape if operator.outputs else ()
            if (
                operator.name == "RESHAPE"
                and len(shape) == 4
                and shape[1] == shape[2] > 1
                and math.prod(shape) == math.prod(tensor.shape)
            ):
                return shape
    return tensor.shape


def _axes(
    shape: list[int], settings: PreprocessSettings, spec: TensorSpec
) -> tuple[Value[str], int, int, int | None]:
    """The data format, and the axes of rows, columns and channels."""
    layouts: dict[str, tuple[int, int, int | None]] = {}
    if len(shape) == 4:
        layouts = {"channels_last": (1, 2, 3), "channels_first": (2, 3, 1)}
    elif len(shape) == 3 and shape[0] == 1 and min(shape[1:]) > 1:
        layouts = dict.fromkeys(("channels_last", "channels_first"), (1, 2, None))
    elif len(shape) == 3 and shape[0] > 1:
        layouts = {"channels_last": (0, 1, 2), "channels_first": (1, 2, 0)}
    fitting = [name for name, (_, _, c) in layouts.items() if c is None or shape[c] in (1, 3)]
    fitting = fitting or [name for name, (_, _, c) in layouts.items() if shape[c or 0] == 4]
    if not fitting:
        kind = "audio samples or other features" if len(shape) < 4 else "something else"
        raise InputError(
            f"expected a picture with 1, 3 or 4 channels as input, found {kind}: {spec}"
        )
    if settings.data_format is None:
        return Value(fitting[0], Origin.GRAPH, f"the input is {shape}"), *layouts[fitting[0]]
    wanted = _FORMATS.get(settings.data_format, settings.data_format)
    if wanted not in fitting:
        raise InputError(
            f"preprocess.data_format: expected {fitting[0]} for the input {shape}, found {wanted}"
        )
    return Value(wanted, Origin.SETTING, "set"), *layouts[wanted]


def read_outputs(
    graph: Graph, model: Path, input_shape: Shape, batch: int, runtime: str
) -> tuple[TensorSpec, ...]:
    outputs = [tensor_spec(graph.tensors[index]) for index in graph.outputs]
    names = {operator.name for operator in graph.operators}
    # An open size is declared as 1. Where it depends on what was found, a run tells no more.
    open_sized = not names & _SELECTING and any(
        -1 in (graph.tensors[index].shape_signature or ())[1:] for index in graph.outputs
    )
    resized = input_shape != graph.tensors[graph.inputs[0]].shape
    unsure = resized or open_sized or not all(o.shape for o in outputs)
    # The detection operator's outputs are known by their place, whatever their shapes.
    if unsure and not names & {DETECTION_OPERATOR, EDGETPU_OPERATOR}:
        shapes = probe(model, input_shape, runtime)
        outputs = [replace(o, shape=shape) for o, shape in zip(outputs, shapes, strict=True)]
    elif any(min(output.shape, default=1) < 0 for output in outputs):
        raise InputError(
            f"expected outputs of a real size, found {one_line(', '.join(map(str, outputs)), 200)}"
        )
    return tuple(
        replace(o, shape=(1, *o.shape[1:])) if batch > 1 and o.shape[:1] == (batch,) else o
        for o in outputs
    )
