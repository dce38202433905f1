"""Keeps up with the newest commit, whichever process made it, in the table or in the tail."""

import threading
from dataclasses import dataclass, field
from typing import NamedTuple

from trackrecord.errors import StoreError
from trackrecord.store.log.catalog import Catalog
from trackrecord.store.log.chain import COMMIT, Sealed
from trackrecord.store.log.rows import CATALOG
from trackrecord.store.log.table import LogTable, Stamp
from trackrecord.store.log.tail import Tail, decoded
from trackrecord.store.log.tail_file import Entry, TailFile
from trackrecord.store.storage.database import TAIL
from trackrecord.store.storage.forks import refuse_if_forked


@dataclass(frozen=True)
class Head:
    """The newest commit, and the catalog as of it."""

    version: int = 0
    hash: str = ""
    catalog: Catalog = field(default_factory=Catalog)

    @property
    def erasures(self) -> int:
        return len(self.catalog.rows("erasure_begun"))

    def erasing(self, until: str) -> range:
        """Return the versions whose erasures have not yet reached the step `until`."""
        begun, reached = (self.catalog.rows(kind) for kind in ("erasure_begun", until))
        done = int(str(reached[-1].id)) if reached else 0
        return range(done + 1, begun[-1].seq + 1 if begun else 0)


class Known(NamedTuple):
    """What a process knows of the log. The table has the commits up to `tail.after`, and the tail the rest."""

    head: Head
    tail: Tail
    table_stamp: Stamp = Stamp()
    tail_stamp: tuple[int, int] | None = None


class Follower:
    def __init__(self, table: LogTable, file: TailFile) -> None:
        self._table, self._file = table, file
        self.known = Known(Head(), Tail(0, ""))
        self._was_replaced = False
        self._looks = self._answered = 0
        self._following = threading.Lock()

    def now(self) -> Known:
        """Return the log as of now."""
        if known := self._at_hand():
            return known
        asked_after = self._looks
        with self._following:
            # A look that began after this call did serves it as well.
            if self._answered <= asked_after:
                self._looks += 1
                self._look()
                self._answered = self._looks
            return self.known

    def _at_hand(self) -> Known | None:
        """Return the log as of now if nothing has changed since the last look, or else None. Never wait."""
        refuse_if_forked()
        known = self.known
        is_still = self._file.stamp() == known.tail_stamp and self._table.is_still(
            known.table_stamp
        )
        return known if is_still and not self._was_replaced else None

    def wrote_to_tail(self, before: Known, head: Head, commit: list[Sealed], size: int) -> None:
        """Take note of a commit that this process has made, and still holds the write lock for."""
        with self._following:
            if self.known is before:
                before.tail.add(commit, size)
                self._learn(Known(head, before.tail, before.table_stamp, self._file.stamp()))

    def wrote_to_table(self, before: Known, head: Head, table_version: int) -> None:
        """Take note that this process has brought the table up to `head`, which spares reading that back."""
        with self._following:
            if self.known is before and table_version == before.table_stamp.version + 1:
                stamp = self._table.stamp(table_version)
                self._learn(Known(head, Tail(head.version, head.hash), stamp, before.tail_stamp))

    def _look(self) -> None:
        """Read the tail first: a commit leaves it only once the table has it, so none is missed."""
        known, tail_stamp = self.known, self._file.stamp()
        entries = self._file.since(known.head.version)
        head, tail, stamp = known.head, known.tail, known.table_stamp
        if not self._table.is_still(stamp):
            stamp = self._table.stamp()
            if stamp[:2] != known.table_stamp[:2]:
                head, tail = self._follow_table(known, stamp)
        if self._was_replaced or (head.version > tail.after and not _begins_at(entries, head)):
            raise self._replaced()
        for entry in entries:
            if entry.seq > head.version:
                head = self._follow_tail(head, tail, entry)
        self._learn(Known(head, tail, stamp, tail_stamp))

    def _learn(self, known: Known) -> None:
        has_erased = known.head.erasures > self.known.head.erasures
        self.known = known
        if has_erased:
            self._table.forget_lookups()

    def _follow_table(self, known: Known, stamp: Stamp) -> tuple[Head, Tail]:
        head, tail = known.head, known.tail
        rows = self._table.commits_and_catalog(tail.after if head.version else None)
        hashes = {0: ""} | {row.seq: row.status or "" for row in rows if row.kind == COMMIT}
        differs = any(hashes.get(seq, own) != own for seq, own in tail.hashes.items())
        if stamp.version <= known.table_stamp.version or tail.after not in hashes or differs:
            raise self._replaced()
        if (reached := max(hashes)) == tail.after:
            return head, tail
        if reached >= head.version:
            new = (row for row in rows if row.key == CATALOG and row.seq > head.version)
            head = Head(reached, hashes[reached], head.catalog.plus(new))
        return head, tail.after_version(reached, hashes[reached])

    def _follow_tail(self, head: Head, tail: Tail, entry: Entry) -> Head:
        if (entry.seq, entry.previous) != (head.version + 1, head.hash):
            raise self._damaged(entry, f"does not follow commit {head.version}")
        try:
            commit = decoded(entry.rows)
        except (ValueError, TypeError) as error:
            raise self._damaged(entry, "cannot be read") from error
        tail.add(commit, len(entry.rows))
        catalog = head.catalog.plus(row for row, *_ in commit if row.key == CATALOG)
        return Head(entry.seq, tail.hashes[entry.seq], catalog)

    def _damaged(self, entry: Entry, fault: str) -> StoreError:
        return StoreError(
            f"the store {self._table.database.address} is damaged, as commit {entry.seq} in "
            f"{TAIL} {fault}; restore a backup to a new place"
        )

    def _replaced(self) -> StoreError:
        """Mark the store as replaced and return the error, as all that this process remembers may be untrue."""
        self._was_replaced = True
        return StoreError(
            f"the store {self._table.database.address} was restored, repaired or replaced after it "
            "was opened here; open it again, or restart this process. Nothing was written"
        )


def _begins_at(entries: list[Entry], head: Head) -> bool:
    """Whether the first entry is the head's own commit. Its last row holds its hash."""
    return (
        bool(entries) and entries[0].seq == head.version and head.hash.encode() in entries[0].rows
    )
