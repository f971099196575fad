"""edgesight doctor"""

import sys
from collections.abc import Iterable
from pathlib import Path

import click
import msgspec

from agent.cli.options import config_option
from agent.doctor.verdicts import Verdict
from agent.support.errors import Failure, InputError
from agent.support.terminal import printable

_COLOURS = {"ok": "green", "skipped": None, "warning": "yellow", "failed": "red"}


@click.command("doctor")
@config_option
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each check.")
def command(config: Path, as_json: bool) -> None:
    """Diagnose this device, and say how to mend each fault.

    It is safe beside a running daemon, which is asked about its cameras and TPU.
    """
    from agent.doctor.checks import CONFIG, examine

    if failures := show_verdicts(examine(config), as_json):
        sys.exit(InputError.exit_status if CONFIG in failures else Failure.exit_status)


def show_verdicts(verdicts: Iterable[Verdict], as_json: bool) -> list[str]:
    """Gives the checks that failed."""
    failures = []
    for verdict in verdicts:
        if verdict.level == "failed":
            failures.append(printable(verdict.check))
        if as_json:
            click.echo(msgspec.json.encode(verdict).decode())
            continue
        level = click.style(f"{verdict.level:<8}", fg=_COLOURS[verdict.level])
        click.echo(f"{level} {printable(verdict.check):<14} {printable(verdict.detail)}")
        if verdict.remedy:
            click.echo(f"{'':<23} remedy: {printable(verdict.remedy)}")
    if not as_json:
        click.echo(f"\nFailed: {', '.join(failures)}" if failures else "\nNo check failed.")
    return failures
