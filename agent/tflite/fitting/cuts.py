"""Shape inference for a graph whose input is cut down to a window.

A cut says, for each axis of a tensor, which of its positions remain. A rule takes the cuts of an
operator's inputs and gives those of its outputs. Since positions are followed, and not only
lengths, a table of anchors can be cut to match, and an output can be padded back.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agent.tflite.graph import ABSENT, Graph, Operator

Positions = NDArray[np.intp]
Cut = tuple[Positions, ...]


class NotUnderstood(Exception):
    """An operator cannot run on cut inputs. The text says why, worded to follow its name."""


def whole(shape: Sequence[int]) -> Cut:
    return tuple(np.arange(length) for length in shape)


def lengths(cut: Cut) -> tuple[int, ...]:
    return tuple(map(len, cut))


def constant_of(graph: Graph, index: int) -> NDArray[Any] | None:
    """A constant's values, also when they are stored as float16."""
    tensor = graph.tensors[index]
    source = graph.producer(index) if tensor.data is None else None
    if source and source.name == "DEQUANTIZE":
        stored = graph.tensors[source.inputs[0]].data
        if stored is not None and stored.dtype == np.float16:
            return stored.astype(tensor.dtype)
    return tensor.data


@dataclass
class Step:
    """One operator under a rule, and the changes that the rule asks for."""

    graph: Graph
    operator: Operator
    cuts: dict[int, Cut]  # by tensor; one that is left out is whole
    #: By the position of an input: whole numbers to give it, or how to cut the constant there.
    arguments: dict[int, Sequence[int]] = field(default_factory=dict)
    constants: dict[int, Cut] = field(default_factory=dict)
    #: By the position of a computed input: fewer positions to slice it to, or more to fill with 0.
    narrowed: dict[int, Cut] = field(default_factory=dict)
    widened: dict[int, Cut] = field(default_factory=dict)
    #: Another operator, without options, that takes the first input and `arguments`.
    becomes: str | None = None

    def shape(self, position: int = 0) -> tuple[int, ...]:
        return self.graph.tensors[self.operator.inputs[position]].shape

    def cut(self, position: int = 0) -> Cut:
        return self.cuts.get(self.operator.inputs[position]) or whole(self.shape(position))

    @property
    def result(self) -> tuple[int, ...]:
        return self.graph.tensors[self.operator.outputs[0]].shape

    def numbers(self, position: int) -> list[int]:
        data = self.graph.tensors[self.operator.inputs[position]].data
        if data is None:
            raise NotUnderstood("has an argument that is computed")
        return [int(number) for number in data.ravel()]

    def only_cuts(self, position: int) -> None:
        others = (i for n, i in enumerate(self.operator.inputs) if n != position and i != ABSENT)
        if any(index in self.cuts for index in others):
            raise NotUnderstood("has weights that come from the picture")

    def needs_whole(self, axis: int, position: int = 0) -> None:
        if len(self.cut(position)[axis]) != self.shape(position)[axis]:
            raise NotUnderstood("works across the whole picture")

    def span(self, axis: int, position: int = 0) -> tuple[int, int]:
        """The start and length of what remains of an axis, which must be in one piece."""
        kept = self.cut(position)[axis]
        if kept[-1] - kept[0] + 1 != len(kept):
            raise NotUnderstood("slides along an axis that is not a row or a column")
        return int(kept[0]), len(kept)

    def match(self, *apart: int) -> list[Positions]:
        """The cut that the inputs share as they broadcast, but for some axes from the end.

        A grid that was scaled up from a coarser one may reach further, and loses those cells.
        """
        shared, positions = list(whole(self.result)), range(len(self.operator.inputs))
        for position in positions:
            for axis, length in enumerate(self.shape(position), -len(self.shape(position))):
                if axis not in apart and len(self.cut(position)[axis]) < min(
                    length, len(shared[axis])
                ):
                    shared[axis] = self.cut(position)[axis]
        for position in positions:
            own, shape = self.cut(position), self.shape(position)
            wanted = tuple(
                own[axis] if axis in apart or shape[axis] == 1 else shared[axis]
                for axis in range(-len(shape), 0)
            )
            if all(map(np.array_equal, own, wanted)):
                continue
            if constant_of(self.graph, self.operator.inputs[position]) is not None:
                self.constants[position] = wanted
            elif all(map(_has_in_one_piece, own, wanted)):
                self.narrowed[position] = wanted
            else:
                raise NotUnderstood("joins tensors that cover different parts of the picture")
        return shared


