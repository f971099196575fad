"""Outputs with a value for each cell or pixel: FOMO and semantic segmentation."""

from agent.model.labels.axis import class_axis
from agent.model.labels.matching import Background
from agent.model.preprocess.presets import SYMMETRIC
from agent.model.recognisers.evidence import Evidence, Reading, refuse
from agent.model.recognisers.exporters import is_edge_impulse
from agent.model.spec import Origin, Shape, Value
from agent.support.errors import InputError

_FOMO_STRIDE = 8
_COARSEST_SEGMENTATION = 16
_CELLS = {"scores": "class scores", "indices": "class indices", "foreground": "one score"}


def _stride(evidence: Evidence, grid: Shape) -> float | None:
    """How many input pixels a cell spans, if the grid has the input's proportions."""
    if len(grid) != 2 or min(grid) < 2:
        return None
    down, across = evidence.picture.height / grid[0], evidence.picture.width / grid[1]
    return across if 0.8 < across / down < 1.25 else None


def recognise_fomo(evidence: Evidence) -> Reading | None:
    if len(evidence.outputs) != 1 or len(shape := evidence.outputs[0].shape) != 4 or shape[3] < 2:
        return None
    stride, activation = _stride(evidence, shape[1:3]), evidence.activation("softmax")
    signed = is_edge_impulse(evidence)
    likely = (
        stride
        and activation.value == "none"
        and (stride >= 2 if signed else stride == _FOMO_STRIDE)
    )
    if not (likely or evidence.forced):
        return None
    reason = f"class probabilities for each cell of a {shape[2]}×{shape[1]} grid"
    return Reading(
        "Edge Impulse FOMO",
        "detection",
        evidence.because("fomo", reason, Origin.GRAPH if signed else Origin.GUESS),
        shape[3],
        Background.FIRST,
        activation=activation,
        hidden=frozenset({0}),
    )


def recognise_segmentation(evidence: Evidence) -> Reading | None:
    if len(evidence.outputs) != 1 or len(shape := evidence.outputs[0].shape) not in (3, 4):
        return None
    axis = _label_axis(evidence, shape) if len(shape) == 4 else None
    grid = tuple(length for i, length in enumerate(shape) if i not in (0, axis))
    stride = _stride(evidence, grid)
    if min(grid) < 2 or not (evidence.forced or (stride and stride <= _COARSEST_SEGMENTATION)):
        return None
    classes: int | None = shape[axis] if axis else 1
    output, activation = evidence.outputs[0], evidence.activation("softmax")
    details: dict[str, Value[object]] = {}
    if classes != 1:
        form = "scores"
        details["label axis"] = Value(
            axis,
            Origin.SETTING if evidence.settings.label_axis is not None else Origin.GRAPH,
            "label_axis overrides it",
        )
    elif evidence.last_operator() == "ARG_MAX" or ("int" in output.dtype and not output.scale):
        form, classes = "indices", _classes_before_argmax(evidence)
        activation = Value("none", Origin.GRAPH, "the output holds class indices")
    else:
        form, classes, activation = "foreground", 2, evidence.activation("sigmoid")
    if not (evidence.forced or evidence.labels) and form != "indices":
        _refuse_other_maps(evidence, form, classes, activation)
    deeplab = Value(SYMMETRIC, Origin.GUESS, "usual for DeepLab")
    return Reading(
        "semantic segmentation",
        "segmentation",
        evidence.because("segmentation", f"{_CELLS[form]} on a {grid[1]}×{grid[0]} grid"),
        classes,
        Background.FIRST,
        pixels=deeplab if evidence.picture.width % 16 == 1 else None,
        bytes_as_they_are=True,
        activation=activation,
        details={"form": Value(form, Origin.GRAPH, "the output's shape and type"), **details},
    )


def _label_axis(evidence: Evidence, shape: Shape) -> int:
    if evidence.settings.label_axis is not None:
        if (axis := class_axis(shape, evidence.settings.label_axis)) == 0:
            raise InputError(f"label_axis: expected 1 to 3 for {list(shape)}, found the batch axis")
        return axis
    fitting = [axis for axis, grid in ((3, shape[1:3]), (1, shape[2:])) if _stride(evidence, grid)]
    first = evidence.picture.data_format.value == "channels_first"
    return fitting[0] if len(fitting) == 1 else 1 if first else 3


def _classes_before_argmax(evidence: Evidence) -> int | None:
    operator = evidence.source(evidence.graph.outputs[0])[1]
    if operator is None or operator.name != "ARG_MAX" or len(operator.inputs) != 2:
        return None
    scores, axis = (evidence.graph.tensors[index] for index in operator.inputs)
    if axis.data is None or axis.data.size != 1 or len(scores.shape) != 4:
        return None
    return scores.shape[int(axis.data.item()) % 4]


def _refuse_other_maps(
    evidence: Evidence, form: str, classes: int | None, activation: Value[str]
) -> None:
    remedy = "if it is a segmentation, set `labels` or `decoder: segmentation`"
    output, raw = evidence.outputs[0], activation.origin is Origin.GUESS
    operator = evidence.source(evidence.graph.outputs[0])[1]
    if form == "foreground" and raw:
        refuse(f"probably a depth or heat map model ({output})", remedy)
    if classes == 3 and evidence.last_operator() not in ("SOFTMAX", "RESIZE_BILINEAR"):
        refuse(f"probably a picture-to-picture model ({output})", remedy)
    if operator and "RELU" in operator.name + str(
        operator.options.get("fused_activation_function")
    ):
        refuse(f"probably a feature extractor ({output})", remedy)
