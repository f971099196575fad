"""Whether an object stands inside a polygon."""

from agent.analysis.rects import Rect
from agent.config.rules import Point

# Keeps a box that touches the picture's edge inside a zone drawn up to that edge.
_INSET = 0.002


def anchor_of(rect: Rect, anchor: str) -> Point:
    y = rect.y + rect.height / 2 if anchor == "bottom" else rect.y
    return min(max(rect.x, _INSET), 1 - _INSET), min(max(y, _INSET), 1 - _INSET)


class Area:
    """A zone's polygon. Its bounds settle most points without a look at the edges."""

    def __init__(self, polygon: tuple[Point, ...]) -> None:
        self._edges = list(zip(polygon, polygon[1:] + polygon[:1], strict=True))
        xs, ys = zip(*polygon, strict=True)
        self._bounds = min(xs), min(ys), max(xs), max(ys)

    def contains(self, point: Point) -> bool:
        x, y = point
        left, top, right, bottom = self._bounds
        if not (left <= x <= right and top <= y <= bottom):
            return False
        inside = False
        for (x0, y0), (x1, y1) in self._edges:
            if (y0 > y) != (y1 > y) and x < x0 + (y - y0) * (x1 - x0) / (y1 - y0):
                inside = not inside
        return inside
