"""Reads FlatBuffers tables from bytes that may be damaged."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from agent.support.errors import InputError

# Many tables can point at one long vector, so decoding is rationed by the size of the file.
_WORK_PER_BYTE = 2
_WORK_ALLOWED_ANYWAY = 1 << 16

_unsigned = struct.Struct("<I").unpack_from
_signed = struct.Struct("<i").unpack_from
_short = struct.Struct("<H").unpack_from
_SCALARS = {kind: struct.Struct("<" + kind).unpack_from for kind in "?bBiIqQf"}


class Damaged(Exception):
    """The bytes contradict the format. The text says how."""


@contextmanager
def reporting_damage(subject: str) -> Iterator[None]:
    """Turns every way of misreading into one InputError."""
    try:
        yield
    except Damaged as error:
        raise InputError(f"{subject} is damaged: {error}") from None
    except (struct.error, OverflowError):
        raise InputError(f"{subject} is damaged or cut short: it points past its end") from None


class FlatBuffer:
    """The bytes of one FlatBuffer, and how much decoding they may still ask for."""

    __slots__ = ("content", "work_left")

    def __init__(self, content: bytes) -> None:
        self.content = content
        self.work_left = len(content) * _WORK_PER_BYTE + _WORK_ALLOWED_ANYWAY

    def root(self) -> "FlatTable":
        return FlatTable(self, _unsigned(self.content, 0)[0])

    def spend(self, work: int) -> None:
        self.work_left -= work
        if self.work_left < 0:
            raise Damaged("it describes far more than it holds")


class FlatTable:
    """One table, whose fields are asked for by their slot in the schema."""

    __slots__ = ("_content", "_offsets", "position", "source")

    def __init__(self, source: FlatBuffer, position: int) -> None:
        content = source.content
        vtable = position - _signed(content, position)[0]
        if vtable < 0:
            raise Damaged("a table starts before the file")
        count = min(max(_short(content, vtable)[0] - 4, 0) // 2, 32)
        self._offsets: tuple[int, ...] = struct.unpack_from(f"<{count}H", content, vtable + 4)
        self._content = content
        self.source = source
        self.position = position

    def field(self, slot: int) -> int:
        """Where a field is in the file, or 0 when it is left out."""
        offset = self._offsets[slot] if slot < len(self._offsets) else 0
        return offset and self.position + offset

    def has_fields_from(self, slot: int) -> bool:
        return any(self._offsets[slot:])

    def scalar(self, slot: int, kind: str, default: Any = 0) -> Any:
        position = self.field(slot)
        return _SCALARS[kind](self._content, position)[0] if position else default

    def choice(self, slot: int, names: tuple[str, ...]) -> str:
        """An enumeration's value by name; one newer than `names` is given as its number."""
        value = self.scalar(slot, "B")
        return names[value] if value < len(names) else str(value)

    def table(self, slot: int) -> "FlatTable | None":
        position = self.field(slot)
        return self.follow(position) if position else None

    def follow(self, position: int) -> "FlatTable":
        self.source.spend(4)
        return FlatTable(self.source, position + _unsigned(self._content, position)[0])

    def span(self, slot: int, item_size: int = 1) -> tuple[int, int]:
        """Where a vector's items start, and how many there are."""
        position = self.field(slot)
        return self._span_at(position, item_size) if position else (0, 0)

    def _span_at(self, position: int, item_size: int) -> tuple[int, int]:
        position += _unsigned(self._content, position)[0]
        count = _unsigned(self._content, position)[0]
        if position + 4 + count * item_size > len(self._content):
            raise struct.error
        return position + 4, count

    def numbers(self, slot: int, kind: str) -> tuple[Any, ...]:
        start, count = self.span(slot, 8 if kind in "qQ" else 4)
        if not count:
            return ()
        self.source.spend(count)
        return struct.unpack_from(f"<{count}{kind}", self._content, start)

    def blob(self, slot: int) -> bytes:
        return self.copy(*self.span(slot))

    def copy(self, start: int, count: int) -> bytes:
        self.source.spend(count)
        return self._content[start : start + count]

    def text(self, slot: int) -> str:
        return self.blob(slot).decode(errors="replace")

    def texts(self, slot: int, limit: int, what: str) -> tuple[str, ...]:
        spans = (self._span_at(position, 1) for position in self._items(slot, limit, what))
        return tuple(self.copy(*span).decode(errors="replace") for span in spans)

    def tables(self, slot: int, limit: int, what: str) -> list["FlatTable"]:
        return [self.follow(position) for position in self._items(slot, limit, what)]

    def _items(self, slot: int, limit: int, what: str) -> range:
        start, count = self.span(slot, 4)
        if count > limit:
            raise Damaged(f"it lists {count} {what}, and the limit is {limit}")
        self.source.spend(count)
        return range(start, start + 4 * count, 4)
