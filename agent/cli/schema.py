"""edgesight schema"""

import json

import click

from agent.messages.schemas import NAMES, json_schema


@click.command("schema")
@click.argument("name", type=click.Choice(NAMES, case_sensitive=False))
def command(name: str) -> None:
    """Print the JSON Schema of the config, or of a message."""
    click.echo(json.dumps(json_schema(name), indent=2))
