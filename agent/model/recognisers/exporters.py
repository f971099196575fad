"""Exporters that are known by their tensor names, and differ only in how they are fed."""

import re
from dataclasses import replace

from agent.model.preprocess.presets import SYMMETRIC, UNIT
from agent.model.recognisers.evidence import Evidence, Reading
from agent.model.spec import Origin, Value

_EDGE_IMPULSE_INPUT = re.compile(r"serving_default_x:0|x_input(_int8)?")
_NUMBERED_LINE = re.compile(rb"\W*\d+\s+\S")


def is_edge_impulse(evidence: Evidence) -> bool:
    return bool(_EDGE_IMPULSE_INPUT.fullmatch(evidence.input.name)) and not evidence.metadata.inputs


def edge_impulse(evidence: Evidence, reading: Reading) -> Reading | None:
    fomo = reading.decoder.value == "fomo"
    if not (fomo or (is_edge_impulse(evidence) and reading.task == "classification")):
        return None
    why = "Edge Impulse convention"
    # The name `x` is common, and a quantised input's own range says more than it.
    origin = Origin.GRAPH if fomo or evidence.input.name.startswith("x_input") else Origin.GUESS
    return replace(
        reading,
        family=reading.family if fomo else "Edge Impulse classifier",
        pixels=None if evidence.input.scale else Value(UNIT, origin, why),
        color=Value("rgb", Origin.GRAPH, why),
        fit=Value(
            "crop", Origin.GUESS, "Edge Impulse's default; the project's choice is not recorded"
        ),
    )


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
        and reading.task == "classification"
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
