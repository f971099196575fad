"""Turns one camera's findings, in frame order, into results, events and summaries."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from agent.events.happenings import Happening
from agent.events.pictures import Pictures
from agent.events.scene import Scene, SceneView
from agent.messages.payloads import Event, ModelRef, Result, Summary, timestamp
from agent.messages.worker import FromWorker, Observed, Origin, Position
from agent.model.decoded import Decoded
from agent.video.frames import Frame
from agent.worker.dispatch import Route


@dataclass(frozen=True)
class Context:
    """What all of a worker's cameras share."""

    device: str
    boot: str
    #: The monotonic time at which the daemon started.
    started: float
    state_dir: Path
    track_ids: Iterator[int]
    send: Callable[[FromWorker], None]


class Narrator:
    """One thread at a time may call it."""

    def __init__(self, camera: str, context: Context, route: Route) -> None:
        self._camera = camera
        self._context = context
        self._route = route
        self._scene = self._new_scene()
        self.pictures = Pictures(camera, route.settings, context.state_dir)
        self._summarised: tuple[bool, SceneView] | None = None
        self._published = _outline(self._scene.view())
        self._origin: Origin | None = None
        #: The latest inference.
        self.latest: tuple[Frame, Decoded] | None = None

    @property
    def settled(self) -> bool:
        return self._scene.settled

    def follow(self, route: Route) -> None:
        """Take on new settings or a new model. Tracks live on unless the labels change."""
        before = self._route
        if route is before:
            return
        new_subject = _subject(route) != _subject(before)
        if new_subject:
            new_model = route.model.spec.sha256 != before.model.spec.sha256
            self._tell_now(self._scene.close("model_changed" if new_model else "reconfigured"))
        self._route = route
        if new_subject:
            self._scene = self._new_scene()
        elif route.settings != before.settings:
            self._tell_now(self._scene.configure(route.settings))
        if route.settings != before.settings:
            self.pictures = Pictures(self._camera, route.settings, self._context.state_dir)

    def inferred(self, frame: Frame, origin: Origin, decoded: Decoded, unhurried: bool) -> Result:
        # A camera that shares another's source has no setting that tells of the change.
        if self._origin and self._origin.source != origin.source:
            self._tell_now(self._scene.close("reconfigured"))
        self._origin, self.latest = origin, (frame, decoded)
        threshold = self._route.model.spec.threshold.value
        happenings = self._scene.observe(decoded.findings, frame.size, frame.clock, threshold)
        header = self._header(frame)
        result = Result(**header, results=decoded.findings)
        events = [Event(**header, **happening) for happening in happenings]
        view, publish = self._scene.view(), self._route.settings.publish
        wanted = publish == "all" or (publish == "changes" and _outline(view) != self._published)
        if not wanted:
            result.seq = None
        elif publish == "changes":
            self._published = _outline(view)
        observed = Observed(
            camera=self._camera,
            result=result if wanted else None,
            snapshot=self.pictures.attach(frame, decoded, events),
            events=events,
            summary=self._summary(True, view, header["time"]),
            unhurried=unhurried,
            position=None if origin.live else Position(origin, frame.index + 1),
        )
        if observed.result or observed.events or observed.summary or observed.position:
            self._context.send(observed)
        return result

    def skipped(self, frame: Frame) -> None:
        """The motion gate found nothing new in this frame."""
        self._scene.still(frame.clock)

    def set_available(self, available: bool, reason: str = "") -> None:
        """Without frames nothing is known to be present, so open tracks end."""
        was_available = self._summarised is not None and self._summarised[0]
        if was_available and not available:
            self._tell_now(self._scene.close(reason))
        if summary := self._summary(available, self._scene.view(), timestamp(time.time())):
            self._context.send(Observed(camera=self._camera, summary=summary))

    def _new_scene(self) -> Scene:
        task, labels = _subject(self._route)[:2]
        return Scene(self._route.settings, task, labels, self._context.track_ids)

    def _tell_now(self, happenings: list[Happening]) -> None:
        if happenings and self.latest:
            now = replace(self.latest[0], time=time.time(), captured=time.monotonic())
            header = self._header(now)
            events = [Event(**header, **happening) for happening in happenings]
            self._context.send(Observed(camera=self._camera, events=events))

    def _summary(self, available: bool, view: SceneView, when: str) -> Summary | None:
        if (available, view) == self._summarised:
            return None
        self._summarised = available, view
        return Summary(
            available=available,
            time=when,
            label=view.label,
            counts=view.counts,
            zones=view.zones,
            lines=view.lines,
        )

    def _header(self, frame: Frame) -> dict[str, Any]:
        context, route = self._context, self._route
        return {
            "device": context.device,
            "camera": self._camera,
            "boot": context.boot,
            "frame": frame.index,
            "time": timestamp(frame.time),
            "uptime_ms": round((frame.captured - context.started) * 1000),
            "latency_ms": round((time.monotonic() - frame.captured) * 1000, 1),
            "config_version": route.config_version,
            "model": ModelRef(route.slot.name, route.model.spec.sha256),
            "task": route.model.spec.task,
            "size": frame.size,
        }


def _subject(route: Route) -> tuple[str, tuple[str, ...], object]:
    """What a scene is about; tracks mean nothing across a change of it."""
    spec, settings = route.model.spec, route.settings
    return spec.task, spec.reportable_labels, (settings.crop, settings.rotate, settings.flip)


def _outline(view: SceneView) -> object:
    return view.label, {label: count for label, count in view.counts.items() if count}
