"""YOLO with boxes and scores in two outputs, so that each can be quantised by itself."""

from collections.abc import Sequence
from dataclasses import dataclass

from agent.model.decoders.base import Array, Size, activate, finite
from agent.model.decoders.detector import Detector, corners_of
from agent.model.evidence import Evidence, Reading
from agent.model.exporters.ultralytics import export_notes
from agent.model.families.yolo import as_fractions, grid_strides, yolo_reading
from agent.model.family import Details, Family
from agent.model.findings import Findings
from agent.model.preprocess.preprocessor import Placement
from agent.model.spec import ModelSpec, Origin, Value


@dataclass(frozen=True)
class SplitDetails(Details):
    boxes: Value[int]  # the position of that output
    candidate_axes: Value[tuple[int, ...]]  # of each output


def recognise(evidence: Evidence) -> Reading | None:
    shapes = [output.shape for output in evidence.outputs]
    if [len(shape) for shape in shapes] != [3, 3]:
        return None
    shared = sorted(set(shapes[0][1:]) & set(shapes[1][1:]), reverse=True)
    count = next((n for n in shared if evidence.forced or grid_strides(evidence.picture, n)), None)
    if count is None:
        return None
    axes = tuple(shape.index(count, 1) for shape in shapes)
    widths = [shape[3 - axis] for shape, axis in zip(shapes, axes, strict=True)]
    # With four classes, both outputs could be the boxes.
    ranks = {
        i: (evidence.last_operator(i) != "LOGISTIC", axes[i], not _holds_chances(evidence, i))
        for i in (0, 1)
        if widths[i] == 4
    }
    if not ranks:
        return None
    boxes = max(ranks, key=ranks.__getitem__)
    if axes[boxes] == 1 and not (evidence.forced or export_notes(evidence)):
        return None  # other detectors give rows of four, with other meanings
    if ranks.get(1 - boxes) == ranks[boxes]:
        evidence.warnings.append("assumed that the first output is the boxes; both have one shape")
    why = "the outputs' shapes"
    return yolo_reading(
        "Ultralytics YOLO, split outputs",
        evidence.because("yolo_split", f"boxes and scores for each of {count} grid cells"),
        widths[1 - boxes],
        SplitDetails(Value(boxes, Origin.GRAPH, why), Value(axes, Origin.GRAPH, why)),
    )


def _holds_chances(evidence: Evidence, position: int) -> bool:
    return evidence.outputs[position].real_range == (0, 255 / 256)


class YoloSplit(Detector):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self._details = SplitDetails.of(spec)

    def read(self, outputs: Sequence[Array], placement: Placement, size: Size) -> Findings:
        spec, position = self.spec, self._details.boxes.value
        tables = [
            output[0] if axis == 1 else output[0].T
            for output, axis in zip(outputs, self._details.candidate_axes.value, strict=True)
        ]
        boxes, chances = tables[position], tables[1 - position]
        scores = finite(spec.outputs[1 - position].real(chances.max(axis=1)))
        scores = activate(scores, spec.activation.value)
        chosen = self.candidates(scores)
        corners = as_fractions(corners_of(spec.outputs[position].real(boxes[chosen])), spec.picture)
        classes = chances[chosen].argmax(axis=1)
        return self.keep_boxes(corners, scores[chosen], classes, placement, size)


FAMILY = Family(recognise, {"yolo_split": YoloSplit})
