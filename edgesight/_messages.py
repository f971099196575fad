"""What a subscription yields, and how it is read from a topic and its payload."""

from typing import Literal

import msgspec
from msgspec import Struct

from agent.messages import payloads
from agent.messages.payloads import Event, Result


class Summary(payloads.Summary, kw_only=True):
    """What one camera has in view. `device` and `camera` come from the topic."""

    device: str = ""
    camera: str = ""


# A later device may know more states than this release, so here they are plain text.
class CameraState(payloads.CameraState, kw_only=True):
    state: str  # type: ignore[assignment]


class ModelState(payloads.ModelState, kw_only=True):
    state: str  # type: ignore[assignment]


class State(payloads.State, kw_only=True):
    """A device's health, problems and rates."""

    health: str = "ok"  # type: ignore[assignment]
    cameras: dict[str, CameraState] = msgspec.field(default_factory=dict)  # type: ignore[assignment]
    models: dict[str, ModelState] = msgspec.field(default_factory=dict)  # type: ignore[assignment]


class Status(Struct, frozen=True, kw_only=True):
    """Whether a device is connected. The `State` of one that is not is its last, and stale."""

    device: str
    online: bool


class Gap(Struct, frozen=True, kw_only=True):
    """The results or events from `first` to `last` in `seq`, both included, have not arrived."""

    device: str
    camera: str
    kind: Literal["result", "event"]
    boot: str
    first: int
    last: int

    @property
    def count(self) -> int:
        """How many are missing."""
        return self.last - self.first + 1


Published = Result | Event | Summary | State | Status
Message = Published | Gap

_KINDS: dict[str, type[Result | Event | Summary | State]] = {
    "result": Result,
    "event": Event,
    "summary": Summary,
    "state": State,
}
#: Below a device.
FILTERS = ("status", "state", "camera/+/result", "camera/+/event", "camera/+/summary")


def read_message(topic: str, payload: bytes) -> Published:
    """`topic` starts at the device. Raises ValueError or RecursionError."""
    device, *middle, kind = topic.split("/")
    if kind == "status":
        if payload not in (payloads.ONLINE, payloads.OFFLINE):
            raise ValueError("expected online or offline, found other text")
        return Status(device=device, online=payload == payloads.ONLINE)
    message: Result | Event | Summary | State = msgspec.json.decode(payload, type=_KINDS[kind])
    if isinstance(message, Summary):
        message.device, message.camera = device, middle[-1]
    return message
