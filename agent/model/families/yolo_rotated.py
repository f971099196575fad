"""YOLO oriented boxes: centre and size, and at the end of each row an angle in radians."""

from collections.abc import Sequence

import cv2
import numpy as np
from msgspec import structs

from agent.model.decoders.base import Array, Size, pixel_points
from agent.model.evidence import Evidence, Reading
from agent.model.exporters.ultralytics import recorded_task
from agent.model.families.yolo import ExtendedYolo, extra_values, read_table
from agent.model.family import Family
from agent.model.findings import Finding, Findings
from agent.model.preprocess.preprocessor import Placement
from agent.model.spec import Origin

_UNIT_SQUARE = np.array([(-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5)])


def recognise(evidence: Evidence) -> Reading | None:
    task, extra = recorded_task(evidence), extra_values(evidence)
    if extra is None:
        return None
    if task == "obb" or evidence.forced:
        decoder = evidence.because("yolo_rotated", "its notes say so", Origin.METADATA)
    elif task or extra.value != 1:
        return None
    elif extra.origin is Origin.GUESS:
        why = "rows of box, score, class and angle; other exporters fill seven values otherwise"
        decoder = evidence.guess("yolo_rotated", why)
    else:
        decoder = evidence.because("yolo_rotated", "the graph adds an angle to each box")
    return read_table(evidence, decoder, "rotated boxes", 1)


class YoloRotated(ExtendedYolo):
    def read(self, outputs: Sequence[Array], placement: Placement, size: Size) -> Findings:
        found = self.table.choose(outputs)
        # Only pixels are square, and so only they can be turned.
        sides = (self.spec.picture.width, self.spec.picture.height)
        boxes, angles = self.table.fractions(found.boxes) * (sides * 2), found.extras[:, 0]
        cos, sin = np.cos(angles), np.sin(angles)
        turns = np.stack((cos, sin, -sin, cos), axis=1).reshape(-1, 2, 2)
        corners = (boxes[:, None, :2] + (_UNIT_SQUARE * boxes[:, None, 2:]) @ turns) / sides

        def with_corners(finding: Finding, row: int) -> Finding:
            pixels = pixel_points(corners[row], placement, size).tolist()
            return structs.replace(finding, corners=tuple((x, y) for x, y in pixels))

        def suppress(rows: Array, classes: Array, iou: float) -> Array:
            return _suppress(boxes[rows], angles[rows], classes, iou)

        around = np.hstack((corners.min(axis=1), corners.max(axis=1)))
        return self.keep_boxes(
            around, found.scores, found.classes, placement, size, with_corners, suppress
        )


def _suppress(boxes: Array, angles: Array, classes: Array, iou: float) -> Array:
    """By the overlap of the turned boxes: the upright ones round moored ships overlap widely."""
    kept = []
    for index in np.unique(classes):
        rows = np.flatnonzero(classes == index)
        turned = np.column_stack((boxes[rows], np.degrees(angles[rows]))).tolist()
        shapes = [((x, y), (w, h), angle) for x, y, w, h, angle in turned]
        ranks = list(map(float, range(len(rows), 0, -1)))
        kept.append(rows[np.asarray(cv2.dnn.NMSBoxesRotated(shapes, ranks, 0.0, iou), np.intp)])
    return np.sort(np.concatenate(kept, axis=None))


FAMILY = Family(recognise, {"yolo_rotated": YoloRotated})
