"""Azure Custom Vision. Its `Image.` properties contradict its models, so they are never read."""

import math
from dataclasses import replace
from typing import Any

from agent.model.bundle import MANIFEST, PROPERTIES
from agent.model.labels.files import parse_json
from agent.model.labels.matching import Background
from agent.model.preprocess.presets import CUSTOM_VISION_MEAN, RAW, RAW_BGR
from agent.model.recognisers.evidence import Evidence, Reading
from agent.model.spec import Origin, Value
from agent.support.errors import InputError
from agent.support.files import decode_text

_ANCHORS: tuple[float, ...] = (0.573, 0.677, 1.87, 2.06, 3.34, 5.47, 7.88, 3.53, 9.77, 9.17)
_BIASES = "CustomVision.Postprocess.Yolo.Biases"
_NMS = "CustomVision.Postprocess.Yolo.NmsThreshold"
_GRID_STRIDE = 32
_OLD_SIDE = 227
_WHY = "Custom Vision convention"


def _document(evidence: Evidence, name: str) -> dict[str, Any]:
    content = evidence.side_file(name)
    data = parse_json(decode_text(content, name), name) if content else {}
    return data if isinstance(data, dict) else {}


def _signature(evidence: Evidence) -> Origin | None:
    outputs = [output.name.removesuffix(":0") for output in evidence.outputs]
    if evidence.input.name.removesuffix(":0") == "Placeholder" and outputs in (
        ["model_outputs"],
        ["loss"],
    ):
        return Origin.GRAPH
    if "DomainType" in _document(evidence, MANIFEST) or any(
        key.startswith("CustomVision.") for key in _document(evidence, PROPERTIES)
    ):
        return Origin.SIDE_FILE
    return None


def with_conventions(evidence: Evidence, reading: Reading) -> Reading | None:
    origin = _signature(evidence)
    if origin is None or reading.task != "classification":
        return None
    family = "Custom Vision classifier"
    if "data_bn" in evidence.tensor_names or "batchnorm1" in evidence.tensor_names:
        pixels = Value(RAW_BGR, Origin.GRAPH, "the graph subtracts the mean itself (data_bn)")
    elif evidence.picture.width == _OLD_SIDE or evidence.outputs[0].name.startswith("loss"):
        why = "an older General or Landmark export; Retail needs the preset custom_vision_retail"
        pixels, family = Value(CUSTOM_VISION_MEAN, Origin.GUESS, why), f"{family}, older"
    else:
        pixels = Value(replace(RAW, color="rgb"), origin, f"{_WHY} for [S1], which has no data_bn")
        family += " [S1]"
    return replace(
        reading,
        family=family,
        pixels=pixels,
        color=Value(str(pixels.value.color), origin, _WHY),
        fit=Value("crop", origin, _WHY),
        activation=Value("none", origin, "Custom Vision's scores are final"),
    )


def recognise_s1(evidence: Evidence) -> Reading | None:
    roles = {
        role: position
        for role in ("boxes", "scores", "classes")
        for position, output in enumerate(evidence.outputs)
        if f"detected_{role}" in output.name
    }
    if len(set(roles.values())) != 3:
        return None
    return Reading(
        "Custom Vision detector [S1]",
        "detection",
        evidence.because("custom_vision_s1", "the outputs are named detected_*"),
        None,
        Background.MAYBE,
        pixels=Value(RAW, Origin.GRAPH, _WHY),
        color=Value("rgb", Origin.GRAPH, _WHY),
        fit=Value("stretch", Origin.GRAPH, _WHY),
        details={
            "outputs": Value(roles, Origin.GRAPH, "their names"),
            "box order": Value((0, 1, 2, 3), Origin.GRAPH, _WHY),
            "box type": Value("boundaries", Origin.GRAPH, _WHY),
            "box units": Value("fractions", Origin.GRAPH, _WHY),
        },
    )


def recognise_grid(evidence: Evidence) -> Reading | None:
    if len(evidence.outputs) != 1 or len(shape := evidence.outputs[0].shape) != 4:
        return None
    origin = Origin.SETTING if evidence.forced else _signature(evidence)
    if origin is None or (shape[1:3] == (1, 1) and evidence.picture.width > _GRID_STRIDE):
        return None
    anchors = Value(_ANCHORS, Origin.DEFAULT, "Custom Vision's usual anchors")
    if biases := _numbers(evidence, _BIASES):
        anchors = Value(biases, Origin.SIDE_FILE, PROPERTIES)
    per_anchor, rest = divmod(shape[3], len(anchors.value) // 2 or 1)
    if rest or per_anchor < 6 or len(anchors.value) % 2:
        return None
    iou: Value[float | None] = Value(0.45, Origin.DEFAULT, _WHY)
    if (stated := _numbers(evidence, _NMS)) and 0 < stated[0] <= 1:
        iou = Value(stated[0], Origin.SIDE_FILE, PROPERTIES)
    return Reading(
        "Custom Vision detector, General (compact)",
        "detection",
        evidence.because(
            "custom_vision_grid", "a Custom Vision export with one grid output", origin
        ),
        per_anchor - 5,
        pixels=Value(RAW, Origin.GRAPH, _WHY),
        color=Value("bgr", Origin.GRAPH, _WHY),
        fit=Value("stretch", Origin.GRAPH, _WHY),
        iou=iou,
        details={"anchors": anchors},
    )


def _numbers(evidence: Evidence, key: str) -> tuple[float, ...]:
    """Every property is text, even a number or a list."""
    text = str(_document(evidence, PROPERTIES).get(key) or "").strip("[] ")
    try:
        values = tuple(float(part) for part in text.split(",")) if text else ()
        if all(map(math.isfinite, values)):
            return values
    except ValueError:
        pass
    raise InputError(f"{PROPERTIES}: expected numbers in {key}, found {text[:60]!r}")
