"""Turns a uint8 graph into float32 for its first layers and int8 for the rest.

Early layers have few weights and many pixels. There float32 costs little memory, and spares a
requantisation of every pixel, which is most of what such a layer does. Late layers hold nearly
all the weights, and as int8 those stay small enough for the processor's cache.
"""

from dataclasses import replace

from agent.tflite.editing import join, narrow_points, prune
from agent.tflite.graph import Graph
from agent.tflite.rewrite.common import NotRewritable, check_rewritable, is_quantized_uint8
from agent.tflite.rewrite.float32 import to_float32
from agent.tflite.rewrite.int8 import to_int8

FLOAT_WEIGHTS = 150_000


def to_mixed(original: Graph, float_weights: int = FLOAT_WEIGHTS) -> Graph:
    """Raises NotRewritable for a graph that is not wholly understood, or has no place to cut."""
    check_rewritable(original)
    cut = _cut(original, float_weights)
    early, late = prune(original, [cut]), prune(replace(original, inputs=(cut,)))
    return join(to_float32(early), to_int8(late))


def _cut(graph: Graph, float_weights: int) -> int:
    narrow = set(narrow_points(graph))
    cut, weights = None, 0
    for operator in graph.operators:
        constants = (graph.tensors[index].data for index in operator.inputs[:2])
        weights += sum(data.size for data in constants if data is not None)
        if weights > float_weights:
            if cut is None:
                break
            return cut
        if operator.outputs[0] in narrow and is_quantized_uint8(graph.tensors[operator.outputs[0]]):
            cut = operator.outputs[0]
    raise NotRewritable("it has no place to cut between few weights and many")
