"""Fitting a detector to the shape of its pictures."""

import json
import math
import threading
import weakref
from dataclasses import replace

import cv2
import numpy as np
import pytest

from agent.config.model import ModelSettings
from agent.config.settings import InferenceSettings
from agent.model import fitting
from agent.model.loading import Model, load_model
from agent.runtime import engine
from agent.runtime.session import Session
from agent.runtime.staged import StagedSession, Stages
from agent.runtime.tuning import fit_trial
from agent.runtime.tuning.choice import tune
from agent.tflite.builder import GraphBuilder
from agent.tflite.fitting.float16 import widen_float16
from agent.tflite.fitting.grids import Window, heads, picture_axes
from agent.tflite.fitting.window import EMPTY_LOGIT, cut_to_window
from agent.tflite.graph import Graph
from agent.tflite.reader import read_graph
from agent.tflite.rewrite.common import NotRewritable
from agent.tflite.writer import write_graph
from tests.harness.waiting import wait_until
from tests.harness.zoo import overlap
from tests.models.exports import run_inspect
from tests.tuning import detectors
from tests.tuning.detectors import CLASSES, SIDE, detector, scene

WIDE, TALL = Window(0, 48, SIDE, 208), Window(64, 0, 192, SIDE)


def run(session, picture):
    session.input()[...] = picture
    session.invoke()
    return session.outputs()


def tensor_of(image, graph: Graph, window=None):
    left, top, right, bottom = window or (0, 0, SIDE, SIDE)
    pixels = image[None, top:bottom, left:right, ::-1] / np.float32(255)
    return pixels if picture_axes(graph) == (1, 2) else pixels.transpose(0, 3, 1, 2)


def before_and_after(graph, window):
    image = scene(SIDE, SIDE)
    cut = Session(write_graph(cut_to_window(graph, window)))
    expected = run(Session(write_graph(graph)), tensor_of(image, graph))
    return expected[0], run(cut, tensor_of(image, graph, window))[0]


def cells_touched(window):
    """Its share of all three grids."""
    touched = (math.prod(window.widened(n).size) // n**2 for n in detectors.STRIDES)
    return sum(touched) / detectors.CELLS


@pytest.mark.parametrize(
    "window", [WIDE, TALL, Window(96, 64, 224, 192), Window(80, 0, 192, SIDE)], ids=str
)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"channels_first": True, "half": True},
        {"block": detectors.attention},
        {"block": detectors.unfolded_attention},
    ],
    ids=len,
)
def test_a_cut_graph_gives_the_same_cells_in_the_same_places(options, window):
    expected, found = before_and_after(detector(**options), window)
    kept = found[0, 2] != 0
    assert kept.mean() == pytest.approx(cells_touched(window))
    assert found[0, 4].max() > 0.9
    np.testing.assert_allclose(found[..., kept], expected[..., kept], atol=1e-3)
    assert not found[..., ~kept].any()


@pytest.mark.parametrize("window", [WIDE, TALL], ids=str)
@pytest.mark.parametrize("tail", [detectors.ranked, detectors.suppressed])
def test_ranking_and_suppression_inside_the_graph_get_every_cell(tail, window):
    expected, found = (
        sorted(side[side[..., 4] > 0.3].round(4).tolist())
        for side in before_and_after(detector(tail=tail), window)
    )
    assert expected and found == expected


def test_a_convolution_over_the_list_of_cells_works_only_on_those_that_remain():
    expected, found = before_and_after(detector(tail=detectors.pointwise), WIDE)
    kept = found[0, 4] != 0
    assert kept.mean() == pytest.approx(cells_touched(WIDE))
    np.testing.assert_allclose(found[..., kept], expected[..., kept], atol=1e-3)


