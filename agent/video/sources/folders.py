"""The media files in a folder."""

import logging
import os
import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from agent.support.errors import InputError, one_line

log = logging.getLogger(__name__)

MAX_FOLDER_ENTRIES = 1_000_000
MAX_FOLDER_DEPTH = 32

_DIGITS = re.compile(r"[0-9]+")
_CLUTTER = (".", "__MACOSX", "@eaDir")
#: Notes and labels, which nobody expects to be read as pictures.
_SIDE_FILES = {".txt", ".json", ".xml", ".xmp", ".yaml", ".yml", ".csv", ".md", ".db", ".ini"}


def list_folder(folder: Path, suffixes: Collection[str]) -> list[str]:
    """Paths at any depth, in a file manager's order (2 before 10), without hidden ones."""
    found: list[str] = []
    skipped: Counter[str] = Counter()
    waiting, seen = [(str(folder), 0)], 0
    while waiting:
        current, depth = waiting.pop()
        if depth > MAX_FOLDER_DEPTH:
            raise InputError(f"{folder}: expected at most {MAX_FOLDER_DEPTH} levels, found more")
        try:
            with os.scandir(current) as entries:
                for entry in entries:
                    if (seen := seen + 1) > MAX_FOLDER_ENTRIES:
                        raise InputError(
                            f"{folder}: expected at most {MAX_FOLDER_ENTRIES:,} files, found more"
                        )
                    if entry.name.startswith(_CLUTTER) or entry.name == "lost+found":
                        continue
                    if entry.is_dir(follow_symlinks=False):
                        waiting.append((entry.path, depth + 1))
                    elif (suffix := Path(entry.name).suffix.lower()) not in suffixes:
                        skipped[suffix] += suffix not in _SIDE_FILES
                    elif entry.is_file():
                        found.append(entry.path)
        except OSError as error:
            raise InputError(one_line(error)) from None
    if skipped := +skipped:
        kinds = (f"{count} {kind or 'without a suffix'}" for kind, count in skipped.most_common(5))
        counted = f"{skipped.total()} of a kind that cannot be read here ({', '.join(kinds)})"
        log.warning("%s: passing over %s", folder, counted)
    return sorted(found, key=_natural)


def _natural(path: str) -> tuple[str, str]:
    return _DIGITS.sub(lambda number: number[0].zfill(20), path.casefold()), path
