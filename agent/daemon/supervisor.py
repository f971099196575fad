"""Ties the link, the outbox, updates and the worker into one device."""

import asyncio
import contextlib
import logging
import platform
import time
import uuid
from collections.abc import Callable

import msgspec
from msgspec import UNSET

from agent import __version__
from agent.config.loading import LocalConfig
from agent.daemon import control
from agent.daemon.board import BoardWatch
from agent.daemon.commands import Commands
from agent.daemon.extras import run_extras
from agent.daemon.outbox.outbox import Outbox
from agent.daemon.publisher import Publisher
from agent.daemon.reporting import StateReporter, lack_of_model, status_line
from agent.daemon.systemd import Notifier
from agent.daemon.worker_host import WorkerControl, WorkerHost, WorkerReport
from agent.link.client import broker_name
from agent.link.link import Link
from agent.messages import payloads
from agent.messages.payloads import Board, CameraState, ModelState, OutboxState, State
from agent.messages.topics import Topics
from agent.messages.worker import Heartbeat, Labels, Observed, Plan, TakePicture, View
from agent.support.problems import Problems
from agent.updates.tester import Tester
from agent.updates.updater import Updater

log = logging.getLogger(__name__)

TICK_SECONDS = 0.5
#: At a stop, how long pending messages get to reach the broker before they are stored.
DELIVER_SECONDS = 5.0
#: How long a restarted worker must run before its forerunner's end stops being a problem.
RECOVERED_SECONDS = 5.0


