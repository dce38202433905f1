"""The numbers behind the dashboard, as frames. Each is computed once, when first asked for."""

from datetime import timedelta
from functools import cached_property

import polars as pl

from trackrecord.analysis import error_bound
from trackrecord.analysis.backtest import Backtest, backtest
from trackrecord.analysis.calibrations import training_votes, unseen_scores
from trackrecord.calibration import baselines, contributions, drift, series
from trackrecord.calibration.bounds import Bound, certify, matured
from trackrecord.calibration.intervals import rate
from trackrecord.calibration.reliability import cross_calibrated, reliability
from trackrecord.calibration.scorecard import graded, scorecard
from trackrecord.constrainer.policy import Policy
from trackrecord.progress import Progress
from trackrecord.store.history import sources_by_arrival
from trackrecord.store.records.calibrations import listings
from trackrecord.store.records.decisions import decisions_of
from trackrecord.store.selection import Selection
from trackrecord.store.store import Store

_MOST_FITTED = 200_000
"""Reports that fit something read the cases of at most this many of the latest signals."""
_SIGNALS = (
    *("position", "case_id", "subject", "schema_id", "domain", "source", "source_version"),
    *("confidence", "opened_at", "facts", "correct", "outcome", "late", "resolved_in"),
)
_DECISIONS = (
    *("case_id", "domain", "opened_at", "outcome"),
    *("action", "reviewer", "blind", "decision_correct"),
)
_BY_CASE_TIME = {"opened_at": "at"}
_UNIT = ["case_id", "subject"]


