"""The files in docs/recipes.md, so that what is tested is what is printed."""

import re
from pathlib import Path

from agent.config.documents import parse_document

PAGE = Path(__file__).parents[2] / "docs" / "recipes.md"


def block(language, name=None):
    """A code block, known by the file name in its first line."""
    heading = f"# {name}\n" if name else ""
    (text,) = re.findall(f"```{language}\n{re.escape(heading)}(.*?)```", PAGE.read_text(), re.S)
    return text


def sections(name, broker_url):
    """A recipe's settings as arguments for the harness's Daemon, on the given broker."""
    document = parse_document(block("yaml", name), name)
    document["mqtt"]["url"] = broker_url
    return {"id": document.pop("device")["id"], **document}


def ssd_from(zoo, model, **changes):
    """The zoo holds the file that the catalogue would download."""
    assert model.pop("catalog") == "ssd"
    model.update(path=zoo / "models/ssd-metadata/model.tflite", **changes)
