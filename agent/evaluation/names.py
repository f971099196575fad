"""Matches a data set's classes with a model's labels, by name."""

import re
import unicodedata
from collections.abc import Iterable

from agent.support.errors import InputError


def match_names(classes: Iterable[str], labels: Iterable[str]) -> dict[str, str]:
    """The class of each label that has one.

    A whole name wins; otherwise one part of a name such as "tabby, tabby cat" or
    "Ara macao (Scarlet Macaw)" is enough.
    """
    by_key: dict[str, str] = {}
    for name in classes:
        if (other := by_key.setdefault(_key(name), name)) != name:
            raise InputError(f"expected one name for each class, found both {other!r} and {name!r}")
    labels = list(labels)
    matched = {label: by_key[_key(label)] for label in labels if _key(label) in by_key}
    taken = set(matched.values())
    for label in labels:
        for part in re.split(r"[,()]", label):
            if (meant := by_key.get(_key(part))) and meant not in taken:
                matched.setdefault(label, meant)
    return matched


def _key(name: str) -> str:
    return " ".join(re.sub(r"[_-]", " ", unicodedata.normalize("NFC", name)).casefold().split())
