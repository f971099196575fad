"""What the last few rollouts changed on a device, so that any one of them can be undone alone.

It travels as the last line of each document's `note`. There it is signed, every release takes it,
and the device puts it back on a broker that has lost it.
"""

import copy
import hashlib
import secrets
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec
from msgspec import UNSET, Struct

from agent.config.overlay import read_document
from agent.fleet.signer import Content
from agent.support.errors import InputError
from agent.updates.envelope import open_envelope

MAX_ROLLOUTS = 5
MAX_NOTE_CHARACTERS = 4096
_LEAD = "undo: "

Key = tuple[str, ...]


class Edit(Struct, omit_defaults=True):
    key: Key
    #: Tells whether the key still has the value that the rollout gave it.
    mark: str
    was: Any = UNSET


class Entry(Struct, omit_defaults=True):
    rollout: str
    #: None where they did not fit, or another tool wrote the document.
    edits: list[Edit] | None = None


def new_id(devices: Iterable[str]) -> str:
    """It starts with a hash of the devices to change, by which a later run knows its own."""
    return f"{_digest(sorted(devices))[:6]}-{secrets.token_hex(3)}"


def was_for(rollout: str, devices: Iterable[str]) -> bool:
    return rollout.startswith(f"{_digest(sorted(devices))[:6]}-")


def _digest(value: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:12]


def file_hash(value: Any) -> str | None:
    sha256 = value.get("sha256") if isinstance(value, Mapping) else None
    return sha256.lower() if isinstance(sha256, str) else None


def _mark(value: Any) -> str:
    return "" if value is UNSET else _digest(file_hash(value) or value)


def changed_keys(
    old: Any, new: Any, key: Key = (), *, whole_files: bool = False
) -> Iterator[tuple[Key, Any, Any]]:
    """Each key that differs, with both values. UNSET stands for a missing one."""
    if old == new:
        return
    maps = [side or {} for side in (old, new) if side is UNSET or isinstance(side, Mapping)]
    if len(maps) < 2 or not any(maps) or (whole_files and file_hash(old) != file_hash(new)):
        yield key, old, new
        return
    for name in {**maps[1], **maps[0]}:
        was, now = (side.get(name, UNSET) for side in maps)
        yield from changed_keys(was, now, (*key, str(name)), whole_files=whole_files)


def entry_for(rollout: str, old: Content, new: Content) -> Entry:
    changes = changed_keys(old, new, whole_files=True)
    return Entry(rollout, [Edit(key, _mark(now), was) for key, was, now in changes])


def read(payload: bytes) -> list[Entry]:
    """An envelope's entries, newest first. Nothing is verified."""
    try:
        document = read_document(open_envelope(payload).document) if payload else {}
    except InputError:
        return []
    line = str(document.get("note")).rpartition("\n")[2]
    try:
        entries = msgspec.json.decode(line.removeprefix(_LEAD), type=list[Entry])
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        entries = []
    own = document.get("rollout")
    if own and not (entries and entries[0].rollout == str(own)):
        entries.insert(0, Entry(str(own)))
    return entries


def with_history(header: Content, entries: list[Entry]) -> Content:
    """The header, with as many entries as its note has room for."""
    kept = entries[:MAX_ROLLOUTS]
    start = f"{header['note']}\n" if header.get("note") else ""
    while kept:
        note = start + _LEAD + msgspec.json.encode(kept).decode()
        if len(note) <= MAX_NOTE_CHARACTERS:
            return {**header, "note": note}
        largest = max(kept, key=lambda entry: len(msgspec.json.encode(entry.edits)))
        if largest.edits is None:
            break
        kept[kept.index(largest)] = Entry(largest.rollout)
    return header


def undo(content: Content, edits: Iterable[Edit]) -> tuple[Content, list[str]]:
    """The content without these edits, and the keys that stay because they were changed since."""
    content, kept = copy.deepcopy(content), []
    for edit in edits:
        now = _find(content, edit.key)
        if _mark(now) == edit.mark:
            content = _put(content, edit.key, edit.was) or {}
        elif now != edit.was:
            kept.append(".".join(edit.key))
    return content, kept


def _find(value: Any, key: Key) -> Any:
    for name in key:
        if not isinstance(value, Mapping):
            break
        value = value.get(name, UNSET)
    return value


def _put(section: Any, key: Key, value: Any) -> Any:
    """Maps that a removal leaves empty go too."""
    if not key:
        return value
    section = dict(section) if isinstance(section, Mapping) else {}
    section[key[0]] = _put(section.get(key[0]), key[1:], value)
    return {name: item for name, item in section.items() if item is not UNSET} or UNSET
