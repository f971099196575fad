"""Private areas belong to a camera, so giving its source to another would uncover them."""

import contextlib
import os
from typing import NamedTuple
from urllib.parse import urlsplit

from agent.config.overlay import NotAllowed
from agent.config.settings import Settings
from agent.support.logins import split_login


class _Source(NamedTuple):
    #: A host, a Pi camera or a real path.
    origin: str
    #: Which of a host's streams: a recorder has one for each camera.
    stream: tuple[object, ...] = ()


def check_privacy(file: Settings, changed: Settings) -> None:
    """Raises NotAllowed. A second name for a host cannot be seen through."""
    for name in changed.cameras:
        areas, source = set(changed.private_areas(name)), _source(changed, name)
        if source == _source(file, name) and areas >= set(file.private_areas(name)):
            continue
        # A masked camera's address in the file may be the one that was mistyped.
        for settings in (file, changed):
            for owner in settings.cameras:
                if areas >= set(settings.private_areas(owner)):
                    continue
                masked = _source(settings, owner)
                if source == masked or (
                    source.origin == masked.origin and not _on_one_recorder(file, name, owner)
                ):
                    raise NotAllowed(
                        f"cameras.{name}.source: it could show what the privacy of camera "
                        f"{owner} hides, and only the device's own file may change that"
                    )


def _on_one_recorder(file: Settings, one: str, other: str) -> bool:
    first, second = _source(file, one), _source(file, other)
    return first.origin == second.origin and first.stream != second.stream


def _source(settings: Settings, name: str) -> _Source:
    camera = settings.cameras[settings.cameras[name].shares or name]
    text = camera.source.strip()
    if camera.scheme:
        with contextlib.suppress(ValueError):
            url = urlsplit("//" + split_login(text.partition("://")[2])[1])
            return _Source(url.hostname or text, (url.port, url.path.rstrip("/"), url.query))
        return _Source(text)
    if camera.pi_camera is not None:
        return _Source(f"rpicam:{camera.pi_camera}")
    is_number = text.isascii() and text.isdecimal()
    return _Source(os.path.realpath(f"/dev/video{int(text)}" if is_number else text))
