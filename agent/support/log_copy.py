"""The newest part of the log, kept in the state folder, as the service may not read the journal.

Each file is named by the position of its first byte in all that was ever logged, so one number
tells a reader where it left off, also across restarts.
"""

import contextlib
import faulthandler
import logging
import os
import sys
import time
from pathlib import Path
from types import TracebackType
from typing import BinaryIO

from agent.support.logs import FoldRepeats
from agent.support.redact import redact

FOLDER = "log"
#: Two files are kept.
FILE_BYTES = 256 * 2**10
MAX_RECORD_CHARACTERS = 16_000


class LogCopy(logging.Handler):
    """Each line is handed to the kernel at once, so that it outlasts a crash, and is not synced."""

    def __init__(self) -> None:
        super().__init__()
        formatter = logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%SZ")
        formatter.converter = time.gmtime
        self.setFormatter(formatter)
        self.addFilter(FoldRepeats())
        self._state_dir: Path | None = None
        self._file: BinaryIO | None = None

    def keep_in(self, state_dir: Path | None) -> None:
        """None stops the copying."""
        if state_dir == self._state_dir:
            return
        logging.root.removeHandler(self)
        self._close_file()
        self._state_dir = state_dir
        sys.excepthook = self._crashed if state_dir else sys.__excepthook__
        if state_dir:
            logging.root.addHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        line = redact(self.format(record))[:MAX_RECORD_CHARACTERS] + "\n"
        # A full disk is reported by others, and a log has nowhere to say so.
        with contextlib.suppress(OSError):
            if file := self._file_with_room():
                file.write(line.encode(errors="replace"))

    def _crashed(
        self, kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        logging.root.critical("the daemon crashed", exc_info=(kind, error, trace))

    def _file_with_room(self) -> BinaryIO | None:
        if self._file:
            status = os.fstat(self._file.fileno())
            if status.st_nlink and status.st_size < FILE_BYTES:
                return self._file
        self._close_file()
        if self._state_dir:
            self._state_dir.mkdir(mode=0o750, parents=True, exist_ok=True)
            self._file = _next_file(self._state_dir / FOLDER).open("ab", buffering=0)
            # The watchdog's SIGABRT then leaves where the daemon hung.
            faulthandler.enable(self._file)
        return self._file

    def _close_file(self) -> None:
        if self._file:
            faulthandler.disable()
            self._file.close()
            self._file = None


def _files(folder: Path) -> list[Path]:
    return sorted(folder.glob("[0-9]" * 15 + ".log"))


def _next_file(folder: Path) -> Path:
    folder.mkdir(mode=0o750, exist_ok=True)
    files, start = _files(folder), 0
    if files:
        size = files[-1].stat().st_size
        if size < FILE_BYTES:
            return files[-1]
        start = int(files[-1].stem) + size
    for old in files[:-1]:
        old.unlink()
    return folder / f"{start:015}.log"


def read_log(state_dir: Path, position: int = 0) -> tuple[str, int]:
    """What is kept from a position on, and the position after it."""
    kept, end = b"", 0
    for path in _files(state_dir / FOLDER):
        with contextlib.suppress(FileNotFoundError):
            content = path.read_bytes()
            kept, end = kept + content, int(path.stem) + len(content)
    # A position past the end is from before the folder was emptied.
    skipped = max(len(kept) - (end - position), 0) if position <= end else 0
    return kept[skipped:].decode(errors="replace"), end
