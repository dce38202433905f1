"""Brings a store back after a crash, and copies it."""

import shutil
from dataclasses import replace
from pathlib import Path

from trackrecord.errors import StoreError
from trackrecord.ledger.erasing import finish_erasures
from trackrecord.ledger.verifying import Verification, verify
from trackrecord.ledger.workspace import Setup, Workspace
from trackrecord.memory.database import Database
from trackrecord.memory.log import NAME
from trackrecord.memory.vectors import PREFIX


def repair(setup: Setup) -> list[str]:
    """Returns what was done. The log's records are never changed, except to finish an erasure."""
    database = Database(setup.store, setup.storage_options)
    done = _set_aside_torn_manifest(database) if database.is_local else []
    workspace = Workspace(setup)
    for name in database.names():
        if name.startswith(PREFIX) and not _opens(database, name):
            database.drop(name)
            done.append(f"dropped the unreadable table {name}; run `embeddings update`")
    for derived in (workspace.history.derived, workspace.texts.derived):
        derived.rebuild()
        done.append(f"rebuilt the table {derived.name}")
    version = workspace.log.head().version
    finish_erasures(workspace)
    return done + ["finished an erasure"] * (workspace.log.head().version > version)


def copy(workspace: Workspace, place: str | Path) -> Verification:
    """Copy the log, and verify the copy. Derived tables and vectors are made again from it."""
    target = replace(workspace.setup, store=place)
    workspace.log.copy_to(Database(target.store, target.storage_options))
    copied = Workspace(target, progress=workspace.progress)
    finish_erasures(copied)
    return verify(copied)


def _set_aside_torn_manifest(database: Database) -> list[str]:
    """A manifest is synced before its commit is acknowledged, so a torn one loses nothing promised."""
    if _opens(database, NAME):
        return []
    with database.lock("write"):
        # Manifests are named so that the newest sorts first.
        newest = min(
            (database.folder / f"{NAME}.lance" / "_versions").glob("*.manifest"), default=None
        )
        if newest is None:
            raise StoreError(f"the log of {database.address} has no manifest; restore a backup")
        (aside := database.folder / "torn").mkdir(exist_ok=True)
        shutil.move(newest, aside / newest.name)
        if not _opens(Database(database.address), NAME):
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
