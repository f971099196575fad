"""Downloads that wait, say why, and then succeed."""

import http.server
import resource
import threading

import pytest

from agent.messages.topics import CHUNK_BYTES
from tests.harness.marks import slow
from tests.harness.waiting import wait_until
from tests.updates import models
from tests.updates.operator import reference, sha256


def big(salt):
    return models.right(salt, padding=6 * CHUNK_BYTES)


def wait_for_chunks(site, model, count):
    partial = site.store / "files" / f"{sha256(model)}.chunks"
    wait_until(lambda: partial.exists() and partial.stat().st_size == count * CHUNK_BYTES)


def test_offline_then_stopped_then_a_broker_restart_in_mid_download(make_site):
    site, model = make_site(), big("resumed")
    push = site.push_model(model, only=[0, 1])
    site.start()
    wait_for_chunks(site, model, 2)
    site.daemon.stop()
    for index in (0, 1):
        site.put_chunk(model, index, b"")
    site.upload(model, only=[2, 3])
    site.start()
    wait_for_chunks(site, model, 4)
    status = site.reaches(push, "downloading", code="missing_chunk")
    assert f"{sha256(model)}/" in status["reason"]
    # This broker forgets all: the push, and the chunks that the device already has.
    site.broker.restart()
    site.upload(model, only=[4, 5, 6])
    site.reaches(push, "active")
    site.runs(model, 1)


def test_a_second_push_repairs_a_corrupt_chunk(site):
    model = big("corrupt")
    site.put_chunk(model, 3, bytes(CHUNK_BYTES))
    push = site.push_model(model, only=[0, 1, 2, 4, 5, 6])
    assert "push again" in site.reaches(push, "downloading", code="hash_mismatch")["reason"]
    site.reaches(site.push_model(model), "active")
    site.runs(model, site.version)


def limit_files(site, size):
    resource.prlimit(site.daemon.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


@pytest.mark.parametrize(
    "room", [int(2.5 * CHUNK_BYTES), slow(0)], ids=["mid-download", "from the start"]
)
def test_a_full_disk(site, room):
    model = big(f"full at {room}")
    limit_files(site, room)
    try:
        push = site.push_model(model)
        site.reaches(push, "downloading", code="disk")
        site.result()
    finally:
        limit_files(site, resource.RLIM_INFINITY)
    site.reaches(push, "active")
    site.state(lambda state: state["health"] == "ok")
    site.assert_no_result_lost()


@pytest.mark.slow
def test_a_rotten_file_in_the_store_is_fetched_again(site):
    model = models.right("rots")
    site.reaches(site.push_model(model), "active")
    site.reaches(site.push(), "active")
    (site.store / "files" / sha256(model)).write_bytes(bytes(len(model)))
    site.reaches(site.push_model(model), "active")
    site.runs(model, site.version)


@pytest.fixture
def web():
    """Answers each request with the next of `web.answers`: (status, body, stated length)."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.ranges.append(self.headers["Range"])
            status, body, length = server.answers.pop(0)
            self.send_response(status, self.path)
            self.send_header("Content-Length", str(length or len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.ranges = []
        server.url = f"http://127.0.0.1:{server.server_port}/secret/model.tflite?token=secret"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


def test_http_retries_and_resumes(site, web):
    model = big("web")
    web.answers = [
        (200, b"<html>Please sign in</html>", None),
        (200, model[:100_000], len(model)),
        (206, model[100_000:], None),
    ]
    entry = {"sha256": sha256(model).upper(), "url": web.url, **models.SETTINGS}
    push = site.push(models={"default": entry})
    site.reaches(push, "downloading", code="hash_mismatch")
    site.reaches(push, "downloading", code="network")
    site.reaches(push, "active")
    site.runs(model, site.version)
    assert web.ranges == [None, None, "bytes=100000-"]
    assert "secret" not in f"{site.statuses()}{site.daemon.log}"


def test_http_is_bounded_by_the_declared_size(site, web):
    model = models.right("bounded")
    web.answers = [(200, model + b"more", None)]
    push = site.push(models={"default": {**reference(model), "url": web.url}})
    site.reaches(push, "rejected", code="too_large")


def test_spread_delays_only_a_download(site):
    model = models.right("held")
    entry = {**site.upload(model), **models.SETTINGS, "top_k": 1}
    # One chance in 3,600 a second that the wait is over: the marker takes far less.
    site.reaches(site.push(models={"default": entry}, spread=3600), "downloading")
    assert site.refusal(site.send(b"marker"))["progress"] is None
    assert sha256(model) not in site.stored_files()
    site.reaches(site.push_model(model), "active")
    site.reaches(site.push(models={"default": entry}, spread=3600), "active")
