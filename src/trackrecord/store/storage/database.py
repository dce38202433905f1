"""The folder or bucket that holds a store: its LanceDB tables, their locks and their upkeep."""

import os
import shutil
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import timedelta
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

import lancedb
import polars as pl
import pyarrow as pa
from lancedb.expr import Expr
from lancedb.index import Bitmap, BTree

from trackrecord.errors import Invalid, StoreError, TrackrecordError, is_unicode, shown
from trackrecord.signals.fingerprints import in_parallel
from trackrecord.store.storage.forks import refuse_if_forked
from trackrecord.store.storage.locks import Locks

T = TypeVar("T")
Table = Any


class Index(NamedTuple):
    """An index, and at how many rows to build or refresh it. Scanning some thousand is as quick, and far cheaper."""

    config: Callable[[], Any]
    build_at: int = 20_000
    refresh_at: int = 20_000


Indexes = Mapping[str, Index]

PRIMARY_KEY = {"lance-schema:unenforced-primary-key": "true"}
BTREE, BITMAP = Index(BTree), Index(Bitmap)
LOG, TAIL = "log", "tail.sqlite"
_BATCH_ROWS, _BATCHES_AT_ONCE = 65_536, 2
_READ_TRIES, _MILLIONS = 5, 1_000_000
_SIGNS_OF_DAMAGE = "Not found", "failed to fill whole buffer", "Invalid range", "corrupt"
_DAMAGED_TAIL = "file is not a database", "database disk image is malformed"
# Lance would cache gigabytes of manifests and pages, mostly of files that compaction has replaced.
_INDEX_CACHE_BYTES, _LOG_INDEX_CACHE_BYTES, _METADATA_CACHE_BYTES = 2**30, 2**22, 2**21
_FRAGMENT_ROWS, _SMALL_FRAGMENT_ROWS, _MOST_MIDDLING = 50_000, 2_000, 16
_KEEP_VERSIONS_FOR = timedelta(minutes=5)
# Under a stream of small commits, five minutes of versions would outweigh the data many times.
_KEEP_NEWEST, _KEEP_AT_LEAST = 256, timedelta(seconds=10)


