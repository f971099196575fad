"""Edge Impulse FOMO: class scores for each cell of a coarse grid."""

from collections.abc import Sequence

import cv2
import numpy as np

from agent.model.decoders.base import Array, Size, activate, finite
from agent.model.decoders.detector import Detector
from agent.model.findings import Findings
from agent.model.preprocess.preprocessor import Placement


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
