"""Errors whose text is the one line that a user sees."""

import difflib
from collections.abc import Iterable


class EdgesightError(Exception):
    """A problem that is reported as one line, without a traceback."""

    exit_status = 1


class Failure(EdgesightError):
    """Something could not be done, or was refused."""


class InputError(EdgesightError):
    """Bad usage, settings or input."""

    exit_status = 2


def nearest(name: str, known: Iterable[str]) -> str | None:
    """The known name that a mistyped one most resembles."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    matches = difflib.get_close_matches(name.casefold()[:200], by_folded, n=1, cutoff=0)
    return by_folded[matches[0]] if matches else None


def one_line(error: BaseException | str, limit: int = 500) -> str:
    """An error's text, short enough for a log line or a message."""
    if isinstance(error, OSError) and error.strerror:
        text = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    else:
        text = str(error) or type(error).__name__
    text = " ".join(text.split())
    return text if len(text) <= limit else text[: limit - 1] + "…"