class Database:
    def __init__(self, address: str | Path, options: Mapping[str, str] | None = None) -> None:
        refuse_if_forked()
        if not (isinstance(address, str | os.PathLike) and is_unicode(str(address))) or "\0" in str(
            address
        ):
            raise Invalid(f"store {shown(address)} is not the name of a folder, in UTF-8", "store")
        self.is_local = "://" not in str(address)
        if not (self.is_local or str(address).startswith("s3://")):
            raise Invalid(f"store {address} is neither a folder nor an s3:// address", "store")
        self.address = str(Path(address).expanduser().resolve() if self.is_local else address)
        # Lance does not fsync unless asked to, table by table.
        self.options = {"local_fsync": "true"} if self.is_local else dict(options or {})
        self._connections: dict[bool, Any] = {}
        self.locks = Locks(self.folder / "locks" if self.is_local else None)

    @property
    def folder(self) -> Path:
        return Path(self.address)

    def make_folder(self) -> None:
        if self.is_local:
            with self.errors("create"):
                self.folder.mkdir(parents=True, exist_ok=True)

    def check_files(self) -> None:
        if self.is_local and self._damaged_file():
            raise StoreError(f"cannot read the store {self.address}: {self._diagnosis('')}")

    def open(self, name: str) -> Table | None:
        if self.is_local and not (self.folder / f"{name}.lance").exists():
            return None
        with self.errors(f"open the table {name} of"):
            try:
                return self._connection(name).open_table(name, storage_options=self.options)
            except ValueError as error:
                if "was not found" in str(error):
                    return None
                raise

    def create(self, name: str, schema: pa.Schema) -> Table:
        """Open the table, first creating it if nobody has."""
        if (table := self.open(name)) is not None:  # An empty table is falsy.
            return table
        with self.errors("create"), self.lock("create"):
            if self.open(name) is None:
                self._connection().create_table(
                    name, schema=schema, exist_ok=True, storage_options=self.options
                )
        # Where `create_table` finds the table there, the handle that it gives does not fsync.
        return self.open(name)

    def drop(self, name: str) -> None:
        with self.errors("write to"):
            self._connection().drop_table(name, ignore_missing=True)
            self._connections = {}  # Their caches go by version, and a new table starts at 1 again.

    def names(self) -> list[str]:
        with self.errors("read"):
            page = self._connection().list_tables()
            names = list(page.tables)
            while page.page_token:
                page = self._connection().list_tables(page_token=page.page_token)
                names += page.tables
            return names

    def lock(self, name: str, wait: bool = True) -> AbstractContextManager[bool]:
        return self.locks.hold(name, wait)

    @contextmanager
    def errors(self, doing: str) -> Iterator[None]:
        """Turn what LanceDB, SQLite and the file system raise into `StoreError`."""
        try:
            yield
        except TrackrecordError:
            raise
        except (OSError, RuntimeError, ValueError, pa.ArrowException, sqlite3.Error) as error:
            cause = self._diagnosis(str(error))
            raise StoreError(f"cannot {doing} the store {self.address}: {cause}") from error

    def read(self, reading: Callable[[], T]) -> T:
        """Run a read, trying a few times, since another process may clean up files under a long one."""
        for _ in range(_READ_TRIES - 1):
            with suppress(StoreError), self.errors("read"):
                return reading()
            if not self.is_local:  # The client has made its own retries, which take long.
                break
        with self.errors("read"):
            return reading()

    def manifest_stamp(self, name: str, version: int) -> tuple[int, int] | None:
        """Return a stamp that tells a local table's version from one with the same number that took its place."""
        path = f"{self.address}/{name}.lance/_versions/{2**64 - 1 - version}.manifest"
        with suppress(
            OSError
        ):  # Each request asks, and building a Path would take most of the time.
            return ((found := os.stat(path)).st_size, found.st_mtime_ns)  # noqa: PTH116
        return None

    def versions_stamp(self, name: str) -> int | None:
        """Return when a local table last gained or lost a version."""
        with suppress(OSError):
            return os.stat(f"{self.address}/{name}.lance/_versions").st_mtime_ns  # noqa: PTH116
        return None

    def stream(self, table: Table, rows: pa.RecordBatchReader, mode: str = "append") -> int:
        """Write many rows as one version, in files small enough for an erasure to rewrite."""
        import lance

        written = lance.write_dataset(
            rows,
            table.to_lance(),
            mode=mode,
            max_rows_per_file=_FRAGMENT_ROWS,
            storage_options=self.options,
        )
        return int(written.version)

    def tidy(self, table: Table, indexes: Indexes) -> None:
        """Compact small fragments, index what is worth indexing, and delete old versions."""
        with self.errors("compact"):
            _compact(table.to_lance())
            refresh_indexes(table, indexes)
            dataset = table.to_lance()
            dataset.cleanup_old_versions(_KEEP_AT_LEAST, retain_versions=_KEEP_NEWEST)
            dataset.cleanup_old_versions(_KEEP_VERSIONS_FOR)

    def purge(self, table: Table) -> None:
        """Delete every file that holds a replaced row. The caller must hold the table's lock."""
        with self.errors("purge"):
            table.to_lance().optimize.compact_files(
                target_rows_per_fragment=_FRAGMENT_ROWS, materialize_deletions_threshold=0.0
            )
            # Without a lock, a file that no version names may be another writer's commit.
            table.to_lance().cleanup_old_versions(
                retain_versions=1, delete_unverified=self.is_local
            )
            if self.is_local:
                self._sweep(table)

    def _sweep(self, table: Table) -> None:
        """Delete unused files that Lance spares for being dated after the newest version, as when a clock went back."""
        dataset, folder = table.to_lance(), self.folder / f"{table.name}.lance"
        files = _data_files(dataset)
        indexes = {part.uuid for index in dataset.describe_indices() for part in index.segments}
        for path in folder.glob("data/*"):
            if path.name not in files:
                path.unlink()
        for path in folder.glob("_indices/*"):
            if path.name not in indexes:
                shutil.rmtree(path)

    def _diagnosis(self, message: str) -> str:
        # Lance follows its message with the places in its own source that passed it on.
        cause = message.split(", /")[0].split(", location:")[0]
        if damaged := self.is_local and self._damaged_file():
            return f"it is damaged, as {damaged}; restore a backup"
        if message in _DAMAGED_TAIL:
            return f"it is damaged, as {TAIL} cannot be read; restore a backup"
        if "_versions" in message or "manifest" in cause.lower():
            return f"{cause}; if a crash tore its newest manifest, run `trackrecord repair`"
        if any(sign in message for sign in _SIGNS_OF_DAMAGE):
            remedy = "run `trackrecord repair`, and if that fails restore a backup"
            return f"{cause}; the store may be damaged, so {remedy}"
        return cause

    def _damaged_file(self) -> str | None:
        """Describe a file that the log's newest version needs and that is missing or cut short, or return None."""
        import lance

        folder = self.folder / f"{LOG}.lance"
        with suppress(OSError, ValueError, RuntimeError):
            dataset = lance.dataset(folder)
            for name, size in _data_files(dataset).items():
                path = folder / "data" / name
                is_whole = path.exists() and size in (None, path.stat().st_size)
                if not is_whole and dataset.version == dataset.latest_version:
                    return f"{path.relative_to(self.folder)} is missing or cut short"
        return None

    def _connection(self, table: str = "") -> Any:
        is_log, connections = table == LOG, self._connections
        if is_log not in connections:
            index_cache = _LOG_INDEX_CACHE_BYTES if is_log else _INDEX_CACHE_BYTES
            connections[is_log] = lancedb.connect(
                self.address,
                read_consistency_interval=timedelta(0),
                storage_options=self.options,
                session=lancedb.Session(index_cache, _METADATA_CACHE_BYTES),
            )
        return connections[is_log]


