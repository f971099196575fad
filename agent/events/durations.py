"""Compares durations on a source's clock."""

#: Absorbs rounding in clocks, so that five frames at 10 fps are half a second.
CLOCK_SLACK = 1e-3


def lasted(since: float, until: float, seconds: float) -> bool:
    return until - since >= seconds - CLOCK_SLACK
