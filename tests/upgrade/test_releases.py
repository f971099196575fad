"""Each test runs both ways, since fleets are mixed and a failed upgrade returns to the release."""

import json
import shutil
import sqlite3
import subprocess
from contextlib import closing, suppress
from tempfile import TemporaryDirectory

import pytest

from tests.harness.waiting import wait_until

pytestmark = pytest.mark.upgrade
BOTH_WAYS = [("released", "current"), ("current", "released")]
BACKLOG = 10


def test_the_two_are_different_code(releases):
    command = [releases["released"].python, "-c", "import agent; print(agent.__file__)"]
    found = subprocess.check_output(command, env=releases["released"].environment, text=True)
    assert found.startswith(str(releases["released"].python.parents[1]))


@pytest.mark.parametrize(("tool", "device"), BOTH_WAYS)
def test_a_tool_manages_the_other_releases_device(releases, make_site, tool, device):
    tool, device = releases[tool], releases[device]
    site = make_site(device)
    site.start(device)
    site.wait_new("state", lambda state: state["health"] == "ok")

    site.change(tool, "push", "--set", "cameras.front.max_fps=10")
    site.says("red", 1)
    site.change(tool, "push", "--model", site.taught, "--expect", f"{site.red}=stop")
    site.says("stop", 2)
    site.change(tool, "rollback")
    site.says("red", 3)

    (listed,) = site.listed(tool)
    assert (listed["device"], listed["status"]) == ("porch", "online")
    assert "red" in site.tool(tool, "watch", "--count", 1)
    lines = site.tool(tool, "watch", "--json", "--count", 1).splitlines()
    assert json.loads(lines[-1])["payload"]["results"][0]["label"] == "red"

    site.change(device, "rollback")
    site.says("stop", 4)


def stored(site):
    """The outbox's depth, from a copy, since the daemon locks the file."""
    with TemporaryDirectory() as folder:
        for path in site.daemon.state_dir.rglob("outbox.sqlite*"):
            shutil.copy(path, folder)
        with closing(sqlite3.connect(f"{folder}/outbox.sqlite")) as copy, suppress(sqlite3.Error):
            return copy.execute("SELECT count(*) FROM messages").fetchone()[0]
    return 0


def leave_a_backlog(site, ending):
    """Ends the daemon in an outage. Gives its boot."""
    boot = site.wait_new("state", lambda state: state["health"] == "ok")["boot"]
    site.broker.stop()
    wait_until(lambda: stored(site) >= 2 * BACKLOG, "a backlog")
    getattr(site.daemon, ending)()
    site.broker.start()
    wait_until(site.listener.client.is_connected, "the listener")
    return boot


@pytest.mark.parametrize("ending", ["stop", "kill"])
@pytest.mark.parametrize(("first", "second"), BOTH_WAYS)
def test_a_state_folder_goes_to_the_other_release_and_back(
    releases, make_site, first, second, ending
):
    first, second = releases[first], releases[second]
    site = make_site(first)
    site.start(first)
    site.wait_new("state", lambda state: state["health"] == "ok")
    site.change(first, "push", "--model", site.taught)
    announced = wait_until(lambda: [key for key in site.entities() if "stop" in key], "entities")
    site.change(first, "push", "--unset", "models.default")
    label, version = "red", 2
    # From here on the taught model can only come from the device's own store.
    for topic in {chunk.topic for chunk in site.listener.on("+/_files/#")}:
        site.listener.publish(topic, b"", retain=True)

    for release in (second, first):
        boot = leave_a_backlog(site, ending)
        site.listener.heard[:] = [m for m in site.listener.heard if m.topic.endswith("/result")]
        site.start(release)
        site.says(label, version)
        state = site.wait_new("state", lambda s: s["health"] == "ok" and not s["outbox"]["depth"])
        assert state["outbox"]["dropped"] == 0
        results = [r for r in site.listener.json("+/+/camera/front/result") if r["boot"] == boot]
        assert len({r["seq"] for r in results}) == max(r["seq"] for r in results) + 1
        assert sum(bool(r.get("delayed")) for r in results) >= BACKLOG
        # Only the discovery record knows of the taught model's entities while it is not in use.
        entities = wait_until(site.entities, "discovery")
        assert [entities[key] for key in announced] == [label == "stop"] * len(announced)

        site.change(release, "rollback")
        label, version = "stop" if label == "red" else "red", version + 1
        site.says(label, version)
