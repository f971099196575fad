"""Custom Vision's [S1] detectors, which give finished boxes as an SSD does."""

from agent.model.evidence import Evidence, Reading
from agent.model.exporters.custom_vision import CONVENTION
from agent.model.families.ssd import BoxDetails, Boxes
from agent.model.family import Family
from agent.model.labels.matching import Background
from agent.model.preprocess.presets import RAW
from agent.model.spec import Origin, Value
from agent.model.tasks import Task


def recognise(evidence: Evidence) -> Reading | None:
    roles = {
        role: position
        for role in ("boxes", "scores", "classes")
        for position, output in enumerate(evidence.outputs)
        if f"detected_{role}" in output.name
    }
    if len(set(roles.values())) != 3:
        return None
    return Reading(
        "Custom Vision detector [S1]",
        Task.DETECTION,
        evidence.because("custom_vision_s1", "the outputs are named detected_*"),
        None,
        Background.MAYBE,
        pixels=Value(RAW, Origin.GRAPH, CONVENTION),
        color=Value("rgb", Origin.GRAPH, CONVENTION),
        fit=Value("stretch", Origin.GRAPH, CONVENTION),
        details=BoxDetails(
            outputs=Value(roles, Origin.GRAPH, "their names"),
            box_order=Value((0, 1, 2, 3), Origin.GRAPH, CONVENTION),
            box_type=Value("boundaries", Origin.GRAPH, CONVENTION),
            box_units=Value("fractions", Origin.GRAPH, CONVENTION),
        ),
    )


FAMILY = Family(recognise, {"custom_vision_s1": Boxes})