def _has_in_one_piece(kept: Positions, part: Positions) -> bool:
    return np.array_equal(kept[kept >= part[0]][: len(part)], part)


def _elementwise(step: Step) -> list[Cut]:
    return [tuple(step.match())]


def _concatenation(step: Step) -> list[Cut]:
    rank, parts = len(step.result), range(len(step.operator.inputs))
    axis = step.operator.options.get("axis", 0) % rank - rank
    cut = step.match(axis)
    starts = np.cumsum([0, *(step.shape(part)[axis] for part in parts)])
    cut[axis] = np.concatenate([step.cut(part)[axis] + starts[part] for part in parts])
    return [tuple(cut)]


def _pack(step: Step) -> list[Cut]:
    cut = step.cut()
    for position in range(len(step.operator.inputs)):
        if not all(map(np.array_equal, cut, step.cut(position))):
            raise NotUnderstood("stacks tensors that cover different parts of the picture")
    axis = step.operator.options.get("axis", 0) % len(step.result)
    return [(*cut[:axis], np.arange(step.result[axis]), *cut[axis:])]


def _unpack(step: Step) -> list[Cut]:
    axis = step.operator.options.get("axis", 0) % len(step.shape())
    step.needs_whole(axis)
    return [step.cut()[:axis] + step.cut()[axis + 1 :]] * len(step.operator.outputs)


def _sliding(step: Step) -> list[Cut]:
    """A convolution or a pool: it loses one output for each whole stride that its input lost."""
    step.only_cuts(0)
    step.needs_whole(3)
    options = step.operator.options
    cut, source = [step.cut()[0], *whole(step.result[1:])], list(step.cut())
    for axis, stride in ((1, options["stride_h"]), (2, options["stride_w"])):
        start, length = step.span(axis)
        before, after = start // stride, (step.shape()[axis] - start - length) // stride
        if before + after >= step.result[axis]:
            raise NotUnderstood("has a stride or a size that does not suit the picture's shape")
        cut[axis] = np.arange(before, step.result[axis] - after)
        source[axis] = np.arange(before * stride, step.shape()[axis] - after * stride)
    if lengths(tuple(source)) != lengths(step.cut()):
        step.widened[0] = tuple(source)
    return [tuple(cut)]


def _convolution(step: Step) -> list[Cut]:
    """One that takes each cell alone also suits a list of cells, which is cut into many pieces."""
    if step.shape(1)[1:3] != (1, 1) or step.result[:3] != step.shape()[:3]:
        return _sliding(step)
    return _along(step, 3)


def _scaled(step: Step, source: int = 0) -> Cut:
    step.only_cuts(source)
    step.needs_whole(3, source)
    cut = [step.cut(source)[0], *whole(step.result[1:])]
    for axis in (1, 2):
        start, length = step.span(axis, source)
        before, after = step.shape(source)[axis], step.result[axis]
        if start * after % before or length * after % before:
            raise NotUnderstood("scales by a factor that does not suit the picture's shape")
        cut[axis] = start * after // before + np.arange(length * after // before)
    return tuple(cut)


def _resize(step: Step) -> list[Cut]:
    if step.operator.name == "RESIZE_BILINEAR" and step.operator.options.get("align_corners"):
        raise NotUnderstood("aligns to the corners of the whole picture")
    cut = _scaled(step)
    step.arguments[1] = lengths(cut)[1:3]
    return [cut]


def _transpose_conv(step: Step) -> list[Cut]:
    cut = _scaled(step, 2)
    step.arguments[0] = lengths(cut)
    return [cut]


def _pad(step: Step) -> list[Cut]:
    cut = list(step.cut())
    for axis, added in enumerate(np.reshape(step.numbers(1), (-1, 2)).sum(axis=1)):
        if added:
            start, length = step.span(axis)
            cut[axis] = start + np.arange(length + added)
    return [tuple(cut)]


def _transpose(step: Step) -> list[Cut]:
    return [tuple(step.cut()[axis] for axis in step.numbers(1))]


