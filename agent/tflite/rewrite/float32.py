"""Turns a uint8 graph into a float32 one with the same inputs and outputs."""

from dataclasses import replace

from agent.tflite.builder import GraphBuilder
from agent.tflite.editing import copy_graph, prune
from agent.tflite.graph import ABSENT, Graph, Operator, Quantization, Tensor
from agent.tflite.quantization import dequantize
from agent.tflite.rewrite.common import (
    CHANNEL_AXES,
    SATURATING,
    bias_of,
    check_rewritable,
    is_quantized_uint8,
)

_FUSED = "fused_activation_function"
_LIMITS = {
    "NONE": (float("-inf"), float("inf")),
    "RELU": (0.0, float("inf")),
    "RELU6": (0.0, 6.0),
    "RELU_N1_TO_1": (-1.0, 1.0),
}


def to_float32(original: Graph) -> Graph:
    """Raises NotRewritable for a graph that is not wholly understood."""
    check_rewritable(original)
    graph = copy_graph(original)
    operators, graph.operators = graph.operators, []
    builder = GraphBuilder(graph)
    real = {
        index: graph.add_tensor(_real_twin(tensor))
        for index, tensor in enumerate(original.tensors)
        if is_quantized_uint8(tensor)
    }
    for index in graph.inputs:
        if index in real:
            graph.operators.append(Operator("DEQUANTIZE", (index,), (real[index],)))
    for old in operators:
        new = replace(
            old,
            inputs=tuple(real.get(index, index) for index in old.inputs),
            outputs=tuple(real.get(index, index) for index in old.outputs),
        )
        if old.name in CHANNEL_AXES and old.inputs[0] in real and bias_of(old) != ABSENT:
            new.inputs = (*new.inputs[:2], _real_bias(builder, old))
        elif old.name in ("QUANTIZE", "DEQUANTIZE"):
            shape = builder.constant(builder.shape(old.outputs[0]), "int32")
            new = Operator("RESHAPE", (new.inputs[0], shape), new.outputs)
        graph.operators.append(new)
        quantization = graph.tensors[old.outputs[0]].quantization
        if old.name in SATURATING and old.outputs[0] in real and quantization:
            _restore_clamp(builder, new, quantization)
    for index in graph.outputs:
        if index in real:
            graph.operators.append(Operator("QUANTIZE", (real[index],), (index,)))
    return prune(graph)


def _real_twin(tensor: Tensor) -> Tensor:
    data = None if tensor.data is None else dequantize(tensor.data, tensor.quantization)
    name = f"{tensor.name}/float32"
    return replace(tensor, name=name, dtype="float32", quantization=None, data=data)


def _real_bias(builder: GraphBuilder, operator: Operator) -> int:
    source, weights, bias = (builder.graph.tensors[index] for index in operator.inputs)
    assert source.quantization and weights.quantization and bias.data is not None
    scale = source.quantization.scale[0] * weights.quantization.scale[0]
    return builder.constant(bias.data * scale, name=f"{bias.name}/float32")


def _restore_clamp(builder: GraphBuilder, operator: Operator, quantization: Quantization) -> None:
    """A uint8 output saturates, and converters lean on that in place of an activation."""
    scale, zero_point = quantization.scale[0], quantization.zero_point[0]
    least, most = _LIMITS.get(operator.options.get(_FUSED, "NONE"), _LIMITS["NONE"])
    least, most = max(least, -zero_point * scale), min(most, (255 - zero_point) * scale)
    if operator.options.get(_FUSED) in _LIMITS:
        for name, (low, high) in _LIMITS.items():
            if abs(low - least) < scale / 2 and abs(high - most) < scale / 2:
                operator.options[_FUSED] = name
                return
    output = operator.outputs[0]
    operator.outputs = (builder.tensor(builder.shape(output)),)
    raised = builder.operator("MAXIMUM", [operator.outputs[0], builder.constant(least)])
    builder.graph.operators.append(Operator("MINIMUM", (raised, builder.constant(most)), (output,)))
