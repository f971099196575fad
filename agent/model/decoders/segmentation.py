"""A class for every pixel, as scores or as indices."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from agent.model.decoders.base import (
    SCORE_DIGITS,
    Array,
    Decoder,
    Size,
    activate,
    finite,
    pixel_box,
)
from agent.model.findings import Finding, Findings, Mask
from agent.model.labels.axis import LabelledAxis
from agent.model.labels.files import MAX_LABELS
from agent.model.preprocess.preprocessor import Placement
from agent.support.errors import Failure

LEAST_AREA = 0.001  # of the picture; less than this is speckle
_SCORED_PIXELS = 1024  # a class's score is a mean over about this many of its pixels


class Segmentation(Decoder):
    def read(self, outputs: Sequence[Array], placement: Placement, size: Size) -> Findings:
        classes, planes = self._classes(finite(outputs[0]))
        window, region = _inside_picture(classes.shape, placement)
        classes = classes[window]
        down, across = classes.shape
        areas = np.bincount(classes.reshape(-1)) * (region.width * region.height / classes.size)
        findings = []
        for index in np.flatnonzero(areas >= LEAST_AREA).tolist():
            if not self.spec.reports(index):
                continue
            covered = classes == index
            x, y, w, h = cv2.boundingRect(covered.view(np.uint8))
            box = pixel_box((x / across, y / down, (x + w) / across, (y + h) / down), region, size)
            score = 1.0 if planes is None else self._score(planes[:, *window], covered, index)
            area = round(float(areas[index]), SCORE_DIGITS)
            findings.append(Finding(self.spec.label(index), index, score, box, area))
        findings.sort(key=lambda finding: (-finding.score, -(finding.area or 0)))
        return self.keep(findings, Mask(classes, region))

    def _classes(self, stored: Array) -> tuple[Array, Array | None]:
        """Each pixel's class, and the stored scores as [class, row, column] if there are any."""
        form, output = self.details["form"], self.spec.outputs[0]
        if form == "scores":
            axis = self.details["label axis"]
            planes = LabelledAxis.attach(self.spec.labels, stored.shape, axis).slices(stored)[:, 0]
            return stored.argmax(axis)[0], planes
        plane = output.real(stored).reshape([length for length in stored.shape if length > 1])
        if form == "foreground":
            chance = activate(plane, self.spec.activation.value)
            return (chance > 0.5).astype(np.intp), np.stack((1 - chance, chance))
        classes = np.rint(plane).astype(np.intp)
        if not 0 <= classes.min() <= classes.max() < MAX_LABELS:
            raise Failure(f"expected class indices, found {classes.min()} to {classes.max()}")
        return classes, None

    def _score(self, planes: Array, covered: Array, index: int) -> float:
        pixels = np.flatnonzero(covered)
        rows, columns = np.divmod(
            pixels[:: math.ceil(len(pixels) / _SCORED_PIXELS)], covered.shape[1]
        )
        sample = planes[:, rows, columns]
        if self.details["form"] == "scores":
            sample = activate(self.spec.outputs[0].real(sample), self.spec.activation.value, 0)
        return round(float(sample[index].mean()), SCORE_DIGITS)


def _inside_picture(
    shape: tuple[int, ...], placement: Placement
) -> tuple[tuple[slice, slice], Placement]:
    """The cells that are not letterbox padding, and the region of the picture that they show."""

    def span(start: float, extent: float, cells: int) -> tuple[slice, float, float]:
        if extent <= 1:
            return slice(None), start, extent
        first = min(round(-start / extent * cells), cells - 1)
        return slice(first, max(round((1 - start) / extent * cells), first + 1)), 0.0, 1.0

    rows, top, height = span(placement.top, placement.height, shape[0])
    columns, left, width = span(placement.left, placement.width, shape[1])
    return (rows, columns), Placement(left, top, width, height)
