"""A scorer's file: the decisions that the server does not have yet, and the last rules that it gave.

It is an SQLite database, so any number of processes may share it.
"""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from trackrecord.errors import Conflict, StoreError
from trackrecord.record import fingerprint

_SETUP = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS waiting (number INTEGER PRIMARY KEY AUTOINCREMENT, scope TEXT, record BLOB);
CREATE TABLE IF NOT EXISTS store (one INTEGER PRIMARY KEY, identity TEXT);
CREATE TABLE IF NOT EXISTS rules (token TEXT PRIMARY KEY, body BLOB);
CREATE TABLE IF NOT EXISTS confirmed (token TEXT PRIMARY KEY, at REAL);
"""
_USED = """
SELECT (page_count - freelist_count) * page_size
FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""
_WAIT_SECONDS = 5
_WEIGHED_EVERY = 0.01
"""The file's size is read again after this share of its limit has been written."""

_mutex = threading.Lock()
_connections: dict[Path, sqlite3.Connection] = {}


class Waiting(NamedTuple):
    number: int
    record: bytes


class Spool:
    def __init__(self, folder: Path, max_bytes: int, token: str) -> None:
        self.folder, self.refusals = folder.absolute(), folder.absolute() / "refused.jsonl"
        self._file, self._max_bytes = self.folder / "spool.db", max_bytes
        self._unweighed: float = max_bytes
        self._token = fingerprint(token)
        self.scope = ""
        """The sources that its token may answer for. It sends only what was spooled under the same."""
        self.newest()  # One that cannot be used is refused now.

    def add(self, record: bytes) -> int:
        """Spool a record and return its number. It now survives this process, and after `sync` a machine's crash."""
        with self._open() as database:
            self._unweighed += len(record)
            if self._unweighed >= _WEIGHED_EVERY * self._max_bytes:
                self._check_room(database, len(record))
                self._unweighed = 0
            return (
                database.execute(
                    "INSERT INTO waiting (scope, record) VALUES (?, ?)", [self.scope, record]
                ).lastrowid
                or 0
            )

    def sync(self) -> None:
        with suppress(OSError), Path(f"{self._file}-wal").open("rb+") as journal:
            os.fsync(journal.fileno())

    def count(self, up_to: int = 2**62) -> int:
        return int(
            self._rows(
                "SELECT count(*) FROM waiting WHERE scope = ? AND number <= ?", self.scope, up_to
            )[0][0]
        )

    def newest(self) -> int:
        return self._rows("SELECT max(number) FROM waiting WHERE scope = ?", self.scope)[0][0] or 0

    def oldest(self, most: int, most_bytes: int) -> list[Waiting]:
        found: list[Waiting] = []
        with self._open() as database:
            rows = database.execute(
                "SELECT number, record FROM waiting WHERE scope = ? ORDER BY number LIMIT ?",
                [self.scope, most],
            )
            for row in map(Waiting._make, rows):
                if (most_bytes := most_bytes - len(row.record)) < 0 and found:
                    break
                found.append(row)
            rows.close()
        return found

    def remove(self, up_to: int, refused: Sequence[bytes]) -> None:
        """Delete the records numbered `up_to` or less, once the `refused` lines are on disk in `refused.jsonl`."""
        if refused:
            with self._open(), self.refusals.open("ab") as file:
                file.writelines(line + b"\n" for line in refused)
                file.flush()
                os.fsync(file.fileno())
        self._rows("DELETE FROM waiting WHERE scope = ? AND number <= ?", self.scope, up_to)

    def scrub(self) -> None:
        """Empty the journal, which still holds what any process has sent.

        If another process is using it, that one empties it at its next refresh, or as it closes.
        """
        with self._open() as database:
            database.execute("PRAGMA busy_timeout = 0")
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
            database.execute(f"PRAGMA busy_timeout = {_WAIT_SECONDS * 1000}")

    def tie_to(self, store: str) -> None:
        """Tie the spool to the first store that uses it and refuse others, so that no record reaches them."""
        self._rows("INSERT OR IGNORE INTO store VALUES (1, ?)", store)
        if self._rows("SELECT identity FROM store") != [(store,)]:
            raise Conflict(
                f"the spool {self.folder} belongs to another store; give each store its own",
                "spool",
            )

    @contextmanager
    def turn_to_send(self) -> Iterator[bool]:
        """Yield whether this process may send. Only one does at a time, so decisions arrive once and in order."""
        lock = FileLock(self.folder / "sending.lock")
        with suppress(Timeout):
            lock.acquire(blocking=False)
        try:
            yield lock.is_locked
        finally:
            lock.release()

    def keep_rules(self, body: bytes | None) -> None:
        """Save the rules as confirmed now. With None, confirm those that are already saved."""
        if body is not None:
            self._rows("REPLACE INTO rules VALUES (?, ?)", self._token, body)
        self._rows("REPLACE INTO confirmed VALUES (?, ?)", self._token, time.time())

    def kept_rules(self) -> tuple[bytes, float] | None:
        """Return the saved rules and the time at which the server last confirmed them, or None."""
        return next(
            iter(
                self._rows(
                    "SELECT body, at FROM rules JOIN confirmed USING (token) WHERE token = ?",
                    self._token,
                )
            ),
            None,
        )

    def forget_rules(self) -> None:
        self._rows("DELETE FROM rules WHERE token = ?", self._token)

    def close(self) -> None:
        with _mutex:
            if database := _connections.pop(self._file, None):
                database.close()

    def _check_room(self, database: sqlite3.Connection, wanted: int) -> None:
        (used,) = database.execute(_USED).fetchone()
        (rules,) = database.execute("SELECT total(length(body)) FROM rules").fetchone()
        refused = self.refusals.stat().st_size if self.refusals.exists() else 0
        if used - rules + refused + wanted > self._max_bytes:
            remedy = "bring the server back, or raise max_spool_bytes"
            remedy += f", or move {self.refusals.name} away" * bool(refused)
            raise StoreError(
                f"the spool {self.folder} has reached its {self._max_bytes:,} bytes, so nothing was decided; {remedy}"
            )

    def _rows(self, statement: str, *values: Any) -> list[Any]:
        with self._open() as database:
            return database.execute(statement, values).fetchall()

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            with _mutex:
                yield _connections.get(self._file) or self._connect()
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"cannot use the spool {self.folder}: {error}", "spool") from error

    def _connect(self) -> sqlite3.Connection:
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        # SQLite does not wait for its turn to change the journal's mode.
        with FileLock(self.folder / "opening.lock"):
            database = sqlite3.connect(
                self._file, _WAIT_SECONDS, isolation_level=None, check_same_thread=False
            )
            database.executescript(_SETUP)
        _connections[self._file] = database
        return database


def _close_all() -> None:
    """Close every connection before a fork, as one that is carried across can corrupt its database."""
    _mutex.acquire()
    while _connections:
        _connections.popitem()[1].close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_close_all, after_in_parent=_mutex.release, after_in_child=_mutex.release
    )
