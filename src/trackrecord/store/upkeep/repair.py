"""Brings a store back after a crash."""

import shutil

from trackrecord.errors import StoreError
from trackrecord.store.erasure.erasing import finish_erasures
from trackrecord.store.search.vectors import PREFIX
from trackrecord.store.storage.database import LOG, Database
from trackrecord.store.store import Address, Store


def repair(address: Address) -> list[str]:
    """Repair a store and return what was done. The log's records are never changed, except to finish an erasure."""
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


def _set_aside_torn_manifest(database: Database) -> list[str]:
    """Move a torn newest manifest aside. Nothing promised is lost: a commit is acknowledged only once it is synced."""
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
