"""Teachable Machine, known by its tensors' names and the form of its labels."""

import re
from dataclasses import replace

from agent.model.evidence import Evidence, Reading
from agent.model.preprocess.presets import SYMMETRIC
from agent.model.spec import Origin, Value

_NUMBERED_LINE = re.compile(rb"\W*\d+\s+\S")


def _has_numbered_labels(evidence: Evidence) -> bool:
    """The export's own file counts even when a setting renames the classes."""
    labels = evidence.labels.value if evidence.labels else None
    own = (evidence.side_file("labels.txt") or b"").split(b"\n")
    filled = [line for line in own if line.strip()]
    return bool(labels and labels.numbered and labels.lines) or (
        bool(filled) and all(_NUMBERED_LINE.match(line) for line in filled)
    )


def teachable_machine(evidence: Evidence, reading: Reading) -> Reading | None:
    """Other Keras models have similar names, so the label file's form is needed too."""
    name, picture = evidence.input.name, evidence.picture
    if not (
        "sequential_" in name
        and "_input" in name
        and (picture.width, picture.height, picture.channels) in ((224, 224, 3), (96, 96, 1))
        and not reading.task.behaviour.tracked
        and reading.activation.value == "none"
        and evidence.last_operator() != "LOGISTIC"
    ):
        return None
    if _has_numbered_labels(evidence):
        origin, why = Origin.SIDE_FILE, "Teachable Machine convention, known from its labels' form"
    elif "dense_dense" in evidence.tensor_names:  # TensorFlow.js names its layers so
        origin, why = Origin.GRAPH, "Teachable Machine convention, known from the layers' names"
    else:
        return None
    return replace(
        reading,
        family="Teachable Machine",
        pixels=Value(SYMMETRIC, origin, why),
        bytes_as_they_are=True,
        color=Value("rgb", origin, why),
        fit=Value("crop", origin, why),
    )
