"""Tells new messages from duplicates, and finds the holes in `seq`.

A device may send a message after later ones, and the backlog of one boot among the messages of
the next. So each boot of each topic has its own record, and a hole has time to fill.
"""

import bisect
import math
from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, TypeVar

from agent.messages.payloads import Event, Result
from edgesight._messages import Gap, Published, State

#: Of devices, of retained topics, and of boots of a topic. The longest silent is forgotten.
MAX_RECORDS = 50_000
#: In all. Past it, a record that gains a hole reports its oldest at once, and forgets it.
MAX_HOLES = 100_000

K = TypeVar("K")
V = TypeVar("V")
_Key = tuple[str, str, Literal["result", "event"], str]


@dataclass(slots=True, eq=False)
class _Hole:
    first: int
    last: int
    #: When to report it; None once it has been, or if it lies before the subscription.
    due: float | None


@dataclass(slots=True)
class _Record:
    next: int
    holes: list[_Hole]


class Sequences:
    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._records: OrderedDict[_Key, _Record] = OrderedDict()
        #: The boot and the time of the first message from each device.
        self._joined: OrderedDict[str, tuple[str, str]] = OrderedDict()
        self._retained: OrderedDict[str, int] = OrderedDict()
        self._holes = 0
        self._unreported: dict[_Hole, _Key] = {}
        self._forgotten: list[Gap] = []
        #: No gap is due before this time.
        self.due = math.inf

    def is_new(self, topic: str, payload: bytes, message: Published, now: float) -> bool:
        if isinstance(message, Result | Event):
            return message.seq is None or self._mark(message, message.seq, now)
        if isinstance(message, State):
            self._first_heard(message)
        # The broker and the device both repeat what is retained, at each connect.
        digest = hash(payload)
        repeated = self._retained.pop(topic, None) == digest
        _recall(self._retained, topic, lambda: digest)
        return not repeated

    def expect(self, message: Published, now: float) -> None:
        """The message came and was thrown away, so a gap must cover it."""
        if isinstance(message, Result | Event) and message.seq is not None:
            key, record = self._record(message, message.seq)
            self._skip_to(key, record, message.seq + 1, now)

    def gaps(self, now: float) -> Iterator[Gap]:
        """Those that have had their time to fill."""
        if now < self.due:
            return
        self.due, forgotten, self._forgotten = math.inf, self._forgotten, []
        yield from forgotten
        for hole, key in list(self._unreported.items()):
            if hole.due is not None and hole.due > now:
                self.due = min(self.due, hole.due)
            else:
                hole.due = None
                del self._unreported[hole]
                yield _gap(key, hole)

    def _first_heard(self, message: Result | Event | State) -> tuple[str, str]:
        return _recall(self._joined, message.device, lambda: (message.boot, message.time))

    def _record(self, message: Result | Event, seq: int) -> tuple[_Key, _Record]:
        kind: Literal["result", "event"] = "result" if isinstance(message, Result) else "event"
        key = (message.device, message.camera, kind, message.boot)
        boot, time = self._first_heard(message)
        if key not in self._records:
            self._records[key] = record = _Record(0, [])
            # What was sent before the subscription is no loss; a boot since then counts from 0.
            if seq > 0 and (message.boot == boot or (message.delayed and message.time < time)):
                record.next = seq
                self._add(key, record, 0, _Hole(0, seq - 1, None))
            if len(self._records) > MAX_RECORDS:
                for hole in self._records.popitem(last=False)[1].holes:
                    self._forget(hole)
        self._records.move_to_end(key)
        return key, self._records[key]

    def _mark(self, message: Result | Event, seq: int, now: float) -> bool:
        key, record = self._record(message, seq)
        if seq >= record.next:
            self._skip_to(key, record, seq, now)
            record.next = seq + 1
            return True
        place = bisect.bisect_left(record.holes, seq, key=lambda hole: hole.last)
        if place == len(record.holes) or seq < record.holes[place].first:
            return False
        hole = record.holes.pop(place)
        self._holes -= 1
        self._unreported.pop(hole, None)
        for first, last in ((hole.first, seq - 1), (seq + 1, hole.last)):
            if first <= last:
                place = bisect.bisect_left(record.holes, first, key=lambda hole: hole.last)
                self._add(key, record, place, _Hole(first, last, hole.due))
        return True

    def _skip_to(self, key: _Key, record: _Record, seq: int, now: float) -> None:
        if seq <= record.next:
            return
        newest = record.holes[-1] if record.holes else None
        if newest and newest.due is not None and newest.last + 1 == record.next:
            newest.last = seq - 1
        else:
            hole = _Hole(record.next, seq - 1, now + self._patience)
            self._add(key, record, len(record.holes), hole)
        record.next = seq

    def _add(self, key: _Key, record: _Record, place: int, hole: _Hole) -> None:
        record.holes.insert(place, hole)
        self._holes += 1
        if hole.due is not None:
            self._unreported[hole] = key
            self.due = min(self.due, hole.due)
        if self._holes > MAX_HOLES:
            self._forget(record.holes.pop(0))

    def _forget(self, hole: _Hole) -> None:
        self._holes -= 1
        if key := self._unreported.pop(hole, None):
            self.due = -math.inf
            if len(self._forgotten) < MAX_HOLES:
                self._forgotten.append(_gap(key, hole))


def _gap(key: _Key, hole: _Hole) -> Gap:
    device, camera, kind, boot = key
    return Gap(device=device, camera=camera, kind=kind, boot=boot, first=hole.first, last=hole.last)


def _recall(recent: OrderedDict[K, V], key: K, default: Callable[[], V]) -> V:
    value = recent[key] = recent.pop(key) if key in recent else default()
    if len(recent) > MAX_RECORDS:
        recent.popitem(last=False)
    return value
