"""A real device and real pushes, through the quotas of each hosted broker."""

import functools
import http.server
import threading
from dataclasses import replace

import cv2
import pytest

from tests.fleet.conftest import run
from tests.harness.hosted import PROFILES, HostedBroker
from tests.harness.models import colour_classifier, colour_frame
from tests.harness.waiting import wait_until


@pytest.fixture
def web(tmp_path):
    """The address of a server for the folder `models`."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "models")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    ("profile", "protocol"),
    [
        ("aws", "3.1.1"),
        ("aws", "5"),
        ("hivemq", "5"),
        ("event-grid", "3.1.1"),
        pytest.param("hivemq", "3.1.1", marks=pytest.mark.slow),
        pytest.param("event-grid", "5", marks=pytest.mark.slow),
    ],
)
def test_pushes_end_and_no_result_is_lost(profile, protocol, tmp_path, web, make_daemon):
    cv2.imwrite(str(tmp_path / "red.png"), colour_frame("red"))
    assert run("keygen", "-o", tmp_path, "--no-password").status == 0
    model = colour_classifier(tmp_path / "models/model.tflite", labels=None)
    # The runtime ignores what follows a model; this makes it more chunks than may be in flight.
    model.write_bytes(model.read_bytes() + bytes(1_500_000))
    (tmp_path / "models/labels.txt").write_text("red\ngreen\nblue\n")
    wrong = colour_classifier(tmp_path / "wrong/model.tflite", order=(1, 0, 2))

    with HostedBroker(replace(PROFILES[profile], delay=0.03)) as broker:
        heard = broker.subscriber()
        daemon = make_daemon(
            broker,
            mqtt={"protocol": protocol, "state_interval": 10},
            updates={"trusted_keys": [tmp_path / "edgesight.pub"], "probation": 0},
            cameras={"front": {"source": tmp_path / "red.png", "loop": True, "max_fps": 20}},
        ).start()
        heard.wait(daemon.topic("config/status"))
        operator = tmp_path / "operator.yaml"
        operator.write_text(f"mqtt: {{url: '{broker.url}', protocol: '{protocol}'}}")
        push = ("push", "porch", "-c", operator, "--key", tmp_path / "edgesight.key", "--json")
        push += ("--no-check", "--timeout", 60)
        by_url = ("--url", f"{web}/model.tflite") * (profile == "event-grid")

        good = run(*push, "--model", model, *by_url)
        assert (good.status, good.states) == (0, {"porch": "active"})
        results = daemon.topic("camera/front/result")
        assert heard.wait(results)["results"][0]["label"] == "red"

        bad = run(*push, "--model", wrong, "--expect", f"{tmp_path / 'red.png'}=red")
        assert (bad.status, bad.states) == (1, {"porch": "rejected"})
        kept = broker.retained
        assert kept[daemon.topic("config/set")] == kept[daemon.topic("config/active")]

        last = heard.wait_new(results)["seq"]
        first = heard.json(results)[0]["seq"]
        wait_until(
            lambda: {result["seq"] for result in heard.json(results)} >= set(range(first, last)),
            "every result",
        )
        assert daemon.stop() == 0
        heard.wait_last(daemon.topic("status"), b"offline")
        assert broker.connects["edgesight-porch"] == 1
        assert broker.breaches.keys() <= {"retained_a_second"}
