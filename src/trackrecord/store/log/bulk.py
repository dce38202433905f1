"""Rows that are staged as a frame."""

from collections.abc import Collection, Sequence
from pathlib import Path
from tempfile import TemporaryFile
from weakref import finalize

import polars as pl

from trackrecord.store.log.rows import Row, as_frame


class Bulk:
    """Holds its rows in memory or, once it is `set_aside`, in a file that has no name and so cannot outlive it."""

    def __init__(self, rows: pl.DataFrame) -> None:
        self._size, self._kinds = len(rows), set(rows["kind"].unique())
        self._kept, self._aside = rows, list[str]()

    def __len__(self) -> int:
        return self._size

    def set_aside(self, folder: Path | None) -> None:
        """Move the columns that vary to a file. The others take no room as literals."""
        self._file = TemporaryFile(dir=folder)  # noqa: SIM115
        finalize(self, self._file.close)
        alike = {own.name: pl.lit(own[0], own.dtype) for own in self._kept if _is_constant(own)}
        varying = self._kept.drop(alike)
        varying.write_ipc(self._file, compression="lz4")
        self._kept, self._aside = pl.DataFrame().select(**alike), varying.columns

    def rows(
        self, kinds: Collection[str] | None = None, columns: Sequence[str] = Row._fields
    ) -> pl.DataFrame:
        """Return all the rows, or none if it has none of these kinds."""
        if kinds is not None and self._kinds.isdisjoint(kinds):
            return as_frame([], columns)
        if not self._aside:
            return self._kept.select(columns)
        self._file.seek(0)
        read = pl.read_ipc(self._file, columns=[n for n in self._aside if n in {*columns, "pos"}])
        return read.with_columns(
            pl.lit(own[0], own.dtype).alias(own.name) for own in self._kept
        ).select(columns)


def _is_constant(column: pl.Series) -> bool:
    if nulls := column.null_count():
        return nulls == len(column)
    return bool(column[0] == column[-1] and (column == column[0]).all())


Run = list[Row] | Bulk
"""Rows that follow each other in a commit, staged one by one or in bulk."""
