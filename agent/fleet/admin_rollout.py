"""Sends admin documents stage by stage, follows the answers, and halts when too many fail."""

import asyncio
import contextlib
import math
import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import msgspec

from agent.fleet.broker import Broker, not_kept
from agent.fleet.chunks import Stalls, upload
from agent.fleet.delivery import Delivery, Step
from agent.fleet.devices import STATUS, Device, look_up
from agent.fleet.rollout import DEFAULT_TIMEOUT_SECONDS, DONE, FAILED, PENDING
from agent.fleet.sender import POLL_SECONDS, POLLS_A_SECOND, REFRESH_SECONDS, RolloutView
from agent.fleet.silence import find_silent
from agent.fleet.stages import ALL, NONE, Amount, stage_totals
from agent.messages.admin import ADMIN_STATUS, AdminStatus, Document, Kind
from agent.messages.updates import Code, PushState, Standing
from agent.support.errors import EdgesightError, Failure, InputError
from agent.updates.admin.documents import admit, id_of
from agent.updates.envelope import MAX_ENVELOPE_BYTES, wrap
from agent.updates.signature import PublicKey, SecretKey, sign

#: Versions follow the clock. One that is far ahead of it may be forged, to use up the numbers.
MAX_SECONDS_AHEAD = 366 * 86_400
NO_ADMIN = (
    f"it has published no {ADMIN_STATUS}: it needs updates.admin_keys in its config, a release "
    "that has this command, and a broker that lets it use admin/#"
)


@dataclass(slots=True, eq=False)
class AdminDelivery(Delivery):
    status: AdminStatus | None = None
    #: What the kind's topic held when it was last read.
    retained: bytes = b""
    #: The envelope that this run follows, and where it stands.
    payload: bytes = b""
    standing: Standing | None = None

    @property
    def open(self) -> bool:
        standing = self.standing
        return bool(standing and (standing.state == Step.PENDING or not standing.ended))

    @property
    def state(self) -> str:
        return self.verdict or (self.standing.state if self.standing else Step.NOT_SENT)

    @property
    def failed(self) -> bool:
        return not self.open and self.state not in (PushState.ACTIVE, Step.NOT_SENT, Step.PLANNED)

    def record(self) -> dict[str, Any]:
        standing = self.standing
        reason = (standing.reason if standing else None) or self.remark
        downloading = self.status and self.state == PushState.DOWNLOADING
        return {
            "device": self.device.name,
            "stage": self.stage,
            "state": str(self.state),
            "id": standing.id if standing else None,
            "version": standing.version if standing else None,
            "code": standing.code if standing else None,
            "reason": reason or ("offline" if self.open and not self.device.online else None),
            "progress": self.status.progress if self.status and downloading else None,
            "comparison": {},
        }


class AdminSigner:
    def __init__(self, key: SecretKey, also_trusted: Iterable[PublicKey] = ()) -> None:
        self.key = key
        self._trusted = [key.public, *also_trusted]

    def read(self, payload: bytes, kind: Kind, device: str) -> Document:
        """Raises Failure unless it is safe to sign again."""
        return admit(payload, kind, device, self._trusted)

    def write(self, document: Document) -> bytes:
        text = msgspec.json.encode(document)
        return wrap(text.decode(), sign(text, self.key, "edgesight admin"))


class AdminChange(Protocol):
    kind: Kind

    def write(self, delivery: AdminDelivery, version: int) -> Document | None:
        """None if the device has it already. Raises Failure or InputError."""

    def files(self, deliveries: Collection[AdminDelivery]) -> Mapping[str, bytes]:
        """What these devices need through the broker, by hash."""


@dataclass(frozen=True)
class AdminOptions:
    stages: tuple[Amount, ...] = (ALL,)
    max_failures: Amount = NONE
    dry_run: bool = False
    #: Seconds for each stage. Offline devices are waited for only when it is given.
    timeout: float | None = None
    version: int | None = None


