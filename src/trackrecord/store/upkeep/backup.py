"""Copies all that a store holds to a new place, while others write to it."""

import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from trackrecord.errors import Conflict, StoreError
from trackrecord.store.erasure.erasing import finish_erasures
from trackrecord.store.log import formats
from trackrecord.store.log.log import Log
from trackrecord.store.log.rows import SCHEMA
from trackrecord.store.log.table import INDEXES
from trackrecord.store.search.vectors import PREFIX, erase_vectors
from trackrecord.store.storage.buckets import files_of
from trackrecord.store.storage.database import Database, Table, to_arrow
from trackrecord.store.store import Store

T = TypeVar("T")
_RUNS, _RUNS_DATABASE = "mlflow", "mlflow/mlflow.db"
_ARTIFACT_ADDRESSES = {"experiments": "artifact_location", "runs": "artifact_uri"}
"""By MLflow's table, the column that says where files lie."""


def copy(store: Store, place: str | Path, verify: Callable[[Store], T]) -> T:
    """Copy the store, and verify the copy. Until both are done, it does not open as a store."""
    address = replace(store.address, place=place)
    origin, target = store.log.database, address.database()
    target.make_folder()
    with target.lock("copy", wait=False) as held:
        if not held:
            raise Conflict(f"another backup is being made at {target.address}")
        table = formats.begin_copy(target)
        try:
            _copy_vectors(origin, target)
            _copy_runs(origin, target)
            _copy_log(store.log, target, table)
            copied = Store(address, unfinished=True)
            finish_erasures(copied)
            _drop_erased_vectors(copied.log)
            verification = verify(copied)
            with target.errors("write to"):
                formats.upgrade(table)
        except BaseException:
            with suppress(StoreError):
                formats.discard_copy(target)
            raise
    return verification


def _copy_log(log: Log, target: Database, table: Table) -> None:
    """Copy the log. If an erasure begins meanwhile, go on until the copy has the record of that too."""
    head = log.head()
    slices = log.in_order(head.version)
    while True:
        for rows in slices:
            with target.errors("write to"):
                target.stream(table, to_arrow(rows, SCHEMA).to_reader())
        copied, head = head, log.head()
        if head.erasures == copied.erasures:
            return target.tidy(table, INDEXES)
        slices = log.in_order(head.version, copied.version)


def _copy_vectors(origin: Database, target: Database) -> None:
    """Copy the tables of vectors. They go before the log, so that the copy has no vector of a case that it lacks."""
    for name in origin.names():
        if name.startswith(PREFIX) and (table := origin.open(name)) is not None:
            with origin.lock(name), target.errors("write to"):
                rows = table.to_lance().scanner().to_reader()
                target.stream(target.create(name, table.schema), rows)


def _drop_erased_vectors(log: Log) -> None:
    """Erase the vectors of the cases that were erased, perhaps after their vectors were copied."""
    erased = log.frame(log.head().version, ["erased"], ["key"])
    erase_vectors(log.database, erased["key"].to_list())


def _copy_runs(origin: Database, target: Database) -> None:
    """Copy MLflow's runs. Their database goes first, so that every run which it calls finished has its files."""
    from obstore.exceptions import BaseError

    try:
        old, new = files_of(origin), files_of(target)
        if not _listed(old, _RUNS):
            return
        with TemporaryDirectory() as folder:
            file = Path(folder, "runs.db")
            if origin.is_local:
                _snapshot(origin.folder / _RUNS_DATABASE, file)
            else:
                file.write_bytes(old.get(_RUNS_DATABASE).bytes())
            if target.is_local:
                _point_at(file, (target.folder / _RUNS / "artifacts").as_uri())
            new.put(_RUNS_DATABASE, file)
        for path in _listed(old, f"{_RUNS}/artifacts"):
            new.put(path, old.get(path).bytes())
    except (BaseError, OSError, sqlite3.Error) as error:
        raise StoreError(f"cannot copy MLflow's runs to {target.address}: {error}") from error


def _listed(files: Any, folder: str) -> list[str]:
    return [file["path"] for file in files.list(folder).collect()]


def _snapshot(database: Path, copy: Path) -> None:
    with closing(sqlite3.connect(database)) as live, closing(sqlite3.connect(copy)) as still:
        live.backup(still)


def _point_at(database: Path, artifacts: str) -> None:
    """Point MLflow's addresses at `artifacts`. It keeps whole ones, which would lead back to the original store."""
    with closing(sqlite3.connect(database)) as runs, runs:
        for table, column in _ARTIFACT_ADDRESSES.items():
            for (old,) in runs.execute(f"SELECT {column} FROM {table}").fetchall():
                _, is_ours, rest = old.rpartition(f"/{_RUNS}/artifacts")
                if is_ours:
                    change = f"UPDATE {table} SET {column} = ? WHERE {column} = ?"
                    runs.execute(change, [artifacts + rest, old])
