"""Reads the overlays on the broker, and writes and signs new ones."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from agent.config.overlay import MAX_VERSION, Overlay, parse_overlay, read_overlay, tuck_shadow
from agent.fleet.devices import Device
from agent.messages.updates import Code, PushState, Standing
from agent.support.errors import EdgesightError, Failure, InputError
from agent.updates.envelope import open_envelope, push_id, wrap
from agent.updates.signature import BadSignature, PublicKey, SecretKey, sign, verify

#: A forged version just under the last would use up a device's versions for good, once signed.
MAX_UNSIGNED_VERSION = MAX_VERSION // 2

Content = dict[str, Any]


@dataclass(frozen=True)
class PushMessage:
    """One document in its envelope."""

    id: str
    overlay: Overlay
    payload: bytes

    @property
    def version(self) -> int:
        return self.overlay.header.version


def id_of(payload: bytes) -> str | None:
    try:
        return open_envelope(payload).id if payload else None
    except InputError:
        return None


def read_unverified(payload: bytes) -> PushMessage | None:
    try:
        envelope = open_envelope(payload)
        return (
            PushMessage(envelope.id, parse_overlay(envelope.document), payload) if payload else None
        )
    except InputError:
        return None


def waiting_push(device: Device) -> PushMessage | None:
    """The push on `config/set`, unverified, if the device has yet to finish with it."""
    status = device.status
    if not device.desired or device.desired == device.active:
        return None
    message = read_unverified(device.desired)
    answer = status.answer(message.id, message.version) if message and status else None
    return None if answer and answer.ended else message


def failed_push(device: Device) -> PushMessage | None:
    """The push on `config/set`, unverified, if sending its content again would fail again."""
    message = None if device.desired == device.active else read_unverified(device.desired)
    answer = (
        device.status.answer(message.id, message.version) if message and device.status else None
    )
    return message if answer and is_final(answer) else None


def is_final(answer: Standing) -> bool:
    failed = answer.state in (PushState.REJECTED, PushState.ROLLED_BACK, PushState.REFUSED)
    return failed and answer.code not in (Code.STALE, Code.RESET)


def in_step(device: Device) -> bool:
    """Whether `config/status` and `config/active` agree, as they do but for a moment."""
    return device.status is None or device.status.active_id == id_of(device.active)


class Signer:
    """Without a key it signs nothing, and so needs to verify nothing."""

    def __init__(self, key: SecretKey | None, also_trusted: Iterable[PublicKey] = ()) -> None:
        self._key = key
        self._trusted = [key.public, *also_trusted] if key else []

    def active(self, device: Device) -> Content:
        """The content in force. Raises Failure unless it is safe to sign again."""
        expected = device.status.active_id if device.status else id_of(device.active)
        return self._content(device, "config/active", device.active, expected)

    def previous(self, device: Device) -> Content:
        expected = device.status.previous_id if device.status else id_of(device.previous)
        return self._content(device, "config/previous", device.previous, expected)

    def waiting(self, device: Device) -> PushMessage | None:
        """The push that the device has yet to finish, if it is safe to sign again."""
        message = waiting_push(device)
        try:
            return message if message and self._verified(device, message.payload) else None
        except EdgesightError:
            return None

    def _content(self, device: Device, topic: str, payload: bytes, expected: str | None) -> Content:
        try:
            if id_of(payload) != expected:
                raise Failure("it is not the overlay that config/status names")
            return self._verified(device, payload).content if payload else {}
        except EdgesightError as error:
            raise Failure(
                f"cannot build on {topic}: {error}. Give the key that signed it with --trust, "
                "or start from an empty overlay with push --replace"
            ) from None

    def _verified(self, device: Device, payload: bytes) -> Overlay:
        envelope = open_envelope(payload)
        if self._key:
            if not envelope.signature:
                raise BadSignature("it is not signed")
            verify(envelope.document.encode(), envelope.signature, self._trusted)
        overlay = parse_overlay(envelope.document)
        if not overlay.header.includes(device.name):
            raise Failure("it is addressed to other devices")
        return overlay

    def signed(self, payload: bytes) -> bool:
        """Whether an envelope bears this signer's signature; without a key, whether it has none."""
        try:
            envelope = open_envelope(payload)
            if self._key is None:
                return envelope.signature is None
            verify(envelope.document.encode(), envelope.signature or "", [self._key.public])
        except EdgesightError:
            return False
        return True

    def next_version(self, device: Device, above: int = 0) -> int:
        waiting = waiting_push(device)
        known = [device.version, waiting.version if waiting else 0]
        if device.status:
            known.append(device.status.highest_version)
        elif active := read_unverified(device.active):
            known.append(active.version)
        if self._key and max(known) > max(MAX_UNSIGNED_VERSION, above):
            raise Failure(
                f"the broker says the device is at version {max(known)}, which leaves few more; "
                "if that is true, give the next version in a --file document"
            )
        return max(*known, above, 0) + 1

    def write(self, device: Device, version: int, content: Content, header: Content) -> PushMessage:
        """Raises InputError for a document that no device would take."""
        data = {
            "version": version,
            "devices": [device.name],
            # Makes each id unique, so that no answer to another push is taken for this one's.
            "created": datetime.now(UTC).isoformat(),
            **header,
            **content,
        }
        overlay = read_overlay(data)
        if "shadow" in data:
            overlay = read_overlay(data := tuck_shadow(data, overlay.header))
        document = json.dumps(data, separators=(",", ":"))
        signature = sign(document.encode(), self._key) if self._key else None
        return PushMessage(push_id(document), overlay, wrap(document, signature))
