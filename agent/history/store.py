"""The history's SQLite file. Each call opens it afresh, so any thread or process may read it."""

import contextlib
import logging
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import asdict

from agent.history.query import (
    HOUR_MS,
    MAX_PAGE_EVENTS,
    MAX_TOTALS,
    Cursor,
    Page,
    Query,
    Total,
    milliseconds,
)
from agent.messages.payloads import Event, encode
from agent.support.errors import Failure, one_line

log = logging.getLogger(__name__)

FORMAT = 1
BUSY_SECONDS = 10.0
#: Of the file, when it is over its size. Going well under spares a deletion at every batch.
TRIMMED_SHARE = 0.05

_KINDS = "camera, type, zone, line, direction, label, sub_label"
_SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
BEGIN;
CREATE TABLE events (id INTEGER PRIMARY KEY, time INTEGER NOT NULL, {_KINDS}, json BLOB NOT NULL);
CREATE INDEX events_by_time ON events (time);
CREATE TABLE crossings (camera, line, points, direction, label, count INTEGER NOT NULL);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_MATCHES = """time >= :since AND time < :until
AND (:camera IS NULL OR fold(camera) = fold(:camera))
AND (:type IS NULL OR type = fold(:type))
AND (:label IS NULL OR fold(:label) IN (fold(label), fold(sub_label)))
AND (:place IS NULL OR fold(:place) IN (fold(zone), fold(line)))"""
_DAMAGE = {sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB}


class Crossing(NamedTuple):
    """What a line total counts. A line that has been moved is another line."""

    camera: str
    line: str
    points: str
    direction: str
    label: str


class Unusable(Failure):
    """The file is damaged, or of a later format."""


class HistoryFile:
    """Every method raises Failure."""

    def __init__(self, state_dir: Path) -> None:
        self.path = state_dir / "history.sqlite"

    def events(
        self,
        query: Query,
        after: Cursor | None = None,
        *,
        limit: int = MAX_PAGE_EVENTS,
        newest_first: bool = False,
    ) -> Page:
        beyond, order = ("<", "DESC") if newest_first else (">", "ASC")
        values = asdict(query) | {"limit": limit + 1}
        matches = _MATCHES
        if after:
            matches += f" AND (time, id) {beyond} (:time, :id)"
            values |= {"time": after[0], "id": after[1]}
            # SQLite seeks by one bound on each side.
            values |= {"until": after[0] + 1} if newest_first else {"since": after[0]}
        with self._opened() as database:
            rows = database.execute(
                f"SELECT time, id, json FROM events WHERE {matches} "
                f"ORDER BY time {order}, id {order} LIMIT :limit",
                values,
            ).fetchall()
        last = rows[limit - 1][:2] if len(rows) > limit else None
        return Page([row[2] for row in rows[:limit]], last)

    def totals(self, query: Query, hour_offset: int | None = None) -> list[Total]:
        """How many events there were of each kind; with `hour_offset`, in each hour."""
        with self._opened() as database:
            rows = database.execute(
                f"SELECT max(time - (time + :offset) % {HOUR_MS}, 0) AS start, {_KINDS}, count(*) "
                f"FROM events WHERE {_MATCHES} GROUP BY start, {_KINDS} ORDER BY start, {_KINDS} "
                f"LIMIT {MAX_TOTALS + 1}",
                asdict(query) | {"offset": hour_offset},
            ).fetchall()
        if len(rows) > MAX_TOTALS:
            raise Failure(f"expected at most {MAX_TOTALS:,} totals, found more; ask for less time")
        return [Total(*row) for row in rows]

    def crossings(self) -> dict[Crossing, int]:
        with self._opened(create=True) as database:
            return {
                Crossing(*row[:-1]): row[-1] for row in database.execute("SELECT * FROM crossings")
            }

    def add(
        self,
        events: Sequence[Event],
        crossings: Mapping[Crossing, int] | None,
        *,
        oldest: int,
        max_bytes: int,
    ) -> None:
        """One transaction, which also removes what is too old or too much."""
        with self._opened(create=True) as database, database:
            database.executemany(
                "INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)", map(_row, events)
            )
            if crossings is not None:
                database.execute("DELETE FROM crossings")
                database.executemany(
                    "INSERT INTO crossings VALUES (?, ?, ?, ?, ?, ?)",
                    [(*crossing, count) for crossing, count in crossings.items()],
                )
            database.execute("DELETE FROM events WHERE time < ?", (oldest,))
            _trim(database, max_bytes)

    def set_aside(self) -> Path:
        kept = self.path.with_suffix(".unreadable")
        try:
            self.path.with_name(f"{self.path.name}-journal").unlink(missing_ok=True)
            return self.path.replace(kept)
        except OSError as error:
            raise Failure(one_line(error)) from None

    @contextlib.contextmanager
    def _opened(self, create: bool = False) -> Iterator[sqlite3.Connection]:
        address = f"{self.path.absolute().as_uri()}?mode={'rwc' if create else 'rw'}"
        try:
            with contextlib.closing(sqlite3.connect(address, BUSY_SECONDS, uri=True)) as database:
                # Unlike a write-ahead log, a journal lets in readers who may not write.
                database.executescript(
                    "PRAGMA journal_mode = TRUNCATE; PRAGMA cache_size = -512;"
                    "PRAGMA temp_store = MEMORY;"
                )
                database.create_function("fold", 1, _fold, deterministic=True)
                (found,) = database.execute("PRAGMA user_version").fetchone()
                if found == 0 and create:
                    database.executescript(_SCHEMA)
                elif found != FORMAT:
                    raise Unusable(f"{self.path}: expected format {FORMAT}, found {found}")
                yield database
        except sqlite3.Error as error:
            damaged = getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGE
            raise (Unusable if damaged else Failure)(f"{self.path}: {one_line(error)}") from None


def _fold(text: str | None) -> str | None:
    return text and text.strip().casefold()


def _row(event: Event) -> tuple[object, ...]:
    kinds = (getattr(event, name) or None for name in _KINDS.split(", "))
    return milliseconds(datetime.fromisoformat(event.time)), *kinds, encode(event)


def _trim(database: sqlite3.Connection, max_bytes: int) -> None:
    (used,) = database.execute(
        "SELECT (page_count - freelist_count) * page_size "
        "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
    ).fetchone()
    if used > max_bytes:
        (count,) = database.execute("SELECT count(*) FROM events").fetchone()
        excess = int(count * (1 - max_bytes / used + TRIMMED_SHARE)) + 1
        database.execute(
            "DELETE FROM events WHERE id IN (SELECT id FROM events ORDER BY id LIMIT ?)", (excess,)
        )
        log.warning("history: the oldest %d events went before their time; raise max_mb", excess)
