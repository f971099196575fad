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
from agent.link import reasons
from agent.link.client import broker_name
from agent.link.connection import Connection, Message, NotConnected, Will
from agent.link.dialling import ALLOW_RETAIN, NO_RETAIN, open_with_lesser_will
from agent.link.holds import Holds
from agent.link.inquiry import Inquiry
from agent.link.outgoing import Done, Outcome, Outgoing, packet_size
from agent.link.sender import Learnt, Sender
from agent.link.symptoms import Evictions
from agent.support.backoff import Backoff
from agent.support.errors import Failure

__all__ = ["Link", "Message", "Outcome"]

log = logging.getLogger(__name__)

FIRST_RETRY_SECONDS = 1.0
LONGEST_RETRY_SECONDS = 15.0
#: A connection that lasts this long starts the backoff afresh.
STABLE_SECONDS = 5.0
#: Between experiments with the will that led nowhere, as each is two more failed logins.
EXPERIMENT_SECONDS = 60.0
#: A broker that objects to a will does so at once.
PROMPT_SECONDS = 3.0
#: How long a tool goes round a cluster's nodes while they elect a leader.
ELECTION_SECONDS = 30.0
#: At a close, how long messages that have had no turn yet get to leave.
FLUSH_SECONDS = 2.0


@dataclass
class _Subscription:
    handler: Callable[[Message], None]
    qos: int
    granted: asyncio.Future[bool]


