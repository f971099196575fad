"""edgesight enrol"""

from pathlib import Path

import click

from agent.cli.options import FILE, join_brokers
from agent.config.loading import parse_assignments
from agent.service.enrolment import SharedSetup, enrol
from agent.support.terminal import printable


@click.command("enrol")
@click.argument("devices", type=FILE)
@click.option("-o", "--output", type=FILE, required=True, metavar="DIR", help="Where to write.")
@click.option(
    "--broker",
    multiple=True,
    callback=join_brokers,
    metavar="URL",
    help="The broker, as the devices reach it. Several are tried in turn.",
)
@click.option("--key", type=FILE, metavar="FILE", help="A public key that may push.")
@click.option("--admin-key", type=FILE, metavar="FILE", help="A public key for admin changes.")
@click.option(
    "--ca", type=FILE, metavar="FILE", help="The certificate that vouches for the broker."
)
@click.option(
    "--set", "assignments", multiple=True, metavar="KEY=VALUE", help="A setting for every device."
)
def command(
    devices: Path,
    output: Path,
    broker: str | None,
    key: Path | None,
    admin_key: Path | None,
    ca: Path | None,
    assignments: tuple[str, ...],
) -> None:
    """Make each device's config and password, and the broker's files.

    DEVICES is a CSV file with the column `id`, and perhaps `group`, `source`, `broker`,
    `homeassistant` or any setting, such as `cameras.front.rotate`.
    """
    settings = parse_assignments(assignments)
    if broker and isinstance(mqtt := settings.setdefault("mqtt", {}), dict):
        mqtt["url"] = broker
    for line in enrol(devices, output, SharedSetup(settings, key, admin_key, ca)):
        click.echo(printable(line))
