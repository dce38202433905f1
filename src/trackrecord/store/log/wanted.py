"""Which rows of the log a read wants, as LanceDB is asked and as the tail is searched."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

import polars as pl
from lancedb.expr import Expr, col

from trackrecord.store.log.rows import Row

Keys = Sequence[str] | pl.Series


class Wanted(NamedTuple):
    """The rows of the commits that follow `after`, up to `until`, whose columns are `one_of` some values."""

    after: int
    until: int
    one_of: Mapping[str, Keys]
    between: tuple[str, str] | None = None
    """The first and the last key."""

    def where(self, but: Collection[str] = ()) -> Expr:
        """Return LanceDB's filter, leaving out the lists of the columns in `but`."""
        seq = col("seq")
        # From the start, the index of `seq` would list the whole log. A sum keeps Lance off it.
        where = (seq > self.after) & (seq <= self.until) if self.after else seq + 0 <= self.until
        if self.between:
            where &= (col("key") >= self.between[0]) & (col("key") <= self.between[1])
        for name in self.one_of.keys() - but:
            where &= col(name).isin(list(self.one_of[name]))
        return where

    def among(self, rows: Iterable[Row]) -> list[Row]:
        """Return those that are wanted among some rows of the right commits."""
        found = list(rows)
        for name, values in self.one_of.items():
            if found:
                value_of, allowed = attrgetter(name), set(values)
                found = [row for row in found if value_of(row) in allowed]
        if between := self.between:
            found = [row for row in found if between[0] <= row.key <= between[1]]
        return found
