"""Pairs the boxes that a model found with the true ones, by COCO's rules."""

import numpy as np
from numpy.typing import NDArray

from agent.evaluation.data import Bounds, Truth

OVERLAPS = np.linspace(0.5, 0.95, 10)
#: Of one class in one picture.
MAX_FOUND = 100
WRONG, IN_A_CROWD = -1, -2


def match_boxes(found: list[Bounds], truths: list[Truth]) -> NDArray[np.intp]:
    """For each found box, best first, and each of OVERLAPS: its truth's index, or why not."""
    matches = np.full((len(found), len(OVERLAPS)), WRONG, np.intp)
    if not (found and truths):
        return matches
    crowd = np.array([truth.crowd for truth in truths])
    overlaps = _overlaps(np.array(found), np.array([truth.box for truth in truths]), crowd)
    free = np.tile(~crowd, (len(OVERLAPS), 1))
    levels = np.arange(len(OVERLAPS))
    for row in np.flatnonzero(overlaps.max(axis=1) >= OVERLAPS[0]):
        offered = np.where(free, overlaps[row], 0)
        best = offered.argmax(axis=1)
        hit = offered[levels, best] >= OVERLAPS
        in_a_crowd = overlaps[row][crowd].max(initial=0) >= OVERLAPS
        matches[row] = np.where(hit, best, np.where(in_a_crowd, IN_A_CROWD, WRONG))
        free[levels[hit], best[hit]] = False
    return matches


def _overlaps(
    found: NDArray[np.float64], true: NDArray[np.float64], crowd: NDArray[np.bool_]
) -> NDArray[np.float64]:
    """Intersection over union; with a crowd, over the found box alone."""
    ends = np.minimum(found[:, None, 2:], true[:, 2:])
    shared = (ends - np.maximum(found[:, None, :2], true[:, :2])).clip(0).prod(axis=2)
    own, others = ((boxes[:, 2:] - boxes[:, :2]).prod(axis=1) for boxes in (found, true))
    whole = own[:, None] + np.where(crowd, 0, others - shared)
    # Rounded, since fractions of a picture leave an overlap of exactly a half just short of it.
    return np.asarray((shared / np.maximum(whole, 1e-12)).round(9) + 1e-12)
