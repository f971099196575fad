"""MediaPipe Model Maker detectors, whose anchors are in their metadata."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from agent.model.decoders.base import (
    Array,
    Size,
    activate,
    bounded_exp,
    finite,
)
from agent.model.decoders.detector import Detector, corners_of
from agent.model.evidence import Evidence, Reading
from agent.model.family import Details, Family
from agent.model.findings import Findings
from agent.model.labels.matching import Background, is_background
from agent.model.preprocess.preprocessor import Placement
from agent.model.spec import ModelSpec, Origin, Value
from agent.model.tasks import Task
from agent.support.errors import InputError
from agent.tflite.metadata import DETECTOR_ENTRY


@dataclass(frozen=True)
class MediaPipeDetails(Details):
    outputs: Value[dict[str, int]]  # the positions of "boxes" and "scores"
    first_class: Value[int]
    anchors: Value[Array]
    scales: Value[tuple[float, ...]]
    exponential: Value[bool]


def recognise(evidence: Evidence) -> Reading | None:
    detector = evidence.metadata.detector
    shapes = [output.shape for output in evidence.outputs]
    if detector is None or [len(shape) for shape in shapes] != [3, 3]:
        return None
    if any(shape[1] != len(detector.anchors) for shape in shapes):
        raise InputError(
            f"{DETECTOR_ENTRY}: expected {shapes[0][1]} anchors, found {len(detector.anchors)}"
        )
    scales = (detector.x_scale, detector.y_scale, detector.w_scale, detector.h_scale)
    if not all(scale and math.isfinite(scale) for scale in scales):
        raise InputError(f"{DETECTOR_ENTRY}: expected scales to divide by, found {scales}")
    # With three classes and a background, both outputs have one shape.
    fitting = [i for i, shape in enumerate(shapes) if shape[2] == max(detector.num_coords, 4)]
    if not fitting:
        return None
    unscored = [i for i in fitting if evidence.last_operator(i) != "LOGISTIC"] or fitting
    boxes = max(unscored, key=lambda i: evidence.output_metadata(i).name == "location")
    classes = shapes[1 - boxes][2]
    lines = evidence.labels.value.lines if evidence.labels else ()
    skipped = classes > 1 and (
        evidence.label_count == classes - 1 or bool(lines and is_background(lines[0]))
    )

    def stated(value: Any) -> Value[Any]:
        return Value(value, Origin.METADATA, DETECTOR_ENTRY)

    return Reading(
        "MediaPipe detector",
        Task.DETECTION,
        evidence.because("mediapipe", f"it has {DETECTOR_ENTRY}", Origin.METADATA),
        classes,
        Background.FIRST,
        color=Value("rgb", Origin.METADATA, "MediaPipe convention"),
        fit=Value("stretch", Origin.METADATA, "MediaPipe convention"),
        activation=Value(
            "sigmoid" if detector.sigmoid_score else "none", Origin.METADATA, DETECTOR_ENTRY
        ),
        iou=Value(0.3, Origin.DEFAULT, "MediaPipe convention"),
        hidden=frozenset({0} if skipped else ()),
        details=MediaPipeDetails(
            outputs=Value(
                {"boxes": boxes, "scores": 1 - boxes}, Origin.METADATA, "their names and shapes"
            ),
            first_class=Value(int(skipped), Origin.METADATA, "a leading background is skipped"),
            anchors=stated(detector.anchors.copy()),  # a view would keep the file in memory
            scales=stated(scales),
            exponential=stated(detector.apply_exponential_on_box_size),
        ),
    )


class MediaPipe(Detector):
    """For each anchor: y, x, height and width offsets in one tensor, class scores in another."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self._details = MediaPipeDetails.of(spec)

    def read(self, outputs: Sequence[Array], placement: Placement, size: Size) -> Findings:
        details = self._details
        roles, first = details.outputs.value, details.first_class.value
        anchors = details.anchors.value
        table = outputs[roles["scores"]].reshape(len(anchors), -1)[:, first:]
        scores = finite(self.spec.outputs[roles["scores"]].real(table.max(axis=1)))
        scores = activate(scores, self.spec.activation.value)
        if calibration := self.calibration:
            scores = calibration.apply(scores, table.argmax(axis=1) + first)
        chosen = self.candidates(scores)
        stored = outputs[roles["boxes"]].reshape(len(anchors), -1)[chosen][:, [1, 0, 3, 2]]
        offsets = finite(self.spec.outputs[roles["boxes"]].real(stored)) / details.scales.value
        centres, sizes = anchors[chosen, :2], anchors[chosen, 2:]
        growth = bounded_exp(offsets[:, 2:]) if details.exponential.value else offsets[:, 2:]
        boxes = np.concatenate((centres + offsets[:, :2] * sizes, growth * sizes), axis=1)
        classes = table[chosen].argmax(axis=1) + first
        return self.keep_boxes(corners_of(boxes), scores[chosen], classes, placement, size)


FAMILY = Family(recognise, {"mediapipe": MediaPipe})
