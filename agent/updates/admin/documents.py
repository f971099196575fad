"""Reads an admin document, and decides whether it is signed, for this device and new. No I/O."""

from collections.abc import Sequence

import msgspec

from agent.messages.admin import Document, Kind, kind_of
from agent.messages.updates import Code
from agent.support.errors import InputError, one_line
from agent.updates.envelope import open_envelope, push_id
from agent.updates.machine import PushProblem
from agent.updates.signature import PublicKey, SignatureError, verify

_DECODER = msgspec.json.Decoder(Document)


def read_document(text: str) -> Document:
    """Raises InputError."""
    try:
        document: Document = _DECODER.decode(text)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"the admin document: {one_line(error, 200)}") from None
    return document


def id_of(payload: bytes) -> str:
    try:
        return open_envelope(payload).id
    except InputError:
        return push_id(payload)


def admit(
    payload: bytes, kind: Kind, device: str, keys: Sequence[PublicKey], highest: int = 0
) -> Document:
    """Raises PushProblem with the reason for refusing it."""
    try:
        envelope = open_envelope(payload)
        if not envelope.signature:
            raise PushProblem(Code.UNSIGNED, "expected an admin key's signature, found none")
        # The document is not parsed until its sender is trusted.
        verify(envelope.document.encode(), envelope.signature, keys)
        document = read_document(envelope.document)
    except SignatureError as error:
        raise PushProblem(Code.BAD_SIGNATURE, f"updates.admin_keys: {error}") from None
    except InputError as error:
        raise PushProblem(Code.MALFORMED, str(error)) from None
    if kind_of(document) != kind:
        raise PushProblem(Code.MALFORMED, f"admin: expected {kind}, found {kind_of(document)}")
    if document.device != device:
        raise PushProblem(Code.MISADDRESSED, f"device: expected {device}, found {document.device}")
    if document.version <= highest:
        raise PushProblem(
            Code.STALE, f"version: expected above {highest}, found {document.version}"
        )
    return document
