"""Splits a byte stream into JPEG pictures, whatever stands between them."""

import re
import time
from abc import abstractmethod

from agent.support.errors import Failure, InputError
from agent.video.frames import Picture, Size
from agent.video.sources.base import STALLED, Source
from agent.video.sources.opencv import STALL_SECONDS
from agent.video.sources.pictures import decode_picture

MAX_JPEG_BYTES = 32 * 2**20
READ_BYTES = 2**17
#: How long to go on reading what has piled up before showing the newest of it.
DRAIN_SECONDS = 0.1

_START = b"\xff\xd8\xff"
_START_CODE, _END_CODE = 0xD8, 0xD9
# In compressed data, 0xFF is followed only by a zero or a restart code.
_MARKER = re.compile(rb"\xff[^\x00\xff\xd0-\xd7]")


class JpegSplitter:
    """Steps over each segment by its length, since one may hold a whole thumbnail JPEG."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        #: Where the search for a marker goes on; 0 until a picture has begun.
        self._position = 0

    def feed(self, chunk: bytes) -> list[bytes]:
        """The pictures that this chunk completes. A truncated one is dropped."""
        buffer, pictures = self._buffer, []
        buffer += chunk
        while self._position or self._find_start():
            marker = _MARKER.search(buffer, self._position)
            if marker is None:
                self._position = max(self._position, len(buffer) - 1)
                break
            start, end = marker.span()
            if buffer[start + 1] == _END_CODE:
                pictures.append(bytes(buffer[:end]))
                self._discard(end)
            elif buffer[start + 1] == _START_CODE:
                self._discard(start)
            elif end + 2 <= len(buffer):
                self._position = end + int.from_bytes(buffer[end : end + 2])
            else:
                self._position = start
                break
        if len(buffer) > MAX_JPEG_BYTES:
            self._discard(len(buffer))
            raise Failure(f"expected pictures of at most {MAX_JPEG_BYTES:,} bytes, found more")
        return pictures

    def _find_start(self) -> bool:
        start = self._buffer.find(_START)
        self._discard(start if start >= 0 else max(len(self._buffer) - len(_START) + 1, 0))
        self._position = 2 if start >= 0 else 0
        return start >= 0

    def _discard(self, count: int) -> None:
        del self._buffer[:count]
        self._position = 0


def decode_frame(jpeg: bytes, least_size: Size | None) -> Picture | None:
    try:
        return decode_picture(jpeg, "frame", least_size, upright=False)
    except InputError:
        return None


class JpegStream(Source):
    """A live stream of JPEGs. Grabbing decodes nothing, and passes over all but the newest."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._splitter = JpegSplitter()
        self._jpeg = b""

    @abstractmethod
    def _read(self, timeout: float) -> bytes:
        """Some bytes, or none when the time is up. Raises Failure when the stream has ended."""

    def grab(self) -> bool:
        deadline, found = time.monotonic() + STALL_SECONDS, False
        while (left := deadline - time.monotonic()) > 0:
            try:
                chunk = self._read(0 if found else left)
            except Failure:
                if found:
                    break
                raise
            if found and not chunk:
                break
            if pictures := self._splitter.feed(chunk):
                if not found:
                    deadline = time.monotonic() + DRAIN_SECONDS
                self._jpeg, found = pictures[-1], True
        if not found:
            raise Failure(f"{self._name}: {STALLED}")
        return True

    def retrieve(self, least_size: Size | None) -> Picture | None:
        return decode_frame(self._jpeg, least_size)
