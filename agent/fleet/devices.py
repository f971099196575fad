"""What the broker says about devices. All of it is untrusted, and anything may be missing."""

import functools
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import TypeVar

import msgspec
from msgspec import Struct

from agent.fleet.broker import Broker
from agent.link.link import Message
from agent.messages.payloads import ONLINE
from agent.messages.topics import device_of
from agent.messages.updates import UNDER_WAY, ConfigStatus
from agent.support.errors import Failure, InputError, nearest
from agent.updates.envelope import MAX_ENVELOPE_BYTES

MAX_DEVICES = 200_000
MAX_PAYLOAD_BYTES = MAX_ENVELOPE_BYTES
#: A wildcard that gives this many messages may have been cut short by the broker's queue.
QUEUE_LENGTH = 1000

STATUS, STATE = "status", "state"
CONFIG_STATUS, CONFIG_SET = "config/status", "config/set"
CONFIG_ACTIVE, CONFIG_PREVIOUS = "config/active", "config/previous"

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")
T = TypeVar("T")


class ModelReport(Struct):
    state: str | None = None
    sha256: str | None = None
    task: str | None = None
    accelerator: str | None = None


class Report(Struct):
    """The parts of `state` that operators use, with room for values that later devices add."""

    group: str | None = None
    time: str | None = None
    health: str | None = None
    problems: list[str] = msgspec.field(default_factory=list)
    versions: dict[str, str] = msgspec.field(default_factory=dict)
    config_version: int = 0
    models: dict[str, ModelReport] = msgspec.field(default_factory=dict)
    cameras: dict[str, msgspec.Raw] = msgspec.field(default_factory=dict)

    @property
    def camera_names(self) -> list[str]:
        """Those that are safe in a topic."""
        return list(filter(_NAME.fullmatch, self.cameras))


def _bounded(payload: bytes) -> bytes:
    """One byte too many stays, so that readers refuse an oversized payload."""
    return payload[: MAX_PAYLOAD_BYTES + 1]


def _decode(payload: bytes, kind: type[T]) -> T | None:
    try:
        return msgspec.json.decode(payload, type=kind)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None


@dataclass(slots=True)
class Device:
    name: str
    #: None when the broker has no word of the device.
    online: bool | None = None
    report: Report | None = None
    status: ConfigStatus | None = None
    #: Envelopes, as they stand on `config/set`, `config/active` and `config/previous`.
    desired: bytes = b""
    active: bytes = b""
    previous: bytes = b""
    #: What `config/set` held before `desired`.
    displaced: bytes = b""

    def hear(self, kind: str, payload: bytes) -> None:
        if kind == STATUS:
            self.online = payload == ONLINE if payload else None
        elif kind == STATE:
            self.report = _decode(payload, Report)
        elif kind == CONFIG_STATUS:
            self.status = _decode(payload, ConfigStatus)
        elif kind == CONFIG_ACTIVE:
            self.active = payload
        elif kind == CONFIG_PREVIOUS:
            self.previous = payload
        elif payload != self.desired:
            self.displaced, self.desired = self.desired, payload

    @property
    def group(self) -> str | None:
        return self.report.group if self.report else None

    @property
    def health(self) -> str | None:
        return self.report.health if self.report else None

    @property
    def version(self) -> int:
        if self.status:
            return self.status.active_version
        return self.report.config_version if self.report else 0

    @property
    def busy(self) -> bool:
        return self.status is not None and self.status.state in UNDER_WAY


def check_names(names: Iterable[str]) -> list[str]:
    unique = list(dict.fromkeys(name.strip() for name in names))
    for name in unique:
        if not _NAME.fullmatch(name):
            raise InputError(
                f"expected a device name of up to 64 letters, digits, _ and -, found {name[:80]!r}"
            )
    return unique


