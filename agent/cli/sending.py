"""What `push`, `apply` and `rollback` share: their options, and running the rollout."""

import asyncio
import signal
import sys
import threading
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterable
from pathlib import Path
from typing import Any, NoReturn, Protocol, TypeVar

import click

from agent.cli.options import FILE, F, Number, broker_options, mqtt_settings
from agent.cli.passwords import ask_password
from agent.cli.rollout_view import Lines, choose_view
from agent.config.mqtt import MqttSettings
from agent.config.overlay import MAX_SPREAD_SECONDS
from agent.fleet.broker import Broker, open_broker
from agent.fleet.change import Goal
from agent.fleet.devices import Device, check_names, select
from agent.fleet.keys import read_secret_key
from agent.fleet.rollout import DONE, FAILED, PENDING, Rollout, RolloutOptions
from agent.fleet.shadow import parse_duration
from agent.fleet.signer import Signer
from agent.fleet.stages import ALL, parse_amount, parse_stages
from agent.support.errors import InputError
from agent.updates.signature import read_public_key

OUTCOMES = {DONE: "done", FAILED: "failed", PENDING: "pending"}

Choose = Callable[[Broker], Awaitable[tuple[list[Device], RolloutOptions]]]


class _Runnable(Protocol):
    @property
    def exit_status(self) -> int: ...

    async def run(self) -> None: ...


R = TypeVar("R", bound=_Runnable)


def sending_options(function: F) -> F:
    return device_options(signing_options(function))


def device_options(function: F) -> F:
    for option in (
        click.option(
            "--group", "groups", multiple=True, metavar="NAME", help="Every device in this group."
        ),
        click.argument("devices", nargs=-1, metavar="[DEVICE]..."),
    ):
        function = option(function)
    return function


def read_device_options(options: dict[str, Any]) -> tuple[list[str], Collection[str]]:
    names, groups = check_names(options["devices"]), options["groups"]
    if not (names or groups):
        raise InputError("expected a DEVICE or --group, found neither")
    return names, groups


def waiting_options(function: F) -> F:
    for option in (
        broker_options,
        click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line."),
        click.option("--dry-run", is_flag=True, help="Show who would get what, and send nothing."),
        click.option(
            "--timeout",
            type=Number(min=0),
            metavar="SECONDS",
            help="How long to wait for each stage, and for offline devices.  "
            "[default: 900, and no wait for offline devices]",
        ),
    ):
        function = option(function)
    return function


def signing_options(function: F) -> F:
    for option in (
        waiting_options,
        click.option(
            "--trust",
            type=FILE,
            multiple=True,
            metavar="PUB",
            help="Also build on overlays signed by this public key.",
        ),
        click.option(
            "--key",
            type=FILE,
            envvar="EDGESIGHT_KEY",
            metavar="FILE",
            help="The secret key. Without it, the push is unsigned.",
        ),
    ):
        function = option(function)
    return function


def halting_options(function: F) -> F:
    failures = click.option(
        "--max-failures", default="0", metavar="N", help="Halt past this many, or this share (2%)."
    )
    stages = click.option(
        "--stages", default="100%", metavar="LIST", help="Totals, such as 1,10%,100%."
    )
    return stages(failures(function))


def stage_options(function: F) -> F:
    """For `read_stage_options`, `header_options` and `picture_reader`."""
    for option in (
        click.option(
            "--spread",
            type=Number(0, MAX_SPREAD_SECONDS),
            metavar="SECONDS",
            help="Devices start their downloads at random within this time.  "
            "[default: by stage size]",
        ),
        click.option(
            "--shadow",
            metavar="DURATION",
            callback=lambda _, __, text: None if text is None else parse_duration(text),
            help="First run the new model beside the old for this long, such as 12h, "
            "and publish nothing of it.",
        ),
        click.option(
            "--max-slowdown",
            type=Number(min=0, min_open=True),
            metavar="RATIO",
            help="The new model's time over the old one's: 1.5 allows half as long again.",
        ),
        click.option(
            "--min-agreement",
            type=Number(0, 1),
            metavar="SHARE",
            help="The least share of frames on which the old and new model must agree.",
        ),
        click.option(
            "--undo", is_flag=True, help="After a halt, roll back the devices that changed."
        ),
        halting_options,
        click.option(
            "--no-check", is_flag=True, help="Do not try the model on this machine first."
        ),
    ):
        function = option(function)
    return function


