"""`edgesight rollback`."""

import dataclasses
import functools
import sys
from typing import Any

import click

from agent.cli.options import mqtt_settings
from agent.cli.rollout_view import choose_view
from agent.cli.sending import make_signer, roll_out, sending_options
from agent.fleet.broker import Broker
from agent.fleet.change import Rollback, UndoRollout
from agent.fleet.devices import (
    CONFIG_ACTIVE,
    CONFIG_PREVIOUS,
    CONFIG_SET,
    CONFIG_STATUS,
    STATE,
    STATUS,
    Device,
    check_names,
    look_up,
    select,
    survey,
)
from agent.fleet.rollout import RolloutOptions
from agent.fleet.stages import ALL
from agent.support.errors import Failure, InputError

_OVERLAYS = (CONFIG_STATUS, CONFIG_SET, CONFIG_ACTIVE, CONFIG_PREVIOUS)


@click.command("rollback")
@click.option("--rollout", metavar="ID", help="Undo this rollout alone, where it changed anything.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask first on a terminal.")
@sending_options
def command(**options: Any) -> None:
    """Push each device's previous overlay again, or undo a rollout.

    Without --rollout, a second rollback returns to where the first began.
    """
    names, groups = check_names(options["devices"]), options["groups"]
    undo = UndoRollout(options["rollout"].strip()) if options["rollout"] else None
    if not (names or groups or undo):
        raise InputError("expected a DEVICE, --group or --rollout, found none")
    mqtt = mqtt_settings(options["broker"], options["config"])
    rollout_options = RolloutOptions(
        undo or Rollback(),
        make_signer(options["key"], options["trust"]),
        # One device's failure is no reason to leave the others on a bad overlay.
        max_failures=ALL,
        timeout=options["timeout"],
        reads_previous=True,
    )

    async def choose(broker: Broker, dry_run: bool) -> tuple[list[Device], RolloutOptions]:
        devices = await select(broker, names, groups)
        if undo:
            devices = await _reached_by(undo, broker, devices)
        return devices, dataclasses.replace(rollout_options, dry_run=dry_run)

    if _on_a_terminal() and not (options["yes"] or options["dry_run"] or options["as_json"]):
        rehearse = functools.partial(choose, dry_run=True)
        status, rehearsal = roll_out(mqtt, rehearse, choose_view(False))
        if not (planned := [d.device.name for d in rehearsal.deliveries if d.planned]):
            if not any(delivery.open for delivery in rehearsal.deliveries):
                sys.exit(status)
        else:
            click.confirm(f"Roll back {len(planned)} device{'s' * bool(planned[1:])}?", abort=True)
    carry_out = functools.partial(choose, dry_run=options["dry_run"])
    sys.exit(roll_out(mqtt, carry_out, choose_view(options["as_json"]))[0])


def _on_a_terminal() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


async def _reached_by(undo: UndoRollout, broker: Broker, among: list[Device]) -> list[Device]:
    for kind in _OVERLAYS if among else ():
        await look_up(broker, among, kind)
    devices = among or await survey(broker, (STATUS, STATE, *_OVERLAYS))
    if reached := list(filter(undo.reached, devices)):
        return reached
    hint = "" if devices else "; if the broker gives wildcards no retained messages, name them"
    raise Failure(f"no device has rollout {undo.rollout[:80]} among its latest{hint}")
