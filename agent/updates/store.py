"""The record and the pushed files on disk. Every method blocks."""

import contextlib
import hashlib
import os
import re
import shutil
import threading
from collections.abc import Iterable
from pathlib import Path

import msgspec

from agent.config.model import ModelSettings
from agent.config.overlay import MODEL_FILE, Overlay
from agent.support.errors import InputError, one_line
from agent.support.files import read_bounded, sha256_of, sync_folder, write_atomically
from agent.updates.machine import EMPTY, FORMAT, Record

MAX_RECORD_BYTES = 8 * 2**20


class Store:
    def __init__(self, state_dir: Path) -> None:
        self.folder = state_dir / "updates"
        self.record_path = self.folder / "state.json"
        self._files = self.folder / "files"
        self._models = self.folder / "models"
        self._writing = threading.Lock()

    def load(self) -> Record:
        """Raises InputError if the record cannot be read."""
        try:
            if not self.record_path.exists():
                return EMPTY
            content = read_bounded(self.record_path, MAX_RECORD_BYTES)
            record = msgspec.json.decode(content, type=Record)
        except (OSError, msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise InputError(f"{self.record_path}: {one_line(error)}") from None
        if record.format != FORMAT:
            raise InputError(f"{self.record_path}: expected format {FORMAT}, found {record.format}")
        return record

    def set_aside(self) -> Path:
        """Move an unreadable record out of the way. The files stay, for the next push to use."""
        return self.record_path.replace(self.record_path.with_suffix(".unreadable"))

    def save(self, record: Record) -> None:
        with self._writing:
            _make_folder(self.folder)
            # An envelope may hold a URL with a token in it.
            write_atomically(self.record_path, msgspec.json.encode(record), 0o640)

    def file(self, sha256: str) -> Path:
        return self._files / sha256.lower()

    def holds(self, sha256: str) -> bool:
        """Whether a file is here and sound. One that has rotted is removed."""
        path = self.file(sha256)
        if path.exists() and sha256_of(path) != sha256:
            path.unlink()
        return path.exists()

    def free_bytes(self) -> int:
        _make_folder(self._files)
        return shutil.disk_usage(self._files).free

    def sync(self) -> None:
        """Make the files' names durable, even one whose download was killed just before it did."""
        if self._files.exists():
            sync_folder(self._files)

    def model_folder(self, model: ModelSettings) -> Path:
        """Where a model and its side files appear under their own names."""
        digest = hashlib.sha256(msgspec.json.encode(_layout(model), order="sorted"))
        return self._models / digest.hexdigest()[:32]

    def without_folders(self, text: str) -> str:
        """A message with pushed files under their bare names, as their operator knows them."""
        return re.sub(rf"{re.escape(str(self._models))}/\w+/", "", text)

    def lay_out(self, overlay: Overlay) -> None:
        """Link files into their models' folders. Done at each start, so it needs no sync."""
        for model in overlay.models.values():
            for name, sha256 in _layout(model).items():
                link, file = self.model_folder(model) / name, self.file(sha256)
                if not (link.exists() and link.samefile(file)):
                    link.parent.mkdir(parents=True, exist_ok=True)
                    link.unlink(missing_ok=True)
                    os.link(file, link)

    def keep_only(self, overlays: Iterable[Overlay]) -> None:
        """Remove the files, whole or partial, that none of these overlays needs."""
        needed: set[str] = set()
        for overlay in overlays:
            needed.update(overlay.files())
            needed.update(self.model_folder(model).name for model in overlay.models.values())
        with contextlib.suppress(OSError):
            for folder in self._models.glob("*"):
                if folder.name not in needed:
                    shutil.rmtree(folder)
            for file in self._files.glob("*"):
                if file.stem not in needed:
                    file.unlink()
            with self._writing:
                for draft in self.folder.glob(".*.tmp"):
                    draft.unlink()


def _layout(model: ModelSettings) -> dict[str, str]:
    files = {MODEL_FILE: model, **model.files}
    return {name: file.sha256.lower() for name, file in files.items() if file.sha256}


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync_folder(folder.parent)
