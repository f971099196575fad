"""Each rewrite keeps a model's tensors and answers, or refuses the model whole."""

import functools

import numpy as np
import pytest

from agent.runtime.session import Session
from agent.runtime.tuning.agreement import disagreement, evidence_tensors, probe_picture
from agent.tflite.builder import GraphBuilder
from agent.tflite.editing import prune
from agent.tflite.graph import Operator, Quantization
from agent.tflite.reader import read_graph
from agent.tflite.rewrite.common import HANDLED, NotRewritable
from agent.tflite.rewrite.float32 import to_float32
from agent.tflite.rewrite.int8 import to_int8
from agent.tflite.rewrite.mixed import to_mixed
from agent.tflite.writer import write_graph
from tests.tflite.running import each_runtime, noise, run
from tests.tuning.graphs import RELU6, SHAPE, WIDE, classifier

REWRITES = [to_int8, to_float32, functools.partial(to_mixed, float_weights=300)]
NARROW = Quantization.of(0.02, 90)
UNIT = Quantization.of(1 / 128, 128)


def with_ints(builder, name, x, constants, shape, **options):
    inputs = [x, *(builder.constant(values, "int32") for values in constants)]
    return builder.operator(name, inputs, shape, options)


def split(builder, x):
    halves = tuple(builder.tensor((1, 8, 8, 4), "uint8", WIDE) for _ in range(2))
    axis = builder.constant(3, "int32")
    builder.graph.operators.append(Operator("SPLIT", (axis, x), halves, {"num_splits": 2}))
    return builder.concatenation(halves[::-1], 3)


def through_batches(builder, x):
    block, none = [2, 2], [[0, 0], [0, 0]]
    x = with_ints(builder, "SPACE_TO_BATCH_ND", x, [block, none], (4, 4, 4, 8))
    return with_ints(builder, "BATCH_TO_SPACE_ND", x, [block, none], (1, 8, 8, 8))


def squeezed(builder, x):
    x = builder.operator("SQUEEZE", [x], (8, 8, 8), {"squeeze_dims": (0,)})
    return with_ints(builder, "EXPAND_DIMS", x, [0], (1, 8, 8, 8))


MIDDLES = {
    "add": lambda b, x: b.add(x, b.mul(x, noise(8), quantization=NARROW), activation="RELU"),
    "sub": lambda b, x: b.sub(x, noise(8)),
    "pools": lambda b, x: b.pool2d(b.pool2d(x, "MAX", 2), "AVERAGE", 2),
    "mean": lambda b, x: b.mean(x, [1, 2], keep_dims=True),
    "pad": lambda b, x: b.pad(x, [(0, 0), (1, 1), (0, 2), (0, 0)]),
    "concatenation": lambda b, x: b.concatenation([x, b.logistic(x)], 3),
    "requantise": lambda b, x: b.quantize(x, "uint8", NARROW),
    "through float": lambda b, x: b.quantize(b.dequantize(x), "uint8", NARROW),
    "relu": lambda b, x: b.operator("RELU", [x], quantization=Quantization.of(0.01, 0)),
    "relu6": lambda b, x: b.operator("RELU6", [x], quantization=RELU6),
    "hard swish": lambda b, x: b.operator("HARD_SWISH", [x], quantization=NARROW),
    "tanh": lambda b, x: b.operator("TANH", [x], quantization=UNIT),
    "l2": lambda b, x: b.operator("L2_NORMALIZATION", [x], quantization=UNIT),
    "transpose": lambda b, x: b.reshape(b.transpose(x, (0, 3, 1, 2)), (1, -1)),
    "bilinear": lambda b, x: with_ints(b, "RESIZE_BILINEAR", x, [[12, 12]], (1, 12, 12, 8)),
    "nearest": lambda b, x: with_ints(b, "RESIZE_NEAREST_NEIGHBOR", x, [[4, 4]], (1, 4, 4, 8)),
    "slice": lambda b, x: with_ints(b, "SLICE", x, [[0, 1, 1, 0], [1, 4, 4, 8]], (1, 4, 4, 8)),
    "strided slice": lambda b, x: with_ints(
        b, "STRIDED_SLICE", x, [[0] * 4, [1, 8, 8, 8], [1, 2, 2, 1]], (1, 4, 4, 8), begin_mask=0
    ),
    "to depth": lambda b, x: b.operator("SPACE_TO_DEPTH", [x], (1, 4, 4, 32), {"block_size": 2}),
    "to space": lambda b, x: b.operator("DEPTH_TO_SPACE", [x], (1, 16, 16, 2), {"block_size": 2}),
    "split": split,
    "batches": through_batches,
    "squeeze": squeezed,
}


