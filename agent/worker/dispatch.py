"""Hands frames to interpreters: a thread for each, and cameras take turns."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property

from agent.config.camera import CameraSettings
from agent.messages.worker import Origin
from agent.model.decoded import Decoded
from agent.model.loading import Model
from agent.runtime.engine import Engine
from agent.support.errors import EdgesightError, one_line
from agent.video.frames import Frame, Size, arrange, least_source_size
from agent.worker.slot import Slot

log = logging.getLogger(__name__)

#: Frames that a file may read ahead, so that no interpreter waits for the decoder.
READ_AHEAD = 4


@dataclass(frozen=True)
class Route:
    """All that decides a frame's result. A frame sees one Route, so a swap falls between two."""

    settings: CameraSettings
    slot: Slot
    model: Model
    config_version: int

    @cached_property
    def least_size(self) -> Size:
        return least_source_size(self.settings, self.model.preprocessors[0].least_size)


@dataclass(slots=True)
class Job:
    frame: Frame
    #: The route for which `frame` was arranged, and the frame as it was before.
    arranged_for: Route
    original: Frame
    origin: Origin
    #: Requests to answer with the result.
    triggers: list[int]
    #: Run for probation alone, on a camera that otherwise waits for commands.
    unpublished: bool
    #: From a file that is read at full speed, where the rate counts and latency does not.
    unhurried: bool


@dataclass(slots=True)
class Outcome:
    job: Job
    route: Route
    decoded: Decoded | None
    error: str | None = None


@dataclass(eq=False)
class Lane:
    """One camera's frames, from waiting to finished. Outcomes are delivered in order."""

    deliver: Callable[[Outcome], None]
    #: Called for a frame that will get no outcome, since its camera lost its model or its place.
    abandon: Callable[[Job], None]
    route: Route | None = None
    waiting: deque[Job] = field(default_factory=deque)
    last_turn: int = 0
    taken: int = 0
    delivered: int = 0
    early: dict[int, Outcome] = field(default_factory=dict)
    delivering: threading.Lock = field(default_factory=threading.Lock)

    @property
    def pressing(self) -> bool:
        """Whether to call on further interpreters. While one keeps up, two only share the cache."""
        waiting = self.waiting
        return bool(waiting) and (not waiting[0].unhurried or len(waiting) >= READ_AHEAD)

    @property
    def replaceable(self) -> bool:
        """Whether the newest waiting frame may give way to a newer one. Any thread may ask."""
        try:
            job = self.waiting[-1]
        except IndexError:
            return False
        return not (job.triggers or job.unhurried or job.original.unique)

    @property
    def idle(self) -> bool:
        return not self.waiting and self.taken == self.delivered


class Dispatcher:
    def __init__(self) -> None:
        lock = threading.Lock()
        self._work = threading.Condition(lock)
        self._pressing_work = threading.Condition(lock)
        self._progress = threading.Condition(lock)
        self._lanes: list[Lane] = []
        self._engines: set[Engine] = set()
        self._turns = 0

    def reroute(self, routes: dict[Lane, Route | None]) -> None:
        """Switch every camera at once. Lanes that are left out lose their waiting frames."""
        abandoned: list[tuple[Lane, Job]] = []
        with self._work:
            for lane in {*self._lanes, *routes}:
                lane.route = routes.get(lane)
                if lane.route is None:
                    abandoned += [(lane, job) for job in lane.waiting]
                    lane.waiting.clear()
            self._lanes = list(routes)
            engines = {route.model.engine for route in routes.values() if route}
            for engine in engines - self._engines:
                for runner in range(len(engine.sessions)):
                    threading.Thread(
                        target=self._serve, args=(engine, runner), name="inference", daemon=True
                    ).start()
            self._engines = engines
            for condition in (self._work, self._pressing_work, self._progress):
                condition.notify_all()
        for lane, job in abandoned:
            lane.abandon(job)

    def offer(self, lane: Lane, job: Job, *, extra: bool = False) -> bool:
        """Queue a frame. A camera's displaces an older one that no trigger awaits.

        An `extra` frame is beyond the camera's rate, and is taken only in another's place.
        """
        with self._work:
            if lane.replaceable:
                lane.waiting.pop()
            elif extra:
                return False
            elif job.unhurried or job.original.unique:
                while len(lane.waiting) >= (READ_AHEAD if job.unhurried else 1):
                    self._progress.wait()
            if lane.route:
                lane.waiting.append(job)
                self._work.notify_all()
                if lane.pressing:
                    self._pressing_work.notify_all()
                return True
        lane.abandon(job)
        return False

    def wait_idle(self, lanes: Iterable[Lane], timeout: float | None = None) -> None:
        with self._progress:
            self._progress.wait_for(lambda: all(lane.idle for lane in lanes), timeout)

    def _serve(self, engine: Engine, runner: int) -> None:
        while self._serve_one(engine, runner):
            pass

    def _serve_one(self, engine: Engine, runner: int) -> bool:
        with self._work:
            while (turn := self._next_turn(engine, runner)) is None:
                if engine not in self._engines:
                    return False
                (self._pressing_work if runner else self._work).wait()
            lane, route = turn
            job, ticket = lane.waiting.popleft(), lane.taken
            self._turns += 1
            lane.last_turn, lane.taken = self._turns, ticket + 1
            self._progress.notify_all()
        outcome, milliseconds = _infer(job, route, runner)
        self._deliver(lane, ticket, outcome)
        if outcome.decoded and (probation := route.slot.probation):
            task = route.model.spec.task
            probation.inferred(job.frame, task, outcome.decoded.findings, milliseconds)
        return True

    def _next_turn(self, engine: Engine, runner: int) -> tuple[Lane, Route] | None:
        """The lane that has waited longest for this engine."""
        turn = None
        for lane in self._lanes:
            route, ready = lane.route, lane.pressing if runner else lane.waiting
            if not (ready and route and route.model.engine is engine):
                continue
            if turn is None or lane.last_turn < turn[0].last_turn:
                turn = lane, route
        return turn

    def _deliver(self, lane: Lane, ticket: int, outcome: Outcome) -> None:
        with lane.delivering:
            lane.early[ticket] = outcome
            while ready := lane.early.pop(lane.delivered, None):
                lane.deliver(ready)
                lane.delivered += 1
        if lane.idle:
            with self._progress:
                self._progress.notify_all()


def _infer(job: Job, route: Route, runner: int) -> tuple[Outcome, float]:
    if job.arranged_for is not route:
        job.frame = arrange(job.original, route.settings)
    slot, began = route.slot, time.monotonic()
    try:
        decoded = route.model.run(job.frame.image, job.frame.size, runner)
    except Exception as error:
        if not isinstance(error, EdgesightError):
            log.debug("unexpected error in an inference", exc_info=error)
        slot.fault = (time.monotonic(), one_line(error))
        if slot.probation:
            slot.probation.failed(one_line(error))
        return Outcome(job, route, None, one_line(error)), 0.0
    now = time.monotonic()
    slot.meter.add(now, (now - began) * 1000)
    return Outcome(job, route, decoded), (now - began) * 1000
