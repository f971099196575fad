"""Latency, memory and start-up of the daemon with the SSD, at 720p and 5 fps."""

import json
import statistics
import time
from datetime import datetime

import psutil

from benchmarks.rig import Figure, rig
from tests.harness.programs import edgesight

RESULTS = 150
ROUNDS = 5


def one_inference_ms(rig):
    """The median `invoke` of the tuned model, back to back. This also tunes it."""
    timed = edgesight("bench", rig.ssd, rig.clip, "--json")
    return json.loads(timed.stdout)["stages"]["invoke"]["p50_ms"]


def resident_once(processes):
    """Megabytes, with each file's pages counted once. PSS falls when others map the same files."""
    private, files = 0, {}
    for process in processes:
        for each in process.memory_maps():
            private += each.anonymous
            files[each.path] = max(files.get(each.path, 0), each.rss - each.anonymous)
    return (private + sum(files.values())) / 1e6


def steady_state(rig):
    inference = one_inference_ms(rig)
    daemon = rig.daemon(rig.ssd, loop=True)
    samples = []
    with rig.arrivals(daemon.topic("camera/front/result"), RESULTS) as heard:
        supervisor = psutil.Process(daemon.start().process.pid)
        for _ in range(6):
            time.sleep(RESULTS / 5 / 6)
            processes = [supervisor, *supervisor.children(recursive=True)]
            samples.append([process.memory_full_info().pss / 1e6 for process in processes])
        unshared = resident_once(processes)
    daemon.stop()
    delays = [
        (arrived - datetime.fromisoformat(json.loads(payload)["time"]).timestamp()) * 1000
        for arrived, payload in heard
    ]
    p95 = statistics.quantiles(delays, n=20)[-1]
    detail = f"p50 {statistics.median(delays):.1f} ms; one inference takes {inference:.1f} ms"
    yield Figure("Capture to subscriber, p95", p95, " ms", inference + 10, False, detail)
    most = max(samples, key=sum)
    detail = f"supervisor {most[0]:.0f} MB, worker {sum(most[1:]):.0f} MB"
    detail += f"; {unshared:.0f} MB if no other program shares a library"
    yield Figure("Memory of all processes (PSS)", sum(most), " MB", 135, False, detail)


def start_up(rig):
    times = []
    for _ in range(ROUNDS):
        daemon = rig.daemon(rig.ssd, loop=True)
        with rig.arrivals(daemon.topic("camera/front/result"), 1) as heard:
            began = time.time()
            daemon.start()
        daemon.stop()
        times.append(heard[0][0] - began)
    return Figure("Start to first result", statistics.median(times), " s", 1.5, False)


if __name__ == "__main__":
    with rig() as made:
        print(*steady_state(made), start_up(made), sep="\n")
