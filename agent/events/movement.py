"""Where an object is and how it moves, from boxes that tremble: a Kalman filter in seconds."""

import math

from agent.analysis.rects import Rect

# Lengths are in the object's own sizes, so that they hold for near and far, and for any lens.
#: How far a box's centre strays from the truth.
BOX_ERROR = 0.1
#: A box that has grown or shrunk has an edge wrong, and its centre is off by part of that.
RESIZE_ERROR = 0.35
#: How much a box's width or height strays, as a logarithm.
SIZE_ERROR = 0.25
#: The speed that a newcomer may have, and how much a speed changes in a second.
FIRST_SPEED = 1.5
SPEED_CHANGE = 0.55
#: A newcomer's second box that is this many deviations off shows a far greater speed.
FAST_DEVIATIONS = 3.0
#: A box's size is averaged over about this long.
SIZE_SECONDS = 0.1
#: An unseen object is expected to keep its speed for this long.
COAST_SECONDS = 2.0


class _Axis:
    __slots__ = ("both_doubt", "place", "place_doubt", "speed", "speed_doubt")

    def __init__(self, place: float, size: float, scale: float) -> None:
        self.place, self.speed = place, 0.0
        # The variances of the two, and their covariance.
        self.place_doubt = (BOX_ERROR * size) ** 2
        self.speed_doubt = (FIRST_SPEED * scale) ** 2
        self.both_doubt = 0.0

    def advance(self, seconds: float, scale: float) -> None:
        change = (SPEED_CHANGE * scale) ** 2 * seconds
        self.place += self.speed * seconds
        self.place_doubt += seconds * (
            2 * self.both_doubt + seconds * (self.speed_doubt + change / 3)
        )
        self.both_doubt += seconds * (self.speed_doubt + change / 2)
        self.speed_doubt += change

    def doubt(self, size: float, found_size: float) -> float:
        """The variance of a box's centre about `place`."""
        return (
            self.place_doubt + (BOX_ERROR * size) ** 2 + (RESIZE_ERROR * (found_size - size)) ** 2
        )

    def allow_speed(self, place: float, seconds: float) -> None:
        """Take any speed as likely that would explain a second box here."""
        miss = place - self.place
        self.place_doubt += miss**2
        self.both_doubt += miss**2 / seconds
        self.speed_doubt += (miss / seconds) ** 2

    def correct(self, place: float, doubt: float) -> None:
        gain, speed_gain = self.place_doubt / doubt, self.both_doubt / doubt
        miss = place - self.place
        self.place += gain * miss
        self.speed += speed_gain * miss
        self.speed_doubt -= speed_gain * self.both_doubt
        self.place_doubt *= 1 - gain
        self.both_doubt *= 1 - gain


class Movement:
    def __init__(self, rect: Rect, clock: float) -> None:
        #: The best estimate at the time of the last `advance`.
        self.rect = rect
        self._clock = self._corrected = clock
        #: It has had one box, so its speed is not known.
        self.is_new = True
        scale = math.sqrt(rect.area)
        self._x, self._y = _Axis(rect.x, rect.width, scale), _Axis(rect.y, rect.height, scale)

    def advance(self, clock: float) -> None:
        seconds = min(clock, self._corrected + COAST_SECONDS) - self._clock
        self._clock = clock
        if seconds > 0:
            scale = math.sqrt(self.rect.area)
            self._x.advance(seconds, scale)
            self._y.advance(seconds, scale)
            self.rect = Rect(self._x.place, self._y.place, *self.rect[2:])

    def surprise(self, found: Rect) -> float:
        """How unlikely this box is to be the object's: a negative log likelihood, from 0."""
        x, y, width, height = self.rect
        across, down = self._x.doubt(width, found.width), self._y.doubt(height, found.height)
        offset = (found.x - x) ** 2 / across + (found.y - y) ** 2 / down
        if self.is_new:
            offset = min(offset, 2 * FAST_DEVIATIONS**2)
        resize = math.log(found.width / width) ** 2 + math.log(found.height / height) ** 2
        vagueness = math.log(across * down / (BOX_ERROR**2 * width * height) ** 2)
        return (offset + resize / SIZE_ERROR**2 + vagueness) / 2

    def correct(self, found: Rect) -> None:
        _, _, width, height = self.rect
        seconds, self._corrected = max(self._clock - self._corrected, 0), self._clock
        for axis, place, sizes in (
            (self._x, found.x, (width, found.width)),
            (self._y, found.y, (height, found.height)),
        ):
            far = (place - axis.place) ** 2 > FAST_DEVIATIONS**2 * axis.doubt(*sizes)
            if self.is_new and far and seconds:
                axis.allow_speed(place, seconds)
            axis.correct(place, axis.doubt(*sizes))
        self.is_new = False
        weight = seconds / (seconds + SIZE_SECONDS)
        self.rect = Rect(
            self._x.place,
            self._y.place,
            width + weight * (found.width - width),
            height + weight * (found.height - height),
        )

    def halt(self, clock: float) -> None:
        """It is known not to have moved up to now."""
        self._clock = self._corrected = clock
        self._x.speed = self._y.speed = 0.0
