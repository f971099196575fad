"""`edgesight apply`."""

import asyncio
import sys
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import click

from agent.cli.options import FILE, mqtt_settings
from agent.cli.rollout_view import Lines, choose_view
from agent.cli.sending import (
    header_options,
    make_signer,
    picture_reader,
    read_stage_options,
    report,
    roll_out,
    run_until_signal,
    signing_options,
    stage_options,
)
from agent.config.mqtt import MqttSettings
from agent.fleet.broker import Broker
from agent.fleet.comparing import PRESENCE_KINDS, gather
from agent.fleet.devices import Device
from agent.fleet.fleet_file import FleetFile
from agent.fleet.keeping import Keeper
from agent.fleet.rollout import RolloutOptions, some_names
from agent.support.errors import EdgesightError, InputError

FILE_CHECK_SECONDS = 1.0

Load = Callable[[], tuple[FleetFile, RolloutOptions]]


@click.command("apply")
@click.argument("file", type=FILE)
@click.option("--watch", is_flag=True, help="Keep running: serve newcomers, and follow the file.")
@stage_options
@signing_options
def command(file: Path, watch: bool, **options: Any) -> None:
    """Give each device the whole overlay that a fleet file describes.

    Exit status: 0 done, 1 failed or refused, 2 bad input, 3 still pending.
    """
    if watch and options["dry_run"]:
        raise InputError("--watch: expected no --dry-run beside it, found one")
    staging = read_stage_options(options)
    mqtt = mqtt_settings(options["broker"], options["config"])
    signer = make_signer(options["key"], options["trust"])
    view = Lines() if watch and not options["as_json"] else choose_view(options["as_json"])

    def load() -> tuple[FleetFile, RolloutOptions]:
        fleet = FleetFile(file)
        if read_picture := picture_reader(options):
            fleet.try_models(read_picture, view.note)
        files, header = fleet.push_files.for_broker, header_options(options)
        return fleet, RolloutOptions(
            fleet, signer, files, header, **staging, whole_fleet=True, unattended=watch
        )

    if watch:
        _watch(file, mqtt, load, view)
        return
    fleet, rollout_options = load()

    async def choose(broker: Broker) -> tuple[list[Device], RolloutOptions]:
        covered, others = await gather(broker, fleet, PRESENCE_KINDS)
        if others:
            view.note(f"{some_names([d.name for d in others])}: not in the file, so left alone")
        return covered, rollout_options

    sys.exit(roll_out(mqtt, choose, view)[0])


def _watch(file: Path, mqtt: MqttSettings, load: Load, view: Lines) -> None:
    """Files are read outside the event loop, since a model is tried in a forked child."""
    keeper = Keeper(mqtt, view, lambda rollout: report(rollout, rollout.exit_status, view))
    # Stamped before each reading, which can take minutes, so that no edit meanwhile is missed.
    before = _stamps([file])
    fleet, options = load()

    async def keep_until_edited() -> None:
        keeping = asyncio.create_task(keeper.run(fleet, options))
        edited = asyncio.create_task(_until_edited({file, *fleet.push_files.paths}, before))
        try:
            done, _ = await asyncio.wait([keeping, edited], return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            keeping.cancel()
            edited.cancel()
            await asyncio.wait([keeping, edited])

    while not run_until_signal(keep_until_edited()):
        before = _stamps({file, *fleet.push_files.paths})
        try:
            fleet, options = load()
        except EdgesightError as error:
            view.note(f"{error}; the file as it was last read still counts")


def _stamps(paths: Collection[Path]) -> dict[Path, object]:
    stats = {path: path.stat() if path.exists() else None for path in paths}
    return {path: s and (s.st_ino, s.st_size, s.st_mtime_ns) for path, s in stats.items()}


async def _until_edited(paths: Collection[Path], before: dict[Path, object]) -> None:
    """Returns once they have changed and come to rest, so that none is read half written."""
    now = _stamps(paths)
    first = last = {path: before.get(path, stamp) for path, stamp in now.items()}
    while now == first or now != last:
        await asyncio.sleep(FILE_CHECK_SECONDS)
        last, now = now, _stamps(paths)
