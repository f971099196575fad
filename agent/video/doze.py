"""Decides which packets of a still scene need not be decoded."""

import logging
from collections import deque
from typing import Protocol

from agent.video.packets import VideoPacket
from agent.video.pixels import Pixels

log = logging.getLogger(__name__)

#: Cameras keep their key-frame interval only roughly.
INTERVAL_SLACK = 1.1
#: Sizes are summed over this many packets, since one alone depends on its place in the group.
WINDOW_PACKETS = 5
#: A jump is a sum this many times the usual peak, and this many bytes more.
JUMP_MULTIPLE = 2.0
JUMP_BYTES = 500
#: The usual peak is the highest in this many still intervals between key frames. A jump that
#: showed no motion counts too, so a stream whose sizes swing with its noise soon stops waking.
REMEMBERED_INTERVALS = 30

NOT_VIDEO = "only compressed video can doze, so this acts as motion: true; leave out doze"


class Watcher(Protocol):
    """Those who look at a source's frames."""

    def doze_seconds(self) -> float | None:
        """The delay that they accept at this moment. None if they need every frame."""

    def sees_change(self, pixels: Pixels) -> bool:
        """Whether a picture differs from the still scene. It is not taken as a frame."""


def too_sparse(key_interval: float, doze: float) -> str | None:
    if key_interval <= doze * INTERVAL_SLACK:
        return None
    return (
        f"key frames are {key_interval:.1f} s apart, more than doze: {doze:g}, so every frame is "
        "decoded; shorten the camera's key-frame (I-frame) interval, or raise doze"
    )


class DozeRule:
    """Is shown every packet, dozing or not."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._key_at: float | None = None
        self._sizes: deque[int] = deque(maxlen=WINDOW_PACKETS)
        #: Of the present interval; None once the scene was not still in it.
        self._peak: int | None = None
        self._peaks: deque[int] = deque(maxlen=REMEMBERED_INTERVALS)
        self._warned = False
        #: Why the last key frame could not start a doze that was wanted.
        self.obstacle: str | None = None

    def allows(self, packet: VideoPacket, doze: float | None) -> bool:
        """Whether dozing may begin at this key frame, or go on through this packet."""
        since_key = 0.0 if self._key_at is None else packet.seconds - self._key_at
        if packet.key:
            if self._peak:
                self._peaks.append(self._peak)
            self._key_at, self._peak = packet.seconds, 0
            problem = too_sparse(since_key, doze) if doze else None
            if doze:
                self.obstacle = problem
            if problem and not self._warned:
                self._warned = True
                log.warning("%s: %s", self._name, problem)
            return bool(doze) and not problem
        self._sizes.append(packet.size)
        recent = sum(self._sizes)
        self._peak = None if doze is None or self._peak is None else max(self._peak, recent)
        jumped = self._peaks and recent > JUMP_MULTIPLE * max(self._peaks) + JUMP_BYTES
        return doze is not None and since_key <= doze * INTERVAL_SLACK and not jumped