class Link:
    """Use it from one asyncio loop. Nothing is queued while it is offline."""

    def __init__(
        self,
        mqtt: MqttSettings,
        client_id: str | None = None,
        will: tuple[str, bytes] | None = None,
        *,
        keep_session: bool = False,
    ) -> None:
        """With `keep_session`, the broker holds messages for `client_id` while it is away."""
        self.mqtt = mqtt
        self._keep_session = keep_session
        self.client_id = client_id or f"edgesight-{uuid.uuid4().hex[:12]}"
        self.on_connect: list[Callable[[], None]] = []
        self.on_disconnect: list[Callable[[], None]] = []
        #: The one of `mqtt.brokers` that is in use, or was last.
        self.broker = mqtt.brokers[0]
        self._will = Will(*will) if will else None
        self._accepted_will = self._will
        self._next_experiment = 0.0
        self._holds = Holds()
        self._learnt = Learnt(self.broker, self._holds, device=bool(will))
        self._connection: Connection | None = None
        self._sender: Sender | None = None
        self._earlier_bytes = 0
        #: A message to ask the broker about before the next connection.
        self._question: Outgoing | None = None
        self._question_is_denial = False
        self._try_last: MqttSettings | None = None
        self._explained = False
        self._offline_because: str | None = None
        self._subscriptions: dict[str, _Subscription] = {}
        self._matcher = MQTTMatcher()  # type: ignore[no-untyped-call]
        self._retained: dict[str, bytes] = {}
        self._held_retained: set[str] = set()
        self._evictions = Evictions(LONGEST_RETRY_SECONDS)

    @property
    def connected(self) -> bool:
        return self._connection is not None

    @property
    def bytes_sent(self) -> int:
        return self._earlier_bytes + (self._sender.bytes_sent if self._sender else 0)

    @property
    def problem(self) -> str | None:
        problems = [self._offline_because, self._will_problem, *self._holds.problems()]
        if self._evictions.likely:
            problems[0] = (
                "the connection keeps ending, whatever is sent; either another device has the "
                f"same id (client id {self.client_id}), as cloned cards do, and each needs its own "
                "device.id, or the network cuts it, or the broker denies a subscription"
            )
        return "; ".join(filter(None, problems)) or None

    @property
    def _will_problem(self) -> str | None:
        if self._will and not self._accepted_will:
            return (
                f"the broker takes no last will on {self._will.topic}, so nobody is told when "
                "this device dies; check its access rules"
            )
        retains = self._learnt.limits.retain
        return f"{NO_RETAIN}: {ALLOW_RETAIN}" if self._will and not retains else None

    async def connect(self) -> None:
        """One attempt at each broker in turn. Raises Failure with the causes."""
        await self._ask()
        failures = []
        for broker in sorted(self.mqtt.brokers, key=lambda each: each == self._try_last):
            try:
                return self._adopt(await self._open(broker))
            except NotConnected as error:
                failures.append(error)
        failure = NotConnected("; ".join(map(str, failures)))
        failure.reached = any(each.reached for each in failures)
        failure.refused = any(each.refused for each in failures)
        raise failure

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
                lasted = time.monotonic() - since
                just_dropped = not self._explained and lasted < self._evictions.longest_turn
                if self._explained or lasted > STABLE_SECONDS:
                    backoff.reset()
            await asyncio.sleep(backoff.next())

    async def close(self) -> None:
        """Disconnect cleanly: the last will is not sent."""
        deadline = time.monotonic() + FLUSH_SECONDS
        while self._sender and not self._sender.idle and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        if self._connection:
            await self._connection.close()

    @contextlib.asynccontextmanager
    async def session(self) -> AsyncIterator["Link"]:
        deadline = time.monotonic() + (ELECTION_SECONDS if self.mqtt.brokers[1:] else 0)
        while not self._connection:
            try:
                await self.connect()
            except NotConnected as error:
                if error.refused or not error.reached or time.monotonic() >= deadline:
                    raise
                await asyncio.sleep(FIRST_RETRY_SECONDS)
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
            self._subscribe(self._connection, topic, subscription, qos)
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
        picture: bool = False,
        urgent: bool = False,
    ) -> None:
        """`done` is called once, later, with the outcome. A `picture` may give way to others."""
        qos = self.mqtt.qos if qos is None else qos
        listeners = [done or functools.partial(_warn, topic)]
        size = packet_size(topic, payload)
        message = Outgoing(topic, payload, qos, retain, picture, listeners, size, urgent)
        if self._sender:
            self._sender.add(message)
        else:
            message.finish(Outcome.LOST)

    async def send(self, topic: str, payload: bytes, retain: bool = False) -> Outcome:
        outcome: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        self.publish(topic, payload, retain=retain, done=outcome.set_result)
        return await asyncio.shield(outcome)

    def retain(self, topic: str, payload: bytes) -> None:
        """Publish now if changed, and again at each connect. An empty payload clears the topic."""
        if self._retained.get(topic) != payload:
            self._retained[topic] = payload
            self._send_retained(topic)

    def when_released(self, listener: Callable[[], None]) -> None:
        """Call it once, when a message that was HELD is worth sending again."""
        self._holds.when_released(listener)

    def _subscribe(
        self, connection: Connection, topic: str, subscription: _Subscription, qos: int
    ) -> None:
        def answered(granted: bool) -> None:
            if not granted and qos and self._subscriptions.get(topic) is subscription:
                # A NATS cluster that has lost a node refuses QoS 1 for a while, but not QoS 0.
                self._subscribe(connection, topic, subscription, 0)
            elif not subscription.granted.done():
                subscription.granted.set_result(granted)

        connection.subscribe(topic, qos, answered)

    def _send_retained(self, topic: str) -> None:
        def done(outcome: Outcome) -> None:
            _warn(topic, outcome)
            if outcome is Outcome.HELD:
                self._held_retained.add(topic)
                self.when_released(self._resend_retained)

        if self._connection:
            self.publish(topic, self._retained[topic], retain=True, done=done)

    def _resend_retained(self) -> None:
        while self._held_retained:
            self._send_retained(self._held_retained.pop())

    async def _ask(self) -> None:
        """Under the link's own id, which is free between connections."""
        message, self._question = self._question, None
        if message:
            with contextlib.closing(
                Inquiry(self.broker, self.client_id, self._learnt.limits)
            ) as inquiry:
                code = await inquiry.send(message)
            if self._question_is_denial:
                self._learnt.access.compare(code)
            if code and code >= reasons.FIRST_FAILURE:
                self._learnt.verdict(message, code)

    async def _open(self, broker: MqttSettings) -> Connection:
        same = broker == self.broker
        learnt = self._learnt if same else Learnt(broker, self._holds, device=bool(self._will))

        async def attempt(will: Will | None) -> Connection:
            connection = Connection(self._dispatch, learnt.limits)
            await connection.open(broker, self.client_id, will, self._keep_session)
            return connection

        began = time.monotonic()
        try:
            connection, will = await attempt(self._will), self._will
        except NotConnected as error:
            prompt = error.reached and time.monotonic() - began < PROMPT_SECONDS
            if not (self._will and prompt) or began < self._next_experiment:
                raise
            if not (found := await open_with_lesser_will(attempt, self._will)):
                self._next_experiment = time.monotonic() + EXPERIMENT_SECONDS
                raise
            connection, will = found
        self.broker, self._learnt, self._accepted_will = broker, learnt, will
        if will:
            learnt.limits.retain = will.retain
        if not same:
            self._holds.clear()
        return connection

    def _adopt(self, connection: Connection) -> None:
        self._connection, self._offline_because = connection, None
        self._sender = sender = Sender(connection, self._learnt)
        since = time.monotonic()
        connection.ended.add_done_callback(lambda _: self._ended(connection, sender, since))
        for topic, subscription in self._subscriptions.items():
            self._subscribe(connection, topic, subscription, subscription.qos)
        for topic in self._retained:
            self._send_retained(topic)
        self._announce(self.on_connect)

    def _dispatch(self, message: Message) -> None:
        for subscription in list(self._matcher.iter_match(message.topic)):  # type: ignore[no-untyped-call]
            subscription.handler(message)

    def _ended(self, connection: Connection, sender: Sender, since: float) -> None:
        self._connection = self._sender = None
        self._earlier_bytes += sender.bytes_sent
        reason, lasted = connection.ended.result(), time.monotonic() - since
        self._offline_because = f"lost the connection to {broker_name(self.broker)}: {reason}"
        trial = sender.end()
        if connection.timed_out or connection.goodbye == reasons.SESSION_TAKEN_OVER:
            trial = None
        first_failure = trial and self._holds.failed_trial(trial) == 1
        self._question = sender.denied or (trial if first_failure else None)
        self._question_is_denial = bool(sender.denied)
        self._explained = bool(trial or sender.denied or connection.goodbye in reasons.DENIED)
        self._try_last = self.broker if connection.timed_out or not sender.answered else None
        self._learnt.access.connection_ended()
        if lasted > STABLE_SECONDS:
            self._learnt.forget_settings()
        self._announce(self.on_disconnect)

    @staticmethod
    def _announce(listeners: list[Callable[[], None]]) -> None:
        for listener in listeners:
            asyncio.get_running_loop().call_soon(listener)


def _warn(topic: str, outcome: Outcome) -> None:
    if outcome is Outcome.TOO_LARGE:
        log.warning("%s: not sent, as it is over the broker's packet limit", topic)
    elif outcome is Outcome.REFUSED:
        log.warning("%s: the broker refused it; check its access rules", topic)
