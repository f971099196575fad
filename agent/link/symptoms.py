"""The pattern that two clients with one id leave."""

import time


class Evictions:
    """Notices two clients with one id: again and again, the other's return throws one out."""

    _ENOUGH = 3

    def __init__(self, longest_retry: float) -> None:
        #: No connection outlasts this while a rival keeps retrying.
        self.longest_turn = longest_retry + 2
        self._in_a_row = 0
        self._latest = 0.0

    def connected(self, after_eviction: bool) -> None:
        self._in_a_row = self._in_a_row + 1 if after_eviction else 0
        self._latest = time.monotonic()

    @property
    def likely(self) -> bool:
        recent = time.monotonic() - self._latest < 2 * self.longest_turn
        return recent and self._in_a_row >= self._ENOUGH
