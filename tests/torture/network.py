"""A TCP connection without a network: it can be slow, cut, or deaf in either direction."""

import selectors
import socket

SEND_BUFFER_BYTES = 64 * 1024


class Wire(socket.socket):
    """The device's end. Its descriptor is real, so options can be set, but is never connected."""

    def __init__(self, clock, broker):
        super().__init__()
        #: "up" and "down" are the directions in which bytes vanish.
        self.deaf = set()
        self.open = True
        self._clock = clock
        self._broker = broker
        self._free_at = {"up": 0.0, "down": 0.0}
        self._unsent = 0
        self._arrived = bytearray()
        self._ended = False
        self._session = broker.accept(self)

    def events(self):
        readable = self._arrived or self._ended
        writable = self._unsent < SEND_BUFFER_BYTES or self._ended
        return bool(readable) * selectors.EVENT_READ | writable * selectors.EVENT_WRITE

    def send(self, content, flags=0):
        if self._ended:
            raise BrokenPipeError(32, "Broken pipe")
        if not (content := bytes(content[: SEND_BUFFER_BYTES - self._unsent])):
            raise BlockingIOError
        self._unsent += len(content)
        if self.open:
            self._carry("up", len(content), self._reached_broker, content)
        return len(content)

    def recv(self, size, flags=0):
        if not self._arrived and not self._ended:
            raise BlockingIOError
        content = bytes(self._arrived[:size])
        del self._arrived[:size]
        return content

    def close(self):
        self.leave()
        super().close()

    def leave(self):
        """The device's end closes. What it has sent still arrives."""
        if self.open:
            self.open = False
            self._carry("up", 0, self._session.end)

    def answer(self, content):
        # In pieces, so that a cut can fall inside a packet.
        for start in range(0, len(content), 32768):
            piece = content[start : start + 32768]
            self._carry("down", len(piece), self._arrived.extend, piece)

    def hang_up(self):
        self._carry("down", 0, setattr, self, "_ended", True)

    def cut(self):
        """Both ends learn of it at once, and what is on its way is lost."""
        self.deaf = {"up", "down"}
        self._ended = True
        self._session.end()

    def _reached_broker(self, content):
        self._unsent -= len(content)
        self._session.receive(content)

    def _carry(self, direction, size, call, *arguments):
        def arrive():
            if direction not in self.deaf:
                call(*arguments)

        now, broker = self._clock.now, self._broker
        start = max(now + broker.latency, self._free_at[direction] + 1e-6)
        self._free_at[direction] = start + size / broker.bytes_per_second
        self._clock.later(self._free_at[direction] - now, arrive)
