"""What an operator asks for, and what that makes of each device's overlay."""

import copy
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from agent.config.merging import replaces_whole
from agent.fleet.devices import Device
from agent.fleet.signer import Content, Signer
from agent.support.errors import Failure
from agent.support.redact import redact

DEFAULT_MODEL = "default"
_PARTS_OF_A_FILE = ("sha256", "size", "url", "files", "edgetpu")


@dataclass(frozen=True)
class PlannedOverlay:
    content: Content
    #: The content in force; None when it cannot be verified, and so must never be signed.
    active: Content | None
    notes: tuple[str, ...] = ()


class Goal(Protocol):
    def plan(self, device: Device, signer: Signer) -> PlannedOverlay:
        """Raises Failure when the device's overlay cannot be built on."""

    def origin(self, device: Device, signer: Signer, content: Content) -> Content | None:
        """What a device that has `content` already had before, if this goal explains the step."""


def combine(below: Any, above: Any, key: tuple[str, ...] = ()) -> Any:
    """Like a device's merge, but nulls stay: they are for the device to act on."""
    if not isinstance(above, Mapping):
        return above
    combined = dict(below) if isinstance(below, Mapping) and not replaces_whole(key, above) else {}
    for name, value in above.items():
        combined[str(name)] = combine(combined.get(str(name)), value, (*key, str(name)))
    return combined


def differences(old: Any, new: Any, key: tuple[str, ...] = ()) -> list[str]:
    """What turns one overlay's content into another's, in words."""
    name = ".".join(key)
    if old == new:
        return []
    if not isinstance(new, Mapping):
        return [f"set {name}={redact(json.dumps(new, ensure_ascii=False))}"]
    old = old if isinstance(old, Mapping) else {}
    found, parts = [], _PARTS_OF_A_FILE if replaces_whole(key, new) else ()
    if any(old.get(part) != new.get(part) for part in parts):
        found.append(f"make {name} the model {new['sha256'][:8]}")
    for child in {**old, **new}:
        if child in parts:
            continue
        if child not in new:
            found.append(f"unset {'.'.join((*key, child))}")
        else:
            found += differences(old.get(child, ...), new[child], (*key, child))
    return found


def _remove(section: Any, key: str) -> bool:
    """Remove a dotted key, and the maps that it leaves empty. A file's name may hold dots."""
    if not isinstance(section, dict):
        return False
    if key in section:
        del section[key]
        return True
    first, _, rest = key.partition(".")
    removed = _remove(section.get(first), rest)
    if removed and not section[first]:
        del section[first]
    return removed


@dataclass(frozen=True)
class Change:
    patch: Content = field(default_factory=dict)
    #: A model entry whose name is left to each device: that of its only model, or `default`.
    entry: Content = field(default_factory=dict)
    unset: tuple[str, ...] = ()
    #: Start from an empty overlay.
    replace: bool = False

    def plan(self, device: Device, signer: Signer) -> PlannedOverlay:
        active: Content | None = None
        try:
            active = signer.active(device)
        except Failure:
            if not self.replace:
                raise
        content, notes = self._apply(device, active or {})
        return PlannedOverlay(content, active, notes)

    def origin(self, device: Device, signer: Signer, content: Content) -> Content | None:
        try:
            previous = signer.previous(device)
            return previous if self._apply(device, previous)[0] == content else None
        except Failure:
            return None

    def _apply(self, device: Device, base: Content) -> tuple[Content, tuple[str, ...]]:
        content = {} if self.replace else copy.deepcopy(base)
        notes = [
            f"{key} is not in the overlay, so --unset leaves it as it is"
            for key in self.unset
            if not _remove(content, key)
        ]
        patch = self.patch
        if self.entry:
            patch = combine(patch, {"models": {_model_name(device, base): self.entry}})
        for name, entry in (patch.get("models") or {}).items():
            if entry and entry.get("sha256"):
                notes += _dropped(device, name, content.get("models", {}).get(name), entry)
        return combine(content, patch), tuple(notes)


def _model_name(device: Device, base: Content) -> str:
    running = device.report.models if device.report else {}
    names = {*running, *(name for name, entry in base.get("models", {}).items() if entry)}
    if len(names) == 1:
        return names.pop()
    if names and DEFAULT_MODEL not in names:
        raise Failure(f"it has several models ({', '.join(sorted(names))}); choose one with --name")
    return DEFAULT_MODEL


def _dropped(device: Device, name: str, old: Content | None, new: Content) -> list[str]:
    old = old or {}
    notes = []
    if lost := [key for key in old if key not in new and key not in _PARTS_OF_A_FILE]:
        notes.append(f"the new model drops {', '.join(f'models.{name}.{key}' for key in lost)}")
    if old.get("edgetpu") and not new.get("edgetpu"):
        notes.append(f"the new model drops the Edge TPU twin of models.{name}, and has none")
    if not old.get("sha256") and device.report and name in device.report.models:
        notes.append(f"the new model drops any settings under models.{name} in the device's file")
    return notes


class Rollback:
    """Back to the overlay before the one in force, or to the local file alone if it had none."""

    def plan(self, device: Device, signer: Signer) -> PlannedOverlay:
        if not device.active:
            raise Failure("it has no overlay, so there is nothing to roll back")
        try:
            active = signer.active(device)
        except Failure:
            active = None
        return PlannedOverlay(signer.previous(device), active)

    def origin(self, device: Device, signer: Signer, content: Content) -> Content | None:
        return None
