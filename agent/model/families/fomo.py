"""Edge Impulse FOMO: class scores for each cell of a coarse grid."""

from collections.abc import Sequence

import cv2
import numpy as np

from agent.model.decoders.base import Array, Size, activate, finite
from agent.model.decoders.detector import Detector
from agent.model.evidence import Evidence, Reading
from agent.model.exporters.edge_impulse import is_edge_impulse
from agent.model.family import Family
from agent.model.findings import Findings
from agent.model.labels.matching import Background
from agent.model.preprocess.preprocessor import Placement
from agent.model.tasks import Task

_FOMO_STRIDE = 8


def recognise(evidence: Evidence) -> Reading | None:
    if len(evidence.outputs) != 1 or len(shape := evidence.outputs[0].shape) != 4 or shape[3] < 2:
        return None
    stride, activation = evidence.stride(shape[1:3]), evidence.activation("softmax")
    signed = is_edge_impulse(evidence)
    likely = (
        stride
        and activation.value == "none"
        and (stride >= 2 if signed else stride == _FOMO_STRIDE)
    )
    if not (likely or evidence.forced):
        return None
    reason = f"class probabilities for each cell of a {shape[2]}×{shape[1]} grid"
    return Reading(
        "Edge Impulse FOMO",
        Task.DETECTION,
        evidence.because("fomo", reason)
        if signed
        else evidence.guess("fomo", reason, segmentation="a coarse segmentation"),
        shape[3],
        Background.FIRST,
        activation=activation,
        hidden=frozenset({0}),
    )


class Fomo(Detector):
    """Touching cells of a class are one object. Its box marks its centre, not its extent."""

    def read(self, outputs: Sequence[Array], placement: Placement, size: Size) -> Findings:
        grid = finite(self.spec.outputs[0].real(outputs[0][0]))
        grid = activate(grid, self.spec.activation.value)[..., 1:]  # class 0 is the background
        down, across, _ = grid.shape
        peaks = grid.max(axis=(0, 1))
        corners, scores, classes = [], [], []
        for channel in self.candidates(peaks):
            plane = grid[..., channel]
            lit = (plane >= min(self.threshold, peaks[channel])).astype(np.uint8)
            count, groups, stats, _ = cv2.connectedComponentsWithStats(lit)
            for group in range(1, count):
                x, y, width, height = stats[group, :4]
                corners.append((x / across, y / down, (x + width) / across, (y + height) / down))
                window = np.s_[y : y + height, x : x + width]
                scores.append(plane[window][groups[window] == group].max())
                classes.append(channel + 1)
        return self.keep_boxes(
            np.array(corners), np.array(scores), np.array(classes), placement, size
        )


FAMILY = Family(recognise, {"fomo": Fomo}, many_exporters=True)
