"""Which frames become snapshots and saved pictures, and what they look like."""

import math
import re
from collections.abc import Iterable
from pathlib import Path

import cv2

from agent.config.camera import CameraSettings, SaveSettings, SnapshotSettings
from agent.events.durations import lasted
from agent.events.picture_store import store_for
from agent.messages.payloads import Event, timestamp
from agent.model.findings import Findings
from agent.support.saved_names import label_in_name
from agent.video.frames import Frame, shrink

#: A file read at full speed waits this long for the disk. A live camera never does.
SAVE_PATIENCE_SECONDS = 2.0


class PictureTaker:
    def __init__(self, camera_name: str, settings: CameraSettings, state_dir: Path) -> None:
        self._settings = settings
        self._snapshot = SnapshotSettings() if settings.snapshot is True else settings.snapshot
        self._save = SaveSettings() if settings.save is True else settings.save
        self._sent_at = self._saved_at = -math.inf
        if self._save:
            folder = Path(self._save.folder or state_dir / "pictures")
            self._store = store_for(folder / camera_name)

    @property
    def problem(self) -> str | None:
        return self._store.problem if self._save else None

    def attach(self, frame: Frame, decoded: Findings, events: list[Event]) -> bytes | None:
        """Names this frame's pictures in its events. Returns the snapshot to send, if any."""
        if self._save:
            self._keep(self._save, frame, decoded, events)
        rules = self._snapshot
        if not (rules and events):
            return None
        chosen = [
            event
            for event in events
            if event.type in rules.events
            and (not rules.labels or _among(event.label, rules.labels))
        ]
        if not chosen or not lasted(self._sent_at, frame.clock, rules.interval):
            return None
        self._sent_at = frame.clock
        name = _file_name(frame, chosen[0].type, chosen[0].label)
        for event in chosen:
            event.snapshot = name
        drawn = decoded if rules.annotate else None
        return encode_view(frame, drawn, self._settings, rules.max_width, rules.quality)

    def _keep(
        self, rules: SaveSettings, frame: Frame, decoded: Findings, events: list[Event]
    ) -> None:
        if event := next((event for event in events if event.type in rules.chosen_events), None):
            name = _file_name(frame, event.type, event.label)
        elif lasted(self._saved_at, frame.clock, rules.interval) and (why := _why(rules, decoded)):
            name, self._saved_at = _file_name(frame, *why), frame.clock
        else:
            return
        drawn = decoded if rules.annotate else None
        if self._store.save(
            name,
            lambda: encode_view(frame, drawn, self._settings, None, rules.quality),
            cap=int(rules.max_mb * 1_000_000),
            patience=0 if self._settings.realtime else SAVE_PATIENCE_SECONDS,
        ):
            for event in events:
                event.saved = f"{self._store.folder.name}/{name}"


def encode_view(
    frame: Frame,
    decoded: Findings | None,
    settings: CameraSettings,
    max_width: int | None = None,
    quality: int | None = None,
) -> bytes:
    """A JPEG of the frame; with `decoded`, also of its findings, zones and lines."""
    width = min(frame.size[0], max_width or frame.size[0])
    # Twice the size lets `shrink` average the pixels, where scaling at once would skip some.
    image = frame.region((0, 0, *frame.size), (width * (2 if frame.packet else 1), 1))
    image = shrink(image, (width, max(round(frame.size[1] * width / frame.size[0]), 1)))
    if decoded is not None:
        from agent.events.drawing import annotate, with_places

        if settings.zones or settings.lines:
            image = with_places(image, settings)
        image = annotate(image, decoded, frame.size)
    if quality is None:
        rules = settings.snapshot
        quality = (rules if isinstance(rules, SnapshotSettings) else SnapshotSettings()).quality
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def _why(rules: SaveSettings, decoded: Findings) -> tuple[str, str] | None:
    for rank, finding in enumerate(decoded if rules.labels else ()):
        # A classifier's runners-up are not in the picture.
        if (finding.box or rank == 0) and _among(finding.label, rules.labels):
            return "seen", finding.label
    best = decoded.best
    if rules.unsure and best and rules.unsure[0] <= best.score <= rules.unsure[1]:
        return "unsure", best.label
    return None


def _among(label: str | None, wanted: Iterable[str]) -> bool:
    return label is not None and label.casefold() in (name.strip().casefold() for name in wanted)


def _file_name(frame: Frame, reason: str, label: str | None) -> str:
    """Sorts by time."""
    words = label_in_name(label)
    return f"{re.sub('[-:]', '', timestamp(frame.time))}_{frame.index}_{reason}_{words}.jpg"
