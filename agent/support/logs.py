"""Logging to standard error, with secrets removed and repeats folded to spare the SD card."""

import logging
import os
import re
import time
from collections.abc import Callable
from dataclasses import dataclass

from agent.support.redact import redact

FIRST_QUIET_SECONDS = 60.0
LONGEST_QUIET_SECONDS = 3600.0
MAX_REMEMBERED = 256
LEVEL_VARIABLE = "EDGESIGHT_LOG"
# Lines that differ only in a measurement, an address or a byte count are repeats.
_FIGURES = re.compile(r"\d+\.\d+|0x[0-9a-f]+|\d+ extraneous")


@dataclass
class _Repeats:
    quiet_until: float
    quiet_for: float = FIRST_QUIET_SECONDS
    folded: int = 0


class FoldRepeats(logging.Filter):
    """Lets a line through, then counts its repeats over ever longer quiet spells."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        super().__init__()
        self._clock = clock
        self._seen: dict[str, _Repeats] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        text, now = record.getMessage(), self._clock()
        key = _FIGURES.sub("", text)
        repeats = self._seen.pop(key, None)
        if repeats is None or now > repeats.quiet_until + LONGEST_QUIET_SECONDS:
            self._seen[key] = _Repeats(now + FIRST_QUIET_SECONDS)
            if len(self._seen) > MAX_REMEMBERED:
                self._seen.pop(next(iter(self._seen)), None)
            return True
        self._seen[key] = repeats
        if now < repeats.quiet_until:
            repeats.folded += 1
            return False
        if repeats.folded:
            record.msg, record.args = f"{text} (repeated {repeats.folded} times)", None
        repeats.quiet_for = min(repeats.quiet_for * 4, LONGEST_QUIET_SECONDS)
        repeats.quiet_until, repeats.folded = now + repeats.quiet_for, 0
        return True

    def forget(self) -> None:
        self._seen.clear()


def forget_repeats() -> None:
    """So that a new run in the same process is logged in full."""
    for handler in logging.root.handlers:
        for each in handler.filters:
            if isinstance(each, FoldRepeats):
                each.forget()


class _Redacting(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return redact(super().format(record))


def start_logging(*, timestamps: bool) -> None:
    stamp = "%(asctime)s " if timestamps and "JOURNAL_STREAM" not in os.environ else ""
    handler = logging.StreamHandler()
    handler.setFormatter(_Redacting(f"{stamp}%(levelname)s %(message)s", "%H:%M:%S"))
    handler.addFilter(FoldRepeats())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    level = logging.getLevelNamesMapping().get(os.environ.get(LEVEL_VARIABLE, "").upper())
    logging.getLogger("agent").setLevel(level or logging.INFO)
    # A full disk must not turn each log line into a traceback.
    logging.raiseExceptions = False
