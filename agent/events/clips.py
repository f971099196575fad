"""Records the seconds round an event, as a clip among the saved pictures."""

import functools
import math
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import cv2

from agent.config.camera import CameraSettings, ClipSettings
from agent.events.pictures import chosen_events, file_name
from agent.messages.payloads import Event
from agent.video import mp4
from agent.video.frames import Frame, shrink
from agent.video.packets import MAX_BUFFER_BYTES, PacketBuffer, StreamFormat, VideoPacket

#: Events that follow each other share a clip, up to this long after the first.
LONGEST_SECONDS = 60.0
#: How far a frame's result may lag behind the source.
LAG_SECONDS = 3.0
ENCODED_SIDE = 640
ENCODED_FPS = 10.0
_KEPT_QUALITY = 80


@dataclass
class _Clip:
    name: str
    #: Of its first event, and of its end: in media time when copied, else on the frames' clock.
    began: float
    ends: float
    #: Empty for a clip that is encoded.
    packets: list[VideoPacket] = field(default_factory=list)
    template: Any = None
    size: int = 0


class ClipRecorder:
    """Frames come from one thread at a time, and packets from the source's."""

    def __init__(
        self,
        settings: CameraSettings,
        packets: PacketBuffer | None,
        save: Callable[[str, Callable[[], bytes]], object],
    ) -> None:
        """Without `packets`, as where a part of the picture is private, clips are encoded."""
        self._settings, self._buffer, self._save = settings, packets, save
        self._rules = settings.clips if isinstance(settings.clips, ClipSettings) else ClipSettings()
        self._lock = threading.Lock()
        self._clip: _Clip | None = None
        self._format: StreamFormat | None = None
        self._template: Any = None
        self._frames: deque[tuple[float, bytes]] = deque()
        self._frame_size = (0, 0)
        if packets:
            kept = self._rules.before + (settings.doze or 0) + LAG_SECONDS
            packets.subscribe(self._take_packet, kept)

    def observe(self, frame: Frame, events: list[Event]) -> str | None:
        """Gives the name of the clip that these events are in, if any."""
        packet = frame.packet
        copied = self._buffer and packet and packet.format.codec in mp4.COPIED_CODECS
        with self._lock:
            if not copied:
                self._take_frame(frame)
            now = packet.seconds if packet and copied else frame.clock
            if not (chosen := chosen_events(events, self._rules.events, self._rules.labels)):
                return self._clip.name if self._clip and now <= self._clip.ends else None
            if self._clip and now - self._clip.began > LONGEST_SECONDS:
                self._finish()
            if not self._clip:
                name = file_name(frame, chosen[0].type, chosen[0].label, "mp4")
                self._clip = (
                    self._copied_clip(name, packet) if packet and copied else _Clip(name, now, now)
                )
            if self._clip:
                self._clip.ends = now + self._rules.after
            return self._clip.name if self._clip else None

    def flush(self) -> None:
        """No more frames come for now."""
        with self._lock:
            self._finish()

    def close(self) -> None:
        if self._buffer:
            self._buffer.unsubscribe(self._take_packet)
        self.flush()

    def _copied_clip(self, name: str, packet: VideoPacket) -> _Clip | None:
        assert self._buffer
        past = self._buffer.since(packet.seconds - self._rules.before)
        past = [each for each in past if each.format is packet.format]
        start = next((at for at, each in enumerate(past) if each.key), None)
        if start is None:
            return None
        template = self._template if self._format is packet.format else None
        size = sum(each.size for each in past)
        return _Clip(name, packet.seconds, packet.seconds, past[start:], template, size)

    def _take_packet(self, packet: VideoPacket) -> None:
        with self._lock:
            if packet.format is not self._format and packet.format.codec in mp4.COPIED_CODECS:
                self._format, self._template = packet.format, mp4.stream_template(packet)
            if not ((clip := self._clip) and clip.packets):
                return
            if packet.format is clip.packets[0].format:
                clip.template = self._template
                if packet.seconds > clip.packets[-1].seconds:
                    clip.packets.append(packet)
                    clip.size += packet.size
                if packet.seconds <= clip.ends + LAG_SECONDS and clip.size < MAX_BUFFER_BYTES:
                    return
            self._finish()

    def _take_frame(self, frame: Frame) -> None:
        frames, clock = self._frames, frame.clock
        last = frames[-1][0] if frames else -math.inf
        if frame.size != self._frame_size or clock < last:
            self._finish()
            frames.clear()
            self._frame_size, last = frame.size, -math.inf
        if self._clip and clock > self._clip.ends:
            self._finish()
        if clock - last >= 0.9 / ENCODED_FPS:
            scale = min(ENCODED_SIDE / max(frame.size), 1)
            width, height = (max(2 * int(side * scale / 2), 2) for side in frame.size)
            image = shrink(frame.region((0, 0, *frame.size), (width, height)), (width, height))
            jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, _KEPT_QUALITY])[1]
            frames.append((clock, jpeg.tobytes()))
        horizon = (self._clip.began if self._clip else clock) - self._rules.before
        while len(frames) > 1 and frames[1][0] <= horizon:
            frames.popleft()

    def _finish(self) -> None:
        clip, self._clip = self._clip, None
        if clip and clip.template:
            packets = [each for each in clip.packets if each.seconds <= clip.ends] or clip.packets
            turn = self._settings.rotate, self._settings.flip
            self._save(
                clip.name, functools.partial(mp4.copy_packets, packets, clip.template, *turn)
            )
        elif clip and not clip.packets:
            self._save(clip.name, functools.partial(mp4.encode_frames, list(self._frames)))
