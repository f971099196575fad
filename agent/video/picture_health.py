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
#: The most grey levels by which an encoder moves a cell of an unchanging picture.
_REFINING_LEVEL = 6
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
        #: The last key frame's checksum and thumbnail, and since when key frames have repeated.
        self._key: tuple[int, Image] | None = None
        self._key_repeats_since: float | None = None

    def check(
        self, picture: Pixels | Image, now: float, frozen_after: float | None, *, key: bool = False
    ) -> None:
        pixels = Picture.of(picture) if isinstance(picture, np.ndarray) else picture
        cells = thumbnail(pixels, _THUMBNAIL)
        blank = _blankness(cells)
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
        self._follow_key_frames(checksum if key else None, cells, now)
        unchanged_since = min(self._changed_at, self._key_repeats_since or now)
        if self._blank_since is not None and now - self._blank_since >= BLANK_SECONDS:
            self.problem = blank
        elif frozen_after is not None and now - unchanged_since >= frozen_after:
            self.problem = FROZEN
        else:
            self.problem = None

    def _follow_key_frames(self, checksum: int | None, cells: Image, now: float) -> None:
        """An encoder goes on refining a frozen picture, but starts from the same key frame."""
        before = self._key
        if before and cv2.norm(cells, before[1], cv2.NORM_INF) > _REFINING_LEVEL:
            self._key_repeats_since = None
        elif before and checksum is not None:
            repeats = checksum == before[0]
            self._key_repeats_since = (self._key_repeats_since or now) if repeats else None
        if checksum is not None:
            self._key = checksum, cells


def _blankness(cells: Image) -> str | None:
    grey = cells[_WITHOUT_CAPTIONS].astype(np.float32)
    if np.mean(grey > _BLACK_LEVEL) <= _STRAY_SHARE:
        return BLACK
    # The first blur takes out sensor noise; the second follows the glow through a cover.
    smooth = cv2.blur(grey, (3, 3))
    detail = cv2.absdiff(smooth, cv2.blur(smooth, (7, 7)))
    level = _DETAIL_LEVEL * min(max(float(grey.mean()) / _FULL_LIGHT, 0.5), 1)
    return COVERED if np.mean(detail > level) <= _STRAY_SHARE else None
