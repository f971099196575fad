"""Edge Impulse, known by the name of the input."""

import re
from dataclasses import replace

from agent.model.evidence import Evidence, Reading
from agent.model.preprocess.presets import UNIT
from agent.model.spec import Origin, Value

_EDGE_IMPULSE_INPUT = re.compile(r"serving_default_x:0|x_input(_int8)?")


def is_edge_impulse(evidence: Evidence) -> bool:
    return bool(_EDGE_IMPULSE_INPUT.fullmatch(evidence.input.name)) and not evidence.metadata.inputs


def edge_impulse(evidence: Evidence, reading: Reading) -> Reading | None:
    fomo = reading.decoder.value == "fomo"
    if not (fomo or (is_edge_impulse(evidence) and not reading.task.behaviour.tracked)):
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
