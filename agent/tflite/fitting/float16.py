"""Stores a graph's float16 weights as the float32 that the runtime makes of them."""

from agent.tflite.editing import copy_graph, prune
from agent.tflite.fitting.cuts import constant_of
from agent.tflite.graph import Graph


def widen_float16(original: Graph) -> Graph:
    """A constant, unlike an operator's result, can be in several stages without joining them."""
    graph = copy_graph(original)
    for operator in list(graph.operators):
        if operator.name == "DEQUANTIZE":
            [index] = operator.outputs
            if index not in graph.outputs and (data := constant_of(original, index)) is not None:
                graph.tensors[index].data = data
                graph.operators.remove(operator)
    return prune(graph)
