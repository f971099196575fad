import logging

import pytest

from agent.support.backoff import Backoff
from agent.support.logs import FoldRepeats
from agent.support.redact import redact


@pytest.mark.parametrize(
    "url",
    [
        "rtsp://admin:hunter2@cam/stream",
        "rtsp://admin:a@b/hunter2@cam/stream",
        "http://cam/video.cgi?user=admin&pwd=hunter2",
        "rtsp://cam/user=admin&password=hunter2&channel=1",
    ],
)
def test_passwords_in_urls_are_hidden(url):
    line = redact(f"cannot open {url}: refused")
    assert "hunter2" not in line
    assert "cam/" in line and line.endswith("refused")


def test_a_line_that_repeats_all_day_is_logged_about_once_an_hour():
    now, passed = 0, []
    fold = FoldRepeats(lambda: now)
    for now in range(86_400):  # noqa: B007 - the filter's clock reads it
        record = logging.makeLogRecord({"msg": "camera failed"})
        if fold.filter(record):
            passed.append(record.getMessage())
    assert passed[:2] == ["camera failed", "camera failed (repeated 59 times)"]
    assert len(passed) < 30
    assert fold.filter(logging.makeLogRecord({"msg": "something else"}))


def test_waits_grow_to_their_limit_and_differ_between_devices():
    first, second = (
        [backoff.next() for _ in range(8)] for backoff in (Backoff(1, 8), Backoff(1, 8))
    )
    assert 0.5 <= first[0] <= 1
    assert all(4 <= wait <= 8 for wait in first[3:])
    assert first != second


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("get https://host/hunter2/m.tflite: refused", "get https://host/***: refused"),
        ("http://me:x@host:81/hunter2.tflite?a=b", "http://***@host:81/***"),
        ("https://[::1]/m;hunter2", "https://[::1]/***"),
        ("https://host#hunter2", "https://host#***"),
        ("https://host/@hunter2/m.tflite", "https://***"),
        ("https://host:81/a@hunter2", "https://***"),
        ("found 'htps://host/hunter2'", "found 'htps://host/***'"),
        ("/etc/https:/host/hunter2: no such file", "/etc/https:/host/***: no such file"),
        ('[{"url": "https://host/hunter2"}]', '[{"url": "https://host/***"}]'),
        ("the page is at http://host:8080/", "the page is at http://host:8080/"),
        ("looked in /usr/lib:/opt/lib/tpu", "looked in /usr/lib:/opt/lib/tpu"),
    ],
)
def test_the_path_of_a_url_is_hidden(text, shown):
    assert redact(text) == redact(shown) == shown
