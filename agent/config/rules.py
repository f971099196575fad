"""Settings that say which findings count, where, and when."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated

from msgspec import Meta

from agent.config.typed import Fraction, Seconds, Section, Text

Point = tuple[Fraction, Fraction]
Polygon = Annotated[tuple[Point, ...], Meta(min_length=3, max_length=256)]
Labels = Annotated[tuple[Text, ...], Meta(max_length=1000)]

MINUTES_A_DAY = 24 * 60
_TIME = r"\s*([01]?[0-9]|2[0-3]|24(?=:00)):([0-5][0-9])\s*"
_PERIOD = re.compile(rf"{_TIME}[-–]{_TIME}")


class FilterSettings(Section, frozen=True):
    """What a finding of one label must reach. Areas are its box's share of the picture."""

    threshold: Fraction | None = None
    min_area: Fraction = 0.0
    max_area: Fraction = 1.0

    def __post_init__(self) -> None:
        if self.min_area >= self.max_area:
            raise ValueError(
                f"expected min_area below max_area, found {self.min_area} and {self.max_area}"
            )


class ZoneSettings(Section, frozen=True):
    points: Polygon
    #: Empty means any.
    labels: Labels = ()
    #: The seconds inside after which an object is loitering.
    loiter: Seconds | None = None


class LineSettings(Section, frozen=True):
    points: tuple[Point, Point]
    #: Empty means any.
    labels: Labels = ()


def folded(label: str) -> str:
    """The form in which a setting's label is compared with a model's."""
    return label.strip().casefold()


def admits(labels: Sequence[str], label: str) -> bool:
    """Whether a zone or a line with these `labels` takes notice of this one."""
    return not labels or folded(label) in map(folded, labels)


def thresholds_of(filters: Mapping[str, FilterSettings]) -> dict[str, float]:
    """By folded label."""
    return {
        folded(label): rules.threshold
        for label, rules in filters.items()
        if rules.threshold is not None
    }


def read_period(text: str) -> tuple[int, int]:
    """The start and end of "22:00-06:00", in minutes after midnight."""
    if not (match := _PERIOD.fullmatch(text)):
        raise ValueError(f"schedule: expected a period such as 22:00-06:00, found {text[:80]!r}")
    start, end = (int(match[at]) * 60 + int(match[at + 1]) for at in (1, 3))
    if start % MINUTES_A_DAY == end:
        raise ValueError(
            f"schedule: expected two different times, found {text.strip()!r}; "
            "the whole day is 00:00-24:00"
        )
    return start, end


def is_flat(points: tuple[Point, ...]) -> bool:
    x0, y0 = points[0]
    x1, y1 = next((point for point in points if point != points[0]), points[0])
    return all(abs((x1 - x0) * (y - y0) - (y1 - y0) * (x - x0)) < 1e-12 for x, y in points)
