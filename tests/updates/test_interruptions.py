"""Kills, power cuts and restarts."""

import json
import signal
from pathlib import Path

import pytest

from agent.daemon.control import ask_state
from agent.messages.topics import CHUNK_BYTES
from tests.harness.waiting import wait_until
from tests.updates import models
from tests.updates.marks import slow
from tests.updates.operator import id_of, sha256

OLD, NEW = models.right("old"), models.right("new", padding=CHUNK_BYTES)
#: More than the changes that one update makes to the store.
MOST_STEPS = 48


def journal(site):
    return [json.loads(line) for line in (site.folder / "journal").read_text().splitlines()]


def push_new(site):
    files = {"labels.txt": site.upload(b"rouge\nvert\nbleu\n")}
    return site.push_model(NEW, labels="labels.txt", files=files)


def site_with_old_overlay(make_site):
    site = make_site()
    push = site.push_model(OLD)
    site.daemon.start()
    site.reaches(push, "active")
    site.daemon.stop()
    (site.folder / "journal").unlink()
    return site


def kill_and_finish(site, step, old):
    """Tells whether the update was long enough to meet its kill."""
    boots = site.boots()
    (site.folder / "kill").write_text(str(step))
    push = push_new(site)
    site.daemon.start()
    wait_until(lambda: site.daemon.process.poll() or (site.statuses()[-1:] and ended(site, push)))
    if site.daemon.process.poll() is None:
        site.daemon.stop()
    killed = site.daemon.process.returncode == -signal.SIGKILL
    (site.folder / "kill").unlink(missing_ok=True)
    site.start()
    site.reaches(push, "active")
    site.runs(NEW, site.version)
    seen = {
        (result["config_version"], result["model"]["sha256"], result["results"][0]["label"])
        for result in site.results()
        if result["boot"] not in boots
    }
    assert seen <= {(site.version, sha256(NEW), "rouge"), old}
    assert not list(site.store.rglob("*.chunks"))
    wait_until(lambda: not list(site.store.rglob("*.tmp")), "the drafts to go")
    return killed


def ended(site, push):
    return site.statuses()[-1]["active_id"] == id_of(push)


@pytest.mark.parametrize("state", ["downloading", slow("testing"), "probation", slow("active")])
def test_sigkill_in_each_state(make_site, state):
    site = make_site()
    assert kill_and_finish(site, state, (0, sha256(models.right("local")), "red"))


@pytest.mark.slow
@pytest.mark.parametrize("step", range(1, MOST_STEPS))
def test_sigkill_before_every_change_to_the_store(make_site, step):
    site = site_with_old_overlay(make_site)
    kill_and_finish(site, step, (1, sha256(OLD), "red"))


def test_files_are_written_synced_and_renamed_before_the_overlay_is_current(make_site):
    site = make_site()
    push = push_new(site)
    site.daemon.start()
    site.reaches(push, "active")
    steps = journal(site)
    assert len(steps) < MOST_STEPS
    synced_at, unsynced_names, durable, states = {}, set(), set(), []
    for step in steps:
        if step["do"] == "write":
            assert Path(step["path"]).name != "state.json"
            synced_at.pop(step["path"], None)
        elif step["do"] == "sync":
            synced_at[step["path"]] = step["size"]
            durable |= {name for name in unsynced_names if str(name.parent) == step["path"]}
            unsynced_names -= durable
        elif step["do"] == "rename":
            assert synced_at.pop(step["path"]) == step["size"]
            if step["state"] in ("testing", "probation", "active"):
                assert not unsynced_names
                assert site.stored_files() <= {name.name for name in durable}
            durable.discard(Path(step["to"]))
            unsynced_names.add(Path(step["to"]))
            states.append(step["state"])
    assert not unsynced_names
    assert len(site.stored_files()) == 2
    assert list(filter(None, states))[-3:] == ["testing", "probation", "active"]


@pytest.mark.slow
def test_three_unclean_interruptions_roll_back_and_clean_stops_do_not_count(make_site):
    site = make_site(probation=600)
    push = site.push_model(NEW)
    for stop in (signal.SIGKILL, signal.SIGTERM, signal.SIGTERM, signal.SIGKILL, signal.SIGKILL):
        boot = site.start()["boot"]
        site.result(
            lambda result, boot=boot: (result["boot"], result["config_version"]) == (boot, 1)
        )
        wait_until(lambda: site.statuses()[-1]["state"] == "probation")
        site.daemon.signal(stop)
        site.daemon.wait()
    assert site.start()["config_version"] == 0
    site.reaches(push, "rolled_back", code="interrupted")


def test_the_overlay_survives_a_restart_with_no_broker(make_site):
    site = site_with_old_overlay(make_site)
    site.broker.stop()
    boots = site.boots()
    site.daemon.start()
    state = wait_until(lambda: running_state(site), "inferences")
    assert (state.config_version, state.models["default"].sha256) == (1, sha256(OLD))
    assert state.boot not in boots
    site.broker.start()
    site.state(lambda state: state["config_version"] == 1 and state["health"] == "ok")
    late = site.broker.subscriber()
    assert late.wait(site.daemon.topic("config/status"))["state"] == "active"
    assert late.wait(site.daemon.topic("config/active"))["signature"]


def running_state(site):
    state = ask_state(site.daemon.state_dir)
    return state and "front" in state.cameras and state.cameras["front"].inferences and state


def test_an_unreadable_store_is_set_aside_and_reported(make_site):
    site = site_with_old_overlay(make_site)
    site.send(b"")
    site.put_chunk(OLD, 0, b"")
    (site.store / "state.json").write_bytes(bytes(100))
    assert site.start()["config_version"] == 0
    site.state(lambda state: "set aside" in str(state["problems"]))
    assert (site.store / "state.unreadable").read_bytes() == bytes(100)
    site.reaches(site.push_model(OLD, only=[]), "active")
    site.state(lambda state: state["health"] == "ok")
