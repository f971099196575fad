"""How fast the broker and the uplink take messages, as measured. Nothing waits until one balks."""

import math
import time
from collections import deque

MAX_IN_FLIGHT = 20
LEAST_IN_FLIGHT = 4
LEAST_RATE = 10.0
#: A lowered rate has doubled after this long, and grows ever faster.
RECOVERY_SECONDS = 60.0
#: AWS IoT takes one retained message a second on a topic.
RETAINED_GAP_SECONDS = 1.1
#: Nothing can overtake a picture that has begun, so none begins that would take longer.
LONGEST_PICTURE_SECONDS = 5.0
SLOW_PICTURE_SECONDS = 2.0
#: After a slow picture, results have the uplink to themselves for this many times as long.
REST_FACTOR = 9
#: Nothing passes what has been sent, so no more is under way than the uplink carries in this time.
AHEAD_SECONDS = 2.0
_JITTER_SECONDS = 0.05
_MEASURABLE_BYTES = 256


class Pace:
    """Of messages, against the broker's quotas."""

    def __init__(self) -> None:
        #: How long an acknowledgement may lag behind the answer to a later ping.
        self.patience = 1.0
        self._window = float(MAX_IN_FLIGHT)
        self._rate: float | None = None
        self._slowed = -math.inf
        self._next = 0.0
        self._taken: deque[float] = deque(maxlen=2000)
        self._spacing_retained = False
        self._last_retained: dict[str, float] = {}

    @property
    def window(self) -> int:
        return int(self._window)

    def wait(self, now: float) -> float:
        return self._next - now

    def retained_wait(self, topic: str, now: float) -> float:
        if not self._spacing_retained:
            return 0.0
        return self._last_retained.get(topic, -math.inf) + RETAINED_GAP_SECONDS - now

    def sent(self, now: float, retained_topic: str | None) -> None:
        if retained_topic:
            self._last_retained[retained_topic] = now
        if self._rate:
            rate = self._rate * (1 + ((now - self._slowed) / RECOVERY_SECONDS) ** 3)
            self._next = max(self._next, now - _JITTER_SECONDS) + 1 / rate

    def taken(self, sent: float) -> None:
        self._taken.append(sent)
        self._window = min(self._window + 0.01, MAX_IN_FLIGHT)

    def balked(self, sent: float, retained: bool) -> None:
        """The broker did not take a message: go a little slower than it was taking them then."""
        taken = sum(sent - 1 < each <= sent for each in self._taken)
        self._spacing_retained |= retained
        if sent > self._slowed and (taken >= LEAST_RATE or not retained):
            self._rate, self._slowed = max(LEAST_RATE, 0.9 * taken), time.monotonic()
            self._next = sent + 1

    def answered_late(self) -> None:
        self.patience = min(2 * self.patience, 60.0)

    def hung_up(self, unanswered: int) -> None:
        """On 3.1.1 a broker cannot state how many it takes at once."""
        if unanswered > LEAST_IN_FLIGHT:
            self._window = max(LEAST_IN_FLIGHT, self._window / 2)


class Uplink:
    """Whether there is room for another message, and time for a picture."""

    def __init__(self) -> None:
        self._round_trip = math.inf
        self._seconds_a_byte: deque[float] = deque(maxlen=8)
        self._measured = self._rest_until = -math.inf

    def carried(self, size: int, seconds: float) -> None:
        """`size` includes what was ahead of the message."""
        self._round_trip = min(self._round_trip, seconds)
        if size >= _MEASURABLE_BYTES:
            self._measured = time.monotonic()
            self._seconds_a_byte.append((seconds - self._round_trip - _JITTER_SECONDS) / size)

    def picture_took(self, seconds: float) -> None:
        if seconds > SLOW_PICTURE_SECONDS:
            self._rest_until = time.monotonic() + min(REST_FACTOR * seconds, 600)

    def is_filled_by(self, size: int) -> bool:
        return self._seconds_for(size) > AHEAD_SECONDS

    def has_time_for(self, size: int) -> bool:
        rested = time.monotonic() >= self._rest_until
        return rested and self._seconds_for(size) <= LONGEST_PICTURE_SECONDS

    def _seconds_for(self, size: int) -> float:
        """The best of several, as one slow answer may be the broker's doing. Zero if unknown."""
        recent = time.monotonic() < self._measured + RECOVERY_SECONDS
        return size * min(self._seconds_a_byte) if recent and len(self._seconds_a_byte) > 1 else 0
