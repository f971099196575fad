"""Follows findings from frame to frame. Boxes here are fractions of the picture."""

import heapq
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from agent.analysis.rects import Rect, SortedRects
from agent.config.rules import folded
from agent.events.assignment import assign
from agent.events.durations import lasted
from agent.events.movement import Movement
from agent.model.findings import Finding
from agent.video.frames import Size

MAX_TRACKS = 256
#: A track is offered only its likeliest findings, which bounds the work in a crowd.
MAX_CHOICES = 6
#: A candidate must be found in this share of its frames to be confirmed.
LEAST_HIT_SHARE = 0.6
#: Boxes that overlap this much are one object, even under two labels (a car and a truck).
SAME_OBJECT_OVERLAP = 0.6
#: A box that lies this far within another of its label may be a second find of that object.
NESTED_SHARE = 0.7
#: It surely is, if it lies this far within and is nearly as wide: an upper or lower part.
PART_SHARE = 0.85
PART_WIDTH = 0.7
#: How far from its expected place an object is looked for, in its own sizes.
REACH = 1.0
REACH_PER_SECOND = 2.0
MOST_REACH = 2.5
#: A box that would be a greater surprise than this is some other object's.
MOST_SURPRISE = 14.0
#: Added to a pair's surprise, when rivals are weighed: for a candidate, which may be the echo of
#: a confirmed track; for another label; and for a box that may be a second find.
CANDIDATE_COST = 2.0
OTHER_LABEL_COST = 4.0
SECOND_FIND_COST = 2.0
UNPAIRED_COST = MOST_SURPRISE + CANDIDATE_COST + SECOND_FIND_COST
#: A finding below the threshold must overlap a track's expected box this much to be its.
WEAK_OVERLAP = 0.4
#: An object is still once its box has overlapped one place by UNMOVED_OVERLAP for this long.
STILL_SECONDS = 1.0
UNMOVED_OVERLAP = 0.7
#: Its box may stray so far, and it may set off with this acceleration, in sizes and seconds.
STILL_REACH = 0.45
MOST_ACCELERATION = 6.0
#: A faint candidate has not moved, nor cleared the threshold by this share of its distance to 0
#: or 1. Furniture that scores so comes and goes all day, so it must be found for longer.
CLEAR_SHARE = 0.1
FAINT_SECONDS = 10.0


class Track:
    def __init__(self, finding: Finding, rect: Rect, clock: float, index: int) -> None:
        #: Given at confirmation, after which the label is fixed too.
        self.id: int | None = None
        self.label = finding.label
        self.finding = finding
        #: Where `finding` stood among those of its frame.
        self.index = index
        self.movement = Movement(rect, clock)
        #: The box in which it was last located, as found and as steadied.
        self.rect = self.steadied = rect
        self.first_seen = self.last_seen = self.last_named = clock
        self.hits = self.frames = 1
        #: Inferences in a row that have not found it above the threshold.
        self.misses = 0
        #: The latest inference gave its place, if only by a weak finding.
        self.located = True
        self.faint = True
        #: Seconds between inferences that both found it. Time that the gate skipped is left out.
        self.found_for = 0.0
        self.still = False
        self._first_rect = self._rest = rect
        self._resting_since = clock
        self._votes = {finding.label: finding.score}
        self._vote_count = 1

    def see(self, finding: Finding, clock: float, index: int) -> None:
        if not self.misses:
            self.found_for += max(clock - self.last_seen, 0)
        if self.id is None:
            self._votes[finding.label] = self._votes.get(finding.label, 0.0) + finding.score
            self._vote_count += 1
            self.label = max(self._votes, key=self._votes.__getitem__)
        if self.id is None or finding.label == self.label:
            self.last_named = clock
        self.finding, self.index, self.last_seen = finding, index, clock
        self.hits, self.frames, self.misses = self.hits + 1, self.frames + 1, 0

    def move(self, rect: Rect, clock: float, *, crowded: bool) -> None:
        self.rect = rect
        # While another passes, the box of a still object takes in parts of both.
        if self.still and crowded and rect.nesting(self._rest) >= NESTED_SHARE:
            rect = self._rest
        self.movement.correct(rect)
        self.steadied, self.located = self.movement.rect, True
        if self.steadied.overlap(self._rest) < UNMOVED_OVERLAP:
            self._rest, self._resting_since = self.steadied, clock
        self.still = lasted(self._resting_since, clock, STILL_SECONDS)

    def weigh(self, threshold: float) -> None:
        # On average, since noise lifts even furniture's score for a frame.
        score = sum(self._votes.values()) / self._vote_count
        clear = score >= threshold + CLEAR_SHARE * min(threshold, 1 - threshold)
        if clear or self.rect.overlap(self._first_rect) < UNMOVED_OVERLAP:
            self.faint = False

    def miss(self) -> None:
        self.frames += 1
        self.misses += 1
        self.located = False

    def stay(self, clock: float) -> None:
        """Nothing in the picture has moved, so what was there still is."""
        if not self.misses:
            self.last_named += clock - self.last_seen
            self.last_seen = clock
            self.movement.halt(clock)


