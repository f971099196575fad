"""Where a push stands with one device. Nothing here touches the network."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import msgspec

from agent.fleet.devices import Device
from agent.fleet.signer import Content, PushMessage, id_of
from agent.messages.updates import Comparison, PushState, Standing


class Step(StrEnum):
    """The states that the tool adds to those a device reports."""

    NOT_SENT = "not_sent"
    PLANNED = "planned"
    PENDING = "pending"
    #: Devices report it as testing.
    SHADOW = "shadow"
    #: The tool could not write or send a push.
    FAILED = "failed"
    WITHDRAWING = "withdrawing"
    WITHDRAWN = "withdrawn"
    UNDOING = "undoing"
    UNDONE = "undone"
    UNDO_FAILED = "undo_failed"


@dataclass(slots=True)
class SentPush:
    """A message on `config/set`, and the answer to it."""

    message: PushMessage
    standing: Standing | None = None
    #: The broker has shown it back to us.
    echoed: bool = False
    #: The device has been online since, so it may hold the message without having said so.
    maybe_seen: bool = False

    @property
    def ended(self) -> bool:
        return self.standing is not None and self.standing.ended

    @property
    def active(self) -> bool:
        return self.standing is not None and self.standing.state == PushState.ACTIVE

    def end(self, state: str, code: str | None, reason: str | None) -> None:
        self.standing = Standing(
            id=self.message.id, version=self.message.version, state=state, code=code, reason=reason
        )

    def observe(self, device: Device) -> None:
        if self.ended:
            return
        on_broker = device.desired == self.message.payload
        self.echoed |= on_broker
        if device.status and (
            answer := device.status.answer(self.message.id, self.message.version)
        ):
            self.standing = answer
        self.maybe_seen |= bool(self.standing or (device.online and on_broker))
        if self.echoed and not (on_broker or self.maybe_seen):
            reason = "config/set was changed by someone else before the device saw this push"
            self.end(PushState.SUPERSEDED, "replaced", reason)


@dataclass(slots=True, eq=False)
class Delivery:
    device: Device
    #: Online when the rollout began, or since. A passing outage must not let it skip the stages.
    reachable: bool = False
    stage: int | None = None
    push: SentPush | None = None
    #: The push that withdraws or undoes `push`.
    revert: SentPush | None = None
    #: The verified content that the device had before.
    before: Content | None = None
    #: An outcome reached with no answer from the device, and the reason for it.
    verdict: str | None = None
    remark: str | None = None
    undoing: bool = False
    planned: PushMessage | None = None
    comparison: dict[str, Comparison] | None = None
    #: The unfinished push whose place this one takes.
    replaced: bytes = b""
    #: The hashes of the models that it is to run.
    models: frozenset[str] = frozenset()
    #: Whether it counts towards stages and failures, and is called back at a halt.
    member: bool = True

    def observe(self) -> None:
        self.reachable = bool(self.reachable or self.device.online) and not self.device.silent
        for sent in (self.push, self.revert):
            if sent:
                sent.observe(self.device)
        status = self.device.status
        if self.push and status and status.id == self.push.message.id and status.comparison:
            self.comparison = status.comparison

    @property
    def sent(self) -> SentPush | None:
        return self.revert or self.push

    @property
    def open(self) -> bool:
        """Whether an answer from the device is awaited."""
        return self.sent is not None and not self.sent.ended

    @property
    def failed(self) -> bool:
        if self.verdict or not self.push or not self.push.standing:
            return self.verdict == Step.FAILED
        withdrawn = self.revert and self.push.standing.state == PushState.SUPERSEDED
        return self.push.ended and not self.push.active and not withdrawn

    @property
    def state(self) -> str:
        if self.revert and not self.failed:
            if self.revert.active:
                return Step.UNDONE if self.undoing else Step.WITHDRAWN
            if self.revert.ended:
                return Step.UNDO_FAILED
            return Step.UNDOING if self.undoing else Step.WITHDRAWING
        if self.verdict:
            return self.verdict
        status = self.device.status
        if self.push and status and status.in_shadow and status.id == self.push.message.id:
            return Step.SHADOW
        if self.push:
            return self.push.standing.state if self.push.standing else Step.PENDING
        return Step.PLANNED if self.planned else Step.NOT_SENT

    def record(self) -> dict[str, Any]:
        """The device's line in a report."""
        shown = self.push if self.failed else self.sent
        message = shown.message if shown else self.planned
        standing, status = shown.standing if shown else None, self.device.status
        under_way = self.open and message and status and status.id == message.id
        reason = (standing.reason if standing else None) or self.remark
        if not reason and not self.device.online and (self.open or self.planned):
            reason = "offline" if self.device.online is False else "unknown to the broker"
            reason = "silent" if self.device.silent else reason
        return {
            "device": self.device.name,
            "stage": self.stage,
            "state": str(self.state),
            "id": message.id if message else id_of(self.device.active) if self.is_active else None,
            "version": message.version if message else self.device.version,
            "code": standing.code if standing else None,
            "reason": reason,
            "progress": status.progress if status and under_way else None,
            "comparison": msgspec.to_builtins(self.comparison or {}),
        }

    @property
    def is_active(self) -> bool:
        return self.state == PushState.ACTIVE

    def rightful_envelope(self) -> bytes:
        """What belongs on `config/set` in place of a failed push: the one that the device took."""
        device = self.device
        if status := device.status:
            for wanted in (status.id if device.busy else None, status.active_id):
                for payload in (device.displaced, device.active):
                    if wanted and id_of(payload) == wanted:
                        return payload
        return b""
