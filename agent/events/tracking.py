"""Follows findings from frame to frame. Boxes here are fractions of the picture."""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from agent.events.durations import lasted
from agent.model.findings import Finding
from agent.video.frames import Size

MAX_TRACKS = 256
#: A candidate must be found in this share of its frames to be confirmed.
LEAST_HIT_SHARE = 0.6
#: Boxes that overlap this much are one object, even under two labels (a car and a truck).
SAME_OBJECT_OVERLAP = 0.6
#: A box that lies this far within another of its label may be a second find of that object.
NESTED_SHARE = 0.7
#: How far from its expected place an object is looked for, in its own sizes.
REACH = 1.0
REACH_PER_SECOND = 2.0
MOST_REACH = 2.5
#: An unseen object is expected to keep its speed for this long.
COAST_SECONDS = 0.6
#: A faint candidate has not moved, nor cleared the threshold by this share of its distance to 0
#: or 1. Furniture that scores so comes and goes all day, so it must be found for longer.
CLEAR_SHARE = 0.1
UNMOVED_OVERLAP = 0.7
FAINT_SECONDS = 10.0
_SPEED_SMOOTHING_SECONDS = 0.2


class Rect(NamedTuple):
    x: float
    y: float
    width: float
    height: float

    @classmethod
    def of(cls, finding: Finding, size: Size) -> "Rect":
        """`x` and `y` are the centre. A finding without a box stands for the whole picture."""
        left, top, right, bottom = finding.box or (0, 0, *size)
        return cls(
            (left + right) / 2 / size[0],
            (top + bottom) / 2 / size[1],
            max(right - left, 1) / size[0],
            max(bottom - top, 1) / size[1],
        )

    @property
    def area(self) -> float:
        return self.width * self.height

    def shared(self, other: "Rect") -> float:
        across = (self.width + other.width) / 2 - abs(self.x - other.x)
        down = (self.height + other.height) / 2 - abs(self.y - other.y)
        if across <= 0 or down <= 0:
            return 0.0
        return min(across, self.width, other.width) * min(down, self.height, other.height)

    def overlap(self, other: "Rect") -> float:
        shared = self.shared(other)
        return shared and shared / (self.area + other.area - shared)


class _SortedRects:
    """One frame's boxes from left to right, so that a track need not meet every one."""

    def __init__(self, rects: list[Rect]) -> None:
        self._numbered = sorted(enumerate(rects), key=lambda pair: pair[1].x)
        self._xs = [rect.x for _, rect in self._numbered]
        self._widest = max((rect.width for rect in rects), default=0.0)

    def near(self, last: Rect, expected: Rect, reach: float) -> Iterator[tuple[int, Rect]]:
        """At least those within `reach` of either place, with their indices."""
        across = reach * (last.width + self._widest) / 2 + abs(expected.x - last.x)
        first, end = bisect_left(self._xs, last.x - across), bisect_right(self._xs, last.x + across)
        drift = abs(expected.y - last.y)
        for index, rect in self._numbered[first:end]:
            if abs(rect.y - last.y) <= reach * (last.height + rect.height) / 2 + drift:
                yield index, rect


class Track:
    def __init__(self, finding: Finding, rect: Rect, clock: float, index: int) -> None:
        #: Given at confirmation, after which the label is fixed too.
        self.id: int | None = None
        self.label = finding.label
        self.finding = finding
        #: Where `finding` stood among those of its frame.
        self.index = index
        self.rect = rect
        self.first_seen = self.last_seen = self.last_named = clock
        self.hits = self.frames = 1
        #: Inferences in a row that have not found it.
        self.misses = 0
        self.faint = True
        #: Seconds between inferences that both found it. Time that the gate skipped is left out.
        self.found_for = 0.0
        self._first_rect = rect
        self._speed = (0.0, 0.0)
        self._votes = {finding.label: finding.score}

    def expected(self, clock: float) -> Rect:
        elapsed = min(clock - self.last_seen, COAST_SECONDS)
        x, y, width, height = self.rect
        return Rect(x + self._speed[0] * elapsed, y + self._speed[1] * elapsed, width, height)

    def see(self, finding: Finding, rect: Rect, clock: float, index: int) -> None:
        if (elapsed := clock - self.last_seen) > 0:
            weight = 1.0 if self.hits == 1 else elapsed / (elapsed + _SPEED_SMOOTHING_SECONDS)
            self.found_for += 0 if self.misses else elapsed
            across, down = self._speed
            self._speed = (
                across + weight * ((rect.x - self.rect.x) / elapsed - across),
                down + weight * ((rect.y - self.rect.y) / elapsed - down),
            )
        if self.id is None:
            self._votes[finding.label] = self._votes.get(finding.label, 0.0) + finding.score
            self.label = max(self._votes, key=self._votes.__getitem__)
        if self.id is None or finding.label == self.label:
            self.last_named = clock
        self.finding, self.index, self.rect, self.last_seen = finding, index, rect, clock
        self.hits, self.frames, self.misses = self.hits + 1, self.frames + 1, 0

    def weigh(self, threshold: float) -> None:
        clear = self.finding.score >= threshold + CLEAR_SHARE * min(threshold, 1 - threshold)
        if clear or self.rect.overlap(self._first_rect) < UNMOVED_OVERLAP:
            self.faint = False

    def miss(self) -> None:
        self.frames += 1
        self.misses += 1

    def stay(self, clock: float) -> None:
        """Nothing in the picture has moved, so what was there still is."""
        if not self.misses:
            self.last_named += clock - self.last_seen
            self.last_seen, self._speed = clock, (0.0, 0.0)


