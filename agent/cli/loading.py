"""Loads a model into a command's own process."""

from agent.cli.downloading import fetch_with_progress
from agent.config.model import ModelSettings
from agent.config.settings import InferenceSettings
from agent.model.describe import describe
from agent.model.loading import Model, load_model, resolve_bundle
from agent.model.probe import probe
from agent.runtime.session import resolve_runtime
from agent.support.paths import cache_dir


def load_safely(settings: ModelSettings, inference: InferenceSettings) -> Model:
    """A model that would crash its runtime does so in another process, and is reported."""
    runtime = resolve_runtime(inference.runtime)
    fetch_with_progress(settings)
    bundle = resolve_bundle(settings, cache_dir())
    spec = describe(bundle, settings, runtime)
    if not spec.compiled:
        probe(bundle.model, spec.input_shape, runtime)
    return load_model(settings, inference, cache_dir())
