"""The part that keeps events, and writes them in batches to spare the card."""

import asyncio
import contextlib
import time
from collections import deque

from agent.config.settings import HistorySettings
from agent.daemon.device import RunningDevice
from agent.daemon.line_totals import LineTotals
from agent.history.store import HistoryFile, Unusable
from agent.messages.payloads import Event
from agent.messages.worker import Observed
from agent.support.errors import Failure
from agent.support.threads import in_thread

BATCH_SECONDS = 10.0
BATCH_EVENTS = 1000
MAX_WAITING_EVENTS = 10_000
#: How often old events are removed while no new ones come.
IDLE_SECONDS = 3600.0


async def run_history(device: RunningDevice) -> None:
    recorder = Recorder(device)
    device.before_publish.append(recorder.totals.amend)
    device.on_observed.append(recorder.observed)
    device.on_flush.append(recorder.write)
    try:
        await recorder.run()
    finally:
        await recorder.write()
        device.before_publish.remove(recorder.totals.amend)
        device.on_observed.remove(recorder.observed)
        device.on_flush.remove(recorder.write)


class Recorder:
    def __init__(self, device: RunningDevice) -> None:
        rules = device.settings.history
        self._rules = rules if isinstance(rules, HistorySettings) else HistorySettings()
        self._problems = device.problems
        self._file = HistoryFile(device.settings.state_path)
        self._waiting: deque[Event] = deque()
        self._batch_full = asyncio.Event()
        self._writing = asyncio.Lock()
        self._due = 0.0
        self._lost = 0
        self.totals = LineTotals(device)
        self._restored = False
        # Not in a thread: the first crossing must already count on from the stored totals.
        with contextlib.suppress(Failure):
            self.totals.restore(self._file.crossings())
            self._restored = True

    def observed(self, observed: Observed) -> None:
        before = len(self._waiting)
        self._waiting += observed.events
        while len(self._waiting) > MAX_WAITING_EVENTS:
            self._waiting.popleft()
            self._lost += 1
        # After a failed write more than a batch waits, and the next try keeps to the usual pace.
        if before < BATCH_EVENTS <= len(self._waiting):
            self._batch_full.set()

    async def run(self) -> None:
        while True:
            await self.write()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(BATCH_SECONDS):
                    await self._batch_full.wait()

    async def write(self) -> None:
        async with self._writing:
            self._batch_full.clear()
            try:
                if self._waiting or time.monotonic() >= self._due:
                    await self._write_batch()
            except Unusable as error:
                self._start_afresh(error)
            except Failure as error:
                lost = f"; {self._lost:,} events were not kept" if self._lost else ""
                self._problems.set("history", f"cannot write: {error}{lost}")
            else:
                self._problems.set("history", None)

    async def _write_batch(self) -> None:
        if not self._restored:
            self.totals.restore(await in_thread(self._file.crossings))
            self._restored = True
        batch, self._waiting = self._waiting, deque()
        crossings = self.totals.to_store()
        oldest = int((time.time() - self._rules.days * 86_400) * 1000)
        size = int(self._rules.max_mb * 1_000_000)
        try:
            await in_thread(lambda: self._file.add(batch, crossings, oldest=oldest, max_bytes=size))
        except Failure:
            self._waiting = batch + self._waiting
            raise
        self._due = time.monotonic() + IDLE_SECONDS

    def _start_afresh(self, cause: Unusable) -> None:
        try:
            outcome = f"it is kept as {self._file.set_aside().name}, and a new history begins"
        except Failure as error:
            outcome = f"it cannot be set aside: {error}"
        self._problems.set("history", f"{cause}; {outcome}")
