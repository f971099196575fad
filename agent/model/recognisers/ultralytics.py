"""Ultralytics YOLO v5, v8, 11 and 26."""

import ast
import math
from dataclasses import replace
from typing import Any

from agent.model.bundle import ULTRALYTICS_METADATA
from agent.model.labels.files import LabelList, labels_from_data, parse_json, parse_yaml
from agent.model.labels.matching import Background
from agent.model.preprocess.presets import UNIT
from agent.model.recognisers.evidence import Evidence, Reading, refuse
from agent.model.spec import Origin, Value
from agent.support.errors import InputError
from agent.support.files import decode_text

MAX_LITERAL_CHARACTERS = 512 * 1024
ARCHIVE_NAMES = ("metadata.json", "TFLITE_ULTRALYTICS_METADATA.json", "temp_meta.txt", "meta.txt")

_STRIDES = (8, 16, 32)
_RARE_STRIDES = ((8, 16, 32, 64), (4, 8, 16, 32), (16, 32))  # P6, P2 and tiny heads
_USUAL_FINAL_DETECTIONS = 300
_FAMILIES = {
    "yolo": "Ultralytics YOLO v8, 11 or 26",
    "yolov5": "Ultralytics YOLOv5",
    "yolo_end2end": "Ultralytics YOLO, end to end",
}
_UNSUPPORTED_TASKS = {
    "segment": "a YOLO instance segmentation (mask) model",
    "pose": "a YOLO pose model",
    "obb": "a YOLO oriented-box model",
}
_MASK_COEFFICIENTS = 32
_HUMAN_KEYPOINT_VALUES = 51
_COARSEST_SCORE_STEP = 0.05
_MOST_FINAL_DETECTIONS = 1000
_DETECT_INSTEAD = "export a detection or classification model"


def export_notes(evidence: Evidence) -> Value[dict[str, Any]] | None:
    """What the exporter recorded, in the model's archive or else beside it."""
    for name in ARCHIVE_NAMES:
        if name in evidence.archive:
            text = decode_text(evidence.archive[name], name)
            notes = parse_json(text, name) if name.endswith(".json") else _literal(text, name)
            if isinstance(notes, dict) and ("names" in notes or "stride" in notes):
                return Value(notes, Origin.METADATA, f"{name} inside the model")
    if content := evidence.side_file(ULTRALYTICS_METADATA):
        notes = parse_yaml(decode_text(content, ULTRALYTICS_METADATA), ULTRALYTICS_METADATA)
        if isinstance(notes, dict) and "names" in notes:
            return Value(notes, Origin.SIDE_FILE, ULTRALYTICS_METADATA)
    return None


def _literal(text: str, name: str) -> Any:
    if not text.lstrip().startswith("{"):
        return None
    try:
        if len(text) <= MAX_LITERAL_CHARACTERS:
            return ast.literal_eval(text.strip())
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        pass
    raise InputError(
        f"{name} inside the model: expected a dictionary literal of at most "
        f"{MAX_LITERAL_CHARACTERS} characters, found something else"
    )


def recorded_labels(evidence: Evidence) -> Value[LabelList] | None:
    notes = export_notes(evidence)
    if notes is None or not notes.value.get("names"):
        return None
    return Value(labels_from_data(notes.value["names"], notes.reason), notes.origin, notes.reason)


def is_detector(evidence: Evidence) -> bool:
    notes = export_notes(evidence)
    return notes is not None and notes.value.get("task") == "detect"


def refuse_other_tasks(evidence: Evidence) -> None:
    """No setting makes these readable."""
    notes = export_notes(evidence)
    if notes is None:
        return
    task = str(notes.value.get("task", "detect"))
    if task not in ("detect", "classify", "semantic"):
        refuse(_UNSUPPORTED_TASKS.get(task, f"an Ultralytics {task[:40]!r} model"), _DETECT_INSTEAD)
    described = [notes.value.get(key) for key in ("description", "head")]
    if any(
        isinstance(text, str) and "rtdetr" in text.casefold().replace("-", "") for text in described
    ):
        refuse("an RT-DETR model", "export a YOLO model")


def with_conventions(evidence: Evidence, reading: Reading) -> Reading | None:
    """An Ultralytics classifier or semantic segmenter."""
    notes = export_notes(evidence)
    if notes is None and "ultralytics." in evidence.tensor_names:
        notes = Value({}, Origin.GRAPH, "the layers' names")
    if notes is None:
        return None
    why = f"Ultralytics convention, known from {notes.reason}"
    fit = "crop" if reading.task == "classification" else "letterbox"
    return replace(
        reading,
        family=f"Ultralytics YOLO {reading.task}",
        pixels=Value(UNIT, notes.origin, why),
        color=Value("rgb", notes.origin, why),
        fit=Value(fit, notes.origin, why),
        pad=114,
    )


def recognise(evidence: Evidence) -> Reading | None:
    shapes = sorted((output.shape for output in evidence.outputs), key=len)
    if [len(shape) for shape in shapes] == [3, 4] and _MASK_COEFFICIENTS in shapes[1][1::2]:
        refuse(_UNSUPPORTED_TASKS["segment"], _DETECT_INSTEAD)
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
        "detection",
        decoder,
        classes,
        Background.NEVER if classes else Background.MAYBE,
        pixels=Value(UNIT, Origin.GRAPH, why),
        color=Value("rgb", Origin.GRAPH, why),
        fit=Value("letterbox", Origin.GRAPH, why),
        pad=114,
        iou=None if classes is None else Value(0.45, Origin.DEFAULT, "usual for YOLO"),
        details={
            "candidates": Value(
                "columns" if columns else "rows", Origin.GRAPH, "the output's shape"
            )
        },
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
            refuse(_UNSUPPORTED_TASKS[extra[second - 6]], _DETECT_INSTEAD)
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
                f"probably {_UNSUPPORTED_TASKS['pose']}", "if it is a detector, set `decoder: yolo`"
            )
    elif len(widths) > box + 1 and evidence.label_count != values - 4:
        task = {1: "obb", _MASK_COEFFICIENTS: "segment"}.get(widths[-1], "pose")
        refuse(_UNSUPPORTED_TASKS[task], _DETECT_INSTEAD)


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
