"""One named camera: which frames it infers on, and what it answers to requests."""

import threading
import time
from dataclasses import replace

from agent.config.camera import CameraSettings
from agent.events.pictures import encode_view
from agent.messages.payloads import CameraPhase, CameraState
from agent.messages.worker import Answer, Origin, TakePicture, Trigger
from agent.support.internal_errors import InternalErrors
from agent.video.capture import CaptureStatus
from agent.video.frames import Frame, Size, arrange
from agent.video.motion import RESTING_FPS, MotionGate
from agent.worker.dispatch import Dispatcher, Job, Lane, Outcome, Route
from agent.worker.meter import Meter
from agent.worker.narrator import Context, Narrator
from agent.worker.pacing import CameraClock, Pacer

#: How long a request may wait for a frame.
REQUEST_SECONDS = 5.0
#: The rate at which a camera that waits for commands still exercises a model on probation.
PROBATION_FPS = 1.0

_END_REASONS = {"failed": "camera_lost", "ended": "ended", "paused": "paused"}


class Camera:
    def __init__(
        self, name: str, settings: CameraSettings, context: Context, dispatcher: Dispatcher
    ) -> None:
        self.name = name
        self.settings = settings
        self.paused = False
        #: Until its model has had a first chance to load, a trigger waits for it.
        self.awaits_model = True
        self.lane = Lane(self._deliver, self._abandon)
        self.errors = InternalErrors()
        #: The latest frame met an error in our own code.
        self._broken = False
        self._closed = False
        self._context = context
        self._dispatcher = dispatcher
        self._narrator: Narrator | None = None
        self._gate = MotionGate()
        self._gated_route: Route | None = None
        self._resting = False
        self._clock = CameraClock()
        self._pacer = Pacer()
        self._is_due = False
        self._requests: list[tuple[float, Trigger | TakePicture]] = []
        self._requesting = threading.Lock()
        self._meter = Meter()
        self._skipped = 0
        self._size: Size | None = None

    @property
    def ready(self) -> bool:
        return self.lane.route is not None and not self.paused

    @property
    def least_size(self) -> Size | None:
        return route.least_size if (route := self.lane.route) else None

    @property
    def picture_problem(self) -> str | None:
        return self._narrator.pictures.problem if self._narrator else None

    def wants(self, origin: Origin, clock: float, every_frame: bool) -> bool:
        """Asked for each frame that the source grabs, before it is decoded."""
        self._clock.set(origin, clock)
        route, now = self.lane.route, self._clock.now
        if route is None or self.paused:
            self._is_due = False
        elif route.settings.trigger == "command":
            self._is_due = bool(route.slot.probation) and self._pacer.comes_due(now, PROBATION_FPS)
        else:
            rate = route.settings.max_fps
            if self._resting:
                rate = min(rate or RESTING_FPS, RESTING_FPS)
            self._is_due = every_frame or self._pacer.comes_due(now, rate)
        return self._is_due or self._refreshes or bool(self._requests)

    @property
    def _refreshes(self) -> bool:
        """A frame that still waits for an interpreter gives way to a newer one."""
        return self.lane.replaceable and self.ready and self.settings.trigger == "continuous"

    def put(self, origin: Origin, original: Frame, every_frame: bool) -> bool:
        """False if the frame served only a picture request or a model on probation."""
        route = self.lane.route
        if original.clock != self._clock.now:
            original = replace(original, clock=self._clock.now)
        requests = self._take_requests(original, route) if self._requests else []
        triggers = [each.request for each in requests if isinstance(each, Trigger)]
        for request in requests:
            if isinstance(request, TakePicture):
                self._send_picture(original, request)
        if route is None or not (self._is_due or triggers or self._refreshes):
            return False
        unpublished = route.settings.trigger == "command" and not triggers
        try:
            frame = arrange(original, route.settings)
            gated = route.settings.motion and not triggers
            self._resting = gated and self._skips(frame, route, every_frame)
        except Exception as error:
            self._broken = True
            self._refuse(triggers, self.errors.note(error))
            return not unpublished
        self._size, self._broken = frame.size, False
        if self._resting:
            return not unpublished
        job = Job(frame, route, original, origin, triggers, unpublished, every_frame)
        taken = self._dispatcher.offer(self.lane, job, extra=not (self._is_due or triggers))
        return taken and not unpublished

    def _skips(self, frame: Frame, route: Route, every_frame: bool) -> bool:
        moved = self._gate.moved(frame.image, frame.clock)
        fresh, self._gated_route = route is not self._gated_route, route
        if moved or fresh or route.slot.probation:
            return False
        if every_frame:
            # The answer hangs on earlier frames, and must not hang on this machine's speed.
            self._dispatcher.wait_idle([self.lane])
        with self.lane.delivering:
            if not (self._narrator and self._narrator.settled):
                return False
            if self.lane.idle:
                self._narrator.skipped(frame)
        self._skipped += 1
        return True

    def _deliver(self, outcome: Outcome) -> None:
        job, result = outcome.job, None
        if self._closed:
            self._abandon(job)
            return
        if outcome.decoded is not None and not job.unpublished:
            narrator = self._narrate(outcome.route)
            result = narrator.inferred(job.frame, job.origin, outcome.decoded, job.unhurried)
            self._meter.add(time.monotonic(), result.latency_ms)
        for request in job.triggers:
            self._context.send(Answer(request, outcome.error, result))

    def _abandon(self, job: Job) -> None:
        why = "has been stopped" if self._closed else "has no model running"
        self._refuse(job.triggers, f"camera {self.name} {why}")

    def _refuse(self, requests: list[int], error: str) -> None:
        for request in requests:
            self._context.send(Answer(request, error))

    def _narrate(self, route: Route) -> Narrator:
        self._narrator = self._narrator or Narrator(self.name, self._context, route)
        self._narrator.follow(route)
        return self._narrator

    def request(self, request: Trigger | TakePicture, source: CaptureStatus) -> None:
        arrived = request.arrived if isinstance(request, Trigger) else time.monotonic()
        with self._requesting:
            self._requests.append((arrived, request))
        self._refuse_hopeless(source, time.monotonic())

    def _take_requests(self, original: Frame, route: Route | None) -> list[Trigger | TakePicture]:
        """Those that this frame is new enough for."""
        with self._requesting:
            due = [
                request
                for at, request in self._requests
                if at <= original.captured and (route or isinstance(request, TakePicture))
            ]
            self._requests = [each for each in self._requests if each[1] not in due]
        return due

    def _send_picture(self, original: Frame, request: TakePicture) -> None:
        try:
            answer = Answer(request.request, jpeg=self._picture(original, request))
        except Exception as error:
            answer = Answer(request.request, self.errors.note(error))
        self._context.send(answer)

    def _picture(self, original: Frame, request: TakePicture) -> bytes:
        frame = arrange(original, self.settings, crop=request.view != "uncropped")
        latest = self._narrator.latest if self._narrator else None
        # Findings of an older frame are drawn only while they are being kept up to date.
        current = self.ready and self.settings.trigger == "continuous"
        drawn = request.view == "annotated" and current and latest and latest[0].size == frame.size
        decoded = latest[1] if latest and drawn else None
        return encode_view(frame, decoded, self.settings, request.max_width)

    def _refuse_hopeless(self, source: CaptureStatus, now: float) -> None:
        with self._requesting:
            judged = [(each, self._obstacle(*each, source, now)) for each in self._requests]
            self._requests = [each for each, obstacle in judged if not obstacle]
        for (_, request), obstacle in judged:
            if obstacle:
                self._context.send(Answer(request.request, f"camera {self.name} {obstacle}"))

    def _obstacle(
        self, arrived: float, request: Trigger | TakePicture, source: CaptureStatus, now: float
    ) -> str | None:
        if self._closed:
            return "has been stopped"
        if source.state == "failed":
            return f"has failed: {source.problem}"
        if source.state == "ended":
            return "has come to the end of its source"
        overdue = now - arrived > REQUEST_SECONDS
        if isinstance(request, Trigger) and not self.ready:
            if self.paused:
                return "is paused"
            if not self.awaits_model:
                return "has no model running"
            return "is still loading its model" if overdue else None
        return f"gave no frame within {REQUEST_SECONDS:g} s" if overdue else None

    def report(self, source: CaptureStatus, now: float) -> CameraState:
        """Also the camera's housekeeping, twice a second."""
        self._refuse_hopeless(source, now)
        state = self._state(source)
        with self.lane.delivering:
            if self.lane.idle and not self._closed:
                narrator = self._narrate(self.lane.route) if self.lane.route else self._narrator
                # A file that loops or a camera that reopens passes through "starting".
                if narrator and state != "starting":
                    reason = _END_REASONS.get(state, "no_model")
                    if state == "failed" and source.state != "failed":
                        reason = "internal_error"
                    narrator.set_available(state == "running", reason)
        if state != "running":
            self._gated_route = None
        return CameraState(
            state=state,
            fps=self._meter.rate(now),
            latency_ms=self._meter.median_ms,
            inferences=self._meter.count,
            skipped=self._skipped,
            size=self._size,
        )

    def _state(self, source: CaptureStatus) -> CameraPhase:
        if source.state == "ended":
            return "ended" if self.lane.idle else "running"
        if source.state == "failed":
            return "failed"
        if self.paused:
            return "paused"
        if self._broken and self.errors.problem:
            return "failed"
        return source.state if self.lane.route else "waiting"

    def close(self, reason: str) -> None:
        """For good: frames still under way give no result, event or summary."""
        with self.lane.delivering:
            self._closed = True
            if self._narrator:
                self._narrator.set_available(False, reason)
        self._refuse_hopeless(CaptureStatus("ended"), time.monotonic())
