"""Opens the log's table, if it is a whole store in a format that this release reads."""

from trackrecord.errors import Conflict, NotFound, StoreError
from trackrecord.store.log.rows import FORMAT, FORMAT_KEY, SCHEMA
from trackrecord.store.storage.buckets import check_conditional_writes
from trackrecord.store.storage.database import LOG, TAIL, Database, Table

_UNFINISHED_KEY = b"trackrecord:unfinished"
"""Stands in a copy in place of the format, so that no release takes half a copy for a store."""


def open_log(database: Database, create: bool, unfinished: bool) -> Table:
    if (table := database.open(LOG)) is None:
        _check_never_written(database)
        if not create:
            remedy = "make one with `trackrecord import`, or name another with --store"
            raise NotFound(f"there is no store at {database.address}; {remedy}", "store")
        database.make_folder()
        check_conditional_writes(database)
        table = database.create(LOG, SCHEMA)
    if not unfinished:
        _check_format(database, _notes(database, table))
    return table


def is_current(database: Database, table: Table) -> bool:
    return int(_notes(database, table)[FORMAT_KEY]) == FORMAT


def upgrade(table: Table) -> None:
    """Add the columns that an earlier format lacks, and mark the log as whole. No row is changed."""
    if missing := [field for field in SCHEMA if field.name not in table.schema.names]:
        table.add_columns(missing)
    notes = {FORMAT_KEY.decode(): str(FORMAT), _UNFINISHED_KEY.decode(): None}
    table.to_lance().update_schema_metadata(notes)


def begin_copy(target: Database) -> Table:
    """Create an empty log, replacing any failed copy. It opens as a store only after `upgrade`."""
    if (table := target.open(LOG)) is None:
        _check_never_written(target)
    elif _UNFINISHED_KEY not in _notes(target, table):
        raise Conflict(f"{target.address} already holds a store; name an empty place")
    else:
        discard_copy(target)
    check_conditional_writes(target)
    return target.create(LOG, SCHEMA.with_metadata({_UNFINISHED_KEY: "true"}))


def discard_copy(target: Database) -> None:
    """Drop a copy's tables. The log goes last, as it marks the place as an unfinished copy."""
    derived = (name for name in target.names() if name.startswith(("history", "texts", "vectors-")))
    for name in (*derived, LOG):
        target.drop(name)


def _notes(database: Database, table: Table) -> dict[bytes, bytes]:
    return database.read(lambda: table.schema).metadata or {}


def _check_format(database: Database, notes: dict[bytes, bytes]) -> None:
    if _UNFINISHED_KEY in notes:
        remedy = "run the backup or restore again"
        raise StoreError(f"{database.address} is a copy that was not finished; {remedy}")
    if FORMAT_KEY not in notes:
        raise StoreError(f"{database.address} has a table `log` that is not a store's")
    if (found := int(notes[FORMAT_KEY])) > FORMAT:
        raise StoreError(
            f"the store {database.address} has format {found}, and this release "
            f"reads up to {FORMAT}; upgrade trackrecord. The store was not touched"
        )


def _check_never_written(database: Database) -> None:
    """Raise `StoreError` if a store has lost its log, so that it does not pass for a new, empty one."""
    traces = f"{LOG}.lance/data/*", TAIL, "history.lance/data/*"
    has_traces = database.is_local and any(any(database.folder.glob(t)) for t in traces)
    if has_traces and database.open(LOG) is None:  # Another process may have just made it.
        remedy = "restore a backup to a new place"
        raise StoreError(f"the store {database.address} is damaged, as its log is gone; {remedy}")
