"""The one table of grades, which scorecards, fits, the error bound, drift and reports all read."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from functools import partial

import polars as pl

from trackrecord.calibration.metrics import maturity
from trackrecord.calibration.sampling.design import OUTSIDE
from trackrecord.store.history.selection import Selection
from trackrecord.store.records.horizons import horizon_of
from trackrecord.store.records.outcomes import resolved_since
from trackrecord.store.samples import UNIT, has_sample, with_sample
from trackrecord.store.store import Store


def grades(
    store: Store,
    selection: Selection,
    columns: Sequence[str],
    by_version: bool = False,
    routed: bool = False,
) -> pl.DataFrame:
    """Return the answers that sources are scored on, with these columns of history."""
    counted = selection.but(rows="counted_by_version" if by_version else "counted")
    return read_grades(store, [counted], columns, routed)


def read_grades(
    store: Store, parts: Sequence[Selection], columns: Sequence[str], routed: bool = False
) -> pl.DataFrame:
    """Read history with `grade`, all that is known, and `graded`, the part that can be averaged with no weights.

    So `graded` is null unless the case has `matured`, and `early` marks a grade that must wait. It
    is null for a `surplus` label too, which was asked for because its case is unsure. The present is
    the time of the commit that is read, so that a pinned read never changes.

    Answers that a plan asked for because of other answers are of harder cases than the rest. Unless
    `routed` is set they are left out, and the source's other rows have their count in `routed`.
    """
    version = store.pin(parts[0].version)
    catalog = store.catalog(version)
    keys = UNIT if has_sample(catalog) else []
    pieces = (
        _read(
            partial(store.history.frame, part), part.rows, [*columns, *keys, "source", "ask_chance"]
        )
        for part in parts
    )
    rows = _in_one_piece(pl.concat(pieces))
    is_routed, has_any = (
        pl.col("ask_chance").is_null(),
        rows["ask_chance"].has_nulls() and not routed,
    )
    rows = rows.with_columns(
        routed=is_routed.sum().over("source") if has_any else pl.lit(0, pl.UInt32)
    )
    rows = rows.filter(~is_routed) if has_any else rows
    rows = maturity.with_maturity(rows, partial(horizon_of, catalog), store.log.time_at(version))
    return _as_grades(with_sample(store, version, rows))


def training_grades(history: pl.DataFrame, columns: Sequence[str], now: datetime) -> pl.DataFrame:
    """Return what `read_grades` does, for the rows that a fit learns from, in a history that no store holds."""
    rows = _read(history.filter("trains").select, "training", columns)
    rows = maturity.with_maturity(rows, lambda *_: timedelta(0), now)
    return _as_grades(rows.with_columns(**OUTSIDE))


def _as_grades(rows: pl.DataFrame) -> pl.DataFrame:
    # A label that was asked for comes whichever way it goes, and not for its case being hard.
    # An audited case may also get its outcome by itself, which is then as early as any other.
    is_an_answer = pl.col("asked") & (
        pl.col("label_probability").is_null() | pl.col("from_review").fill_null(False)
    )
    rows = rows.with_columns(
        pl.col("from_review") & ~pl.col("asked"),
        matured=pl.col("matured") | (is_an_answer & pl.col("known_at").is_not_null()),
        grade="graded",
    )
    return rows.with_columns(
        early=~pl.col("matured") & pl.col("grade").is_not_null(),
        graded=pl.when(pl.col("matured") & ~pl.col("surplus")).then("grade"),
    )


def _read(
    select: Callable[[Sequence[str]], pl.DataFrame], which: str, columns: Sequence[str]
) -> pl.DataFrame:
    """Select the columns for grading. A row that speaks for several draws has their agreement as its confidence.

    `which` is the `Selection.rows` that `select` gives.
    """
    columns = list(dict.fromkeys([*columns, *maturity.COLUMNS, "graded", "from_review"]))
    if "confidence" not in columns:
        return select(columns)
    pooled = "trained_confidence" if which == "training" else "drawn_confidence"
    if which == "training" and "draws" in columns:
        rows = select([*columns, pooled, "trained_draws"])
        rows = rows.with_columns(draws="trained_draws").drop("trained_draws")
    else:
        rows = select([*columns, pooled])
    return rows.with_columns(confidence=pl.coalesce(pooled, "confidence")).drop(pooled)


def _in_one_piece(rows: pl.DataFrame) -> pl.DataFrame:
    """Rechunk a column at a time. Polars would do it for each grouping, and hold all columns twice."""
    return pl.DataFrame([rows.drop_in_place(name).rechunk() for name in rows.columns])


class WaitingCases:
    """The cases whose grades count in no figure yet, for readers that take a few rows at a time."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: tuple[int, int, pl.Series] | None = None

    def at(self, version: int) -> pl.Series:
        """Return the waiting cases' ids, which are found again only after an outcome or a change to the catalog."""
        view = self._store.writer.view_at(self._store.log.head())
        changed_in = view.catalog.at(version).changed_in
        if (
            (known := self._known)
            and known[0] <= version
            and known[1] == changed_in
            and resolved_since(view, known[0]).is_empty()
        ):
            return known[2]
        rows = grades(self._store, Selection(version=version), ["case_id"], routed=True)
        ids = rows.filter(pl.col("grade").is_not_null(), pl.col("graded").is_null())[
            "case_id"
        ].unique()
        if not known or known[0] <= version:
            self._known = version, changed_in, ids
        return ids


def without_grades_of(rows: pl.DataFrame, waiting: pl.Series) -> pl.DataFrame:
    return rows.with_columns(pl.when(~pl.col("case_id").is_in(waiting.implode())).then("graded"))
