"""What a family of models provides, whether it is built in or a plug-in."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from agent.model.decoders.base import Decoder
from agent.model.evidence import Evidence, Reading, Recogniser
from agent.model.spec import ModelSpec, Value


@dataclass(frozen=True)
class Family:
    recognise: Recogniser
    #: By the name that a reading and the `decoder` setting give.
    decoders: Mapping[str, type[Decoder]]
    #: Several exporters write this output form, and each feeds it in its own way.
    many_exporters: bool = False

    def read(self, evidence: Evidence) -> Reading | None:
        """None if it is not this family's model, or the `decoder` setting names another."""
        asked = evidence.settings.decoder in (None, *self.decoders)
        return self.recognise(evidence) if asked else None


@dataclass(frozen=True)
class Details(Mapping[str, Value[Any]]):
    """What a recogniser tells its own decoder: a subclass has a `Value`, or None, in each field.

    As a mapping, it is what `inspect` shows and `ModelSpec.details` holds.
    """

    @classmethod
    def of(cls, spec: ModelSpec) -> Self:
        given = {name.replace(" ", "_"): value for name, value in spec.details.items()}
        return cls(**{each.name: given[each.name] for each in fields(cls) if each.name in given})

    def _shown(self) -> dict[str, Value[Any]]:
        return {name.replace("_", " "): value for name, value in vars(self).items() if value}

    def __getitem__(self, name: str) -> Value[Any]:
        return self._shown()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._shown())

    def __len__(self) -> int:
        return len(self._shown())
