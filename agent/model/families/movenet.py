"""MoveNet, for one person or several: y, x and score for each of 17 keypoints."""

from collections.abc import Sequence

import numpy as np

from agent.model.decoders.base import SCORE_DIGITS, Array, Decoder, Size, finite, pixel_box
from agent.model.evidence import Evidence, Reading
from agent.model.family import Family
from agent.model.findings import SEEN_SCORE, Finding, Findings, Keypoint
from agent.model.preprocess.preprocessor import Placement
from agent.model.preprocess.presets import RAW
from agent.model.spec import Origin, Value
from agent.model.tasks import Task

_SINGLE, _MULTIPLE = (1, 1, 17, 3), (1, 6, 56)
_WHY = "MoveNet convention"
_PAIRED = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
KEYPOINTS = ("nose", *(f"{side}_{part}" for part in _PAIRED for side in ("left", "right")))
KEYPOINT_VALUES = 3 * len(KEYPOINTS)


def recognise(evidence: Evidence) -> Reading | None:
    shapes = [output.shape for output in evidence.outputs]
    if shapes not in ([_SINGLE], [_MULTIPLE]):
        return None
    return Reading(
        "MoveNet SinglePose" if shapes == [_SINGLE] else "MoveNet MultiPose",
        Task.POSE,
        evidence.because("movenet", "y, x and score for 17 keypoints"),
        1,
        default_labels=Value(("person",), Origin.GRAPH, "MoveNet finds people"),
        pixels=Value(RAW, Origin.GRAPH, _WHY),
        bytes_as_they_are=True,
        color=Value("rgb", Origin.GRAPH, _WHY),
        fit=Value("letterbox", Origin.GRAPH, _WHY),
        threshold=0.3,
    )


class MoveNet(Decoder):
    def read(self, outputs: Sequence[Array], placement: Placement, size: Size) -> Findings:
        if not self.spec.reports(0):
            return self.keep([])
        values = finite(self.spec.outputs[0].real(outputs[0]))
        rows = values.reshape(1, -1) if values.size == KEYPOINT_VALUES else values[0]
        people = [self._person(row, placement, size) for row in rows]
        found = [person for person in people if person.box]
        return self.keep(sorted(found, key=lambda person: -person.score))

    def _person(self, row: Array, placement: Placement, size: Size) -> Finding:
        y, x, scores = row[:KEYPOINT_VALUES].reshape(-1, 3).T
        if len(row) > KEYPOINT_VALUES:  # MultiPose adds a box and a score
            top, left, bottom, right, score = row[KEYPOINT_VALUES:].tolist()
        else:
            seen = scores >= min(SEEN_SCORE, scores.max())
            left, top = float(x[seen].min()), float(y[seen].min())
            right, bottom = float(x[seen].max()) + 1e-4, float(y[seen].max()) + 1e-4
            score = float(scores.mean())
        width, height = size
        columns = np.clip(np.rint((placement.left + x * placement.width) * width), 0, width - 1)
        lines = np.clip(np.rint((placement.top + y * placement.height) * height), 0, height - 1)
        keypoints = tuple(
            Keypoint(name, int(column), int(line), round(float(certainty), SCORE_DIGITS))
            for name, column, line, certainty in zip(KEYPOINTS, columns, lines, scores, strict=True)
        )
        box = pixel_box((left, top, right, bottom), placement, size)
        return Finding(self.spec.label(0), 0, round(score, SCORE_DIGITS), box, keypoints=keypoints)


FAMILY = Family(recognise, {"movenet": MoveNet})
