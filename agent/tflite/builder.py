"""Builds a graph one operator at a time, working out shapes.

    builder = GraphBuilder()
    image = builder.input((1, 8, 8, 3))
    scores = builder.softmax(builder.fully_connected(builder.mean(image), weights))
    content = write_graph(builder.finish(scores))

Tensors are handled by index. Pictures are NHWC. An operand given as an array becomes a constant:
real values are quantised to suit the operator's first input.
"""

import math
from collections.abc import Sequence
from typing import Any, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from agent.tflite.graph import DETECTION_OPERATOR, Graph, Operator, Quantization, Tensor
from agent.tflite.quantization import quantize

Shape = Sequence[int]
Pair = int | tuple[int, int]  # height, width
Operand = int | ArrayLike  # an int is a tensor's index


class ResultTensor(TypedDict, total=False):
    """An operator's output. Type and quantisation default to those of its first input."""

    name: str
    dtype: str
    quantization: Quantization | None


class GraphBuilder:
    def __init__(self, graph: Graph | None = None) -> None:
        """Starts an empty graph, or adds to the one given."""
        self.graph = graph or Graph([], [], (), (), description="edgesight")

    def finish(self, *outputs: int) -> Graph:
        self.graph.outputs = outputs
        return self.graph

    def shape(self, tensor: int) -> tuple[int, ...]:
        return self.graph.tensors[tensor].shape

    def tensor(
        self,
        shape: Shape,
        dtype: str = "float32",
        quantization: Quantization | None = None,
        name: str = "",
    ) -> int:
        """An activation. An axis of -1 can have any length, and starts at 1."""
        fixed = tuple(1 if length == -1 else int(length) for length in shape)
        signature = tuple(shape) if -1 in shape else None
        name = name or f"tensor_{len(self.graph.tensors)}"
        return self.graph.add_tensor(Tensor(name, fixed, dtype, quantization, None, signature))

    def input(
        self,
        shape: Shape,
        dtype: str = "float32",
        quantization: Quantization | None = None,
        name: str = "input",
    ) -> int:
        index = self.tensor(shape, dtype, quantization, name)
        self.graph.inputs += (index,)
        return index

    def constant(
        self,
        values: ArrayLike,
        dtype: str = "float32",
        quantization: Quantization | None = None,
        name: str = "",
    ) -> int:
        """A constant from real values, which are quantised when `quantization` is given."""
        data = quantize(values, quantization, dtype) if quantization else np.asarray(values, dtype)
        index = self.tensor(data.shape, dtype, quantization, name)
        self.graph.tensors[index].data = data
        return index

    def operator(
        self,
        operator: str,
        inputs: Sequence[int],
        shape: Shape | None = None,
        options: dict[str, Any] | None = None,
        **result: Unpack[ResultTensor],
    ) -> int:
        """Any builtin operator with one output, by default shaped like its first input."""
        output = self._result(inputs[0], shape, result)
        self.graph.operators.append(Operator(operator, tuple(inputs), (output,), options or {}))
        return output

    def custom(
        self,
        name: str,
        inputs: Sequence[int],
        outputs: Sequence[int],
        options: dict[str, Any] | None = None,
    ) -> tuple[int, ...]:
        """A custom operator, whose outputs were made by `tensor`."""
        operator = Operator(name, tuple(inputs), tuple(outputs), options or {}, custom=True)
        self.graph.operators.append(operator)
        return operator.outputs

    def conv2d(
        self,
        x: int,
        weights: Operand,
        bias: Operand | None = None,
        *,
        stride: Pair = 1,
        dilation: Pair = 1,
        padding: str = "SAME",
        activation: str = "NONE",
        **result: Unpack[ResultTensor],
    ) -> int:
        """`weights` is [out, height, width, in]."""
        inputs = self._weighted(x, weights, bias, channel_axis=0)
        channels, height, width, _ = self.shape(inputs[1])
        size, options = self._window(x, (height, width), stride, padding, activation, dilation)
        return self.operator("CONV_2D", inputs, (*size, channels), options, **result)

    def depthwise_conv2d(
        self,
        x: int,
        weights: Operand,
        bias: Operand | None = None,
        *,
        stride: Pair = 1,
        dilation: Pair = 1,
        padding: str = "SAME",
        activation: str = "NONE",
        **result: Unpack[ResultTensor],
    ) -> int:
        """`weights` is [1, height, width, in * multiplier]."""
        inputs = self._weighted(x, weights, bias, channel_axis=3)
        _, height, width, channels = self.shape(inputs[1])
        size, options = self._window(x, (height, width), stride, padding, activation, dilation)
        options["depth_multiplier"] = channels // self.shape(x)[3]
        return self.operator("DEPTHWISE_CONV_2D", inputs, (*size, channels), options, **result)

    def transpose_conv(
        self,
        x: int,
        weights: Operand,
        bias: Operand | None = None,
        *,
        stride: Pair = 1,
        padding: str = "SAME",
        activation: str = "NONE",
        **result: Unpack[ResultTensor],
    ) -> int:
        """`weights` is [out, height, width, in]."""
        _, kernel, offsets = self._weighted(x, weights, bias, channel_axis=0)
        channels, *window, _ = self.shape(kernel)
        size = [
            length * step if padding == "SAME" else (length - 1) * step + extent
            for length, step, extent in zip(self.shape(x)[1:3], _pair(stride), window, strict=True)
        ]
        shape = (self.shape(x)[0], *size, channels)
        inputs = (self.constant(shape, "int32"), kernel, x, offsets)
        output = self._result(x, shape, result)
        options = _window_options(stride, padding, activation)
        self.graph.operators.append(
            Operator("TRANSPOSE_CONV", inputs, (output,), options, version=4)
        )
        return output

    def pool2d(
        self,
        x: int,
        kind: str,
        size: Pair,
        *,
        stride: Pair | None = None,
        padding: str = "VALID",
        activation: str = "NONE",
        **result: Unpack[ResultTensor],
    ) -> int:
        """`kind` is "MAX", "AVERAGE" or "L2". The stride defaults to the size."""
        shape, options = self._window(x, _pair(size), stride or size, padding, activation)
        options["filter_height"], options["filter_width"] = _pair(size)
        return self.operator(f"{kind}_POOL_2D", [x], (*shape, self.shape(x)[3]), options, **result)

    def fully_connected(
        self,
        x: int,
        weights: Operand,
        bias: Operand | None = None,
        *,
        activation: str = "NONE",
        **result: Unpack[ResultTensor],
    ) -> int:
        """`weights` is [out, in]; the input is flattened into rows of that length."""
        inputs = self._weighted(x, weights, bias, channel_axis=0)
        units, depth = self.shape(inputs[1])
        shape = (math.prod(self.shape(x)) // depth, units)
        return self.operator("FULLY_CONNECTED", inputs, shape, _fused(activation), **result)

    def pad(
        self, x: int, amounts: Sequence[tuple[int, int]], **result: Unpack[ResultTensor]
    ) -> int:
        """Pads with zeros: (before, after) for each axis."""
        shape = [length + sum(pair) for length, pair in zip(self.shape(x), amounts, strict=True)]
        return self.operator("PAD", [x, self.constant(amounts, "int32")], shape, **result)

    def add(
        self, x: int, y: Operand, *, activation: str = "NONE", **result: Unpack[ResultTensor]
    ) -> int:
        return self._elementwise("ADD", x, y, activation, result)

    def sub(
        self, x: int, y: Operand, *, activation: str = "NONE", **result: Unpack[ResultTensor]
    ) -> int:
        return self._elementwise("SUB", x, y, activation, result)

    def mul(
        self, x: int, y: Operand, *, activation: str = "NONE", **result: Unpack[ResultTensor]
    ) -> int:
        return self._elementwise("MUL", x, y, activation, result)

    def softmax(self, x: int, **result: Unpack[ResultTensor]) -> int:
        return self.operator("SOFTMAX", [x], None, {"beta": 1.0}, **self._unit_range(x, result))

    def logistic(self, x: int, **result: Unpack[ResultTensor]) -> int:
        return self.operator("LOGISTIC", [x], **self._unit_range(x, result))

    def reshape(self, x: int, shape: Shape, **result: Unpack[ResultTensor]) -> int:
        rest = math.prod(self.shape(x)) // abs(math.prod(shape))
        resolved = [rest if length == -1 else length for length in shape]
        return self.operator("RESHAPE", [x, self.constant(shape, "int32")], resolved, **result)

    def transpose(self, x: int, order: Shape, **result: Unpack[ResultTensor]) -> int:
        shape = [self.shape(x)[axis] for axis in order]
        return self.operator("TRANSPOSE", [x, self.constant(order, "int32")], shape, **result)

    def mean(
        self,
        x: int,
        axes: Shape = (1, 2),
        *,
        keep_dims: bool = False,
        **result: Unpack[ResultTensor],
    ) -> int:
        reduced = {axis % len(self.shape(x)) for axis in axes}
        lengths = enumerate(self.shape(x))
        shape = [1 if i in reduced else n for i, n in lengths if keep_dims or i not in reduced]
        inputs = [x, self.constant(axes, "int32")]
        return self.operator("MEAN", inputs, shape, {"keep_dims": keep_dims}, **result)

    def concatenation(self, parts: Sequence[int], axis: int, **result: Unpack[ResultTensor]) -> int:
        shape = list(self.shape(parts[0]))
        shape[axis] = sum(self.shape(part)[axis] for part in parts)
        return self.operator("CONCATENATION", parts, shape, {"axis": axis}, **result)

    def quantize(self, x: int, dtype: str, quantization: Quantization, name: str = "") -> int:
        return self.operator("QUANTIZE", [x], dtype=dtype, quantization=quantization, name=name)

    def dequantize(self, x: int, name: str = "") -> int:
        return self.operator("DEQUANTIZE", [x], dtype="float32", name=name)

    def detection_postprocess(
        self,
        boxes: int,
        scores: int,
        anchors: ArrayLike,
        names: Sequence[str] = ("", "", "", ""),
        **options: float | bool,
    ) -> tuple[int, ...]:
        """SSD decoding, giving boxes, classes, scores and their count.

        `anchors` is [N, 4]: y centre, x centre, height, width. Column 0 of `scores` is the
        background, unless the option `num_classes` counts every column.
        """
        defaults = {"num_classes": self.shape(scores)[2] - 1, **_DETECTION_DEFAULTS}
        inputs = (boxes, scores, self._like(boxes, anchors))
        outputs = [self.tensor((), name=name) for name in names]
        return self.custom(DETECTION_OPERATOR, inputs, outputs, defaults | options)

    def _result(self, source: int, shape: Shape | None, result: ResultTensor) -> int:
        like = self.graph.tensors[source]
        lengths = list(like.shape if shape is None else shape)
        if lengths and like.shape_signature and like.shape_signature[0] == -1 and lengths[0] == 1:
            lengths[0] = -1
        dtype = result.get("dtype", like.dtype)
        inherited = like.quantization if dtype == like.dtype else None
        quantization = result.get("quantization", inherited)
        return self.tensor(lengths, dtype, quantization, result.get("name", ""))

    def _unit_range(self, x: int, result: ResultTensor) -> ResultTensor:
        """The runtime insists on one quantisation for probabilities."""
        source = self.graph.tensors[x]
        if source.quantization is None:
            return result
        fixed = Quantization.of(1 / 256, -128 if source.dtype == "int8" else 0)
        return {"quantization": fixed, **result}

    def _like(self, x: int, operand: Operand) -> int:
        """A constant of the same type as `x`, quantised over its own range if need be."""
        if isinstance(operand, int):
            return operand
        source = self.graph.tensors[x]
        if source.quantization is None:
            return self.constant(operand, source.dtype)
        scale = float(np.abs(np.asarray(operand)).max()) / 127 or 1.0
        zero_point = 128 if source.dtype == "uint8" else 0
        return self.constant(operand, source.dtype, Quantization.of(scale, zero_point))

    def _weighted(
        self, x: int, weights: Operand, bias: Operand | None, channel_axis: int
    ) -> tuple[int, int, int]:
        kernel = self._like(x, weights)
        if isinstance(bias, int):
            return x, kernel, bias
        if bias is None:
            bias = np.zeros(self.shape(kernel)[channel_axis])
        first, second = (self.graph.tensors[index].quantization for index in (x, kernel))
        if first is None or second is None:
            return x, kernel, self.constant(bias)
        scales = tuple(first.scale[0] * scale for scale in second.scale)
        return x, kernel, self.constant(bias, "int32", Quantization(scales, (0,) * len(scales)))

    def _elementwise(
        self, name: str, x: int, y: Operand, activation: str, result: ResultTensor
    ) -> int:
        other = self._like(x, y)
        shape = np.broadcast_shapes(self.shape(x), self.shape(other))
        return self.operator(name, [x, other], shape, _fused(activation), **result)

    def _window(
        self,
        x: int,
        window: tuple[int, int],
        stride: Pair,
        padding: str,
        activation: str,
        dilation: Pair | None = None,
    ) -> tuple[list[int], dict[str, Any]]:
        """The batch, height and width of a sliding window's output, and its options."""
        options = _window_options(stride, padding, activation)
        if dilation is not None:
            options["dilation_h_factor"], options["dilation_w_factor"] = _pair(dilation)
        size = [self.shape(x)[0]]
        for axis in range(2):
            reach = 0 if padding == "SAME" else (window[axis] - 1) * _pair(dilation or 1)[axis]
            size.append(math.ceil((self.shape(x)[1 + axis] - reach) / _pair(stride)[axis]))
        return size, options


_DETECTION_DEFAULTS = {
    "max_detections": 10,
    "max_classes_per_detection": 1,
    "nms_score_threshold": 0.01,
    "nms_iou_threshold": 0.6,
    "y_scale": 10.0,
    "x_scale": 10.0,
    "h_scale": 5.0,
    "w_scale": 5.0,
}


def _pair(value: Pair) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) else value


def _fused(activation: str) -> dict[str, Any]:
    return {"fused_activation_function": activation}


def _window_options(stride: Pair, padding: str, activation: str) -> dict[str, Any]:
    down, across = _pair(stride)
    return {"padding": padding, "stride_w": across, "stride_h": down, **_fused(activation)}
