"""The result of `Model.run` and of calling a decoder. The product itself uses `Findings`."""

from collections.abc import Iterator
from dataclasses import dataclass

from agent.messages.payloads import WireFinding
from agent.model.findings import Findings, Mask


@dataclass(slots=True)
class Decoded:
    findings: list[WireFinding]
    best: WireFinding | None = None  # the highest score seen, even below the threshold
    mask: Mask | None = None

    def __iter__(self) -> Iterator[WireFinding]:
        """So that it can be drawn, as `Findings` are."""
        return iter(self.findings)

    @classmethod
    def of(cls, found: Findings) -> "Decoded":
        return cls(found.to_wire(), found.best.to_wire() if found.best else None, found.mask)
