"""`edgesight run` from start to stop."""

import signal
from collections import Counter
from pathlib import Path

import psutil
import pytest

from agent.support.files import sha256_of
from tests.harness.broker import Broker
from tests.harness.cameras import write_video
from tests.harness.models import colour_classifier, colour_frame
from tests.harness.programs import edgesight
from tests.harness.waiting import wait_until

RESULT = "edgesight/porch/camera/front/result"
STATE = "edgesight/porch/state"
STATUS = "edgesight/porch/status"
BY_FRAME = ("red", "green", "blue")


def top(result):
    return result["results"][0]["label"]


@pytest.mark.runtimes
def test_a_folder_runs_to_its_end(broker, make_daemon, colours):
    heard, sections = broker.subscriber(), colours(realtime=False)
    assert make_daemon(broker, **sections).start().wait() == 0
    heard.wait_last(STATUS, b"offline")
    results = heard.json(RESULT)
    assert [top(result) for result in results] == ["red", "green", "blue"]
    assert [(result["seq"], result["frame"]) for result in results] == [(0, 0), (1, 1), (2, 2)]
    first = results[0]
    assert first.pop("model") == {
        "name": "default",
        "sha256": sha256_of(sections["models"]["default"]["path"]),
    }
    assert [set(finding) for finding in first.pop("results")] == [{"label", "index", "score"}] * 3
    assert first.pop("time").endswith("Z")
    assert first.pop("boot") == heard.json(STATE)[-1]["boot"]
    assert first.pop("uptime_ms") > 0 and first.pop("latency_ms") >= 0
    assert first == {
        "schema": 1,
        "device": "porch",
        "camera": "front",
        "seq": 0,
        "frame": 0,
        "config_version": 0,
        "task": "classification",
        "size": [64, 48],
    }
    late = broker.subscriber()
    late.wait_last(STATUS, b"offline")
    assert late.wait(STATE)["health"] == "ok" and not late.on(RESULT)


def test_count_delivers_exactly_that_many(broker, make_daemon, colours):
    heard = broker.subscriber()
    daemon = make_daemon(broker, **colours(realtime=False, loop=True))
    assert daemon.start("--count", 50).wait() == 0
    heard.wait_last(STATUS, b"offline")
    assert [result["seq"] for result in heard.json(RESULT)] == list(range(50))


def test_sigterm_delivers_what_is_pending(broker, make_daemon, colours):
    heard = broker.subscriber()
    daemon = make_daemon(broker, **colours(loop=True, max_fps=30)).start()
    heard.wait(RESULT)
    broker.process.send_signal(signal.SIGSTOP)
    try:
        wait_until((daemon.state_dir / "outbox.sqlite").exists, "a backlog")
        daemon.signal(signal.SIGTERM)
    finally:
        broker.process.send_signal(signal.SIGCONT)
    assert daemon.wait() == 0
    heard.wait_last(STATUS, b"offline")
    numbers = [result["seq"] for result in heard.json(RESULT)]
    assert len(numbers) > 3 and numbers == list(range(len(numbers)))
    assert heard.json(STATE)[-1]["outbox"] == {"depth": 0, "dropped": 0}


def test_the_supervisor_is_light_and_its_worker_dies_with_it(broker, make_daemon, colours):
    heard = broker.subscriber()
    everything = {"homeassistant": True, "updates": {"allow_unsigned": True}}
    daemon = make_daemon(broker, **colours(loop=True), **everything).start()
    heard.wait(RESULT)
    worker = daemon.worker()
    heavy = ("cv2", "numpy", "litert", "tflite_runtime")
    loaded = {
        pid: {name for name in heavy if name in Path(f"/proc/{pid}/maps").read_text()}
        for pid in (daemon.process.pid, worker.pid)
    }
    assert loaded[daemon.process.pid] == set() and len(loaded[worker.pid]) == 3
    second = edgesight("run", "-c", daemon.config_path)
    assert second.returncode == 1 and "in use by another edgesight" in second.stderr
    daemon.kill()
    heard.wait_last(STATUS, b"offline")
    wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)


def test_a_missing_broker_camera_and_model_are_waited_for(tmp_path, make_daemon):
    broker, model, video = Broker(tmp_path), tmp_path / "late.tflite", tmp_path / "late.mp4"
    daemon = make_daemon(
        broker,
        models={"default": {"path": model}},
        cameras={"front": {"source": video, "loop": True}},
    ).start()
    try:
        for cause in ("cannot connect", "late.tflite", "late.mp4"):
            daemon.wait_log(cause)
        heard = broker.start().subscriber()
        state = heard.wait(STATE, lambda state: len(state["problems"]) == 2)
        assert state["health"] == "degraded"
        assert state["cameras"]["front"]["state"] == state["models"]["default"]["state"] == "failed"
        colour_classifier(tmp_path / "draft.tflite").rename(model)
        write_video(tmp_path / "draft.mp4", [colour_frame("green")] * 10).rename(video)
        assert top(heard.wait(RESULT)) == "green"
        heard.wait_new(STATE, lambda state: "late." not in "".join(state["problems"]))
    finally:
        broker.close()


def test_cameras_and_models_share_the_worker_fairly(broker, make_daemon, colours, tmp_path):
    heard, sections = broker.subscriber(), colours()
    endless = {**sections["cameras"]["front"], "realtime": False, "loop": True}
    french = colour_classifier(tmp_path / "french.tflite", ("rouge", "vert", "bleu"))
    daemon = make_daemon(
        broker,
        models={**sections["models"], "french": {"path": french}},
        cameras={
            "front": endless,
            "back": endless,
            "corner": {"source": "camera:front", "model": "french", "crop": [0, 0, 0.5, 0.5]},
        },
    )
    assert daemon.start("--count", 900).wait() == 0
    heard.wait_last(STATUS, b"offline")
    results = heard.json("edgesight/porch/camera/+/result")
    shares = Counter(result["camera"] for result in results)
    assert len(shares) == 3 and min(shares.values()) > 100, shares
    for result in results:
        labels = ("rouge", "vert", "bleu") if result["camera"] == "corner" else BY_FRAME
        assert top(result) == labels[result["frame"] % 3]
        assert result["size"] == ([32, 24] if result["camera"] == "corner" else [64, 48])


@pytest.mark.parametrize(
    ("sections", "words"),
    [
        ({"cameras": {"front": {"source": 0, "max_fsp": 1}}}, "max_fsp: unknown key; the nearest"),
        ({"mqtt": {"qos": 3}}, "mqtt.qos: expected one of 0, 1, 2, found 3"),
    ],
)
def test_a_wrong_setting_stops_it_with_one_line(broker, make_daemon, sections, words):
    daemon = make_daemon(broker, **sections).start()
    assert daemon.wait() == 2
    [line] = daemon.log.splitlines()
    assert words in line and "config.yaml" in line
