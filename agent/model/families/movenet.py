"""MoveNet, for one person or several: y, x and score for each of 17 keypoints."""

from collections.abc import Sequence

from agent.model.decoders.base import SCORE_DIGITS, Array, Size, finite, pixel_box
from agent.model.evidence import Evidence, Reading
from agent.model.family import Family
from agent.model.findings import Finding, Findings
from agent.model.keypoints import COCO, SingleFigure, keypoints_of
from agent.model.preprocess.preprocessor import Placement
from agent.model.preprocess.presets import RAW
from agent.model.spec import Origin, Value
from agent.model.tasks import Task

_SINGLE, _MULTIPLE = (1, 1, 17, 3), (1, 6, 56)
_WHY = "MoveNet convention"
KEYPOINTS = COCO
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


class MoveNet(SingleFigure):
    def read(self, outputs: Sequence[Array], placement: Placement, size: Size) -> Findings:
        values = finite(self.spec.outputs[0].real(outputs[0]))
        if values.size == KEYPOINT_VALUES:
            points = values.reshape(-1, 3)
            return self.keep_figure(COCO, points[:, 1::-1], points[:, 2], placement, size)
        people = [self._person(row, placement, size) for row in values[0]]
        found = [person for person in people if person.box and self.spec.reports(0)]
        return self.keep(sorted(found, key=lambda person: -person.score))

    def _person(self, row: Array, placement: Placement, size: Size) -> Finding:
        """MultiPose adds a box and a score."""
        points = row[:KEYPOINT_VALUES].reshape(-1, 3)
        top, left, bottom, right, score = row[KEYPOINT_VALUES:].tolist()
        keypoints = keypoints_of(COCO, points[:, 1::-1], points[:, 2], placement, size)
        box = pixel_box((left, top, right, bottom), placement, size)
        return Finding(self.spec.label(0), 0, round(score, SCORE_DIGITS), box, keypoints=keypoints)


FAMILY = Family(recognise, {"movenet": MoveNet})
