"""Keeps a model fed as the first release guessed, on a device where it has run that way."""

import zipfile
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

from agent.config.model import ModelSettings
from agent.model.loading import Model
from agent.model.preprocess.pixel_range import RETRAINED_MOBILENET
from agent.model.preprocess.presets import SYMMETRIC
from agent.model.spec import ModelSpec, Origin, Value
from agent.support.files import sha256_of

KEPT = (
    "still fed -1 to 1, as an earlier release guessed; 0 to 1 is more likely for a retrained "
    "MobileNet. Check with `edgesight inspect --try`, then set `preprocess.preset` to unit or "
    "symmetric"
)
Earlier = Callable[[], Collection[str]]  # asked only for a model whose guess has changed


def spec_as_before(spec: ModelSpec, settings: ModelSettings, earlier: Earlier) -> ModelSpec:
    changed = RETRAINED_MOBILENET.reason
    if changed not in (spec.mean.reason, spec.std.reason):
        return spec
    names = {spec.sha256, (settings.sha256 or "").lower(), settings.path}
    if settings.path and zipfile.is_zipfile(settings.path):
        names.add(sha256_of(Path(settings.path)))
    if names.isdisjoint(earlier()):
        return spec
    mean, std = (
        Value(before, Origin.GUESS, KEPT) if now.reason == changed else now
        for now, before in ((spec.mean, SYMMETRIC.mean), (spec.std, SYMMETRIC.std))
    )
    return replace(
        spec,
        mean=mean,
        std=std,
        warnings=tuple(KEPT if changed in warning else warning for warning in spec.warnings),
        unfiltered=spec.unfiltered and spec_as_before(spec.unfiltered, settings, earlier),
    )


def model_as_before(model: Model, settings: ModelSettings, earlier: Earlier) -> Model:
    spec = spec_as_before(model.spec, settings, earlier)
    return model if spec is model.spec else Model(spec, model.engine, model.fallback)
