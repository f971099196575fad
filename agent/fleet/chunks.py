"""Puts files on the broker as retained chunks."""

import hashlib
from collections.abc import Callable, Mapping

from agent.fleet.broker import Broker, not_kept
from agent.messages.topics import CHUNK_BYTES, chunk_topic

#: Chunks in hand at once. AWS IoT allows a connection 50 subscriptions.
WINDOW = 24


def _digest(chunk: bytes | memoryview) -> bytes:
    return hashlib.sha256(chunk).digest()


async def upload(
    broker: Broker, files: Mapping[str, bytes], progress: Callable[[int, int], None]
) -> int:
    """Send each chunk that the broker lacks or holds damaged. Returns the bytes sent."""
    chunks = [
        (chunk_topic(broker.prefix, sha256, index), memoryview(content)[at : at + CHUNK_BYTES])
        for sha256, content in files.items()
        for index, at in enumerate(range(0, len(content), CHUNK_BYTES))
    ]
    total = sum(map(len, files.values()))
    done = sent = 0
    for first in range(0, len(chunks), WINDOW):
        window = dict(chunks[first : first + WINDOW])
        held = await broker.read(window, _digest)
        wanted = [(t, bytes(chunk)) for t, chunk in window.items() if held.get(t) != _digest(chunk)]
        await broker.retain(wanted)
        if wanted and not sent:
            await _confirm(broker, *wanted[0])
        sent += sum(len(chunk) for _, chunk in wanted)
        done += sum(map(len, window.values()))
        if sent:
            progress(done, total)
    return sent


async def _confirm(broker: Broker, topic: str, chunk: bytes) -> None:
    """Under MQTT 3.1.1 a broker acknowledges even what its access rules make it drop."""
    for _ in range(3):
        if (await broker.read([topic])).get(topic) == chunk:
            return
        await broker.retain([(topic, chunk)])
    raise not_kept(topic)
