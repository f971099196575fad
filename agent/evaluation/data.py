"""Pictures with their right answers, whatever form they were saved in."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

#: Left, top, right and bottom, as fractions of the picture.
Bounds = tuple[float, float, float, float]

#: What exporters call each part of a data set, the one best suited to a test first.
SPLITS = (("val", "valid", "validation"), ("test",), ("default",), ("train",))


class Truth(NamedTuple):
    label: str
    #: None for a label of the whole picture.
    box: Bounds | None = None
    #: Many objects in one box: finding them is neither right nor wrong.
    crowd: bool = False


class Sample(NamedTuple):
    path: Path
    truths: list[Truth]


@dataclass(frozen=True)
class DataSet:
    source: Path
    has_boxes: bool
    classes: list[str]
    count: int
    #: Reads the answers one picture at a time.
    samples: Callable[[], Iterator[Sample]]
    #: What was assumed or passed over in reading it.
    remarks: tuple[str, ...] = ()


def counted(count: int, noun: str = "picture") -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def choose_split(names: list[str], wanted: str | None) -> str | None:
    """The first name that holds a word for the wanted part, or for the best one there is."""
    groups: tuple[tuple[str, ...], ...] = SPLITS
    if wanted:
        word = wanted.casefold()
        groups = (next((group for group in SPLITS if word in group), (word,)),)
    for group in groups:
        for name in names:
            words = "".join(c if c.isalpha() else " " for c in name.casefold()).split()
            if name.casefold() in group or any(word in group for word in words):
                return name
    return None
