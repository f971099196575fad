"""Evidence about a model on probation, and its comparison with the one it replaces."""

import statistics
import threading
import time
from collections import deque
from collections.abc import Callable

from agent.messages.updates import Comparison
from agent.messages.worker import ProbationReport
from agent.model.findings import Findings
from agent.model.loading import Model
from agent.support.errors import EdgesightError

LEAST_GAP_SECONDS = 0.2
#: The old model gets at most one part in this many of the time.
TIME_SHARE = 5

#: Gives what another model finds in the same pixels.
Rerun = Callable[[Model], Findings]


class ProbationEvidence:
    def __init__(self, previous: Model | None) -> None:
        self.previous = previous
        self.inferred_at = 0.0
        self._lock = threading.Lock()
        self._inferences = 0
        self._error: str | None = None
        self._next_sample = 0.0
        self._compared = 0
        self._agreed = 0
        self._old_ms: deque[float] = deque(maxlen=200)
        self._new_ms: deque[float] = deque(maxlen=200)

    def failed(self, error: str) -> None:
        self._error = error

    def inferred(self, found: Findings, ms: float, rerun: Rerun | None) -> None:
        """Call it once the result is on its way. Without `rerun`, nothing is compared."""
        with self._lock:
            if self.previous and rerun and time.monotonic() >= self._next_sample:
                self._compare(self.previous, rerun, found, ms)
            self._inferences += 1
            self.inferred_at = time.monotonic()

    def _compare(self, old: Model, rerun: Rerun, found: Findings, new_ms: float) -> None:
        began = time.monotonic()
        try:
            old_found = rerun(old)
        except EdgesightError:
            # The old model's faults are no mark against the new one.
            self.previous = None
            return
        took = time.monotonic() - began
        self._next_sample = began + max(LEAST_GAP_SECONDS, took * TIME_SHARE)
        self._old_ms.append(took * 1000)
        self._new_ms.append(new_ms)
        self._agreed += old_found.agrees_with(found)
        self._compared += 1

    def report(self) -> ProbationReport:
        comparison = None
        if compared := self._compared:
            comparison = Comparison(
                frames=compared,
                agreement=min(1.0, round(self._agreed / compared, 3)),
                old_ms=round(statistics.median(self._old_ms.copy()), 3),
                new_ms=round(statistics.median(self._new_ms.copy()), 3),
            )
        return ProbationReport(
            inferences=self._inferences, error=self._error, comparison=comparison
        )
