"""What `push` and `rollback` share: their options, and running the rollout."""

import asyncio
import sys
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import NoReturn

import click

from agent.cli.options import FILE, F, Number, broker_options
from agent.cli.passwords import ask_password
from agent.cli.rollout_view import Lines
from agent.config.mqtt import MqttSettings
from agent.fleet.broker import open_broker
from agent.fleet.devices import Device, select
from agent.fleet.keys import read_secret_key
from agent.fleet.rollout import DONE, FAILED, PENDING, Rollout, RolloutOptions
from agent.fleet.signer import Signer
from agent.support.errors import InputError
from agent.updates.signature import read_public_key

_OUTCOMES = {DONE: "done", FAILED: "failed", PENDING: "pending"}


def sending_options(function: F) -> F:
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
        click.option(
            "--group", "groups", multiple=True, metavar="NAME", help="Every device in this group."
        ),
        click.argument("devices", nargs=-1, metavar="[DEVICE]..."),
    ):
        function = option(function)
    return function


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
    rollout: Rollout | None = None

    async def run() -> None:
        nonlocal rollout
        async with open_broker(mqtt) as broker:
            devices = await select(broker, names, groups)
            for device in devices:
                check(device)
            rollout = Rollout(broker, devices, rollout_options, view)
            await rollout.run()

    interrupted = False
    try:
        asyncio.run(run())
    except KeyboardInterrupt:
        if rollout is None:
            raise
        interrupted = True
    finally:
        view.close()
    assert rollout
    status = rollout.exit_status
    if interrupted:
        view.note("interrupted: what was sent stays on the broker")
        status = status or PENDING
    outcome = "dry_run" if rollout_options.dry_run else _OUTCOMES[status]
    view.finish([delivery.record() for delivery in rollout.deliveries], outcome)
    sys.exit(status)
