"""Every scored answer, and the curves that follow. SQLite sorts them on disk, not in memory."""

import sqlite3
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from agent.evaluation.matching import OVERLAPS, WRONG

RECALLS = np.linspace(0, 1, 101)
THRESHOLDS = np.arange(101) / 100
_ROWS = 4096
_BITS = 1 << np.arange(len(OVERLAPS))


class Ranking:
    def __init__(self) -> None:
        self._db = sqlite3.connect("")
        self._db.execute("CREATE TABLE answers (label TEXT, score REAL, hits INT, errors INT)")

    def add(self, label: str, scores: Iterable[float], matches: NDArray[np.intp]) -> None:
        """`matches` has a row for each score, as `match_boxes` gives them."""
        hits, errors = ((matches >= 0) @ _BITS).tolist(), ((matches == WRONG) @ _BITS).tolist()
        rows = ((label, *row) for row in zip(scores, hits, errors, strict=True))
        self._db.executemany("INSERT INTO answers VALUES (?, ?, ?, ?)", rows)

    def precisions(self, label: str, truths: int) -> NDArray[np.float64]:
        """The best precision at each of OVERLAPS (rows) and each of RECALLS or beyond."""
        self._db.execute("CREATE INDEX IF NOT EXISTS ranks ON answers (label, score DESC)")
        rows = self._db.execute(
            "SELECT hits, errors FROM answers WHERE label = ? ORDER BY score DESC, rowid", (label,)
        )
        best = np.zeros((len(OVERLAPS), len(RECALLS)))
        before = np.zeros((2, len(OVERLAPS)), np.int64)
        while chunk := rows.fetchmany(_ROWS):
            totals = before + (np.array(chunk)[..., None] & _BITS > 0).cumsum(axis=0)
            hits, errors, before = totals[:, 0], totals[:, 1], totals[-1]
            reached = np.searchsorted(RECALLS, hits / truths, "right") - 1
            precision = hits / np.maximum(hits + errors, 1)
            np.maximum.at(best, (np.arange(len(OVERLAPS)), reached), precision)
        return np.maximum.accumulate(best[:, ::-1], axis=1)[:, ::-1]

    def counts_by_threshold(self) -> dict[str, NDArray[np.int64]]:
        """Right and wrong answers (rows) at each of THRESHOLDS, with boxes that overlap by half."""
        counts: dict[str, NDArray[np.int64]] = {}
        for label, step, *sums in self._db.execute(
            "SELECT label, CAST(score * 100 + 1e-6 AS INT), SUM(hits & 1), SUM(errors & 1) "
            "FROM answers GROUP BY 1, 2"
        ):
            table = counts.setdefault(label, np.zeros((2, len(THRESHOLDS)), np.int64))
            table[:, : max(step + 1, 0)] += np.array(sums)[:, None]
        return counts
