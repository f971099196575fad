"""Photographs for the demonstration, which scikit-image installs."""

import importlib.util
from pathlib import Path

from agent.support.errors import InputError

PHOTOGRAPHS = ("chelsea.png", "coffee.png", "motorcycle_left.png")


def package_folder(package: str) -> Path:
    """Where a package of the `demo` extra lies. Importing scikit-image would take seconds."""
    found = importlib.util.find_spec(package)
    if found is None or found.origin is None:
        raise InputError(
            f'the demo needs {package}: install the extra, as in pip install ".[demo]"'
        )
    return Path(found.origin).parent


def link_samples(folder: Path) -> Path:
    folder.mkdir()
    for name in PHOTOGRAPHS:
        (folder / name).symlink_to(package_folder("skimage") / "data" / name)
    return folder