def test_cells_that_were_cut_from_a_grid_of_logits_score_nothing():
    graph = detector()
    graph.outputs = ([op for op in graph.operators if op.name == "CONV_2D"][-1].outputs[0],)
    expected, found = before_and_after(graph, WIDE)
    np.testing.assert_allclose(found[:, 1:7], expected[:, 1:7], atol=1e-4)
    assert (found[:, [0, 7]] == EMPTY_LOGIT).all()


@pytest.mark.parametrize(
    ("block", "reason"),
    [
        (detectors.squeeze_and_excite, "MEAN works across the whole picture"),
        (detectors.area_attention, "RESHAPE divides the picture"),
        (lambda b, x: b.operator("L2_NORMALIZATION", [x]), "L2_NORMALIZATION is not known"),
    ],
)
def test_a_trunk_that_is_not_understood_is_refused_and_inspect_says_why(block, reason, tmp_path):
    with pytest.raises(NotRewritable, match=reason):
        cut_to_window(detector(block), WIDE)
    (tmp_path / "m.tflite").write_bytes(write_graph(detector(block)))
    report = json.loads(run_inspect(tmp_path / "m.tflite", "--json").stdout)
    assert report["fitting"].startswith(f"runs as shipped: its operator {reason}")


def test_a_shape_too_large_to_follow_is_refused_at_once():
    graph = detector()
    result = graph.tensors[heads(graph)[0]]
    result.shape = (*result.shape[:3], 2**31 - 1)
    with pytest.raises(NotRewritable, match="too large"):
        cut_to_window(graph, WIDE)


