"""Replays the store's history without writing to it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import timedelta

import polars as pl

from trackrecord.calibration.backtest import learning_curve as curves
from trackrecord.calibration.backtest.baselines import BEST, OURS, VOTE, compare
from trackrecord.calibration.backtest.replay import (
    Recall,
    replay,
    stretches,
)
from trackrecord.calibration.metrics import scorecard
from trackrecord.errors import Invalid
from trackrecord.learning.calibrations import check_half_life
from trackrecord.learning.hindsight import recall_for
from trackrecord.learning.prices import prices
from trackrecord.learning.scoring import graded_votes
from trackrecord.memory.precedents.index import PrecedentIndex
from trackrecord.progress import Progress
from trackrecord.reports.plans import menu
from trackrecord.reports.quantities import forecasting
from trackrecord.signals.signal import PRECEDENT
from trackrecord.store.grades import grades
from trackrecord.store.history.selection import Selection
from trackrecord.store.log.head import Head
from trackrecord.store.records.precedents import are_on, were_ever_on
from trackrecord.store.store import Store
from trackrecord.tasks.labels import PLAIN_SCHEMA

_MOST_IN_A_CURVE = 30_000
"""The most signals, the latest ones, that a learning curve reads."""
_COLD_SHARE = 0.25


@dataclass(frozen=True)
class Backtest:
    methods: pl.DataFrame
    """trackrecord, the best source so far and the vote. `lead` is trackrecord's paired lead."""
    costs: pl.DataFrame
    """For each plan, its `calls`, `cost`, `accuracy`, share `automated`, and whether it is `in_force`."""
    version: int
    notes: tuple[str, ...] = ()
    """Why the cases that were replayed may not stand for the rest."""
    learning: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=curves.SCHEMA))
    """Where precedents are on, the learning curve with them and without."""
    quantities: pl.DataFrame = field(default_factory=pl.DataFrame)
    """For plain quantities, the errors and coverage of trackrecord, the best source so far, the median and the mean."""
    spare: tuple[str, ...] = ()
    """The sources that the plan never asks, and that can be switched off."""


def backtest(
    store: Store,
    precedent_index: PrecedentIndex,
    progress: Progress,
    selection: Selection,
    half_life: timedelta | None,
    costs: Mapping[str, float] | None,
    most: int,
) -> Backtest:
    version = store.pin(selection.version)
    selection = selection.but(version=version)
    check_half_life(half_life)
    priced = prices(store, selection, costs)[1]
    parts, first_unit, sizes = [], 0, {}
    for schema_id, votes, recall in _replayable(store, precedent_index, selection, most):
        facts, units = store.catalog().schema(schema_id).required, votes["unit"].n_unique()
        sizes[schema_id] = len(votes)
        for done, part in enumerate(replay(votes, facts, half_life, recall), 1):
            parts.append(part.with_columns(pl.col("unit") + first_unit))
            progress("Replaying", done, len(stretches(units)))
        first_unit += votes["unit"][-1] + 1
    replayed = forecasting(store, selection, most, half_life)
    quantities = replayed.methods if replayed else pl.DataFrame()
    if replayed and not parts:
        notes = scorecard.caveats(grades(store, selection, scorecard.COLUMNS))
        return Backtest(pl.DataFrame(), pl.DataFrame(), version, notes, quantities=quantities)
    if not parts:
        raise Invalid(
            "there is nothing to replay: no matured case has signals and a later outcome that grades them all"
        )
    found = {key[0]: own for key, own in pl.concat(parts, how="diagonal").group_by("method")}
    methods = compare({name: found[name] for name in (OURS, BEST, VOTE)})
    notes = *scorecard.caveats(grades(store, selection, scorecard.COLUMNS)), *priced
    if (cold := found[OURS]["cold"].sum()) > _COLD_SHARE * len(found[OURS]):
        notes += (
            f"no outcome was known yet when {cold:,} of the {len(found[OURS]):,} cases were answered, so there every "
            "method is the majority vote; the report compares them on held-out cases instead",
        )
    curve = learning_curve(store, precedent_index, selection)
    plans = menu(store, selection, sizes, most, half_life, costs)
    return Backtest(methods, plans.costs, version, notes, curve, quantities, plans.spare)


def learning_curve(
    store: Store, precedent_index: PrecedentIndex, selection: Selection
) -> pl.DataFrame:
    if are_on(store.catalog(selection.version)):
        for _, votes, recall in _replayable(store, precedent_index, selection, _MOST_IN_A_CURVE):
            if recall:
                return curves.learning_curve(votes, PLAIN_SCHEMA.required, recall)
    return pl.DataFrame(schema=curves.SCHEMA)


def _replayable(
    store: Store, precedent_index: PrecedentIndex, selection: Selection, most: int
) -> Iterator[tuple[str, pl.DataFrame, Recall | None]]:
    """Yield each schema's votes without precedents, and for plain answers a `Recall` that finds them anew."""
    catalog = store.catalog(version := store.pin(selection.version))
    if were_ever_on(catalog):
        selection = selection.but(others_than=PRECEDENT)
    view = store.writer.view_at(Head(version, "", catalog))
    for schema_id, votes in graded_votes(store, selection, most):
        remembers = are_on(catalog) and catalog.task(schema_id, None).is_plain
        yield schema_id, votes, recall_for(view, precedent_index, votes) if remembers else None
