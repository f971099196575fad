"""What a plug-in needs to add a family of models. See docs/plugins.md."""

from agent.model.decoders.base import (
    Array,
    Decoder,
    Size,
    bounded_exp,
    finite,
    pixel_box,
    sigmoid,
    softmax,
)
from agent.model.decoders.detector import Detector, corners_of
from agent.model.evidence import Evidence, Reading
from agent.model.family import Details, Family
from agent.model.findings import Finding, Findings, Keypoint
from agent.model.preprocess.preprocessor import Placement
from agent.model.preprocess.presets import Pixels
from agent.model.spec import ModelSpec, Origin, Value
from agent.model.tasks import Task

__all__ = [
    "Array",
    "Decoder",
    "Details",
    "Detector",
    "Evidence",
    "Family",
    "Finding",
    "Findings",
    "Keypoint",
    "ModelSpec",
    "Origin",
    "Pixels",
    "Placement",
    "Reading",
    "Size",
    "Task",
    "Value",
    "bounded_exp",
    "corners_of",
    "finite",
    "pixel_box",
    "sigmoid",
    "softmax",
]
