"""The SQLite file that holds a local store's newest commits, until they move to LanceDB."""

import os
import sqlite3
import threading
import weakref
from typing import NamedTuple

from trackrecord.errors import StoreError
from trackrecord.store.storage.database import TAIL, Database

_BUSY_SECONDS = 30
_TABLE = """CREATE TABLE IF NOT EXISTS commits (
    seq INTEGER PRIMARY KEY, previous TEXT NOT NULL, rows BLOB NOT NULL
)"""


class Entry(NamedTuple):
    """One commit: its version, the hash of the commit before it, and its rows as JSON."""

    seq: int
    previous: str
    rows: bytes


class _Connections:
    """One connection to read by and one to write by, so that no read waits for a sync.

    The reader opens first and closes last. It cannot write, so SQLite never deletes the journal:
    without one, it could not open the file on a read-only or full disk.
    """

    def __init__(self) -> None:
        self.reading, self.writing = threading.Lock(), threading.RLock()
        self.reader: sqlite3.Connection | None = None
        self.writer: sqlite3.Connection | None = None

    def close(self) -> None:
        with self.writing, self.reading:
            for connection in filter(None, (self.writer, self.reader)):
                connection.close()
            self.reader = self.writer = None


class TailFile:
    """Only the holder of the store's write lock may change it. The first write creates it."""

    def __init__(self, database: Database) -> None:
        self._database, self._path = database, f"{database.address}/{TAIL}"
        self._open, self._inode, self._openings = _Connections(), 0, 0
        weakref.finalize(self, self._open.close)

    def stamp(self) -> tuple[int, int] | None:
        """Return a value that changes with every change to the file, or None if there is no file."""
        if not self._exists():
            return None
        ((changes,),) = self._read("PRAGMA data_version")
        return self._openings, changes

    def since(self, seq: int) -> list[Entry]:
        """Return the commits from `seq` on."""
        if not (self._exists() and self._read("SELECT name FROM sqlite_master")):
            return []
        wanted = "SELECT seq, previous, rows FROM commits WHERE seq >= ? ORDER BY seq"
        return list(map(Entry._make, self._read(wanted, seq)))

    def add(self, entry: Entry) -> None:
        """Store a commit, and return once it is on disk."""
        self._write("INSERT INTO commits VALUES (?, ?, ?)", *entry)

    def forget(self, until: int) -> None:
        """Delete the commits up to `until`, which LanceDB has."""
        if self._exists():
            self._write("DELETE FROM commits WHERE seq <= ?", until)

    def scrub(self) -> None:
        """Leave no trace of deleted commits in the file or its journal."""
        if self._exists():
            self._write("VACUUM")
            with self._database.errors("write to"):
                if self._write("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
                    raise OSError(f"a process has stopped in the middle of reading {TAIL}")

    def close(self) -> None:
        self._open.close()

    def _exists(self) -> bool:
        """Whether the file is there. If another has taken its place, the connections are made anew."""
        try:
            inode = os.stat(self._path).st_ino  # noqa: PTH116 (each call asks, and a Path is slow)
        except FileNotFoundError:
            inode = 0
        except OSError as error:
            raise StoreError(f"cannot read the store {self._database.address}: {error}") from error
        if inode != self._inode:
            if self._inode:
                self._open.close()
            self._inode = inode
        return bool(inode)

    def _read(self, statement: str, *values: object) -> list[tuple[int, ...]]:
        with self._database.errors("read"), self._open.reading:
            if self._open.reader is None:
                self._open.reader = self._connect("ro")
                self._openings += 1
            return self._open.reader.execute(statement, values).fetchall()

    def _write(self, statement: str, *values: object) -> list[tuple[int, ...]]:
        with self._database.errors("write to"), self._open.writing:
            if self._open.writer is None:
                self.close()  # A reader that opened on a read-only disk would keep the file so.
                self._open.writer = self._new_writer()
                self.stamp()
            return self._open.writer.execute(statement, values).fetchall()

    def _new_writer(self) -> sqlite3.Connection:
        writer = self._connect("rwc")
        writer.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
        if writer.execute("PRAGMA journal_mode").fetchone() != ("wal",):
            # A crash would otherwise leave a rollback journal, which no reader could play back.
            writer.executescript("PRAGMA journal_mode = OFF; PRAGMA journal_mode = WAL")
        writer.execute(_TABLE)
        return writer

    def _connect(self, mode: str) -> sqlite3.Connection:
        address = f"{(self._database.folder / TAIL).as_uri()}?mode={mode}"
        return sqlite3.connect(
            address, _BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
        )
