"""A camera's time, and which frames fall due at a rate."""

import math
import time

from agent.events.happenings import lasted


class CameraClock:
    """Follows a source's clock, and runs on when another source takes over with its own."""

    def __init__(self) -> None:
        self.now = 0.0
        self._source: object = None
        self._offset = 0.0
        self._set_at = 0.0

    def set(self, source: object, clock: float) -> None:
        set_at, self._set_at = self._set_at, time.monotonic()
        if self._source is not None and source is not self._source:
            self._offset = self.now + self._set_at - set_at - clock
        self._source, self.now = source, clock + self._offset


class Pacer:
    """Gives each period at most one frame, so the rate is met and never passed."""

    def __init__(self) -> None:
        self._period_began = -math.inf

    def comes_due(self, clock: float, rate: float) -> bool:
        if not rate:
            return True
        period = 1 / rate
        if not lasted(self._period_began, clock, period):
            return False
        due = self._period_began + period
        # A late frame does not delay the next, but the periods of a pause are not made up.
        self._period_began = max(due, clock - period) if clock - due < 2 * period else clock
        return True
