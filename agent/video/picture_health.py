"""Notices a camera that delivers frames but shows nothing: black, covered or frozen."""

import zlib

import cv2
import numpy as np

from agent.video.frames import Image, Picture, thumbnail
from agent.video.pixels import WHOLE, Pixels

#: All that a check needs to have decoded.
LEAST_SIZE = (160, 90)
BLANK_SECONDS = 5.0
FROZEN_SECONDS = 6.0
#: Video compression repeats a still scene exactly, until its next key frame.
FROZEN_VIDEO_SECONDS = 30.0

BLACK = "the picture is black; check the lens cap and the lighting"
COVERED = "the picture shows no detail; the lens may be covered"
FROZEN = "the picture is frozen; the camera repeats one frame"

_THUMBNAIL = (64, 36)
_SAMPLES = (320, 360)
_MOST_SIZES = 4
_BLACK_LEVEL = 20
#: Grey levels by which a cell must stand out from those around it to count as detail.
_DETAIL_LEVEL = 1.5
#: Below this brightness, detail is fainter in proportion.
_FULL_LIGHT = 120
#: The share of the picture that may be lit or detailed all the same.
_STRAY_SHARE = 0.03
#: Cameras print the time and their name along the top or the bottom.
_WITHOUT_CAPTIONS = slice(5, -5)


class PictureHealth:
    """Shown about one frame a second. `problem` is set once a fault has lasted."""

    def __init__(self) -> None:
        self.problem: str | None = None
        self._blank_since: float | None = None
        self._changed_at = 0.0
        #: By shape, since frames are decoded at different sizes for inference and for this check.
        self._checksums: dict[tuple[int, ...], int] = {}

    def check(self, picture: Pixels | Image, now: float, frozen_after: float | None) -> None:
        pixels = Picture.of(picture) if isinstance(picture, np.ndarray) else picture
        blank = _blankness(pixels)
        if blank is None:
            self._blank_since = None
        elif self._blank_since is None:
            self._blank_since = now
        image = pixels.image if isinstance(pixels, Picture) else pixels.grey(WHOLE, _SAMPLES)
        checksum = zlib.crc32(image[::4].tobytes())
        # Another size alone is no sign of life.
        changed = self._checksums.get(image.shape, checksum) != checksum
        if changed or not 0 < len(self._checksums) <= _MOST_SIZES:
            self._checksums, self._changed_at = {}, now
        self._checksums[image.shape] = checksum
        if self._blank_since is not None and now - self._blank_since >= BLANK_SECONDS:
            self.problem = blank
        elif frozen_after is not None and now - self._changed_at >= frozen_after:
            self.problem = FROZEN
        else:
            self.problem = None


def _blankness(pixels: Pixels) -> str | None:
    grey = thumbnail(pixels, _THUMBNAIL)[_WITHOUT_CAPTIONS].astype(np.float32)
    if np.mean(grey > _BLACK_LEVEL) <= _STRAY_SHARE:
        return BLACK
    # The first blur takes out sensor noise; the second follows the glow through a cover.
    smooth = cv2.blur(grey, (3, 3))
    detail = cv2.absdiff(smooth, cv2.blur(smooth, (7, 7)))
    level = _DETAIL_LEVEL * min(max(float(grey.mean()) / _FULL_LIGHT, 0.5), 1)
    return COVERED if np.mean(detail > level) <= _STRAY_SHARE else None
