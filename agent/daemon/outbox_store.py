"""The outbox's file: messages in SQLite, by ascending id. One thread uses it at a time."""

import contextlib
import logging
import os
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from agent.support.errors import Failure, one_line
from agent.support.files import sync_folder

log = logging.getLogger(__name__)

FORMAT = 1

_SCHEMA = f"""
BEGIN;
CREATE TABLE messages (id INTEGER PRIMARY KEY, checksum INTEGER NOT NULL, body BLOB NOT NULL);
-- Kept by triggers, so that a start never has to read a whole backlog off an SD card.
CREATE TABLE totals (depth INTEGER NOT NULL, bytes INTEGER NOT NULL, dropped INTEGER NOT NULL);
INSERT INTO totals VALUES (0, 0, 0);
CREATE TRIGGER added AFTER INSERT ON messages BEGIN
    UPDATE totals SET depth = depth + 1, bytes = bytes + length(new.body);
END;
CREATE TRIGGER removed AFTER DELETE ON messages BEGIN
    UPDATE totals SET depth = depth - 1, bytes = bytes - length(old.body);
END;
PRAGMA user_version = {FORMAT};
COMMIT;
"""
# SQLITE_ERROR is what a file with other tables gives.
_DAMAGE = {sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR}


class Unreadable(Failure):
    """Trying again will not help: the file is damaged, or from a later release."""


class Totals(NamedTuple):
    depth: int
    size: int
    dropped: int
    last_id: int


class Row(NamedTuple):
    id: int
    #: Empty when the message has rotted on disk.
    topic: str
    payload: bytes


class OutboxStore:
    """Every method raises Failure, or Unreadable, with the cause."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._connection: sqlite3.Connection | None = None
        self._as_left = self._on_disk()

    @property
    def disturbed(self) -> bool:
        """Whether the open file was deleted, replaced or cut short. The next write mends it."""
        return self._connection is not None and self._on_disk() != self._as_left

    def totals(self) -> Totals:
        with self._database() as database:
            row = database.execute(
                "SELECT *, (SELECT coalesce(max(id), 0) FROM messages) FROM totals"
            ).fetchone()
        if row is None or not all(type(value) is int and value >= 0 for value in row):
            raise Unreadable("its totals are damaged")
        return Totals(*row)

    def read(self, after: int, limit: int) -> list[Row]:
        with self._database() as database:
            found = database.execute(
                "SELECT id, checksum, CAST(body AS BLOB) FROM messages WHERE id > ? "
                "ORDER BY id LIMIT ?",
                (after, limit),
            )
            return [_unpack(number, checksum, body or b"") for number, checksum, body in found]

    def write(
        self, added: Iterable[tuple[int, str, bytes]], removed: Iterable[int], dropped: int
    ) -> None:
        """All of it happens, or none."""
        if self.disturbed:
            self._write_again()
        bodies = ((number, topic.encode() + b"\0" + payload) for number, topic, payload in added)
        with self._database() as database, database:
            database.executemany("DELETE FROM messages WHERE id = ?", zip(removed, strict=True))
            database.executemany(
                "INSERT OR IGNORE INTO messages VALUES (?, ?, ?)",
                ((number, zlib.crc32(body), body) for number, body in bodies),
            )
            database.execute("UPDATE totals SET dropped = ?", (dropped,))

    def shrink(self) -> None:
        """Give the space of delivered messages back."""
        with self._database() as database:
            database.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE);")

    def set_aside(self) -> Path:
        """Move the file out of the way, in place of any that was moved before."""
        self.close()
        target = self._path.with_suffix(".unreadable")
        try:
            Path(f"{target}-wal").unlink(missing_ok=True)
            for ending in ("-wal", ""):
                with contextlib.suppress(FileNotFoundError):
                    Path(f"{self._path}{ending}").replace(f"{target}{ending}")
        except OSError as error:
            raise Failure(one_line(error)) from None
        return target

    def close(self) -> None:
        if self._connection:
            with contextlib.suppress(sqlite3.Error):
                self._connection.close()
            self._connection = None

    def _on_disk(self) -> dict[int, int]:
        """The sizes of the file and its log, by inode."""
        sizes = {}
        for ending in ("", "-wal"):
            with contextlib.suppress(OSError):
                found = Path(f"{self._path}{ending}").stat()
                sizes[found.st_ino] = found.st_size
        return sizes

    def _write_again(self) -> None:
        """A deleted file can be read for as long as it is open, so copy it back to its name."""
        if any(size < self._as_left.get(inode, 0) for inode, size in self._on_disk().items()):
            raise Unreadable("it was cut short")
        draft = self._path.with_suffix(".draft")
        with self._database() as database:
            self._path.parent.mkdir(mode=0o750, parents=True, exist_ok=True)
            draft.unlink(missing_ok=True)
            try:
                database.execute("VACUUM INTO ?", (str(draft),))
                with draft.open("rb") as file:
                    os.fsync(file.fileno())
                # The old log must never be played into the copy.
                Path(f"{self._path}-wal").unlink(missing_ok=True)
                draft.replace(self._path)
            finally:
                draft.unlink(missing_ok=True)
            self.close()
            sync_folder(self._path.parent)
        log.warning("outbox: %s was deleted or changed, and has been written again", self._path)

    @contextlib.contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        disturbed, opened = self.disturbed, self._connection is None
        try:
            self._connection = self._connection or self._connect()
            yield self._connection
        except (sqlite3.Error, OSError, UnicodeError) as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            # A damaged schema is quoted in SQLite's message, which then cannot be decoded.
            damaged = code in _DAMAGE or isinstance(error, UnicodeError)
            raise (Unreadable if damaged else Failure)(one_line(error)) from None
        finally:
            if not disturbed:
                self._note_own_changes(opened)

    def _note_own_changes(self, opened: bool) -> None:
        """Only opening makes files, so one that went during any other call stays missed."""
        now = self._on_disk()
        if opened or now.keys() == self._as_left.keys():
            self._as_left = now

    def _connect(self) -> sqlite3.Connection:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        database = sqlite3.connect(self._path, timeout=0, check_same_thread=False)
        try:
            # Exclusive locking needs no mapped -shm file, which a full disk turns into SIGBUS.
            database.execute("PRAGMA locking_mode = EXCLUSIVE")
            (found,) = database.execute("PRAGMA user_version").fetchone()
            if found not in (0, FORMAT):
                raise Unreadable(f"expected format {FORMAT}, found {found}")
            if not found:
                database.execute("PRAGMA auto_vacuum = INCREMENTAL")
            database.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                "PRAGMA secure_delete = OFF; PRAGMA cache_size = -512;"
                "PRAGMA temp_store = MEMORY; PRAGMA journal_size_limit = 4194304;"
            )
            if not found:
                database.executescript(_SCHEMA)
        except BaseException:
            database.close()
            raise
        return database


def _unpack(number: int, checksum: int, body: bytes) -> Row:
    if zlib.crc32(body) != checksum:
        return Row(number, "", body[1:])  # Still as large as the totals have it.
    topic, _, payload = body.partition(b"\0")
    return Row(number, topic.decode(), payload)
