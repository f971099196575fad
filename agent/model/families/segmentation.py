"""Semantic segmentation: a class for every pixel, as scores or as indices."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from agent.model.decoders.base import (
    SCORE_DIGITS,
    Array,
    Decoder,
    Size,
    activate,
    finite,
    pixel_box,
)
from agent.model.evidence import Evidence, Reading, refuse
from agent.model.family import Details, Family
from agent.model.findings import Finding, Findings, Mask
from agent.model.labels.axis import LabelledAxis, class_axis
from agent.model.labels.files import MAX_LABELS
from agent.model.labels.matching import Background
from agent.model.preprocess.preprocessor import Placement
from agent.model.preprocess.presets import SYMMETRIC
from agent.model.spec import ModelSpec, Origin, Shape, Value
from agent.model.tasks import Task
from agent.support.errors import Failure, InputError

_COARSEST_SEGMENTATION = 16
_FINEST_DETECTOR = 8
_CELLS = {"scores": "class scores", "indices": "class indices", "foreground": "one score"}
LEAST_AREA = 0.001  # of the picture; less than this is speckle
_SCORED_PIXELS = 1024  # a class's score is a mean over about this many of its pixels


@dataclass(frozen=True)
class SegmentationDetails(Details):
    form: Value[str]  # a key of _CELLS
    label_axis: Value[int] | None = None  # only for scores


def recognise(evidence: Evidence) -> Reading | None:
    if len(evidence.outputs) != 1 or len(shape := _batched(evidence.outputs[0].shape)) not in (
        3,
        4,
    ):
        return None
    axis = _label_axis(evidence, shape) if len(shape) == 4 else None
    grid = tuple(length for i, length in enumerate(shape) if i not in (0, axis))
    stride = evidence.stride(grid)
    if min(grid) < 2 or not (evidence.forced or (stride and stride <= _COARSEST_SEGMENTATION)):
        return None
    classes: int | None = shape[axis] if axis else 1
    output, activation = evidence.outputs[0], evidence.activation("softmax")
    label_axis = None
    if axis and classes != 1:
        form = "scores"
        label_axis = Value(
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
        Task.SEGMENTATION,
        _decoder(evidence, form, f"{_CELLS[form]} on a {grid[1]}×{grid[0]} grid", stride),
        classes,
        Background.FIRST,
        pixels=deeplab if evidence.picture.width % 16 == 1 else None,
        bytes_as_they_are=True,
        activation=activation,
        details=SegmentationDetails(
            Value(form, Origin.GRAPH, "the output's shape and type"), label_axis
        ),
    )


def _batched(shape: Shape) -> Shape:
    """Some exports leave out the batch axis."""
    return (1, *shape) if len(shape) in (2, 3) and shape[0] > 1 else shape


def _decoder(evidence: Evidence, form: str, reason: str, stride: float | None) -> Value[str]:
    """Indices, a softmax, labels and the input's own size are each evidence of segmentation."""
    shown = form == "indices" or evidence.scoring_operator() == "SOFTMAX" or evidence.labels
    if shown or stride == 1 or len(evidence.outputs[0].shape) != 4:
        return evidence.because("segmentation", reason)
    others = {"heat_maps": "a heat map for each keypoint"}
    if stride and stride >= _FINEST_DETECTOR:
        others["darknet"] = "a YOLO grid"
    return evidence.guess("segmentation", reason, **others)


def _label_axis(evidence: Evidence, shape: Shape) -> int:
    if evidence.settings.label_axis is not None:
        own = evidence.outputs[0].shape
        if (axis := class_axis(own, evidence.settings.label_axis) + len(shape) - len(own)) == 0:
            raise InputError(f"label_axis: expected 1 to 3 for {list(shape)}, found the batch axis")
        return axis
    return evidence.channel_axis(shape)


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


class Segmentation(Decoder):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self._details = SegmentationDetails.of(spec)

    def read(self, outputs: Sequence[Array], placement: Placement, size: Size) -> Findings:
        classes, planes = self._classes(finite(outputs[0].reshape(_batched(outputs[0].shape))))
        window, region = _inside_picture(classes.shape, placement)
        classes = classes[window]
        down, across = classes.shape
        areas = np.bincount(classes.reshape(-1)) * (region.width * region.height / classes.size)
        findings = []
        for index in np.flatnonzero(areas >= LEAST_AREA).tolist():
            if not self.spec.reports(index):
                continue
            covered = classes == index
            x, y, w, h = cv2.boundingRect(covered.view(np.uint8))
            box = pixel_box((x / across, y / down, (x + w) / across, (y + h) / down), region, size)
            score = 1.0 if planes is None else self._score(planes[:, *window], covered, index)
            area = round(float(areas[index]), SCORE_DIGITS)
            findings.append(Finding(self.spec.label(index), index, score, box, area))
        findings.sort(key=lambda finding: (-finding.score, -(finding.area or 0)))
        return self.keep(findings, Mask(classes, region))

    def _classes(self, stored: Array) -> tuple[Array, Array | None]:
        """Each pixel's class, and the stored scores as [class, row, column] if there are any."""
        form, output = self._details.form.value, self.spec.outputs[0]
        if label_axis := self._details.label_axis:
            axis = label_axis.value
            planes = LabelledAxis.attach(self.spec.labels, stored.shape, axis).slices(stored)[:, 0]
            return stored.argmax(axis)[0], planes
        plane = output.real(stored).reshape([length for length in stored.shape if length > 1])
        if form == "foreground":
            chance = activate(plane, self.spec.activation.value)
            return (chance > 0.5).astype(np.intp), np.stack((1 - chance, chance))
        classes = np.rint(plane).astype(np.intp)
        if not 0 <= classes.min() <= classes.max() < MAX_LABELS:
            raise Failure(f"expected class indices, found {classes.min()} to {classes.max()}")
        return classes, None

    def _score(self, planes: Array, covered: Array, index: int) -> float:
        pixels = np.flatnonzero(covered)
        rows, columns = np.divmod(
            pixels[:: math.ceil(len(pixels) / _SCORED_PIXELS)], covered.shape[1]
        )
        sample = planes[:, rows, columns]
        if self._details.form.value == "scores":
            sample = activate(self.spec.outputs[0].real(sample), self.spec.activation.value, 0)
        return round(float(sample[index].mean()), SCORE_DIGITS)


def _inside_picture(
    shape: tuple[int, ...], placement: Placement
) -> tuple[tuple[slice, slice], Placement]:
    """The cells that are not letterbox padding, and the region of the picture that they show."""

    def span(start: float, extent: float, cells: int) -> tuple[slice, float, float]:
        if extent <= 1:
            return slice(None), start, extent
        first = min(round(-start / extent * cells), cells - 1)
        return slice(first, max(round((1 - start) / extent * cells), first + 1)), 0.0, 1.0

    rows, top, height = span(placement.top, placement.height, shape[0])
    columns, left, width = span(placement.left, placement.width, shape[1])
    return (rows, columns), Placement(left, top, width, height)


FAMILY = Family(recognise, {"segmentation": Segmentation}, many_exporters=True)
