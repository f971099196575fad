"""Reads and writes a broker's retained messages, through disconnections."""

import asyncio
import contextlib
import itertools
import math
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping

from agent.config.mqtt import MqttSettings
from agent.link.link import Link, Message, Outcome
from agent.messages.topics import Topics, chunk_topic
from agent.support.errors import Failure

PATIENCE_SECONDS = 60.0
#: Clustered brokers send retained messages a little after they grant the subscription.
QUIET_SECONDS = 0.1
MAX_READ_BYTES = 2**30
MAX_READ_MESSAGES = 1_000_000
#: Fewer than the 1,000 messages that Mosquitto queues for a client.
BATCH = 500
MAX_SEND_ATTEMPTS = 5
#: AWS IoT Core and Azure Event Grid allow a connection 50, and `catch_up` holds one. MQTT gives a
#: broker no way to state its limit, and some hang up past it.
SAFE_SUBSCRIPTIONS = 48
#: A job that needs more than this is worth a trial of whether the broker grants as many.
MANY_SUBSCRIPTIONS = 1000
TRIAL_SECONDS = 5.0
ASK_AGAIN_SECONDS = 1.0
#: However many the broker grants, since each costs memory.
LARGEST_WINDOW = 5000

Handler = Callable[[Message], None]
Grants = dict[str, asyncio.Future[bool]]


class Unreachable(Failure):
    """The broker went away and did not come back in time."""


class NotTaken(Failure):
    """The broker is there, and does not take or keep a message."""


def not_kept(topic: str) -> NotTaken:
    return NotTaken(
        f"the broker did not keep {topic}: it must allow retained messages, and its access rules "
        "must let this user read and write there"
    )


