"""What a decoder gives for one frame."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from agent.messages.payloads import Finding
from agent.model.preprocess.preprocessor import Placement


@dataclass(frozen=True, eq=False)
class Mask:
    """The class of each cell of a grid, which covers `region` of the picture."""

    classes: NDArray[Any]
    region: Placement


@dataclass(slots=True)
class Decoded:
    findings: list[Finding]
    best: Finding | None = None  # the highest score seen, even below the threshold
    mask: Mask | None = None
