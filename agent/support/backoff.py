"""Growing, jittered waits, so that a fleet never retries in step."""

import random


class Backoff:
    def __init__(self, first: float, longest: float, growth: float = 2) -> None:
        self._growth = growth
        self._first = first
        self._longest = longest
        self._ceiling = first

    def next(self) -> float:
        """Seconds to wait before the next attempt."""
        wait = random.uniform(self._ceiling / 2, self._ceiling)
        self._ceiling = min(self._ceiling * self._growth, self._longest)
        return wait

    def reset(self) -> None:
        self._ceiling = self._first


def after_waste() -> Backoff:
    """For downloads that had to be thrown away: at most ten a day, as data may be metered."""
    return Backoff(1, 12 * 3600, growth=8)
