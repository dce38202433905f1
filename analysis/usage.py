"""What asking each source has cost."""

import polars as pl

from trackrecord.signals.signal import PRECEDENT
from trackrecord.store.selection import Selection
from trackrecord.store.store import Store


def measured_costs(store: Store, selection: Selection) -> dict[str, float]:
    """By source, the mean cost of a case under its latest version that gave any."""
    columns = ["row", "source", "source_version", "case_cost"]
    rows = store.history.frame(selection.but(rows="counted", costed=True), columns).sort("row")
    version = pl.col("source_version")
    latest = rows.filter(version.eq_missing(version.last().over("source")))
    return dict(latest.group_by("source").agg(pl.mean("case_cost")).sort("source").iter_rows())


def prices(store: Store, selection: Selection) -> tuple[dict[str, float], tuple[str, ...]]:
    """A price for every source, and a note on those that lack one. It is empty if none was measured."""
    if not (measured := measured_costs(store, selection)):
        return {}, ()
    sources = set(store.history.frame(selection, ["source"])["source"].unique())
    free = sorted(sources - measured.keys() - {PRECEDENT})
    notes = (
        (f"no answer of {', '.join(free[:5])} gave a cost, so asking counts as free",)
        if free
        else ()
    )
    return dict.fromkeys(free, 0.0) | measured, notes
