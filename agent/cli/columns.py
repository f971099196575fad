"""Plain tables, whose cells may hold text from any file."""

from collections.abc import Iterable, Sequence

from agent.support.terminal import printable

_WIDEST_PADDING = 48  # one long cell must not push every row off the screen


def columns(rows: Iterable[Sequence[object]], indent: str = "  ") -> list[str]:
    """A line for each row, with its cells lined up."""
    table = [[printable(cell) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), _WIDEST_PADDING) for column in zip(*table, strict=True)]
    return [(indent + "  ".join(map(str.ljust, row, widths))).rstrip() for row in table]