def test_stages_leave_out_only_the_boxes_of_scales_without_a_score():
    graph = detector()
    content, picture = write_graph(graph), tensor_of(scene(SIDE, SIDE), graph)
    [expected], staged = run(Session(content), picture), StagedSession(Stages(content, 3), "auto")
    np.testing.assert_allclose(run(staged, picture)[0], expected, atol=1e-6)
    staged.threshold = 0.5
    [found], fine = run(staged, picture), (SIDE // 8) ** 2
    assert expected[0, 4, :fine].max() > 0.5 > 0.1 > expected[0, 4, fine:].max()
    np.testing.assert_allclose(found[:, 4:], expected[:, 4:], atol=1e-6)
    np.testing.assert_allclose(found[..., :fine], expected[..., :fine], atol=1e-6)
    assert (found[0, 2:4, fine:] == np.float32(0.05)).all()
    assert not Stages(content, CLASSES + 2).parts


def test_every_grid_of_a_fitted_graph_is_known_though_the_coarsest_overhangs():
    cut = cut_to_window(detector(), WIDE)
    assert sorted({cut.tensors[head].shape[1] for head in heads(cut)}) == [6, 10, 20]


def test_float16_weights_that_branches_share_do_not_keep_them_together():
    graph, halves = detector(), {}
    steps, b = graph.operators[:], GraphBuilder(graph)
    graph.operators.clear()
    for step in steps:
        if step.name == "CONV_2D":  # exporters store equal constants once
            bias = graph.tensors[step.inputs[2]].data
            if (key := bias.tobytes()) not in halves:
                halves[key] = b.dequantize(b.constant(bias, "float16"))
            step.inputs = (*step.inputs[:2], halves[key])
        graph.operators.append(step)
    widened, picture = widen_float16(graph), tensor_of(scene(SIDE, SIDE), graph)
    assert {tensor.dtype for tensor in widened.tensors} == {"float32", "int32"}
    stages = Stages(write_graph(widened), CLASSES)
    assert len(stages.parts) == len(Stages(write_graph(detector()), CLASSES).parts) > 0
    expected = run(Session(write_graph(graph)), picture)
    np.testing.assert_allclose(run(StagedSession(stages, "auto"), picture), expected, atol=1e-6)


class Device:
    """Loads a model, with no race between variants and with trials in this process."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.trials, self.spoil = folder, [], lambda result: result
        (folder / "m.tflite").write_bytes(write_graph(detector()))
        monkeypatch.setattr(engine, "tune", lambda *a: tune(*a, measure=False))
        monkeypatch.setattr(fit_trial, "WORTH_STAGES", math.inf)
        monkeypatch.setattr(fit_trial, "_ROUNDS", 1)
        monkeypatch.setattr(fitting, "run_trial", self._trial)

    def _trial(self, request):
        self.trials.append(request.window)
        return self.spoil(fit_trial.try_fit(request))

    def load(self, path=None, *, tune=True, fitting="wait", **settings):
        model = ModelSettings(path=str(path or self.folder / "m.tflite"), **settings)
        inference = InferenceSettings(tune=tune, threads=1)
        return load_model(model, inference, self.folder / "cache", fitting=fitting)


@pytest.fixture
def device(tmp_path, monkeypatch):
    return Device(tmp_path, monkeypatch)


def test_each_shape_is_fitted_once_and_gives_the_original_findings(device):
    shipped, images = device.load(tune=False), [scene(640, 360), scene(300, 640), scene(500, 500)]
    for model in (device.load(), device.load()):
        for image in images * 2:
            assert model.find(image).items == shipped.find(image).items != ()
        assert (model.variant, model.spec.sha256) == ("fitted", shipped.spec.sha256)
    assert device.trials == [WIDE, TALL, Window(0, 0, SIDE, SIDE)]
    assert shipped.variant == "shipped"


def test_some_padding_stays_where_the_picture_ends_on_a_cell(device):
    assert device.load().fitted_for(scene(640, 480)).window == Window(0, 16, SIDE, 240)


def test_a_graph_that_needs_whole_cells_gets_them(device):
    (device.folder / "m.tflite").write_bytes(write_graph(detector(detectors.passthrough)))
    assert device.load().fitted_for(scene(360, 640)).window == Window(32, 0, 224, SIDE)


def test_further_shapes_borrow_a_form_that_holds_them_or_run_as_shipped(device, monkeypatch):
    monkeypatch.setattr(fitting, "MAX_SHAPES", 1)
    model, shipped = device.load(), device.load(tune=False)
    for image, window in (scene(640, 360), WIDE), (scene(640, 200), WIDE), (scene(300, 640), None):
        assert model.find(image).items == shipped.find(image).items != ()
        assert getattr(model.fitted_for(image), "window", None) == window
    assert device.trials == [WIDE]


def test_a_lower_threshold_on_the_same_interpreters_gets_true_boxes(device):
    model, image = device.load(threshold=0.99), scene(640, 360)
    assert not model.find(image)
    low = device.load(tune=False, threshold=0.005)
    assert Model(low.spec, model.engine).find(image).items == low.find(image).items


def shifted(result):
    result.found[0][:, 0] += 0.3
    return result


def test_a_form_fitted_on_an_empty_scene_is_proven_before_its_first_finding(device):
    model = device.load()
    assert not model.find(scene(640, 360, red=False))
    assert model.variant == "fitted"
    device.spoil = shifted
    assert model.find(scene(640, 360)).items == device.load(tune=False).find(scene(640, 360)).items
    assert model.variant == "shipped"
    assert device.load().fitted_for(scene(640, 360)) is None
    assert device.trials == [WIDE, WIDE]


def test_with_no_findings_to_go_by_the_last_convolutions_must_agree(device):
    device.spoil = lambda result: replace(result, moved=1.4)
    assert device.load().fitted_for(scene(640, 360, red=False)) is None


def test_each_head_has_one_vote_however_large_its_values():
    random = np.random.default_rng(0)
    before, unrelated = random.normal(size=(2, 5, 1, 9, 9, 4))
    before[0] *= 100

    def moved(spoilt):
        after = before.copy()
        after[spoilt] = unrelated[spoilt] * before[spoilt].std()
        return fit_trial.movement(zip(before, after, strict=True))

    assert moved(slice(0, 1)) < fitting.MOST_MOVED < moved(slice(1, 5))
    assert fit_trial.movement([(before[0], before[0] * np.nan)]) == math.inf


def test_a_damaged_form_is_made_again(device):
    device.load().find(scene(640, 360))
    [stored] = (device.folder / "cache").rglob("*.fitted.tflite")
    stored.write_bytes(stored.read_bytes()[:-9] + bytes(8) + b"x")
    assert device.load().fitted_for(scene(640, 360))
    assert device.trials == [WIDE, WIDE]


def test_a_camera_has_answers_while_the_trial_runs(device):
    go = threading.Event()
    device.spoil = lambda result: go.wait(60) and result
    model, image = device.load(fitting="background"), scene(640, 360)
    found = model.find(image)
    assert found and model.variant == "shipped"
    go.set()
    wait_until(lambda: model.variant == "fitted", "the trial")
    assert model.find(image).items == found.items


@pytest.mark.parametrize("spoil", [lambda result: result, shifted], ids=["proven", "refused"])
def test_only_the_interpreter_in_use_stays_open_after_a_proof(device, spoil):
    assert not device.load().find(scene(640, 360, red=False))
    go = threading.Event()
    device.spoil = lambda result: go.wait(60) and spoil(result)
    model, opened = device.load(fitting="background"), weakref.WeakSet()

    def look(**options):
        model.find(scene(640, 360, **options))
        opened.add(model.engine.sessions[0])

    look(red=False)
    look()
    [trial] = (thread for thread in threading.enumerate() if thread.name == "fitting")
    go.set()
    trial.join()
    look()
    assert model.variant == ("shipped" if spoil is shifted else "fitted")
    assert list(opened) == model.engine.sessions


def test_a_real_trial_fits_a_real_export(zoo, tmp_path, monkeypatch):
    monkeypatch.setattr(engine, "tune", lambda *a: tune(*a, measure=False))
    settings = ModelSettings(path=str(zoo / "families/yolo-pose/model.tflite"))
    model = load_model(settings, InferenceSettings(), tmp_path)
    found = model.find(cv2.imread(str(zoo / "pictures/bus.jpg"))[:, :500])
    assert model.variant == "fitted"
    assert overlap(found[0].box, (49, 397, 230, 902)) > 0.7
    assert found[0].keypoints


def yolos(zoo):
    return sorted([*zoo.glob("*/yolo*/model.tflite"), *zoo.glob("speed/*.tflite")])


def test_every_yolo_in_the_zoo_is_understood(zoo):
    for path in yolos(zoo):
        graph = read_graph(path.read_bytes())
        side = graph.tensors[graph.inputs[0]].shape[2]
        cut = cut_to_window(graph, Window(0, 48, side, side - 48))
        shapes = [[each.tensors[i].shape for i in each.outputs] for each in (graph, cut)]
        assert shapes[0] == shapes[1], path


@pytest.mark.slow
@pytest.mark.parametrize("portrait", [False, True])
def test_every_yolo_in_the_zoo_keeps_its_findings(zoo, device, portrait):
    for path in yolos(zoo):
        name = path.parent.name
        image = cv2.imread(str(zoo / "pictures" / ("courts.jpg" if "obb" in name else "bus.jpg")))
        height, width = image.shape[:2]
        image = (
            image[:, : height * 9 // 20] if portrait else image[height // 3 :][: width * 9 // 20]
        )
        anchors = ((12, 18), (37, 49), (52, 132), (115, 73), (119, 199), (242, 238))
        settings = {"threshold": 0.2, **({"anchors": anchors} if "grids" in name else {})}
        model = device.load(path, **settings)
        found, expected = model.find(image), device.load(path, tune=False, **settings).find(image)
        assert model.variant == ("fitted" if fitting.could_fit(model.spec) else "shipped"), path
        for finding in (each for each in expected if each.score >= 0.5):
            # Where int8 scores tie, another of an object's boxes may survive suppression.
            assert any(overlap(finding.box, other.box) > 0.6 for other in found), path
