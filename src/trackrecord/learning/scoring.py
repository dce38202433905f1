"""Reads history as votes, and scores cases by a calibration that did not see them."""

from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

import polars as pl

from trackrecord.calibration.fit import class_scores
from trackrecord.calibration.fit.prediction import FIELD, score
from trackrecord.calibration.fit.quantities import has_quantities
from trackrecord.calibration.fit.votes import COLUMNS
from trackrecord.calibration.panels import members
from trackrecord.calibration.quantities.columns import IS_QUANTITY
from trackrecord.calibration.stages import END, IS_PRECEDENT
from trackrecord.signals.signal import PLAIN
from trackrecord.store.grades import read_grades
from trackrecord.store.history.selection import Selection
from trackrecord.store.log.catalog import Catalog
from trackrecord.store.records.precedents import are_on, are_withdrawn
from trackrecord.store.samples import UNIT
from trackrecord.store.store import Store

MOST_SIGNALS = 1_000_000
"""A fit reads the cases of at most this many of the latest resolved signals, and as many pending."""
_LABELS_PER_SIGNAL = 3
"""So many listed labels take the room of one more signal."""
_SCORES: dict[str, Any] = {
    **dict.fromkeys((*UNIT, "domain"), pl.String),
    "at": pl.Datetime("us", "UTC"),
    **dict.fromkeys(
        ("resolved", "matured", "fully_graded", "from_review", "correct", "contested"), pl.Boolean
    ),
    **dict.fromkeys(("asked", "surplus", "correct_alone"), pl.Boolean),
    **dict.fromkeys(("probability", "sample_weight", "sparsity", "alone"), pl.Float64),
    **dict.fromkeys(("label_probability", "label_level"), pl.Float64),
    "position": pl.Int64,
    "supporters": pl.UInt32,
    "panel": pl.List(pl.String),
    "fields": pl.List(FIELD),
    "planned": pl.List(END),
    **class_scores.COLUMNS,
}
_EVER = datetime.min.replace(tzinfo=UTC)


def all_votes(
    store: Store, selection: Selection, most: int = MOST_SIGNALS, undated_pending: bool = True
) -> Iterator[tuple[str, pl.DataFrame]]:
    """Yield each schema's votes on the latest cases, leaving out signals made after their outcome.

    Cases that followed a plan are left out too, as who answered them depends on the answers.
    """
    selection = selection.but(rows="training", planned=False)
    resolved = latest_cases(
        store, selection.but(resolved_after=selection.resolved_after or 0), most
    )
    pending = selection.but(pending=True, resolved_after=None, from_position=resolved.from_position)
    if not undated_pending:  # Dated ones show how far outcomes have come in.
        pending = pending.but(since=selection.since or _EVER)
    return _votes_of(store, [resolved, latest_cases(store, pending, most)])


def population(
    store: Store, selection: Selection, most: int = 2 * MOST_SIGNALS
) -> tuple[dict[str, pl.DataFrame], int]:
    """Return each schema's votes that sources are scored on in the latest cases, and the position where those begin."""
    latest = latest_cases(store, selection.but(rows="counted"), most)
    return dict(_votes_of(store, [latest])), latest.from_position or 0


def _votes_of(store: Store, parts: Sequence[Selection]) -> Iterator[tuple[str, pl.DataFrame]]:
    rows, version = read_grades(store, parts, COLUMNS, routed=True), parts[0].version
    comparisons, catalog = store.history.comparisons(version), store.catalog(version)
    if are_withdrawn(catalog):
        rows = rows.filter(~IS_PRECEDENT)
    for (schema_id,), own in sorted(rows.group_by("schema_id"), key=lambda group: group[0]):
        if len(found := catalog.task(schema_id, None).votes(own, comparisons(schema_id))):
            yield schema_id, _with_floors(found, catalog, schema_id)


