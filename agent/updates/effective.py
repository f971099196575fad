"""The settings that a local file and an overlay make together, and how two such differ."""

from pathlib import Path
from typing import Any

from msgspec.structs import replace

from agent.config.loading import LocalConfig
from agent.config.merging import merge, overrides
from agent.config.model import FileRef, ModelSettings
from agent.config.overlay import MODEL_FILE, Overlay, parse_overlay
from agent.config.pushed_save import cameras_in_force
from agent.config.settings import Settings
from agent.config.typed import to_typed
from agent.support.errors import InputError, one_line
from agent.updates.envelope import open_envelope
from agent.updates.layers import layered
from agent.updates.machine import Push
from agent.updates.store import Store

#: Model settings that only filter a model's answers, and so need no test and no probation.
LIGHT_KEYS = ("threshold", "top_k", "classes", "ignore", "iou", "rename")


def effective_settings(local: LocalConfig) -> tuple[Settings, list[str]]:
    """The settings in force, and the keys that the overlay sets. Writes nothing.

    Raises InputError if the store is unreadable or its overlay no longer fits the local file.
    """
    local = layered(local).local
    store = Store(local.settings.state_path)
    if not (active := store.load().active):
        return local.settings, []
    try:
        overlay = overlay_of(active)
        return combine(local, overlay, store), overrides(overlay.content)
    except InputError as error:
        raise InputError(unusable(active, str(error))) from None


def unusable(push: Push, cause: str) -> str:
    return f"overlay version {push.version} cannot be used, so the local file runs alone: {cause}"


def overlay_of(push: Push) -> Overlay:
    return parse_overlay(open_envelope(push.envelope.encode()).document)


def combine(local: LocalConfig, overlay: Overlay, store: Store) -> Settings:
    """Merge, with each pushed file named by its place in the store. Raises InputError."""
    _refuse_another_devices(local.settings, overlay)
    models = dict(overlay.content.get("models", {}))
    for name, model in overlay.models.items():
        models[name] = _with_paths(models[name], model, store)
    content = {"models": models, "cameras": cameras_in_force(overlay.content, local.settings)}
    return to_typed(merge(local.document, content), Settings)


def _refuse_another_devices(local: Settings, overlay: Overlay) -> None:
    """Configs may share the default state folder. A renamed device still takes pushes."""
    if not (local.updates.enabled or overlay.header.includes(local.device_id)):
        others = one_line(", ".join(overlay.header.devices or ()), 120)
        raise InputError(
            f"it was pushed to {others}, not to {local.device_id}; "
            "run `edgesight reset`, or give each device its own state_dir"
        )


def _with_paths(entry: dict[str, Any], model: ModelSettings, store: Store) -> dict[str, Any]:
    def placed(file: FileRef, path: Path | None = None) -> dict[str, Any]:
        assert file.sha256
        path = path or store.file(file.sha256)
        return {"path": str(path), "sha256": file.sha256.lower(), "url": None, "size": None}

    folder, entry = store.model_folder(model), dict(entry)
    if model.sha256:
        entry |= placed(model, folder / MODEL_FILE)
    if model.edgetpu:
        entry["edgetpu"] = placed(model.edgetpu)
    if model.files:
        side_files = {name: placed(file, folder / name) for name, file in model.files.items()}
        entry["files"] = entry["files"] | side_files
    if model.expect:
        entry["expect"] = [
            placed(picture) | {"label": picture.label, "name": picture.name}
            for picture in model.expect
        ]
    if isinstance(model.labels, str) and model.labels in model.files:
        entry["labels"] = str(folder / model.labels)
    return entry


def needs_test(old: ModelSettings | None, new: ModelSettings) -> bool:
    light = dict.fromkeys(LIGHT_KEYS)
    return old is None or replace(old, **light) != replace(new, **light)


def changed_models(old: Settings, new: Settings) -> list[str]:
    """The models that must be tested before `new` takes over from `old`."""
    return [name for name, model in new.models.items() if needs_test(old.models.get(name), model)]


def models_on_probation(old: Settings, new: Settings) -> list[str]:
    """The models that some camera has not run before."""
    changed = changed_models(old, new)
    fresh = {
        model
        for camera in new.cameras
        for model in new.models_of(camera)
        if model in changed
        or model not in old.models_of(camera)
        or model == new.model_of(camera) != old.model_of(camera)
    }
    return [name for name in new.models if name in fresh]
