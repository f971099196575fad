"""YOLO instance segmentation: a detector's rows end in weights for a set of prototype masks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from msgspec import structs

from agent.model.decoders.base import SCORE_DIGITS, Array, Size, finite
from agent.model.evidence import Evidence, Reading
from agent.model.families.yolo import ExtendedYolo, YoloDetails, read_table
from agent.model.family import Family
from agent.model.findings import Finding, Findings, Point
from agent.model.preprocess.preprocessor import Placement
from agent.model.spec import ModelSpec, Origin, Value

MAX_POLYGON_POINTS = 64
_USUAL_PROTOTYPES = 32
_SAMPLES_PER_CELL = 4  # along each side, which is the input's own resolution
_TOLERANCE = 0.004  # how far a polygon may stray from the outline, as a share of its length


@dataclass(frozen=True, kw_only=True)
class MaskDetails(YoloDetails):
    prototype_axis: Value[int]


def recognise(evidence: Evidence) -> Reading | None:
    ranks = [len(output.shape) for output in evidence.outputs]
    if sorted(ranks) != [3, 4]:
        return None
    shape = evidence.outputs[ranks.index(4)].shape
    axes = [axis for axis, grid in ((3, shape[1:3]), (1, shape[2:])) if evidence.stride(grid)]
    if not axes:
        return None
    usual = 1 if evidence.picture.data_format.value == "channels_first" else 3
    axis = max(axes, key=lambda axis: (shape[axis] == _USUAL_PROTOTYPES, axis == usual))
    decoder = evidence.because("yolo_masks", f"a YOLO table, and {shape[axis]} prototype masks")
    reading = read_table(evidence, decoder, "masks", shape[axis], ranks.index(3))
    if reading is None:
        return None
    found = Value(axis, Origin.GRAPH, "the output's shape")
    return replace(reading, details=MaskDetails(**vars(reading.details), prototype_axis=found))


class YoloMasks(ExtendedYolo):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        details = MaskDetails.of(spec)
        self._position, self._axis = 1 - self.table.position, details.prototype_axis.value

    def read(self, outputs: Sequence[Array], placement: Placement, size: Size) -> Findings:
        prototypes = np.moveaxis(outputs[self._position][0], self._axis - 1, 0)
        found = self.table.choose(outputs)

        def with_mask(finding: Finding, row: int) -> Finding:
            return self._outlined(finding, prototypes, found.extras[row], placement, size)

        return self.keep_boxes(
            self.table.corners(found), found.scores, found.classes, placement, size, with_mask
        )

    def _outlined(
        self, finding: Finding, prototypes: Array, weights: Array, placement: Placement, size: Size
    ) -> Finding:
        """Only the cells under the box are computed."""
        box = np.reshape(finding.box or (), (2, 2))
        cells = np.array(prototypes.shape[:0:-1])
        start, end = (box / size - placement[:2]) / placement[2:] * cells
        left, top = first = np.clip(np.floor(start - 0.5), 0, cells - 1).astype(int)
        right, bottom = np.maximum(np.ceil(end + 0.5).astype(int), first + 1)
        under = self.spec.outputs[self._position].real(prototypes[:, top:bottom, left:right])
        levels = finite(np.einsum("c,cyx->yx", weights, under))
        samples = np.maximum(np.rint((end - start) * _SAMPLES_PER_CELL), 1).astype(int)
        step = (end - start) / samples
        # From the middle of a sample to its place among the middles of the cells.
        to_cells = np.column_stack((np.diag(step), start - first + step / 2 - 0.5))
        enlarged = cv2.warpAffine(
            levels,
            to_cells,
            samples.tolist(),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )
        covered = (enlarged > 0).view(np.uint8)
        area = cv2.countNonZero(covered) / covered.size * np.prod((box[1] - box[0]) / size)
        return structs.replace(
            finding, area=round(float(area), SCORE_DIGITS), polygon=_polygon(covered, box)
        )


def _polygon(covered: Array, box: Array) -> tuple[Point, ...] | None:
    """The outline of the largest part of a mask that fills `box`."""
    parts, _ = cv2.findContours(covered, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if not parts:
        return None
    outline = max(parts, key=cv2.contourArea)
    tolerance = max(_TOLERANCE * cv2.arcLength(outline, True), 0.5)
    while len(points := cv2.approxPolyDP(outline, tolerance, True)) > MAX_POLYGON_POINTS:
        tolerance *= 1.5
    pixels = box[0] + (points[:, 0] + 0.5) / covered.shape[::-1] * (box[1] - box[0])
    return tuple((x, y) for x, y in pixels.astype(int).tolist()) if len(points) > 2 else None


FAMILY = Family(recognise, {"yolo_masks": YoloMasks})
