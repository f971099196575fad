"""Tells systemd how the service is doing. Outside a service it does nothing."""

import math
import os
import socket
import time

from agent.support.errors import one_line

_FEEDS_PER_TIMEOUT = 4


class Notifier:
    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        microseconds = os.environ.get("WATCHDOG_USEC", "")
        own = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        timeout = int(microseconds) / 1e6 if microseconds.isdecimal() and own else None
        self._feed_every = timeout / _FEEDS_PER_TIMEOUT if timeout else None
        self._fed = -math.inf
        self._status: str | None = None

    def ready(self) -> None:
        """Start-up, or a reload, has finished."""
        self._send("READY=1")

    def reloading(self) -> None:
        self._send(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")

    def stopping(self) -> None:
        self._send("STOPPING=1")

    def status(self, text: str) -> None:
        """The line that `systemctl status` shows."""
        if text != self._status and self._send(f"STATUS={one_line(text) if text else ''}"):
            self._status = text

    def progress(self) -> None:
        """Feed the watchdog. Call this from the work that it watches, never from a timer."""
        now = time.monotonic()
        if self._feed_every and now - self._fed >= self._feed_every and self._send("WATCHDOG=1"):
            self._fed = now

    def _send(self, text: str) -> bool:
        if not self._address:
            return False
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.settimeout(0.2)
                channel.sendto(text.encode(errors="replace"), self._address)
        except OSError:
            return False
        return True
