"""Turns one camera's findings into events and a summary."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from agent.analysis.areas import Area, anchor_of
from agent.config.camera import CameraSettings, Point, line_directions
from agent.config.rules import folded, thresholds_of
from agent.events.durations import lasted
from agent.events.event_fields import EventFields
from agent.events.heads import Heads
from agent.events.tracking import Track, Tracker
from agent.events.zones import Crossing, Stay
from agent.model.findings import Finding, Findings
from agent.model.tasks import Task
from agent.video.frames import Size

#: A model with more labels than this gets zeros only for those most recently present.
MAX_ZERO_LABELS = 100
MAX_RECENT_LABELS = 20


class SceneView(NamedTuple):
    label: str | None
    counts: dict[str, int]
    zones: dict[str, dict[str, int]]
    lines: dict[str, dict[str, int]]
    #: By line, label and direction.
    line_labels: dict[str, dict[str, dict[str, int]]]
    heads: dict[str, str | None] | None = None
    values: dict[str, float] | None = None


class _Zone(NamedTuple):
    area: Area
    labels: frozenset[str]
    loiter: float | None


class _Line(NamedTuple):
    points: tuple[Point, Point]
    labels: frozenset[str]


@dataclass
class _Places:
    stays: dict[str, Stay] = field(default_factory=dict)
    crossings: dict[str, Crossing] = field(default_factory=dict)
    #: The direction in which each line was crossed, held back until the track is confirmed.
    crossed: dict[str, str] = field(default_factory=dict)


class Scene:
    def __init__(
        self, settings: CameraSettings, task: Task, labels: Iterable[str], track_ids: Iterator[int]
    ) -> None:
        behaviour = Task(task).behaviour
        self._heads = None if behaviour.tracked else Heads()
        self._tracker = Tracker(track_ids.__next__, one_per_label=behaviour.by_pixel)
        self._places: dict[Track, _Places] = {}
        #: By line, then label and direction.
        self._line_counts: defaultdict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
        zeros = dict.fromkeys(labels, 0)
        self._zeros = zeros if len(zeros) <= MAX_ZERO_LABELS else {}
        self._recent: dict[str, int] = {}
        self._view: SceneView | None = None
        self._adopt(settings)

    def _adopt(self, settings: CameraSettings) -> None:
        self._settings = settings
        self._zones = {
            name: _Zone(Area(zone.points), _folded(zone.labels), zone.loiter)
            for name, zone in settings.zone_rules.items()
        }
        self._lines = {
            name: _Line(line.points, _folded(line.labels))
            for name, line in settings.line_rules.items()
        }
        self._tracker.confirm_faint = settings.confirm_faint
        self._tracker.thresholds = thresholds_of(settings.filters)

    @property
    def tracks(self) -> list[Track]:
        """The live ones, confirmed or not."""
        return self._tracker.tracks

    def followed(self) -> dict[int, Track]:
        """The track of each of the latest findings that has one, confirmed or not, by index."""
        return {track.index: track for track in self.tracks if not track.misses}

    @property
    def settled(self) -> bool:
        """False while something awaits `confirm` or `hold`, which takes further inferences."""
        if self._heads:
            return self._heads.settled
        return all(
            track.id is not None
            and not track.misses
            and track.last_named >= track.last_seen
            and all(self._is_steady(zone, stay) for zone, stay in where.stays.items())
            for track, where in self._places.items()
            if track.id is not None or not track.faint
        )

    def _is_steady(self, zone: str, stay: Stay) -> bool:
        return stay.entered and not stay.outside and not self._starts_loitering(zone, stay)

    def _starts_loitering(self, zone: str, stay: Stay) -> bool:
        loiter = self._zones[zone].loiter
        return (
            loiter is not None
            and not stay.loitered
            and lasted(stay.since, stay.last_inside, loiter)
        )

    def observe(
        self,
        findings: Sequence[Finding],
        size: Size,
        clock: float,
        threshold: float = 0.0,
        weak: Sequence[Finding] = (),
    ) -> list[EventFields]:
        settings = self._settings
        sparse = settings.trigger == "command"
        confirm, hold = (0.0, 0.0) if sparse else (settings.confirm, settings.hold)
        if self._heads:
            before = self._heads.labels, self._heads.values
            changes = self._heads.observe(findings, clock, confirm, hold)
            if before != (self._heads.labels, self._heads.values):
                self._view = None
            return changes
        confirmed, ended = self._tracker.update(
            findings, size, clock, confirm, hold, threshold, weak
        )
        events = [event for track in ended for event in self._end(track)]
        for track in self._tracker.tracks:
            if track not in self._places:
                self._places[track] = _Places()
            if track in confirmed:
                events.append(_about(track, "appeared"))
            if track.located:
                events += self._cross_lines(track)
            events += self._visit_zones(track, clock, confirm, hold)
        return self._note(events)

    def with_tracks(self, found: Findings) -> Findings:
        """The findings that were observed last, each with its track if that is confirmed."""
        if not (ids := self._tracker.ids()):
            return found
        items = list(found.items)
        for index, track in ids.items():
            items[index] = replace(items[index], track=track)
        return replace(found, items=tuple(items))

    def still(self, clock: float) -> None:
        """A frame that the motion gate skipped: whatever was there still is."""
        self._tracker.stay(clock)
        for track, where in self._places.items():
            for stay in where.stays.values():
                if not stay.outside:
                    stay.last_inside = track.last_seen

    def close(self, reason: str) -> list[EventFields]:
        """End every track. Line counts stay, and observing may go on afterwards."""
        tracks, self._tracker.tracks, self._view = self._tracker.tracks, [], None
        if self._heads:
            self._heads.interrupt()
        return [event for track in tracks for event in self._end(track, reason)]

    def configure(self, settings: CameraSettings) -> list[EventFields]:
        old, old_lines, self._view = self._settings, self._lines, None
        self._adopt(settings)
        # After another crop, the same fractions are another place.
        events = self.close("reconfigured") if _framing(old) != _framing(settings) else []
        points = settings.zone_points
        moved = {name for name, before in old.zone_points.items() if before != points.get(name)}
        lines = [name for name, before in old_lines.items() if before != self._lines.get(name)]
        for track, where in self._places.items():
            for zone in list(where.stays):
                if zone in moved or not _admits(self._zones[zone], track.label):
                    events += self._leave(track, zone, "reconfigured")
            for line in lines:
                where.crossings.pop(line, None)
                where.crossed.pop(line, None)
        for line in lines:
            self._line_counts.pop(line, None)
        return events

    def view(self) -> SceneView:
        """The same object until something happens. Not to be altered."""
        if self._view is None:
            self._view = self._build_view()
        return self._view

    def _note(self, events: list[EventFields]) -> list[EventFields]:
        if events:
            self._view = None
        return events

    def _build_view(self) -> SceneView:
        present = [track for track in self._tracker.tracks if track.id is not None]
        if self._heads:
            tops = self._heads.labels.values()
            label = next(iter(tops), None)
            counts = {name: 1 for name in tops if name is not None}
        else:
            # The oldest, not the best scoring: it changes only when something comes or goes.
            label = present[0].label if present else None
            counts = self._tracker.counts()
        for name in sorted(counts.keys() - self._zeros.keys()):
            self._recent.pop(name, None)
            self._recent[name] = 0
        self._recent = dict.fromkeys(list(self._recent)[-MAX_RECENT_LABELS:], 0)
        zeros = {**self._zeros, **self._recent}
        if self._heads:
            heads = {head: top for head, top in self._heads.labels.items() if head is not None}
            return SceneView(label, {**zeros, **counts}, {}, {}, {}, heads, self._heads.values)
        zones = {
            name: {label: 0 for label in zeros if _admits(zone, label)}
            for name, zone in self._zones.items()
        }
        for track in present:
            for zone, stay in self._places[track].stays.items():
                zones[zone][track.label] = zones[zone].get(track.label, 0) + stay.entered
        lines, line_labels = {}, {}
        for name, line in self._lines.items():
            ways, crossings = line_directions(line.points), self._line_counts[name]
            lines[name] = {way: self._line_total(name, way) for way in ways}
            line_labels[name] = {
                crosser: {way: crossings[crosser, way] for way in ways} for crosser, _ in crossings
            }
        return SceneView(label, {**zeros, **counts}, zones, lines, line_labels)

    def _line_total(self, line: str, direction: str) -> int:
        return sum(count for (_, way), count in self._line_counts[line].items() if way == direction)

    def _cross_lines(self, track: Track) -> Iterator[EventFields]:
        where, point = self._places[track], anchor_of(track.steadied, self._settings.anchor)
        for name, line in self._lines.items():
            if name not in where.crossings:
                where.crossings[name] = Crossing(line.points)
            direction = where.crossings[name].move(point, track.steadied)
            # A candidate that crosses and comes back has crossed nothing.
            if direction and where.crossed.pop(name, direction) == direction:
                where.crossed[name] = direction
            if track.id is None:
                continue
            if (direction := where.crossed.pop(name, None)) and _admits(line, track.label):
                self._line_counts[name][track.label, direction] += 1
                crossed = _about(track, "crossed")
                crossed["line"], crossed["direction"] = name, direction
                crossed["count"] = self._line_total(name, direction)
                crossed["label_count"] = self._line_counts[name][track.label, direction]
                yield crossed

    def _visit_zones(
        self, track: Track, clock: float, confirm: float, hold: float
    ) -> Iterator[EventFields]:
        stays, point = self._places[track].stays, anchor_of(track.rect, self._settings.anchor)
        for name, zone in self._zones.items():
            if not track.misses and _admits(zone, track.label) and zone.area.contains(point):
                stay = stays.setdefault(name, Stay(clock, clock))
                stay.last_inside, stay.outside = clock, False
                if not stay.entered and track.id is not None and lasted(stay.since, clock, confirm):
                    stay.entered = True
                    entered = _about(track, "entered")
                    entered["zone"] = name
                    yield entered
                if stay.entered and self._starts_loitering(name, stay):
                    stay.loitered = True
                    loitering = _about(track, "loitering", clock - stay.since)
                    loitering["zone"] = name
                    yield loitering
            elif name in stays:
                stays[name].outside |= not track.misses
                if stays[name].is_over(clock, hold):
                    yield from self._leave(track, name)

    def _leave(self, track: Track, zone: str, reason: str | None = None) -> Iterator[EventFields]:
        stay = self._places[track].stays.pop(zone, None)
        if stay and stay.entered:
            left = _about(track, "left", stay.last_inside - stay.since, reason)
            left["zone"] = zone
            yield left

    def _end(self, track: Track, reason: str | None = None) -> Iterator[EventFields]:
        for zone in list(self._places[track].stays):
            yield from self._leave(track, zone, reason)
        del self._places[track]
        if track.id is not None:
            yield _about(track, "gone", track.last_seen - track.first_seen, reason)


def _about(
    track: Track, kind: str, duration: float | None = None, reason: str | None = None
) -> EventFields:
    assert track.id is not None
    event = EventFields(type=kind, label=track.label, track=track.id, score=track.finding.score)
    if track.finding.box:
        event["box"] = track.finding.box
    if duration is not None:
        event["duration"] = round(duration, 3)
    if reason:
        event["reason"] = reason
    return event


def _folded(labels: Iterable[str]) -> frozenset[str]:
    return frozenset(map(folded, labels))


def _admits(place: _Zone | _Line, label: str) -> bool:
    return not place.labels or folded(label) in place.labels


def _framing(settings: CameraSettings) -> tuple[object, ...]:
    return settings.source, settings.rotate, settings.flip, settings.crop, settings.anchor
