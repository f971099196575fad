"""Keeps a worker running on the wanted settings, and restarts it when it dies or hangs."""

import asyncio
import contextlib
import itertools
import math
import time
from collections.abc import Callable
from typing import Protocol

from agent.daemon.worker_process import WorkerProcess
from agent.messages.payloads import Result
from agent.messages.worker import (
    Answer,
    Configure,
    Finished,
    FromWorker,
    Heartbeat,
    Labels,
    Observed,
    Pause,
    Plan,
    Position,
    Stop,
    ToWorker,
)
from agent.support.backoff import Backoff
from agent.support.errors import Failure, one_line

#: Importing OpenCV from a cold SD card is slow.
START_SECONDS = 120.0
#: Opening a Coral stick holds the GIL for about 3 s.
LEAST_SILENCE_SECONDS = 6.0
STOP_SECONDS = 5.0
#: A worker that lasts this long starts the backoff afresh.
STABLE_SECONDS = 30.0

WorkerReport = Observed | Heartbeat | Labels | Finished


class WorkerListener(Protocol):
    boot: str
    started: float

    def congested(self) -> bool: ...

    def worker_said(self, report: WorkerReport) -> None: ...

    def worker_failed(self, reason: str, blame_model: bool) -> None: ...


class WorkerControl(Protocol):
    """What the supervisor needs of a worker; simulations supply their own."""

    async def run(self, listener: WorkerListener, plan: Plan) -> None: ...

    async def apply(self, plan: Plan, strict: bool) -> None: ...

    async def ask(self, question: Callable[[int], ToWorker]) -> Answer: ...

    def pause(self, cameras: set[str]) -> None: ...

    def check(self) -> None: ...

    async def stop(self) -> None: ...


