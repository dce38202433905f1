"""The tables that reports are made from. Each is read once, when first asked for."""

from functools import cached_property

import polars as pl

from trackrecord.calibration.fit import agreement
from trackrecord.calibration.metrics import scorecard, series
from trackrecord.calibration.sampling.design import SAMPLING
from trackrecord.calibration.stages import IS_PRECEDENT
from trackrecord.learning.error_bound import since_the_last_change
from trackrecord.learning.scoring import graded_votes, no_scores, population, unseen_scores
from trackrecord.store.grades import grades
from trackrecord.store.history.selection import Selection
from trackrecord.store.log.catalog import Catalog
from trackrecord.store.samples import UNIT
from trackrecord.store.store import Store

MOST_FITTED = 200_000
"""Reports that fit something read the cases of at most this many of the latest signals."""
_SIGNALS = *scorecard.COLUMNS, *UNIT, "facts", "resolved_in", "probability", "agreed", "audit"
_DECISIONS = (
    *(*UNIT, "outcome", "action", "reviewer", "leading", "probability"),
    *("settled", "agreement", "from_review", "automated", "automated_correct", "off_by"),
)
_AS_OF_NOW = "matured", *SAMPLING
_BY_CASE_TIME = {"opened_at": "at"}


def latest_of(signals: pl.DataFrame) -> pl.DataFrame:
    return signals.filter(pl.col("position") >= pl.col("position").top_k(MOST_FITTED).min())


class ReportInputs:
    def __init__(self, store: Store, catalog: Catalog, selection: Selection) -> None:
        self._store, self._catalog, self._selection = store, catalog, selection
        self._everyone = selection.but(sources=None)

    @cached_property
    def population(self) -> pl.DataFrame:
        """The votes of the schema that has the most, with outcomes or not."""
        found = population(self._store, self._everyone.but(planned=False), MOST_FITTED)[0].values()
        return max(found, key=len, default=pl.DataFrame(schema=agreement.VOTES))

    @cached_property
    def signals(self) -> pl.DataFrame:
        return grades(self._store, self._selection, _SIGNALS).rename(_BY_CASE_TIME)

    @cached_property
    def graded(self) -> pl.DataFrame:
        return self.signals.drop_nulls("graded").with_columns(correct="graded")

    @cached_property
    def latest(self) -> pl.DataFrame:
        return latest_of(self.graded)

    @cached_property
    def versions(self) -> pl.DataFrame:
        """The signals that each version is scored on, with a source of several versions named `SOURCE@VERSION`."""
        if self.signals.filter(~IS_PRECEDENT)["source_version"].is_null().all():
            return self.signals
        rows = grades(self._store, self._selection, _SIGNALS, by_version=True).rename(_BY_CASE_TIME)
        named = pl.format("{}@{}", "source", pl.col("source_version").fill_null(""))
        has_several = (pl.n_unique("source_version").over("source") > 1) & ~IS_PRECEDENT
        return rows.with_columns(source=pl.when(has_several).then(named).otherwise("source"))

    @cached_property
    def timeline(self) -> pl.DataFrame:
        return series.in_order(self.graded)

    @cached_property
    def units(self) -> pl.DataFrame:
        rows = grades(self._store, self._everyone, _DECISIONS, routed=True).rename(_BY_CASE_TIME)
        return rows.sort("position", "grade", "agreement").unique(
            ["position", "subject"], keep="first", maintain_order=True
        )

    @cached_property
    def accepted(self) -> pl.DataFrame:
        """The matured decisions that were accepted with no person's help, in the form of signals."""
        return self.units.filter("automated", "matured").with_columns(
            correct=pl.when(~pl.col("surplus")).then("automated_correct"),
            answer="leading",
            confidence="probability",
            source_version=None,
        )

    @cached_property
    def votes(self) -> list[tuple[tuple[str, ...], pl.DataFrame]]:
        found = self.votes_by_schema.items()
        return [(self._catalog.schema(schema_id).required, votes) for schema_id, votes in found]

    @cached_property
    def votes_by_schema(self) -> dict[str, pl.DataFrame]:
        return dict(graded_votes(self._store, self._everyone, MOST_FITTED))

    @cached_property
    def tested(self) -> pl.DataFrame:
        """Those of `unseen` that speak for the bound now."""
        calibration = self._store.fits.active(self._catalog)
        return (
            since_the_last_change(self.unseen, self._catalog.at(calibration.version))
            if calibration
            else self.unseen
        )

    @cached_property
    def unseen(self) -> pl.DataFrame:
        """The selected cases that have matured or are in the sample."""
        if (number := self._catalog.active_calibration) is None:
            return no_scores().with_columns(since=False)
        scores = unseen_scores(self._store, number, self._selection.version)
        now = self.units.filter(pl.col("matured") | (pl.col("sample_weight") > 0))
        now = now.select(*UNIT, *_AS_OF_NOW)
        return scores.drop(_AS_OF_NOW).join(now, UNIT, nulls_equal=True, maintain_order="left")
