"""Puts files on the broker as retained chunks."""

import contextlib
import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping

from agent.fleet.broker import Broker, NotTaken, not_kept
from agent.messages.topics import CHUNK_BYTES, chunk_topic

#: Chunks in hand at once.
WINDOW = 24
CONFIRM_ATTEMPTS = 3


def _digest(chunk: bytes | memoryview) -> bytes:
    return hashlib.sha256(chunk).digest()


class Stalls:
    """A cluster may keep a chunk on our node and lose it on a device's, where we cannot look."""

    def __init__(self) -> None:
        self._complaints: set[object] = set()
        self._answered = False

    def need_every_chunk(self, complaints: Iterable[object]) -> bool:
        """When one stands from the last call. Only once, as a slow link gives the same sign."""
        before, self._complaints = self._complaints, set(complaints)
        if self._answered or before.isdisjoint(self._complaints):
            return False
        self._answered = True
        return True


async def upload(
    broker: Broker,
    files: Mapping[str, bytes],
    progress: Callable[[int, int], None],
    *,
    everything: bool = False,
) -> int:
    """Send each chunk that the broker lacks or holds damaged, or all. Returns the bytes sent."""
    chunks = [
        (chunk_topic(broker.prefix, sha256, index), memoryview(content)[at : at + CHUNK_BYTES])
        for sha256, content in files.items()
        for index, at in enumerate(range(0, len(content), CHUNK_BYTES))
    ]
    total = sum(map(len, files.values()))
    done = sent = largest_kept = 0
    for first in range(0, len(chunks), WINDOW):
        window = dict(chunks[first : first + WINDOW])
        held = {} if everything else await broker.read(window, _digest)
        wanted = [(t, bytes(chunk)) for t, chunk in window.items() if held.get(t) != _digest(chunk)]
        # The largest goes first and alone, so that a limit on size is met once, and early.
        wanted.sort(key=lambda item: len(item[1]), reverse=True)
        untried = bool(wanted) and len(wanted[0][1]) > largest_kept
        if untried:
            await _send_and_confirm(broker, *wanted[0])
            largest_kept = len(wanted[0][1])
        with _advising_a_url(largest_kept):
            await broker.retain(wanted[untried:])
        sent += sum(len(chunk) for _, chunk in wanted)
        done += sum(map(len, window.values()))
        if sent:
            progress(done, total)
    return sent


async def _send_and_confirm(broker: Broker, topic: str, chunk: bytes) -> None:
    """A broker may acknowledge what its access rules or its limits make it drop."""
    with _advising_a_url(len(chunk)):
        for _ in range(CONFIRM_ATTEMPTS):
            await broker.retain([(topic, chunk)])
            if (await broker.read([topic])).get(topic) == chunk:
                return
        raise not_kept(topic)


@contextlib.contextmanager
def _advising_a_url(size: int) -> Iterator[None]:
    try:
        yield
    except NotTaken as error:
        raise NotTaken(
            f"{error}. If it cannot keep messages of {size:,} bytes, put the model on a web "
            "server and push with --url"
        ) from None
