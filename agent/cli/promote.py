"""`edgesight promote`."""

from typing import Any

import click

from agent.cli.sending import send_to_each, sending_options
from agent.fleet.shadow import Promote


@click.command("promote")
@sending_options
def command(**options: Any) -> None:
    """Put a model in shadow into force now.

    Its conditions are not judged. It still has its probation.
    """
    send_to_each(Promote(), options)
