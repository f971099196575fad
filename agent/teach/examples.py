"""Finds the pictures to learn from: a folder for each class."""

import os
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from agent.support.errors import InputError, one_line

MAX_CLASSES = 256
MAX_FILES = 20_000
MAX_FOLDER_DEPTH = 8

# What file managers and archivers leave behind, besides names that start with a dot.
_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN"}
_EXPECTED = "a folder of pictures for each of at least two classes"


@dataclass(frozen=True)
class Example:
    path: Path
    label: int


@dataclass(frozen=True)
class Skipped:
    path: Path
    reason: str


@dataclass
class Examples:
    """`files` are those that may be pictures; reading them settles it."""

    labels: list[str] = field(default_factory=list)
    folders: list[Path] = field(default_factory=list)
    files: list[Example] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)

    def check_no_class_is_empty(self, usable: list[Example], unreadable: list[Skipped]) -> None:
        filled = {example.label for example in usable}
        for label, folder in enumerate(self.folders):
            if label not in filled:
                others = sum(
                    folder in skipped.path.parents for skipped in self.skipped + unreadable
                )
                found = f"only {others} other file{'s' * (others > 1)}" if others else "none"
                raise InputError(f"{folder}: expected pictures of this class, found {found}")


def find_examples(root: Path) -> Examples:
    found = Examples()
    try:
        for path in _entries(root):
            if _is_hidden(path) or not path.is_dir():
                found.skipped.append(Skipped(path, "not a class's folder"))
            else:
                _add_class(found, path)
    except OSError as error:
        raise InputError(one_line(error)) from None
    if len(found.labels) < 2:
        what = f"only {found.labels[0]!r}" if found.labels else "no folders"
        raise InputError(f"{root}: expected {_EXPECTED}, found {what}")
    found.check_no_class_is_empty(found.files, [])
    return found


def class_folder(root: Path, name: str) -> Path:
    """Where a class's pictures go: its folder in any letter case, or a new one."""
    wanted = _label(name).casefold()
    known = (path for path in (_entries(root) if root.exists() else ()) if path.is_dir())
    return next((path for path in known if _label(path.name).casefold() == wanted), root / name)


def _label(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip()


def _add_class(found: Examples, folder: Path) -> None:
    label = _label(folder.name)
    if not label or not label.isprintable():
        raise InputError(f"{folder.parent}: expected printable class names, found {folder.name!r}")
    for other, known in zip(found.folders, found.labels, strict=True):
        if known.casefold() == label.casefold():
            raise InputError(
                f"{folder.parent}: expected one folder for each class, "
                f"found both {other.name!r} and {folder.name!r}"
            )
    if len(found.labels) == MAX_CLASSES:
        raise InputError(f"{folder.parent}: expected at most {MAX_CLASSES} classes, found more")
    for path in _walk(folder, 1):
        if _is_hidden(path):
            found.skipped.append(Skipped(path, "hidden"))
        elif not path.is_file():
            found.skipped.append(Skipped(path, "not a file"))
        else:
            found.files.append(Example(path, len(found.labels)))
        if len(found.files) + len(found.skipped) > MAX_FILES:
            raise InputError(f"{folder.parent}: expected at most {MAX_FILES:,} files, found more")
    found.labels.append(label)
    found.folders.append(folder)


def _walk(folder: Path, depth: int) -> Iterator[Path]:
    for path in _entries(folder):
        # A link to a folder is not followed, since it could lead back here.
        if path.is_dir() and not (path.is_symlink() or _is_hidden(path)):
            if depth == MAX_FOLDER_DEPTH:
                raise InputError(f"{path}: expected at most {depth} levels of folders, found more")
            yield from _walk(path, depth + 1)
        else:
            yield path


def _entries(folder: Path) -> list[Path]:
    return sorted(
        folder.iterdir(), key=lambda path: (path.name.strip().casefold(), os.fspath(path))
    )


def _is_hidden(path: Path) -> bool:
    return path.name.startswith(".") or path.name in _SYSTEM_FOLDERS
