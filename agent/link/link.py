"""A lasting tie to the broker: it reconnects, resubscribes and republishes."""

import asyncio
import contextlib
import functools
import logging
import time
import uuid
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

from paho.mqtt.matcher import MQTTMatcher

from agent.config.mqtt import MqttSettings
from agent.link.client import broker_name
from agent.link.connection import Connection, Done, Message, Outcome
from agent.link.symptoms import Evictions, PacketLimit
from agent.support.backoff import Backoff
from agent.support.errors import Failure

__all__ = ["Link", "Message", "Outcome"]

log = logging.getLogger(__name__)

FIRST_RETRY_SECONDS = 1.0
LONGEST_RETRY_SECONDS = 15.0
#: A connection that lasts this long starts the backoff afresh.
STABLE_SECONDS = 5.0
_PUBLISH_HEADER_BYTES = 10


@dataclass
class _Subscription:
    handler: Callable[[Message], None]
    qos: int
    granted: asyncio.Future[bool]

    def answered(self, granted: bool) -> None:
        if not self.granted.done():
            self.granted.set_result(granted)


class Link:
    """Use it from one asyncio loop. Nothing is queued while it is offline."""

    def __init__(
        self,
        mqtt: MqttSettings,
        client_id: str | None = None,
        will: tuple[str, bytes] | None = None,
    ) -> None:
        self.mqtt = mqtt
        self.client_id = client_id or f"edgesight-{uuid.uuid4().hex[:12]}"
        self.on_connect: list[Callable[[], None]] = []
        self.on_disconnect: list[Callable[[], None]] = []
        self.bytes_sent = 0
        self._will = will
        self._connection: Connection | None = None
        self._offline_because: str | None = None
        self._subscriptions: dict[str, _Subscription] = {}
        self._matcher = MQTTMatcher()  # type: ignore[no-untyped-call]
        self._retained: dict[str, bytes] = {}
        self._packet_limit = PacketLimit()
        self._evictions = Evictions(LONGEST_RETRY_SECONDS)

    @property
    def connected(self) -> bool:
        return self._connection is not None

    @property
    def problem(self) -> str | None:
        if self._evictions.likely:
            return (
                "the broker keeps dropping this connection; most likely another device has the "
                f"same id (client id {self.client_id}), as cloned cards do: give each its own "
                "device.id"
            )
        return self._offline_because

    async def connect(self) -> None:
        """One attempt. Raises Failure with the cause."""
        connection = Connection(self._dispatch)
        await connection.open(self.mqtt, self.client_id, self._will)
        self._connection, self._offline_because = connection, None
        connection.ended.add_done_callback(lambda ended: self._ended(connection, ended.result()))
        for topic, subscription in self._subscriptions.items():
            connection.subscribe(topic, subscription.qos, subscription.answered)
        for topic, payload in list(self._retained.items()):
            self.publish(topic, payload, retain=True)
        self._announce(self.on_connect)

    async def run(self) -> None:
        """Stay connected until cancelled."""
        backoff = Backoff(FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS)
        just_dropped = False
        while True:
            try:
                if not self._connection:
                    await self.connect()
            except Failure as error:
                self._offline_because, just_dropped = str(error), False
            if connection := self._connection:
                # Dropped early, by a broker that was there all along.
                self._evictions.connected(after_eviction=just_dropped)
                since = time.monotonic()
                await asyncio.shield(connection.ended)
                too_large = self._packet_limit.connection_ended(connection.unacknowledged.values())
                lasted = time.monotonic() - since
                just_dropped = not too_large and lasted < self._evictions.longest_turn
                if too_large or lasted > STABLE_SECONDS:
                    backoff.reset()
            await asyncio.sleep(backoff.next())

    async def close(self) -> None:
        """Disconnect cleanly: the last will is not sent."""
        if self._connection:
            await self._connection.close()

    @contextlib.asynccontextmanager
    async def session(self) -> AsyncIterator["Link"]:
        await self.connect()
        keeper = asyncio.create_task(self.run())
        try:
            yield self
        finally:
            keeper.cancel()
            await self.close()

    def subscribe(
        self, topic: str, handler: Callable[[Message], None], qos: int = 1
    ) -> asyncio.Future[bool]:
        """The future tells whether the broker granted it."""
        subscription = _Subscription(handler, qos, asyncio.get_running_loop().create_future())
        self._subscriptions[topic] = self._matcher[topic] = subscription
        if self._connection:
            self._connection.subscribe(topic, qos, subscription.answered)
        return subscription.granted

    def unsubscribe(self, topic: str) -> None:
        if self._subscriptions.pop(topic, None):
            del self._matcher[topic]  # type: ignore[no-untyped-call]
            if self._connection:
                self._connection.unsubscribe(topic)

    def publish(
        self,
        topic: str,
        payload: bytes,
        *,
        retain: bool = False,
        qos: int | None = None,
        done: Done | None = None,
    ) -> None:
        """`done` is called once, later, with the outcome."""
        size = len(topic.encode()) + len(payload) + _PUBLISH_HEADER_BYTES
        finish = functools.partial(self._finished, topic, size, done)
        if not self._connection:
            asyncio.get_running_loop().call_soon(finish, Outcome.LOST)
        elif self._too_large(self._connection, size):
            asyncio.get_running_loop().call_soon(finish, Outcome.TOO_LARGE)
        else:
            self.bytes_sent += size
            qos = self.mqtt.qos if qos is None else qos
            self._connection.publish(topic, payload, qos, retain, size, finish)

    async def send(self, topic: str, payload: bytes, retain: bool = False) -> Outcome:
        outcome: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        self.publish(topic, payload, retain=retain, done=outcome.set_result)
        return await asyncio.shield(outcome)

    def retain(self, topic: str, payload: bytes) -> None:
        """Publish now if changed, and again at each connect. An empty payload clears the topic."""
        if self._retained.get(topic) != payload:
            self._retained[topic] = payload
            if self._connection:
                self.publish(topic, payload, retain=True)

    def _too_large(self, connection: Connection, size: int) -> bool:
        if connection.packet_limit:
            return size > connection.packet_limit
        return self._packet_limit.refuses(size)

    def _finished(self, topic: str, size: int, done: Done | None, outcome: Outcome) -> None:
        if outcome is Outcome.DELIVERED and self.mqtt.qos:
            self._packet_limit.delivered(size)
        if done:
            done(outcome)
        elif outcome is Outcome.TOO_LARGE:
            log.warning("%s: not sent, as it is over the broker's packet limit", topic)
        elif outcome is Outcome.REFUSED:
            log.warning("%s: the broker refused it; check its access rules", topic)

    def _dispatch(self, message: Message) -> None:
        for subscription in list(self._matcher.iter_match(message.topic)):  # type: ignore[no-untyped-call]
            subscription.handler(message)

    def _ended(self, connection: Connection, reason: str) -> None:
        self._connection = None
        self._offline_because = f"lost the connection to {broker_name(self.mqtt)}: {reason}"
        for packet in connection.unacknowledged.values():
            asyncio.get_running_loop().call_soon(packet.done, Outcome.LOST)
        self._announce(self.on_disconnect)

    @staticmethod
    def _announce(listeners: list[Callable[[], None]]) -> None:
        for listener in listeners:
            asyncio.get_running_loop().call_soon(listener)
