"""An event before it has a header."""

from typing import NotRequired, TypedDict

from agent.messages.payloads import Box

#: Absorbs rounding in clocks, so that five frames at 10 fps are half a second.
CLOCK_SLACK = 1e-3


class Happening(TypedDict):
    type: str
    label: str | None
    track: NotRequired[int]
    zone: NotRequired[str]
    line: NotRequired[str]
    direction: NotRequired[str]
    count: NotRequired[int]
    previous: NotRequired[str | None]
    score: NotRequired[float]
    box: NotRequired[Box]
    duration: NotRequired[float]
    reason: NotRequired[str]


def lasted(since: float, until: float, seconds: float) -> bool:
    return until - since >= seconds - CLOCK_SLACK
