"""What every source of frames offers."""

from abc import ABC, abstractmethod

from agent.video.frames import Picture, Size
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

    @abstractmethod
    def grab(self) -> bool:
        """Move to the next frame, as cheaply as can be. False at the end of a file."""

    @abstractmethod
    def retrieve(self, least_size: Size | None) -> Picture | None:
        """Decode the frame last grabbed. None if this one is damaged."""

    def close(self) -> None:  # noqa: B027 - not every source holds something
        """Release the device, connection or file."""
