"""A rollout: ordinary pushes, stage by stage, that halt when too many fail."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from agent.config.overlay import Conditions
from agent.config.typed import to_typed
from agent.fleet.author import Author, Content, waiting_push
from agent.fleet.broker import Broker
from agent.fleet.change import Goal, differences
from agent.fleet.courier import Audience, Courier
from agent.fleet.delivery import Delivery, Posted, Step
from agent.fleet.devices import Device
from agent.fleet.stages import ALL, NONE, Amount, stage_totals
from agent.messages.updates import PushState
from agent.support.errors import EdgesightError, InputError

DEFAULT_TIMEOUT_SECONDS = 900.0
#: The default spread lets a stage draw this much from the broker each second.
SPREAD_BYTES_PER_SECOND = 10_000_000
LONGEST_DEFAULT_SPREAD_SECONDS = 300.0
MAX_NAMES_IN_A_NOTE = 3

DONE, FAILED, PENDING = 0, 1, 3


@dataclass(frozen=True)
class Orders:
    goal: Goal
    author: Author
    #: The files that go through the broker, by hash.
    files: Mapping[str, bytes] = field(default_factory=dict)
    #: Keys for each document beside its content, such as `conditions`.
    header: Content = field(default_factory=dict)
    #: By default, the next one on each device.
    version: int | None = None
    stages: tuple[Amount, ...] = (ALL,)
    max_failures: Amount = NONE
    undo: bool = False
    dry_run: bool = False
    #: Seconds for each stage. Offline devices are waited for only when it is given.
    timeout: float | None = None
    reads_previous: bool = False


class Rollout:
    def __init__(
        self, broker: Broker, devices: Iterable[Device], orders: Orders, audience: Audience
    ) -> None:
        self.deliveries = [Delivery(device) for device in devices]
        self.halted = False
        self._orders = orders
        self._audience = audience
        self._courier = Courier(broker, self.deliveries, orders.files, audience)
        self._totals = stage_totals(orders.stages, len(self.deliveries))
        self._tolerated = math.floor(orders.max_failures.of(len(self.deliveries)))
        self._timeout = DEFAULT_TIMEOUT_SECONDS if orders.timeout is None else orders.timeout
        self._conditions = to_typed(orders.header.get("conditions", {}), Conditions, "conditions")

    @property
    def exit_status(self) -> int:
        if self.halted or self._courier.failed:
            return FAILED
        return PENDING if any(delivery.open for delivery in self.deliveries) else DONE

    def counts(self) -> dict[str, int]:
        return Counter(str(delivery.state) for delivery in self.deliveries)

    async def run(self) -> None:
        await self._courier.start(with_previous=self._orders.reads_previous or self._orders.undo)
        self._review()
        if self._orders.dry_run:
            self._rehearse()
            return
        if not self._too_many_failures() and await self._run_stages():
            await self._reach_the_offline()
        if self._too_many_failures():
            await self._halt()

    def _too_many_failures(self) -> bool:
        return len(self._courier.failed) > self._tolerated

    def _review(self) -> None:
        """Find what an earlier run did, and every mistake that shows before anything is sent."""
        noted: dict[str, list[str]] = {}
        for delivery in self.deliveries:
            for note in self._prepare(delivery, self._orders.header):
                noted.setdefault(note, []).append(delivery.device.name)
            delivery.planned = None
            self._courier.update(delivery)
        for note, names in noted.items():
            more = len(names) - MAX_NAMES_IN_A_NOTE
            who = ", ".join(names[:MAX_NAMES_IN_A_NOTE]) + f" and {more} more" * (more > 0)
            self._audience.note(f"{who}: {note}")

    def _prepare(self, delivery: Delivery, header: Content) -> list[str]:
        """Write the device's letter, unless it has the content or is getting it. Returns notes."""
        orders, device = self._orders, delivery.device
        author = orders.author
        try:
            plan = orders.goal.plan(device, author)
            waiting = waiting_push(device)
            delivery.before = plan.active
            if (
                waiting
                and waiting.overlay.content == plan.content
                and waiting.overlay.header.conditions == self._conditions
                and waiting.overlay.header.includes(device.name)
                and orders.version in (None, waiting.version)
                and author.signed(waiting.payload)
            ):
                delivery.push = Posted(waiting)
                return []
            if (
                plan.content == plan.active
                and not (waiting or device.busy)
                and orders.version in (None, device.version)
                and (author.signed(device.active) if device.active else device.status is not None)
            ):
                delivery.verdict, delivery.remark = PushState.ACTIVE, "it has this already"
                undoable = orders.undo and device.active
                origin = orders.goal.origin(device, author, plan.content) if undoable else None
                delivery.before = None if origin == plan.content else origin
                return list(plan.notes)
            version = orders.version or author.next_version(device)
            delivery.planned = author.write(device, version, plan.content, header)
        except EdgesightError as error:
            if isinstance(error, InputError) and len(self.deliveries) == 1:
                raise
            delivery.verdict, delivery.remark = Step.FAILED, str(error)
            return []
        replaced = ["this replaces a push that the device has not finished"] if waiting else []
        return [*plan.notes, *replaced]

    def _unsent(self, *, reachable: bool) -> list[Delivery]:
        """In the order in which they get the push."""

        def order(delivery: Delivery) -> tuple[bool, bool, bool, str]:
            device = delivery.device
            # A device that failed last time goes first, so a second run stops as early.
            failed = (PushState.REJECTED, PushState.ROLLED_BACK)
            fine = device.status is None or device.status.state not in failed
            return not device.online, fine, device.health != "ok", device.name

        unsent = (d for d in self.deliveries if not (d.push or d.verdict))
        return sorted((d for d in unsent if d.reachable == reachable), key=order)

    def _begun(self) -> list[Delivery]:
        """Those that count towards a stage. One that failed leaves its place to another."""
        return [d for d in self.deliveries if d.is_active or (d.open and d.reachable)]

    def _rehearse(self) -> None:
        queue, reached = self._unsent(reachable=True), len(self._begun())
        for stage, total in enumerate(self._totals, 1):
            wanted = max(total - reached, 0)
            for delivery in queue[:wanted]:
                self._show_plan(delivery, stage)
            queue, reached = queue[wanted:], reached + wanted
        if self._is_for_all():
            for delivery in self._unsent(reachable=False):
                self._show_plan(delivery, None)

    def _show_plan(self, delivery: Delivery, stage: int | None) -> None:
        delivery.stage = stage
        self._prepare(delivery, self._orders.header)
        if delivery.planned:
            changes = differences(delivery.before or {}, delivery.planned.overlay.content)
            when = "" if stage else "when it is online, "
            delivery.remark = f"{when}would {', '.join(changes) or 'keep its content'}"
        self._courier.update(delivery)

    def _is_for_all(self) -> bool:
        return self._totals[-1] == len(self.deliveries)

    async def _run_stages(self) -> bool:
        """Whether every stage passed."""
        if any(delivery.open for delivery in self.deliveries):
            await self._courier.upload_once()
        for stage, total in enumerate(self._totals, 1):
            while True:
                chosen = self._unsent(reachable=True)[: max(total - len(self._begun()), 0)]
                if chosen and len(self._totals) > 1:
                    self._audience.note(
                        f"stage {stage} of {len(self._totals)}: sending to {len(chosen)}"
                    )
                await self._send(chosen, stage)
                awaited = [d for d in self.deliveries if d.open and d.reachable]
                if not (chosen or awaited):
                    break
                await self._courier.wait(awaited, self._timeout, self._too_many_failures)
                if self._too_many_failures():
                    return False
                if any(delivery.open for delivery in awaited):
                    self._audience.note(
                        f"no outcome after {self._timeout:g} s; the push stays on the broker, "
                        "and the same command follows it again"
                    )
                    return False
        return True

    async def _reach_the_offline(self) -> None:
        rest = self._unsent(reachable=False) if self._is_for_all() else []
        needs_proof = len(self._totals) > 1 or self._courier.failed
        if rest and needs_proof and not any(delivery.is_active for delivery in self.deliveries):
            self.halted = True
            self._audience.note("no online device has proved the push, so offline ones get none")
            return
        await self._send(rest, None)
        if self._orders.timeout is not None:
            await self._courier.wait(self.deliveries, self._timeout, self._too_many_failures)
        elif any(delivery.open for delivery in self.deliveries):
            self._audience.note(
                "the push waits on the broker for devices that are not online; "
                "--timeout waits for them too"
            )

    async def _send(self, chosen: Collection[Delivery], stage: int | None) -> None:
        if not chosen:
            return
        await self._courier.upload_once()
        # Each letter is written now: another operator may have pushed since the review.
        await self._courier.let_catch_up([delivery.device for delivery in chosen])
        header = {**self._spread(len(chosen) if stage else 0), **self._orders.header}
        letters = {}
        for delivery in chosen:
            delivery.stage = stage
            self._prepare(delivery, header)
            if delivery.planned:
                letters[delivery] = delivery.push = Posted(delivery.planned)
                delivery.planned = None
            self._courier.update(delivery)
        if letters:
            await self._courier.post(letters)

    def _spread(self, devices: int) -> Content:
        size = sum(map(len, self._orders.files.values()))
        seconds = round((devices - 1) * size / SPREAD_BYTES_PER_SECOND, 1)
        return {"spread": min(seconds, LONGEST_DEFAULT_SPREAD_SECONDS)} if seconds > 0 else {}

    async def _halt(self) -> None:
        self.halted = True
        if len(self.deliveries) > 1:
            self._audience.note(
                f"halted: {len(self._courier.failed)} failed, "
                f"and --max-failures allows {self._tolerated}"
            )
        unseen, reverts = {}, {}
        for delivery in self.deliveries:
            push, device = delivery.push, delivery.device
            if push and not push.ended and not push.maybe_seen:
                push.end(Step.WITHDRAWN, None, None)
                delivery.verdict = Step.WITHDRAWN
                if device.desired == push.letter.payload:
                    unseen[delivery] = delivery.rightful_envelope()
            elif delivery.open or (self._orders.undo and delivery.is_active):
                delivery.undoing = delivery.is_active
                if revert := self._revert(delivery):
                    reverts[delivery] = delivery.revert = revert
            self._courier.update(delivery)
        await self._courier.set_desired(unseen)
        if reverts:
            await self._courier.post(reverts)
        await self._courier.wait([d for d in reverts if d.device.online], self._timeout)

    def _revert(self, delivery: Delivery) -> Posted | None:
        """Only a newer push stops one that a device has taken on."""
        author, device, push = self._orders.author, delivery.device, delivery.push
        if delivery.before is None:
            if push:
                delivery.remark = "left as it is: its earlier overlay could not be verified"
            return None
        if push and device.status and device.status.highest_version > push.letter.version:
            delivery.remark = "left as it is: another push has followed"
            return None
        try:
            version = author.next_version(device, above=push.letter.version if push else 0)
            letter = author.write(device, version, delivery.before, {})
        except EdgesightError as error:
            delivery.remark = f"left as it is: {error}"
            return None
        delivery.remark = None
        return Posted(letter)
