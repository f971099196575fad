"""Pairs rows with columns at the least total cost, by shortest augmenting paths."""

import heapq
import math
from collections.abc import Mapping


def assign(costs: Mapping[int, Mapping[int, float]], unpaired: float) -> dict[int, int]:
    """The row of each column that gets one. A row that gets no column costs `unpaired`.

    `costs` has only the pairs that are allowed. Rows and columns are numbered from 0.
    """
    row_of: dict[int, int] = {}
    prices: dict[int, float] = {}
    # Each row has a column of its own, below zero, that stands for none.
    choices = {row: {**columns, ~row: unpaired} for row, columns in costs.items()}
    for newcomer in choices:
        reached: dict[int, tuple[float, int | None]] = {}
        queue: list[tuple[float, int, int | None]] = []
        best: dict[int, float] = {}
        row, base, column = newcomer, 0.0, None
        while True:
            for other, cost in choices[row].items():
                length = base + cost + prices.get(other, 0.0)
                if other not in reached and length < best.get(other, math.inf):
                    best[other] = length
                    heapq.heappush(queue, (length, other, column))
            while queue[0][1] in reached:
                heapq.heappop(queue)
            length, column, before = heapq.heappop(queue)
            reached[column] = length, before
            if column not in row_of:
                break
            row = row_of[column]
            base = length - choices[row][column] - prices.get(column, 0.0)
        for other, (shorter, _) in reached.items():
            prices[other] = prices.get(other, 0.0) + length - shorter
        while column is not None:
            before = reached[column][1]
            row_of[column] = newcomer if before is None else row_of[before]
            column = before
    return {column: row for column, row in row_of.items() if column >= 0}
