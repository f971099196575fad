"""The history's file, its part in the supervisor, and `edgesight events`."""

import asyncio
import csv
import json
import sqlite3
import time
from datetime import datetime

import pytest
from msgspec.structs import replace

from agent.config.loading import load_config
from agent.daemon import history as part
from agent.daemon.device import RunningDevice
from agent.history.query import Query, milliseconds, parse_time
from agent.history.store import HistoryFile
from agent.messages.payloads import Summary, timestamp
from agent.messages.worker import Observed
from agent.support.errors import Failure, InputError
from tests.harness.device import ODD_LABELS, make_event
from tests.remote.tool import edgesight

GATE = [[0.5, 0], [0.5, 1]]


@pytest.fixture
def zone(monkeypatch):
    def choose(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()

    yield choose
    monkeypatch.undo()
    time.tzset()


def configure(folder, gate=GATE, history=True):
    camera = {"source": 0, "lines": {"gate": gate}}
    config = {"state_dir": ".", "history": history, "cameras": {"front": camera}}
    (folder / "config.yaml").write_text(json.dumps(config))
    return RunningDevice(load_config(folder / "config.yaml").settings, None)


def event(when=None, kind="appeared", label="cat", **fields):
    seconds = datetime.fromisoformat(when).timestamp() if isinstance(when, str) else when
    return replace(make_event(kind, label, **fields), time=timestamp(seconds or time.time()))


def store(folder, events, oldest=0, max_bytes=10**8):
    configure(folder)
    HistoryFile(folder).add(events, {}, oldest=oldest, max_bytes=max_bytes)
    return lambda *options: edgesight("events", "-c", folder / "config.yaml", *options)


def cross(device, label="cat"):
    """What is published when a worker that has just started sees one crossing."""
    observed = Observed(
        camera="front",
        events=[event(None, "crossed", label, line="gate", direction="left", count=1)],
        summary=Summary(available=True, time="", lines={"gate": {"left": 1, "right": 0}}),
    )
    for listener in device.before_publish + device.on_observed:
        listener(observed)
    return observed


def during_a_run(device, action):
    async def run():
        task = asyncio.create_task(part.run_history(device))
        await asyncio.sleep(0)
        await device.flush()
        try:
            return await outcome if asyncio.iscoroutine(outcome := action(device)) else outcome
        finally:
            task.cancel()
            await asyncio.wait([task])
            assert not device.before_publish + device.on_observed + device.on_flush

    return asyncio.run(run())


def test_line_totals_count_on_after_a_restart_until_the_line_is_moved(tmp_path):
    during_a_run(configure(tmp_path), cross)
    during_a_run(configure(tmp_path), cross)
    third = during_a_run(configure(tmp_path), lambda device: cross(device, "dog"))
    assert (third.events[0].count, third.events[0].label_count) == (3, 1)
    assert third.summary.lines == {"gate": {"left": 3, "right": 0}}
    assert third.summary.line_labels == {
        "gate": {"cat": {"left": 2, "right": 0}, "dog": {"left": 1, "right": 0}}
    }
    assert during_a_run(configure(tmp_path, [[0.2, 0], [0.2, 1]]), cross).events[0].count == 1
    assert during_a_run(configure(tmp_path), cross).events[0].count == 4


def test_events_wait_for_a_batch_and_outlast_a_full_disk(tmp_path, monkeypatch):
    def full(*arguments, **options):
        raise Failure("database or disk is full")

    async def action(device):
        for _ in range(5):
            cross(device)
        await asyncio.sleep(0)
        assert not HistoryFile(tmp_path).events(Query()).events
        with monkeypatch.context() as patch:
            patch.setattr(HistoryFile, "add", full)
            await device.flush()
        assert "disk is full; 2 events were not kept" in device.problems.lines()[0]
        await device.flush()
        assert not device.problems.lines()

    monkeypatch.setattr(part, "MAX_WAITING_EVENTS", 3)
    during_a_run(configure(tmp_path), action)
    assert [json.loads(e)["count"] for e in HistoryFile(tmp_path).events(Query()).events] == [
        3,
        4,
        5,
    ]


@pytest.mark.parametrize("later_format", [False, True])
def test_an_unreadable_file_is_kept_and_a_new_one_begins(tmp_path, later_format, caplog):
    if later_format:
        sqlite3.connect(tmp_path / "history.sqlite").execute("PRAGMA user_version = 2")
    else:
        (tmp_path / "history.sqlite").write_bytes(b"junk" * 2000)
    during_a_run(configure(tmp_path), cross)
    assert "a new history begins" in caplog.text
    assert (tmp_path / "history.unreadable").stat().st_size
    assert len(HistoryFile(tmp_path).events(Query()).events) == 1


def test_it_is_bounded_by_age_and_by_size(tmp_path):
    now = time.time()
    store(tmp_path, [event(now - 3 * 86_400, label="old"), event(now - 86_400, label="new")])
    during_a_run(configure(tmp_path, history={"days": 2}), lambda device: None)
    assert [total.label for total in HistoryFile(tmp_path).totals(Query())] == ["new"]
    for batch in range(5):
        store(tmp_path, [event(now + batch, track=n) for n in range(1000)], max_bytes=10**6)
        assert (tmp_path / "history.sqlite").stat().st_size <= 10**6
    assert HistoryFile(tmp_path).totals(Query(since=int(now + 3.5) * 1000))[0].count >= 1000


def test_pages_miss_nothing_in_either_order_also_from_afar(porch):
    state = porch.device.settings.state_path
    assert "set history: true" in porch.remote("events").error
    store(state, [event(1000 + n // 300, track=n) for n in range(1100)])
    shown = porch.remote("events", "--json").check().splitlines()
    assert [json.loads(line)["track"] for line in shown] == list(range(1100))
    first = HistoryFile(state).events(Query(), newest_first=True)
    second = HistoryFile(state).events(Query(), first.next, newest_first=True)
    assert [json.loads(e)["track"] for e in first.events + second.events] == list(range(1100))[::-1]
    assert second.next is None


def test_totals_follow_local_hours_and_days(tmp_path, zone):
    times = ["2026-03-28T22:59Z", "2026-03-28T23:01Z", "2026-03-29T21:40Z", "2026-03-29T22:01Z"]
    events = store(tmp_path, [event(when) for when in times])

    def totals(by):
        rows = csv.DictReader(events("--by", by, "--csv").check().splitlines())
        return {row["start"]: int(row["count"]) for row in rows}

    zone("CET-1CEST,M3.5.0,M10.5.0/3")
    assert totals("day") == {"2026-03-28": 1, "2026-03-29": 2, "2026-03-30": 1}
    zone("IST-5:30")
    assert totals("hour") == {"2026-03-29 04:00": 2, "2026-03-30 03:00": 2}


def test_filters_ignore_letter_case_and_find_sub_labels(tmp_path):
    events = store(
        tmp_path,
        [event(label="bird", sub_label="Émeu"), event(kind="entered", zone="door"), event(1000)],
    )
    assert "front bird (Émeu) appeared" in events("--label", " émeu").check()
    assert events("--zone", "DOOR", "--type", "Entered").check().endswith("cat entered door\n")
    assert len(events("--since", "yesterday").check().splitlines()) == 2
    assert events("--camera", "back").error == "no events\n"
    assert events("--totals", "--label", "cat").check().split()[-1] == "1"


def test_labels_stay_text(tmp_path):
    risky = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "007", "3/4", "1e5", "TRUE"]
    events = store(tmp_path, [event(label=label) for label in [*risky, "\x1b[2J", *ODD_LABELS]])
    for options in (["--csv"], ["--csv", "--totals"]):
        labels = {row["label"] for row in csv.DictReader(events(*options).check().splitlines())}
        assert {f"'{label}" for label in risky} | {'it\'s "quoted"', "猫 🐈"} <= labels
    assert "\x1b" not in events().check() + events("--totals").check()


def test_times_are_read_as_people_type_them():
    now = datetime(2026, 3, 4, 15, 30)
    for text, expected in {
        " Yesterday": datetime(2026, 3, 3),
        "today": datetime(2026, 3, 4),
        "90m": datetime(2026, 3, 4, 14),
        "1.5 H": datetime(2026, 3, 4, 14),
        "2026-03-01 14:30": datetime(2026, 3, 1, 14, 30),
    }.items():
        assert parse_time(text, "--since", now) == milliseconds(expected)
    assert parse_time("1970-01-01t00:00:01z", "--since") == 1000
    assert parse_time("999999999w", "--since") == 0
    for text in ("", "7", "last week", "2026-13-01", "-1d"):
        with pytest.raises(InputError, match="--since: expected today"):
            parse_time(text, "--since")


def test_no_history_is_said_plainly(tmp_path):
    configure(tmp_path, history=False)
    ran = edgesight("events", "-c", tmp_path / "config.yaml")
    assert (ran.status, "set history: true" in ran.error) == (1, True)
