"""Keeps the worker's sources and cameras in step with the settings."""

from collections.abc import Callable, Iterator

import msgspec

from agent.config.camera import CameraSettings
from agent.config.settings import Settings
from agent.events.picture_store import flush_stores
from agent.messages.worker import Answer, Configure, FromWorker, Heartbeat, TakePicture, Trigger
from agent.video.sources.opening import is_live
from agent.worker.camera import Camera
from agent.worker.dispatch import Dispatcher, Route
from agent.worker.feed import Feed
from agent.worker.narrator import Context
from agent.worker.slot import Slot

#: At a stop or a file's end, how long frames under way get to finish.
DRAIN_SECONDS = 3.0


class Pipeline:
    """Its dictionaries are replaced, never changed, so any thread may read them."""

    def __init__(
        self,
        first: Configure,
        track_ids: Iterator[int],
        send: Callable[[FromWorker], None],
        on_change: Callable[[], None],
    ) -> None:
        settings = first.settings
        self._context = Context(
            settings.device_id, first.boot, first.started, settings.state_path, track_ids, send
        )
        self._on_change = on_change
        self._dispatcher = Dispatcher()
        self._cameras: dict[str, Camera] = {}
        self._feeds: dict[str, Feed] = {}
        self._paused = first.paused
        self._config_version = first.config_version
        start_frames = {
            name: position.next_frame
            for name, position in first.positions.items()
            if name in settings.cameras and settings.cameras[name].source == position.origin.source
        }
        self._lay_out(settings, start_frames)
        for name, feed in self._feeds.items():
            feed.is_over = name in first.ended and name in start_frames and not feed.settings.loop

    def open_live_sources(self) -> None:
        for feed in self._feeds.values():
            if is_live(feed.settings):
                feed.start_when_useful()

    def configure(self, plan: Configure, slots: dict[str, Slot]) -> None:
        self._lay_out(plan.settings, {})
        self._config_version = plan.config_version
        self._dispatcher.reroute(
            {camera.lane: _route(camera, plan, slots) for camera in self._cameras.values()}
        )
        for camera in self._cameras.values():
            camera.awaits_model = False
        for feed in self._feeds.values():
            feed.start_when_useful()

    def _lay_out(self, settings: Settings, start_frames: dict[str, int]) -> None:
        cameras = {
            name: self._cameras.get(name) or Camera(name, each, self._context, self._dispatcher)
            for name, each in settings.cameras.items()
        }
        feeds = {}
        for name, camera in cameras.items():
            camera.settings, camera.paused = settings.cameras[name], name in self._paused
            if camera.settings.shares is None:
                sharers = [other for other, each in settings.cameras.items() if each.shares == name]
                takers = [name, *sharers]
                wanted = _source_settings([settings.cameras[taker] for taker in takers])
                feeds[name] = self._feed(name, wanted, start_frames.get(name, 0))
                feeds[name].cameras = [cameras[taker] for taker in takers]
        for name, feed in self._feeds.items():
            if feeds.get(name) is not feed:
                feed.stop(wait=True)
        for name in self._cameras.keys() - cameras.keys():
            self._cameras[name].close("stopped")
        self._cameras, self._feeds = cameras, feeds

    def _feed(self, name: str, settings: CameraSettings, start_frame: int) -> Feed:
        feed = self._feeds.get(name)
        if feed and feed.settings.capture_key == settings.capture_key:
            return feed
        return Feed(name, settings, start_frame, self._source_ended)

    def _source_ended(self) -> None:
        lanes = [c.lane for feed in self._feeds.values() if feed.is_over for c in feed.cameras]
        self._dispatcher.wait_idle(lanes, DRAIN_SECONDS)
        self._on_change()

    def pause(self, paused: list[str]) -> None:
        self._paused = paused
        for name, camera in self._cameras.items():
            camera.paused = name in paused

    def request(self, request: Trigger | TakePicture) -> None:
        for feed in self._feeds.values():
            for camera in feed.cameras:
                if camera.name == request.camera:
                    camera.request(request, feed.status())
                    return
        known = ", ".join(self._cameras)
        self._context.send(
            Answer(request.request, f"camera: expected one of {known}, found {request.camera!r}")
        )

    def report(self, heartbeat: Heartbeat, now: float) -> None:
        heartbeat.config_version = self._config_version
        for name, feed in self._feeds.items():
            status = feed.status()
            if status.problem:
                heartbeat.problems[f"camera {name}"] = status.problem
            if status.stuck and not heartbeat.stuck:
                heartbeat.stuck = f"camera {name} is stuck inside its driver"
            for camera in feed.cameras:
                heartbeat.cameras[camera.name] = camera.report(status, now)
                if problem := camera.errors.problem or feed.errors.problem:
                    heartbeat.problems[f"processing {camera.name}"] = problem
                if problem := camera.picture_problem:
                    heartbeat.problems[f"pictures {camera.name}"] = problem
                if (route := camera.lane.route) and route.slot.probation:
                    heartbeat.probations[route.slot.name] = route.slot.probation.report()

    def stop(self) -> None:
        for feed in self._feeds.values():
            feed.stop()
        cameras = self._cameras.values()
        self._dispatcher.wait_idle([camera.lane for camera in cameras], DRAIN_SECONDS)
        for camera in cameras:
            camera.close("stopped")
        flush_stores()


def _source_settings(takers: list[CameraSettings]) -> CameraSettings:
    """The first taker owns the source. With only commands to serve, a file plays in real time."""
    on_command = all(taker.trigger == "command" for taker in takers)
    return msgspec.structs.replace(takers[0], realtime=takers[0].realtime or on_command)


def _route(camera: Camera, plan: Configure, slots: dict[str, Slot]) -> Route | None:
    slot = slots.get(plan.settings.model_of(camera.name) or "")
    if slot is None or slot.model is None:
        return None
    return Route(camera.settings, slot, slot.model, plan.config_version)