def _compact(dataset: Any) -> None:
    """Compact in two tiers, so that a few new rows do not have a nearly full fragment written again."""
    sizes = [fragment.physical_rows for fragment in dataset.get_fragments()]
    middling = sum(_SMALL_FRAGMENT_ROWS <= size < _FRAGMENT_ROWS for size in sizes)
    target = _FRAGMENT_ROWS if middling >= _MOST_MIDDLING else _SMALL_FRAGMENT_ROWS
    dataset.optimize.compact_files(target_rows_per_fragment=target)


def _data_files(dataset: Any) -> dict[str, int | None]:
    """Return the size of each file that a version names."""
    files = (file for fragment in dataset.get_fragments() for file in fragment.data_files())
    return {file.path: file.file_size_bytes for file in files}


def in_memory(rows: pa.Table) -> Table:
    return lancedb.connect("memory://").create_table("pinned", rows)


def select(table: Table, where: Expr | None = None, columns: Any = None) -> Any:
    """Return a LanceDB query, to be refined or run."""
    query = table.search() if where is None else table.search().where(where)
    return query if columns is None else query.select(list(columns))


def to_frame(rows: pa.Table) -> pl.DataFrame:
    return cast(pl.DataFrame, pl.from_arrow(rows, rechunk=False))


def read_frame(query: Any) -> pl.DataFrame:
    """Run a query, copying a few batches at a time so that LanceDB reuses their memory and the result is held once."""
    return pl.concat(read_parts(query))


def read_parts(query: Any) -> Iterator[pl.DataFrame]:
    """Yield a query's rows in at least one part."""
    batches = query.to_batches(_BATCH_ROWS)
    some = list(islice(batches, _BATCHES_AT_ONCE))
    yield to_frame(pa.Table.from_batches(some, batches.schema)).rechunk()
    while some := list(islice(batches, _BATCHES_AT_ONCE)):
        yield to_frame(pa.Table.from_batches(some)).rechunk()


def to_arrow(frame: pl.DataFrame, schema: pa.Schema) -> pa.Table:
    """Convert a frame to Arrow. Null columns, as most of an import's are, are quicker to make than to convert."""
    columns = (
        frame[field.name].to_arrow().cast(field.type)
        if frame[field.name].count()
        else pa.nulls(len(frame), field.type)
        for field in schema
    )
    return pa.Table.from_arrays(list(columns), schema=schema)


def refresh_indexes(table: Table, indexes: Indexes) -> None:
    built = {index.columns[0]: index.name for index in table.list_indices()}
    rows = table.count_rows()

    def refresh(column: str) -> None:
        if column not in built:
            if rows >= indexes[column].build_at:
                table.create_index(column, config=indexes[column].config())
        elif table.index_stats(built[column]).num_unindexed_rows >= indexes[column].refresh_at:
            table.to_lance().optimize.optimize_indices(index_names=[built[column]])

    # Building an index takes one core, and on millions of rows some seconds.
    list((in_parallel if rows >= _MILLIONS else map)(refresh, indexes))
