"""What the outbox held at a clean stop, noted beside it so that a lost file can be counted."""

import contextlib
from pathlib import Path

import msgspec

from agent.support.errors import InputError
from agent.support.files import read_bounded, write_atomically


class Tally:
    """It only ever improves a count, so a fault in keeping it is no fault of the outbox."""

    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / "outbox.tally"

    def read(self) -> tuple[int, int]:
        """The messages that were stored, and those dropped before."""
        try:
            return msgspec.json.decode(read_bounded(self._path, 100), type=tuple[int, int])
        except (InputError, ValueError):
            return 0, 0

    def write(self, stored: int, dropped: int) -> None:
        with contextlib.suppress(OSError):
            write_atomically(self._path, msgspec.json.encode((stored, dropped)))

    def clear(self) -> None:
        with contextlib.suppress(OSError):
            self._path.unlink()
