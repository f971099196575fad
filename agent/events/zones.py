"""Where one track stands in relation to zones and lines."""

import math
from dataclasses import dataclass

from agent.analysis.rects import Rect
from agent.config.camera import Point, line_directions
from agent.events.durations import lasted

#: A line counts as crossed once the anchor is beyond it by this share of the box, within
#: these bounds, so that a box that trembles on the line crosses nothing.
MARGIN_SHARE = 0.1
LEAST_MARGIN, MOST_MARGIN = 0.005, 0.05


@dataclass
class Stay:
    """A track's time in one zone, from the first frame that found it inside."""

    since: float
    last_inside: float
    entered: bool = False
    outside: bool = False
    loitered: bool = False

    def is_over(self, clock: float, hold: float) -> bool:
        return self.outside and (not self.entered or lasted(self.last_inside, clock, hold))


class Crossing:
    """A track's side of one line."""

    def __init__(self, line: tuple[Point, Point]) -> None:
        self._start, end = line
        self._length = math.dist(*line)
        self._along = (
            (end[0] - self._start[0]) / self._length,
            (end[1] - self._start[1]) / self._length,
        )
        self._directions = line_directions(line)
        # The normal points down or to the right, whichever way the line was drawn.
        normal = (-self._along[1], self._along[0])
        sign = math.copysign(1, normal[1 if "down" in self._directions else 0])
        self._normal = (normal[0] * sign, normal[1] * sign)
        self._side: bool | None = None
        self._last: Point | None = None
        self._went_through = False

    def move(self, point: Point, rect: Rect) -> str | None:
        """The direction, if this step completes a crossing between the line's ends."""
        x, y = point[0] - self._start[0], point[1] - self._start[1]
        along = x * self._along[0] + y * self._along[1]
        beyond = x * self._normal[0] + y * self._normal[1]
        if self._last and (self._last[1] > 0) != (beyond > 0):
            share = self._last[1] / (self._last[1] - beyond)
            met = self._last[0] + share * (along - self._last[0])
            self._went_through = 0 <= met <= self._length
        self._last = (along, beyond)
        extent = abs(self._normal[0]) * rect.width + abs(self._normal[1]) * rect.height
        if abs(beyond) < min(max(MARGIN_SHARE * extent, LEAST_MARGIN), MOST_MARGIN):
            return None
        before, self._side = self._side, beyond > 0
        if before in (None, self._side) or not self._went_through:
            return None
        return self._directions[self._side]
