"""Finished detections in separate tensors: SSD, EfficientDet and Custom Vision [S1]."""

from collections.abc import Sequence

import numpy as np

from agent.model.decoders.base import Array, Size, activate, finite
from agent.model.decoders.detector import Detector, corners_of
from agent.model.findings import Findings
from agent.model.preprocess.preprocessor import Placement
from agent.model.spec import ModelSpec


class Boxes(Detector):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self._roles = self.details["outputs"]
        self._order = np.array(self.details["box order"])
        self._filtered = spec.only is not None or bool(spec.ignored)

    def read(self, outputs: Sequence[Array], placement: Placement, size: Size) -> Findings:
        def read(role: str) -> Array:
            index: int = self._roles[role]
            return self.spec.outputs[index].real(outputs[index]).reshape(-1)

        scores = read("scores")
        if "count" in self._roles:  # later rows hold whatever was in memory
            scores = scores[: max(0, round(finite(read("count")).item(0)))]
        scores = activate(finite(scores), self.spec.activation.value)
        classes = np.rint(finite(read("classes")[: len(scores)])).astype(np.intp)
        if calibration := self.details.get("calibration"):
            scores = calibration.apply(scores, classes)
        rows = np.arange(len(scores)) if self._filtered else self.candidates(scores)
        boxes = read("boxes").reshape(-1, 4)[rows][:, self._order]
        if self.details["box type"] == "centre":
            boxes = corners_of(boxes)
        elif self.details["box type"] == "upper left":
            boxes[:, 2:] += boxes[:, :2]
        if self.details["box units"] == "pixels":
            boxes /= (self.spec.picture.width, self.spec.picture.height) * 2
        return self.keep_boxes(boxes, scores[rows], classes[rows], placement, size)
