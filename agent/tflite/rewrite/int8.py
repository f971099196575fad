"""Turns a uint8 graph into an int8 one with the same inputs and outputs.

Activations keep their scale and move their zero point, so they hold the same values. Weights
become symmetric per output channel, which leaves most channels exact.
"""

from dataclasses import replace

import numpy as np

from agent.tflite.builder import GraphBuilder
from agent.tflite.editing import copy_graph, prune
from agent.tflite.graph import ABSENT, DETECTION_OPERATOR, Graph, Operator, Quantization
from agent.tflite.quantization import dequantize
from agent.tflite.rewrite.common import CHANNEL_AXES, bias_of, check_rewritable, is_quantized_uint8

_SHIFT = 128


def to_int8(original: Graph, *, integers_only: bool = False) -> Graph:
    """Raises NotRewritable for a graph that is not wholly understood.

    The input passes through float32, which is exact, and several times quicker than the runtimes'
    own conversion. The Edge TPU's compiler needs `integers_only`.
    """
    check_rewritable(original)
    graph = copy_graph(original)
    operators, graph.operators = graph.operators, []
    builder = GraphBuilder(graph)
    signed = {
        index: _signed_twin(graph, index)
        for index, tensor in enumerate(original.tensors)
        if is_quantized_uint8(tensor)
    }
    for index in graph.inputs:
        if index in signed:
            source = index if integers_only else builder.dequantize(index)
            graph.operators.append(Operator("QUANTIZE", (source,), (signed[index],)))
    for old in operators:
        new = replace(
            old,
            inputs=tuple(signed.get(index, index) for index in old.inputs),
            outputs=tuple(signed.get(index, index) for index in old.outputs),
        )
        if old.name in CHANNEL_AXES and old.inputs[0] in signed:
            new.inputs = (new.inputs[0], *_symmetric_weights(builder, old))
        elif old.name == "CONCATENATION":
            new.inputs = tuple(_rescaled(builder, index, new.outputs[0]) for index in new.inputs)
        elif old.name == DETECTION_OPERATOR:
            new.inputs = tuple(_real(builder, index) for index in new.inputs)
        graph.operators.append(new)
    for index in graph.outputs:
        if index in signed:
            graph.operators.append(Operator("QUANTIZE", (signed[index],), (index,)))
    return prune(graph)


def _signed_twin(graph: Graph, index: int) -> int:
    tensor = graph.tensors[index]
    assert tensor.quantization is not None
    scale, zero_point = tensor.quantization.scale[0], tensor.quantization.zero_point[0]
    return graph.add_tensor(
        replace(
            tensor,
            name=f"{tensor.name}/int8",
            dtype="int8",
            quantization=Quantization.of(scale, zero_point - _SHIFT),
            data=None if tensor.data is None else np.asarray(tensor.data ^ _SHIFT).view(np.int8),
        )
    )


def _symmetric_weights(builder: GraphBuilder, operator: Operator) -> tuple[int, int]:
    """New weights and a new bias for a convolution or a fully connected layer."""
    tensors = builder.graph.tensors
    source, weights = (tensors[index] for index in operator.inputs[:2])
    assert source.quantization and weights.quantization and weights.data is not None
    axis = CHANNEL_AXES[operator.name]
    steps = weights.data.astype(np.float32) - weights.quantization.zero_point[0]
    # Older runtimes take only one scale for a fully connected layer.
    across = tuple(
        other for other in range(steps.ndim) if other != axis or operator.name == "FULLY_CONNECTED"
    )
    widening = np.maximum(np.abs(steps).max(across, keepdims=True) / 127, 1)
    scales = widening.reshape(-1) * np.float32(weights.quantization.scale[0])
    zeros = (0,) * len(scales)
    kernel = builder.constant(np.rint(steps / widening), "int8", name=f"{weights.name}/int8")
    tensors[kernel].quantization = Quantization(tuple(scales.tolist()), zeros, axis)

    # The runtime reads a bias in units of input scale × weight scale, whatever the bias declares.
    bias = np.zeros(steps.shape[axis])
    if bias_of(operator) != ABSENT:
        bias = np.rint(np.asarray(tensors[bias_of(operator)].data, float) / widening.reshape(-1))
    offsets = builder.constant(bias, "int32", name=f"{weights.name}/bias")
    bias_scales = scales * np.float32(source.quantization.scale[0])
    tensors[offsets].quantization = Quantization(tuple(bias_scales.tolist()), zeros)
    return kernel, offsets


def _rescaled(builder: GraphBuilder, index: int, like: int) -> int:
    """Unlike its uint8 kernel, the int8 concatenation does not rescale its inputs."""
    wanted = builder.graph.tensors[like].quantization
    if wanted is None or builder.graph.tensors[index].quantization == wanted:
        return index
    return builder.quantize(index, "int8", wanted)


def _real(builder: GraphBuilder, index: int) -> int:
    """The detection operator takes no int8, and dequantises uint8 slowly by itself."""
    tensor = builder.graph.tensors[index]
    if tensor.dtype != "int8":
        return index
    if tensor.data is not None:
        return builder.constant(dequantize(tensor.data, tensor.quantization), name=tensor.name)
    return builder.dequantize(index)
