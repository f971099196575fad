"""USB cameras and other V4L2 devices."""

import os
from pathlib import Path

import cv2

from agent.config.camera import CameraSettings
from agent.support.errors import Failure
from agent.video.frames import Picture, Size
from agent.video.sources.base import Source
from agent.video.sources.mjpeg import decode_frame
from agent.video.sources.opencv import prepare_opencv

_MJPG = int.from_bytes(b"MJPG", "little")
_PI_HINT = "for a Pi camera module, set source: rpicam:0"


class V4l2Camera(Source):
    def __init__(self, path: Path, settings: CameraSettings) -> None:
        self._path = path
        self._delivered = False
        # A camera that is plugged in again may have another number behind the same by-id link.
        device = os.path.realpath(path)
        if not Path(device).exists():
            present = ", ".join(sorted(map(str, Path("/dev/v4l/by-id").glob("*-index0")))[:4])
            hint = f"the cameras here are {present}" if present else _PI_HINT
            raise Failure(f"{path}: no such camera; check its cable; {hint}")
        if not os.access(device, os.R_OK | os.W_OK):
            raise Failure(f"{path}: permission denied; add this user to the group video")
        prepare_opencv()
        self._camera = camera = cv2.VideoCapture(device, cv2.CAP_V4L2)
        if not camera.isOpened():
            raise Failure(f"{path}: cannot be opened: it is in use, or no camera; {_PI_HINT}")
        # Uncompressed frames fill a USB 2 bus, and OpenCV would choose them.
        camera.set(cv2.CAP_PROP_FOURCC, _MJPG)
        if settings.resolution:
            camera.set(cv2.CAP_PROP_FRAME_WIDTH, settings.resolution[0])
            camera.set(cv2.CAP_PROP_FRAME_HEIGHT, settings.resolution[1])
        if settings.fps:
            camera.set(cv2.CAP_PROP_FPS, settings.fps)
        if camera.get(cv2.CAP_PROP_FOURCC) == _MJPG:
            camera.set(cv2.CAP_PROP_CONVERT_RGB, 0)

    def grab(self) -> bool:
        if not self._camera.grab():
            if self._delivered:
                raise Failure(f"{self._path}: stopped giving pictures; check its cable and power")
            raise Failure(f"{self._path}: opens but gives no picture; it may be in use; {_PI_HINT}")
        self._delivered = True
        return True

    def retrieve(self, least_size: Size | None) -> Picture | None:
        try:
            decoded, image = self._camera.retrieve()
        except cv2.error:
            return None
        if not decoded:
            return None
        if image.ndim == 3:
            return Picture.of(image)
        if image.shape[0] == 1:
            return decode_frame(image.tobytes(), least_size)
        return Picture.of(cv2.cvtColor(image, cv2.COLOR_GRAY2BGR))

    def close(self) -> None:
        self._camera.release()
