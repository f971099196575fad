"""The work of each state. It may be cancelled anywhere, and begins again from the record."""

import asyncio
import contextlib
import logging

from agent.config.overlay import NotAllowed, Overlay
from agent.messages.updates import Code, PushState
from agent.messages.worker import Plan
from agent.support.backoff import Backoff
from agent.support.errors import InputError, one_line
from agent.support.threads import in_thread
from agent.updates import machine
from agent.updates.effective import changed_models, combine, models_on_probation
from agent.updates.fetching import Fetcher
from agent.updates.ledger import Ledger
from agent.updates.machine import Event, Push, Record, Setback
from agent.updates.report import Reporter
from agent.updates.stage import Stage
from agent.updates.tester import Tester

log = logging.getLogger(__name__)

FIRST_RETRY_SECONDS = 1.0
LONGEST_RETRY_SECONDS = 60.0


class Steps:
    def __init__(
        self, ledger: Ledger, stage: Stage, fetcher: Fetcher, tester: Tester, reporter: Reporter
    ) -> None:
        self._ledger = ledger
        self._stage = stage
        self._fetcher = fetcher
        self._tester = tester
        self._reporter = reporter

    async def run(self) -> None:
        """Carry the pending push, if any, to its end, and leave the last good settings running."""
        ledger = self._ledger
        if ledger.record.pending:
            await self._stage.settle(ledger.good)
            try:
                await self._carry(ledger.record.pending)
            except Exception as error:
                await ledger.note(self._failed(error))
        await self._stage.settle(ledger.good)
        self._reporter.show(ledger.record)
        # With no record at all, the files may be all that is left of one that was set aside.
        if ledger.record != machine.EMPTY:
            await ledger.collect_garbage()
        backoff = Backoff(FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS)
        while not ledger.saved:
            await ledger.note(ledger.record)
            await asyncio.sleep(backoff.next())
        # What cannot be mended here is in `state` already, and the next push tries again.
        with contextlib.suppress(InputError, Setback):
            while ledger.record.active:
                with contextlib.suppress(OSError):
                    await self._mend(ledger.record.active)
                    return
                await asyncio.sleep(backoff.next())

    async def _mend(self, active: Push) -> None:
        """Fetch again what a worn card has lost of the active overlay, and return to it."""
        ledger = self._ledger
        overlay = await in_thread(ledger.overlay, active)
        if not all([await in_thread(ledger.store.holds, file) for file in overlay.files()]):
            await self._run_last_good()
            await self._download(overlay, ledger.good)
        if ledger.good.config_version != active.version:
            await in_thread(ledger.store.lay_out, overlay)
            await self._run_last_good()

    async def _run_last_good(self) -> None:
        ledger = self._ledger
        ledger.adopt(ledger.local, *await in_thread(ledger.last_good, ledger.local))
        await self._stage.settle(ledger.good)

    def _failed(self, error: Exception) -> Record:
        if not isinstance(error, Setback):
            # A push must reach an end whatever goes wrong, or its operator waits for ever.
            log.error("a push met an unexpected fault", exc_info=error)
            error = Setback(Code.CRASHED, f"{type(error).__name__}: {one_line(error)}")
        reason = self._ledger.store.without_folders(str(error))
        return machine.advance(self._evidence(), Event.FAILED, error.code, reason)

    def _evidence(self) -> Record:
        probation = self._stage.probation
        record = self._ledger.record
        return machine.compared(record, probation.comparison) if probation else record

    async def _carry(self, push: Push) -> None:
        steps = {
            PushState.RECEIVED: self._make_room,
            PushState.DOWNLOADING: self._download,
            PushState.TESTING: self._test,
            PushState.PROBATION: self._watch,
        }
        overlay, candidate = await in_thread(self._read, push)
        if push.state in machine.RISKY:
            # The attempt is counted on disk before the model can bring the board down again.
            await self._commit(self._ledger.record)
            await self._download(overlay, candidate)
        while pending := self._ledger.record.pending:
            self._reporter.show(self._ledger.record)
            remark = await steps[pending.state](overlay, candidate) or ()
            record = machine.advance(self._evidence(), Event.PASSED, *remark)
            if pending.state is PushState.RECEIVED:
                await self._ledger.note(record)
            else:
                await self._commit(record)

    def _read(self, push: Push) -> tuple[Overlay, Plan]:
        try:
            overlay = self._ledger.overlay(push)
            settings = combine(self._ledger.local, overlay, self._ledger.store)
        except InputError as error:
            code = Code.NOT_ALLOWED if isinstance(error, NotAllowed) else Code.INVALID
            raise Setback(code, str(error)) from None
        unproven = models_on_probation(self._ledger.good.settings, settings)
        return overlay, Plan(settings, push.version, unproven, self._ledger.good.reading)

    async def _commit(self, record: Record) -> None:
        backoff = Backoff(FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS)
        while True:
            if self._stage.probation and self._stage.probation.setback:
                raise self._stage.probation.setback
            try:
                return await self._ledger.commit(record)
            except OSError as error:
                self._reporter.waiting(Setback(Code.DISK, f"cannot save: {error.strerror}"))
            await asyncio.sleep(backoff.next())

    async def _make_room(self, overlay: Overlay, candidate: Plan) -> None:
        await self._ledger.collect_garbage()

    async def _download(self, overlay: Overlay, candidate: Plan) -> None:
        await self._fetcher.fetch(overlay, int(candidate.settings.updates.max_download_mb * 2**20))

    async def _test(self, overlay: Overlay, candidate: Plan) -> None:
        settings = candidate.settings
        for name in changed_models(self._ledger.good.settings, settings):
            await self._tester(name, settings.models[name], settings)
        await self._stage.begin_probation(candidate, overlay.header.conditions)

    async def _watch(self, overlay: Overlay, candidate: Plan) -> tuple[Code, str] | None:
        while True:
            probation = await self._stage.begin_probation(candidate, overlay.header.conditions)
            await self._stage.watch(probation)
            if probation.passed:
                break
            await self._stage.settle(self._ledger.good)
        if names := ", ".join(probation.unchecked):
            reason = f"the conditions were not checked: {names} had no old model on the CPU"
            return Code.NOT_COMPARED, reason
        return None
