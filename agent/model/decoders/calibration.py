"""Per-class score calibration, as TFLite metadata defines it."""

import math
from dataclasses import dataclass

import numpy as np

from agent.model.decoders.base import Array, sigmoid
from agent.support.errors import InputError
from agent.support.files import decode_text

_TINY = 1e-16
_UNCALIBRATED = (0.0, 0.0, 0.0, math.inf)  # every score is below this minimum


@dataclass(frozen=True, eq=False)
class ScoreCalibration:
    rows: Array  # scale, slope, offset and minimum for each class, then a row for all others
    transformation: str
    default: float

    @classmethod
    def parse(
        cls, content: bytes, source: str, transformation: str, default: float
    ) -> "ScoreCalibration":
        rows = []
        for number, line in enumerate(decode_text(content, source).splitlines(), 1):
            try:
                row = tuple(map(float, line.split(","))) if line.strip() else None
            except ValueError:
                row = ()
            if row is not None and not (len(row) in (3, 4) and all(map(math.isfinite, row))):
                raise InputError(
                    f"{source}, line {number}: expected scale, slope, offset and an optional "
                    f"minimum, found {line[:60]!r}"
                )
            rows.append((*row, -math.inf)[:4] if row else _UNCALIBRATED)
        return cls(np.array([*rows, _UNCALIBRATED]), transformation, default)

    def apply(self, scores: Array, classes: Array) -> Array:
        scale, slope, offset, minimum = self.rows[np.clip(classes, -1, len(self.rows) - 1)].T
        x = scores.astype(np.float64)
        if self.transformation == "LOG":
            x = np.log(np.maximum(x, _TINY))
        elif self.transformation == "INVERSE_LOGISTIC":
            x = np.log(np.maximum(x, _TINY)) - np.log(np.maximum(1 - x, _TINY))
        return np.where(scores < minimum, self.default, scale * sigmoid(slope * x + offset))

    def __str__(self) -> str:
        return (
            f"{self.transformation.lower()}, {len(self.rows) - 1} lines, default {self.default:g}"
        )
