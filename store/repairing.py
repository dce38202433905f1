"""Brings a store back after a crash, and copies it."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from trackrecord.errors import Conflict, StoreError
from trackrecord.store import formats
from trackrecord.store.database import LOG, Database, Table, to_arrow
from trackrecord.store.erasing import finish_erasures
from trackrecord.store.log import INDEXES, Log
from trackrecord.store.rows import SCHEMA
from trackrecord.store.store import Address, Store
from trackrecord.store.vectors import PREFIX

T = TypeVar("T")


def repair(address: Address) -> list[str]:
    """Returns what was done. The log's records are never changed, except to finish an erasure."""
    database = address.database()
    done = _set_aside_torn_manifest(database) if database.is_local else []
    store = Store(address)
    database.check_files()
    for name in database.names():
        if name.startswith(PREFIX) and not _opens(database, name):
            database.drop(name)
            done.append(f"dropped the unreadable table {name}; run `embeddings update`")
    for derived in (store.history.table, store.texts.table):
        derived.rebuild()
        done.append(f"rebuilt the table {derived.name}")
    return done + ["finished an erasure"] * finish_erasures(store)


def copy(store: Store, place: str | Path, verify: Callable[[Store], T]) -> T:
    """Copy the log, and verify the copy. Until both are done, it does not open as a store."""
    address = replace(store.address, place=place)
    target = address.database()
    target.make_folder()
    with target.lock("copy", wait=False) as held:
        if not held:
            raise Conflict(f"another backup is being made at {target.address}")
        table = formats.begin_copy(target)
        try:
            _copy_log(store.log, target, table)
            copied = Store(address, unfinished=True)
            finish_erasures(copied)
            verification = verify(copied)
            with target.errors("write to"):
                formats.mark_current(table)
        except BaseException:
            with suppress(StoreError):
                formats.discard_copy(target)
            raise
    return verification


def _copy_log(log: Log, target: Database, table: Table) -> None:
    """If an erasure begins meanwhile, the copy goes on until it has the record of that too."""
    head = log.head()
    slices = log.in_order(head.version)
    while True:
        for rows in slices:
            with target.errors("write to"):
                target.stream(table, to_arrow(rows, SCHEMA).to_reader())
        copied, head = head, log.head()
        if head.erasures == copied.erasures:
            return target.tidy(table, INDEXES)
        slices = log.in_order_after(copied.version, head.version)


def _set_aside_torn_manifest(database: Database) -> list[str]:
    """A manifest is synced before its commit is acknowledged, so a torn one loses nothing promised."""
    if _opens(database, LOG):
        return []
    with database.lock("write"):
        # Manifests are named so that the newest sorts first.
        newest = min(
            (database.folder / f"{LOG}.lance" / "_versions").glob("*.manifest"), default=None
        )
        if newest is None:
            raise StoreError(f"the log of {database.address} has no manifest; restore a backup")
        (aside := database.folder / "torn").mkdir(exist_ok=True)
        shutil.move(newest, aside / newest.name)
        if not _opens(Database(database.address), LOG):
            shutil.move(aside / newest.name, newest)
            raise StoreError(
                f"the log of {database.address} is damaged beyond its newest manifest; restore a backup"
            )
    return [f"moved the torn manifest {newest.name} to {aside}"]


def _opens(database: Database, name: str) -> bool:
    try:
        if (table := database.open(name)) is not None:
            database.read(table.count_rows)
    except StoreError:
        return False
    return True