class Broker:
    def __init__(self, link: Link) -> None:
        self.link = link
        self.prefix = link.mqtt.prefix
        #: Grows at each disconnection, so that a reader can tell that it may have missed something.
        self.interruptions = 0
        #: Grows whenever the broker shows that it has dropped messages for want of room.
        self.overflows = 0
        self._allowed: float = SAFE_SUBSCRIPTIONS
        self._tried_many = False
        self._followed: set[str] = set()
        self._last_retained = 0.0
        self._last_heard = 0.0
        self._round_trip = math.inf
        self._link_changed = asyncio.Event()
        link.on_disconnect.append(self._disconnected)
        link.on_connect.append(self._link_changed.set)

    def topics(self, device: str) -> Topics:
        return Topics(self.prefix, device)

    def _disconnected(self) -> None:
        self.interruptions += 1

    async def connected(self) -> None:
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                while not self.link.connected:
                    self._link_changed.clear()
                    await self._link_changed.wait()
        except TimeoutError:
            raise Unreachable(self.link.problem or "lost the connection to the broker") from None

    def listen(self, topic: str, handler: Handler) -> asyncio.Future[bool]:
        """Subscribe, or subscribe again to hear the retained message anew."""

        def heard(message: Message) -> None:
            self._last_heard = time.monotonic()
            if message.retained:
                self._last_retained = self._last_heard
            handler(message)

        # At QoS 1 Mosquitto drops, unannounced, all past the first 1,020 retained messages.
        return self.link.subscribe(topic, heard, qos=0)

    def can_follow(self, count: int) -> bool:
        """Whether as many lasting subscriptions leave room enough for `read`."""
        return count <= SAFE_SUBSCRIPTIONS / 2

    async def follow(self, handlers: Mapping[str, Handler]) -> bool:
        """Subscribe for good, and hear what is retained. One refusal ends all such: False."""
        self._followed.update(handlers)
        interruptions, asked = self.interruptions, time.monotonic()
        grants = await self._listen_to_all(handlers)
        # Some brokers refuse by hanging up, and would do so again at each connect.
        while interruptions == self.interruptions and not all(g.done() for g in grants.values()):
            await asyncio.wait(grants.values(), timeout=0.5)
            if time.monotonic() > max(asked, self._last_heard) + PATIENCE_SECONDS:
                break
        if all(granted.done() and granted.result() for granted in grants.values()):
            await self.settle()
            return True
        while self._followed:
            self.link.unsubscribe(self._followed.pop())
        return False

    async def _listen_to_all(self, handlers: Mapping[str, Handler]) -> Grants:
        if self._round_trip == math.inf:
            # Timed behind a flood of messages, it would make every `settle` wait for seconds.
            await self.catch_up()
        grants = {}
        for position, (topic, handler) in enumerate(handlers.items(), 1):
            grants[topic] = self.listen(topic, handler)
            if position % BATCH == 0:
                await self.catch_up()
        return grants

    async def _widen_for(self, count: int) -> None:
        if count > MANY_SUBSCRIPTIONS and not self._tried_many:
            self._tried_many = True
            if await _grants_many(self.link.mqtt):
                self._allowed = math.inf

    async def catch_up(self) -> None:
        """Wait for the answer to a subscription, which follows all that the broker sent before."""
        while True:
            await self.connected()
            interruptions, asked = self.interruptions, time.monotonic()
            grants = [self._ask()]
            while not any(g.done() for g in grants) and interruptions == self.interruptions:
                done, _ = await asyncio.wait(
                    grants, timeout=ASK_AGAIN_SECONDS, return_when=asyncio.FIRST_COMPLETED
                )
                if time.monotonic() > max(asked, self._last_heard) + PATIENCE_SECONDS:
                    raise Unreachable("the broker stopped answering")
                if not done:
                    # With a client's queue full, Mosquitto drops its answers too.
                    grants.append(self._ask())
            if interruptions == self.interruptions:
                self.overflows += not grants[0].done()
                self._round_trip = min(self._round_trip, time.monotonic() - asked)
                return

    def _ask(self) -> asyncio.Future[bool]:
        return self.listen(chunk_topic(self.prefix, "none", 0), lambda _: None)

    async def settle(self, complete: Callable[[], bool] = lambda: False) -> None:
        """Wait for the retained messages asked for so far. MQTT never says that there is none."""
        await self.catch_up()
        since = time.monotonic()
        quiet = QUIET_SECONDS + 2 * min(self._round_trip, 1)
        while not complete():
            left = max(since, self._last_retained) + quiet - time.monotonic()
            if left <= 0 or time.monotonic() > since + PATIENCE_SECONDS:
                return
            await asyncio.sleep(left)

    async def read(
        self, filters: Collection[str], keep: Callable[[bytes], bytes] = bytes
    ) -> dict[str, bytes]:
        """The retained messages under these filters, each reduced by `keep` as it arrives."""
        await self._widen_for(len(filters))
        found: dict[str, bytes] = {}
        held = 0

        def within_limits() -> bool:
            return held <= MAX_READ_BYTES and len(found) <= MAX_READ_MESSAGES

        def store(message: Message) -> None:
            nonlocal held
            if not message.payload:
                found.pop(message.topic, None)
            elif within_limits():
                found[message.topic] = kept = keep(message.payload)
                held += len(kept) + len(message.topic)

        unread = list(filters)
        while unread:
            room = int(
                min(max(self._allowed - len(self._followed), 1), len(unread), LARGEST_WINDOW)
            )
            window, interruptions = unread[:room], self.interruptions
            before = len(found)
            refused = await self._visit(
                window, store, lambda asked: not within_limits() or all(t in found for t in asked)
            )
            if not within_limits():
                raise Failure(
                    f"expected at most {MAX_READ_MESSAGES:,} retained messages and "
                    f"{MAX_READ_BYTES:,} bytes under {window[0]}, found more"
                )
            if interruptions != self.interruptions:
                # The broker may have come back without what it had just sent.
                while len(found) > before:
                    topic, kept = found.popitem()
                    held -= len(kept) + len(topic)
                continue
            if refused and room == 1:
                raise Failure(f"the broker does not let this user read {refused[0]}")
            if refused:
                # Its access rules or a lower limit: only the former refuse one topic alone.
                self._allowed = len(self._followed) + room - len(refused)
            unread[:room] = refused
        return found

    async def _visit(
        self, filters: list[str], handler: Handler, complete: Callable[[list[str]], bool]
    ) -> list[str]:
        """Subscribe just long enough to hear what is retained. Returns the refused filters."""
        try:
            grants = await self._listen_to_all(dict.fromkeys(filters, handler))
            await self.settle(lambda: complete(filters))
        finally:
            for topic in filters:
                self.link.unsubscribe(topic)
        return _refused(grants)

    async def retain(self, messages: Iterable[tuple[str, bytes]]) -> None:
        """Publish retained messages, and wait until the broker has taken them all."""
        remaining = iter(messages)
        while batch := list(itertools.islice(remaining, BATCH)):
            await asyncio.gather(*itertools.starmap(self._retain_one, batch))

    async def _retain_one(self, topic: str, payload: bytes) -> None:
        what = f"the broker would not take {len(payload):,} bytes on {topic}"
        for _ in range(MAX_SEND_ATTEMPTS):
            await self.connected()
            sent: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
            self.link.publish(topic, payload, retain=True, qos=1, done=sent.set_result)
            outcome = await asyncio.shield(sent)
            if outcome is Outcome.DELIVERED:
                return
            if outcome is Outcome.REFUSED:
                raise not_kept(topic)
            if outcome is Outcome.TOO_LARGE:
                raise NotTaken(f"{what}: that is over its packet limit")
            await asyncio.sleep(QUIET_SECONDS)
        raise NotTaken(
            f"{what}; the cause may be its packet limit, its limits on retained messages, its "
            "access rules or the network"
        )


def _refused(grants: Grants) -> list[str]:
    return [topic for topic, granted in grants.items() if granted.done() and not granted.result()]


async def _grants_many(mqtt: MqttSettings) -> bool:
    """Tried on a spare connection, which the broker is welcome to close."""
    spare = Link(mqtt)
    try:
        await spare.connect()
        for first in range(0, MANY_SUBSCRIPTIONS, SAFE_SUBSCRIPTIONS):
            grants = [
                spare.subscribe(chunk_topic(mqtt.prefix, "none", index), lambda _: None, qos=0)
                for index in range(first, first + SAFE_SUBSCRIPTIONS)
            ]
            await asyncio.wait(grants, timeout=TRIAL_SECONDS)
            if not all(granted.done() and granted.result() for granted in grants):
                return False
    except Failure:
        return False
    finally:
        await spare.close()
    return True


@contextlib.asynccontextmanager
async def open_broker(mqtt: MqttSettings) -> AsyncIterator[Broker]:
    async with Link(mqtt).session() as link:
        yield Broker(link)