class AdminRollout:
    def __init__(
        self,
        broker: Broker,
        devices: Iterable[Device],
        change: AdminChange,
        signer: AdminSigner,
        options: AdminOptions,
        view: RolloutView,
    ) -> None:
        self.deliveries = [AdminDelivery(device) for device in devices]
        self._broker = broker
        self._change = change
        self._kind = change.kind
        self._signer = signer
        self._options = options
        self._view = view
        self._tolerated = math.floor(options.max_failures.of(len(self.deliveries)))
        self._timeout = DEFAULT_TIMEOUT_SECONDS if options.timeout is None else options.timeout

    @property
    def exit_status(self) -> int:
        if any(delivery.failed for delivery in self.deliveries):
            return FAILED
        return PENDING if any(delivery.open for delivery in self.deliveries) else DONE

    async def run(self) -> None:
        await self._read(self.deliveries)
        await find_silent(self._broker, [delivery.device for delivery in self.deliveries])
        await self._read_retained(self.deliveries)
        for delivery in self.deliveries:
            self._write(delivery)
        unsent = sorted(
            (delivery for delivery in self.deliveries if not delivery.verdict),
            key=lambda d: (d.device.health != "ok", d.device.name),
        )
        if self._kind is Kind.KEYS:
            # No device's revocation waits for another's answer.
            await self._run_stage(unsent, 1)
            return
        online = [delivery for delivery in unsent if delivery.device.online]
        offline = [delivery for delivery in unsent if not delivery.device.online]
        totals = stage_totals(self._options.stages, len(self.deliveries))
        for stage, total in enumerate(totals, 1):
            # One that failed leaves its place to another.
            while chosen := online[: max(total - self._reached(), 0)]:
                del online[: len(chosen)]
                if len(totals) > 1:
                    self._view.note(f"stage {stage} of {len(totals)}: {len(chosen)} to go")
                if not await self._run_stage(chosen, stage):
                    return
        if totals[-1] < len(self.deliveries) or not offline:
            return
        if len(totals) > 1 and not self._reached():
            self._view.note("no online device has proved it, so offline ones get nothing")
            for delivery in offline:
                self._give_verdict(delivery, Step.FAILED, "offline")
        else:
            await self._run_stage(offline, None)

    def _reached(self) -> int:
        return sum(d.state in (PushState.ACTIVE, Step.PLANNED) for d in self.deliveries)

    def _must_halt(self) -> bool:
        failures = sum(delivery.failed for delivery in self.deliveries)
        if failures > self._tolerated and len(self.deliveries) > 1:
            self._view.note(
                f"halted: {failures} failed, and --max-failures allows {self._tolerated}"
            )
        return failures > self._tolerated

    async def _run_stage(self, chosen: list[AdminDelivery], stage: int | None) -> bool:
        """Whether the next stage may follow."""
        if self._must_halt():
            return False
        for delivery in chosen:
            delivery.stage = stage if delivery.device.online else None
            if self._options.dry_run:
                self._give_verdict(delivery, Step.PLANNED, delivery.remark)
        if self._options.dry_run:
            return True
        await self._upload(chosen)
        await self._read(chosen)
        await self._read_retained(chosen)
        for delivery in chosen:
            # Written now: another admin may have sent something since the first reading.
            if payload := self._write(delivery):
                version = self._signer.read(payload, self._kind, delivery.device.name).version
                delivery.payload = payload
                delivery.standing = Standing(id=id_of(payload), version=version, state=Step.PENDING)
                self._view.changed(delivery)
        await self._post([delivery for delivery in chosen if delivery.open])
        await self._wait([d for d in chosen if d.stage or self._options.timeout is not None])
        if any(delivery.open for delivery in chosen):
            self._view.note("it stays on the broker, and the same command follows it again")
            return False
        return True

    def _give_verdict(self, delivery: AdminDelivery, verdict: str, remark: str | None) -> None:
        delivery.verdict, delivery.remark = verdict, remark
        self._view.changed(delivery)

    def _write(self, delivery: AdminDelivery) -> bytes | None:
        try:
            document = self._change.write(delivery, self._next_version(delivery))
            if document is None:
                self._give_verdict(delivery, PushState.ACTIVE, "it has this already")
                return None
            waiting = waiting_document(delivery, self._kind, self._signer)
            if waiting and msgspec.structs.replace(document, version=waiting.version) == waiting:
                return delivery.retained
            return self._signer.write(document)
        except EdgesightError as error:
            if isinstance(error, InputError) and len(self.deliveries) == 1:
                raise
            self._give_verdict(delivery, Step.FAILED, str(error))
            return None

    def _next_version(self, delivery: AdminDelivery) -> int:
        if self._options.version:
            return self._options.version
        latest = delivery.status.latest.get(self._kind) if delivery.status else None
        waiting = waiting_document(delivery, self._kind, self._signer)
        known = max(latest.version if latest else 0, waiting.version if waiting else 0)
        now = time.time()
        if known > now + MAX_SECONDS_AHEAD:
            raise Failure(
                f"the broker says its {self._kind} version is {known}, far ahead of this "
                "machine's clock; if that is true, give the next with --version"
            )
        return max(known + 1, int(now))

    async def _read(self, deliveries: Collection[AdminDelivery]) -> None:
        await look_up(self._broker, [delivery.device for delivery in deliveries], STATUS)
        await read_statuses(self._broker, deliveries)
        for delivery in deliveries:
            if delivery.status and (sent := delivery.standing):
                answer = delivery.status.answer(self._kind, sent.id, sent.version)
                delivery.standing = answer or sent
                self._view.changed(delivery)

    async def _read_retained(self, deliveries: Collection[AdminDelivery]) -> None:
        for delivery, payload in (
            await _read_topic(self._broker, deliveries, self._kind.topic)
        ).items():
            delivery.retained = payload

    def _topic(self, delivery: AdminDelivery) -> str:
        return self._broker.topics(delivery.device.name).below(self._kind.topic)

    async def _post(self, deliveries: Collection[AdminDelivery]) -> None:
        before = {delivery: delivery.retained for delivery in deliveries}
        interruptions = self._broker.interruptions
        await self._broker.retain((self._topic(d), d.payload) for d in deliveries)
        await self._read_retained(deliveries)
        for delivery in deliveries:
            dropped = delivery.payload != delivery.retained == before[delivery]
            if dropped and interruptions == self._broker.interruptions:
                delivery.standing = None
                self._give_verdict(delivery, Step.FAILED, str(not_kept(self._topic(delivery))))

    async def _upload(
        self, deliveries: Collection[AdminDelivery], *, everything: bool = False
    ) -> None:
        files = self._change.files(deliveries)
        if sent := await upload(self._broker, files, self._view.uploading, everything=everything):
            self._view.note(f"uploaded {sent:,} bytes")

    async def _wait(self, deliveries: Collection[AdminDelivery]) -> None:
        deadline, next_repair, stalls = time.monotonic() + self._timeout, 0.0, Stalls()
        interruptions = self._broker.interruptions
        while (awaited := [d for d in deliveries if d.open]) and time.monotonic() < deadline:
            await asyncio.sleep(max(POLL_SECONDS, 2 * len(awaited) / POLLS_A_SECOND))
            await self._read(awaited)
            if interruptions != self._broker.interruptions:
                # A broker that restarts may come back with nothing.
                interruptions = self._broker.interruptions
                await self._read_retained(awaited)
                await self._post([d for d in awaited if d.open and not d.retained])
            lost = (Code.MISSING_CHUNK, Code.HASH_MISMATCH)
            lacking = {
                d: d.standing.reason for d in awaited if d.standing and d.standing.code in lost
            }
            if lacking and time.monotonic() > next_repair:
                await self._upload(lacking, everything=stalls.need_every_chunk(lacking.items()))
                next_repair = time.monotonic() + 4 * REFRESH_SECONDS


