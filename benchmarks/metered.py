"""Bytes a day on a metered link, for the wildlife recipe and for the default settings.

python -m benchmarks.metered [--visits N] [--quiet SECONDS] [--json]

A real daemon reaches Mosquitto through a proxy that counts both directions, with TCP and IPv4
headers. Short runs give the cost of each kind of traffic, and a day is their sum. `--quiet` also
runs the recipe as it stands on a still scene, in real time, to check that sum. Linux only.
"""

import contextlib
import json
import os
import select
import socket
import struct
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from agent.config.camera import CameraSettings
from agent.config.mqtt import MqttSettings
from tests.harness.broker import Broker
from tests.harness.daemon import Daemon
from tests.harness.waiting import wait_until
from tests.home.recipes import sections, ssd_from

DAY = 86_400
HEADER_BYTES = 52  # IPv4 and TCP, with timestamps
SEGMENT_BYTES = 1400  # Loopback would carry a whole picture in one segment.
SEGMENT_COUNTS = struct.Struct("136xII")  # tcpi_segs_out and tcpi_segs_in of struct tcp_info
PUBLISH, PINGREQ = 3, 12
NEVER = 60_000


@dataclass(frozen=True)
class Packet:
    """One from the device. `kind` is the last level of its topic, or "ping"."""

    kind: str
    size: int
    at: float
    #: The traffic before it, in both directions.
    total_before: int


class CountingProxy:
    """Carries one connection to a broker on loopback."""

    def __init__(self, broker_port: int) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, SEGMENT_BYTES)
        self.url = f"mqtt://127.0.0.1:{self._listener.getsockname()[1]}"
        self.packets: list[Packet] = []
        self.total = 0
        self._unparsed = b""
        threading.Thread(target=self._carry, args=[broker_port], daemon=True).start()

    def of(self, *kinds: str) -> list[Packet]:
        return [packet for packet in self.packets if packet.kind in kinds]

    def _carry(self, broker_port: int) -> None:
        with self._listener:
            device = self._listener.accept()[0]
        broker, carried = socket.create_connection(("127.0.0.1", broker_port)), 0
        with device, broker, contextlib.suppress(ConnectionError):
            while True:
                # The time-out lets late acknowledgements be counted before the next packet.
                for source in select.select([device, broker], [], [], 0.1)[0]:
                    if not (data := source.recv(2**20)):
                        return
                    if source is device:
                        self._parse(data)
                    (broker if source is device else device).sendall(data)
                    carried += len(data)
                info = device.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, SEGMENT_COUNTS.size)
                self.total = carried + HEADER_BYTES * sum(SEGMENT_COUNTS.unpack(info))

    def _parse(self, data: bytes) -> None:
        self._unparsed += data
        while digits := _length_digits(self._unparsed):
            start = 1 + len(digits)
            end = start + sum((digit & 127) << 7 * place for place, digit in enumerate(digits))
            if end > len(self._unparsed):
                return
            packet, self._unparsed = self._unparsed[:end], self._unparsed[end:]
            kind = "ping" if packet[0] >> 4 == PINGREQ else "other"
            if packet[0] >> 4 == PUBLISH:
                topic = packet[start + 2 :][: int.from_bytes(packet[start : start + 2])]
                kind = topic.decode().rpartition("/")[2]
            self.packets.append(Packet(kind, end, time.monotonic(), self.total))


def _length_digits(stream: bytes) -> bytes:
    """The "remaining length" field of the first MQTT packet; empty until it is whole."""
    for end, digit in enumerate(stream[1:5], 2):
        if digit < 128:
            return stream[1:end]
    return b""


@contextlib.contextmanager
def metered(zoo: Path, mqtt: dict[str, Any], **camera: Any) -> Iterator[CountingProxy]:
    """The recipe's daemon, with some settings changed. It sees a still scene with no animal."""
    with tempfile.TemporaryDirectory() as name:
        broker = Broker(Path(name)).start()
        proxy = CountingProxy(broker.port)
        recipe = sections("wildlife.yaml", proxy.url)
        # The zoo's only video of visits is of people.
        ssd_from(zoo, recipe["models"]["default"], classes=["person"])
        recipe["mqtt"] |= mqtt
        recipe["cameras"]["feeder"] |= {"source": zoo / "pictures/apple.jpg", "loop": True} | camera
        daemon = Daemon(Path(name) / "device", proxy.url, **recipe).start()
        try:
            yield proxy
        finally:
            daemon.kill()
            broker.close()


