"""Fetches a catalogue model ahead of its use, with a progress bar."""

from agent.config.model import ModelSettings
from agent.model.catalog import fetch_catalog
from agent.support.paths import cache_dir


def fetch_with_progress(settings: ModelSettings) -> None:
    if not settings.catalog:
        return
    from rich.console import Console
    from rich.progress import DownloadColumn, Progress

    columns = (*Progress.get_default_columns(), DownloadColumn())
    console = Console(stderr=True)
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as progress:
        task = progress.add_task(f"downloading {settings.catalog}", visible=False)
        fetch_catalog(
            settings.catalog,
            cache_dir(),
            lambda done, total: progress.update(task, completed=done, total=total, visible=True),
        )
