"""The folder or bucket that holds a store: its LanceDB tables, their locks and their upkeep."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

import lancedb
import polars as pl
import pyarrow as pa
from filelock import FileLock, Timeout
from lancedb.expr import Expr
from lancedb.index import Bitmap, BTree

from trackrecord.errors import Invalid, StoreError, TrackrecordError

T = TypeVar("T")
Table = Any


class Index(NamedTuple):
    """Scanning some thousand rows is as quick as an index, and far cheaper to maintain."""

    config: Callable[[], Any]
    build_at: int = 20_000
    refresh_at: int = 20_000


Indexes = Mapping[str, Index]

PRIMARY_KEY = {"lance-schema:unenforced-primary-key": "true"}
BTREE, BITMAP = Index(BTree), Index(Bitmap)
_LOCK_WAIT = 600
_FRAGMENT_ROWS = 50_000
_KEEP_VERSIONS_FOR = timedelta(minutes=5)
# Under a stream of small commits, five minutes of versions would outweigh the data many times.
_KEEP_NEWEST, _KEEP_AT_LEAST = 256, timedelta(seconds=10)


class Database:
    def __init__(self, address: str | Path, options: Mapping[str, str] | None = None) -> None:
        self.is_local = "://" not in str(address)
        if not (self.is_local or str(address).startswith("s3://")):
            raise Invalid(f"store {address} is neither a folder nor an s3:// address", "store")
        self.address = str(Path(address).expanduser().resolve() if self.is_local else address)
        # Lance does not fsync unless asked to, table by table.
        self.options = {"local_fsync": "true"} if self.is_local else dict(options or {})
        self._connected: Any = None
        self._thread_locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

    @property
    def folder(self) -> Path:
        return Path(self.address)

    def open(self, name: str) -> Table | None:
        if self.is_local and not (self.folder / f"{name}.lance").exists():
            return None
        with self.errors(f"open the table {name} of"):
            try:
                return self._connection().open_table(name, storage_options=self.options)
            except ValueError as error:
                if "was not found" in str(error):
                    return None
                raise

    def create(self, name: str, schema: pa.Schema) -> Table:
        """Open the table, first creating it if nobody has."""
        if (table := self.open(name)) is not None:  # An empty table is falsy.
            return table
        with self.errors("create"):
            if self.is_local:
                self.folder.mkdir(parents=True, exist_ok=True)
            with self.lock("create"):
                if self.open(name) is None:
                    self._connection().create_table(
                        name, schema=schema, exist_ok=True, storage_options=self.options
                    )
        # Where `create_table` finds the table there, the handle that it gives does not fsync.
        return self.open(name)

    def drop(self, name: str) -> None:
        with self.errors("write to"):
            self._connection().drop_table(name, ignore_missing=True)

    def names(self) -> list[str]:
        with self.errors("read"):
            page = self._connection().list_tables()
            names = list(page.tables)
            while page.page_token:
                page = self._connection().list_tables(page_token=page.page_token)
                names += page.tables
            return names

    @contextmanager
    def lock(self, name: str, wait: bool = True) -> Iterator[bool]:
        """Excludes other threads, and for a local store other processes. Yields whether it is held."""
        if not self._thread_locks[name].acquire(timeout=_LOCK_WAIT if wait else 0):
            yield self._refuse(name, wait)
            return
        try:
            with self._file_lock(name, wait) as held:
                yield held
        finally:
            self._thread_locks[name].release()

    @contextmanager
    def errors(self, doing: str) -> Iterator[None]:
        """Turn what LanceDB and the file system raise into `StoreError`."""
        try:
            yield
        except TrackrecordError:
            raise
        except (OSError, RuntimeError, ValueError, pa.ArrowException) as error:
            # Lance follows its message with the places in its own source that passed it on.
            cause = str(error).split(", /")[0].split(", location:")[0]
            if "_versions" in str(error) or "manifest" in cause.lower():
                cause += "; if a crash tore its newest manifest, run `trackrecord repair`"
            raise StoreError(f"cannot {doing} the store {self.address}: {cause}") from error

    def read(self, reading: Callable[[], T]) -> T:
        """Tries twice, since another process may clean up files under a long read."""
        with suppress(StoreError), self.errors("read"):
            return reading()
        with self.errors("read"):
            return reading()

    def tidy(self, table: Table, indexes: Indexes) -> None:
        """Compact small fragments, index what is worth indexing, and delete old versions."""
        with self.errors("compact"):
            table.to_lance().optimize.compact_files(target_rows_per_fragment=_FRAGMENT_ROWS)
            refresh_indexes(table, indexes)
            dataset = table.to_lance()
            dataset.cleanup_old_versions(_KEEP_AT_LEAST, retain_versions=_KEEP_NEWEST)
            dataset.cleanup_old_versions(_KEEP_VERSIONS_FOR)

    def purge(self, table: Table) -> None:
        """Delete every file that holds a replaced row. Hold the table's lock."""
        with self.errors("purge"):
            table.to_lance().optimize.compact_files(
                target_rows_per_fragment=_FRAGMENT_ROWS, materialize_deletions_threshold=0.0
            )
            # Without a lock, a file that no version names may be another writer's commit.
            table.to_lance().cleanup_old_versions(timedelta(0), delete_unverified=self.is_local)

    def _connection(self) -> Any:
        if self._connected is None:
            self._connected = lancedb.connect(
                self.address, read_consistency_interval=timedelta(0), storage_options=self.options
            )
        return self._connected

    @contextmanager
    def _file_lock(self, name: str, wait: bool) -> Iterator[bool]:
        if not self.is_local:
            yield True
            return
        lock = FileLock(self.folder / "locks" / name)
        with self.errors("write to"):
            (self.folder / "locks").mkdir(exist_ok=True)
            with suppress(Timeout):
                lock.acquire(timeout=_LOCK_WAIT if wait else 0, poll_interval=0.002)
        try:
            yield lock.is_locked or self._refuse(name, wait)
        finally:
            lock.release()

    def _refuse(self, name: str, wait: bool) -> bool:
        if wait:
            raise StoreError(f"waited {_LOCK_WAIT} s for the lock {name} of {self.address}")
        return False


def in_memory(rows: pa.Table) -> Table:
    return lancedb.connect("memory://").create_table("pinned", rows)


def select(table: Table, where: Expr | None = None, columns: Any = None) -> Any:
    """A LanceDB query, to be refined or run."""
    query = table.search() if where is None else table.search().where(where)
    return query if columns is None else query.select(list(columns))


def to_frame(rows: pa.Table) -> pl.DataFrame:
    return cast(pl.DataFrame, pl.from_arrow(rows, rechunk=False))


def to_arrow(frame: pl.DataFrame, schema: pa.Schema) -> pa.Table:
    return frame.select(schema.names).to_arrow().cast(schema)


def refresh_indexes(table: Table, indexes: Indexes) -> None:
    built = {index.columns[0]: index.name for index in table.list_indices()}
    rows = table.count_rows()
    for column, index in indexes.items():
        if column not in built:
            if rows >= index.build_at:
                table.create_index(column, config=index.config())
        elif table.index_stats(built[column]).num_unindexed_rows >= index.refresh_at:
            table.to_lance().optimize.optimize_indices(index_names=[built[column]])
