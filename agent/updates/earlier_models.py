"""Which models a device had under the first release, which guessed some pixel ranges otherwise.

The list is made once, at the first start of a later release. It imports no NumPy.
"""

import contextlib
import logging
import subprocess
from itertools import islice
from pathlib import Path

import msgspec

from agent.config.model import ModelSettings
from agent.config.settings import Settings
from agent.support.errors import EdgesightError, one_line
from agent.support.files import read_bounded, sha256_of, write_atomically
from agent.updates.store import Store

log = logging.getLogger(__name__)

FILE_NAME = "earlier-models.json"
_MAX_BYTES = 2**20
_MOST_IN_A_FOLDER = 64
_LEFT_BY_THE_FIRST_RELEASE = ("updates", "outbox.sqlite", "homeassistant.json", "control.sock")


def earlier_models(settings: Settings) -> list[str]:
    """Their hashes; for one that could not be read when the list was made, its path."""
    state = settings.state_path
    with contextlib.suppress(EdgesightError, OSError, msgspec.DecodeError):
        return msgspec.json.decode(read_bounded(state / FILE_NAME, _MAX_BYTES), type=list[str])
    if not _has_been_used(state):
        return []
    local = (each for model in settings.models.values() for each in _identities(model))
    return sorted({*local, *Store(state).hashes()})


def remember_earlier_models(state: Path, models: list[str]) -> None:
    try:
        if not (state / FILE_NAME).exists():
            write_atomically(state / FILE_NAME, msgspec.json.encode(models))
    except OSError as error:
        log.warning("cannot write %s: %s", state / FILE_NAME, one_line(error))


def _has_been_used(state: Path) -> bool:
    try:
        if names := {path.name for path in state.iterdir()}:
            return not names.isdisjoint(_LEFT_BY_THE_FIRST_RELEASE)
        # With a local model and a sound broker it stored nothing, but its socket came and went.
        # Python cannot ask for a folder's time of birth.
        command = ["stat", "--dereference", "--format=%.3W %.3Y", "--", str(state)]
        times = subprocess.run(command, capture_output=True, env={"LC_ALL": "C"}, timeout=10).stdout
        born, changed = map(float, times.split())
    except (OSError, ValueError, subprocess.SubprocessError):
        return False
    return 0 < born < changed


def _identities(model: ModelSettings) -> list[str]:
    if not model.path:
        return [model.sha256.lower()] if model.sha256 else []
    path = Path(model.path)
    try:
        files = islice(path.rglob("*.tflite"), _MOST_IN_A_FOLDER) if path.is_dir() else [path]
        return [sha256_of(file) for file in files] or [model.path]
    except (EdgesightError, OSError):
        return [model.path]
