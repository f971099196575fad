"""Asks the broker on MQTT 5 what it does not tell on 3.1.1, or at QoS 0 and 2.

Most brokers acknowledge a 3.1.1 message that their access rules discard. So a device sends the
first message of each topic on a short second connection, where the answer has a reason.
"""

import asyncio

from msgspec.structs import replace

from agent.config.mqtt import MqttSettings
from agent.link import reasons
from agent.link.connection import Connection, NotConnected
from agent.link.outgoing import Outgoing
from agent.link.pace import LONGEST_PICTURE_SECONDS
from agent.link.reasons import Limits

OPEN_SECONDS = 3.0
IDLE_SECONDS = 3.0


class Inquiry:
    """One message at a time. It fills in `limits` as it connects."""

    def __init__(self, mqtt: MqttSettings, client_id: str, limits: Limits) -> None:
        self._mqtt = replace(mqtt, protocol="5")
        self._client_id = client_id
        self._limits = limits
        self._connection: Connection | None = None
        self._idle: asyncio.TimerHandle | None = None
        #: Whether the broker has turned the connection down, so that asking again is pointless.
        self.refused = False

    async def open(self) -> Connection | None:
        if not self._connection or self._connection.ended.done():
            self._connection = connection = Connection(lambda _: None, self._limits)
            retain = self._limits.retain
            try:
                async with asyncio.timeout(OPEN_SECONDS):
                    await connection.open(self._mqtt, self._client_id, None)
                # A broker may offer retaining, and deny it to this client by policy.
                self._limits.retain &= retain
            except (NotConnected, TimeoutError) as error:
                self._connection = None
                self.refused = isinstance(error, NotConnected) and error.refused
        return self._connection

    async def send(self, message: Outgoing) -> int | None:
        """The broker's reason code, or None if it gave none."""
        if self._idle:
            self._idle.cancel()
        if not (connection := await self.open()):
            return None
        loop = asyncio.get_running_loop()
        answer: asyncio.Future[int] = loop.create_future()
        if message.size > self._limits.packet:
            answer.set_result(reasons.PACKET_TOO_LARGE)
        elif self._limits.qos:
            retain = message.retain and self._limits.retain
            connection.publish(message.topic, message.payload, 1, retain, answer.set_result)
            either: list[asyncio.Future[int] | asyncio.Future[str]] = [answer, connection.ended]
            await asyncio.wait(
                either, timeout=LONGEST_PICTURE_SECONDS, return_when=asyncio.FIRST_COMPLETED
            )
        if answer.done():
            self._idle = loop.call_later(IDLE_SECONDS, self.close)
            return answer.result()
        connection.abort()
        self._connection = None
        return connection.goodbye

    def close(self) -> None:
        if self._connection:
            self._connection.say_goodbye()
            self._connection.abort()
            self._connection = None
