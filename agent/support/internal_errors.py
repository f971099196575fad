"""Exceptions in our own handling of frames, kept apart from the faults of cameras."""

import logging
import math
import time
from collections.abc import Callable
from typing import TypeVar

from agent.support.errors import one_line
from agent.support.redact import redact

log = logging.getLogger(__name__)

#: How long an error stays in `state` after the last one.
SHOWN_SECONDS = 5.0

T = TypeVar("T")


class InternalErrors:
    def __init__(self) -> None:
        self._text = ""
        self._at = -math.inf

    def attempt(self, step: Callable[[], T], otherwise: T) -> T:
        try:
            return step()
        except Exception as error:
            self.note(error)
            return otherwise

    def note(self, error: Exception) -> str:
        if self.problem is None:
            log.error("an error while handling a frame", exc_info=error)
        cause = redact(one_line(f"{type(error).__name__}: {error}"))
        self._text = f"an error in edgesight, not in the camera: {cause}"
        self._at = time.monotonic()
        return self._text

    @property
    def problem(self) -> str | None:
        return self._text if time.monotonic() - self._at < SHOWN_SECONDS else None
