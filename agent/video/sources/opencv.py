"""Process-wide set-up of OpenCV's video input."""

import functools
import os

import cv2

#: A source that gives nothing for this long has stalled.
STALL_SECONDS = 7.0


@functools.cache
def prepare_opencv() -> None:
    # OpenCV prints a line for each damaged frame.
    (getattr(cv2, "setLogLevel", None) or cv2.utils.logging.setLogLevel)(0)
    os.environ.setdefault("OPENCV_VIDEOIO_V4L_SELECT_TIMEOUT", str(int(STALL_SECONDS)))
