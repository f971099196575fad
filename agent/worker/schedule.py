"""Whether a camera's `schedule` lets it run now."""

import time
from collections.abc import Sequence
from typing import Literal

from agent.config.rules import read_period
from agent.support import clock

Standing = Literal["inside", "outside", "clock_unset"]


def standing(schedule: Sequence[str]) -> Standing | None:
    """None without a schedule. Only `outside` stops a camera: a wrong clock must not blind it."""
    if not schedule:
        return None
    if not clock.is_trustworthy():
        return "clock_unset"
    # The C library would otherwise keep the time zone that the worker started in.
    time.tzset()
    now = time.localtime()
    minute = now.tm_hour * 60 + now.tm_min
    inside = any(
        start <= minute < end if start < end else not end <= minute < start
        for start, end in map(read_period, schedule)
    )
    return "inside" if inside else "outside"
