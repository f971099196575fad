"""A real daemon through the loss of its broker, network, clock, disk and life."""

import itertools
import resource
import signal
import time
from datetime import datetime

import psutil
import pytest

from agent.daemon.control import ask_state
from agent.daemon.outbox.count_file import CountFile
from agent.support.files import write_atomically
from tests.harness.programs import need_program
from tests.harness.waiting import wait_until

RESULT = "edgesight/porch/camera/front/result"
STATE = "edgesight/porch/state"


def local_state(daemon, condition=lambda _: True):
    """The state as the device itself has it, for when no broker can carry it."""

    def fitting():
        state = ask_state(daemon.state_dir)
        return state if state and condition(state) else None

    return wait_until(fitting, lambda: f"a fitting state; the last: {ask_state(daemon.state_dir)}")


def waiting(daemon, count):
    return local_state(daemon, lambda state: state.outbox.depth >= count)


def once_each(results):
    """Without the repeats that at-least-once delivery allows."""
    return list({(each["boot"], each["seq"]): each for each in results}.values())


def assert_unbroken(results):
    for _, of_boot in itertools.groupby(once_each(results), lambda each: each["boot"]):
        numbers = [each["seq"] for each in of_boot]
        assert numbers == list(range(len(numbers)))


def is_live(result):
    return "delayed" not in result


def mentions(words):
    return lambda state: any(words in problem for problem in state["problems"])


@pytest.fixture
def lasting(make_broker):
    """A broker and a subscriber whose session outlives the broker's restarts."""
    broker = make_broker("max_queued_messages 0", persistence=True).start()
    return broker, broker.subscriber(client_id="listener")


def test_results_cross_an_outage_a_stop_and_a_kill_in_order(lasting, make_daemon, sections):
    broker, listener = lasting
    daemon = make_daemon(broker, **sections).start()
    listener.wait(RESULT, lambda result: result["seq"] == 5)
    broker.stop()
    waiting(daemon, 15)
    first = local_state(daemon)
    assert daemon.stop() == 0

    daemon.start()
    second = local_state(daemon, lambda state: state.cameras["front"].inferences >= 40)
    daemon.kill()

    broker.start()
    daemon.start()
    listener.wait(RESULT, lambda r: r["boot"] not in (first.boot, second.boot) and is_live(r))
    results = once_each(listener.json(RESULT))
    assert_unbroken(results)
    by_boot = [list(each) for _, each in itertools.groupby(results, lambda each: each["boot"])]
    stopped, killed, _ = by_boot
    assert len(stopped) >= first.cameras["front"].inferences
    assert not is_live(stopped[-1])
    assert not any(map(is_live, killed))
    assert second.uptime_ms - killed[-1]["uptime_ms"] <= 1000
    assert listener.wait_new(STATE)["outbox"]["dropped"] == 0


def test_nothing_is_written_until_the_broker_falls_silent(lasting, make_daemon, sections):
    broker, listener = lasting
    daemon = make_daemon(broker, **sections).start()
    listener.wait(STATE, lambda state: state["cameras"]["front"]["state"] == "running")

    def written():
        files = {path: path.stat().st_mtime_ns for path in daemon.folder.rglob("*")}
        processes = (psutil.Process(daemon.process.pid), daemon.worker())
        return files, [process.io_counters().write_bytes for process in processes]

    before, seq = written(), listener.wait_new(RESULT)["seq"]
    listener.wait(RESULT, lambda result: result["seq"] > seq + 30)
    assert written() == before

    broker.process.send_signal(signal.SIGSTOP)
    try:
        wait_until((daemon.state_dir / "outbox.sqlite").exists, "the outbox's file")
    finally:
        broker.process.send_signal(signal.SIGCONT)
    listener.wait_new(STATE, lambda state: state["outbox"]["depth"] < 2)
    assert_unbroken(listener.json(RESULT))


def test_a_broker_that_forgot_everything_is_told_again(make_broker, make_daemon, sections):
    broker = make_broker().start()
    daemon = make_daemon(broker, homeassistant=True, **sections).start()
    retained = [
        *map(daemon.topic, ("status", "state", "camera/front/summary", "config/status")),
        "homeassistant/device/+/config",
    ]
    before = broker.subscriber()
    wait_until(lambda: all(map(before.on, retained)), "the retained topics")
    before.close()

    broker.restart()
    broker.subscriber().wait(RESULT)

    def all_retained():
        newcomer = broker.subscriber()
        newcomer.wait(RESULT)
        return all(any(heard.retained for heard in newcomer.on(topic)) for topic in retained)

    wait_until(all_retained, "the retained topics, again")
    after = broker.subscriber()
    after.wait_last(daemon.topic("status"), b"online")
    after.publish(daemon.topic("command"), {"id": 1, "name": "pause"})
    assert after.wait(daemon.topic("command/reply"))["ok"]
    after.publish(daemon.topic("config/set"), {"version": 1})
    after.wait(daemon.topic("config/status"), lambda status: status["refused"])


