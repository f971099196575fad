"""Carries pushes to devices, follows their answers, and keeps the broker right meanwhile."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Collection, Mapping
from typing import Protocol

from agent.fleet.broker import Broker, Unreachable, not_kept
from agent.fleet.chunks import Stalls, upload
from agent.fleet.delivery import Delivery, SentPush, Step
from agent.fleet.devices import (
    CONFIG_ACTIVE,
    CONFIG_PREVIOUS,
    CONFIG_SET,
    CONFIG_STATUS,
    STATUS,
    Device,
    Watch,
)
from agent.fleet.signer import in_step, is_final, read_unverified
from agent.fleet.silence import find_silent
from agent.messages.updates import Code
from agent.support.backoff import Backoff

#: How often the answers still awaited are read again, in case one was dropped on the way.
REFRESH_SECONDS = 5.0
IN_STEP_SECONDS = 2.0
#: By then, devices have found a broker that was away.
RECONNECT_SECONDS = 20.0
#: Where answers must be asked for: the shortest pause between rounds, and the topics read in a
#: second, which is half of the subscriptions that AWS IoT Core grants an account in that time.
POLL_SECONDS = 0.25
POLLS_A_SECOND = 100


class RolloutView(Protocol):
    def changed(self, delivery: Delivery) -> None: ...

    def uploading(self, done: int, total: int) -> None: ...

    def note(self, text: str) -> None: ...


class PushSender:
    def __init__(
        self,
        broker: Broker,
        deliveries: Collection[Delivery],
        files: Mapping[str, bytes],
        view: RolloutView,
        *,
        leaves_failed: bool = False,
    ) -> None:
        """With `leaves_failed`, a failed push stays on `config/set`, where later runs see it."""
        self._leaves_failed = leaves_failed
        self._next_silence_check = 0.0
        self.failed: set[Delivery] = set()
        self._broker = broker
        self._deliveries = {delivery.device.name: delivery for delivery in deliveries}
        self._files = files
        self._view = view
        self._watch = Watch(broker, self._heard)
        self._open: set[Delivery] = set()
        self._awaited: set[Delivery] = set()
        self._awaits_silent = False
        self._just_ended: list[Delivery] = []
        self._news = asyncio.Event()
        self._uploaded = False
        self._interruptions = broker.interruptions
        self._repair_waits = Backoff(2 * REFRESH_SECONDS, 300)
        self._next_repair = 0.0
        self._stalls = Stalls()

    async def start(self, *, with_previous: bool) -> None:
        kinds = [STATUS, CONFIG_STATUS, CONFIG_SET, CONFIG_ACTIVE]
        devices = [delivery.device for delivery in self._deliveries.values()]
        await self._watch.start(devices, *kinds, *[CONFIG_PREVIOUS] * with_previous)
        await self._await_in_step(devices)
        await self._notice_silence(devices)

    async def _notice_silence(self, devices: Collection[Device]) -> None:
        if time.monotonic() >= self._next_silence_check:
            for device in await find_silent(self._broker, devices):
                self._view.note(f"{device.name} has fallen silent, and counts as offline")
                self._heard(device)

    async def let_catch_up(self, devices: Collection[Device]) -> None:
        """Call before acting on what these devices have said."""
        await self._watch.refresh(devices)
        await self._await_in_step(devices)

    async def _await_in_step(self, devices: Collection[Device]) -> None:
        """Give devices that are just publishing a new overlay the time to finish."""
        deadline = time.monotonic() + IN_STEP_SECONDS
        while (devices := [d for d in devices if not in_step(d)]) and time.monotonic() < deadline:
            await self._watch.follow(devices, CONFIG_STATUS, CONFIG_ACTIVE)

    def _heard(self, device: Device) -> None:
        self.update(self._deliveries[device.name])

    def update(self, delivery: Delivery) -> None:
        """Call after any change to a delivery."""
        delivery.observe()
        if delivery.failed:
            self.failed.add(delivery)
        if delivery.open:
            self._open.add(delivery)
            if delivery.device.silent and not self._awaits_silent:
                self._awaited.discard(delivery)
        elif delivery in self._open:
            self._open.remove(delivery)
            self._awaited.discard(delivery)
            self._just_ended.append(delivery)
        self._view.changed(delivery)
        self._news.set()

    async def upload_once(self) -> None:
        if self._files and not self._uploaded:
            self._uploaded = True
            sent = await upload(self._broker, self._files, self._view.uploading)
            total = sum(map(len, self._files.values()))
            rest = f"; the broker had the other {total - sent:,}" if sent < total else ""
            self._view.note(
                f"uploaded {sent:,} bytes{rest}" if sent else "the broker has the files already"
            )
            self._next_repair = time.monotonic() + REFRESH_SECONDS

    async def post(self, messages: Mapping[Delivery, SentPush]) -> None:
        """Put each delivery's message on `config/set`, unless its version is taken already."""
        messages = {delivery: sent for delivery, sent in messages.items() if not sent.ended}
        before = {delivery: delivery.device.desired for delivery in messages}
        interruptions = self._broker.interruptions
        await self.set_desired({d: sent.message.payload for d, sent in messages.items()})
        for delivery in messages:
            self.update(delivery)
        await self._broker.settle(lambda: all(sent.echoed for sent in messages.values()))
        if unseen := [d for d, sent in messages.items() if not (sent.echoed or sent.standing)]:
            await self._watch.follow([delivery.device for delivery in unseen], CONFIG_SET)
        for delivery in unseen:
            dropped = (
                delivery.device.desired == before[delivery] and not messages[delivery].standing
            )
            if dropped and interruptions == self._broker.interruptions:
                topic = self._broker.topics(delivery.device.name).config_set
                messages[delivery].end(Step.FAILED, "broker", str(not_kept(topic)))
                self.update(delivery)

    async def set_desired(self, payloads: Mapping[Delivery, bytes]) -> None:
        await self._broker.retain(
            (self._broker.topics(delivery.device.name).config_set, payload)
            for delivery, payload in payloads.items()
        )

    async def wait(
        self, deliveries: Collection[Delivery], seconds: float, give_up: Callable[[], bool] = bool
    ) -> None:
        """Until these have all ended, `give_up()` holds or the time is up."""
        self._awaited = self._open.intersection(deliveries)
        self._awaits_silent = not all(delivery.reachable for delivery in self._awaited)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._awaited and not give_up():
                    with contextlib.suppress(Unreachable):
                        await self._tend(give_up)
        # What follows a rollout's last answer, such as a push to offline devices, needs the files.
        if self._broker.link.connected or not self._awaited:
            await self._recover()
            await self._watch.refresh(
                d.device for d in self._deliveries.values() if d.open or not d.sent
            )
            await self._tidy()

    async def _tend(self, give_up: Callable[[], bool]) -> None:
        refresh_at = time.monotonic() + REFRESH_SECONDS
        while (left := refresh_at - time.monotonic()) > 0:
            await self._recover()
            await self._tidy()
            if not self._awaited or give_up():
                return
            await self._await_news(left)
        awaited = [delivery.device for delivery in self._awaited]
        await self._watch.follow(awaited, CONFIG_STATUS)
        await self._watch.refresh(awaited, STATUS, CONFIG_SET)
        await self._notice_silence(awaited)
        complaints = {(d, lack) for d in self._awaited if (lack := _lack_of_chunks(d))}
        if complaints and time.monotonic() >= self._next_repair:
            self._next_repair = time.monotonic() + self._repair_waits.next()
            await self._repair(everything=self._stalls.need_every_chunk(complaints))

    async def _await_news(self, seconds: float) -> None:
        if self._watch.live:
            self._news.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(seconds, 1)):
                    await self._news.wait()
        else:
            await asyncio.sleep(max(POLL_SECONDS, len(self._awaited) / POLLS_A_SECOND))
            await self._watch.refresh([d.device for d in self._awaited], CONFIG_STATUS)

    async def _repair(self, *, everything: bool = False) -> None:
        if not self._uploaded:
            return
        if sent := await upload(self._broker, self._files, lambda *_: None, everything=everything):
            why = "that the broker had lost or damaged"
            if everything:
                why = "again, as a device still waits for some"
            self._view.note(f"uploaded {sent:,} bytes {why}")

    async def _recover(self) -> None:
        """A broker that restarts may come back with nothing, or with what it saved long ago."""
        while (interruptions := self._broker.interruptions) != self._interruptions:
            await self._repair()
            waiting = [delivery for delivery in self._open if delivery.sent]
            for delivery in waiting:
                assert delivery.sent
                delivery.device.desired, delivery.sent.echoed = b"", False
            await self._watch.follow([d.device for d in waiting], CONFIG_SET, CONFIG_STATUS)
            await self.set_desired(
                {d: d.sent.message.payload for d in waiting if d.sent and d.open and _lost(d)}
            )
            self._interruptions = interruptions
            self._next_silence_check = time.monotonic() + RECONNECT_SECONDS

    async def _tidy(self) -> None:
        """Leave on `config/set` what the device took, since a reset device starts from there."""
        while ended := self._just_ended[:]:
            await self._watch.refresh(delivery.device for delivery in ended)
            await self._await_in_step([d.device for d in ended if d.sent and not d.sent.active])
            corrections = {}
            for delivery in ended:
                device, sent = delivery.device, delivery.sent
                if sent is None or sent.standing is None or delivery.open:
                    continue
                if self._leaves_failed and is_final(sent.standing):
                    continue
                if not sent.active and device.desired == sent.message.payload:
                    corrections[delivery] = delivery.rightful_envelope()
                elif sent.active and _overwritten_by_older(device, sent):
                    corrections[delivery] = sent.message.payload
            await self.set_desired(corrections)
            del self._just_ended[: len(ended)]


def _lack_of_chunks(delivery: Delivery) -> str | None:
    """In the device's words, which name the chunk."""
    standing = delivery.sent.standing if delivery.sent else None
    if standing and standing.code in (Code.MISSING_CHUNK, Code.HASH_MISMATCH):
        return standing.reason or standing.code
    return None


def _lost(delivery: Delivery) -> bool:
    """Whether `config/set` holds neither this push nor one that is as new."""
    assert delivery.sent
    held = read_unverified(delivery.device.desired)
    return held is None or held.version < delivery.sent.message.version


def _overwritten_by_older(device: Device, sent: SentPush) -> bool:
    """As when another operator lost the race for this version."""
    if device.desired == sent.message.payload or not sent.echoed:
        return False
    held = read_unverified(device.desired)
    in_force = device.status is not None and device.status.active_id == sent.message.id
    return in_force and not device.busy and (held is None or held.version <= sent.message.version)