class Tracker:
    def __init__(self, next_id: Callable[[], int], *, one_per_label: bool = False) -> None:
        self.tracks: list[Track] = []
        #: `confirm` for faint candidates.
        self.confirm_faint = FAINT_SECONDS
        #: Of the labels that have their own, by folded label.
        self.thresholds: Mapping[str, float] = {}
        self._next_id = next_id
        self._one_per_label = one_per_label
        self._clock = 0.0

    def update(
        self,
        findings: Sequence[Finding],
        size: Size,
        clock: float,
        confirm: float,
        hold: float,
        threshold: float,
        weak: Sequence[Finding] = (),
    ) -> tuple[list[Track], list[Track]]:
        """Returns the tracks confirmed by this frame, and all that it ended.

        `weak` are findings below the threshold. They move a track, but start or prolong none.
        """
        findings = findings[:MAX_TRACKS]
        rects = [Rect.of(finding, size) for finding in findings]
        for track in self.tracks:
            track.movement.advance(clock)
        crowded = self._crowded()
        doubles: dict[int, int] = {}
        if self._one_per_label:
            matches = self._match_labels(findings)
        else:
            doubles, nested = _doubles(findings, rects)
            reaches = [self._reach(track, clock, track in crowded) for track in self.tracks]
            matches = self._match(findings, rects, doubles, nested, reaches)
        for index, track in matches.items():
            track.see(findings[index], clock, index)
            track.move(rects[index], clock, crowded=track in crowded)
        seen = set(matches.values())
        missed = [track for track in self.tracks if track not in seen]
        for track in missed:
            track.miss()
        if missed and weak:
            for track, rect in _match_weak(missed, weak[:MAX_TRACKS], size, rects):
                track.move(rect, clock, crowded=track in crowded)
                track.hits += 1
        ended = [track for track in self.tracks if _is_over(track, clock, confirm, hold)]
        for track in ended:
            self.tracks.remove(track)
        taken = {doubles.get(index, index) for index in matches if matches[index] not in ended}
        for index, (finding, rect) in enumerate(zip(findings, rects, strict=True)):
            if index not in taken and index not in doubles and len(self.tracks) < MAX_TRACKS:
                self.tracks.append(Track(finding, rect, clock, index))
        confirmed = []
        for track in self.tracks:
            if track.id is None:
                track.weigh(self.thresholds.get(folded(track.finding.label), threshold))
                if self._is_due(track, clock, confirm, hold):
                    track.id = self._next_id()
                    confirmed.append(track)
        self._clock = clock
        return confirmed, ended

    def stay(self, clock: float) -> None:
        """A frame in which nothing moved."""
        self._clock = clock
        for track in self.tracks:
            track.stay(clock)

    def ids(self) -> dict[int, int]:
        """The confirmed track of each of the latest frame's findings that has one, by index."""
        seen = (track for track in self.tracks if not track.misses)
        return {track.index: track.id for track in seen if track.id is not None}

    def counts(self) -> Counter[str]:
        return Counter(track.label for track in self.tracks if track.id is not None)

    def _match_labels(self, findings: Sequence[Finding]) -> dict[int, Track]:
        waiting = {track.label: track for track in self.tracks}
        return {
            index: waiting.pop(finding.label)
            for index, finding in enumerate(findings)
            if finding.label in waiting
        }

    def _match(
        self,
        findings: Sequence[Finding],
        rects: list[Rect],
        doubles: dict[int, int],
        nested: set[int],
        reaches: list[float],
    ) -> dict[int, Track]:
        """The pairing that is the least surprise as a whole."""
        costs, by_x = {}, SortedRects(rects)
        for number, (track, reach) in enumerate(zip(self.tracks, reaches, strict=True)):
            expected, choices = track.movement.rect, []
            for index, rect in by_x.near(expected, max(reach, 1)):
                renamed = findings[index].label != track.label
                if renamed and expected.overlap(rect) < SAME_OBJECT_OVERLAP:
                    continue
                # Of an object's boxes, a lesser one serves only to keep a confirmed label.
                if index in doubles and (
                    track.id is None or renamed or findings[doubles[index]].label == track.label
                ):
                    continue
                if expected.distance(rect) > reach and expected.nesting(rect) < NESTED_SHARE:
                    continue
                if (cost := track.movement.surprise(rect)) <= MOST_SURPRISE:
                    cost += CANDIDATE_COST * (track.id is None) + OTHER_LABEL_COST * renamed
                    cost += SECOND_FIND_COST * (index in nested)
                    choices.append((cost, index))
            costs[number] = {index: cost for cost, index in heapq.nsmallest(MAX_CHOICES, choices)}
        matches = {index: self.tracks[row] for index, row in assign(costs, UNPAIRED_COST).items()}
        repeated = {doubles[index] for index in matches if index in doubles}
        return {
            index: track
            for index, track in matches.items()
            if track.id is not None or index not in repeated
        }

    def _reach(self, track: Track, clock: float, crowded: bool) -> float:
        reach = min(REACH + REACH_PER_SECOND * (clock - track.last_seen), MOST_REACH)
        if not track.still:
            return reach
        # One that another hides is taken to be where it was.
        seconds = 0.0 if crowded else clock - self._clock
        return min(reach, STILL_REACH + MOST_ACCELERATION * seconds**2 / 2)

    def _crowded(self) -> set[Track]:
        """The still tracks that a moving one touches."""
        moving = [t.movement.rect for t in self.tracks if t.id is not None and not t.still]
        by_x = SortedRects(moving)
        return {
            track
            for track in self.tracks
            if track.still and any(track.rect.shared(rect) for _, rect in by_x.near(track.rect))
        }

    def _is_due(self, track: Track, clock: float, confirm: float, hold: float) -> bool:
        if track.misses or track.hits < LEAST_HIT_SHARE * track.frames:
            return False
        faint = track.faint and confirm > 0 and self.confirm_faint > 0
        if faint and not lasted(0, track.found_for, max(confirm, self.confirm_faint)):
            return False
        if not lasted(track.first_seen, clock, confirm):
            return False
        if self._one_per_label:
            return True
        seen = [other for other in self.tracks if other.id is not None and not other.misses]
        if any(other.rect.overlap(track.rect) >= SAME_OBJECT_OVERLAP for other in seen):
            return False
        # A box within a box is mostly a passing second find, but may be a child before an adult.
        nested = confirm > 0 and any(
            other.label == track.label and other.rect.nesting(track.rect) >= NESTED_SHARE
            for other in seen
        )
        return not nested or lasted(track.first_seen, clock, confirm + hold)


