"""Fetches a catalogue model ahead of its use, with a progress bar."""

from agent.cli.progress import progress_bar
from agent.config.model import ModelSettings
from agent.model.catalog.entries import fetch_catalog
from agent.support.paths import cache_dir


def fetch_with_progress(settings: ModelSettings) -> None:
    if not settings.catalog:
        return
    with progress_bar(f"downloading {settings.catalog}", in_bytes=True) as update:
        fetch_catalog(
            settings.catalog, cache_dir(), lambda done, total: update(completed=done, total=total)
        )
