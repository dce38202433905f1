"""What asking each source has cost."""

from collections.abc import Mapping

import polars as pl

from trackrecord.calibration.metrics.series import oldest_first
from trackrecord.errors import Invalid, several, shown
from trackrecord.signals.signal import PRECEDENT
from trackrecord.store.history.selection import Selection
from trackrecord.store.store import Store

_MOST_NAMED = 5


def measured_costs(store: Store, selection: Selection) -> dict[str, float]:
    """Return each source's mean cost of a case, under its latest version that gave any."""
    return dict(_measured(store, selection).select("source", "cost").iter_rows())


def prices(
    store: Store, selection: Selection, stated: Mapping[str, float] | None
) -> tuple[Mapping[str, float], tuple[str, ...]]:
    """Return what plans count for a call, and notes on those that are not a source's plain mean cost.

    A source whose price is not `stated`, here or to the store, keeps its measured one. Where none was
    measured, it costs 1.
    """
    measured, stated, kept = (
        _measured(store, selection),
        dict(stated or {}),
        store.catalog(selection.version).prices,
    )
    if not (stated or kept) and measured.is_empty():
        return {}, ()
    sources = set(store.history.frame(selection, ["source"])["source"].unique())
    if unknown := sorted(stated.keys() - sources):
        known = shown(sorted(sources))
        raise Invalid(f"{shown(unknown[0])} has a cost, but is not in {known}", "costs")
    stated = kept | stated
    if measured.is_empty():
        return stated, ()
    measured, sources = (
        measured.filter(~pl.col("source").is_in(list(stated))),
        sources - stated.keys(),
    )
    changed = measured.filter("has_older").head(_MOST_NAMED)
    notes = [
        f"the cost of {source} is that of its latest version, from {several(count, 'answer')}"
        for source, count in changed.select("source", "answers").iter_rows()
    ]
    if free := sources - {*measured["source"], PRECEDENT}:
        notes.append(f"no answer of {_named(free)} gave a cost, so asking counts as free")
    return dict.fromkeys(free, 0.0) | dict(measured["source", "cost"].iter_rows()) | stated, tuple(
        notes
    )


def _measured(store: Store, selection: Selection) -> pl.DataFrame:
    columns = ["row", "at", "source", "source_version", "case_cost"]
    rows = oldest_first(store.history.frame(selection.but(rows="counted", costed=True), columns))
    is_latest = pl.col("source_version").eq_missing(pl.last("source_version"))
    by_source = rows.group_by("source").agg(
        cost=pl.col("case_cost").filter(is_latest).mean(),
        answers=is_latest.sum(),
        has_older=~is_latest.all(),
    )
    return by_source.sort("source")


def _named(sources: set[str]) -> str:
    return ", ".join(sorted(sources)[:_MOST_NAMED])