def _doubles(findings: Sequence[Finding], rects: list[Rect]) -> tuple[dict[int, int], set[int]]:
    """By index: the findings that repeat a better one, with that one; and those that may."""
    doubles: dict[int, int] = {}
    nested = set()
    by_x = SortedRects(rects)
    for index, rect in enumerate(rects):
        for better, other in by_x.near(rect):
            if better >= index or better in doubles:
                continue
            alike = findings[better].label == findings[index].label
            if _is_one_object(rect, other, alike=alike):
                doubles[index] = better
                break
            if alike and rect.nesting(other) >= NESTED_SHARE:
                nested.add(index)
    return doubles, nested


def _is_one_object(one: Rect, other: Rect, *, alike: bool) -> bool:
    """`alike`: they have one label. Then one may be the upper or lower part of the other."""
    if one.overlap(other) >= SAME_OBJECT_OVERLAP:
        return True
    as_wide = min(one.width, other.width) >= PART_WIDTH * max(one.width, other.width)
    return alike and as_wide and one.nesting(other) >= PART_SHARE


def _match_weak(
    tracks: list[Track], weak: Sequence[Finding], size: Size, strong: list[Rect]
) -> list[tuple[Track, Rect]]:
    rects = [Rect.of(finding, size) for finding in weak]
    by_x, taken = SortedRects(rects), SortedRects(strong)
    costs = {
        number: {
            index: track.movement.surprise(rect)
            for index, rect in by_x.near(track.movement.rect)
            if weak[index].label == track.label
            and rect.overlap(track.movement.rect) >= WEAK_OVERLAP
            and all(rect.overlap(other) < SAME_OBJECT_OVERLAP for _, other in taken.near(rect))
        }
        for number, track in enumerate(tracks)
    }
    return [(tracks[row], rects[index]) for index, row in assign(costs, MOST_SURPRISE).items()]


def _is_over(track: Track, clock: float, confirm: float, hold: float) -> bool:
    if track.id is None:
        if track.faint and track.misses and lasted(track.first_seen, clock, confirm):
            return True
        # A long `confirm` must not join two visits that `hold` would keep apart.
        return track.misses > 1 and lasted(track.last_seen, clock, min(confirm, hold))
    if not track.misses:
        # Under another label for so long, it was misnamed, or something else took its place.
        return track.last_named < clock and lasted(track.last_named, clock, hold)
    # However low the rate, one missed detection is not a departure.
    return (track.misses > 1 or hold == 0) and lasted(track.last_seen, clock, hold)
