"""A progress bar on standard error, shown only on a terminal."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any


@contextlib.contextmanager
def progress_bar(
    title: str, total: int | None = None, *, in_bytes: bool = False, shown: bool = True
) -> Iterator[Callable[..., None]]:
    """Gives a function that takes `advance`, or `completed` and `total`, and shows the bar."""
    if not (shown and sys.stderr.isatty()):
        yield lambda **_: None
        return
    from rich.console import Console
    from rich.progress import DownloadColumn, MofNCompleteColumn, Progress

    with Progress(
        *Progress.get_default_columns(),
        DownloadColumn() if in_bytes else MofNCompleteColumn(),
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),  # results scroll above the bar, unless they are piped
    ) as progress:
        task = progress.add_task(title, total=total, visible=False)

        def update(**fields: Any) -> None:
            progress.update(task, visible=True, **fields)

        yield update