def read_stage_options(options: dict[str, Any]) -> dict[str, Any]:
    """As keywords for RolloutOptions."""
    return {
        "stages": parse_stages(options["stages"]),
        "max_failures": parse_amount(options["max_failures"], "--max-failures"),
        **{name: options[name] for name in ("undo", "dry_run", "timeout")},
    }


def header_options(options: dict[str, Any]) -> dict[str, Any]:
    def given(*names: str) -> dict[str, Any]:
        return {name: options[name] for name in names if options[name] is not None}

    conditions = given("min_agreement", "max_slowdown")
    return given("spread", "shadow") | ({"conditions": conditions} if conditions else {})


def picture_reader(options: dict[str, Any]) -> Callable[[Path], Any] | None:
    def read(path: Path) -> Any:
        from agent.video.sources.pictures import read_picture

        return read_picture(path)

    return None if options["no_check"] else read


def make_signer(key: Path | None, trust: Iterable[Path]) -> Signer:
    trusted = [read_public_key(path) for path in trust]
    if trusted and not key:
        raise InputError("--trust: expected --key beside it, found none")
    return Signer(read_secret_key(key, ask_password) if key else None, trusted)


def send(
    mqtt: MqttSettings,
    names: Collection[str],
    groups: Collection[str],
    rollout_options: RolloutOptions,
    view: Lines,
    check: Callable[[Device], None] = lambda _: None,
) -> NoReturn:
    async def choose(broker: Broker) -> tuple[list[Device], RolloutOptions]:
        devices = await select(broker, names, groups)
        for device in devices:
            check(device)
        return devices, rollout_options

    sys.exit(roll_out(mqtt, choose, view)[0])


def send_to_each(goal: Goal, options: dict[str, Any]) -> NoReturn:
    """With `sending_options` alone. One device's failure does not hold up the others."""
    names, groups = read_device_options(options)
    mqtt = mqtt_settings(options["broker"], options["config"])
    rollout_options = RolloutOptions(
        goal,
        make_signer(options["key"], options["trust"]),
        max_failures=ALL,
        dry_run=options["dry_run"],
        timeout=options["timeout"],
    )
    send(mqtt, names, groups, rollout_options, choose_view(options["as_json"]))


def run_until_signal(work: Coroutine[Any, Any, None]) -> bool:
    """Returns whether SIGINT or SIGTERM cut it short.

    A script's background job inherits SIGINT as ignored, and Python then sets no handler.
    """

    async def run() -> bool:
        task = asyncio.create_task(work)
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()
        return task.cancelled()

    return asyncio.run(run())


def run_rollout(
    mqtt: MqttSettings, make: Callable[[Broker], Awaitable[R]], view: Lines
) -> tuple[int, R]:
    """Run a rollout of either kind, until it ends or a signal comes. Gives its exit status."""
    rollout: R | None = None

    async def run() -> None:
        nonlocal rollout
        async with open_broker(mqtt) as broker:
            rollout = await make(broker)
            await rollout.run()

    try:
        interrupted = run_until_signal(run())
    finally:
        view.close()
    if rollout is None:
        raise click.Abort
    status = rollout.exit_status
    if interrupted:
        view.note("interrupted: what was sent stays on the broker")
        status = status or PENDING
    return status, rollout


def roll_out(mqtt: MqttSettings, choose: Choose, view: Lines) -> tuple[int, Rollout]:
    """Run a rollout and report on it. Returns the exit status too."""

    async def make(broker: Broker) -> Rollout:
        return Rollout(broker, *await choose(broker), view)

    status, rollout = run_rollout(mqtt, make, view)
    report(rollout, status, view)
    return status, rollout


def report(rollout: Rollout, status: int, view: Lines) -> None:
    outcome = "dry_run" if rollout.dry_run else OUTCOMES[status]
    view.finish([delivery.record() for delivery in rollout.deliveries], outcome, rollout.id)
