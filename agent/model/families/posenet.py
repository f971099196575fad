"""PoseNet, read for one person: coarse heat maps, and an offset in pixels from each cell."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from agent.model.decoders.base import Array, Size, activate, finite
from agent.model.evidence import Evidence, Reading
from agent.model.families.heat_maps import peaks
from agent.model.family import Details, Family
from agent.model.findings import Findings
from agent.model.keypoints import COCO, SingleFigure
from agent.model.preprocess.preprocessor import Placement
from agent.model.preprocess.presets import SYMMETRIC
from agent.model.spec import ModelSpec, Origin, Value
from agent.model.tasks import Task

_WHY = "PoseNet convention"
_THRESHOLD = 0.1  # of the mean score; its points score low, but near 0 without a person


@dataclass(frozen=True)
class PoseNetDetails(Details):
    outputs: Value[tuple[int, int]]  # the positions of the heat maps and the offsets
    point_axis: Value[int]
    stride: Value[int]


def recognise(evidence: Evidence) -> Reading | None:
    shapes = [output.shape for output in evidence.outputs]
    if any(len(shape) != 4 for shape in shapes):
        return None
    for axis, grid in ((3, slice(1, 3)), (1, slice(2, 4))):
        depths = [shape[axis] for shape in shapes]
        if {len(COCO), 2 * len(COCO)} <= set(depths):
            maps, offsets = depths.index(len(COCO)), depths.index(2 * len(COCO))
            stride = evidence.stride(shapes[maps][grid])
            if stride and shapes[maps][grid] == shapes[offsets][grid]:
                break
    else:
        return None
    squashed = evidence.last_operator(maps) == "LOGISTIC"
    why = "the outputs' shapes"
    return Reading(
        "PoseNet",
        Task.POSE,
        evidence.because("posenet", "heat maps and offsets for 17 keypoints"),
        1,
        default_labels=Value(("person",), Origin.GRAPH, "PoseNet finds people"),
        pixels=Value(SYMMETRIC, Origin.GRAPH, _WHY),
        bytes_as_they_are=True,
        color=Value("rgb", Origin.GRAPH, _WHY),
        fit=Value("stretch", Origin.GRAPH, _WHY),
        activation=Value("none" if squashed else "sigmoid", Origin.GRAPH, "the last operator"),
        threshold=_THRESHOLD,
        details=PoseNetDetails(
            Value((maps, offsets), Origin.GRAPH, why),
            Value(axis, Origin.GRAPH, why),
            Value(2 ** round(math.log2(stride)), Origin.GRAPH, why),
        ),
    )


class PoseNet(SingleFigure):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self._details = PoseNetDetails.of(spec)

    def read(self, outputs: Sequence[Array], placement: Placement, size: Size) -> Findings:
        spec, details = self.spec, self._details
        maps, offsets = (
            np.moveaxis(spec.outputs[i].real(outputs[i]), details.point_axis.value, 3)[0]
            for i in details.outputs.value
        )
        rows, columns, points = highest = peaks(maps)
        y = rows * details.stride.value + offsets[highest]
        x = columns * details.stride.value + offsets[rows, columns, points + len(COCO)]
        places = finite(np.column_stack((x / spec.picture.width, y / spec.picture.height)))
        scores = activate(finite(maps[highest]), spec.activation.value)
        return self.keep_figure(COCO, places, scores, placement, size)


FAMILY = Family(recognise, {"posenet": PoseNet})
