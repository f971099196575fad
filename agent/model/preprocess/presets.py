"""Named ways of turning pixels into a model's input."""

from dataclasses import dataclass

GRAY_WEIGHTS = {
    "bt601": (0.299, 0.587, 0.114),
    "bt709": (0.2126, 0.7152, 0.0722),
    "nd4j": (0.3, 0.59, 0.11),
}


@dataclass(frozen=True)
class Pixels:
    """input = (pixel - mean) / std, in the channel order of `color`."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    color: str | None = None


RAW = Pixels((0.0,), (1.0,))
UNIT = Pixels((0.0,), (255.0,))
SYMMETRIC = Pixels((127.5,), (127.5,))
IMAGENET = Pixels((123.675, 116.28, 103.53), (58.395, 57.12, 57.375), "rgb")
CAFFE = Pixels((103.939, 116.779, 123.68), (1.0,), "bgr")
RAW_BGR = Pixels((0.0,), (1.0,), "bgr")
CUSTOM_VISION_MEAN = Pixels((104.0, 117.0, 123.0), (1.0,), "bgr")

PRESETS = {
    "raw": RAW,
    "unit": UNIT,
    "symmetric": SYMMETRIC,
    "imagenet": IMAGENET,
    "caffe": CAFFE,
    "custom_vision_general": CUSTOM_VISION_MEAN,
    "custom_vision_landmark": CUSTOM_VISION_MEAN,
    "custom_vision_retail": RAW_BGR,
    "custom_vision_s1": Pixels((0.0,), (1.0,), "rgb"),
}