class Supervisor:
    """Make it inside a running loop. It installs no signal handlers."""

    def __init__(
        self,
        local: LocalConfig,
        *,
        count: int | None = None,
        worker: WorkerControl | None = None,
        tester: Tester | None = None,
    ) -> None:
        self.settings = local.settings
        self.config_version = 0
        self.boot = uuid.uuid4().hex
        self.started = time.monotonic()
        self.problems = Problems()
        self.labels: dict[str, list[str]] = {}
        self.tasks: dict[str, str] = {}
        self.on_change: list[Callable[[], None]] = []
        self.on_observed: list[Callable[[Observed], None]] = []
        self.notifier = Notifier()
        mqtt, device = self.settings.mqtt, self.settings.device_id
        self.topics = Topics(mqtt.prefix, device)
        self.link = Link(
            mqtt, mqtt.client_id or f"edgesight-{device}", (self.topics.status, payloads.OFFLINE)
        )
        self._local = local
        self._results_left = count
        self._worker = worker or WorkerHost()
        self._tester = tester
        self._heartbeat = Heartbeat()
        self._board = Board()
        self._restarts = 0
        self._failed_at = 0.0
        self._work_done = asyncio.Event()
        self._stop = asyncio.Event()
        self._reporter = StateReporter(self.link, self.topics.state, self.state)
        self.problems.on_change = self._reporter.changed

    async def run(self) -> None:
        async with control.serving(self.settings.state_path, self, lambda: self._updater.reset()):
            plan = self._assemble()
            async with asyncio.TaskGroup() as group:
                jobs = (
                    self._worker.run(self, plan),
                    self.link.run(),
                    self._outbox.run(),
                    self._reporter.run(),
                    self._tick(),
                    BoardWatch().run(self._take_board),
                    self._stop_when_delivered(),
                    run_extras(self, self.link),
                )
                tasks = [group.create_task(job) for job in jobs]
                updates = group.create_task(self._updater.run())
                self.notifier.ready()
                await self._stop.wait()
                updates.cancel()
                self._updater.close()
                await self._wind_down()
                for task in tasks:
                    task.cancel()
            await self.link.close()

    def stop(self) -> None:
        self._stop.set()

    async def reload(self, local: LocalConfig) -> None:
        await self._updater.reload(local)

    def _assemble(self) -> Plan:
        """Open what the state folder holds, now that it is ours."""
        settings, link = self.settings, self.link
        log.info(
            "edgesight %s: device %s, broker %s",
            *(__version__, settings.device_id, ", ".join(map(broker_name, settings.mqtt.brokers))),
        )
        link.retain(self.topics.status, payloads.ONLINE)
        link.on_connect.insert(0, self._connected)
        self._outbox = Outbox(settings.state_path, settings.outbox, link, self.problems)
        self._publisher = Publisher(self.topics, link, self._outbox, self.problems, self.started)
        self.summaries = self._publisher.summaries
        self._commands = Commands(self, link, self._worker, self._publisher, self._reporter.publish)
        self._updater = Updater(self._local, link, self, self.problems, self._tester)
        plan = self._updater.start()
        self._adopt(plan)
        return plan

    async def _wind_down(self) -> None:
        await self._worker.stop()
        self._end_presence("stopped")
        await self._outbox.close(DELIVER_SECONDS)
        await self._commands.close()
        self._reporter.publish()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(2):
                await self.link.send(self.topics.status, payloads.OFFLINE, retain=True)

    async def _stop_when_delivered(self) -> None:
        await self._work_done.wait()
        await self._worker.stop()
        while self._outbox.depth:
            await asyncio.sleep(0.01)
        self.stop()

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            self._worker.check()
            self.problems.set("broker", self.link.problem)
            self.notifier.status(status_line(self.state()))
            self.notifier.progress()

    def _take_board(self, board: Board) -> None:
        self._board = board
        self.problems.set("board", ", ".join(board.throttled or ()) or None)

    def _connected(self) -> None:
        log.info("connected to %s", broker_name(self.link.broker))
        self.problems.set("broker", self.link.problem)

    async def apply(self, plan: Plan, strict: bool) -> None:
        await self._worker.apply(plan, strict)
        self._adopt(plan)

    def _adopt(self, plan: Plan) -> None:
        self.settings, self.config_version = plan.settings, plan.config_version
        self._publisher.set_cameras(plan.settings.cameras)
        self.problems.set("no model", lack_of_model(plan.settings))
        self._changed()

    def _changed(self) -> None:
        self._reporter.changed()
        for listener in list(self.on_change):
            listener()

    async def picture(self, camera: str, view: View, max_width: int | None = None) -> bytes:
        answer = await self._worker.ask(lambda number: TakePicture(number, camera, view, max_width))
        return answer.jpeg or b""

    def congested(self) -> bool:
        return self.link.connected and not self._publisher.has_room

    def worker_said(self, report: WorkerReport) -> None:
        if isinstance(report, Observed):
            self._observed(report)
        elif isinstance(report, Heartbeat):
            self._take_heartbeat(report)
            self._updater.heartbeat(report)
            if report.cameras and time.monotonic() - self._failed_at > RECOVERED_SECONDS:
                self.problems.set("worker", None)
        elif isinstance(report, Labels):
            self.labels, self.tasks = report.by_model, report.tasks
            self._changed()
        else:
            self._work_done.set()

    def worker_failed(self, reason: str, blame_model: bool) -> None:
        self._restarts += 1
        self._failed_at = time.monotonic()
        self.problems.set("worker", reason)
        self._take_heartbeat(Heartbeat())
        self._end_presence("worker_lost")
        self._updater.worker_failed(f"the worker {reason}", blame_model)

    def _observed(self, observed: Observed) -> None:
        if observed.result and self._results_left is not None:
            if self._results_left == 0:
                observed.result = None
            else:
                self._results_left -= 1
            if self._results_left == 0:
                self._work_done.set()
        self._publisher.publish(observed)
        for listener in self.on_observed:
            listener(observed)

    def _end_presence(self, reason: str) -> None:
        for ending in self._publisher.endings(reason):
            self._observed(ending)

    def _take_heartbeat(self, heartbeat: Heartbeat) -> None:
        before, self._heartbeat = self._heartbeat, heartbeat
        self.problems.replace(before.problems, heartbeat.problems)
        if _outline(before) != _outline(heartbeat):
            self._reporter.changed()

    def state(self) -> State:
        heartbeat, problems, board = self._heartbeat, self.problems.lines(), self._board
        cameras = {
            name: msgspec.structs.replace(
                heartbeat.cameras.get(name, CameraState(state="starting")),
                model=self.settings.model_of(name),
                paused=name in self._commands.paused,
            )
            for name in self.settings.cameras
        }
        return State(
            device=self.topics.device,
            group=self.settings.device.group,
            boot=self.boot,
            time=payloads.timestamp(time.time()),
            uptime_ms=round((time.monotonic() - self.started) * 1000),
            health="degraded" if problems else "ok",
            problems=problems,
            versions={"edgesight": __version__, "python": platform.python_version()}
            | heartbeat.versions,
            config_version=self.config_version,
            cameras=cameras,
            models={
                name: heartbeat.models.get(name, ModelState(state="loading"))
                for name in self.settings.models
            },
            outbox=OutboxState(depth=self._outbox.depth, dropped=self._outbox.dropped),
            snapshots_dropped=self._publisher.snapshots_dropped,
            bytes_sent=self.link.bytes_sent,
            worker_restarts=self._restarts,
            temperature_c=UNSET if board.temperature_c is None else board.temperature_c,
            throttled=UNSET if board.throttled is None else board.throttled,
        )


def _outline(heartbeat: Heartbeat) -> object:
    """What is worth a `state` message of its own, as rates are not."""
    return (
        {name: camera.state for name, camera in heartbeat.cameras.items()},
        {name: (m.state, m.sha256, m.accelerator) for name, m in heartbeat.models.items()},
    )