def cost_of(kind: str, zoo: Path, mqtt: dict[str, Any], **camera: Any) -> int:
    """Bytes for each packet of a kind, in a run where nothing else is sent."""
    with metered(zoo, {"state_interval": NEVER, "keepalive": NEVER} | mqtt, **camera) as proxy:

        def steady() -> list[Packet]:
            last = proxy.packets[-6:]
            seeing = len(proxy.of("summary")) > 1
            return last if seeing and [packet.kind for packet in last] == [kind] * 6 else []

        first, *_, last = packets = wait_until(steady, f"a run of {kind} packets", 180)
    return round((last.total_before - first.total_before) / (len(packets) - 1))


def cost_of_visit(zoo: Path, snapshot: object) -> dict[str, int]:
    video = {"source": zoo / "videos/people.mp4", "realtime": False, "loop": False}
    with metered(zoo, {"state_interval": NEVER}, **video, snapshot=snapshot) as proxy:
        wait_until(lambda: len(proxy.of("event")) >= 12, "six visits", 600)
        time.sleep(0.5)
        start, pictures = proxy.of("snapshot", "event")[0], proxy.of("snapshot")
        assert len(pictures) == (6 if snapshot else 0)
        last = proxy.of("event")[11]
        # What follows the last `gone` and its summary is the end of the file, not a visit.
        later = proxy.packets[proxy.packets.index(last) + 2 :]
        end = next((p.total_before for p in later if p.total_before > last.total_before), None)
        return {
            "visit": round(((end or proxy.total) - start.total_before) / 6),
            "picture": sum(picture.size for picture in pictures) // 6,
        }


def quiet_day(costs: dict[str, int], state_interval: float, keepalive: int) -> int:
    # A ping is sent only after `keepalive` seconds of silence.
    pings_between = max(0, -(-state_interval // keepalive) - 1)
    return round(DAY / state_interval * (costs["state"] + pings_between * costs["ping"]))


def watch_quiet(zoo: Path, seconds: float) -> dict[str, Any]:
    with metered(zoo, {}) as proxy:
        wait_until(lambda: len(proxy.of("summary")) > 1, "the first frame")
        time.sleep(10)
        start, before = proxy.total, len(proxy.packets)
        time.sleep(seconds)
        kinds = [packet.kind for packet in proxy.packets[before:]]
        return {
            "connecting": start,
            "seconds": seconds,
            "bytes": proxy.total - start,
            "packets": {kind: kinds.count(kind) for kind in kinds},
        }


def measure(zoo: Path, visits: int) -> dict[str, Any]:
    recipe = sections("wildlife.yaml", "")
    mqtt, usual = recipe["mqtt"], MqttSettings()
    with_picture = cost_of_visit(zoo, recipe["cameras"]["feeder"]["snapshot"] | {"interval": 0})
    costs = {
        "ping": cost_of("ping", zoo, {"keepalive": 2}),
        "state": cost_of("state", zoo, {"state_interval": 1}),
        "result": cost_of("result", zoo, {}, publish="all", motion=False, max_fps=5),
        "visit": cost_of_visit(zoo, False)["visit"],
        "visit_with_picture": with_picture["visit"],
        "picture": with_picture["picture"],
    }
    usual_quiet = quiet_day(costs, usual.state_interval, usual.keepalive)
    quiet = quiet_day(costs, mqtt["state_interval"], mqtt["keepalive"])
    results = round(DAY * CameraSettings(source="0").max_fps * costs["result"])
    days = {
        "default settings": usual_quiet + results + visits * costs["visit"],
        "with publish: none": usual_quiet + visits * costs["visit"],
        "recipe": quiet + visits * costs["visit_with_picture"],
        "recipe, no pictures": quiet + visits * costs["visit"],
        "recipe, no visits": quiet,
    }
    return {"visits": visits, "bytes_each": costs, "bytes_a_day": days}


@click.command(help=__doc__)
@click.option("--visits", default=20, show_default=True, help="Visits in a day.")
@click.option("--quiet", type=click.IntRange(1, DAY), metavar="SECONDS")
@click.option("--json", "wants_json", is_flag=True)
def main(visits: int, quiet: int | None, wants_json: bool) -> None:
    if not os.environ.get("EDGESIGHT_ZOO"):
        raise click.UsageError("EDGESIGHT_ZOO does not name the folder of public models")
    zoo = Path(os.environ["EDGESIGHT_ZOO"]).absolute()
    figures = measure(zoo, visits) | ({"quiet": watch_quiet(zoo, quiet)} if quiet else {})
    if wants_json:
        click.echo(json.dumps(figures))
        return
    for title, key in ("Bytes each", "bytes_each"), (f"A day of {visits} visits", "bytes_a_day"):
        click.echo(title)
        for name, size in figures[key].items():
            click.echo(f"  {name:<20}{size:>14,}")
    if quiet:
        click.echo(f"In real time, with nothing in view: {figures['quiet']}")


if __name__ == "__main__":
    main()
