"""The one table of grades, which scorecards, fits, the error bound, drift and reports all read."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial

import polars as pl

from trackrecord.calibration.metrics import maturity
from trackrecord.calibration.metrics.maturity import Horizons, Maturity
from trackrecord.calibration.metrics.tallies import Parts
from trackrecord.calibration.sampling.design import OUTSIDE
from trackrecord.store.history.selection import Selection
from trackrecord.store.records.horizons import horizon_of
from trackrecord.store.records.outcomes import resolved_since
from trackrecord.store.samples import UNIT, has_sample, with_sample
from trackrecord.store.store import Store

_POOLED = (
    {"confidence": "drawn_confidence"},
    {"confidence": "trained_confidence", "draws": "trained_draws"},
)
"""The columns that stand in for others where a source drew several answers: in figures, and in fits."""


def grades(
    store: Store,
    selection: Selection,
    columns: Sequence[str],
    by_version: bool = False,
    routed: bool = False,
) -> pl.DataFrame:
    """Return the answers that sources are scored on, with these columns of history."""
    return read_grades(store, [selection.but(rows=_counted(by_version))], columns, routed)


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
    wanted = _with_keys(store, version, [*columns, *maturity.COLUMNS])
    rows = pl.concat(
        _pooled(store.history.frame(part, _stored(part.rows, wanted)), part.rows) for part in parts
    )
    rows = _in_one_piece(rows)
    rows = _without_routed(rows, {} if routed else _routed_counts(rows))
    rows = maturity.with_maturity(rows, _horizons(store, version), store.log.time_at(version))
    return _as_grades(with_sample(store, version, rows))


def grades_in_parts(store: Store, selection: Selection, by_version: bool = False) -> Parts:
    """Return a reader of what `grades` does, which holds only a part of it in memory at a time."""
    version = store.pin(selection.version)
    counted = selection.but(rows=_counted(by_version), version=version)
    routed: Counter[str] = Counter()

    def for_maturity() -> Iterator[pl.DataFrame]:
        for part in store.history.parts(counted, [*maturity.COLUMNS, "source", "ask_chance"]):
            routed.update(found := _routed_counts(part))
            yield _without_routed(part, found)

    matured = Maturity.of(for_maturity(), _horizons(store, version), store.log.time_at(version))

    def read(columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        stored = _stored(counted.rows, _with_keys(store, version, [*columns, *matured.columns]))
        for part in store.history.parts(counted, stored):
            rows = matured.applied(_without_routed(_pooled(part, counted.rows), routed))
            yield _as_grades(with_sample(store, version, rows))

    return read


def training_grades(history: pl.DataFrame, columns: Sequence[str], now: datetime) -> pl.DataFrame:
    """Return what `read_grades` does, for the rows that a fit learns from, in a history that no store holds."""
    stored = _stored("training", [*columns, *maturity.COLUMNS])
    rows = _pooled(history.filter("trains").select(stored), "training")
    return _as_grades(maturity.with_maturity(rows, None, now).with_columns(**OUTSIDE))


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


def _counted(by_version: bool) -> str:
    return "counted_by_version" if by_version else "counted"


def _horizons(store: Store, version: int) -> Horizons | None:
    catalog = store.catalog(version)
    is_stated = catalog.rows("horizon") or any(policy.horizon for policy in catalog.policies)
    return partial(horizon_of, catalog) if is_stated else None


def _with_keys(store: Store, version: int, columns: Sequence[str]) -> list[str]:
    keys = UNIT if has_sample(store.catalog(version)) else []
    return [*columns, *keys, "source", "ask_chance"]


def _routed_counts(rows: pl.DataFrame) -> dict[str, int]:
    routed = rows.select(pl.col("source").filter(pl.col("ask_chance").is_null()))
    return dict(routed["source"].value_counts().rows())


def _without_routed(rows: pl.DataFrame, counts: Mapping[str, int]) -> pl.DataFrame:
    if not counts:
        return rows.with_columns(routed=pl.lit(0, pl.UInt32))
    own = pl.col("source").replace_strict(counts, default=0, return_dtype=pl.UInt32)
    return rows.drop_nulls("ask_chance").with_columns(routed=own)


def _stored(which: str, columns: Sequence[str]) -> list[str]:
    """Return the columns of history that grading takes, for the `Selection.rows` named `which`."""
    pooled = [own for name, own in _POOLED[which == "training"].items() if name in columns]
    return list(dict.fromkeys([*columns, "graded", "from_review", *pooled]))


def _pooled(rows: pl.DataFrame, which: str) -> pl.DataFrame:
    """Give a row that speaks for several draws their agreement as its confidence."""
    if "confidence" not in rows.columns:
        return rows
    pooled = _POOLED[which == "training"]["confidence"]
    rows = rows.with_columns(confidence=pl.coalesce(pooled, "confidence")).drop(pooled)
    if "trained_draws" in rows.columns:
        return rows.drop("draws").rename({"trained_draws": "draws"})
    return rows


def _in_one_piece(rows: pl.DataFrame) -> pl.DataFrame:
    """Rechunk a column at a time. Polars would do it for each grouping, and hold all columns twice."""
    height, empty = len(rows), [own for own in rows.clear() if not rows[own.name].count()]
    full = (name for name in rows.columns if rows[name].count())
    whole = pl.DataFrame([rows.drop_in_place(name).rechunk() for name in list(full)], height=height)
    # As literals, the columns that hold nothing cost nothing to keep, sort and filter.
    return whole.with_columns(pl.lit(None, own.dtype).alias(own.name) for own in empty)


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
