"""Gives a backbone the one kind of input that every TFLite program can feed."""

from dataclasses import replace

import numpy as np

from agent.model.preprocess.preprocessor import level_table
from agent.model.spec import ModelSpec
from agent.tflite.builder import GraphBuilder
from agent.tflite.editing import join
from agent.tflite.graph import Graph, Tensor
from agent.tflite.metadata import Normalization


def standard_input(graph: Graph, spec: ModelSpec) -> tuple[Graph, Normalization]:
    """The graph taking RGB [1, height, width, 3], as bytes or as floats with one mean and std.

    Whatever else `spec` asks of its caller moves into the graph.
    """
    shape = (1, spec.picture.height, spec.picture.width, 3)
    inner = graph.tensors[graph.inputs[0]]
    builder = GraphBuilder()
    if inner.shape == shape and spec.color.value == "rgb" and _takes_plain_pixels(spec):
        image = builder.input(shape, inner.dtype, inner.quantization, "image")
        normalization = Normalization(spec.mean.value[:1], spec.std.value[:1])
    else:
        image = _adapt(builder, builder.input(shape, name="image"), spec, inner)
        normalization = Normalization((0.0,), (1.0,))
    joined = join(builder.finish(image), graph)
    return replace(joined, description=graph.description), normalization


def _takes_plain_pixels(spec: ModelSpec) -> bool:
    mean, std = spec.mean.value, spec.std.value
    if len(set(mean)) > 1 or len(set(std)) > 1 or spec.picture.channels != 3:
        return False
    if spec.input.dtype == "uint8":  # other programs copy the bytes, and ignore normalisation
        return bool(np.abs(level_table(spec.input, mean, std).T - np.arange(256)).max() <= 1)
    return spec.input.dtype == "float32"


def _adapt(builder: GraphBuilder, image: int, spec: ModelSpec, inner: Tensor) -> int:
    channels = spec.picture.channels
    mixing = {
        "rgb": np.eye(3),
        "bgr": np.eye(3)[::-1],
        "gray": np.array([spec.gray_weights.value] * channels),
    }[spec.color.value]
    mean, std = (np.broadcast_to(values.value, channels) for values in (spec.mean, spec.std))
    # Channel order, greying and normalisation are together one 1×1 convolution.
    x = builder.conv2d(image, (mixing / std[:, None]).reshape(channels, 1, 1, 3), -mean / std)
    if spec.picture.data_format.value == "channels_first" and channels > 1:
        x = builder.transpose(x, (0, 3, 1, 2))
    if builder.shape(x) != inner.shape:
        x = builder.reshape(x, inner.shape)
    if spec.input.scale and inner.quantization:
        return builder.quantize(x, inner.dtype, inner.quantization)
    return x if inner.dtype == "float32" else builder.operator("CAST", [x], dtype=inner.dtype)
