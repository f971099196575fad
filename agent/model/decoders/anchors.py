"""Detectors whose boxes are offsets from anchors."""

from collections.abc import Sequence

import numpy as np

from agent.model.decoders.base import Array, Size, activate, finite, sigmoid, softmax
from agent.model.decoders.detector import Detector, corners_of
from agent.model.findings import Findings
from agent.model.preprocess.preprocessor import Placement

_LARGEST_EXPONENT = 20.0


def _exp(values: Array) -> Array:
    return np.asarray(np.exp(np.minimum(values, _LARGEST_EXPONENT)))


class CustomVisionGrid(Detector):
    """For each cell and anchor: x, y, width, height, objectness and class logits."""

    def read(self, outputs: Sequence[Array], placement: Placement, size: Size) -> Findings:
        anchors = np.array(self.details["anchors"]).reshape(-1, 2)
        grid = finite(self.spec.outputs[0].real(outputs[0][0]))
        down, across, _ = grid.shape
        table = grid.reshape(down * across * len(anchors), -1)
        objectness = sigmoid(table[:, 4])
        chosen = self.candidates(objectness)
        rows = table[chosen]
        row, column, anchor = np.unravel_index(chosen, (down, across, len(anchors)))
        centres = np.stack((column, row), axis=1) + sigmoid(rows[:, :2])
        boxes = np.concatenate((centres, _exp(rows[:, 2:4]) * anchors[anchor]), axis=1)
        shares = softmax(rows[:, 5:])
        scores = objectness[chosen] * shares.max(axis=1)
        corners = corners_of(boxes / ((across, down) * 2))
        return self.keep_boxes(corners, scores, shares.argmax(axis=1), placement, size)


class MediaPipe(Detector):
    """For each anchor: y, x, height and width offsets in one tensor, class scores in another."""

    def read(self, outputs: Sequence[Array], placement: Placement, size: Size) -> Findings:
        roles, first = self.details["outputs"], self.details["first class"]
        anchors = self.details["anchors"]
        table = outputs[roles["scores"]].reshape(len(anchors), -1)[:, first:]
        scores = finite(self.spec.outputs[roles["scores"]].real(table.max(axis=1)))
        scores = activate(scores, self.spec.activation.value)
        if calibration := self.details.get("calibration"):
            scores = calibration.apply(scores, table.argmax(axis=1) + first)
        chosen = self.candidates(scores)
        stored = outputs[roles["boxes"]].reshape(len(anchors), -1)[chosen][:, [1, 0, 3, 2]]
        offsets = finite(self.spec.outputs[roles["boxes"]].real(stored)) / self.details["scales"]
        centres, sizes = anchors[chosen, :2], anchors[chosen, 2:]
        growth = _exp(offsets[:, 2:]) if self.details["exponential"] else offsets[:, 2:]
        boxes = np.concatenate((centres + offsets[:, :2] * sizes, growth * sizes), axis=1)
        classes = table[chosen].argmax(axis=1) + first
        return self.keep_boxes(corners_of(boxes), scores[chosen], classes, placement, size)
