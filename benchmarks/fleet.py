"""Rollouts on Mosquitto: ten real agents, then 100 and 1,000 simulated devices.

python -m benchmarks.fleet [--real N] [--simulated N N]
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

import psutil

from agent.fleet.keys import write_key_pair
from agent.messages.topics import CHUNK_BYTES
from agent.support.files import sha256_of
from benchmarks.rig import Figure
from tests.harness.broker import Broker
from tests.harness.daemon import Daemon
from tests.harness.programs import EDGESIGHT, edgesight
from tests.harness.simulated import SimulatedFleet, allow_many_files, pretend_model
from tests.harness.waiting import wait_until

MODEL_BYTES = 500_000
DEVICES_PER_PROCESS = 250
PATIENCE = 600
STAGED = ("--group", "birds", "--stages", "1,10%,100%")


@dataclass
class Run:
    seconds: float
    cpu_seconds: float
    peak_mb: float
    summary: dict


class Operator:
    def __init__(self, folder):
        write_key_pair(folder)
        self.folder = folder
        self.public_key = folder / "edgesight.pub"
        self.broker = Broker(folder).start()

    def devices(self, *filters):
        listed = edgesight("fleet", "--broker", self.broker.url, "--json", *filters)
        assert listed.returncode == 0, listed.stderr
        return json.loads(listed.stdout)

    def broker_bytes(self):
        return psutil.Process(self.broker.process.pid).memory_info().rss

    def await_devices(self, count, *filters):
        def reached():
            time.sleep(0.5)
            return len(self.devices(*filters)) == count

        wait_until(reached, f"{count} devices with {filters}", PATIENCE)

    def push(self, *arguments, on_device=lambda record: None, verb="push"):
        options = ["--broker", self.broker.url, "--key", self.folder / "edgesight.key", "--json"]
        command = [*EDGESIGHT, verb, *options, "--timeout", PATIENCE, *arguments]
        began, peak, last = time.monotonic(), 0, None
        with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE) as tool:
            try:
                for line in tool.stdout:
                    last = json.loads(line)
                    peak = max(peak, _peak_kb(tool.pid))
                    if last["type"] == "device":
                        on_device(last)
                seconds = time.monotonic() - began
                os.waitid(os.P_PID, tool.pid, os.WEXITED | os.WNOWAIT)
                cpu = psutil.Process(tool.pid).cpu_times()
            finally:
                tool.kill()
        assert last and last["type"] == "summary", last
        return Run(seconds, cpu.user + cpu.system, peak / 1024, last)


def _peak_kb(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) for line in lines if line.startswith("VmHWM")), 0)


@contextlib.contextmanager
def operator():
    with tempfile.TemporaryDirectory() as folder:
        made = Operator(Path(folder))
        try:
            yield made
        finally:
            made.broker.close()


def real_agents(count):
    """The bad model loads and runs, but names birds where the good one names objects."""
    if "EDGESIGHT_ZOO" not in os.environ:
        sys.exit("set EDGESIGHT_ZOO to the folder of public models, or give --real 0")
    zoo = Path(os.environ["EDGESIGHT_ZOO"]).absolute()
    good, bad = (
        zoo / f"models/{name}/model.tflite" for name in ("mobilenet-v2-uint8", "inat-bird")
    )
    camera = {"source": zoo / "pictures/parrot.jpg", "loop": True, "max_fps": 2}
    with operator() as site, contextlib.ExitStack() as stack:
        recorder = site.broker.subscriber("edgesight/agent-0/#")
        for number in range(count):
            name = f"agent-{number}"
            agent = Daemon(
                site.folder / name,
                site.broker.url,
                id=name,
                env={"XDG_CACHE_HOME": str(site.folder / name / "cache")},
                device={"group": "birds"},
                updates={"trusted_keys": [site.public_key], "probation": 2},
                cameras={"front": camera},
            )
            stack.callback(agent.start().kill)
        site.await_devices(count, "--group", "birds")
        run = site.push(*STAGED, "--model", good)
        active = run.summary["counts"].get("active", 0)
        yield Figure(
            "Real agents on the good model", active, "", count, True, f"{run.seconds:.0f} s"
        )
        run = site.push(*STAGED, "--model", bad, "--min-agreement", 0.8)
        reached = [record for record in run.summary["devices"] if record["state"] != "not_sent"]
        assert run.summary["outcome"] == "failed", run.summary
        site.await_devices(count, "--model", sha256_of(good))
        detail = f"{run.seconds:.0f} s; {reached[0]['state']}: {reached[0]['reason']}"
        detail += f".\n  Mean payload bytes of one agent: {_sizes(recorder)}"
        yield Figure("Real agents that the bad model reached", len(reached), "", 1, False, detail)


def _sizes(recorder):
    sizes = defaultdict(list)
    for message in recorder.on("#"):
        if message.payload:
            sizes[message.topic.split("/", 2)[2]].append(len(message.payload))
    return ", ".join(f"{topic} {mean(sizes[topic]):,.0f}" for topic in sorted(sizes))


def simulated_rollout(site, devices, names):
    """A tenth are offline at first, and the broker restarts, empty, when half have the model."""
    model = pretend_model(site.folder / "model", MODEL_BYTES)
    late = set(names[5::10])
    devices.stop(late)
    active, restarts = set(), []

    def disturb(record):
        if record["state"] == "active":
            active.add(record["device"])
        if len(active) >= len(names) // 2 and not restarts:
            restarts.append(site.broker.restart())
        if record["device"] in late:
            devices.start(late)
            late.clear()

    run = site.push(*STAGED, "--no-check", "--model", model, on_device=disturb)
    assert restarts and not late, run.summary["counts"]
    # The devices' own word, and not the tool's.
    site.await_devices(len(names), "--status", "online")
    listed = site.devices("--model", sha256_of(model), "--version", 1)
    return run, sum(device["push"] is None for device in listed)


def _traffic(recorder):
    """Of the first device, whose push is over before the broker restarts."""
    messages = []
    for message in recorder.on("edgesight/+/config/#"):
        if message.retained:
            continue
        messages.append(message)
        if message.topic.endswith("status") and message.json["state"] == "active":
            break
    size = sum(len(message.topic) + len(message.payload) for message in messages)
    chunks = -(-MODEL_BYTES // CHUNK_BYTES)
    return f"a push is {len(messages)} messages of {size:,} bytes in all, and {chunks} chunks"


def simulated_devices(count):
    names = [f"device-{number:05}" for number in range(count)]
    with operator() as site:
        processes = -(-count // DEVICES_PER_PROCESS)
        devices = SimulatedFleet(
            site.folder / "devices", site.broker.url, site.public_key, processes=processes
        )
        with contextlib.closing(devices):
            empty = site.broker_bytes()
            devices.add(names)
            site.await_devices(count, "--status", "online", "--group", "birds")
            began = time.monotonic()
            listed = len(site.devices())
            listing = time.monotonic() - began
            assert listed == count
            memory = (site.broker_bytes() - empty) / count
            recorder = site.broker.subscriber(f"edgesight/{names[0]}/#")
            run, whole = simulated_rollout(site, devices, names)
            assert "Traceback" not in devices.log, devices.log
    detail = (
        f"{run.seconds:.0f} s in all; the tool took {run.cpu_seconds:.1f} s of CPU "
        f"and {run.peak_mb:.0f} MB.\n  Per device: {memory:,.0f} bytes of the broker's memory; "
        f"{_traffic(recorder)}"
    )
    return run, [
        Figure(f"`fleet` lists {count:,} devices in", listing, " s", 3, False),
        Figure(f"Of {count:,} devices, active on a 500 KB model", whole, "", count, True, detail),
    ]


def measure(real=10, simulated=(100, 1000)):
    allow_many_files()
    if real:
        yield from real_agents(real)
    runs = []
    for count in simulated:
        run, figures = simulated_devices(count)
        runs.append(run)
        yield from figures
    if len(runs) > 1:
        linear = simulated[-1] / simulated[0]
        span = f"from {simulated[0]:,} to {simulated[-1]:,} devices"
        for name, field in {"time": "seconds", "CPU": "cpu_seconds", "memory": "peak_mb"}.items():
            growth = getattr(runs[-1], field) / getattr(runs[0], field)
            yield Figure(f"Growth of the tool's {name} {span}", growth, "×", linear, False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--real", type=int, default=10, metavar="N")
    parser.add_argument("--simulated", type=int, nargs="*", default=[100, 1000], metavar="N")
    arguments = parser.parse_args()
    met = True
    for figure in measure(arguments.real, arguments.simulated):
        print(figure, flush=True)
        met &= figure.met
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
