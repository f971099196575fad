"""BlazeFace, and MediaPipe's palm and body detectors: a box and keypoints for each anchor."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from msgspec import structs

from agent.model.decoders.base import Array, Size, activate, finite
from agent.model.decoders.detector import Detector, corners_of
from agent.model.evidence import Evidence, Reading
from agent.model.family import Details, Family
from agent.model.findings import Finding, Findings
from agent.model.keypoints import keypoints_of, numbered
from agent.model.preprocess.preprocessor import Placement
from agent.model.preprocess.presets import SYMMETRIC, UNIT
from agent.model.spec import InputPicture, ModelSpec, Origin, Value
from agent.model.tasks import Task

Layers = tuple[tuple[int, int], ...]  # the stride of each grid, and the anchors in each cell

_WHY = "MediaPipe convention"
_LAYOUTS: tuple[Layers, ...] = (
    ((8, 2), (16, 6)),
    ((16, 2), (32, 6)),
    ((8, 2), (16, 2), (32, 6)),
    ((4, 1),),
)
#: By their number of keypoints.
_KINDS = {
    4: ("person", ("hips", "body_edge", "shoulders", "upper_body_edge")),
    6: ("face", ("right_eye", "left_eye", "nose", "mouth", "right_ear", "left_ear")),
    7: ("palm", ("wrist", "index", "middle", "ring", "little", "thumb_base", "thumb")),
}


@dataclass(frozen=True)
class BlazeDetails(Details):
    layers: Value[Layers]
    boxes: Value[tuple[int, ...]]  # the positions of the outputs, in the order of the anchors
    scores: Value[tuple[int, ...]]
    keypoints: Value[tuple[str, ...]]


def recognise(evidence: Evidence) -> Reading | None:
    shapes = [output.shape for output in evidence.outputs]
    if any(len(shape) != 3 for shape in shapes):
        return None
    scores, boxes = (
        [position for position, shape in enumerate(shapes) if (shape[2] == 1) is single]
        for single in (True, False)
    )
    widths = {shapes[position][2] for position in boxes}
    if len(widths) != 1 or (width := widths.pop()) < 6 or width % 2:
        return None
    for layers in _LAYOUTS:
        counts = [len(_centres(evidence.picture, (layer,))) for layer in layers]
        counts = [sum(counts)] if len(boxes) == 1 else counts
        if all(sorted(shapes[i][1] for i in group) == sorted(counts) for group in (boxes, scores)):
            break
    else:
        return None

    def in_order(group: list[int]) -> Value[tuple[int, ...]]:
        ordered = sorted(group, key=lambda position: counts.index(shapes[position][1]))
        return Value(tuple(ordered), Origin.GRAPH, "the outputs' shapes")

    points = width // 2 - 2
    label, names = _KINDS.get(points, ("", numbered(points)))
    origin = Origin.GRAPH if label else Origin.GUESS
    squashed = evidence.last_operator(scores[0]) == "LOGISTIC"
    return Reading(
        f"MediaPipe Blaze {label or 'keypoint'} detector",
        Task.DETECTION,
        evidence.because("blazeface", f"a box and {points} points for {sum(counts)} anchors"),
        1,
        default_labels=Value((label,), origin, f"it has {points} keypoints") if label else None,
        pixels=Value(UNIT if label == "palm" else SYMMETRIC, origin, _WHY),
        color=Value("rgb", Origin.GRAPH, _WHY),
        fit=Value("letterbox", Origin.GRAPH, _WHY),
        activation=Value("none" if squashed else "sigmoid", Origin.GRAPH, "the last operator"),
        iou=Value(0.3, Origin.DEFAULT, _WHY),
        details=BlazeDetails(
            Value(layers, Origin.GRAPH, f"they give {sum(counts)} anchors"),
            in_order(boxes),
            in_order(scores),
            Value(names, Origin.DEFAULT, _WHY),
        ),
    )


def _centres(picture: InputPicture, layers: Layers) -> Array:
    grids = []
    for stride, anchors in layers:
        across, down = math.ceil(picture.width / stride), math.ceil(picture.height / stride)
        cells = np.indices((down, across)).reshape(2, -1).T[:, ::-1]
        grids.append(np.repeat((cells + 0.5) / (across, down), anchors, axis=0))
    return np.concatenate(grids)


class BlazeFace(Detector):
    """Rows hold pairs in input pixels: the centre's offset, the size, and each point's offset."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self._details = BlazeDetails.of(spec)
        self._centres = _centres(spec.picture, self._details.layers.value)

    def read(self, outputs: Sequence[Array], placement: Placement, size: Size) -> Findings:
        spec, details, names = self.spec, self._details, self._details.keypoints.value
        logits, table = (
            np.concatenate([spec.outputs[i].real(outputs[i][0]) for i in group.value])
            for group in (details.scores, details.boxes)
        )
        scores = activate(finite(logits[:, 0]), spec.activation.value)
        chosen = self.candidates(scores)
        pairs = finite(table[chosen]).reshape(len(chosen), -1, 2)
        pairs = pairs / (spec.picture.width, spec.picture.height)
        places = pairs + self._centres[chosen, None]

        def with_points(finding: Finding, row: int) -> Finding:
            alike = np.full(len(names), finding.score)
            keypoints = keypoints_of(names, places[row, 2:], alike, placement, size)
            return structs.replace(finding, keypoints=keypoints)

        corners = corners_of(np.hstack((places[:, 0], pairs[:, 1])))
        classes = np.zeros_like(chosen)
        return self.keep_boxes(corners, scores[chosen], classes, placement, size, with_points)


FAMILY = Family(recognise, {"blazeface": BlazeFace})
