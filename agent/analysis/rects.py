"""Boxes as fractions of the picture, and how they lie to each other."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from agent.model.findings import Finding
from agent.video.frames import Size


class Rect(NamedTuple):
    x: float
    y: float
    width: float
    height: float

    @classmethod
    def of(cls, finding: Finding, size: Size) -> "Rect":
        """`x` and `y` are the centre. A finding without a box stands for the whole picture."""
        left, top, right, bottom = finding.box or (0, 0, *size)
        return cls(
            (left + right) / 2 / size[0],
            (top + bottom) / 2 / size[1],
            max(right - left, 1) / size[0],
            max(bottom - top, 1) / size[1],
        )

    @property
    def area(self) -> float:
        return self.width * self.height

    def shared(self, other: "Rect") -> float:
        across = (self.width + other.width) / 2 - abs(self.x - other.x)
        down = (self.height + other.height) / 2 - abs(self.y - other.y)
        if across <= 0 or down <= 0:
            return 0.0
        return min(across, self.width, other.width) * min(down, self.height, other.height)

    def overlap(self, other: "Rect") -> float:
        shared = self.shared(other)
        return shared and shared / (self.area + other.area - shared)

    def nesting(self, other: "Rect") -> float:
        """The share of the smaller box that lies within the larger."""
        return self.shared(other) / min(self.area, other.area)

    def distance(self, other: "Rect") -> float:
        """In units of the boxes' mean size."""
        return 2 * math.hypot(
            (self.x - other.x) / (self.width + other.width),
            (self.y - other.y) / (self.height + other.height),
        )


class SortedRects:
    """Boxes from left to right, so that a search need not meet every one."""

    def __init__(self, rects: Sequence[Rect]) -> None:
        self._numbered = sorted(enumerate(rects), key=lambda pair: pair[1].x)
        self._xs = [rect.x for _, rect in self._numbered]
        self._widest = max((rect.width for rect in rects), default=0.0)

    def near(self, place: Rect, reach: float = 1.0) -> Iterator[tuple[int, Rect]]:
        """At least those within this distance, with their indices. Boxes that touch are at 1."""
        across = reach * (place.width + self._widest) / 2
        first = bisect_left(self._xs, place.x - across)
        for index, rect in self._numbered[first : bisect_right(self._xs, place.x + across)]:
            if abs(rect.y - place.y) <= reach * (place.height + rect.height) / 2:
                yield index, rect
