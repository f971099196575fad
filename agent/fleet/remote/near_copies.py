"""Tells a picture that adds nothing to those before it."""

from collections import defaultdict, deque

import cv2
import numpy as np

from agent.video.sources.pictures import decode_picture

#: A thumbnail's cells average noise away, yet a bird a fiftieth of the picture wide changes one.
SIDE = 32
THUMBNAIL_BYTES = SIDE * SIDE * 3
#: Of 255, in any cell, once a change in the whole picture's brightness is taken out.
MAX_DIFFERENCE = 10
#: How many of a camera's pictures a new one is compared with.
REMEMBERED = 256


def thumbnail(jpeg: bytes, name: str) -> bytes:
    """Raises InputError for a damaged picture."""
    image = decode_picture(jpeg, name, (8 * SIDE, 8 * SIDE)).image
    return cv2.resize(image, (SIDE, SIDE), interpolation=cv2.INTER_AREA).tobytes()


class NearCopies:
    def __init__(self) -> None:
        self._kept: dict[str, deque[bytes]] = defaultdict(lambda: deque(maxlen=REMEMBERED))

    def keep(self, camera: str, small: bytes) -> None:
        self._kept[camera].append(small)

    def has(self, camera: str, small: bytes) -> bool:
        kept = np.frombuffer(b"".join(self._kept[camera]), np.uint8).reshape(-1, THUMBNAIL_BYTES)
        change = kept.astype(np.float32) - np.frombuffer(small, np.uint8)
        # No more than a flicker of exposure: a lamp that is off and on may be the very classes.
        change -= change.mean(axis=1, keepdims=True).clip(-MAX_DIFFERENCE, MAX_DIFFERENCE)
        return bool((np.abs(change).max(axis=1, initial=0) <= MAX_DIFFERENCE).any())
