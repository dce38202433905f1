"""The newest commits, which LanceDB does not have yet, as each process holds them in memory."""

from collections.abc import Sequence

from pydantic import TypeAdapter
from pydantic_core import from_json, to_json

from trackrecord.store.log.chain import Sealed
from trackrecord.store.log.rows import Row

MOST_ROWS, MOST_BYTES = 4_000, 16_000_000
"""A commit that would take the tail past either goes to LanceDB, and takes the tail along."""
_ROW = TypeAdapter(Row)


class Tail:
    """The commits after version `after`. It only grows, so a reader names the version that it wants."""

    def __init__(self, after: int, previous: str) -> None:
        self.after, self.hashes = after, {after: previous}
        self._commits: dict[int, Sequence[Sealed]] = {}
        self._rows = self._bytes = 0
        self._indexes: dict[str, dict[str | None, dict[int, Row]]] = {"key": {}, "subject": {}}

    def __len__(self) -> int:
        return self._rows

    def has_room(self, rows: int, size: int = 0) -> bool:
        return self._rows + rows <= MOST_ROWS and self._bytes + size <= MOST_BYTES

    def add(self, commit: Sequence[Sealed], size: int) -> None:
        """Add the next commit. Adding it again, as after Ctrl-C, doubles no row."""
        for row, *_ in commit:
            self._indexes["key"].setdefault(row.key, {})[row.number] = row
            self._indexes["subject"].setdefault(row.subject, {})[row.number] = row
        own = commit[-1].row
        self._commits[own.seq], self.hashes[own.seq] = commit, own.status or ""
        self._rows += len(commit)
        self._bytes += size

    def after_version(self, version: int, its_hash: str) -> "Tail":
        """Return a new tail without the commits up to `version`, which have moved to the table."""
        rest = Tail(version, its_hash)
        for seq in range(version + 1, max(self.hashes) + 1):
            rest.add(self._commits[seq], 0)
        return rest

    def sealed(self, after: int, until: int) -> list[Sealed]:
        """Return the rows of the commits that follow `after`, up to `until`."""
        last = min(until, self.after + len(self._commits))
        versions = range(max(after, self.after) + 1, last + 1)
        return [row for seq in versions for row in self._commits[seq]]

    def lookup(self, until: int, column: str, values: Sequence[str]) -> list[Row]:
        found = (list(self._indexes[column].get(value, {}).values()) for value in set(values))
        return [row for rows in found for row in rows if row.seq <= until]


def encoded(commit: Sequence[Sealed]) -> bytes:
    """Return a commit as JSON: for each row, its columns that are not null."""
    rows = [
        {name: value for name, value in zip(Row._fields, row, strict=True) if value is not None}
        | {"id": row.id, "salt": salt, "digest": digest}
        for row, salt, digest in commit
    ]
    return to_json(rows)


def decoded(rows: bytes) -> list[Sealed]:
    return [_sealed(**row) for row in from_json(rows)]


def _sealed(salt: str | None, digest: str | None, **columns: object) -> Sealed:
    return Sealed(_ROW.validate_python(columns), salt, digest)
