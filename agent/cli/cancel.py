"""`edgesight cancel`."""

from typing import Any

import click

from agent.cli.sending import send_to_each, sending_options
from agent.fleet.change import Change


@click.command("cancel")
@sending_options
def command(**options: Any) -> None:
    """Call off a shadow or any unfinished push.

    The overlay in force stays.
    """
    send_to_each(Change(cancel=True), options)
