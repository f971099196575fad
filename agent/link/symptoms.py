"""Faults that a broker shows only by closing the connection."""

import time
from collections.abc import Collection

from agent.link.connection import Unacknowledged

#: No broker in use refuses packets this small.
SAFE_BYTES = 1024
PROMPT_SECONDS = 5.0
REMEMBER_SECONDS = 600.0


class PacketLimit:
    """Learns the packet limit of an MQTT 3.1.1 broker, which just hangs up on larger packets."""

    def __init__(self) -> None:
        self._largest_delivered = SAFE_BYTES
        self._suspect: int | None = None
        self._refused_from = 0
        self._forget_at = 0.0

    def delivered(self, size: int) -> None:
        self._largest_delivered = max(self._largest_delivered, size)
        if self._suspect and size >= self._suspect:
            self._suspect = None

    def connection_ended(self, unacknowledged: Collection[Unacknowledged]) -> bool:
        """Whether a large packet is the likely cause. Two such ends in a row set the limit."""
        now = time.monotonic()
        sizes = [packet.size for packet in unacknowledged if now - packet.sent < PROMPT_SECONDS]
        if (largest := max(sizes, default=0)) <= self._largest_delivered:
            self._suspect = None
            return False
        if self._suspect:
            # With a margin, since the next picture is of nearly the same size.
            margin = min(largest, self._suspect) * 3 // 4
            self._refused_from = max(margin, self._largest_delivered + 1)
            self._forget_at = now + REMEMBER_SECONDS
        self._suspect = largest
        return True

    def refuses(self, size: int) -> bool:
        return size >= self._refused_from and time.monotonic() < self._forget_at


class Evictions:
    """Notices two clients with one id: again and again, the other's return throws one out."""

    _ENOUGH = 3

    def __init__(self, longest_retry: float) -> None:
        #: No connection outlasts this while a rival keeps retrying.
        self.longest_turn = longest_retry + 2
        self._in_a_row = 0
        self._latest = 0.0

    def connected(self, after_eviction: bool) -> None:
        self._in_a_row = self._in_a_row + 1 if after_eviction else 0
        self._latest = time.monotonic()

    @property
    def likely(self) -> bool:
        recent = time.monotonic() - self._latest < 2 * self.longest_turn
        return recent and self._in_a_row >= self._ENOUGH
