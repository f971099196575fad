"""Cuts a model down to its features, and puts a new head on it."""

import math
from dataclasses import replace

from agent.support.errors import InputError
from agent.teach.head import Head
from agent.tflite.builder import GraphBuilder
from agent.tflite.editing import copy_graph, prune
from agent.tflite.graph import EDGETPU_OPERATOR, Graph, Operator
from agent.tflite.writer import check_writable

MAX_FEATURES = 16_384
# A hidden layer narrower than this has kept little but what its own classes needed.
_WIDE_ENOUGH = 256

_SQUASHING = {"SOFTMAX", "LOG_SOFTMAX", "LOGISTIC"}
_RELABELLING = {"RESHAPE", "SQUEEZE", "EXPAND_DIMS", "QUANTIZE", "DEQUANTIZE", "CAST"}
_POOLING = {"AVERAGE_POOL_2D", "MEAN"}
_DENSE = {"FULLY_CONNECTED", "CONV_2D", "BATCH_MATMUL"}


def cut_backbone(graph: Graph) -> Graph:
    """A graph whose one output is the features, as float32 [1, length]."""
    if any(operator.name == EDGETPU_OPERATOR for operator in graph.operators):
        raise InputError("expected a backbone that runs on the CPU, found one for the Edge TPU")
    if len(graph.inputs) != 1 or len(graph.outputs) != 1:
        raise InputError(
            "expected a classifier or an embedding model, with one input and one output; "
            f"found {len(graph.inputs)} and {len(graph.outputs)}"
        )
    builder = GraphBuilder(prune(graph, [_features(graph)]))
    check_writable(builder.graph)
    for tensor in builder.graph.tensors:
        tensor.shape_signature = None
    features = builder.graph.outputs[0]
    if builder.graph.tensors[features].dtype != "float32":
        features = builder.dequantize(features)
    shape = builder.shape(features)
    if len(shape) == 4 and min(shape[1:]) > 1:
        features = builder.mean(features, _spatial_axes(shape))
    length = math.prod(builder.shape(features))
    if not 2 <= length <= MAX_FEATURES:
        raise InputError(f"expected 2 to {MAX_FEATURES:,} features, found {length:,}")
    backbone = builder.finish(builder.reshape(features, (1, length), name="embedding"))
    return replace(backbone, metadata={}, description="edgesight teach")


def standard_input(graph: Graph, *, channels_first: bool, bgr: bool) -> Graph:
    """The graph taking RGB or grey [1, height, width, channels], as other programs expect."""
    graph = copy_graph(graph)
    inner = graph.tensors[graph.inputs[0]]
    shape = inner.shape
    if not (channels_first or bgr or len(shape) == 3):
        inner.name = "image"
        return graph
    inner.name = "image/rearranged"
    later, graph.operators, (inner_index,), graph.inputs = graph.operators, [], graph.inputs, ()
    builder = GraphBuilder(graph)
    if len(shape) == 3:
        builder.reshape(builder.input((*shape, 1), inner.dtype, inner.quantization, "image"), shape)
    else:
        standard = (1, *shape[2:], shape[1]) if channels_first else shape
        x = builder.input(standard, inner.dtype, inner.quantization, "image")
        if bgr:
            order = builder.constant([2, 1, 0], "int32")
            x = builder.operator("GATHER", [x, order], None, {"axis": 3})
        if channels_first:
            builder.transpose(x, (0, 3, 1, 2))
    graph.operators[-1].outputs = (inner_index,)
    graph.operators += later
    return prune(graph)


def attach_head(backbone: Graph, head: Head) -> Graph:
    builder = GraphBuilder(copy_graph(backbone))
    options = {"fused_activation_function": "NONE"}
    unit = builder.operator("L2_NORMALIZATION", backbone.outputs, None, options)
    logits = builder.fully_connected(unit, head.weights, head.bias, name="logits")
    return builder.finish(builder.softmax(logits, name="probability"))


def _spatial_axes(shape: tuple[int, ...]) -> tuple[int, int]:
    """A feature map has more channels than rows."""
    return (2, 3) if shape[1] > max(shape[2:]) else (1, 2)


def _features(graph: Graph) -> int:
    """What goes into a classifier's last layer, or an embedding model's own output."""
    output = graph.outputs[0]
    last = _source(graph, output, _RELABELLING)
    squashed = last is not None and last.name in _SQUASHING
    last = _source(graph, output, _RELABELLING | _SQUASHING)
    if squashed and last and last.name in _POOLING:
        # SqueezeNet and its kin make a map for each class, and then average it.
        maps = _source(graph, last.inputs[0], _RELABELLING | {"RELU"})
        return maps.inputs[0] if maps and maps.name == "CONV_2D" else last.outputs[0]
    if not (last and _is_dense(graph, last)):
        if _is_map(graph, output) and _length(graph, output) > 16 * MAX_FEATURES:
            shape = list(graph.tensors[output].shape)
            raise InputError(f"expected a classifier or an embedding model, found outputs {shape}")
        return last.outputs[0] if squashed and last else output
    if not squashed and last.options.get("fused_activation_function", "NONE") != "NONE":
        return output  # class scores do not end in a ReLU
    features = last.inputs[0]
    while _length(graph, features) < _WIDE_ENOUGH:
        hidden = _source(graph, features, _RELABELLING | {"RELU"})
        if not (hidden and _is_dense(graph, hidden)):
            break
        if not _length(graph, features) < _length(graph, hidden.inputs[0]) <= MAX_FEATURES:
            break
        features = hidden.inputs[0]
    return features


def _source(graph: Graph, tensor: int, skipping: set[str]) -> Operator | None:
    """The operator behind a tensor, past those named and any bias added on its own."""
    for operator in reversed(graph.operators):
        if tensor in operator.outputs:
            adds_bias = operator.name == "ADD" and _is_constant(graph, operator.inputs[1])
            if operator.name not in skipping and not adds_bias:
                return operator
            tensor = operator.inputs[0]
    return None


def _is_constant(graph: Graph, tensor: int) -> bool:
    source = graph.producer(tensor)
    if source and source.name == "DEQUANTIZE":  # float16 weights
        tensor = source.inputs[0]
    return graph.tensors[tensor].data is not None


def _is_dense(graph: Graph, operator: Operator) -> bool:
    return operator.name in _DENSE and not _is_map(graph, operator.outputs[0])


def _is_map(graph: Graph, tensor: int) -> bool:
    return sum(length > 1 for length in graph.tensors[tensor].shape) > 1


def _length(graph: Graph, tensor: int) -> int:
    return math.prod(graph.tensors[tensor].shape)