async def look_up(broker: Broker, devices: Collection[Device], kind: str) -> int:
    """Read one topic of each device by its exact name. Returns how many had one."""
    by_topic = {broker.topics(device.name).below(kind): device for device in devices}
    found = await broker.read(by_topic, _bounded) if by_topic else {}
    for topic, payload in found.items():
        by_topic[topic].hear(kind, payload)
    return len(found)


async def survey(broker: Broker, kinds: Iterable[str]) -> list[Device]:
    """Every device that has one of these topics, sorted by name."""
    devices: dict[str, Device] = {}
    crowded: dict[str, set[str]] = {}
    for kind in kinds:
        found = await broker.read([broker.topics("+").below(kind)], _bounded)
        payloads = {device_of(broker.prefix, topic): found[topic] for topic in found}
        for name in filter(_NAME.fullmatch, payloads):
            devices.setdefault(name, Device(name)).hear(kind, payloads[name])
        if len(devices) > MAX_DEVICES:
            raise Failure(f"expected at most {MAX_DEVICES:,} devices on the broker, found more")
        if len(found) >= QUEUE_LENGTH:
            crowded[kind] = set(payloads)
    # A queue overflows with large messages first, so the tiny `status` names those it left out.
    for kind, heard in crowded.items():
        await look_up(broker, [devices[name] for name in devices.keys() - heard], kind)
    return [devices[name] for name in sorted(devices)]


async def select(broker: Broker, names: Iterable[str], groups: Collection[str]) -> list[Device]:
    """The named devices, which need no wildcard, then the groups' members."""
    chosen = {name: Device(name) for name in names}
    await look_up(broker, chosen.values(), STATE)
    everyone = await survey(broker, (STATUS, STATE)) if groups else []
    for group in groups:
        members = [device for device in everyone if in_group(device, group)]
        if not members:
            closest = nearest(group, {device.group for device in everyone if device.group})
            hint = f"; the nearest is {closest[:64]!r}" if closest else ""
            if not everyone:
                hint = "; if the broker gives wildcards no retained messages, name the devices"
            raise InputError(f"--group: expected a group with devices, found none in {group}{hint}")
        for device in members:
            chosen.setdefault(device.name, device)
    return list(chosen.values())


def in_group(device: Device, group: str) -> bool:
    return (device.group or "").casefold() == group.strip().casefold()


class Watch:
    """Keeps devices up to date with the broker.

    It is `live` where the broker has subscriptions enough for all their topics. Otherwise it knows
    only what was last read, and a topic that has been cleared keeps its last value.
    """

    def __init__(self, broker: Broker, on_change: Callable[[Device], None]) -> None:
        self.live = False
        self._broker = broker
        self._on_change = on_change
        self._kinds: tuple[str, ...] = ()

    async def start(self, devices: Collection[Device], *kinds: str) -> None:
        self._kinds = kinds
        self.live = await self._broker.can_follow(len(devices) * len(kinds))
        await self.follow(devices, *kinds)

    async def follow(self, devices: Iterable[Device], *kinds: str) -> None:
        """Returns with their retained messages read. Call it again to make up for lost ones."""
        topics = {
            self._broker.topics(device.name).below(kind): (device, kind)
            for device in devices
            for kind in kinds
        }
        if self.live:
            self.live = await self._broker.follow(
                {topic: functools.partial(self._heard, *whose) for topic, whose in topics.items()}
            )
        if not self.live:
            found = await self._broker.read(topics, _bounded)
            heard = [(*whose, found[topic]) for topic, whose in topics.items() if topic in found]
            for device, kind, payload in heard:
                device.hear(kind, payload)
            # Only now: one topic's news beside another's old value could mislead.
            for device in {device.name: device for device, _, _ in heard}.values():
                self._on_change(device)

    async def refresh(self, devices: Iterable[Device], *kinds: str) -> None:
        """Read what a live watch would have heard by itself; by default, every kind."""
        if not self.live:
            await self.follow(devices, *(kinds or self._kinds))

    def _heard(self, device: Device, kind: str, message: Message) -> None:
        device.hear(kind, _bounded(message.payload))
        self._on_change(device)
