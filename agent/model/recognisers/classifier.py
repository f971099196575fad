"""Any model whose one output is a vector."""

import math

from agent.model.labels.axis import class_axis
from agent.model.labels.matching import Background
from agent.model.recognisers.evidence import Evidence, Reading, refuse
from agent.model.recognisers.ultralytics import is_detector
from agent.model.spec import Origin, Value
from agent.support.errors import InputError

_POOLS = {"AVERAGE_POOL_2D", "MAX_POOL_2D", "MEAN", "REDUCE_MAX", "L2_NORMALIZATION"}
_SHORTEST_EMBEDDING = 128
_IMAGENET = (1000, 1001)  # SqueezeNet and its like do end in a pool


def recognise(evidence: Evidence) -> Reading | None:
    if len(evidence.outputs) != 1:
        return None
    output = evidence.outputs[0]
    shape = output.shape or (1,)
    classes = math.prod(shape)
    if max(shape) != classes or (is_detector(evidence) and not evidence.forced):
        return None
    if shape[class_axis(shape, evidence.settings.label_axis)] != classes:
        raise InputError(
            f"label_axis: expected the long axis of {list(shape)}, "
            f"found {evidence.settings.label_axis}"
        )
    last = evidence.last_operator()
    if last == "ARG_MAX":
        refuse("a classifier that gives only the winning index", "export it without the arg-max")
    if (
        last in _POOLS
        and classes >= _SHORTEST_EMBEDDING
        and classes not in _IMAGENET
        and not (evidence.labels or evidence.forced)
    ):
        raise InputError(
            f"expected class scores, found an embedding of {classes} features; "
            "train a classifier on it with `edgesight teach --backbone`"
        )
    activation = evidence.activation("sigmoid" if classes == 1 else "softmax")
    regression = evidence.settings.activation == "none" and activation.value != "none"
    binary = classes == 1 and evidence.label_count != 1 and not regression
    why = "one score is the chance of the second class; the first gets the rest"
    kind = "multi-label classifier" if last == "LOGISTIC" else "classifier"
    return Reading(
        "binary classifier" if binary else kind,
        "classification",
        evidence.because("classifier", f"one vector of {classes}"),
        2 if binary else classes,
        Background.MAYBE,
        activation=activation,
        details={"binary": Value(True, Origin.GRAPH, why)} if binary else {},
    )
