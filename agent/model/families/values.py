"""Regression: each number that the model gives is a reading, such as a dial's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from agent.config.model import MAX_VALUES, PerValue
from agent.model.decoders.base import Array, Decoder, Size, finite
from agent.model.evidence import Evidence, Reading
from agent.model.family import Details, Family
from agent.model.findings import Finding, Findings
from agent.model.labels.files import check_count
from agent.model.preprocess.preprocessor import Placement
from agent.model.spec import HeadSpec, ModelSpec, Origin, Value
from agent.model.tasks import Task
from agent.support.errors import InputError

_DIGITS = 7  # all that a float32 holds


@dataclass(frozen=True)
class ValueDetails(Details):
    scale: Value[tuple[float, ...]]
    offset: Value[tuple[float, ...]]


def recognise(evidence: Evidence) -> Reading | None:
    if not evidence.forced:  # no graph tells a regression from logits
        return None
    count = sum(math.prod(output.shape) for output in evidence.outputs)
    check_count(count, "values")
    settings, labels = evidence.settings, evidence.labels
    if labels and labels.origin is not Origin.SETTING and evidence.label_count != count:
        evidence.labels = labels = None
    return Reading(
        "regression",
        Task.REGRESSION,
        evidence.because("values", ""),
        count,
        default_labels=None
        if labels
        else Value(value_names("value", count), Origin.DEFAULT, "none set"),
        heads=(HeadSpec(None, range(count), values=True),),
        details=ValueDetails(
            per_value(settings.scale, 1, count, "scale"),
            per_value(settings.offset, 0, count, "offset"),
        ),
    )


def value_names(stem: str, count: int) -> tuple[str, ...]:
    return (stem,) if count == 1 else tuple(f"{stem}_{index}" for index in range(count))


def per_value(
    given: PerValue | None, default: float, count: int, key: str
) -> Value[tuple[float, ...]]:
    if count > MAX_VALUES:
        raise InputError(f"decoder: expected at most {MAX_VALUES} values, found {count:,}")
    if given is None:
        return Value((default,), Origin.DEFAULT, "value = output × scale + offset")
    numbers = given if isinstance(given, tuple) else (given,)
    if len(numbers) not in (1, count):
        raise InputError(
            f"{key}: expected one number, or one for each of {count} values; found {len(numbers)}"
        )
    return Value(numbers, Origin.SETTING, "set")


def scaled(real: Array, scale: Sequence[float], offset: Sequence[float]) -> list[float]:
    values = finite(real.reshape(-1) * np.array(scale) + offset)
    return [float(f"{value:.{_DIGITS}g}") for value in values.tolist()]


class Values(Decoder):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self._details = ValueDetails.of(spec)

    def read(self, outputs: Sequence[Array], placement: Placement, size: Size) -> Findings:
        spec, details = self.spec, self._details
        parts = [tensor.real(stored) for tensor, stored in zip(spec.outputs, outputs, strict=True)]
        values = scaled(np.concatenate(parts, axis=None), details.scale.value, details.offset.value)
        readings = (Finding(spec.label(i), i, 1.0, value=value) for i, value in enumerate(values))
        return Findings(spec.task, tuple(one for one in readings if spec.reports(one.index)))


FAMILY = Family(recognise, {"values": Values})
