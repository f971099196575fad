"""Decoders by the name that the `decoder` setting uses."""

from agent.model.decoders.anchors import CustomVisionGrid, MediaPipe
from agent.model.decoders.base import Decoder
from agent.model.decoders.boxes import Boxes
from agent.model.decoders.classifier import Classifier
from agent.model.decoders.fomo import Fomo
from agent.model.decoders.pose import MoveNet
from agent.model.decoders.segmentation import Segmentation
from agent.model.decoders.yolo import Yolo, YoloEndToEnd, YoloV5
from agent.model.spec import ModelSpec

DECODERS: dict[str, type[Decoder]] = {
    "classifier": Classifier,
    "ssd": Boxes,
    "custom_vision_s1": Boxes,
    "custom_vision_grid": CustomVisionGrid,
    "mediapipe": MediaPipe,
    "yolo": Yolo,
    "yolov5": YoloV5,
    "yolo_end2end": YoloEndToEnd,
    "fomo": Fomo,
    "segmentation": Segmentation,
    "movenet": MoveNet,
}


def make_decoder(spec: ModelSpec) -> Decoder:
    return DECODERS[spec.decoder.value](spec)
