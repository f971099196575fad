"""RTSP and other compressed network streams, through OpenCV's FFmpeg."""

import logging
import socket
import time

from agent.support.errors import Failure, one_line
from agent.video.frames import Picture, Size
from agent.video.sources.address import Address
from agent.video.sources.base import MAX_FRAME_PIXELS, STALLED, Source
from agent.video.sources.opencv import STALL_SECONDS
from agent.video.sources.pictures import check_pixels
from agent.video.sources.video import frame_interval, frame_size, many_threads, open_ffmpeg

log = logging.getLogger(__name__)

CONNECT_SECONDS = 3.0
#: A decoder that is busy for this share of `LOAD_SECONDS` is about to fall behind.
FULL_LOAD = 0.8
LOAD_SECONDS = 5.0
#: A grab that sat idle this long waited for the camera, so nothing older is queued.
WAITED_SECONDS = 0.005
CATCH_UP_SECONDS = 2.0

_TCP_PORTS = {"rtsp": 554, "rtsps": 322, "rtmp": 1935, "rtmps": 443}


def network_cause(error: BaseException) -> str:
    """Why a connection failed, and what to check."""
    if isinstance(error, socket.gaierror | UnicodeError):
        return "the name does not resolve; check it, or use the camera's IP address"
    if isinstance(error, ConnectionRefusedError):
        return "connection refused; check the port, and that the camera's stream is turned on"
    if isinstance(error, TimeoutError):
        return "no answer; check the address, and the camera's power and network"
    return one_line(error, 200)


class NetworkStream(Source):
    """Every frame has to be decoded, wanted or not: one left unread would be lag."""

    hides_noise = True

    def __init__(self, address: Address) -> None:
        self._address = address
        self._open(threads=1)

    def _open(self, threads: int) -> None:
        address = self._address
        # OpenCV gives no reason for a failure, so find the common ones first.
        if address.scheme in _TCP_PORTS:
            endpoint = (address.host, address.port or _TCP_PORTS[address.scheme])
            try:
                socket.create_connection(endpoint, CONNECT_SECONDS).close()
            except (OSError, UnicodeError) as error:
                raise Failure(f"{address.name}: {network_cause(error)}") from None
        video = open_ffmpeg(address.url(with_login=True), threads)
        if video is None:
            raise Failure(f"{address.name}: gives no video; check the path, user and password")
        check_pixels(address.name, *frame_size(video), MAX_FRAME_PIXELS)
        self._video, self._threads = video, threads
        # Over HTTP, video comes as a file or in segments, faster than it is meant to play.
        self._pace = frame_interval(video) if address.scheme.startswith("http") else 0.0
        self._due = self._load_since = time.monotonic()
        self._catch_up_until = 0.0 if self._pace else self._due + CATCH_UP_SECONDS
        self._busy = 0.0

    def grab(self) -> bool:
        self._watch_load()
        if self._pace:
            now = time.monotonic()
            time.sleep(min(max(self._due - now, 0), STALL_SECONDS / 2))
            self._due = max(self._due, now - 1) + self._pace
        # FFmpeg keeps the seconds that it read while opening, and would play them first.
        while self._grab_one() < WAITED_SECONDS and time.monotonic() < self._catch_up_until:
            pass
        self._catch_up_until = 0.0
        return True

    def _grab_one(self) -> float:
        """Returns the seconds spent waiting."""
        started, used = time.monotonic(), time.thread_time()
        grabbed = self._video.grab()
        elapsed, busy = time.monotonic() - started, time.thread_time() - used
        # After a time-out FFmpeg hands over the frames that its decoder held, which are stale.
        if elapsed > STALL_SECONDS - 0.5:
            raise Failure(f"{self._address.name}: {STALLED}")
        if not grabbed:
            raise Failure(f"{self._address.name}: the stream ended")
        self._busy += busy
        return elapsed - busy

    def _watch_load(self) -> None:
        now = time.monotonic()
        if now - self._load_since < LOAD_SECONDS:
            return
        load, self._busy, self._load_since = self._busy / (now - self._load_since), 0.0, now
        if load > FULL_LOAD and self._threads < many_threads():
            log.info("%s: one thread cannot keep up; using %d", self._address.name, many_threads())
            self.close()
            self._open(many_threads())

    def retrieve(self, least_size: Size | None) -> Picture | None:
        used = time.thread_time()
        decoded, image = self._video.retrieve()
        self._busy += time.thread_time() - used
        return Picture.of(image) if decoded else None

    def close(self) -> None:
        self._video.release()
