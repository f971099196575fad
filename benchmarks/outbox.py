"""How fast a backlog drains while inference goes on, and what that costs in memory.

python -m benchmarks.outbox [--messages N] [--json]

A real daemon runs SSD MobileNet on a video at 10 fps, first with an empty outbox and then with a
backlog. The same messages are also sent by bare paho, to show what this machine and broker allow.
The subscriber is mosquitto_sub, which leaves the cores to the daemon.
"""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path
from typing import Any

import click
import psutil
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from agent.config.mqtt import MqttSettings
from agent.config.settings import OutboxSettings
from agent.daemon.control import ask_state
from agent.daemon.outbox import Outbox
from agent.link.link import Link
from agent.support.problems import Problems
from tests.harness.broker import Broker
from tests.harness.daemon import Daemon
from tests.harness.waiting import wait_until

FPS = 10
LEAST_RATE = 2000
MAX_GROWTH_MB = 10
BARE_MESSAGES = 20_000
OUTBOX_MB = 10_000


def store_backlog(daemon: Daemon, topic: str, sample: dict[str, Any], count: int) -> None:
    async def fill() -> None:
        offline = Link(MqttSettings(url=daemon.config["mqtt"]["url"]))
        outbox = Outbox(daemon.state_dir, OutboxSettings(max_mb=OUTBOX_MB), offline, Problems())
        for seq in range(count):
            outbox.put(topic, json.dumps({**sample, "seq": seq}, separators=(",", ":")).encode())
        await outbox.close(0)

    asyncio.run(fill())


def listen(stack: contextlib.ExitStack, broker: Broker, topic: str, name: str) -> Path:
    """Starts a subscriber that writes each message's arrival time and payload to a file."""
    path = broker.folder / name
    probe = ["-h", "127.0.0.1", "-p", str(broker.port), "-t", f"{name}/ready"]
    subprocess.run(["mosquitto_pub", *probe, "-r", "-m", "{}"], check=True)
    command = ["mosquitto_sub", *probe, "-t", topic, "-F", "%U %p"]
    process = stack.enter_context(
        subprocess.Popen(command, stdout=stack.enter_context(path.open("w")))
    )
    stack.callback(process.terminate)
    wait_until(lambda: path.stat().st_size, "the subscriber")
    return path


def heard(path: Path) -> list[tuple[float, dict[str, Any]]]:
    lines = (line.split(" ", 1) for line in path.read_text().split("\n")[1:-1])
    return [(float(at), json.loads(payload)) for at, payload in lines]


def bare_rate(broker: Broker, topic: str, payload: bytes, count: int) -> float:
    client = Client(CallbackAPIVersion.VERSION2)
    client.connect("127.0.0.1", broker.port)
    client.loop_start()
    began = time.monotonic()
    for start in range(0, count, 100):
        sent = [client.publish(topic, payload, 1) for _ in range(min(100, count - start))]
        sent[-1].wait_for_publish()
    elapsed = time.monotonic() - began
    client.disconnect()
    client.loop_stop()
    return count / elapsed


def peak_mb(daemon: Daemon) -> float:
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def measure(zoo: Path, count: int) -> dict[str, Any]:
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        broker = Broker(folder, "max_queued_messages 0").start()
        stack.callback(broker.close)
        daemon = Daemon(
            folder / "device",
            broker.url,
            outbox={"max_mb": OUTBOX_MB},
            models={"default": {"path": zoo / "models/ssd-metadata/model.tflite"}},
            cameras={"front": {"source": zoo / "videos/people.mp4", "loop": True, "max_fps": FPS}},
        )
        stack.callback(daemon.kill)
        topic = daemon.topic("camera/front/result")

        with contextlib.ExitStack() as first_run:
            quiet = listen(first_run, broker, topic, "quiet")
            daemon.start()
            wait_until(lambda: len(heard(quiet)) >= 5 * FPS, "results")
        usual_mb, sample = peak_mb(daemon), heard(quiet)[-1][1]
        daemon.stop()
        store_backlog(daemon, topic, sample, count)

        # The broker is held until inference is under way, so that the whole drain competes with it.
        busy = listen(stack, broker, topic, "busy")
        held = psutil.Process(broker.process.pid)
        held.suspend()
        try:
            daemon.start()
            wait_until(lambda: (s := ask_state(daemon.state_dir)) and s.outbox.depth > count + FPS)
        finally:
            held.resume()
        while (state := ask_state(daemon.state_dir)) and state.outbox.depth > FPS:
            time.sleep(0.5)
        time.sleep(1)
        drained_mb = peak_mb(daemon)
        daemon.stop()
        results = heard(busy)
        bare = bare_rate(broker, topic, json.dumps(sample).encode(), min(count, BARE_MESSAGES))

    backlog = [(at, each["seq"]) for at, each in results if each["boot"] == sample["boot"]]
    if [seq for _, seq in backlog] != list(range(count)):
        raise click.ClickException(f"expected {count:,} messages in order, found {len(backlog):,}")
    began, ended = backlog[0][0], backlog[-1][0]
    live = [each for _, each in results if each["boot"] != sample["boot"]]
    meanwhile = [e for e in live if began <= datetime.fromisoformat(e["time"]).timestamp() <= ended]
    rate = count / (ended - began)
    return {
        "messages": count,
        "messages_per_second": round(rate),
        "bare_paho_per_second": round(bare),
        "ratio_to_bare_paho": round(rate / bare, 2),
        "inferences_per_second_meanwhile": round(len(meanwhile) / (ended - began), 1),
        "supervisor_peak_mb": round(drained_mb, 1),
        "growth_mb": round(drained_mb - usual_mb, 1),
    }


@click.command()
@click.option("--messages", default=100_000, type=click.IntRange(min=1000))
@click.option("--json", "as_json", is_flag=True)
def main(messages: int, as_json: bool) -> None:
    if not os.environ.get("EDGESIGHT_ZOO"):
        raise click.UsageError("EDGESIGHT_ZOO: expected the folder of public models, found nothing")
    figures = measure(Path(os.environ["EDGESIGHT_ZOO"]).absolute(), messages)
    lines = (f"{name.replace('_', ' '):<34}{value:,}" for name, value in figures.items())
    click.echo(json.dumps(figures) if as_json else "\n".join(lines))
    sys.exit(figures["messages_per_second"] < LEAST_RATE or figures["growth_mb"] > MAX_GROWTH_MB)


if __name__ == "__main__":
    main()
