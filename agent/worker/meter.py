"""How often something happens, and how long it takes."""

import statistics
from collections import deque

RECENT_SECONDS = 10.0


class Meter:
    def __init__(self) -> None:
        self.count = 0
        self._recent: deque[tuple[float, float]] = deque(maxlen=64)

    def add(self, now: float, milliseconds: float) -> None:
        self.count += 1
        self._recent.append((now, milliseconds))

    def rate(self, now: float) -> float:
        """Per second; it falls off once nothing more happens."""
        times = sorted(time for time, _ in self._recent.copy() if time > now - RECENT_SECONDS)
        if len(times) < 2 or times[-1] == times[0]:
            return round(len(times) / RECENT_SECONDS, 1)
        span = times[-1] - times[0]
        overdue = max(0.0, now - times[-1] - 2 * span / (len(times) - 1))
        return round((len(times) - 1) / (span + overdue), 1)

    @property
    def median_ms(self) -> float | None:
        recent = self._recent.copy()
        return round(statistics.median(ms for _, ms in recent), 2) if recent else None