def probed(graph):
    return prune(graph, list(dict.fromkeys([*graph.outputs, *evidence_tensors(graph)])))


def answers(graph, runtime="auto"):
    session, found = Session(write_graph(graph), runtime), []
    for seed in range(3):
        session.input()[...] = probe_picture(session.input().shape, seed)
        session.invoke()
        found.append(session.outputs())
    return found


def ends(graph):
    tensors = [graph.tensors[index] for index in (*graph.inputs, *graph.outputs)]
    return [(t.name, t.shape, t.dtype, t.quantization) for t in tensors]


@each_runtime
@pytest.mark.parametrize("middle", MIDDLES)
def test_rewrites_agree_with_the_original(middle, runtime):
    graph = probed(classifier(MIDDLES[middle]))
    expected = np.array([logits for _, logits in answers(graph, runtime)], int)
    assert np.ptp(expected) > 20
    for rewrite in REWRITES:
        rewritten = rewrite(graph)
        assert ends(rewritten) == ends(graph)
        found = np.array([logits for _, logits in answers(rewritten, runtime)], int)
        assert np.abs(found - expected).max() <= 2


def test_every_handled_operator_is_tried():
    tried = {op.name for middle in MIDDLES.values() for op in classifier(middle).operators}
    assert HANDLED - tried == {"ARG_MAX", "TFLite_Detection_PostProcess"}  # the next two tests


@each_runtime
def test_a_class_map_is_rewritten(runtime):
    builder = GraphBuilder()
    x = builder.input(SHAPE, "uint8", Quantization.of(1 / 32, 128))
    inputs = [builder.conv2d(x, noise(4, 1, 1, 3), quantization=WIDE), builder.constant(3, "int32")]
    options = {"output_type": "int64"}
    graph = builder.finish(builder.operator("ARG_MAX", inputs, SHAPE[:3], options, dtype="int64"))
    for rewrite in (to_int8, to_float32):
        assert np.equal(answers(rewrite(graph), runtime), answers(graph, runtime)).mean() > 0.95


@each_runtime
def test_a_detector_is_rewritten(runtime):
    builder = GraphBuilder()
    x = builder.input((1, 2, 1, 3), "uint8", Quantization.of(1 / 64, 128))
    boxes = builder.reshape(builder.conv2d(x, noise(4, 1, 1, 3), quantization=WIDE), (1, 2, 4))
    scores = builder.logistic(builder.reshape(x, (1, 2, 3)))
    anchors = [[0.2, 0.2, 0.2, 0.3], [0.7, 0.7, 0.3, 0.2]]
    graph = builder.finish(*builder.detection_postprocess(boxes, scores, anchors, max_detections=2))
    picture = [[[[90, 200, 100]], [[130, 60, 170]]]]
    for rewrite in (to_int8, to_float32):
        pairs = zip(
            run(rewrite(graph), picture, runtime), run(graph, picture, runtime), strict=True
        )
        for found, expected in pairs:
            np.testing.assert_allclose(found, expected, atol=0.01)


def test_the_rewrites_change_the_kernels_and_leave_the_original_alone():
    graph = classifier()
    before = write_graph(graph)
    kinds = [
        [new.tensors[op.inputs[1]].dtype for op in new.operators if len(op.inputs) == 3]
        for new in (rewrite(graph) for rewrite in REWRITES)
    ]
    assert kinds == [["int8"] * 3, ["float32"] * 3, ["float32", "float32", "int8"]]
    assert write_graph(graph) == before


@pytest.mark.parametrize("rewrite", REWRITES)
def test_an_unknown_operator_stops_the_whole_rewrite(rewrite):
    graph = classifier(lambda b, x: b.operator("LEAKY_RELU", [x], None, {"alpha": 0.1}))
    with pytest.raises(NotRewritable, match="LEAKY_RELU"):
        rewrite(graph)


def test_a_wrong_rewrite_is_caught_though_its_scores_look_alike(zoo):
    graph = probed(read_graph((zoo / "models/edgetpu-pair/model.tflite").read_bytes()))
    expected, rewritten = answers(graph), to_int8(graph)
    assert disagreement(graph, expected, answers(rewritten)) is None
    last = [op for op in rewritten.operators if op.name == "CONV_2D"][-1]
    weights = rewritten.tensors[last.inputs[1]]
    weights.data = np.zeros_like(weights.data)
    assert "differ" in disagreement(graph, expected, answers(rewritten))


def test_agreement_on_a_constant_answer_proves_nothing():
    graph = probed(classifier(lambda b, x: b.mul(x, np.zeros(8))))
    assert "same answer" in disagreement(graph, answers(graph), answers(graph))
