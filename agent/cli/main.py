"""The `edgesight` command. Each subcommand is imported only when it runs."""

import importlib
import os
import sys
from typing import Any

import click

from agent import __version__
from agent.support.errors import EdgesightError, nearest, one_line
from agent.support.logs import start_logging
from agent.support.redact import redact
from agent.support.terminal import printable

COMMANDS = (
    *("demo", "infer", "inspect", "run", "check", "watch", "bench"),
    *("doctor", "service", "keygen", "push", "promote", "cancel", "rollback", "diff", "apply"),
    *("fleet", "configure", "keys", "upgrade", "reset", "capture", "teach"),
    *("eval", "schema", "events", "remote", "enrol"),
)


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"agent.cli.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            _keep_near_suggestion(error)
            # It quotes a misplaced argument, which may be an address with its password.
            if (message := redact(error.format_message())) != error.format_message():
                raise click.UsageError(message, error.ctx) from None
            raise

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        # click suggests only among the commands that are loaded already.
        if args[0] not in COMMANDS and (near := nearest(args[0], COMMANDS)):
            ctx.fail(f"No such command {args[0]!r}. Did you mean {near!r}?")
        return super().resolve_command(ctx, args)


def _keep_near_suggestion(error: click.UsageError) -> None:
    """click's own suggestions, of options and subcommands, include far names."""
    if offered := getattr(error, "possibilities", None):
        typed: str = getattr(error, "option_name", "") or getattr(error, "command_name", "")
        by_word = {name.lstrip("-"): name for name in offered}
        near = nearest(typed.lstrip("-"), by_word)
        vars(error)["possibilities"] = near and [by_word[near]]


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="edgesight")
@click.pass_context
def edgesight(context: click.Context) -> None:
    """Camera to MQTT through any vision TFLite model."""
    start_logging(timestamps=context.invoked_subcommand == "run")


def main() -> None:
    # Bad pictures and streams are reported in our own words; FFmpeg's would quote passwords.
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    # Our matrices are small: OpenBLAS's threads would only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        edgesight(prog_name="edgesight")
    except (EdgesightError, OSError) as error:
        click.echo(f"error: {printable(redact(one_line(error, 2000)))}", err=True)
        sys.exit(getattr(error, "exit_status", 1))
