"""Tells the worker what to run: the last good settings, or a push on probation."""

import asyncio
import time
from typing import Protocol

from agent.config.overlay import Conditions
from agent.messages.updates import Code
from agent.messages.worker import Heartbeat, Plan
from agent.support.errors import Failure
from agent.updates.machine import PushProblem
from agent.updates.probation import ProbationCheck
from agent.updates.report import PushReporter

#: A worker that cannot start must not hold up the push that would mend it.
MAX_RETURN_SECONDS = 10.0


class PlanRunner(Protocol):
    async def apply(self, plan: Plan, strict: bool) -> None:
        """Return once the worker has switched. With `strict`, raise Failure and keep the old."""


class Switcher:
    def __init__(self, host: PlanRunner, reporter: PushReporter) -> None:
        self.probation: ProbationCheck | None = None
        self._host = host
        self._reporter = reporter
        #: None after a switch that was cancelled half-way.
        self.running: Plan | None = None
        self._returning: asyncio.Task[None] | None = None
        self._news = asyncio.Event()

    async def switch(self, plan: Plan) -> None:
        """Raises Failure if the worker cannot run it, and then nothing has changed."""
        before, self.running = self.running, None
        try:
            await self._host.apply(plan, strict=True)
        except Failure:
            self.running = before
            raise
        self.running, self.probation = plan, None

    async def settle(self, good: Plan) -> None:
        """End any probation, and run settings that are known to be good."""
        self.probation = None
        if self.running != good:
            self.running = good
            self._returning = asyncio.create_task(self._host.apply(good, strict=False))
            await asyncio.wait([self._returning], timeout=MAX_RETURN_SECONDS)

    async def begin_probation(self, candidate: Plan, conditions: Conditions) -> ProbationCheck:
        """Switch to a push, unless that is done. Raises PushProblem."""
        if self.probation is None:
            try:
                await self.switch(candidate)
            except Failure as error:
                code = Code.BAD_MODEL if candidate.on_probation else Code.INVALID
                raise PushProblem(code, str(error)) from None
            seconds = candidate.settings.updates.probation
            self.probation = ProbationCheck(
                candidate.on_probation, seconds, conditions, time.monotonic()
            )
        return self.probation

    async def watch(self, probation: ProbationCheck) -> None:
        """Wait until it has passed or must begin again. Raises PushProblem."""
        while not (probation.problem or probation.passed or probation.comparison_lost):
            if probation.waiting_for:
                reason = f"waiting for a camera to give {', '.join(probation.waiting_for)} frames"
                self._reporter.waiting(PushProblem(Code.NO_FRAMES, reason))
            else:
                self._reporter.progress(probation.progress, probation.comparison)
            self._news.clear()
            await self._news.wait()
        if probation.problem:
            raise probation.problem

    def heartbeat(self, heartbeat: Heartbeat) -> None:
        running = self.running
        if self.probation and running and heartbeat.config_version == running.config_version:
            self.probation.observe(heartbeat, time.monotonic())
            self._news.set()

    def worker_failed(self, reason: str, blame_model: bool) -> None:
        if self.probation:
            self.probation.worker_failed(reason, blame_model)
            self._news.set()

    def close(self) -> None:
        if self._returning:
            self._returning.cancel()