def graded_votes(
    store: Store, selection: Selection, most: int, quantities: bool = False
) -> Iterator[tuple[str, pl.DataFrame]]:
    """Yield each schema's votes on matured cases with a grade for every source, so that methods can be compared.

    They are those on plain `quantities` if that is set, and otherwise all the others.
    """
    for schema_id, found in all_votes(store, selection, most, undated_pending=False):
        is_one = pl.lit(schema_id == PLAIN) & (has_quantities(found) and IS_QUANTITY)
        found = found.filter(is_one == quantities)
        if len(graded := found.filter("known", "fully_graded", ~pl.col("surplus"))):
            yield schema_id, graded.with_columns(unit=pl.col("unit").rle_id())


def as_scores(predicted: pl.DataFrame, votes: pl.DataFrame, schema_id: str) -> pl.DataFrame:
    """Return the scores that are kept of each case. The leading answer is only a number, as erasure cannot reach it."""
    panels = votes.filter("heard").group_by("unit").agg(panel=members().unique().sort())
    scores = predicted.join(panels, on="unit", maintain_order="left")
    return scores.select(
        *_SCORES, leading=pl.col("leading").rank("dense"), schema_id=pl.lit(schema_id)
    )


def unseen_scores(store: Store, number: int, version: int | None = None) -> pl.DataFrame:
    """A calibration's held-out scores, and its predictions for the cases resolved `since`."""
    with_precedents = are_on(store.catalog(version))
    calibration = store.fits.as_applied(number, with_precedents)
    held_out = store.fits.scores(number, with_precedents).with_columns(since=False)
    later, selection = [], Selection(resolved_after=calibration.version, version=version)
    for schema_id, own in all_votes(store, selection, undated_pending=False):
        fit = calibration.schemas.get(schema_id)
        if fit and len(own := without_sources(own, fit.shadow).filter("resolved", "heard")):
            predicted = score(fit, own)
            later.append(as_scores(predicted, own, schema_id).with_columns(since=True))
    parts = held_out.filter("resolved"), *later, held_out.filter(~pl.col("resolved"))
    return pl.concat(parts, how="diagonal").unique(UNIT, keep="first", maintain_order=True)


def no_scores() -> pl.DataFrame:
    return pl.DataFrame(schema=_SCORES | {"leading": pl.UInt32, "schema_id": pl.String})


def latest_cases(store: Store, selection: Selection, most: int) -> Selection:
    """Narrow a selection to the latest cases, of about `most` signals."""

    def sizes() -> pl.DataFrame:
        parts = store.history.parts(selection, ["position", "labels_listed"])
        own = pl.len() + pl.sum("labels_listed") / _LABELS_PER_SIGNAL
        return pl.concat(part.group_by("position").agg(size=own) for part in parts)

    cases, size = store.history.reading(sizes), pl.col("size")
    if cases["size"].sum() <= most:
        return selection
    kept = cases.sort("position", descending=True).filter(size.cum_sum() - size < most)
    return selection.but(from_position=kept["position"].min())


def _with_floors(votes: pl.DataFrame, catalog: Catalog, schema_id: str) -> pl.DataFrame:
    """Add whether each vote is `heard`, under the floors of the policy in force."""
    floors = [
        (domain, source, floor)
        for domain in votes["domain"].unique()
        for source, floor in catalog.policy(schema_id, domain).floors.items()
    ]
    if not floors:
        return votes.with_columns(heard=True)
    table = pl.DataFrame(
        floors, {"domain": pl.String, "source": pl.String, "floor": pl.Float64}, orient="row"
    )
    votes = votes.join(table, ["domain", "source"], "left", nulls_equal=True, maintain_order="left")
    return votes.with_columns(heard=(pl.col("confidence") >= pl.col("floor")).fill_null(True)).drop(
        "floor"
    )


def without_sources(votes: pl.DataFrame, sources: Collection[str]) -> pl.DataFrame:
    """Return the votes of the other sources. An outcome that graded only those left out tells nothing."""
    if not sources:
        return votes
    others = votes.filter(~pl.col("source").is_in(list(sources)))
    tells = pl.col("right").is_not_null() | (
        has_quantities(votes) and pl.col("true_value").is_not_null()
    )
    return others.with_columns(known=pl.col("known") & tells.any().over("unit"))
