"""Where a new worker takes up a file."""

import signal

import pytest

from tests.daemon.test_commands import STATE, ask, wait_running


def next_colour(heard, camera="front"):
    return ask(heard, "trigger", camera=camera)["result"]["results"][0]["label"]


def replace_worker(daemon, heard):
    daemon.worker().kill()
    heard.wait(
        STATE, lambda s: s["worker_restarts"] and s["cameras"]["front"]["state"] == "running"
    )


@pytest.mark.parametrize(("loop", "camera"), [(False, "front"), (True, "sharer")])
def test_a_folder_goes_on_though_nothing_was_published(broker, make_daemon, colours, loop, camera):
    heard, quiet = broker.subscriber(), {"trigger": "command", "publish": "none"}
    sections = colours(loop=loop, **quiet)
    sections["cameras"]["sharer"] = {"source": "camera:front", **quiet}
    # The second picture is like the first, so no event tells of it.
    folder = sections["cameras"]["front"]["source"]
    (folder / "1.png").write_bytes((folder / "0.png").read_bytes())
    daemon = make_daemon(broker, **sections).start()
    wait_running(heard)
    assert [next_colour(heard, camera) for _ in range(2)] == ["red", "red"]
    replace_worker(daemon, heard)
    assert next_colour(heard, camera) == "blue"


def test_another_folder_starts_at_its_first_picture(broker, make_daemon, colours, tmp_path):
    heard, sections = broker.subscriber(), colours(trigger="command")
    daemon = make_daemon(broker, **sections).start()
    wait_running(heard)
    assert next_colour(heard) == "red"
    (other := tmp_path / "other").symlink_to(sections["cameras"]["front"]["source"])
    sections["cameras"]["front"]["source"] = other
    sections["cameras"]["mark"] = {"source": "camera:front", "trigger": "command"}
    daemon.configure(**sections)
    daemon.signal(signal.SIGHUP)
    heard.wait(STATE, lambda state: "mark" in state["cameras"])
    replace_worker(daemon, heard)
    assert next_colour(heard) == "red"
