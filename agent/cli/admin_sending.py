"""What `configure`, `keys rotate` and `upgrade` share: their options, and running the rollout."""

import sys
from collections.abc import Callable
from typing import Any, NoReturn

import click

from agent.cli.options import FILE, F, Number, mqtt_settings
from agent.cli.passwords import ask_password
from agent.cli.rollout_view import Lines, choose_view
from agent.cli.sending import (
    OUTCOMES,
    device_options,
    read_device_options,
    run_rollout,
    waiting_options,
)
from agent.config.overlay import MAX_VERSION
from agent.fleet.admin_rollout import AdminChange, AdminOptions, AdminRollout, AdminSigner
from agent.fleet.broker import Broker
from agent.fleet.devices import select
from agent.fleet.keys import read_secret_key
from agent.fleet.stages import parse_amount, parse_stages
from agent.messages.admin import MAX_WITHIN_SECONDS
from agent.support.errors import InputError
from agent.updates.signature import read_public_key


def within_option(default: float) -> Callable[[F], F]:
    return click.option(
        "--within",
        type=Number(1, MAX_WITHIN_SECONDS),
        default=default,
        metavar="SECONDS",
        help=f"How long a device has to be working, or go back.  [default: {default:g}]",
    )


def admin_options(function: F) -> F:
    for option in (
        waiting_options,
        click.option(
            "--version",
            type=click.IntRange(1, MAX_VERSION),
            metavar="N",
            help="The document's version.  [default: this machine's time, in seconds]",
        ),
        click.option(
            "--trust",
            type=FILE,
            multiple=True,
            metavar="PUB",
            help="Also build on what this other admin key signed.",
        ),
        click.option(
            "--key",
            type=FILE,
            envvar="EDGESIGHT_ADMIN_KEY",
            metavar="FILE",
            help="The secret key of one of the devices' updates.admin_keys.",
        ),
        device_options,
    ):
        function = option(function)
    return function


def send_admin(
    options: dict[str, Any], make_change: Callable[[AdminSigner, Lines], AdminChange]
) -> NoReturn:
    """Without `stages` and `max_failures` among the options, every device gets it at once."""
    names, groups = read_device_options(options)
    if not options["key"]:
        raise InputError("--key: expected an admin's secret key, found none")
    rollout_options = AdminOptions(
        parse_stages(options.get("stages", "100%")),
        parse_amount(options.get("max_failures", "100%"), "--max-failures"),
        *(options["dry_run"], options["timeout"], options["version"]),
    )
    mqtt = mqtt_settings(options["broker"], options["config"])
    trusted = [read_public_key(path) for path in options["trust"]]
    signer = AdminSigner(read_secret_key(options["key"], ask_password), trusted)
    view = choose_view(options["as_json"])
    change = make_change(signer, view)

    async def make(broker: Broker) -> AdminRollout:
        devices = await select(broker, names, groups)
        return AdminRollout(broker, devices, change, signer, rollout_options, view)

    status, rollout = run_rollout(mqtt, make, view)
    outcome = "dry_run" if options["dry_run"] else OUTCOMES[status]
    view.finish([delivery.record() for delivery in rollout.deliveries], outcome)
    sys.exit(status)
