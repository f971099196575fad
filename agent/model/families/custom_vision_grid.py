"""Custom Vision's General (compact) detectors: one grid of offsets from anchors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from agent.model.bundle import PROPERTIES
from agent.model.decoders.anchor_grid import read_grid
from agent.model.decoders.base import Array, Size
from agent.model.decoders.detector import Detector
from agent.model.evidence import Evidence, Reading
from agent.model.exporters.custom_vision import CONVENTION, signature, stated_numbers
from agent.model.family import Details, Family
from agent.model.findings import Findings
from agent.model.preprocess.preprocessor import Placement
from agent.model.preprocess.presets import RAW
from agent.model.spec import ModelSpec, Origin, Value
from agent.model.tasks import Task

_ANCHORS: tuple[float, ...] = (0.573, 0.677, 1.87, 2.06, 3.34, 5.47, 7.88, 3.53, 9.77, 9.17)
_BIASES = "CustomVision.Postprocess.Yolo.Biases"
_NMS = "CustomVision.Postprocess.Yolo.NmsThreshold"
_GRID_STRIDE = 32


@dataclass(frozen=True)
class GridDetails(Details):
    anchors: Value[tuple[float, ...]]  # the width and height of each, in cells


def recognise(evidence: Evidence) -> Reading | None:
    if len(evidence.outputs) != 1 or len(shape := evidence.outputs[0].shape) != 4:
        return None
    origin = Origin.SETTING if evidence.forced else signature(evidence)
    if origin is None or (shape[1:3] == (1, 1) and evidence.picture.width > _GRID_STRIDE):
        return None
    anchors = Value(_ANCHORS, Origin.DEFAULT, "Custom Vision's usual anchors")
    if biases := stated_numbers(evidence, _BIASES):
        anchors = Value(biases, Origin.SIDE_FILE, PROPERTIES)
    per_anchor, rest = divmod(shape[3], len(anchors.value) // 2 or 1)
    if rest or per_anchor < 6 or len(anchors.value) % 2:
        return None
    iou: Value[float | None] = Value(0.45, Origin.DEFAULT, CONVENTION)
    if (stated := stated_numbers(evidence, _NMS)) and 0 < stated[0] <= 1:
        iou = Value(stated[0], Origin.SIDE_FILE, PROPERTIES)
    return Reading(
        "Custom Vision detector, General (compact)",
        Task.DETECTION,
        evidence.because(
            "custom_vision_grid", "a Custom Vision export with one grid output", origin
        ),
        per_anchor - 5,
        pixels=Value(RAW, Origin.GRAPH, CONVENTION),
        color=Value("bgr", Origin.GRAPH, CONVENTION),
        fit=Value("stretch", Origin.GRAPH, CONVENTION),
        iou=iou,
        details=GridDetails(anchors),
    )


class CustomVisionGrid(Detector):
    """For each cell and anchor: x, y, width, height, objectness and class logits."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self._details = GridDetails.of(spec)

    def read(self, outputs: Sequence[Array], placement: Placement, size: Size) -> Findings:
        anchors = np.reshape(self._details.anchors.value, (-1, 2)) / outputs[0].shape[2:0:-1]
        return self.keep_boxes(*read_grid(self, 0, outputs[0], anchors, "softmax"), placement, size)


FAMILY = Family(recognise, {"custom_vision_grid": CustomVisionGrid})
