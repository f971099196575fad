"""Finds the preprocessing that a file does not state, by trying it on known pictures."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from agent.model.loading import Model
from agent.model.preprocess.feeding import survives
from agent.model.preprocess.preprocessor import level_table
from agent.model.preprocess.presets import CAFFE, IMAGENET, RAW, SYMMETRIC, UNIT, Pixels
from agent.model.spec import ModelSpec, Origin, Value
from agent.support.errors import Failure

_RANGES = (UNIT, SYMMETRIC, RAW, IMAGENET, CAFFE)
_FITS = ("stretch", "crop", "letterbox")


@dataclass
class FeedingTrial:
    """One way of feeding the model, and how well it gave the known answers."""

    fit: str
    color: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    right: int = 0
    score: float = 0.0  # of the known class, averaged over the pictures


def search_feeding(
    model: Model, known: Iterable[tuple[NDArray[Any], frozenset[int]]]
) -> tuple[list[FeedingTrial], int]:
    """Trials, best first, and how many pictures there were. Each comes with its right classes."""
    trials = list(_plausible(model.spec))
    specs = [_fed_as(model.spec, trial) for trial in trials]
    count = 0
    for count, (image, classes) in enumerate(known, 1):
        for trial, spec in zip(trials, specs, strict=True):
            right, score = _judge(Model(spec, model.engine), image, classes, model.spec)
            trial.right += right
            trial.score += (score - trial.score) / count
    # The sort is stable, so the present feeding wins a tie.
    return sorted(trials, key=lambda trial: (-trial.right, -round(trial.score, 3))), count


def other_ranges(spec: ModelSpec) -> list[ModelSpec]:
    """The same model under each other pixel range that it could take."""
    present, *others = _plausible(spec)
    return [
        replace(spec, mean=replace(spec.mean, value=t.mean), std=replace(spec.std, value=t.std))
        for t in others
        if (t.fit, t.color) == (present.fit, present.color)
    ]


def _plausible(spec: ModelSpec) -> Iterator[FeedingTrial]:
    """The present feeding first. What the user has set stays as it is."""

    def choices(value: Value[str], others: Iterable[str]) -> Iterable[str]:
        return dict.fromkeys((value.value, *(() if value.origin is Origin.SETTING else others)))

    gray = spec.picture.channels == 1
    present = Pixels(spec.mean.value, spec.std.value, spec.color.value)
    ranges = [present]
    if Origin.SETTING not in (spec.mean.origin, spec.std.origin):
        usable = (pixels for pixels in _RANGES if not (gray and len(pixels.mean) > 1))
        ranges += [p for p in usable if survives(spec.input, p) and not _alike(spec, p, present)]
    colors = choices(spec.color, () if gray else ("rgb", "bgr"))
    for pixels, color, fit in itertools.product(ranges, colors, choices(spec.fit, _FITS)):
        step = 1 if pixels.color in (None, color) else -1  # a mean follows its channel
        yield FeedingTrial(fit, color, pixels.mean[::step], pixels.std[::step])


def _alike(spec: ModelSpec, first: Pixels, second: Pixels) -> bool:
    one, other = (level_table(spec.input, p.mean, p.std).astype(float) for p in (first, second))
    return bool(abs(one - other).max() <= 0.01 * (other.max() - other.min()))


def _fed_as(spec: ModelSpec, trial: FeedingTrial) -> ModelSpec:
    """With every class reported, so that a near miss has a score too."""
    return replace(
        spec,
        fit=replace(spec.fit, value=trial.fit),
        color=replace(spec.color, value=trial.color),
        mean=replace(spec.mean, value=trial.mean),
        std=replace(spec.std, value=trial.std),
        threshold=replace(spec.threshold, value=spec.threshold.value / 10),
        top_k=replace(spec.top_k, value=None),
    )


def _judge(
    model: Model, image: NDArray[Any], classes: frozenset[int], usual: ModelSpec
) -> tuple[bool, float]:
    try:
        findings = model.find(image)
    except Failure:  # a wrong range can overflow
        return False, 0.0
    found = next((finding for finding in findings if finding.index in classes), None)
    if found is None:
        return False, 0.0
    if usual.task.behaviour.tracked:
        return found.score >= usual.threshold.value, found.score
    return found is findings[0], found.score
