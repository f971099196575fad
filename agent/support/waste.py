"""When a download that had to be thrown away may be tried again. Data may be metered."""

import contextlib
import hashlib
import random
import time
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec

from agent.support.errors import InputError
from agent.support.files import read_bounded, write_atomically

FILE_NAME = "wasted-downloads.json"
#: These allow at most ten attempts a day.
FIRST_SECONDS = 1.0
GROWTH = 8
LONGEST_SECONDS = 12 * 3600.0
MAX_ENTRIES = 64
_MAX_FILE_BYTES = 2**20

_Seconds = Annotated[float, msgspec.Meta(gt=0, le=LONGEST_SECONDS)]


class Wait(NamedTuple):
    seconds: float = 0.0
    cause: str = ""
    code: str = ""


class _Entry(msgspec.Struct):
    cause: str
    code: str
    ceiling: _Seconds
    #: Unix time in the file, and monotonic time in memory.
    until: float


class WasteLog:
    """With a file, the waits outlast a restart. A fault of the file only costs that."""

    def __init__(self, path: Path | None = None) -> None:
        self._path: Path | None = None
        self._entries: dict[str, _Entry] = {}
        if path:
            self.keep_in(path)

    def keep_in(self, path: Path) -> None:
        if path == self._path:
            return
        self._path = path
        with contextlib.suppress(InputError, ValueError):
            content = read_bounded(path, _MAX_FILE_BYTES)
            entries = msgspec.json.decode(content, type=dict[str, _Entry])
            for entry in entries.values():
                # A board with no battery may start far in the past.
                entry.until = time.monotonic() + min(entry.until - time.time(), entry.ceiling)
            self._entries = entries

    def wait(self, download: str) -> Wait:
        entry = self._entries.get(_key(download))
        left = entry.until - time.monotonic() if entry else 0
        return Wait(left, entry.cause, entry.code) if entry and left > 0 else Wait()

    def note(self, download: str, cause: str, code: str = "") -> float:
        """Another attempt was wasted. Gives the seconds until the next."""
        before = self._entries.pop(_key(download), None)
        ceiling = min(before.ceiling * GROWTH, LONGEST_SECONDS) if before else FIRST_SECONDS
        seconds = random.uniform(ceiling / 2, ceiling)
        self._entries[_key(download)] = _Entry(cause, code, ceiling, time.monotonic() + seconds)
        self._entries = dict(list(self._entries.items())[-MAX_ENTRIES:])
        self._save()
        return seconds

    def forget(self, download: str) -> None:
        if self._entries.pop(_key(download), None):
            self._save()

    def clear(self) -> None:
        if self._entries:
            self._entries = {}
            self._save()

    def _save(self) -> None:
        offset = time.time() - time.monotonic()
        stored = {
            key: msgspec.structs.replace(entry, until=entry.until + offset)
            for key, entry in list(self._entries.items())
        }
        with contextlib.suppress(OSError):
            if self._path and stored:
                write_atomically(self._path, msgspec.json.encode(stored))
            elif self._path:
                self._path.unlink()


def _key(download: str) -> str:
    """An address may hold a secret."""
    return hashlib.sha256(download.encode()).hexdigest()


#: Of models and their files. Only a worker gives it a file, so a command always tries.
MODEL_DOWNLOADS = WasteLog()