@pytest.mark.parametrize("late_by", [0, pytest.param(20, marks=pytest.mark.slow)])
def test_a_start_before_the_network_keeps_results(
    lasting, make_daemon, sections, weather, tmp_path, late_by
):
    broker, listener = lasting
    broker.stop()
    mqtt = {"url": f"mqtt://broker.invalid:{broker.port}"}
    daemon = make_daemon(broker, env=weather, mqtt=mqtt, **sections).start()
    local_state(daemon, lambda state: "does not resolve" in str(state.problems))
    (tmp_path / "network").touch()
    local_state(daemon, lambda state: "Connection refused" in str(state.problems))
    waiting(daemon, 5 + 20 * late_by)
    broker.start()
    listener.wait(RESULT, is_live)
    assert_unbroken(listener.json(RESULT))
    assert not is_live(listener.json(RESULT)[0])
    listener.wait_new(STATE, lambda state: state["health"] == "ok")


def test_steps_of_the_clock_change_only_time_stamps(
    make_broker, make_daemon, sections, weather, tmp_path
):
    broker = make_broker().start()
    listener = broker.subscriber()
    daemon = make_daemon(broker, env=weather, mqtt={"keepalive": 10}, **sections).start()
    listener.wait(RESULT)
    for step in (6 * 3600, 5 * 3600):
        write_atomically(tmp_path / "step", str(step).encode())

        def stepped(message, step=step):
            ahead = datetime.fromisoformat(message["time"]).timestamp() - time.time()
            return abs(ahead - step) < 600

        seq = listener.wait(RESULT, stepped)["seq"]
        listener.wait(RESULT, lambda result, seq=seq: result["seq"] > seq + 15)
        state = listener.wait_new(STATE, stepped)
    results = listener.json(RESULT)
    assert_unbroken(results)
    uptimes = [result["uptime_ms"] for result in results]
    assert uptimes == sorted(uptimes)
    assert uptimes[-1] < 600_000
    assert len(results) <= 20 * (uptimes[-1] - uptimes[0]) / 1000 + 5
    assert max(result["latency_ms"] for result in results) < 60_000
    assert (state["worker_restarts"], state["problems"]) == (0, [])
    assert daemon.log.count("connected to") == 1
    assert "gone" not in [event["type"] for event in listener.json("+/+/camera/+/event")]


def test_a_disk_that_takes_nothing_and_a_dead_camera_neither_stop_results_nor_fill_the_log(
    lasting, make_daemon, sections, tmp_path
):
    broker, listener = lasting
    sections["cameras"]["dead"] = {"source": tmp_path / "missing.mp4"}
    daemon = make_daemon(broker, **sections)
    daemon.state_dir.mkdir()
    (daemon.state_dir / "outbox.sqlite").write_text("not a database, " * 99)
    daemon.start()
    listener.wait(STATE, mentions("set it aside"))
    listener.wait(STATE, mentions("camera dead"))
    listener.wait(RESULT)
    # Room for the log, and none for a database.
    psutil.Process(daemon.process.pid).rlimit(resource.RLIMIT_FSIZE, (8000, -1))
    broker.stop()
    local_state(daemon, lambda state: "cannot write" in str(state.problems))
    broker.start()
    listener.wait_new(RESULT, is_live)
    assert_unbroken(listener.json(RESULT))
    assert daemon.log.count("missing.mp4") == 1
    assert daemon.log.count("cannot write") == 1


def test_cloned_cards_each_name_the_likely_cause(make_broker, make_daemon):
    need_program("mosquitto")
    broker = make_broker().start()
    listener = broker.subscriber()
    twins = [make_daemon(broker).start() for _ in range(2)]

    def complaining():
        return {state["boot"] for state in filter(mentions("same id"), listener.json(STATE))}

    wait_until(lambda: len(complaining()) == 2, "both to report it", timeout=150)
    assert all("device.id" in twin.log for twin in twins)


def test_a_backlog_that_is_deleted_after_a_kill_is_counted(broker, make_daemon, sections):
    broker.stop()
    daemon = make_daemon(broker, **sections).start()
    made = waiting(daemon, 5).outbox.depth
    wait_until(lambda: CountFile(daemon.state_dir).read().stored >= made, "a stored backlog")
    daemon.kill()
    for file in daemon.state_dir.glob("outbox*"):
        file.unlink()
    daemon.start()
    state = local_state(daemon, lambda state: state.outbox.dropped >= made)
    assert "has vanished with" in str(state.problems)
