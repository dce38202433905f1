"""Reads a score, for its scorecard and its drift."""

import polars as pl

from trackrecord.calibration.metrics import drift, score_cards
from trackrecord.outcomes.feedback import SUCCESS
from trackrecord.store.history.selection import Selection
from trackrecord.store.scores import score_names, scored
from trackrecord.store.store import Store

_MOST_SCORES = 12


def card(store: Store, selection: Selection, score: str, by_version: bool = False) -> pl.DataFrame:
    by, answers = (
        ["source", *["source_version"] * by_version],
        scored(store, selection, score, by_version),
    )
    return score_cards.score_card(
        answers, by, store.catalog(selection.version).is_lower_better(score)
    )


def cards(store: Store, selection: Selection) -> pl.DataFrame:
    def named(score: str, chosen: Selection) -> pl.DataFrame:
        is_lower = store.catalog(selection.version).is_lower_better(score)
        found = card(store, chosen, score)
        return found.select(
            pl.lit(score).alias("score"), pl.all(), lower_is_better=pl.lit(is_lower)
        )

    found = (named(score, selection) for score in score_names(store, selection)[:_MOST_SCORES])
    return pl.concat([named(SUCCESS, selection.but(case_ids=("",))).clear(), *found])


def alerts(store: Store, selection: Selection, score: str, false_alarms: float) -> pl.DataFrame:
    cases = (
        score_cards.per_case(scored(store, selection, score)).filter("matured").drop_nulls("value")
    )
    return drift.score_alerts(
        cases, store.catalog(selection.version).is_lower_better(score), false_alarms
    )
