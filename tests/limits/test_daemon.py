"""A running device answers what is too large or too frequent, and carries on no larger."""

import contextlib
import http.server
import json
import socket
import threading
from pathlib import Path

import psutil
import pytest

from tests.harness.waiting import PATIENCE, free_port, wait_until
from tests.limits.desk import circle, names

pytestmark = pytest.mark.limits

MOST_GROWTH_BYTES = 90 * 2**20
KIB, MIB = 2**10, 2**20


@pytest.fixture
def device(desk, broker, make_daemon):
    """The daemon, and a subscriber that does not hear the large payloads that it sends."""
    daemon = make_daemon(
        broker,
        web={"port": free_port()},
        updates={"allow_unsigned": True},
        models={"default": {"path": desk.model()}},
        cameras={"front": {"source": desk.picture(), "loop": True}},
    )
    heard = broker.subscriber(daemon.topic("camera/front/result"))
    heard.client.subscribe([(daemon.topic(t), 1) for t in ("command/reply", "config/status")])
    daemon.start()
    heard.wait(daemon.topic("camera/front/result"))
    before = peak_bytes(daemon.process.pid)
    yield daemon, heard
    heard.wait_new(daemon.topic("camera/front/result"))
    assert peak_bytes(daemon.process.pid) - before < MOST_GROWTH_BYTES
    assert sum(psutil.Process(daemon.process.pid).cpu_times()[:2]) < 10


def peak_bytes(pid):
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * KIB


@pytest.mark.parametrize("size", [4097, 100 * MIB])
def test_a_large_command(device, size):
    daemon, heard = device
    heard.publish(daemon.topic("command"), b'{"name": "resume"}'.ljust(4096))
    heard.publish(daemon.topic("command"), b'{"name": "resume"}'.ljust(size))
    heard.wait(daemon.topic("command/reply"), lambda reply: reply["ok"])
    assert "4,096" in heard.wait(daemon.topic("command/reply"), lambda r: not r["ok"])["error"]


def test_a_burst_of_commands(device):
    daemon, heard = device
    for number in range(900):
        heard.client.publish(daemon.topic("command"), f'{{"id": {number}, "name": "trigger"}}', 1)
    wait_until(lambda: len(heard.on(daemon.topic("command/reply"))) == 900, "every reply")
    errors = {reply.get("error") for reply in heard.json(daemon.topic("command/reply"))}
    assert errors == {None, "expected at most 32 commands under way, found more"}


PUSHES = {
    "bytes": ("too_large", lambda: "version: 1".ljust(256 * KIB + 1)),
    "far more bytes": ("too_large", lambda: bytes(100 * MIB)),
    "nesting": ("malformed", lambda: "[" * (256 * KIB)),
    "values": ("malformed", lambda: "a: [" + "1," * 100_000 + "]"),
    "text": ("malformed", lambda: {"version": "://" * 80_000}),
    "devices": ("malformed", lambda: {"version": 1, "devices": names(10_001)}),
}


@pytest.mark.parametrize("edge", PUSHES)
def test_a_push_past_the_edge(device, edge):
    (daemon, heard), (code, payload) = device, PUSHES[edge]
    heard.publish(daemon.topic("config/set"), payload())
    status = heard.wait(daemon.topic("config/status"), lambda status: status.get("refused"))
    assert status["refused"]["code"] == code


def test_a_push_at_the_edge(device):
    daemon, heard = device
    document = {
        "version": 2**53 - 1,
        "devices": [*names(9999, "d"), "porch"],
        "cameras": {"front": {"zones": dict.fromkeys(names(24), circle(256))}},
    }
    heard.publish(daemon.topic("config/set"), json.dumps(document).ljust(256 * KIB))
    heard.wait(daemon.topic("camera/front/result"), lambda r: r["config_version"] == 2**53 - 1)


def test_long_web_requests_from_too_many_viewers(device):
    address = "127.0.0.1", device[0].config["web"]["port"]
    with contextlib.ExitStack() as stack:
        viewers = [
            stack.enter_context(socket.create_connection(address, PATIENCE)) for _ in range(33)
        ]
        assert viewers.pop().recv(1) == b""
        for viewer in viewers:
            viewer.sendall(b"GET /".ljust(16_385, b"a"))
        assert {viewer.recv(12) for viewer in viewers} == {b"HTTP/1.1 431"}


class OversizedCamera(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", self.path.removeprefix("/"))
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            self.wfile.write(b"\xff\xd8\xff\xda\0\2")
            for _ in range(500):
                self.wfile.write(bytes(MIB))


@pytest.mark.parametrize("kind", ["image/jpeg", "multipart/x-mixed-replace"])
def test_a_camera_whose_picture_does_not_end(kind, desk, broker, make_daemon):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), OversizedCamera) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        daemon = make_daemon(
            broker,
            models={"default": {"path": desk.model()}},
            cameras={"front": {"source": f"http://127.0.0.1:{server.server_port}/{kind}"}},
        ).start()
        daemon.wait_log("33,554,432 bytes")
        server.shutdown()
    assert peak_bytes(daemon.worker().pid) < 200 * MIB


def test_the_most_cameras(desk, broker, make_daemon):
    camera = {"source": desk.copies("p", ["a.png", "b.png"]), "realtime": False}
    heard = broker.subscriber("edgesight/+/camera/+/result")
    daemon = make_daemon(
        broker,
        models={"default": {"path": desk.model()}},
        cameras=dict.fromkeys(names(64), camera),
    )
    assert daemon.start().wait() == 0
    wait_until(lambda: len(heard.heard) == 128, "two results from each camera")
    assert {message.json["camera"] for message in heard.heard} == set(names(64))
