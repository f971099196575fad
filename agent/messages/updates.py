"""What a device publishes on `config/status`."""

from msgspec import Struct

from agent.messages.payloads import Payload


class Refusal(Struct, kw_only=True):
    id: str
    code: str
    reason: str


class Comparison(Struct, kw_only=True):
    """A model on probation against the one it replaces, on the same frames."""

    frames: int
    #: The share of those frames on which both gave the same labels.
    agreement: float
    old_ms: float
    new_ms: float


class ConfigStatus(Payload, kw_only=True):
    id: str | None = None
    version: int | None = None
    #: received, downloading, testing, probation, active, rejected, rolled_back or superseded
    state: str | None = None
    code: str | None = None
    reason: str | None = None
    progress: float | None = None
    active_id: str | None = None
    active_version: int = 0
    highest_version: int = 0
    refused: Refusal | None = None
    comparison: dict[str, Comparison] = {}
