"""A rollout: ordinary pushes, stage by stage, that halt when too many fail."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

import msgspec

from agent.config.overlay import Conditions
from agent.config.typed import to_typed
from agent.fleet import history, membership
from agent.fleet.broker import Broker
from agent.fleet.change import Goal, NotYet, PlannedOverlay, differences
from agent.fleet.delivery import Delivery, SentPush, Step
from agent.fleet.devices import Device
from agent.fleet.fit import misfit
from agent.fleet.sender import PushSender, RolloutView
from agent.fleet.shadow import model_hashes, stays_in_shadow
from agent.fleet.signer import Content, PushMessage, Signer, failed_push, waiting_push
from agent.fleet.stages import ALL, NONE, Amount, stage_totals
from agent.messages.updates import PushState
from agent.support.errors import EdgesightError, Failure, InputError

DEFAULT_TIMEOUT_SECONDS = 900.0
#: The default spread lets a stage draw this much from the broker each second.
SPREAD_BYTES_PER_SECOND = 10_000_000
LONGEST_DEFAULT_SPREAD_SECONDS = 300.0
MAX_NAMES_IN_A_NOTE = 3
STILL_IN_SHADOW = "this goes with a model that is in shadow; `promote` or `cancel` ends that"

DONE, FAILED, PENDING = 0, 1, 3


@dataclass(frozen=True)
class RolloutOptions:
    goal: Goal
    signer: Signer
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
    #: The goal is a fleet's whole state. Devices that have theirs, or cannot take it, then count
    #: towards no stage, and a failed push stays on the broker as the record of its failure.
    whole_fleet: bool = False
    #: Nobody is there to decide: no failed push is tried again, and no offline device awaited.
    unattended: bool = False


def some_names(names: list[str]) -> str:
    more = len(names) - MAX_NAMES_IN_A_NOTE
    return ", ".join(names[:MAX_NAMES_IN_A_NOTE]) + f" and {more:,} more" * (more > 0)


class Rollout:
    def __init__(
        self,
        broker: Broker,
        devices: Iterable[Device],
        options: RolloutOptions,
        view: RolloutView,
    ) -> None:
        self.deliveries = [Delivery(device) for device in devices]
        self.halted = False
        #: Stays None when there is nothing to send or follow, and in a dry run.
        self.id: str | None = None
        self.dry_run = options.dry_run
        self._options = options
        self._view = view
        self._sender = PushSender(
            broker, self.deliveries, options.files, view, leaves_failed=options.whole_fleet
        )
        self._members = self.deliveries
        self._totals = [0]
        self._tolerated = 0
        self._timeout = DEFAULT_TIMEOUT_SECONDS if options.timeout is None else options.timeout
        if options.timeout is None and not options.unattended:
            self._timeout += float(options.header.get("shadow", 0))
        self._conditions = to_typed(options.header.get("conditions", {}), Conditions, "conditions")

    @property
    def exit_status(self) -> int:
        if self.halted or self._sender.failed:
            return FAILED
        unfinished = any(d.open or d.verdict == Step.NOT_SENT for d in self.deliveries)
        return PENDING if unfinished else DONE

    def counts(self) -> dict[str, int]:
        return Counter(str(delivery.state) for delivery in self.deliveries)

    async def run(self) -> None:
        await self._sender.start(with_previous=self._options.reads_previous or self._options.undo)
        self._review()
        if self._options.dry_run:
            self._rehearse()
            return
        if self._options.whole_fleet:
            await self._clear_old_failures()
        if not self._too_many_failures() and await self._run_stages():
            await self._reach_the_offline()
        if self._too_many_failures():
            await self._halt()

    def _failures(self) -> int:
        return sum(delivery.member for delivery in self._sender.failed)

    def _too_many_failures(self) -> bool:
        return self._failures() > self._tolerated

    def _review(self) -> None:
        """Find what an earlier run did, and every mistake that shows before anything is sent."""
        noted: dict[str, list[str]] = {}
        for delivery in self.deliveries:
            for note in self._prepare(delivery, self._options.header):
                noted.setdefault(note, []).append(delivery.device.name)
            delivery.observe()
        self._choose_members()
        for delivery in self.deliveries:
            delivery.planned = None
            self._sender.update(delivery)
        for note, names in noted.items():
            self._view.note(f"{some_names(names)}: {note}")
        if self.id:
            self._view.note(f"rollout {self.id}")

    def _choose_members(self) -> None:
        options = self._options
        rollout, reached = membership.identify(self.deliveries)
        if rollout and not options.dry_run:
            self.id = str(options.header.get("rollout") or rollout)
        if options.whole_fleet:
            earlier = {*reached, *membership.standing_failures(self.deliveries)}
            for d in self.deliveries:
                d.member = bool(d in earlier or d.planned or (d.open and d.reachable))
            self._members = [delivery for delivery in self.deliveries if delivery.member]
        self._totals = stage_totals(options.stages, len(self._members))
        self._tolerated = math.floor(options.max_failures.of(len(self._members)))

    async def _clear_old_failures(self) -> None:
        """Of content that is no longer wanted, which a device might yet take after a reset."""
        right = (d for d in self.deliveries if d.verdict == PushState.ACTIVE)
        await self._sender.set_desired({d: d.device.active for d in right if failed_push(d.device)})

    def _prepare(self, delivery: Delivery, header: Content) -> list[str]:
        """Write the device's message, unless it has the content or is getting it. Returns notes."""
        options, device = self._options, delivery.device
        try:
            plan = options.goal.plan(device, options.signer)
            delivery.before = plan.active
            delivery.models = model_hashes(plan.content)
            conditions, waiting = self._conditions, waiting_push(device)
            carried = plan.built_on if plan.keeps_conditions else None
            if waiting and stays_in_shadow(waiting, plan) and "shadow" not in header:
                header = {**header, "shadow": waiting.overlay.header.shadow}
                carried = options.signer.waiting(device)
            if carried and conditions == Conditions():
                conditions = carried.overlay.header.conditions
                if conditions != Conditions():
                    header = {**header, "conditions": msgspec.to_builtins(conditions)}
            earlier = waiting or (failed_push(device) if options.unattended else None)
            shadow = header.get("shadow")
            notes = [STILL_IN_SHADOW] if shadow and "shadow" not in options.header else []
            if earlier and self._is_same(earlier, device, plan.content, conditions, shadow):
                delivery.push = SentPush(earlier)
                return notes
            if not waiting and self._has_already(delivery, plan):
                return list(plan.notes)
            return self._write(delivery, plan, header, waiting) + notes
        except EdgesightError as error:
            if isinstance(error, InputError) and len(self.deliveries) == 1:
                raise
            delivery.verdict = Step.NOT_SENT if isinstance(error, NotYet) else Step.FAILED
            delivery.remark = str(error)
            return []

    def _is_same(
        self,
        message: PushMessage,
        device: Device,
        content: Content,
        conditions: Conditions,
        shadow: float | None,
    ) -> bool:
        header = message.overlay.header
        return (
            message.overlay.content == content
            and (
                (header.conditions, header.shadow) == (conditions, shadow)
                or self._options.unattended
            )
            and header.includes(device.name)
            and self._options.version in (None, message.version)
            and self._options.signer.signed(message.payload)
        )

    def _has_already(self, delivery: Delivery, plan: PlannedOverlay) -> bool:
        options, device, signer = self._options, delivery.device, self._options.signer
        if (
            plan.content != plan.active
            or device.busy
            or plan.promotes
            or options.version not in (None, device.version)
            or not (signer.signed(device.active) if device.active else device.status is not None)
        ):
            return False
        delivery.verdict, delivery.remark = PushState.ACTIVE, "it has this already"
        undoable = options.undo and device.active
        origin = options.goal.origin(device, signer, plan.content) if undoable else None
        delivery.before = None if origin == plan.content else origin
        return True

    def _write(
        self, delivery: Delivery, plan: PlannedOverlay, header: Content, waiting: PushMessage | None
    ) -> list[str]:
        options, device, notes = self._options, delivery.device, list(plan.notes)
        if header.get("shadow") and not device.status:
            raise NotYet("a shadow waits until it has connected, as release 0.1 would skip it")
        if reason := misfit(device, plan.content, header):
            if options.dry_run or options.whole_fleet or "shadow" in header:
                raise Failure(reason)
            notes.append(f"it is likely to reject this: {reason}")
        source = device.active
        if plan.built_on:
            delivery.before, source = plan.built_on.overlay.content, plan.built_on.payload
            notes.append("this includes an earlier push that the device has not finished")
        elif waiting and not plan.promotes:
            notes.append("this replaces a push that the device has not finished")
        delivery.replaced = waiting.payload if waiting else b""
        if self.id:
            header = {**header, "rollout": self.id}
            # Only a verified document's history may be signed again.
            if delivery.before is not None:
                entry = history.entry_for(self.id, delivery.before, plan.content)
                header = history.with_history(header, [entry, *history.read(source)])
        version = options.version or options.signer.next_version(device)
        delivery.planned = options.signer.write(device, version, plan.content, header)
        return notes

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
        return [d for d in self._members if d.is_active or (d.open and d.reachable)]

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
        self._prepare(delivery, self._options.header)
        if delivery.planned:
            changes = differences(delivery.before or {}, delivery.planned.overlay.content)
            when = "" if stage else "when it is online, "
            delivery.remark = f"{when}would {', '.join(changes) or 'keep its content'}"
        self._sender.update(delivery)

    def _is_for_all(self) -> bool:
        return self._totals[-1] == len(self._members)

    async def _run_stages(self) -> bool:
        """Whether every stage passed."""
        if any(delivery.open for delivery in self.deliveries):
            await self._sender.upload_once()
        for stage, total in enumerate(self._totals, 1):
            while True:
                chosen = self._unsent(reachable=True)[: max(total - len(self._begun()), 0)]
                if chosen and len(self._totals) > 1:
                    self._view.note(
                        f"stage {stage} of {len(self._totals)}: sending to {len(chosen)}"
                    )
                await self._send(chosen, stage)
                awaited = [d for d in self.deliveries if d.open and d.reachable]
                if not (chosen or awaited):
                    break
                await self._sender.wait(awaited, self._timeout, self._too_many_failures)
                if self._too_many_failures():
                    return False
                if any(delivery.open and delivery.reachable for delivery in awaited):
                    self._view.note(
                        f"no outcome after {self._timeout:g} s; the push stays on the broker, "
                        "and the same command follows it again"
                    )
                    return False
        return True

    async def _reach_the_offline(self) -> None:
        rest = self._unsent(reachable=False) if self._is_for_all() else []
        needs_proof = len(self._totals) > 1 or self._failures()
        unproven = {delivery.models for delivery in rest} - membership.proven_models(
            self.deliveries
        )
        if unproven and needs_proof and not any(delivery.is_active for delivery in self._members):
            self.halted = True
            self._view.note("no online device has proved the push, so offline ones get none")
            return
        await self._send(rest, None)
        if self._options.timeout is not None and not self._options.unattended:
            await self._sender.wait(self.deliveries, self._timeout, self._too_many_failures)
        elif any(delivery.open for delivery in self.deliveries):
            self._view.note(
                "the push waits on the broker for devices that are not online; "
                "--timeout waits for them too"
            )

    async def _send(self, chosen: Collection[Delivery], stage: int | None) -> None:
        if not chosen:
            return
        await self._sender.upload_once()
        # Each message is written now: another operator may have pushed since the review.
        await self._sender.let_catch_up([delivery.device for delivery in chosen])
        header = {**self._spread(len(chosen) if stage else 0), **self._options.header}
        messages = {}
        for delivery in chosen:
            delivery.stage = stage
            self._prepare(delivery, header)
            if delivery.planned:
                messages[delivery] = delivery.push = SentPush(delivery.planned)
                delivery.planned = None
            self._sender.update(delivery)
        if messages:
            await self._sender.post(messages)

    def _spread(self, devices: int) -> Content:
        size = sum(map(len, self._options.files.values()))
        seconds = round((devices - 1) * size / SPREAD_BYTES_PER_SECOND, 1)
        return {"spread": min(seconds, LONGEST_DEFAULT_SPREAD_SECONDS)} if seconds > 0 else {}

    async def _halt(self) -> None:
        self.halted = True
        if len(self.deliveries) > 1:
            self._view.note(
                f"halted: {self._failures()} failed, and --max-failures allows {self._tolerated}"
            )
        unseen, reverts = {}, {}
        for delivery in self._members:
            push, device = delivery.push, delivery.device
            if push and not push.ended and not push.maybe_seen:
                push.end(Step.WITHDRAWN, None, None)
                delivery.verdict = Step.WITHDRAWN
                if device.desired == push.message.payload:
                    unseen[delivery] = delivery.replaced or delivery.rightful_envelope()
            elif delivery.open or (self._options.undo and delivery.is_active):
                delivery.undoing = delivery.is_active
                if revert := self._revert(delivery):
                    reverts[delivery] = delivery.revert = revert
            self._sender.update(delivery)
        await self._sender.set_desired(unseen)
        if reverts:
            await self._sender.post(reverts)
        await self._sender.wait([d for d in reverts if d.device.online], self._timeout)

    def _revert(self, delivery: Delivery) -> SentPush | None:
        """Only a newer push stops one that a device has taken on."""
        signer, device, push = self._options.signer, delivery.device, delivery.push
        if delivery.before is None:
            if push:
                delivery.remark = "left as it is: its earlier overlay could not be verified"
            return None
        if push and device.status and device.status.highest_version > push.message.version:
            delivery.remark = "left as it is: another push has followed"
            return None
        try:
            version = signer.next_version(device, above=push.message.version if push else 0)
            entries = history.read(push.message.payload if push else device.active)
            header = history.with_history({}, entries[1:])
            message = signer.write(device, version, delivery.before, header)
        except EdgesightError as error:
            delivery.remark = f"left as it is: {error}"
            return None
        delivery.remark = None
        return SentPush(message)
