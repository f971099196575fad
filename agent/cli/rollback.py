"""`edgesight rollback`."""

from typing import Any

import click

from agent.cli.options import mqtt_settings
from agent.cli.rollout_view import choose_view
from agent.cli.sending import make_signer, send, sending_options
from agent.fleet.change import Rollback
from agent.fleet.devices import check_names
from agent.fleet.rollout import RolloutOptions
from agent.fleet.stages import ALL
from agent.support.errors import InputError


@click.command("rollback")
@sending_options
def command(**options: Any) -> None:
    """Push each device's previous overlay under a new version.

    A second rollback returns to where the first began.
    """
    names, groups = check_names(options["devices"]), options["groups"]
    if not (names or groups):
        raise InputError("expected a DEVICE or --group, found neither")
    mqtt = mqtt_settings(options["broker"], options["config"])
    rollout_options = RolloutOptions(
        Rollback(),
        make_signer(options["key"], options["trust"]),
        # One device's failure is no reason to leave the others on a bad overlay.
        max_failures=ALL,
        dry_run=options["dry_run"],
        timeout=options["timeout"],
        reads_previous=True,
    )
    send(mqtt, names, groups, rollout_options, choose_view(options["as_json"]))