class Reports:
    """Get one from `Ledger.reports`. What concerns all sources together ignores the source filter."""

    def __init__(self, store: Store, progress: Progress, selection: Selection) -> None:
        self._store, self._progress, self._selection = store, progress, selection
        self._everyone = selection.but(sources=None)
        self._catalog = store.catalog(selection.version)
        self.calibration = store.fits.active(self._catalog)

    @cached_property
    def choices(self) -> dict[str, list[str]]:
        """The store's sources, in order of arrival, domains and schemas, whatever the filters."""
        everything = Selection(version=self._selection.version)
        rows = self._store.history.frame(everything, ["row", "source", "domain", "schema_id"])
        domains, schemas = (
            rows[name].drop_nulls().unique().sort() for name in ("domain", "schema_id")
        )
        return {
            "source": sources_by_arrival(rows),
            "domain": domains.to_list(),
            "schema": schemas.to_list(),
        }

    @cached_property
    def scorecard(self) -> pl.DataFrame:
        return scorecard(self._signals)

    @cached_property
    def methods(self) -> pl.DataFrame:
        """trackrecord on cases that its calibration did not see, beside the vote and the best source.

        The best source is chosen in hindsight, which favours it.
        """
        found: dict[str, list[pl.DataFrame]] = {baselines.BEST: [], baselines.VOTE: []}
        for facts, votes in self._votes:
            found[baselines.BEST].append(baselines.best_source(votes, votes, len(facts)))
            found[baselines.VOTE].append(baselines.majority_vote(votes, len(facts)))
        if not self._votes:
            return pl.DataFrame()
        methods = {
            name: pl.concat(parts).with_columns(unit=pl.int_range(pl.len()))
            for name, parts in found.items()
        }
        ours = (
            methods[baselines.VOTE]
            .select("unit", *_UNIT)
            .join(self._unseen, on=_UNIT, nulls_equal=True)
        )
        return baselines.compare({baselines.OURS: ours} | methods if len(ours) else methods)

    @cached_property
    def automation(self) -> pl.DataFrame:
        """One row: how many cases are pending, decided and accepted, and the errors of the accepted."""
        return self._units.select(
            *rate(~pl.col("decision_correct").filter(_automated()), "error"),
            cases=pl.len(),
            pending=pl.col("outcome").null_count(),
            ungradable=(pl.col("outcome") != "truth").sum(),
            decided=pl.col("action").count(),
            accepted=((pl.col("action") == "accept") & pl.col("reviewer").is_null()).sum(),
            waiting=((pl.col("action") == "escalate") & pl.col("outcome").is_null()).sum(),
            graded=pl.col("decision_correct").filter(_automated()).count(),
        )

    @cached_property
    def max_error(self) -> float | None:
        """The bound of the latest decision in the store, if it had one."""
        page = self._store.history.page(self._everyone.but(decided=True), ["case_id"], 1)
        version = self._store.pin(self._selection.version)
        decisions = decisions_of(self._store.log, version, page["case_id"])
        return decisions[-1].limit.max_error if decisions and decisions[-1].limit else None

    @cached_property
    def reliability(self) -> pl.DataFrame:
        """Of raw confidence, and of calibrated confidence from curves that did not see the case."""
        fair = self._latest.filter(~pl.col("late"))
        calibrated = reliability(cross_calibrated(fair), "calibrated")
        return pl.concat([reliability(self._graded, "confidence"), calibrated])

    @cached_property
    def specialisation(self) -> pl.DataFrame:
        """Accuracy by source and domain, with what a typical answer there adds to its candidate."""
        cells = self._graded.group_by("source", "domain").agg(
            *rate(pl.col("correct"), "accuracy"),
            n=pl.len(),
            schema_id=pl.col("schema_id").mode().min(),
        )
        fits = self.calibration.schemas if self.calibration else {}
        weights = [
            fits[schema].typical_weight(source, domain) if schema in fits else None
            for source, domain, schema in cells.select("source", "domain", "schema_id").iter_rows()
        ]
        cells = cells.with_columns(weight=pl.Series(weights, dtype=pl.Float64))
        return cells.drop("schema_id").sort("source", "domain")

    @cached_property
    def shared_mistakes(self) -> pl.DataFrame:
        return contributions.shared_mistakes(self._latest)

    @cached_property
    def added_value(self) -> pl.DataFrame:
        """The accuracy lost without each source, on the schema with the most signals."""
        facts, votes = max(self._votes, key=lambda pair: len(pair[1]), default=((), pl.DataFrame()))
        if len(votes) == 0 or votes["unit"].n_unique() < 10:
            return pl.DataFrame()
        lost, chosen = contributions.added_value(votes, facts), self._selection.sources
        return lost if chosen is None else lost.filter(pl.col("source").is_in(chosen))

    @cached_property
    def trends(self) -> pl.DataFrame:
        """Each source's scores in periods of equal count, along `when`: a time, or a case number."""
        return series.trends(self._timeline)

    @cached_property
    def events(self) -> pl.DataFrame:
        """Drift alerts, refits and new source versions, placed along the same `when`."""
        refits = listings(self._catalog)
        return series.events(self._timeline, self.alerts(), [(r.number, r.version) for r in refits])

    def alerts(self, false_alarms: float = 0.01) -> pl.DataFrame:
        """Error rates that have risen. With nothing changed, a call alerts with at most this chance."""
        if false_alarms not in self._alerts:
            accepted = self._units.filter(_automated()).select(
                "case_id", "at", correct="decision_correct"
            )
            fair = self._timeline.filter(~pl.col("late"))
            self._alerts[false_alarms] = drift.alerts(
                fair, accepted.drop_nulls("correct"), false_alarms
            )
        return self._alerts[false_alarms]

    @cached_property
    def error_coverage(self) -> pl.DataFrame:
        """The error rate among the surest so many of the unseen cases."""
        return series.error_coverage(self._unseen.drop_nulls("correct"))

    def certify(self, max_error: float) -> Bound:
        """What one overall bound would accept of the selected unseen cases. It decides nothing."""
        policy = Policy.of(max_error=max_error)
        cases = self._unseen.with_columns(at=pl.lit(None, self._unseen["at"].dtype))
        now = self._store.writer.view().now
        return certify(matured(cases, now, timedelta(0), 0), max_error, 1 - policy.confidence)

    def bounds(self, max_error: float | None = None) -> pl.DataFrame:
        """By domain, the thresholds that `decide` would use and the errors under them."""
        return error_bound.in_force(self._store.fits, self._catalog, max_error)

    @cached_property
    def backtest(self) -> Backtest:
        return backtest(self._store, self._progress, self._everyone, None, None, _MOST_FITTED)

    def decisions(
        self, search: str = "", action: str | None = None, limit: int = 200
    ) -> pl.DataFrame:
        """The latest decided cases whose id or text holds `search`."""
        found = pl.any_horizontal(
            pl.col("case_id", "text").str.to_lowercase().str.contains(search.lower(), literal=True)
        )

        def choose(rows: pl.DataFrame) -> pl.DataFrame:
            rows = rows.filter(found) if search else rows
            return rows.unique(["position", "subject"]).sort("row", descending=True).head(limit)

        columns = [
            *_UNIT,
            "action",
            "leading",
            "probability",
            "truth",
            "decision_correct",
            "outcome",
            "domain",
            "text",
            "decision_id",
        ]
        by = ["position", "subject", *(("case_id", "text") if search else ())]
        selection = self._selection.but(decided=True, action=action, pending=action == "escalate")
        return self._store.history.pick(selection, columns, by, choose)

    @cached_property
    def _alerts(self) -> dict[float, pl.DataFrame]:
        return {}

    @cached_property
    def _signals(self) -> pl.DataFrame:
        return self._store.history.frame(self._selection, _SIGNALS).rename(_BY_CASE_TIME)

    @cached_property
    def _graded(self) -> pl.DataFrame:
        return self._signals.filter(graded().is_not_null())

    @cached_property
    def _latest(self) -> pl.DataFrame:
        return self._graded.filter(
            pl.col("position") >= pl.col("position").top_k(_MOST_FITTED).min()
        )

    @cached_property
    def _timeline(self) -> pl.DataFrame:
        return series.in_order(self._graded)

    @cached_property
    def _units(self) -> pl.DataFrame:
        rows = self._store.history.frame(self._everyone, ["position", "subject", *_DECISIONS])
        return series.in_order(rows.unique(["position", "subject"]).rename(_BY_CASE_TIME))

    @cached_property
    def _votes(self) -> list[tuple[tuple[str, ...], pl.DataFrame]]:
        found = training_votes(
            self._store.history, self._everyone.but(resolved_after=0), _MOST_FITTED
        )
        return [(self._catalog.schema(schema_id).required, votes) for schema_id, votes in found]

    @cached_property
    def _unseen(self) -> pl.DataFrame:
        units = self._units.select(*_UNIT, "at").with_columns(resolved=True)
        if self.calibration is None:
            return units.clear().with_columns(probability=0.0, correct=True)
        scores = unseen_scores(
            self._store.history, self._store.fits, self.calibration.number, self._selection.version
        )
        return units.join(
            scores.select(*_UNIT, "probability", "correct"), on=_UNIT, nulls_equal=True
        )


def _automated() -> pl.Expr:
    """Accepted with no person's help, before the outcome was stored."""
    return (pl.col("action") == "accept") & pl.col("reviewer").is_null() & pl.col("blind")
