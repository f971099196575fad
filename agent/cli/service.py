"""`edgesight service`: install or remove the systemd service."""

from pathlib import Path

import click

from agent.cli.options import join_brokers

root_option = click.option(
    "--root",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    default="/",
    metavar="DIR",
    help="Work on a system image mounted here.",
)


@click.group("service")
def command() -> None:
    """Install or remove the systemd service."""


@command.command()
@click.option("--id", "device_id", metavar="NAME", help="The device's id.  [default: host name]")
@click.option(
    "--broker",
    multiple=True,
    callback=join_brokers,
    metavar="URL",
    help="The MQTT broker. Several are tried in turn.",
)
@click.option(
    "--key", type=click.Path(path_type=Path), metavar="FILE", help="A public key that may push."
)
@click.option(
    "--device",
    "folder",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="This device's folder from `edgesight enrol`, in place of --id, --broker and keys.",
)
@click.option(
    "--admin-key",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="A public key that may change settings, keys and the release.",
)
@click.option(
    "--upgrades/--no-upgrades",
    default=None,
    help="Add or remove the root unit that `edgesight upgrade` needs.  [default: as it is]",
)
@click.option("--start/--no-start", default=True, help="Start or restart the service now.")
@root_option
def install(
    device_id: str | None,
    broker: str | None,
    key: Path | None,
    folder: Path | None,
    admin_key: Path | None,
    upgrades: bool | None,
    start: bool,
    root: Path,
) -> None:
    """Set up the user, udev rules, config and unit.

    Run it again to upgrade. An existing config is kept: --id, --broker, keys and --device go
    only into a new one.
    """
    from agent.service import installer
    from agent.service.host import TargetSystem

    first = installer.FirstSettings(device_id, broker, key, admin_key, folder)
    for step in installer.install(TargetSystem(root), first, start=start, upgrades=upgrades):
        click.echo(step)


@command.command()
@click.option("--purge", is_flag=True, help="Also remove the config, the state and the user.")
@root_option
def uninstall(purge: bool, root: Path) -> None:
    """Stop the service and remove its unit and udev rules."""
    from agent.service import installer
    from agent.service.host import TargetSystem

    for step in installer.uninstall(TargetSystem(root), purge=purge):
        click.echo(step)


# Installed units and earlier releases run this, so its name and flags stay.
@command.command(hidden=True)
@click.option("--recover", is_flag=True, help="Only finish what was cut short.")
@click.option("--check", is_flag=True, help="Only check that it could run.")
def upgrade(recover: bool, check: bool) -> None:
    """What the root unit runs: install the signed release that the service has fetched."""
    from agent.service.upgrade.system import System
    from agent.service.upgrade.unit import run_unit

    if check:
        System().policy()
    else:
        run_unit(only_recover=recover)
