"""How a label appears in the name of a saved picture or clip."""

import re

MAX_NAME_CHARACTERS = 40


def label_in_name(label: str | None) -> str:
    """Of a label, which a pushed model chooses, only letters and digits stay."""
    return re.sub(r"\W+", "-", label or "none")[:MAX_NAME_CHARACTERS].strip("-")
