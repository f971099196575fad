"""What `events` and `remote events` share: their options and their output."""

import csv
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

import click
import msgspec

from agent.cli.columns import columns
from agent.cli.options import F
from agent.config.typed import to_typed
from agent.history.query import Query, Total, hour_offset, local_time, parse_time, regroup
from agent.support.errors import Failure, InputError
from agent.support.terminal import printable

TIME_HELP = "today, yesterday, a time ago (90m, 12h, 7d) or a date (2026-03-01T14:30)."
_EVENT_COLUMNS = (
    *("time", "camera", "type", "label", "sub_label", "score", "track", "zone", "line"),
    *("direction", "count", "duration", "previous", "reason", "saved", "clip"),
)
MAX_CELL_CHARACTERS = 1000
_TIME_COLUMNS = ("time", "start")
# What a spreadsheet would run, or turn into a number, a date or a truth value.
_NOT_PLAIN_TEXT = re.compile(r"[=+\-@].*|[\W\d]*\d(e[-+]?\d+)?\W*|true|false", re.I)


def history_options(function: F) -> F:
    """Adds the arguments of `HistoryView.of`."""
    for option in (
        click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line."),
        click.option("--csv", "as_csv", is_flag=True, help="Print a table for a spreadsheet."),
        click.option(
            "--by",
            type=click.Choice(["hour", "day"], case_sensitive=False),
            help="Give totals for each hour or day.",
        ),
        click.option("--totals", is_flag=True, help="Count the events of each kind."),
        click.option("--zone", "--line", "place", metavar="NAME", help="Only this zone or line."),
        click.option("--type", metavar="TYPE", help="Only this type, such as crossed."),
        click.option("--label", metavar="NAME", help="Only this label or sub-label."),
        click.option("--camera", metavar="NAME", help="Only this camera."),
        click.option("--until", metavar="TIME", help="Only events before this time."),
        click.option("--since", metavar="TIME", help=TIME_HELP),
    ):
        function = option(function)
    return function


@dataclass
class HistoryView:
    query: Query
    totals: bool
    by: Literal["hour", "day"] | None
    form: Literal["text", "csv", "json"]
    _begun: bool = False

    @classmethod
    def of(
        cls,
        totals: bool,
        by: Literal["hour", "day"] | None,
        as_csv: bool,
        as_json: bool,
        **filters: Any,
    ) -> "HistoryView":
        if as_csv and as_json:
            raise InputError("expected --csv or --json, found both")
        for name in ("since", "until"):
            if filters[name] is not None:
                filters[name] = parse_time(filters[name], f"--{name}")
        query = to_typed(filters, Query)
        if query.since >= query.until:
            raise InputError("--since: expected a time before --until, found one that is not")
        return cls(
            query, totals or bool(by), by, "csv" if as_csv else "json" if as_json else "text"
        )

    @property
    def hour_offset(self) -> int | None:
        return hour_offset() if self.by else None

    def show_events(self, events: Iterable[bytes]) -> None:
        """May be called for each page."""
        rows = [_decode(event) for event in events]
        if self.form == "json":
            _print_json(rows)
        elif self.form == "csv":
            self._print_csv(_EVENT_COLUMNS, [row | {"time": _local(row)} for row in rows])
        else:
            for row in rows:
                click.echo(printable(_sentence(row)))
            if not (rows or self._begun):
                click.echo("no events", err=True)
        self._begun = True

    def show_totals(self, totals: Iterable[Total]) -> None:
        names = Total.__struct_fields__[0 if self.by else 1 :]
        rows = [
            {name: getattr(total, name) for name in names} | self._start(total)
            for total in regroup(totals, self.by)
        ]
        if self.form == "json":
            _print_json(rows)
        elif self.form == "csv":
            self._print_csv(names, rows)
        elif rows:
            used = [name for name in names if any(row[name] for row in rows)]
            table = [[row[name] or "-" for name in used] for row in rows]
            click.echo("\n".join(columns([[name.upper() for name in used], *table], "")))
        else:
            click.echo("no events", err=True)

    def _start(self, total: Total) -> dict[str, str]:
        if not self.by:
            return {}
        start = local_time(total.start or 0)
        if self.form == "json":
            return {"start": start.isoformat()}
        return {"start": f"{start:%Y-%m-%d}" if self.by == "day" else f"{start:%Y-%m-%d %H:%M}"}

    def _print_csv(self, names: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
        writer = csv.writer(sys.stdout, lineterminator="\n")
        if not self._begun:
            writer.writerow(names)
        writer.writerows([_cell(name, row.get(name)) for name in names] for row in rows)


def _decode(event: bytes) -> dict[str, Any]:
    try:
        row = msgspec.json.decode(event, type=dict[str, Any])
        _local(row)
    except (ValueError, OverflowError, RecursionError, msgspec.DecodeError):
        raise Failure("expected an event with a time in the history, found other text") from None
    return row


def _local(event: Mapping[str, Any]) -> str:
    return f"{datetime.fromisoformat(str(event.get('time'))).astimezone():%Y-%m-%d %H:%M:%S}"


def _sentence(event: Mapping[str, Any]) -> str:
    words = {
        "camera": "{}",
        "label": "{}",
        "sub_label": "({})",
        "track": "#{}",
        "type": "{}",
        "zone": "{}",
        "line": "{}",
        "direction": "{}",
        "previous": "from {}",
        "duration": "after {} s",
        "saved": " {}",
        "clip": " {}",
    }
    said = [form.format(event[name]) for name, form in words.items() if event.get(name) is not None]
    return f"{_local(event)}  {' '.join(said)}"


def _print_json(rows: Iterable[Mapping[str, object]]) -> None:
    for row in rows:
        click.echo(msgspec.json.encode(row).decode())


def _cell(name: str, value: object) -> object:
    if value is None or isinstance(value, int | float) or name in _TIME_COLUMNS:
        return value
    text = printable(value, MAX_CELL_CHARACTERS)
    return f"'{text}" if _NOT_PLAIN_TEXT.fullmatch(text.strip()) else text
