"""Process-wide set-up of OpenCV's video input."""

import functools
import os

import cv2

#: A source that gives nothing for this long has stalled.
STALL_SECONDS = 7.0


@functools.cache
def prepare_opencv() -> None:
    # FFmpeg and OpenCV print URLs, passwords included, and a line for each damaged frame.
    os.environ["OPENCV_FFMPEG_LOGLEVEL"] = "-8"
    os.environ.pop("OPENCV_FFMPEG_DEBUG", None)
    (getattr(cv2, "setLogLevel", None) or cv2.utils.logging.setLogLevel)(0)
    # Otherwise one lock covers every open, and a silent camera holds up all the others.
    os.environ.setdefault("OPENCV_FFMPEG_IS_THREAD_SAFE", "1")
    os.environ.setdefault("OPENCV_FFMPEG_CAPTURE_OPTIONS", "rtsp_transport;tcp")
    os.environ.setdefault("OPENCV_VIDEOIO_V4L_SELECT_TIMEOUT", str(int(STALL_SECONDS)))
