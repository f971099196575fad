"""What Ultralytics records about an export, and how it feeds its models."""

import ast
from dataclasses import replace
from typing import Any

from agent.model.bundle import ULTRALYTICS_METADATA
from agent.model.evidence import Evidence, Reading, refuse
from agent.model.labels.files import LabelList, labels_from_data, parse_json, parse_yaml
from agent.model.preprocess.presets import UNIT
from agent.model.spec import Origin, Value
from agent.support.errors import InputError
from agent.support.files import decode_text

MAX_LITERAL_CHARACTERS = 512 * 1024
ARCHIVE_NAMES = ("metadata.json", "TFLITE_ULTRALYTICS_METADATA.json", "temp_meta.txt", "meta.txt")
_TASKS = (None, "detect", "classify", "semantic", "segment", "pose", "obb")


def export_notes(evidence: Evidence) -> Value[dict[str, Any]] | None:
    """What the exporter recorded, in the model's archive or else beside it."""
    if "ultralytics" not in evidence.notes:
        evidence.notes["ultralytics"] = _read_notes(evidence)
    return evidence.notes["ultralytics"]


def _read_notes(evidence: Evidence) -> Value[dict[str, Any]] | None:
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


def recorded_task(evidence: Evidence) -> str | None:
    notes = export_notes(evidence)
    return str(notes.value["task"]) if notes and "task" in notes.value else None


def is_detector(evidence: Evidence) -> bool:
    return recorded_task(evidence) == "detect"


def refuse_other_tasks(evidence: Evidence) -> None:
    """No setting makes these readable."""
    notes = export_notes(evidence)
    if notes is None:
        return
    if (task := recorded_task(evidence)) not in _TASKS:
        refuse(f"an Ultralytics {str(task)[:40]!r} model", "export it for another task")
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
    fit = "letterbox" if reading.task.behaviour.tracked else "crop"
    return replace(
        reading,
        family=f"Ultralytics YOLO {reading.task}",
        pixels=Value(UNIT, notes.origin, why),
        color=Value("rgb", notes.origin, why),
        fit=Value(fit, notes.origin, why),
        pad=114,
    )
