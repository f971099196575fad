"""The worker's socket to the supervisor."""

import os
import socket
import sys
import threading
import time
from collections.abc import Iterator
from typing import NoReturn

import msgspec

from agent.messages.worker import LENGTH, FromWorker, Observed, ToWorker, pack

#: Waking the supervisor and the broker for each frame costs a tenth of a small model's rate.
BATCH_SECONDS = 0.05
#: Well under what may await the broker, so that a batch does not look like a backlog.
MAX_BATCH = 16


class Channel:
    """Any thread may send. What is held back goes with the next message, at latest a heartbeat."""

    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.set_inheritable(False)
        self._sending = threading.Lock()
        self._held: list[bytes] = []
        self._sent_at = 0.0

    def send(self, message: FromWorker) -> None:
        packed = pack(message)
        may_wait = isinstance(message, Observed) and message.unhurried
        with self._sending:
            self._held.append(packed)
            due = len(self._held) >= MAX_BATCH or time.monotonic() - self._sent_at > BATCH_SECONDS
            if due or not may_wait:
                self._flush()

    def flush(self) -> None:
        """Send what is held back."""
        with self._sending:
            self._flush()

    def orders(self) -> Iterator[ToWorker]:
        decode = msgspec.msgpack.Decoder(ToWorker).decode
        stream = self._socket.makefile("rb")
        while len(header := stream.read(LENGTH.size)) == LENGTH.size:
            yield decode(stream.read(LENGTH.unpack(header)[0]))

    def _flush(self) -> None:
        try:
            self._socket.sendall(b"".join(self._held))
        except OSError:
            exit_at_once(0)
        self._held.clear()
        self._sent_at = time.monotonic()


def exit_at_once(status: int) -> NoReturn:
    # Threads may be deep in a camera read or an inference, where an orderly exit would crash.
    sys.stderr.flush()
    os._exit(status)
