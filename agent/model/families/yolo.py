"""The three output forms of Ultralytics detectors: YOLO v5, v8, 11 and 26."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from agent.model.decoders.base import (
    Array,
    Size,
    activate,
    finite,
)
from agent.model.decoders.detector import Detector, corners_of
from agent.model.evidence import Evidence, Reading, refuse
from agent.model.exporters.ultralytics import DETECT_INSTEAD, UNSUPPORTED_TASKS, export_notes
from agent.model.family import Details, Family
from agent.model.findings import Findings
from agent.model.labels.matching import Background
from agent.model.preprocess.preprocessor import Placement
from agent.model.preprocess.presets import UNIT
from agent.model.spec import ModelSpec, Origin, Value
from agent.model.tasks import Task

_STRIDES = (8, 16, 32)
_RARE_STRIDES = ((8, 16, 32, 64), (4, 8, 16, 32), (16, 32))  # P6, P2 and tiny heads
_USUAL_FINAL_DETECTIONS = 300
_FAMILIES = {
    "yolo": "Ultralytics YOLO v8, 11 or 26",
    "yolov5": "Ultralytics YOLOv5",
    "yolo_end2end": "Ultralytics YOLO, end to end",
}
_MASK_COEFFICIENTS = 32
_HUMAN_KEYPOINT_VALUES = 51
_COARSEST_SCORE_STEP = 0.05
_MOST_FINAL_DETECTIONS = 1000
# Fractions overshoot 1 a little, while no box in pixels stays this near the corner.
_LARGEST_FRACTION = 3.0


@dataclass(frozen=True)
class YoloDetails(Details):
    candidates: Value[Literal["columns", "rows"]]


def recognise(evidence: Evidence) -> Reading | None:
    shapes = sorted((output.shape for output in evidence.outputs), key=len)
    if [len(shape) for shape in shapes] == [3, 4] and _MASK_COEFFICIENTS in shapes[1][1::2]:
        refuse(UNSUPPORTED_TASKS["segment"], DETECT_INSTEAD)
    if len(shapes) != 1 or len(shapes[0]) != 3:
        return None
    form = _forced_form(evidence) if evidence.forced else _form(evidence)
    if form is None:
        return None
    decoder, columns = form
    values = shapes[0][1 if columns else 2]
    classes = {"yolo": values - 4, "yolov5": values - 5}.get(decoder.value)
    if values != 6 if classes is None else classes < 1:
        return None
    if decoder.value == "yolo" and not evidence.forced:
        _refuse_extra_values(evidence, values)
    computed = evidence.computed_quantization()
    step = max(evidence.outputs[0].scale, computed.scale[0] if computed else 0)
    if step > _COARSEST_SCORE_STEP:
        evidence.warnings.append(
            f"scores have collapsed: they share one quantisation step of {step:.3g} with larger "
            "values, so most are 0; export with normalised boxes, or without full quantisation"
        )
    why = "Ultralytics convention"
    return Reading(
        _FAMILIES[decoder.value],
        Task.DETECTION,
        decoder,
        classes,
        Background.NEVER if classes else Background.MAYBE,
        pixels=Value(UNIT, Origin.GRAPH, why),
        color=Value("rgb", Origin.GRAPH, why),
        fit=Value("letterbox", Origin.GRAPH, why),
        pad=114,
        iou=None if classes is None else Value(0.45, Origin.DEFAULT, "usual for YOLO"),
        details=YoloDetails(
            Value("columns" if columns else "rows", Origin.GRAPH, "the output's shape")
        ),
    )


def _cells(evidence: Evidence, strides: tuple[int, ...]) -> int:
    width, height = evidence.picture.width, evidence.picture.height
    return sum(math.ceil(width / stride) * math.ceil(height / stride) for stride in strides)


def _raw_form(evidence: Evidence, cells: int) -> tuple[Value[str], bool] | None:
    _, first, second = evidence.outputs[0].shape
    if 3 * cells in (first, second):
        why = f"{3 * cells} candidates, three for each grid cell"
        return Value("yolov5", Origin.GRAPH, why), first != 3 * cells
    if second == cells or (first == cells and evidence.label_count == second - 4):
        why = f"{cells} candidates, one for each grid cell"
        return Value("yolo", Origin.GRAPH, why), second == cells
    if first == cells and first > _MOST_FINAL_DETECTIONS:
        refuse(
            f"a detector with one row for each grid cell, {evidence.outputs[0]}, "
            "as YOLOX and YOLOv6 have",
            "if its boxes are already decoded, set `decoder` to yolov5 (with objectness) or yolo",
        )
    return None


def _form(evidence: Evidence) -> tuple[Value[str], bool] | None:
    """The decoder, and whether candidates run along the last axis."""
    _, first, second = evidence.outputs[0].shape
    notes = export_notes(evidence)
    recorded = notes.value if notes else {}
    arguments = recorded.get("args")
    flags = (recorded.get("end2end"), arguments.get("nms") if isinstance(arguments, dict) else None)
    if notes and second == 6 and any(flag in (True, "true") for flag in flags):
        return Value("yolo_end2end", notes.origin, f"{notes.reason} says so"), False
    usual = first == _USUAL_FINAL_DETECTIONS
    for strides in (_STRIDES, *(() if usual and second == 6 else _RARE_STRIDES)):
        if form := _raw_form(evidence, _cells(evidence, strides)):
            return form
    if first <= _MOST_FINAL_DETECTIONS:
        if second == 6:
            origin = Origin.GRAPH if notes or usual else Origin.GUESS
            return Value("yolo_end2end", origin, f"{first} rows of box, score and class"), False
        extra = {1: "obb", _MASK_COEFFICIENTS: "segment", _HUMAN_KEYPOINT_VALUES: "pose"}
        if usual and second - 6 in extra:
            refuse(UNSUPPORTED_TASKS[extra[second - 6]], DETECT_INSTEAD)
    if notes and evidence.label_count == first - 4:
        return Value(
            "yolo", notes.origin, f"a box and a score for each name in {notes.reason}"
        ), True
    return None


def _forced_form(evidence: Evidence) -> tuple[Value[str], bool]:
    _, first, second = evidence.outputs[0].shape
    decoder = evidence.because(str(evidence.settings.decoder), "")
    if decoder.value == "yolo_end2end":
        return decoder, second != 6
    values = (evidence.label_count or 0) + (4 if decoder.value == "yolo" else 5)
    labels_tell = evidence.labels and values in (first, second)
    return decoder, first == values if labels_tell else first < second


def _refuse_extra_values(evidence: Evidence, values: int) -> None:
    """Without its archive, only the graph tells keypoints or an angle from more classes."""
    widths = _joined_widths(evidence, evidence.graph.outputs[0], values)
    box = next((n for n in range(1, len(widths)) if sum(widths[:n]) == 4), None)
    if box is None:
        extra = values - 4 - (evidence.label_count or 1)
        if extra == _HUMAN_KEYPOINT_VALUES:
            refuse(
                f"probably {UNSUPPORTED_TASKS['pose']}", "if it is a detector, set `decoder: yolo`"
            )
    elif len(widths) > box + 1 and evidence.label_count != values - 4:
        task = {1: "obb", _MASK_COEFFICIENTS: "segment"}.get(widths[-1], "pose")
        refuse(UNSUPPORTED_TASKS[task], DETECT_INSTEAD)


def _joined_widths(evidence: Evidence, tensor: int, width: int, depth: int = 2) -> list[int]:
    """The widths of the parts that were concatenated to make an axis of this width."""
    operator = evidence.source(tensor)[1]
    if not depth or operator is None or operator.name != "CONCATENATION":
        return [width]
    axis = operator.options.get("axis", 0)
    shapes = [evidence.graph.tensors[part].shape for part in operator.inputs]
    widths = [shape[axis] for shape in shapes if -len(shape) <= axis < len(shape)]
    if len(widths) != len(shapes) or sum(widths) != width or len(widths) > 8:
        return [width]
    parts = zip(operator.inputs, widths, strict=True)
    return [n for part, size in parts for n in _joined_widths(evidence, part, size, depth - 1)]


class _Ultralytics(Detector):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self._details = YoloDetails.of(spec)

    def rows(self, outputs: Sequence[Array]) -> Array:
        """Stored values, with one row for each candidate."""
        table = outputs[0].reshape(outputs[0].shape[-2:])
        return table.T if self._details.candidates.value == "columns" else table

    def real(self, stored: Array) -> Array:
        return self.spec.outputs[0].real(stored)

    def scores(self, stored: Array) -> Array:
        return activate(finite(self.real(stored)), self.spec.activation.value)

    def fractions(self, corners: Array) -> Array:
        """Exports differ in their units, and only the values tell."""
        if corners.size and corners.max() > _LARGEST_FRACTION:
            return np.asarray(corners / ((self.spec.picture.width, self.spec.picture.height) * 2))
        return corners


class Yolo(_Ultralytics):
    """v8, 11 and 26: centre, size, class scores."""

    def read(self, outputs: Sequence[Array], placement: Placement, size: Size) -> Findings:
        table = self.rows(outputs)
        scores = self.scores(table[:, 4:].max(axis=1))
        chosen = self.candidates(scores)
        rows = table[chosen]
        corners = self.fractions(corners_of(self.real(rows[:, :4])))
        return self.keep_boxes(corners, scores[chosen], rows[:, 4:].argmax(axis=1), placement, size)


class YoloV5(_Ultralytics):
    """Centre, size, objectness, class scores."""

    def read(self, outputs: Sequence[Array], placement: Placement, size: Size) -> Findings:
        table = self.rows(outputs)
        objectness = self.scores(table[:, 4])
        chosen = self.candidates(objectness)  # no score exceeds its objectness
        rows = table[chosen]
        scores = objectness[chosen] * self.scores(rows[:, 5:].max(axis=1))
        corners = self.fractions(corners_of(self.real(rows[:, :4])))
        return self.keep_boxes(corners, scores, rows[:, 5:].argmax(axis=1), placement, size)


class YoloEndToEnd(_Ultralytics):
    """Corners, score, class."""

    def read(self, outputs: Sequence[Array], placement: Placement, size: Size) -> Findings:
        table = self.rows(outputs)
        scores = self.scores(table[:, 4])
        chosen = self.candidates(scores)
        rows = finite(self.real(table[chosen]))
        classes = np.rint(rows[:, 5]).astype(np.intp)
        return self.keep_boxes(
            self.fractions(rows[:, :4]), scores[chosen], classes, placement, size
        )


FAMILY = Family(recognise, {"yolo": Yolo, "yolov5": YoloV5, "yolo_end2end": YoloEndToEnd})
