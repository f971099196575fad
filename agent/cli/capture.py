"""edgesight capture"""

import time
from collections.abc import Generator
from contextlib import closing
from datetime import datetime
from pathlib import Path

import click

from agent.cli.options import FILE, config_option
from agent.config.loading import load_config
from agent.config.model import BareName
from agent.config.settings import Settings
from agent.config.typed import to_typed
from agent.daemon.control import ask_picture, ask_state
from agent.support.errors import Failure, InputError
from agent.support.files import write_atomically
from agent.updates.effective import effective_settings


@click.command("capture")
@click.argument("label")
@config_option
@click.option("--camera", metavar="NAME", help="Needed when the config has several.")
@click.option("-o", "--output", type=FILE, default="pictures", show_default=True, metavar="FOLDER")
@click.option("--count", type=click.IntRange(1, 10_000), default=20, show_default=True)
@click.option(
    "--interval",
    type=click.FloatRange(0, 86_400),
    default=1.0,
    show_default=True,
    metavar="SECONDS",
)
def command(
    label: str, config: Path, camera: str | None, output: Path, count: int, interval: float
) -> None:
    """Save pictures of one class for `teach`, as the model will see them."""
    folder = output / to_typed(label.strip(), BareName, "LABEL")  # type: ignore[arg-type]
    settings, _ = effective_settings(load_config(config))
    if camera is None and len(settings.cameras) == 1:
        [camera] = settings.cameras
    if camera is None or camera not in settings.cameras:
        raise InputError(
            f"--camera: expected one of {', '.join(settings.cameras)}, found {camera or 'nothing'}"
        )
    with closing(_pictures(settings, camera, interval)) as pictures:
        for _, jpeg in zip(range(count), pictures, strict=False):
            path = folder / f"{camera}-{datetime.now():%Y%m%d-%H%M%S-%f}.jpg"
            write_atomically(path, jpeg)
            click.echo(path)


def _pictures(settings: Settings, camera: str, interval: float) -> Generator[bytes, None, None]:
    if ask_state(settings.state_path) is None:
        from agent.vision.collecting import collect_pictures

        yield from collect_pictures(settings, camera, interval)
        return
    # The daemon holds the camera, so it takes the pictures.
    while jpeg := ask_picture(settings.state_path, camera):
        yield jpeg
        time.sleep(interval)
    raise Failure("the daemon stopped")
