"""Heads and values through a real daemon, and what an upgrade and a push do to a guess."""

import json

import numpy as np
import pytest

from agent.config.settings import Settings
from agent.config.support import FIRST_RELEASE
from agent.config.typed import to_typed
from agent.fleet.change import Change
from agent.fleet.request import PushRequest, prepare
from agent.model.preprocess.earlier_guess import KEPT, model_as_before
from agent.updates.earlier_models import earlier_models, remember_earlier_models
from tests.harness.waiting import wait_until
from tests.models.exports import Export, centre_pixel, frame, giving, load, picture


def mobilenet(folder, classes=3):
    """Its first class wins only if a dark picture becomes negative numbers."""
    folder.mkdir(exist_ok=True)
    export = Export()
    weights = np.full((classes, 1, 1, 3), 0.5)
    weights[0], weights[1] = -1, 1
    scores = export.conv2d(export.image, weights, name="mobilenetv2_1.00_224/Conv1/Conv2D")
    return export.save(folder, export.softmax(export.mean(scores)))


def device(state, model):
    document = {"state_dir": str(state), "models": {"default": {"path": str(model)}}}
    return to_typed(document, Settings)


def test_only_a_retrained_mobilenet_takes_0_to_1(tmp_path):
    assert load(mobilenet(tmp_path)).spec.std.value == (255,)
    assert load(mobilenet(tmp_path, 1001)).spec.std.value == (127.5,)


@pytest.mark.parametrize("trace", [None, "outbox.sqlite", "a socket that is gone"])
def test_a_device_of_the_first_release_keeps_its_feeding(tmp_path, trace):
    (state := tmp_path / "state").mkdir()
    settings = device(state, old := mobilenet(tmp_path / "old"))
    if trace == "outbox.sqlite":
        (state / trace).touch()
    elif trace:
        born = state.stat().st_mtime

        def used():
            (state / "control.sock").touch()
            (state / "control.sock").unlink()
            return state.stat().st_mtime > born + 0.002

        wait_until(used, "the clock")
    remember_earlier_models(state, earlier_models(settings))
    (state / "outbox.sqlite").touch()

    def loaded(path, **given):
        now = device(state, path)
        return model_as_before(
            load(path, **given), now.models["default"], lambda: earlier_models(now)
        )

    assert (
        (min(centre_pixel(loaded(old))) < 0) == bool(trace) == (KEPT in loaded(old).spec.warnings)
    )
    assert min(centre_pixel(loaded(old, preprocess={"preset": "unit"}))) > 0
    assert min(centre_pixel(loaded(mobilenet(tmp_path / "new", 4)))) > 0


def pushed(path, *assignments):
    notes = []
    request = PushRequest(model={"path": str(path)}, assignments=assignments, name="default")
    return prepare(request, None, notes.append).change.patch["models"]["default"], notes


def test_a_push_writes_out_guesses_in_words_that_the_first_release_knows(tmp_path):
    entry, notes = pushed(mobilenet(tmp_path))
    assert entry["preprocess"] == {"preset": "unit", "fit": "stretch"}
    assert {f"models.*.preprocess.{key}" for key in entry["preprocess"]} <= FIRST_RELEASE
    assert "assumed mean 0, std 255" in notes[0] and "fixes the guessed" in notes[-1]
    entry, _ = pushed(mobilenet(tmp_path), "models.default.preprocess.preset=caffe")
    assert entry["preprocess"] == {"preset": "caffe", "fit": "stretch"}
    entry, _ = pushed(giving(tmp_path, [[1, 2]]))
    assert (entry["decoder"], entry["activation"]) == ("classifier", "softmax")


def test_written_out_heads_read_as_the_guessed_ones_did(tmp_path):
    export = Export()
    path = export.save(tmp_path, export.fixed([[1, 2, 3]], name="kind"), export.fixed([[7]]))
    entry, _ = pushed(path, "models.default.heads.kind.labels=[a, b, c]")
    pinned = load(path, **json.loads(json.dumps({k: entry[k] for k in ("heads", "preprocess")})))
    assert not pinned.spec.guessed_settings()
    assert pinned.find(frame()) == load(path, heads={"kind": {"labels": [*"abc"]}}).find(frame())


def test_a_later_preset_replaces_what_was_written_out():
    entry = {"preprocess": {"mean": 114, "std": 57, "color": "gray", "fit": "stretch"}}
    change = Change({"models": {"default": {"preprocess": {"preset": "caffe"}}}})
    content, notes = change._apply(None, {"models": {"default": entry}})
    assert content["models"]["default"]["preprocess"] == {"fit": "stretch", "preset": "caffe"}
    assert "the preset replaces" in notes[0]


def test_heads_values_and_a_kept_guess_in_the_daemon(tmp_path, broker, make_daemon):
    export = Export()
    outputs = [export.fixed(v, then="softmax") for v in ([[0, 9]], [[9, 0, 0]])]
    path = export.save(tmp_path, export.fixed([[0.25]]), *outputs)
    heads = {
        "bar": {"output": 0, "scale": 8, "offset": 1},
        "valve": {"output": 1, "labels": ["shut", "open"]},
        "lamp": {"output": 2, "labels": ["red", "amber", "green"]},
    }
    source = {"source": picture(tmp_path / "dark.png", frame(rgb=(9, 9, 9))), "loop": True}
    daemon = make_daemon(
        broker,
        homeassistant=True,
        models={"dial": {"path": path, "heads": heads}, "old": {"path": mobilenet(tmp_path / "m")}},
        cameras={name: {**source, "model": name} for name in ("dial", "old")},
    )
    (daemon.state_dir / "updates").mkdir(parents=True)
    heard = broker.subscriber("#")
    daemon.start()

    summary = heard.wait(daemon.topic("camera/dial/summary"), lambda one: one.get("label"))
    assert (summary["heads"], summary["values"]) == ({"valve": "open", "lamp": "red"}, {"bar": 3})
    assert summary["label"] == "open" and "bar" not in summary["counts"]
    event = heard.wait(daemon.topic("camera/dial/event"), lambda one: one["head"] == "lamp")
    assert (event["type"], event["label"]) == ("changed", "red")
    results = heard.wait(daemon.topic("camera/dial/result"))["results"]
    assert results[-1] == {"label": "bar", "index": 0, "score": 1, "head": "bar", "value": 3}
    wanted = {"dial bar", "dial valve", "dial lamp", "dial amber"}
    heard.wait(
        f"homeassistant/device/edgesight_{daemon.id}/config",
        lambda told: wanted <= {entity.get("name") for entity in told["components"].values()},
    )

    assert heard.wait(daemon.topic("camera/old/result"))["results"][0]["index"] == 0
    heard.wait(
        daemon.topic("state"), lambda state: state["models"].get("old", {}).get("note") == KEPT
    )
