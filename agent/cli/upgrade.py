"""`edgesight upgrade`."""

from typing import Any

import click

from agent.cli.admin_sending import admin_options, send_admin, within_option
from agent.cli.options import FILE
from agent.cli.sending import halting_options
from agent.fleet.admin_changes import UpgradeChange


@click.command("upgrade")
@click.option(
    "--wheel",
    "wheels",
    type=FILE,
    multiple=True,
    required=True,
    metavar="FILE",
    help="edgesight's wheel. Repeat it for dependencies, or name a folder of wheels.",
)
@click.option("--allow-older", is_flag=True, help="Also where a later release runs.")
@within_option(300)
@halting_options
@admin_options
def command(**options: Any) -> None:
    """Install another release on devices, with an admin key.

    A device whose new release does not start, connect and give results returns to the old one.

    Exit status: 0 done, 1 failed or refused, 2 bad input, 3 still pending.
    """
    change = UpgradeChange(options["wheels"], options["allow_older"], options["within"])
    send_admin(options, lambda *_: change)