def _reshaped(cut: Cut, shape: Sequence[int], new_shape: Sequence[int]) -> Cut:
    if math.prod(shape) != math.prod(new_shape):
        raise NotUnderstood("has a shape that is known only when it runs")
    kept = np.ones((), bool)
    for positions, length in zip(cut, shape, strict=True):
        kept = np.logical_and.outer(kept, np.isin(np.arange(length), positions))
    kept, axes = kept.reshape(new_shape), set(range(len(new_shape)))
    result = tuple(np.flatnonzero(kept.any(tuple(axes - {axis}))) for axis in sorted(axes))
    if math.prod(lengths(result)) != math.prod(lengths(cut)):
        raise NotUnderstood("divides the picture into parts of a fixed size")
    return result


def _reshape(step: Step) -> list[Cut]:
    cut = _reshaped(step.cut(), step.shape(), step.result)
    step.becomes, step.arguments[1] = "RESHAPE", lengths(cut)
    return [cut]


def _taken(kept: Positions, taken: range) -> tuple[Positions, tuple[int, int, int]]:
    """What remains of a slice of one axis, and the same slice of the cut axis."""
    _, places, remaining = np.intersect1d(kept, taken, assume_unique=True, return_indices=True)
    steps = np.unique(np.diff(places))
    if taken.step < 0 or not len(places) or len(steps) > 1:
        raise NotUnderstood("takes a part of the picture that does not survive the cut")
    return remaining, (int(places[0]), int(places[-1]) + 1, int(steps[0]) if len(steps) else 1)


def _slice(step: Step) -> list[Cut]:
    ranges = (range(a, a + n) for a, n in zip(step.numbers(1), step.result, strict=True))
    cut, slices = zip(*map(_taken, step.cut(), ranges), strict=True)
    step.arguments = {1: [start for start, _, _ in slices], 2: lengths(cut)}
    return [cut]


def _strided_slice(step: Step) -> list[Cut]:
    options, shape = step.operator.options, step.shape()
    begins, ends, strides = (step.numbers(position) for position in (1, 2, 3))
    if any(map(options.get, ("ellipsis_mask", "new_axis_mask", "offset"))):
        raise NotUnderstood("has an ellipsis, a new axis or an offset")
    cut = list(step.cut())
    for axis in reversed(range(len(begins))):
        from_start, to_end, dropped = (
            options.get(f"{name}_mask", 0) >> axis & 1 for name in ("begin", "end", "shrink_axis")
        )
        if dropped:
            step.needs_whole(axis)
            del cut[axis]
            continue
        part = slice(None if from_start else begins[axis], None if to_end else ends[axis])
        taken = range(shape[axis])[part.start : part.stop : strides[axis]]
        if len(cut[axis]) == shape[axis]:
            cut[axis] = np.arange(len(taken))
        else:
            cut[axis], (begins[axis], ends[axis], strides[axis]) = _taken(cut[axis], taken)
    step.arguments = {1: begins, 2: ends, 3: strides}
    return [tuple(cut)]


def _along(step: Step, axis: int, source: int = 0) -> list[Cut]:
    """For an operator that changes only the length of an axis that is whole."""
    step.only_cuts(source)
    cut, axis = step.cut(source), axis % len(step.shape(source))
    step.needs_whole(axis, source)
    shapes = [step.graph.tensors[index].shape for index in step.operator.outputs]
    after = len(cut) - axis - 1
    return [(*cut[:axis], *whole(s[axis : len(s) - after]), *cut[axis + 1 :]) for s in shapes]


def _gather(step: Step) -> list[Cut]:
    if step.operator.options.get("batch_dims"):
        raise NotUnderstood("has batches")
    return _along(step, step.operator.options.get("axis", 0))


def _tile(step: Step) -> list[Cut]:
    cut = list(step.cut())
    for axis, times in enumerate(step.numbers(1)):
        if times != 1:
            step.needs_whole(axis)
            cut[axis] = np.arange(step.result[axis])
    return [tuple(cut)]


def _reduce(step: Step) -> list[Cut]:
    cut = step.cut()
    axes = {axis % len(cut) for axis in step.numbers(1)}
    for axis in axes:
        step.needs_whole(axis)
    if len(step.result) == len(cut):
        return [tuple(np.arange(1) if axis in axes else kept for axis, kept in enumerate(cut))]
    return [tuple(kept for axis, kept in enumerate(cut) if axis not in axes)]


