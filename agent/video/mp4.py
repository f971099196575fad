"""Writes a clip as MP4: copied from compressed packets, or encoded from JPEG frames."""

import contextlib
import io
from collections.abc import Iterator, Sequence
from fractions import Fraction

import av
import cv2
import numpy as np

from agent.support.errors import Failure, one_line
from agent.video.packets import VideoPacket

#: What browsers play in an MP4. Video of any other kind is encoded anew.
COPIED_CODECS = ("h264", "hevc", "vp9", "av1")
ENCODED_BITS_A_SECOND = 600_000
_TICKS = 90_000


def stream_template(packet: VideoPacket) -> av.VideoStream:
    """The stream's parameters, to outlast its source. Call it on the source's thread."""
    holder = av.open(io.BytesIO(), "w", format="mp4")
    return holder.add_stream_from_template(packet.raw.stream, opaque=True)


@contextlib.contextmanager
def _mp4(file: io.BytesIO) -> Iterator[av.container.OutputContainer]:
    try:
        with av.open(file, "w", format="mp4") as container:
            yield container
    except (av.FFmpegError, ValueError) as error:
        raise Failure(f"a clip cannot be made: {one_line(error)}") from None


def copy_packets(
    packets: Sequence[VideoPacket], template: av.VideoStream, rotate: int, flip: str
) -> bytes:
    file = io.BytesIO()
    with _mp4(file) as container:
        stream = container.add_stream_from_template(template, opaque=True)
        if packets[0].format.codec == "hevc":
            stream.codec_context.codec_tag = "hvc1"  # Safari plays no other
        if rotate or flip != "none":
            across, down = flip in ("horizontal", "both"), flip in ("vertical", "both")
            stream.set_display_rotation(-rotate, hflip=across, vflip=down)
        decoded_at = -1
        for packet in packets:
            raw, copy = packet.raw, av.Packet(bytes(packet.raw))
            step = round((packet.seconds - packets[0].seconds) * _TICKS) - decoded_at
            decoded_at += max(step, 1)
            delay = 0 if raw.pts is None or raw.dts is None else max(raw.pts - raw.dts, 0)
            copy.dts = decoded_at
            copy.pts = decoded_at + round(delay * packet.format.time_base * _TICKS)
            copy.duration, copy.time_base = max(step, 1), Fraction(1, _TICKS)
            copy.stream, copy.is_keyframe = stream, packet.key
            container.mux(copy)
    return file.getvalue()


def encode_frames(frames: Sequence[tuple[float, bytes]]) -> bytes:
    """From each frame's seconds and JPEG. All are of one size, with even sides."""
    file = io.BytesIO()
    with _mp4(file) as container:
        rate = str(ENCODED_BITS_A_SECOND)
        options = {"preset": "ultrafast", "crf": "28", "maxrate": rate, "bufsize": rate}
        stream = container.add_stream("h264", 10, options | {"tune": "zerolatency", "threads": "1"})
        stream.codec_context.time_base = Fraction(1, _TICKS)
        for number, (seconds, jpeg) in enumerate(frames):
            image = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)
            frame = av.VideoFrame.from_ndarray(np.asarray(image, np.uint8), "bgr24")
            if number == 0:
                stream.width, stream.height = frame.width, frame.height
            frame.pts = round((seconds - frames[0][0]) * _TICKS)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file.getvalue()
