"""A frame, and the geometry that a camera's settings apply to it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from agent.config.camera import CameraSettings

#: Height × width × BGR, 8 bits.
Image = NDArray[Any]
#: Width, height.
Size = tuple[int, int]

_ROTATIONS = {
    90: cv2.ROTATE_90_CLOCKWISE,
    180: cv2.ROTATE_180,
    270: cv2.ROTATE_90_COUNTERCLOCKWISE,
}
_FLIP_CODES = {"horizontal": 1, "vertical": 0, "both": -1}
_FLIP_AXES = {"none": (), "horizontal": (1,), "vertical": (0,), "both": (0, 1)}


class Picture(NamedTuple):
    """What a source decodes; the fields mean the same as in a Frame."""

    image: Image
    size: Size
    decode_in_full: Callable[[], Image] | None = None

    @classmethod
    def of(cls, image: Image) -> "Picture":
        return cls(image, size_of(image))


@dataclass(frozen=True, slots=True, eq=False)
class Frame:
    #: Shared among cameras and threads: never write to it.
    image: Image
    #: Of the full picture, which `image` may be a reduced decode of.
    size: Size
    index: int
    #: Unix time.
    time: float
    #: Monotonic time.
    captured: float
    #: The source's seconds: media time for files, running on through loops; else monotonic.
    clock: float
    #: Set when `image` is reduced, so that only a snapshot pays for every pixel.
    decode_in_full: Callable[[], Image] | None = None
    #: A picture file that is shown only once, which no newer frame may displace.
    unique: bool = False


def size_of(image: Image) -> Size:
    return image.shape[1], image.shape[0]


def arrange(frame: Frame, settings: CameraSettings, *, crop: bool = True) -> Frame:
    """Apply resolution, rotate, flip and crop. A crop alone copies nothing."""
    region = settings.crop if crop else None
    width, height = settings.resolution or frame.size
    resized = (width, height) != frame.size
    if not (resized or region or settings.rotate or settings.flip != "none"):
        return frame
    source_size, decode_in_full = (width, height), frame.decode_in_full

    def apply(image: Image) -> Image:
        return _orient(_resize(image, source_size) if resized else image, settings, region)

    if settings.rotate in (90, 270):
        width, height = height, width
    if region:
        rows, columns = _window(region, (width, height))
        width, height = columns.stop - columns.start, rows.stop - rows.start
    return replace(
        frame,
        image=apply(frame.image),
        size=(width, height),
        decode_in_full=(lambda: apply(decode_in_full())) if decode_in_full else None,
    )


def least_source_size(settings: CameraSettings, model_size: Size) -> Size:
    """The smallest decode that leaves a pixel for each of the model's after `arrange`."""
    left, top, right, bottom = settings.crop or (0, 0, 1, 1)
    width = math.ceil(model_size[0] / max(right - left, 1e-6))
    height = math.ceil(model_size[1] / max(bottom - top, 1e-6))
    return (height, width) if settings.rotate in (90, 270) else (width, height)


def shrink(image: Image, size: Size) -> Image:
    """Scale down without aliasing. Halving first is several times quicker than area alone."""
    while image.shape[1] >= 2 * size[0] and image.shape[0] >= 2 * size[1]:
        half = (image.shape[1] // 2, image.shape[0] // 2)
        image = cv2.resize(image, half, interpolation=cv2.INTER_LINEAR)
    return image if size_of(image) == size else cv2.resize(image, size)


def thumbnail(image: Image, size: Size) -> Image:
    """A small grey picture, at a cost that does not grow with the frame."""
    samples = cv2.resize(image, (size[0] * 4, size[1] * 4), interpolation=cv2.INTER_NEAREST)
    return shrink(cv2.cvtColor(samples, cv2.COLOR_BGR2GRAY), size)


def _resize(image: Image, size: Size) -> Image:
    width, height = size_of(image)
    # A smaller image of the same shape serves as a reduced decode: enlarging it adds nothing.
    if width <= size[0] and abs(width * size[1] / size[0] - height) <= 1:
        return image
    return shrink(image, size)


def _window(region: tuple[float, float, float, float], size: Size) -> tuple[slice, slice]:
    def span(start: float, end: float, length: int) -> slice:
        first = min(round(start * length), length - 1)
        return slice(first, max(round(end * length), first + 1))

    return span(region[1], region[3], size[1]), span(region[0], region[2], size[0])


def _orient(
    image: Image, settings: CameraSettings, region: tuple[float, float, float, float] | None
) -> Image:
    if region:
        # Cut from a turned view and turn back, so that only the pixels kept are moved below.
        turns, axes = settings.rotate // 90, _FLIP_AXES[settings.flip]
        view = np.flip(np.rot90(image, -turns), axes)
        image = np.rot90(np.flip(view[_window(region, size_of(view))], axes), turns)
    if settings.rotate:
        image = cv2.rotate(image, _ROTATIONS[settings.rotate])
    if settings.flip != "none":
        image = cv2.flip(image, _FLIP_CODES[settings.flip])
    return image
