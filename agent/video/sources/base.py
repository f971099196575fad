"""What every source of frames offers."""

from abc import ABC, abstractmethod

from agent.messages.payloads import VideoState
from agent.video.doze import Watcher
from agent.video.packets import VideoPacket
from agent.video.pixels import Pixels, Size
from agent.video.sources.opencv import STALL_SECONDS

MAX_FRAME_PIXELS = 8192 * 8192
STALLED = f"no picture for {STALL_SECONDS:.0f} s"


class Source(ABC):
    """Opened by its constructor and used by one thread. Faults raise an EdgesightError."""

    #: Seconds into a file of the frame last grabbed, and how long that frame lasts.
    position = 0.0
    interval = 0.0
    #: Whether a still scene can give identical frames, as video compression makes it do.
    hides_noise = False
    #: How long the first `grab` may take before the source counts as stalled.
    first_frame_seconds = STALL_SECONDS

    # Of the last grab. Only compressed video sets these.
    #: False if it took a packet that gave no frame, as while dozing.
    has_picture = True
    is_key = False
    #: The frame's number since the start of the video.
    number: int | None = None
    packet: VideoPacket | None = None
    #: The monotonic time at which a live frame came, where that is before `grab` returned.
    arrived: float | None = None
    #: The frame was passed over while dozing, and is decoded only now.
    late = False

    @abstractmethod
    def grab(self) -> bool:
        """Move to the next frame, as cheaply as can be. False at the end of a file."""

    @abstractmethod
    def retrieve(self, least_size: Size | None) -> Pixels | None:
        """Decode the frame last grabbed. None if this one is damaged."""

    def allow_dozing(self, watcher: Watcher) -> None:  # noqa: B027 - few sources can doze
        """From now on, leave undecoded what `watcher` does not need."""

    def describe(self) -> VideoState | None:
        """Of compressed video. Any thread may ask."""
        return None

    def close(self) -> None:  # noqa: B027 - not every source holds something
        """Release the device, connection or file."""
