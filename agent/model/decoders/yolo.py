"""The three output forms of Ultralytics detectors."""

from collections.abc import Sequence

import numpy as np

from agent.model.decoders.base import Array, Size, activate, finite
from agent.model.decoders.detector import Detector, corners_of
from agent.model.findings import Findings
from agent.model.preprocess.preprocessor import Placement

# Fractions overshoot 1 a little, while no box in pixels stays this near the corner.
_LARGEST_FRACTION = 3.0


class _Ultralytics(Detector):
    def rows(self, outputs: Sequence[Array]) -> Array:
        """Stored values, with one row for each candidate."""
        table = outputs[0].reshape(outputs[0].shape[-2:])
        return table.T if self.details["candidates"] == "columns" else table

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
