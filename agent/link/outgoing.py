"""A message on its way to the broker, and what can become of it."""

import asyncio
import enum
import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass, field


class Outcome(enum.Enum):
    DELIVERED = enum.auto()
    #: There was no connection, or it ended first. The message may have arrived all the same.
    LOST = enum.auto()
    #: The broker said that it will not take it.
    REFUSED = enum.auto()
    #: It is over a limit that the broker stated.
    TOO_LARGE = enum.auto()
    #: Its topic is held back for now: see `Link.problem` and `Link.when_released`.
    HELD = enum.auto()
    #: A picture that would have kept results waiting.
    TOO_SLOW = enum.auto()


Done = Callable[[Outcome], None]


@dataclass(slots=True, eq=False)
class Outgoing:
    topic: str
    payload: bytes
    qos: int
    retain: bool
    picture: bool
    listeners: list[Done]
    #: Of the whole packet.
    size: int
    #: Someone waits for it, so it passes a backlog.
    urgent: bool = False
    #: How often the broker has ignored it, or asked for patience.
    setbacks: int = 0
    outcome: Outcome | None = None
    made: float = field(default_factory=time.monotonic)
    number: int = field(default_factory=itertools.count().__next__)

    def finish(self, outcome: Outcome) -> None:
        self.outcome = outcome
        for listener in self.listeners:
            asyncio.get_running_loop().call_soon(listener, outcome)
        self.listeners = []

    def give_way_to(self, newer: "Outgoing") -> None:
        """A retained message shares the outcome of the one that replaces it."""
        if newer.outcome:
            self.finish(newer.outcome)
        else:
            newer.listeners += self.listeners


def packet_size(topic: str, payload: bytes) -> int:
    """Under MQTT 5 at QoS 1; otherwise it is up to three bytes less."""
    body = len(topic.encode()) + len(payload) + 5
    return 1 + (body.bit_length() + 6) // 7 + body
