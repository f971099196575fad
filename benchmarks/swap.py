"""The longest gap between results while pushes swap the model, at 10 fps on the CPU.

python -m benchmarks.swap [--swaps N] [--json]

A real daemon, with its default tuning and threads, watches a video. Each swap is measured from
the push to `active`, so the download, the test and the probation's comparison all count.
"""

import contextlib
import hashlib
import itertools
import json
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import click

from agent.messages.topics import CHUNK_BYTES, chunk_topic
from tests.harness.broker import Broker, Subscriber
from tests.harness.daemon import Daemon

FPS = 10
MAX_GAP_MS = 300
QUIET_SECONDS = 3
MODELS = ("ssd-metadata", "mobilenet-v2-uint8", "yolov8n-int8", "ssd-bare")


def push(listener: Subscriber, daemon: Daemon, version: int, model: bytes) -> None:
    sha256 = hashlib.sha256(model).hexdigest()
    for index, start in enumerate(range(0, len(model), CHUNK_BYTES)):
        chunk = model[start : start + CHUNK_BYTES]
        listener.publish(chunk_topic("edgesight", sha256, index), chunk, retain=True)
    document = {"version": version, "models": {"default": {"sha256": sha256, "size": len(model)}}}
    listener.publish(daemon.topic("config/set"), document, retain=True)
    status = listener.wait(
        daemon.topic("config/status"),
        lambda s: s["version"] == version and s["state"] in ("active", "rejected", "rolled_back"),
        timeout=300,
    )
    if status["state"] != "active":
        raise click.ClickException(f"push {version} was {status['state']}: {status['reason']}")


def longest_gap_ms(times: list[float]) -> int:
    return round(1000 * max(later - earlier for earlier, later in itertools.pairwise(times)))


def measure(zoo: Path, swaps: int) -> dict[str, Any]:
    paths = itertools.cycle(zoo / "models" / name / "model.tflite" for name in MODELS)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        broker = Broker(folder).start()
        stack.callback(broker.close)
        daemon = Daemon(
            folder / "device",
            broker.url,
            env={"XDG_CACHE_HOME": str(folder / "cache")},
            inference={"tune": True, "threads": "auto"},
            updates={"allow_unsigned": True, "probation": 2},
            models={"default": {"path": next(paths)}},
            cameras={"front": {"source": zoo / "videos/people.mp4", "loop": True, "max_fps": FPS}},
        )
        stack.callback(daemon.kill)
        listener, topic = broker.subscriber(daemon.topic("#")), daemon.topic("camera/front/result")
        daemon.start()
        listener.wait(topic, skip=3 * FPS)
        warm = len(listener.on(topic))
        time.sleep(QUIET_SECONDS)
        quiet = len(listener.on(topic))
        began = time.monotonic()
        for version in range(1, swaps + 1):
            push(listener, daemon, version, next(paths).read_bytes())
        seconds = time.monotonic() - began
        listener.wait_new(topic)
        heard = listener.on(topic)
    numbers = [message.json["seq"] for message in heard]
    return {
        "swaps": swaps,
        "results": len(heard),
        "holes": numbers[-1] + 1 - len(set(numbers)),
        "quiet_gap_ms": longest_gap_ms([message.at for message in heard[warm:quiet]]),
        "swap_gap_ms": longest_gap_ms([message.at for message in heard[quiet - 1 :]]),
        "seconds_per_push": round(seconds / swaps, 1),
    }


@click.command()
@click.option("--swaps", default=4, type=click.IntRange(1))
@click.option("--json", "as_json", is_flag=True)
def main(swaps: int, as_json: bool) -> None:
    figures = measure(Path(os.environ["EDGESIGHT_ZOO"]).absolute(), swaps)
    lines = "\n".join(f"{name:18}{value}" for name, value in figures.items())
    click.echo(json.dumps(figures) if as_json else lines)
    if figures["holes"] or figures["swap_gap_ms"] > MAX_GAP_MS:
        sys.exit(f"expected no hole and no gap over {MAX_GAP_MS} ms")


if __name__ == "__main__":
    main()
