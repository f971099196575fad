"""A decoded video frame, cropped and scaled as YUV so that few pixels are converted."""

import functools
from typing import Any

import av
import cv2
import numpy as np
from av.video.plane import VideoPlane
from av.video.reformatter import ColorRange
from numpy.typing import NDArray

from agent.video.pixels import Arranged, Box, Image, Picture, Pixels, Size, cut, sample, size_of
from agent.video.sources.base import MAX_FRAME_PIXELS

_PLANAR = frozenset(f"yuv{j}{layout}p" for j in ("", "j") for layout in (420, 422, 440, 444, 411))
#: The shares of red and blue in luma, by the matrix's number in H.273.
_BT601 = (0.299, 0.114)
_LUMA_SHARES = {
    1: (0.2126, 0.0722),
    4: (0.30, 0.11),
    7: (0.212, 0.087),
    9: (0.2627, 0.0593),
    10: (0.2627, 0.0593),
}
#: A stated pixel shape beyond this is a mistake in the file.
MOST_PIXEL_ASPECT = 8.0


class YuvPicture:
    def __init__(self, frame: av.VideoFrame, size: Size) -> None:
        self.size = size
        self._full_range = frame.color_range == ColorRange.JPEG or "yuvj" in frame.format.name
        self._shares = _LUMA_SHARES.get(frame.colorspace, _BT601)
        if frame.format.name not in _PLANAR:
            levels = ColorRange.JPEG if self._full_range else ColorRange.MPEG
            frame = frame.reformat(
                format="yuv420p", src_color_range=levels, dst_color_range=levels, threads=1
            )
        self._planes = [_as_array(plane) for plane in frame.planes]

    def color(self, box: Box, size: Size) -> Image:
        parts = [cut(plane, box) for plane in self._planes]
        scaled = [part if size_of(part) == size else cv2.resize(part, size) for part in parts]
        return cv2.transform(cv2.merge(scaled), _to_bgr(self._shares, self._full_range))

    def grey(self, box: Box, size: Size) -> Image:
        samples = sample(cut(self._planes[0], box), size)
        if self._full_range:
            return samples
        return cv2.addWeighted(samples, 255 / 219, samples, 0, -16 * 255 / 219)


def as_shown(frame: av.VideoFrame, pixel_aspect: float) -> Pixels:
    """As a player shows it: with square pixels, and upright."""
    width, height = frame.width, frame.height
    if 1 < pixel_aspect <= MOST_PIXEL_ASPECT:
        width = round(width * pixel_aspect)
    elif 1 / MOST_PIXEL_ASPECT <= pixel_aspect < 1:
        height = round(height / pixel_aspect)
    if width * height > MAX_FRAME_PIXELS:
        width, height = frame.width, frame.height
    layout = frame.format
    pixels: Pixels
    if layout.is_rgb or layout.has_palette or layout.name.startswith(("gray", "mono", "ya")):
        pixels = Picture(frame.to_ndarray(format="bgr24", threads=1), (width, height))
    else:
        pixels = YuvPicture(frame, (width, height))
    if turn := round(-frame.rotation / 90) % 4 * 90:
        return Arranged(pixels, (width, height) if turn == 180 else (height, width), turn)
    return pixels


def _as_array(plane: VideoPlane) -> Image:
    rows = np.frombuffer(memoryview(plane), np.uint8).reshape(plane.height, -1)
    return rows[:, : plane.width]


@functools.cache
def _to_bgr(shares: tuple[float, float], full_range: bool) -> NDArray[Any]:
    red, blue = shares
    green = 1 - red - blue
    from_u, from_v = 2 * (1 - blue), 2 * (1 - red)
    matrix = np.array(
        [[1, from_u, 0], [1, -from_u * blue / green, -from_v * red / green], [1, 0, from_v]]
    )
    if not full_range:
        matrix *= (255 / 219, 255 / 224, 255 / 224)
    zero = np.array((0 if full_range else 16, 128, 128))
    return np.column_stack((matrix, -matrix @ zero)).astype(np.float32)
