"""`edgesight keys rotate`."""

import re
from pathlib import Path
from typing import Any

import click

from agent.cli.admin_sending import admin_options, send_admin
from agent.cli.options import FILE
from agent.fleet.admin_changes import KeysChange
from agent.support.errors import InputError
from agent.updates.signature import read_public_key

_KEY_ID = re.compile(r"[0-9A-Fa-f]{16}")


@click.group("keys")
def command() -> None:
    """Change the keys that devices trust."""


@command.command()
@click.option("--add", type=FILE, multiple=True, metavar="PUB", help="A public key to trust.")
@click.option(
    "--revoke",
    multiple=True,
    metavar="PUB",
    help="A public key never to trust again: its file, or the id that `fleet` shows.",
)
@admin_options
def rotate(**options: Any) -> None:
    """Add and revoke trusted keys, signed by an admin key.

    Offline devices follow when they return. What a revoked key pushed stays in force until you
    push with --replace, or with --trust and that key.

    Exit status: 0 done, 1 failed or refused, 2 bad input, 3 still pending.
    """
    add = [read_public_key(path) for path in options["add"]]
    revoke = [_key_id(text) for text in options["revoke"]]
    if not (add or revoke):
        raise InputError("expected --add or --revoke, found neither")
    if both := [key.name for key in add if key.name in revoke]:
        raise InputError(f"expected a key to be added or revoked, found {both[0]} under both")
    send_admin(options, lambda signer, _: KeysChange(signer, add, revoke))


def _key_id(text: str) -> str:
    if _KEY_ID.fullmatch(text.strip()) and not Path(text).exists():
        return text.strip().upper()
    return read_public_key(Path(text)).name
