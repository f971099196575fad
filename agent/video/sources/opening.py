"""Which source a camera's `source` setting means."""

import os
from pathlib import Path

from agent.config.camera import CameraSettings
from agent.video.sources.base import Source
from agent.video.sources.media import is_picture
from agent.video.sources.stills import Stills
from agent.video.sources.v4l2 import V4l2Camera
from agent.video.sources.video import VideoFile


def is_live(settings: CameraSettings) -> bool:
    return bool(settings.scheme or settings.pi_camera is not None or _device(settings))


def open_source(settings: CameraSettings, start_frame: int = 0) -> Source:
    """Network and process modules are imported only for the sources that use them."""
    if settings.scheme:
        from agent.video.sources.address import parse_address
        from agent.video.sources.stream import NetworkStream

        address = parse_address(settings.source)
        if settings.scheme not in ("http", "https"):
            return NetworkStream(address)
        from agent.video.sources.web import open_web_camera

        return open_web_camera(address, settings)
    if settings.pi_camera is not None:
        from agent.video.sources.rpicam import PiCamera

        return PiCamera(settings.pi_camera, settings)
    if device := _device(settings):
        return V4l2Camera(device, settings)
    path = Path(settings.source)
    if path.is_dir() or is_picture(path):
        return Stills(path, start_frame, loops=settings.loop)
    return VideoFile(path, start_frame, loops=settings.loop, full_speed=not settings.realtime)


def _device(settings: CameraSettings) -> Path | None:
    source = settings.source.strip()
    if source.isascii() and source.isdecimal():
        return Path(f"/dev/video{int(source)}")
    target = os.path.realpath(source)
    return (
        Path(source) if target.startswith("/dev/") and not target.startswith("/dev/shm/") else None
    )
