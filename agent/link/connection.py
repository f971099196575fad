"""One connection to the broker, from CONNECT to its end, driven by the asyncio loop.

Each connection has a paho client of its own, so paho never holds or resends a message: the
outbox is the only queue. Callbacks are passed on through the loop, never from inside paho.
"""

import asyncio
import enum
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import MQTTErrorCode
from paho.mqtt.reasoncodes import ReasonCode

from agent.config.mqtt import MqttSettings
from agent.link.client import CONNECT_SECONDS, broker_name, explain, make_client
from agent.support.errors import Failure, InputError
from agent.support.threads import abandonable

MAX_IN_FLIGHT = 20


class Outcome(enum.Enum):
    DELIVERED = enum.auto()
    LOST = enum.auto()
    REFUSED = enum.auto()
    TOO_LARGE = enum.auto()


@dataclass(frozen=True, slots=True)
class Message:
    topic: str
    payload: bytes
    retained: bool


Done = Callable[[Outcome], None]


@dataclass(slots=True)
class Unacknowledged:
    size: int
    sent: float
    done: Done


class Connection:
    def __init__(self, on_message: Callable[[Message], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._on_message = on_message
        self._accepted: asyncio.Future[str | None] = self._loop.create_future()
        self._subscribing: dict[int, Callable[[bool], None]] = {}
        self._early_acks: dict[int, Outcome] = {}
        self._descriptor: int | None = None
        self._watching_writes = False
        self._end_reason = "the connection closed"
        self.unacknowledged: dict[int, Unacknowledged] = {}
        self.packet_limit: int | None = None
        #: Resolves to the reason for the end.
        self.ended: asyncio.Future[str] = self._loop.create_future()

    async def open(
        self, mqtt: MqttSettings, client_id: str, will: tuple[str, bytes] | None
    ) -> None:
        def dial() -> Client:
            client = make_client(mqtt, client_id)
            client.max_inflight_messages = MAX_IN_FLIGHT
            if will:
                client.will_set(*will, qos=min(mqtt.qos, 1), retain=True)
            client.connect(mqtt.address.hostname or "", mqtt.port, mqtt.keepalive)
            return client

        try:
            self._attach(await abandonable(dial))
            async with asyncio.timeout(CONNECT_SECONDS):
                refusal = await asyncio.shield(self._accepted)
        except (OSError, ValueError, InputError) as error:
            refusal = explain(error)
        except asyncio.CancelledError:
            self.abort()
            raise
        if refusal:
            self.abort()
            raise Failure(f"cannot connect to {broker_name(mqtt)}: {refusal}")

    def _attach(self, client: Client) -> None:
        self._client = client
        stream: Any = client.socket()
        if stream is None:
            raise ConnectionResetError("the broker closed the connection")
        self._descriptor = descriptor = stream.fileno()
        plain = socket.socket(fileno=descriptor)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        plain.detach()
        client.on_connect = self._connected
        client.on_disconnect = self._disconnected
        client.on_socket_close = lambda *_: self._detach()
        client.on_publish = self._published
        client.on_subscribe = self._subscribed
        client.on_message = self._received
        self._loop.add_reader(descriptor, self._read)
        self._keep_alive()

    def _detach(self) -> None:
        if self._descriptor is None:
            return
        self._loop.remove_reader(self._descriptor)
        self._loop.remove_writer(self._descriptor)
        self._descriptor = None
        if not self._loop.is_closed():
            # Later, as paho gives the reason only after it has closed the socket.
            self._loop.call_soon(self._finish)

    def _finish(self) -> None:
        if not self._accepted.done():
            self._accepted.set_result(
                "it closed the connection (does it want TLS or a client certificate?)"
            )
        if not self.ended.done():
            self.ended.set_result(self._end_reason)

    def abort(self) -> None:
        """End without a goodbye, so that the broker sends the last will."""
        if self._descriptor is not None:
            stream = self._client.socket()
            self._detach()
            if stream:
                stream.close()

    async def close(self) -> None:
        if self._descriptor is not None:
            self._client.disconnect()
            self._flush()
            await asyncio.wait([self.ended], timeout=1)
            self.abort()

    def publish(
        self, topic: str, payload: bytes, qos: int, retain: bool, size: int, done: Done
    ) -> None:
        if self._descriptor is None:
            self._loop.call_soon(done, Outcome.LOST)
            return
        sent = self._client.publish(topic, payload, qos, retain)
        if sent.rc == MQTTErrorCode.MQTT_ERR_QUEUE_SIZE:
            self._loop.call_soon(done, Outcome.LOST)
        elif outcome := self._early_acks.pop(sent.mid, None):
            self._loop.call_soon(done, outcome)
        else:
            self.unacknowledged[sent.mid] = Unacknowledged(size, time.monotonic(), done)
        self._flush()

    def subscribe(self, topic: str, qos: int, done: Callable[[bool], None]) -> None:
        if self._descriptor is not None:
            _, mid = self._client.subscribe(topic, qos)
            if mid is not None:
                self._subscribing[mid] = done
            self._flush()

    def unsubscribe(self, topic: str) -> None:
        if self._descriptor is not None:
            self._client.unsubscribe(topic)
            self._flush()

    def _read(self) -> None:
        # TLS may hold decrypted bytes that the descriptor no longer signals.
        while self._descriptor is not None:
            self._client.loop_read()
            pending = getattr(self._client.socket(), "pending", None)
            if not (pending and pending()):
                break
        self._flush()

    def _flush(self) -> None:
        if self._descriptor is not None and self._client.want_write():
            self._client.loop_write()
        if self._descriptor is not None and self._client.want_write() != self._watching_writes:
            self._watching_writes = not self._watching_writes
            if self._watching_writes:
                self._loop.add_writer(self._descriptor, self._flush)
            else:
                self._loop.remove_writer(self._descriptor)

    def _keep_alive(self) -> None:
        if self._descriptor is not None:
            self._client.loop_misc()
            self._flush()
            self._loop.call_later(self._client.keepalive / 8, self._keep_alive)

    def _connected(self, _: Client, __: Any, ___: Any, reason: ReasonCode, properties: Any) -> None:
        self.packet_limit = getattr(properties, "MaximumPacketSize", None)
        if not self._accepted.done():
            self._accepted.set_result(f"it refused: {reason}" if reason.is_failure else None)

    def _disconnected(self, _: Client, __: Any, flags: Any, reason: ReasonCode, ___: Any) -> None:
        if flags.is_disconnect_packet_from_server or reason != "Unspecified error":
            self._end_reason = str(reason).lower()

    def _published(self, _: Client, __: Any, mid: int, reason: ReasonCode, ___: Any) -> None:
        outcome = Outcome.REFUSED if reason.is_failure else Outcome.DELIVERED
        if waiting := self.unacknowledged.pop(mid, None):
            self._loop.call_soon(waiting.done, outcome)
        else:
            self._early_acks[mid] = outcome

    def _subscribed(self, _: Client, __: Any, mid: int, reasons: Any, ___: Any) -> None:
        if done := self._subscribing.pop(mid, None):
            self._loop.call_soon(done, not reasons[0].is_failure)

    def _received(self, _: Client, __: Any, message: MQTTMessage) -> None:
        received = Message(message.topic, bytes(message.payload), bool(message.retain))
        self._loop.call_soon(self._on_message, received)
