"""MediaPipe Model Maker detectors, whose anchors are in their metadata."""

import math

from agent.model.labels.matching import Background, is_background
from agent.model.recognisers.evidence import Evidence, Reading
from agent.model.spec import Origin, Value
from agent.support.errors import InputError
from agent.tflite.metadata import DETECTOR_ENTRY


def recognise(evidence: Evidence) -> Reading | None:
    detector = evidence.metadata.detector
    shapes = [output.shape for output in evidence.outputs]
    if detector is None or [len(shape) for shape in shapes] != [3, 3]:
        return None
    if any(shape[1] != len(detector.anchors) for shape in shapes):
        raise InputError(
            f"{DETECTOR_ENTRY}: expected {shapes[0][1]} anchors, found {len(detector.anchors)}"
        )
    scales = (detector.x_scale, detector.y_scale, detector.w_scale, detector.h_scale)
    if not all(scale and math.isfinite(scale) for scale in scales):
        raise InputError(f"{DETECTOR_ENTRY}: expected scales to divide by, found {scales}")
    # With three classes and a background, both outputs have one shape.
    fitting = [i for i, shape in enumerate(shapes) if shape[2] == max(detector.num_coords, 4)]
    if not fitting:
        return None
    unscored = [i for i in fitting if evidence.last_operator(i) != "LOGISTIC"] or fitting
    boxes = max(unscored, key=lambda i: evidence.output_metadata(i).name == "location")
    classes = shapes[1 - boxes][2]
    lines = evidence.labels.value.lines if evidence.labels else ()
    skipped = classes > 1 and (
        evidence.label_count == classes - 1 or bool(lines and is_background(lines[0]))
    )

    def stated(value: object) -> Value[object]:
        return Value(value, Origin.METADATA, DETECTOR_ENTRY)

    return Reading(
        "MediaPipe detector",
        "detection",
        evidence.because("mediapipe", f"it has {DETECTOR_ENTRY}", Origin.METADATA),
        classes,
        Background.FIRST,
        color=Value("rgb", Origin.METADATA, "MediaPipe convention"),
        fit=Value("stretch", Origin.METADATA, "MediaPipe convention"),
        activation=Value(
            "sigmoid" if detector.sigmoid_score else "none", Origin.METADATA, DETECTOR_ENTRY
        ),
        iou=Value(0.3, Origin.DEFAULT, "MediaPipe convention"),
        hidden=frozenset({0} if skipped else ()),
        details={
            "outputs": Value(
                {"boxes": boxes, "scores": 1 - boxes}, Origin.METADATA, "their names and shapes"
            ),
            "first class": Value(int(skipped), Origin.METADATA, "a leading background is skipped"),
            "anchors": stated(detector.anchors.copy()),  # a view would keep the file in memory
            "scales": stated(scales),
            "exponential": stated(detector.apply_exponential_on_box_size),
        },
    )