def _fully_connected(step: Step) -> list[Cut]:
    """Exporters also write attention's products so, with weights that come from the picture."""
    columns, inner = step.cut(1)
    if step.shape()[-1] != step.shape(1)[-1] or not np.array_equal(step.cut()[-1], inner):
        raise NotUnderstood("has weights for each place in the picture")
    bias = next(iter(step.operator.inputs[2:]), ABSENT)
    if bias != ABSENT and not np.array_equal(step.cut(2)[-1], columns):
        if constant_of(step.graph, bias) is None:
            raise NotUnderstood("joins tensors that cover different parts of the picture")
        step.constants[2] = (columns,)
    return [(*_reshaped(step.cut()[:-1], step.shape()[:-1], step.result[:-1]), columns)]


def _matrix_product(step: Step) -> list[Cut]:
    """In attention, each cell then attends to the cells that remain."""
    rows, inner = step.cut(0)[-2:]
    other_inner, columns = step.cut(1)[-2:]
    if step.operator.options.get("adj_x"):
        rows, inner = inner, rows
    if step.operator.options.get("adj_y"):
        other_inner, columns = columns, other_inner
    if not np.array_equal(inner, other_inner):
        raise NotUnderstood("has weights for each place in the picture")
    return [(*step.match(-2, -1)[:-2], rows, columns)]


_ELEMENTWISE = """
    ABS ADD ADD_N CAST CEIL COS DEQUANTIZE DIV ELU EQUAL EXP FLOOR FLOOR_DIV FLOOR_MOD GELU GREATER
    GREATER_EQUAL HARD_SWISH LEAKY_RELU LESS LESS_EQUAL LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR
    LOGISTIC MAXIMUM MINIMUM MUL NEG NOT_EQUAL POW PRELU QUANTIZE RELU RELU6 RELU_0_TO_1
    RELU_N1_TO_1 ROUND RSQRT SELECT_V2 SIGN SIN SQRT SQUARE SQUARED_DIFFERENCE SUB TANH
"""
_RULES: dict[str, Callable[[Step], list[Cut]]] = {
    _ELEMENTWISE: _elementwise,
    # Over cells, as in attention, the weight of the padding is shared among those that remain.
    "SOFTMAX": _elementwise,
    "CONV_2D DEPTHWISE_CONV_2D": _convolution,
    "MAX_POOL_2D AVERAGE_POOL_2D": _sliding,
    "RESIZE_NEAREST_NEIGHBOR RESIZE_BILINEAR": _resize,
    "SPACE_TO_DEPTH DEPTH_TO_SPACE": lambda step: [_scaled(step)],
    "TRANSPOSE_CONV": _transpose_conv,
    "PAD PADV2 MIRROR_PAD": _pad,
    "CONCATENATION": _concatenation,
    "PACK": _pack,
    "UNPACK": _unpack,
    "TRANSPOSE": _transpose,
    "RESHAPE SQUEEZE EXPAND_DIMS": _reshape,
    "SLICE": _slice,
    "STRIDED_SLICE": _strided_slice,
    "SPLIT": lambda step: _along(step, step.numbers(0)[0], source=1),
    "SPLIT_V": lambda step: _along(step, step.numbers(2)[0]),
    "GATHER": _gather,
    "TILE": _tile,
    "MEAN SUM REDUCE_MAX REDUCE_MIN ARG_MAX ARG_MIN": _reduce,
    "FULLY_CONNECTED": _fully_connected,
    "BATCH_MATMUL": _matrix_product,
}
RULES = {name: rule for names, rule in _RULES.items() for name in names.split()}


def infer(step: Step) -> list[Cut]:
    """The cut of each output. Raises NotUnderstood."""
    if step.operator.custom or step.operator.name not in RULES:
        raise NotUnderstood("is not known to work on a part of the picture")
    try:
        cuts = RULES[step.operator.name](step)
        constants = [(cut, step.operator.inputs[n]) for n, cut in step.constants.items()]
        for cut, index in (*zip(cuts, step.operator.outputs, strict=True), *constants):
            for kept, length in zip(cut, step.graph.tensors[index].shape, strict=True):
                if kept[-1] >= length:
                    raise IndexError
    except (IndexError, KeyError, ValueError, ZeroDivisionError):
        raise NotUnderstood("has shapes that the file does not state, or states wrongly") from None
    return cuts