async def _read_topic(
    broker: Broker, deliveries: Collection[AdminDelivery], rest: str
) -> dict[AdminDelivery, bytes]:
    topics = {broker.topics(d.device.name).below(rest): d for d in deliveries}
    found = await broker.read(topics, lambda payload: payload[: 2 * MAX_ENVELOPE_BYTES])
    return {delivery: found.get(topic, b"") for topic, delivery in topics.items()}


async def read_statuses(broker: Broker, deliveries: Collection[AdminDelivery]) -> None:
    for delivery, payload in (await _read_topic(broker, deliveries, ADMIN_STATUS)).items():
        with contextlib.suppress(ValueError, msgspec.DecodeError, RecursionError):
            delivery.status = msgspec.json.decode(payload, type=AdminStatus)


def is_waiting(delivery: AdminDelivery, kind: Kind) -> bool:
    """Whether the kind's topic holds something that the device has given no last word on."""
    if not delivery.retained:
        return False
    status, document_id = delivery.status, id_of(delivery.retained)
    latest = status.latest.get(kind) if status else None
    refusal = status.refused.get(kind) if status else None
    if latest and latest.id == document_id:
        return not latest.ended
    return not (refusal and refusal.id == document_id)


def waiting_document(delivery: AdminDelivery, kind: Kind, signer: AdminSigner) -> Document | None:
    """That document, if a key that the signer trusts has signed it."""
    with contextlib.suppress(Failure):
        if is_waiting(delivery, kind):
            document = signer.read(delivery.retained, kind, delivery.device.name)
            answer = delivery.status and delivery.status.answer(
                kind, id_of(delivery.retained), document.version
            )
            return None if answer and answer.ended else document
    return None
