"""Turns packets into frames: on the board's decoder where it has one, else on the CPU."""

import logging
import os
from pathlib import Path
from typing import cast

import av
from av.video.codeccontext import VideoCodecContext

from agent.video.packets import VideoPacket
from agent.video.sources.base import MAX_FRAME_PIXELS

log = logging.getLogger(__name__)

MOST_THREADS = 4
V4L2_DEVICES = Path("/sys/class/video4linux")
#: These need only their parameter sets to make a further decoder.
CAMERA_CODECS = ("h264", "hevc")
#: A hardware decoder that takes this many packets and gives no frame has failed.
MOST_SILENT_PACKETS = 50


def many_threads() -> int:
    return min(os.cpu_count() or 1, MOST_THREADS)


def hardware_decoder(codec: str) -> str | None:
    """FFmpeg's name for the board's V4L2 decoder, if it seems to have one."""
    names = (path.read_text() for path in V4L2_DEVICES.glob("*/name"))
    if codec in CAMERA_CODECS and any("dec" in name.lower() for name in names):
        return f"{codec}_v4l2m2m"
    return None


class Decoder:
    """A damaged packet gives no frame, and no error."""

    def __init__(self, name: str, stream: av.VideoStream, threads: int, hardware: bool) -> None:
        self._name = name
        self._software = stream.codec_context
        self._codec = self._software.codec.canonical_name
        self._extradata = self._software.extradata
        self._size = self._software.width, self._software.height
        self._stated_aspect = float(stream.sample_aspect_ratio or 0)
        self._first_aspect = self._software.sample_aspect_ratio
        _configure(self._software, threads)
        self._threads = self._wanted_threads = threads
        #: The hardware decoder in use, if any.
        self.hardware = hardware_decoder(self._codec) if hardware else None
        self._board: VideoCodecContext | None = None
        self._silent = 0

    @property
    def pixel_aspect(self) -> float:
        """The container's word holds until the stream itself changes its own."""
        now = self._software.sample_aspect_ratio
        changed = float(now or 0) if now != self._first_aspect else 0
        return changed or self._stated_aspect or 1.0

    @property
    def reorders(self) -> bool:
        return bool(self._software.has_b_frames)

    def use_more_threads(self) -> None:
        """From the next key frame on."""
        able = self._codec in CAMERA_CODECS and not self.hardware
        if able and self._wanted_threads < many_threads():
            self._wanted_threads = many_threads()
            log.info("%s: one thread cannot keep up; using %d", self._name, many_threads())

    def decode(self, packet: VideoPacket) -> list[av.VideoFrame]:
        if self.hardware:
            try:
                return self._on_board(self.hardware, packet)
            except (av.FFmpegError, ValueError, TimeoutError) as error:
                cause = getattr(error, "strerror", None) or error
                log.warning(
                    "%s: the hardware decoder %s failed (%s); decoding on the CPU instead",
                    *(self._name, self.hardware, cause),
                )
                self.hardware = self._board = None
        held = []
        if packet.key and self._threads != self._wanted_threads:
            held, self._threads = self.finish(), self._wanted_threads
            self._software = self._create(self._codec, self._threads)
        return held + _decode(self._software, packet)

    def decode_alone(self, key: VideoPacket) -> av.VideoFrame | None:
        """On the CPU, since starting the hardware for one frame costs more. After `finish`."""
        frames = _decode(self._software, key) + self.finish()
        return frames[0] if frames else None

    def finish(self) -> list[av.VideoFrame]:
        """The frames still held. What is decoded next must be a key frame."""
        board, self._board = self._board, None
        if board:
            return _decode(board, None)
        if not self._software.is_open:
            return []
        frames = _decode(self._software, None)
        self._software.flush_buffers()
        return frames

    def _on_board(self, name: str, packet: VideoPacket) -> list[av.VideoFrame]:
        if self._board is None:
            self._board, self._silent = self._create(name, 1), 0
        frames = self._board.decode(packet.raw)
        self._silent = 0 if frames else self._silent + 1
        if self._silent > MOST_SILENT_PACKETS:
            raise TimeoutError("it gives no frames")
        return frames

    def _create(self, name: str, threads: int) -> VideoCodecContext:
        context = cast(VideoCodecContext, av.CodecContext.create(name, "r"))
        context.extradata = self._extradata
        context.width, context.height = self._size
        _configure(context, threads)
        return context


def _configure(context: VideoCodecContext, threads: int) -> None:
    context.thread_type, context.thread_count = "AUTO", threads
    context.options = {"max_pixels": str(MAX_FRAME_PIXELS)}


def _decode(context: VideoCodecContext, packet: VideoPacket | None) -> list[av.VideoFrame]:
    try:
        return context.decode(packet.raw if packet else None)
    except av.FFmpegError:
        return []
