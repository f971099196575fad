"""Which topics a device has yet to send through an inquiry, to learn whether it may."""

import asyncio
import uuid

from agent.config.mqtt import MqttSettings
from agent.link import reasons
from agent.link.inquiry import Inquiry
from agent.link.outgoing import Outgoing
from agent.link.reasons import Limits


class Access:
    def __init__(self, mqtt: MqttSettings, limits: Limits, wanted: bool) -> None:
        # Under an id of its own, as the device's would throw the device off the broker.
        self._inquiry = Inquiry(mqtt, f"edgesight-{uuid.uuid4().hex[:12]}", limits)
        self._wanted = wanted and (mqtt.protocol, mqtt.qos) != ("5", 1)
        self._reachable = True
        self._checked: set[str] = set()
        #: Rules may go by client id, so a denial counts once the device's own id has had one.
        self.trusted = False

    def unchecked(self, topic: str) -> bool:
        return self._wanted and self._reachable and topic not in self._checked

    async def check(self, message: Outgoing) -> int | None:
        """Send it, and give the broker's reason code if there is one."""
        try:
            self._reachable = bool(await self._inquiry.open())
            code = await self._inquiry.send(message) if self._reachable else None
        except asyncio.CancelledError:
            self._inquiry.close()
            raise
        self._wanted &= not self._inquiry.refused
        if self._reachable and code not in reasons.DENIED:
            self._checked.add(message.topic)
        return code

    def compare(self, own_code: int | None) -> None:
        """Take note of what the device's own id was told after a denial."""
        self.trusted = own_code in reasons.DENIED
        self._wanted = self.trusted

    def connection_ended(self) -> None:
        self._inquiry.close()
        self._reachable = True

    def forget(self) -> None:
        self._checked.clear()
