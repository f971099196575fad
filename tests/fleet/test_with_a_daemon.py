"""The operator's whole path, against `edgesight run` and models that really load."""

import json
import os
import pty
import shutil
import subprocess

import cv2
import pytest

from tests.fleet.conftest import run
from tests.harness.models import colour_classifier, colour_frame
from tests.harness.programs import EDGESIGHT


def in_a_terminal(*arguments):
    """The exit status, and all that was drawn."""
    ours, theirs = pty.openpty()
    command = [*EDGESIGHT, *map(str, arguments)]
    env = {**os.environ, "TERM": "xterm", "COLUMNS": "120", "LINES": "24"}
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=env) as tool:
        os.close(theirs)
        drawn = b""
        try:
            while more := os.read(ours, 65536):
                drawn += more
        except OSError:  # how Linux ends a terminal
            pass
        os.close(ours)
    return tool.returncode, drawn.decode()


@pytest.fixture
def red(tmp_path):
    cv2.imwrite(str(tmp_path / "red.png"), colour_frame("red"))
    return tmp_path / "red.png"


def test_from_keygen_to_rollback(tmp_path, red, make_broker, make_daemon):
    broker = make_broker().start()
    assert run("keygen", "-o", tmp_path, "--no-password").status == 0
    daemon = make_daemon(
        broker,
        updates={"trusted_keys": [tmp_path / "edgesight.pub"], "probation": 0},
        cameras={"front": {"source": red, "loop": True, "max_fps": 20}},
    ).start()
    heard, results = broker.subscriber(), daemon.topic("camera/front/result")
    heard.wait(daemon.topic("config/status"))
    porch = ("porch", "--broker", broker.url, "--key", tmp_path / "edgesight.key")

    colour_classifier(tmp_path / "export/model.tflite", labels=None)
    (tmp_path / "export/labels.txt").write_text("0 rot\n1 grün\n2 blau\n")
    export = shutil.make_archive(tmp_path / "export", "zip", tmp_path / "export")
    status, drawn = in_a_terminal("push", *porch, "--model", export, "--expect", f"{red}=Rot")
    assert status == 0, drawn
    assert all(text in drawn for text in ("3 labels (rot | grün | blau)", "STATE", "1 active"))
    assert heard.wait(results)["results"][0]["label"] == "rot"

    wrong = ("--model", colour_classifier(tmp_path / "wrong/model.tflite", order=(1, 0, 2)))
    worse = run("push", *porch, *wrong, "--min-agreement", 0.5, "--json")
    record = worse.devices["porch"]
    assert (worse.status, record["state"], record["code"]) == (1, "rolled_back", "disagrees")
    compared = record["comparison"]["default"]
    assert compared["agreement"] == 0 < min(compared["old_ms"], compared["new_ms"])

    assert run("push", *porch, "--set", "models.default.top_k=1").status == 0
    assert len(heard.wait(results, lambda result: result["config_version"] == 3)["results"]) == 1
    back = run("rollback", *porch)
    assert back.output.endswith("porch: active (version 4)\ndone: 1 active\n")
    assert len(heard.wait(results, lambda result: result["config_version"] == 4)["results"]) == 3

    (listed,) = json.loads(run("fleet", "--broker", broker.url, "--json").output)
    assert (listed["status"], listed["config_version"]) == ("online", 4)


def test_a_bad_model_never_leaves_the_desk(tmp_path, red, make_broker):
    broker = make_broker().start()
    heard = broker.subscriber()
    push = ("push", "porch", "--broker", broker.url, "--model")
    model = colour_classifier(tmp_path / "model.tflite", order=(1, 0, 2))
    wrong = run(*push, model, "--expect", f"{red}=red")
    assert wrong.status == 1
    assert "red.png: expected red, saw green" in wrong.error

    model.write_bytes(model.read_bytes()[:200])
    cut = run(*push, model)
    assert cut.status == 2
    assert cut.error.startswith("model.tflite: ")
    heard.publish("marker", {})
    heard.wait("marker", lambda _: True)
    assert not heard.on("edgesight/#")
