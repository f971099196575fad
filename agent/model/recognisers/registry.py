"""Asks each recogniser in turn, the most particular first."""

from agent.model.recognisers import (
    classifier,
    custom_vision,
    exporters,
    grids,
    mediapipe,
    movenet,
    ssd,
    ultralytics,
)
from agent.model.recognisers.evidence import Evidence, Reading, Recogniser
from agent.support.errors import InputError, one_line

# Each with the values of `decoder` that it can give.
_RECOGNISERS: tuple[tuple[Recogniser, tuple[str, ...]], ...] = (
    (ssd.recognise, ("ssd",)),
    (mediapipe.recognise, ("mediapipe",)),
    (custom_vision.recognise_s1, ("custom_vision_s1",)),
    (custom_vision.recognise_grid, ("custom_vision_grid",)),
    (movenet.recognise, ("movenet",)),
    (classifier.recognise, ("classifier",)),
    (ultralytics.recognise, ("yolo", "yolov5", "yolo_end2end")),
    (grids.recognise_fomo, ("fomo",)),
    (grids.recognise_segmentation, ("segmentation",)),
)
DECODER_NAMES = tuple(name for _, names in _RECOGNISERS for name in names)
# Many exporters share these output forms, and each feeds them in its own way.
_SHARED_FORMS = ("classifier", "segmentation", "fomo")
_CONVENTIONS = (
    ultralytics.with_conventions,
    custom_vision.with_conventions,
    exporters.teachable_machine,
    exporters.edge_impulse,
)


def recognise(evidence: Evidence) -> Reading:
    wanted = evidence.settings.decoder
    if wanted is not None and wanted not in DECODER_NAMES:
        raise InputError(
            f"decoder: expected one of {', '.join(DECODER_NAMES)}, found {wanted[:60]!r}"
        )
    ultralytics.refuse_other_tasks(evidence)
    for recogniser, decoders in _RECOGNISERS:
        if wanted in (None, *decoders) and (reading := recogniser(evidence)):
            if reading.decoder.value not in _SHARED_FORMS:
                return reading
            refined = (convention(evidence, reading) for convention in _CONVENTIONS)
            return next(filter(None, refined), reading)
    found = one_line(", ".join(map(str, evidence.outputs)) or "none", 240)
    if wanted:
        raise InputError(f"decoder: expected outputs that {wanted} can read, found {found}")
    raise InputError(
        f"expected the outputs of a known classifier, detector, segmenter or pose model, "
        f"found {_resemblance(evidence)}{found}"
    )


def _resemblance(evidence: Evidence) -> str:
    shapes = [output.shape for output in evidence.outputs]
    if (
        len(shapes) == 2
        and all(len(shape) == 3 for shape in shapes)
        and shapes[0][1] == shapes[1][1]
    ):
        return "raw boxes and scores without the anchors to decode them: "
    if len(shapes) > 1 and all(len(shape) == 4 for shape in shapes):
        return "PoseNet's heat maps: " if any(s[3] == 17 for s in shapes) else "undecoded grids: "
    return "several heads: " if len(shapes) > 1 else ""
