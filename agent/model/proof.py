"""Checks a model against pictures whose right answers are known."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from agent.config.model import Expectation
from agent.model.findings import Findings
from agent.support.errors import Failure, InputError

if TYPE_CHECKING:
    from agent.model.loading import Model

MAX_NAMED_FINDINGS = 3


class WrongAnswer(Failure):
    """A model did not give a picture its expected label."""


def check_expectations(
    model: "Model",
    expectations: Iterable[Expectation],
    read_picture: Callable[[Path], NDArray[Any]],
) -> None:
    """A classifier must put the label first; any other model must find it somewhere."""
    wrong = []
    for expected in expectations:
        if not expected.path:
            raise InputError(f"{expected.name}: expected a picture's path, found none")
        try:
            picture = read_picture(Path(expected.path))
        except InputError as error:
            raise InputError(str(error).replace(expected.path, expected.name)) from None
        found = model.find(picture)
        if not found.shows(expected.label):
            wrong.append(f"{expected.name}: expected {expected.label}, saw {_describe(found)}")
    if wrong:
        raise WrongAnswer("; ".join(wrong))


def _describe(found: Findings) -> str:
    if found:
        return ", ".join(f"{one.label} {one.score:.2f}" for one in found.items[:MAX_NAMED_FINDINGS])
    best = found.best
    return f"nothing above the threshold ({best.label} {best.score:.2f})" if best else "nothing"
