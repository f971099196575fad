"""Has a second model name the objects that a camera's first one found."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from agent.analysis.crops import classify_crop
from agent.analysis.votes import Votes
from agent.events.tracking import Track
from agent.messages.payloads import Box, Event
from agent.model.findings import Finding, Findings
from agent.video.frames import Frame
from agent.worker.jobs import Route
from agent.worker.named_model import NamedModel
from agent.worker.probation import LEAST_GAP_SECONDS

#: So that a flock cannot stall a camera. The rest have their turn in the next frames.
MAX_CROPS_A_FRAME = 32


class SecondStage:
    """One camera's votes. It comes after the tracker, so it sees frames singly and in order."""

    def __init__(self) -> None:
        self._votes: dict[Track, Votes] = {}

    def name_findings(
        self, route: Route, frame: Frame, found: Findings, tracks: Mapping[int, Track]
    ) -> Findings:
        """`tracks` has the track of each finding, by its position, confirmed or not."""
        objects = []
        for position, finding in enumerate(found):
            named = route.classifiers.get(finding.label.casefold())
            if named and finding.box:
                votes = self._votes_of(tracks.get(position), named, route)
                objects.append((position, finding.box, named, votes))
        by_urgency = sorted(objects, key=lambda each: each[3].due)
        for _, box, named, votes in by_urgency[:MAX_CROPS_A_FRAME]:
            if votes.due <= frame.clock and (answer := _classify(named, frame, box)):
                votes.add(answer[0][0] if answer[0] else None, frame.clock)
        items = list(found.items)
        for position, _, _, votes in objects:
            if verdict := votes.verdict:
                items[position] = replace(
                    items[position], sub_label=verdict[0], sub_score=verdict[1]
                )
        return replace(found, items=tuple(items))

    def _votes_of(self, track: Track | None, named: NamedModel, route: Route) -> Votes:
        voter = named.model and named.model.spec.sha256, named.settings
        if track is None:
            return Votes(voter)
        votes = self._votes.get(track)
        # Each trigger may show another part in the same place.
        if not votes or votes.voter != voter or route.settings.trigger == "command":
            votes = self._votes[track] = Votes(voter)
        return votes

    def name_events(self, events: list[Event], alive: Iterable[Track]) -> None:
        """Then forgets the tracks that have ended, whose last events these are."""
        verdicts = {track.id: votes.verdict for track, votes in self._votes.items()}
        for event in events:
            if isinstance(event.track, int) and (verdict := verdicts.get(event.track)):
                event.sub_label, event.sub_score = verdict
        self._votes = {track: self._votes[track] for track in alive if track in self._votes}

    def counts(self) -> dict[str, dict[str, int]]:
        """By label, how many of the confirmed objects have each name, the oldest first."""
        counts: dict[str, Counter[str]] = {}
        for track, votes in self._votes.items():
            if track.id is not None and votes.verdict:
                counts.setdefault(track.label, Counter())[votes.verdict[0]] += 1
        return {label: dict(names) for label, names in counts.items()}


def try_on_probation(route: Route, frame: Frame, found: Sequence[Finding]) -> None:
    """Runs each second model that is on probation, since no object may come for hours.

    Without one it runs on the whole frame, where its answer is not worth comparing.
    """
    for named in dict.fromkeys(route.classifiers.values()):
        probation = named.probation
        if not probation or time.monotonic() - probation.inferred_at < LEAST_GAP_SECONDS:
            continue
        boxes = (
            each.box for each in found if route.classifiers.get(each.label.casefold()) is named
        )
        box = next(filter(None, boxes), None)
        if answer := _classify(named, frame, box or (0, 0, *frame.size)):
            probation.inferred(
                *answer, partial(classify_crop, frame=frame, box=box) if box else None
            )


def _classify(named: NamedModel, frame: Frame, box: Box) -> tuple[Findings, float] | None:
    """With the milliseconds taken. A fault is the model's problem, and costs no result."""
    assert named.model
    began = time.monotonic()
    try:
        return classify_crop(named.model, frame, box), named.ran(began)
    except Exception as error:
        named.failed(error)
        return None