class WorkerHost:
    def __init__(self) -> None:
        self._process: WorkerProcess | None = None
        self._requests = itertools.count()
        self._waiting: dict[int, asyncio.Future[Answer]] = {}
        #: A strict change that arrived while no worker was up; the next one starts on it.
        self._proposal: tuple[Plan, asyncio.Future[Answer]] | None = None
        self._configured = False
        self._hurry = asyncio.Event()
        self._stopping = False
        self._blame_model = True
        self._paused: list[str] = []
        self._ended: list[str] = []
        self._positions: dict[str, Position] = {}
        self._latest: dict[str, Result] = {}
        self._next_track = 1
        self._tpu_after = 0.0
        self._failed_at = -math.inf

    async def run(self, listener: WorkerListener, plan: Plan) -> None:
        self._listener, self._plan = listener, plan
        restarts, tpu_rest = Backoff(0.25, 30), Backoff(8, 900)
        while not self._stopping:
            began = time.monotonic()
            reason = await self._run_one()
            if self._stopping:
                return
            now = self._failed_at = time.monotonic()
            if now - began > STABLE_SECONDS:
                restarts.reset()
            if now - max(began, self._tpu_after) > 10 * STABLE_SECONDS:
                tpu_rest.reset()
            if self._blame_model:
                self._tpu_after = now + tpu_rest.next()
            listener.worker_failed(reason, self._blame_model)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._hurry.wait(), restarts.next())

    async def _run_one(self) -> str:
        process = WorkerProcess(self._received, self._listener.congested)
        self._blame_model, self._configured = False, False
        self._hurry.clear()
        try:
            await process.start()
        except OSError as error:
            return f"cannot start: {one_line(error)}"
        self._process, self._blame_model = process, True
        proposal, self._proposal = self._proposal, None
        request = next(self._requests)
        if proposal:
            self._waiting[request] = proposal[1]
        plan = proposal[0] if proposal else self._plan
        process.send(self._configure(request, plan, strict=bool(proposal)))
        if self._stopping:
            process.send(Stop())
        try:
            reason = await process.ended()
        except asyncio.CancelledError:
            process.kill("the daemon is stopping")
            raise
        finally:
            self._process = None
        for request in list(self._waiting):
            self._answered(Answer(request, f"the worker {reason}"))
        return reason

    async def apply(self, plan: Plan, strict: bool) -> None:
        """Switch to `plan`. If strict, a failure is raised and the old plan stays."""
        if not strict:
            self._plan = plan
            self._hurry.set()
            if self._process:
                await self._request(lambda request: self._configure(request, plan, strict))
            return
        answer = None
        if self._process:
            proven = self._configured and time.monotonic() - self._failed_at > STABLE_SECONDS
            answer = await self._request(lambda request: self._configure(request, plan, strict))
            if not (self._process or proven):
                # The old plan may be what kills each worker, and what this one is to mend.
                answer = None
        answer = answer or await self._propose(plan)
        if answer.error:
            raise Failure(answer.error)
        self._plan = plan

    async def _propose(self, plan: Plan) -> Answer:
        answered: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._proposal = (plan, answered)
        self._hurry.set()
        try:
            answer = await answered
        finally:
            self._proposal = None
        if answer.error and self._process:
            self._process.send(self._configure(next(self._requests), self._plan, strict=False))
        return answer

    async def ask(self, question: Callable[[int], ToWorker]) -> Answer:
        """Send a message that is made from a request number. Raises Failure for an error."""
        if not self._process:
            raise Failure("the worker is restarting")
        answer = await self._request(question)
        if answer.error:
            raise Failure(answer.error)
        return answer

    async def _request(self, question: Callable[[int], ToWorker]) -> Answer:
        assert self._process
        request = next(self._requests)
        answered: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._waiting[request] = answered
        self._process.send(question(request))
        try:
            return await answered
        finally:
            self._waiting.pop(request, None)

    def pause(self, cameras: set[str]) -> None:
        self._paused = sorted(cameras)
        if self._process:
            self._process.send(Pause(self._paused))

    def check(self) -> None:
        """Kill a worker that has fallen silent, which native code holding the GIL can cause."""
        if process := self._process:
            patience = max(self._plan.settings.inference.timeout, LEAST_SILENCE_SECONDS)
            limit = patience if process.last_heard else START_SECONDS
            if time.monotonic() - (process.last_heard or process.started) > limit:
                process.kill(f"it gave no sign of life for {limit:g} s")

    async def stop(self) -> None:
        """Let the worker hand over what it has, and end it."""
        self._stopping = True
        self._hurry.set()
        if process := self._process:
            process.send(Stop())
            try:
                await asyncio.wait_for(process.ended(), STOP_SECONDS)
            except TimeoutError:
                process.kill("it did not stop in time")

    def _configure(self, request: int, plan: Plan, strict: bool) -> Configure:
        return Configure(
            request=request,
            settings=plan.settings,
            config_version=plan.config_version,
            on_probation=plan.on_probation,
            reading=plan.reading,
            strict=strict,
            boot=self._listener.boot,
            started=self._listener.started,
            first_track=self._next_track,
            tpu_after=self._tpu_after,
            paused=self._paused,
            ended=self._ended,
            positions=self._positions,
        )

    def _answered(self, answer: Answer) -> None:
        waiting = self._waiting.pop(answer.request, None)
        if waiting and not waiting.done():
            waiting.set_result(answer)

    def _received(self, message: FromWorker) -> None:
        if isinstance(message, Answer):
            if message.result and message.result.seq is not None:
                # Its published copy came just before, and has been numbered.
                message.result = self._latest[message.result.camera]
            self._answered(message)
            return
        if isinstance(message, Observed):
            self._remember(message)
            if not (message.result or message.events or message.summary):
                return
        elif isinstance(message, Labels):
            self._configured = True
        elif isinstance(message, Heartbeat):
            if message.cameras:
                cameras = message.cameras.items()
                self._ended = [name for name, camera in cameras if camera.state == "ended"]
            if message.stuck and self._process:
                self._blame_model = message.hung_model is not None
                self._process.kill(message.stuck)
        self._listener.worker_said(message)

    def _remember(self, observed: Observed) -> None:
        """What the next worker needs so that no file replays and no track id returns."""
        if position := observed.position:
            owner = position.origin.owner
            self._positions[owner] = max(position, self._positions.get(owner, position))
        if observed.result:
            self._latest[observed.camera] = observed.result
            for finding in observed.result.results:
                self._next_track = max(self._next_track, (finding.track or 0) + 1)
        for event in observed.events:
            self._next_track = max(self._next_track, (event.track or 0) + 1)
