"""`edgesight remote` against a real daemon, broker and model."""

import csv
import json
import signal
import subprocess

import cv2
import numpy as np
import pytest

from agent.fleet.keys import write_key_pair
from tests.harness.models import blob_detector, blob_frame
from tests.harness.programs import EDGESIGHT
from tests.harness.waiting import wait_until
from tests.remote.conftest import EVERYTHING
from tests.remote.tool import edgesight


@pytest.fixture
def footfall(tmp_path, broker, make_daemon):
    """A blob crosses a line once in each run."""
    frames = tmp_path / "frames"
    frames.mkdir()
    for step in range(24):
        left = 20 + 10 * step
        cv2.imwrite(str(frames / f"{step:02}.png"), blob_frame((left, 80, left + 50, 160)))
    write_key_pair(tmp_path / "keys")
    corner = {"corner": [[0.8, 0], [1, 0], [1, 0.2], [0.8, 0.2]]}
    view = blob_frame((20, 80, 70, 160))
    view[:40, 270:] = 255
    cv2.imwrite(str(tmp_path / "yard.png"), view)
    gate = {"gate": [[0.5, 0], [0.5, 1]]}
    return make_daemon(
        broker,
        updates={"trusted_keys": [tmp_path / "keys/edgesight.pub"], "allow": EVERYTHING},
        history=True,
        models={"default": {"path": blob_detector(tmp_path / "blob.tflite", "=1+1")}},
        cameras={
            "door": {"source": video(frames), "lines": gate, "confirm": 0, "realtime": False},
            "yard": {
                "source": tmp_path / "yard.png",
                "loop": True,
                "save": True,
                "privacy": corner,
            },
        },
    )


def video(frames):
    path = frames.with_suffix(".avi")
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"MJPG"), 10, (320, 240))
    for frame in sorted(frames.iterdir()):
        writer.write(cv2.imread(str(frame)))
    writer.release()
    return path


def test_a_device_is_looked_after_through_the_broker(footfall, broker, tmp_path):
    def remote(*arguments):
        key = tmp_path / "keys/edgesight.key"
        return edgesight("remote", "porch", *arguments, "--key", key, "--broker", broker.url)

    def crossings():
        events = [each.json for each in heard.heard if each.topic.endswith("door/event")]
        return [event["count"] for event in events if event["type"] == "crossed"]

    heard = broker.subscriber()
    footfall.start()
    wait_until(lambda: crossings() == [1], lambda: footfall.log)

    local = edgesight("events", "-c", footfall.config_path, "--since", "yesterday", "--json")
    [crossed] = [e for e in map(json.loads, local.out.splitlines()) if e["type"] == "crossed"]
    assert crossed in [each.json for each in heard.heard if each.topic.endswith("/event")]

    clean, drawn = tmp_path / "clean.jpg", tmp_path / "drawn.jpg"
    assert "door, yard" in remote("snapshot", "-o", clean).error
    wait_until(lambda: list(footfall.state_dir.glob("pictures/yard/*.jpg")), "a saved picture")
    remote("snapshot", "-o", clean, "--camera", "yard").check()
    remote("snapshot", "-o", drawn, "--camera", "yard", "--annotate").check()
    assert np.ptp(cv2.imread(str(clean)), axis=2).max() < 10
    assert np.ptp(cv2.imread(str(drawn)), axis=2).max() > 50

    [pulled] = remote("pull", "-o", tmp_path / "pulled").check().splitlines()
    assert pulled.startswith(str(tmp_path / "pulled/=1+1/porch-yard-"))
    for path in (clean, pulled):
        assert cv2.imread(str(path))[:40, 270:].max() < 20, "the private corner is black"
    options = ("--camera", "yard", "--crop", "=1+1", "--count", 1, "-o", tmp_path / "crops")
    [crop] = remote("capture", "blob", *options).check().splitlines()
    assert cv2.imread(crop).shape[1] < 160
    assert "camera yard" in remote("doctor").out

    # A crash, and then a restart by request: neither loses the log or the total.
    footfall.signal(signal.SIGABRT)
    footfall.wait()
    footfall.start()
    wait_until(lambda: crossings() == [1, 2], lambda: footfall.log)
    assert remote("restart").check() == "porch has restarted\n"
    wait_until(lambda: crossings() == [1, 2, 3], lambda: footfall.log)
    log = remote("logs").check()
    assert log.count("device porch") == 3
    assert log.index('"name":"doctor"') < log.index("Fatal Python error: Aborted")
    assert all(b"Fatal Python" not in each.payload for each in heard.heard)
    summary = [each.json for each in heard.heard if each.topic.endswith("door/summary")][-1]
    assert summary["lines"] == {"gate": {"left": 0, "right": 3}}
    assert summary["line_labels"] == {"gate": {"=1+1": {"left": 0, "right": 3}}}
    totals = remote("events", "--totals", "--line", "gate", "--csv").check()
    [row] = csv.DictReader(totals.splitlines())
    assert (row["label"], row["direction"], row["count"]) == ("'=1+1", "right", "3")


@pytest.mark.slow
def test_logs_are_followed_across_a_crash(footfall, broker, tmp_path):
    footfall.start().wait_log("connected to")
    output = tmp_path / "followed"
    arguments = ["--key", tmp_path / "keys/edgesight.key", "--broker", broker.url]
    with output.open("w") as file:
        tool = subprocess.Popen(
            [*EDGESIGHT, "remote", *arguments, "porch", "logs", "--follow"], stdout=file
        )
    try:
        wait_until(lambda: "connected to" in output.read_text(), "the first lines")
        footfall.kill()
        footfall.start()
        wait_until(lambda: output.read_text().count("connected to") == 2, "the second run")
        assert output.read_text().count("device porch") == 2
        tool.send_signal(signal.SIGINT)
        assert tool.wait(30) == 0
    finally:
        tool.kill()
