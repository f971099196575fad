"""MoveNet, for one person or several."""

from agent.model.preprocess.presets import RAW
from agent.model.recognisers.evidence import Evidence, Reading
from agent.model.spec import Origin, Value

_SINGLE, _MULTIPLE = (1, 1, 17, 3), (1, 6, 56)
_WHY = "MoveNet convention"


def recognise(evidence: Evidence) -> Reading | None:
    shapes = [output.shape for output in evidence.outputs]
    if shapes not in ([_SINGLE], [_MULTIPLE]):
        return None
    return Reading(
        "MoveNet SinglePose" if shapes == [_SINGLE] else "MoveNet MultiPose",
        "pose",
        evidence.because("movenet", "y, x and score for 17 keypoints"),
        1,
        default_labels=Value(("person",), Origin.GRAPH, "MoveNet finds people"),
        pixels=Value(RAW, Origin.GRAPH, _WHY),
        bytes_as_they_are=True,
        color=Value("rgb", Origin.GRAPH, _WHY),
        fit=Value("letterbox", Origin.GRAPH, _WHY),
        threshold=0.3,
    )
