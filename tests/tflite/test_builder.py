"""Built operators compute what numpy does, and read back as they were written."""

import numpy as np
import pytest

from agent.tflite.builder import GraphBuilder
from agent.tflite.graph import Quantization
from agent.tflite.quantization import dequantize, quantize
from agent.tflite.reader import read_graph
from agent.tflite.writer import write_graph
from tests.tflite.running import each_runtime, noise, run

PICTURE = noise(1, 9, 12, 3) * 3
ACTIVATIONS = {
    "NONE": lambda x: x,
    "RELU": lambda x: x.clip(0),
    "RELU6": lambda x: x.clip(0, 6),
    "RELU_N1_TO_1": lambda x: x.clip(-1, 1),
}
WINDOWS = pytest.mark.parametrize(
    ("padding", "stride", "dilation", "activation"),
    [
        ("SAME", (1, 1), (1, 1), "NONE"),
        ("SAME", (3, 2), (1, 1), "RELU"),
        ("VALID", (2, 1), (1, 1), "RELU6"),
        ("VALID", (1, 1), (2, 3), "RELU_N1_TO_1"),
        ("SAME", (1, 1), (3, 2), "NONE"),
    ],
)


def patches(x, size, stride, dilation, padding, fill=0.0):
    """[rows, columns, channels, height, width] of the windows over a picture."""
    reach = [(size[axis] - 1) * dilation[axis] + 1 for axis in range(2)]
    amounts = [(0, 0)] * 3
    if padding == "SAME":
        for axis in range(2):
            length = x.shape[1 + axis]
            total = max((-(-length // stride[axis]) - 1) * stride[axis] + reach[axis] - length, 0)
            amounts[axis] = (total // 2, total - total // 2)
    padded = np.pad(x[0], amounts, constant_values=fill)
    windows = np.lib.stride_tricks.sliding_window_view(padded, reach, axis=(0, 1))
    return windows[:: stride[0], :: stride[1], :, :: dilation[0], :: dilation[1]]


def check(make, expected, runtime, values=PICTURE):
    """Returns the last operator, as read back from the file."""
    builder = GraphBuilder()
    graph = builder.finish(make(builder, builder.input(values.shape)))
    content = write_graph(graph)
    assert builder.shape(graph.outputs[0]) == expected.shape
    np.testing.assert_allclose(run(content, values, runtime)[0], expected, atol=2e-4)
    operator = read_graph(content).operators[-1]
    assert operator.options.items() >= graph.operators[-1].options.items()
    return operator


@each_runtime
@WINDOWS
def test_conv2d(runtime, padding, stride, dilation, activation):
    weights, bias = noise(4, 3, 2, 3), noise(4)
    windows = patches(PICTURE, (3, 2), stride, dilation, padding)
    expected = ACTIVATIONS[activation](np.einsum("yxchw,ohwc->yxo", windows, weights) + bias)
    options = {"stride": stride, "dilation": dilation, "padding": padding, "activation": activation}
    operator = check(lambda b, x: b.conv2d(x, weights, bias, **options), expected[None], runtime)
    assert operator.options == {
        "padding": padding,
        "stride_h": stride[0],
        "stride_w": stride[1],
        "dilation_h_factor": dilation[0],
        "dilation_w_factor": dilation[1],
        "fused_activation_function": activation,
    }


@each_runtime
@WINDOWS
def test_depthwise_conv2d(runtime, padding, stride, dilation, activation):
    weights, bias = noise(1, 3, 2, 6), noise(6)
    windows = patches(PICTURE, (3, 2), stride, dilation, padding).repeat(2, axis=2)
    expected = ACTIVATIONS[activation](np.einsum("yxchw,hwc->yxc", windows, weights[0]) + bias)
    options = {"stride": stride, "dilation": dilation, "padding": padding, "activation": activation}
    operator = check(
        lambda b, x: b.depthwise_conv2d(x, weights, bias, **options), expected[None], runtime
    )
    assert operator.options["depth_multiplier"] == 2


@each_runtime
@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize(
    ("kind", "reduce"),
    [
        ("MAX", np.nanmax),
        ("AVERAGE", np.nanmean),
        ("L2", lambda x, axis: np.sqrt(np.nanmean(x**2, axis))),
    ],
)
def test_pool2d(runtime, padding, kind, reduce):
    expected = reduce(patches(PICTURE, (3, 2), (2, 1), (1, 1), padding, np.nan), (3, 4)).clip(0)
    options = {"stride": (2, 1), "padding": padding, "activation": "RELU"}
    operator = check(lambda b, x: b.pool2d(x, kind, (3, 2), **options), expected[None], runtime)
    assert (operator.options["filter_height"], operator.options["filter_width"]) == (3, 2)


@each_runtime
@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_transpose_conv(runtime, padding):
    weights, bias = noise(2, 4, 3, 3), noise(2)
    full = np.zeros((8 * 2 + 4, 11 * 3 + 3, 2))
    for row, column in np.ndindex(9, 12):
        spread = np.einsum("ohwc,c->hwo", weights, PICTURE[0, row, column])
        full[row * 2 : row * 2 + 4, column * 3 : column * 3 + 3] += spread
    expected = ((full[1:-1] if padding == "SAME" else full) + bias).clip(0)
    options = {"stride": (2, 3), "padding": padding, "activation": "RELU"}
    check(lambda b, x: b.transpose_conv(x, weights, bias, **options), expected[None], runtime)


DENSE = noise(5, PICTURE.size) / 20
PADDING = [(0, 0), (1, 2), (3, 0), (0, 0)]


@each_runtime
@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda b, x: b.pad(x, PADDING), np.pad(PICTURE, PADDING)),
        (lambda b, x: b.add(x, [1, 2, 3], activation="RELU"), (PICTURE + np.r_[1, 2, 3]).clip(0)),
        (lambda b, x: b.sub(x, 0.5), PICTURE - 0.5),
        (lambda b, x: b.mul(x, x), PICTURE**2),
        (
            lambda b, x: b.fully_connected(x, DENSE, np.ones(5)),
            PICTURE.reshape(1, -1) @ DENSE.T + 1,
        ),
        (lambda b, x: b.softmax(x), np.exp(PICTURE) / np.exp(PICTURE).sum(-1, keepdims=True)),
        (lambda b, x: b.logistic(x), 1 / (1 + np.exp(-PICTURE))),
        (lambda b, x: b.reshape(x, (1, -1, 4)), PICTURE.reshape(1, -1, 4)),
        (lambda b, x: b.transpose(x, (0, 3, 1, 2)), PICTURE.transpose(0, 3, 1, 2)),
        (lambda b, x: b.mean(x), PICTURE.mean((1, 2))),
        (lambda b, x: b.mean(x, [-1], keep_dims=True), PICTURE.mean(-1, keepdims=True)),
        (lambda b, x: b.concatenation([x, x], 2), np.concatenate([PICTURE, PICTURE], 2)),
        (lambda b, x: b.operator("ABS", [x]), np.abs(PICTURE)),
        (
            lambda b, x: b.dequantize(b.quantize(x, "int8", Quantization.of(0.05, 3))),
            (np.rint(PICTURE / 0.05) + 3).clip(-128, 127) * 0.05 - 0.15,
        ),
    ],
)
def test_simple_operators(runtime, make, expected):
    check(make, expected, runtime)


@each_runtime
@pytest.mark.parametrize(("dtype", "zero_point"), [("uint8", 128), ("int8", 0)])
def test_quantised_layers_follow_their_real_weights(runtime, dtype, zero_point):
    source, result = Quantization.of(0.1, zero_point), Quantization.of(0.2, zero_point)
    weights, bias = noise(4, 1, 1, 3), noise(4)
    builder = GraphBuilder()
    x = builder.input(PICTURE.shape, dtype, source)
    graph = builder.finish(builder.conv2d(x, weights, bias, quantization=result))
    found = dequantize(run(graph, quantize(PICTURE, source, dtype), runtime)[0], result)
    np.testing.assert_allclose(found, PICTURE @ weights[:, 0, 0].T + bias, atol=0.45)


@each_runtime
def test_detection_postprocess(runtime):
    builder = GraphBuilder()
    scores = builder.input((1, 2, 3))
    anchors = [[0.25, 0.25, 0.2, 0.4], [0.7, 0.7, 0.2, 0.2]]
    outputs = builder.detection_postprocess(builder.constant(np.zeros((1, 2, 4))), scores, anchors)
    content = write_graph(builder.finish(*outputs))
    boxes, classes, found, count = run(content, [[[0, 0.3, 0], [0, 0, 0.9]]], runtime)
    assert count[0] == 2
    assert classes[0, :2].tolist() == [1, 0]
    np.testing.assert_allclose(found[0, :2], [0.9, 0.3])
    np.testing.assert_allclose(boxes[0, 1], [0.15, 0.05, 0.35, 0.45], atol=1e-6)
    operator = read_graph(content).operators[0]
    assert operator.custom
    assert operator.options["num_classes"] == 2


def test_names_and_a_dynamic_batch_are_kept():
    builder = GraphBuilder()
    x = builder.input((-1, 4, 4, 3), name="bild:0 ✓")
    graph = read_graph(write_graph(builder.finish(builder.mean(x, name="out"))))
    first, last = graph.tensors[graph.inputs[0]], graph.tensors[graph.outputs[0]]
    assert (first.name, first.shape, first.shape_signature) == (
        "bild:0 ✓",
        (1, 4, 4, 3),
        (-1, 4, 4, 3),
    )
    assert (last.name, last.shape_signature) == ("out", (-1, 3))


def test_a_mistyped_option_is_not_dropped():
    builder = GraphBuilder()
    graph = builder.finish(builder.operator("SOFTMAX", [builder.input((1, 2))], None, {"bta": 1}))
    with pytest.raises(ValueError, match="SOFTMAX has no option bta"):
        write_graph(graph)
