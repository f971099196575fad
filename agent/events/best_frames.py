"""Chooses the one frame that shows each tracked object best."""

import math
from dataclasses import dataclass

import cv2

from agent.model.findings import Finding, Findings
from agent.video.frames import Frame

#: A picture is good enough when its object is whole and this sure, and no better one has come
#: for SETTLE_SECONDS.
GOOD_SCORE = 0.7
SETTLE_SECONDS = 3.0
#: Smaller gains are noise, and would put the picture off for ever.
LEAST_GAIN = 1.05
#: An object that touches the picture's edge is most likely cut by it.
EDGE_SHARE = 0.01
CUT_MERIT = 0.5
#: Each candidate holds a whole frame. Past this many frames, the oldest is sent as it is.
MAX_FRAMES = 8
_DETAIL_SIZE = (64, 64)


@dataclass(frozen=True)
class Candidate:
    frame: Frame
    found: Findings
    finding: Finding
    merit: float
    whole: bool


class BestFrames:
    def __init__(self) -> None:
        self._best: dict[int, Candidate] = {}
        #: Tracks that are owed a picture, and those that have had theirs.
        self._owed: set[int] = set()
        self._done: set[int] = set()

    def want(self, track: int) -> None:
        if track not in self._done:
            self._owed.add(track)

    def consider(self, frame: Frame, found: Findings) -> None:
        for finding in found:
            if finding.box and finding.track is not None and finding.track not in self._done:
                candidate, best = _judge(frame, found, finding), self._best.get(finding.track)
                if best is None or candidate.merit > best.merit * LEAST_GAIN:
                    self._best[finding.track] = candidate

    def take_due(self, clock: float, ended: set[int]) -> list[Candidate]:
        held = sorted({each.frame.clock for each in self._best.values()})
        too_old = held[-MAX_FRAMES - 1] if len(held) > MAX_FRAMES else -math.inf
        due = []
        for track, best in list(self._best.items()):
            settled = clock - best.frame.clock >= SETTLE_SECONDS
            good = settled and best.whole and best.finding.score >= GOOD_SCORE
            must_go = track in ended or best.frame.clock <= too_old
            if track in self._owed and (good or must_go):
                due.append(self._best.pop(track))
                self._owed.remove(track)
                self._done.add(track)
            elif must_go:
                del self._best[track]
        self._owed -= ended
        self._done -= ended
        return due


def _judge(frame: Frame, found: Findings, finding: Finding) -> Candidate:
    width, height = frame.size
    box = left, top, right, bottom = finding.box or (0, 0, width, height)
    gap = min(left / width, top / height, 1 - right / width, 1 - bottom / height)
    patch = cv2.resize(frame.region(box, _DETAIL_SIZE), _DETAIL_SIZE, interpolation=cv2.INTER_AREA)
    sharpness = float(cv2.Laplacian(cv2.cvtColor(patch, cv2.COLOR_BGR2GRAY), cv2.CV_32F).std())
    side = math.sqrt((right - left) * (bottom - top))
    merit = finding.score * math.sqrt(side * (sharpness + 1))
    whole = gap > EDGE_SHARE
    return Candidate(frame, found, finding, merit if whole else merit * CUT_MERIT, whole)