class Tracker:
    def __init__(self, next_id: Callable[[], int], *, one_per_label: bool = False) -> None:
        self.tracks: list[Track] = []
        self._next_id = next_id
        self._one_per_label = one_per_label

    def update(
        self,
        findings: Sequence[Finding],
        size: Size,
        clock: float,
        confirm: float,
        hold: float,
        threshold: float,
    ) -> tuple[list[Track], list[Track]]:
        """Returns the tracks confirmed by this frame, and all that it ended."""
        findings = findings[:MAX_TRACKS]
        rects = [Rect.of(finding, size) for finding in findings]
        matches = self._match(findings, rects, clock)
        for index, track in matches.items():
            track.see(findings[index], rects[index], clock, index)
        seen = set(matches.values())
        for track in self.tracks:
            if track not in seen:
                track.miss()
        ended = [track for track in self.tracks if _is_over(track, clock, confirm, hold)]
        for track in ended:
            self.tracks.remove(track)
        for index, (finding, rect) in enumerate(zip(findings, rects, strict=True)):
            if index in matches and matches[index] not in ended:
                continue
            if len(self.tracks) < MAX_TRACKS and not self._is_second_name(finding, rect):
                self.tracks.append(Track(finding, rect, clock, index))
        confirmed = []
        for track in self.tracks:
            if track.id is None:
                track.weigh(threshold)
                if self._is_due(track, clock, confirm, hold):
                    track.id = self._next_id()
                    confirmed.append(track)
        return confirmed, ended

    def ids(self) -> dict[int, int]:
        """The confirmed track of each of the latest frame's findings that has one, by index."""
        seen = (track for track in self.tracks if not track.misses)
        return {track.index: track.id for track in seen if track.id is not None}

    def counts(self) -> Counter[str]:
        return Counter(track.label for track in self.tracks if track.id is not None)

    def _match(
        self, findings: Sequence[Finding], rects: list[Rect], clock: float
    ) -> dict[int, Track]:
        """Best pair first. Confirmed tracks choose before candidates, which may be their echoes."""
        pairs, by_x = [], _SortedRects(rects)
        for number, track in enumerate(self.tracks):
            expected = track.expected(clock)
            reach = min(REACH + REACH_PER_SECOND * (clock - track.last_seen), MOST_REACH)
            if self._one_per_label:
                reach = math.inf
            for index, rect in by_x.near(track.rect, expected, reach):
                overlap = expected.overlap(rect)
                if findings[index].label != track.label:
                    if overlap >= SAME_OBJECT_OVERLAP and not self._one_per_label:
                        pairs.append((1, overlap, -number, -index))
                    continue
                distance = min(_distance(expected, rect), _distance(track.rect, rect))
                if overlap or distance <= reach:
                    rank = (2 if track.id is None else 3) if overlap else 0
                    pairs.append((rank, overlap - 0.1 * distance, -number, -index))
        matches: dict[int, Track] = {}
        taken = set()
        for _, _, number, index in sorted(pairs, reverse=True):
            if number not in taken and -index not in matches:
                taken.add(number)
                matches[-index] = self.tracks[-number]
        return matches

    def _is_second_name(self, finding: Finding, rect: Rect) -> bool:
        """Whether the model has given an object that it already found a further label."""
        return not self._one_per_label and any(
            not track.misses
            and track.label != finding.label
            and track.rect.overlap(rect) >= (1 + SAME_OBJECT_OVERLAP) / 2
            for track in self.tracks
        )

    def _is_due(self, track: Track, clock: float, confirm: float, hold: float) -> bool:
        if track.misses or track.hits < LEAST_HIT_SHARE * track.frames:
            return False
        if track.faint and confirm > 0:
            return lasted(0, track.found_for, max(confirm, FAINT_SECONDS))
        # A box within a box is mostly a passing second find, but may be a child before an adult.
        nested = confirm > 0 and any(
            other.id is not None
            and other.label == track.label
            and other.rect.shared(track.rect)
            >= NESTED_SHARE * min(other.rect.area, track.rect.area)
            for other in self.tracks
        )
        return lasted(track.first_seen, clock, confirm + hold if nested else confirm)


def _is_over(track: Track, clock: float, confirm: float, hold: float) -> bool:
    if track.id is None:
        if track.faint and track.misses and lasted(track.first_seen, clock, confirm):
            return True
        return track.misses > 1 and lasted(track.last_seen, clock, confirm)
    if not track.misses:
        # Under another label for so long, it was misnamed, or something else took its place.
        return track.last_named < clock and lasted(track.last_named, clock, hold)
    # However low the rate, one missed detection is not a departure.
    return (track.misses > 1 or hold == 0) and lasted(track.last_seen, clock, hold)


def _distance(one: Rect, other: Rect) -> float:
    """In units of the boxes' mean size."""
    return 2 * math.hypot(
        (one.x - other.x) / (one.width + other.width),
        (one.y - other.y) / (one.height + other.height),
    )
