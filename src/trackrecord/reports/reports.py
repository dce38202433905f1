"""The numbers behind the dashboard, as frames. Each is computed once, when first asked for."""

from functools import cached_property

import polars as pl

from trackrecord.arguments import checked
from trackrecord.calibration.backtest import baselines, contributions
from trackrecord.calibration.backtest.reliability import cross_calibrated, reliability
from trackrecord.calibration.fit import agreement
from trackrecord.calibration.fit.overlaps import backing
from trackrecord.calibration.fit.quantities import choices as choices_among
from trackrecord.calibration.metrics import drift, scorecard, selection, series
from trackrecord.calibration.metrics.concordance import krippendorffs_alpha
from trackrecord.calibration.metrics.errors import with_errors
from trackrecord.calibration.metrics.intervals import rate, widened
from trackrecord.calibration.risk.bounds import Bound
from trackrecord.calibration.stages import IS_PRECEDENT
from trackrecord.constrainer.audits import USUAL_BOUND
from trackrecord.constrainer.policy import Policy
from trackrecord.learning.breaches import breach_alerts
from trackrecord.learning.loop.recent import Recent
from trackrecord.learning.loop.status import Status, status
from trackrecord.learning.loop.timeline import Timeline, timeline
from trackrecord.learning.loop.upkeep import runs_by_itself
from trackrecord.memory.precedents.index import PrecedentIndex
from trackrecord.progress import Progress
from trackrecord.reports import automation, breakdowns, choices, costs, listings, score_figures
from trackrecord.reports.backtest import Backtest, backtest, learning_curve
from trackrecord.reports.estimates import estimate
from trackrecord.reports.inputs import MOST_FITTED, ReportInputs, latest_of
from trackrecord.reports.listings import Listing
from trackrecord.reports.plans import Menu, menu
from trackrecord.reports.quantities import Forecasting, coverage_of, error_to_watch, forecasting
from trackrecord.store.history.selection import Selection
from trackrecord.store.history.table import sources_by_arrival
from trackrecord.store.records.calibrations import summaries
from trackrecord.store.samples import UNIT
from trackrecord.store.store import Store


@checked()
class Reports:
    """A store's figures, from `Ledger.reports`. Those of all sources together ignore the source filter."""

    def __init__(
        self,
        store: Store,
        precedent_index: PrecedentIndex,
        progress: Progress,
        selection: Selection,
    ) -> None:
        self._precedent_index = precedent_index
        self._store, self._progress, self._selection = store, progress, selection
        self._everyone = selection.but(sources=None)
        self._catalog = store.catalog(selection.version)
        self._inputs = ReportInputs(store, self._catalog, selection)
        self._alerts: dict[float, pl.DataFrame] = {}
        self._bounds: dict[float | None, pl.DataFrame] = {}
        self.version = store.pin(selection.version)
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
        return scorecard.scorecard(
            self._inputs.signals, coverage=coverage_of(self._store, self._selection)
        )

    @cached_property
    def by_version(self) -> pl.DataFrame:
        """The scorecard with a row for each version, named `SOURCE@VERSION` where a source has several.

        `gap` is the mean confidence less the accuracy of the same answers.
        """
        card = scorecard.scorecard(
            self._inputs.versions, coverage=coverage_of(self._store, self._selection)
        )
        return card.with_columns(gap=pl.col("mean_confidence") - pl.col("claims_accuracy"))

    @cached_property
    def classes(self) -> pl.DataFrame:
        """Each class's precision and recall, as from `Ledger.scorecard(by_class=True)`."""
        return breakdowns.by_class(self._store, self._selection, by_version=False)

    @cached_property
    def confusion(self) -> pl.DataFrame:
        """The confusion matrix of each source and of the decisions: a row for each truth and answer."""
        return breakdowns.confusion(self._store, self._selection)

    @cached_property
    def scores(self) -> pl.DataFrame:
        """The scorecard of each `score`, as from `Ledger.scorecard(score=)`, for the commonest few."""
        return score_figures.cards(self._store, self._selection)

    @cached_property
    def forecasting(self) -> Forecasting | None:
        """A replay of the plain quantities, or None if there are none, or too few truths."""
        return forecasting(self._store, self._everyone, MOST_FITTED)

    @cached_property
    def fields(self) -> pl.DataFrame:
        """Each field's accuracy, as from `Ledger.scorecard(by_field=True)`, for the schemas that have several."""
        several = [
            name for name in self.choices["schema"] if len(self._catalog.schema(name).required) > 1
        ]
        selection = self._selection if several else self._selection.but(case_ids=())
        return breakdowns.by_field(self._store, selection, by_version=False).filter(
            pl.col("schema_id").is_in(several)
        )

    @cached_property
    def costs(self) -> pl.DataFrame:
        """For each `policy` in force that has costs, the mean cost of an unseen case, beside simpler rules."""
        catalog, found = (
            self._catalog,
            [pl.DataFrame(schema=costs.SCHEMA).with_columns(policy=0).clear()],
        )
        if not any(policy.is_priced for policy in catalog.stated_policies()):
            return found[0]
        for schema_id, votes in self._inputs.votes_by_schema.items():
            numbers = {
                domain: catalog.policy_for(schema_id, domain) for domain in votes["domain"].unique()
            }
            for (number,), own in votes.group_by(policy=pl.col("domain").replace_strict(numbers)):
                spent = costs.costs_of_methods(
                    self._store.fits,
                    catalog,
                    schema_id,
                    self._inputs.unseen,
                    own.drop("policy", strict=False),
                )
                found.append(spent.with_columns(policy=number))
        return pl.concat(found).sort("policy", maintain_order=True)

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """The caveats on every figure here: outcomes left out, and labels that are no fair sample."""
        return scorecard.caveats(self._inputs.signals)

    @cached_property
    def methods(self) -> pl.DataFrame:
        """The scores of trackrecord on cases that its calibration did not see, beside the vote and the best source.

        The best source is chosen in hindsight, which favours it.
        """
        found: dict[str, list[pl.DataFrame]] = {baselines.BEST: [], baselines.VOTE: []}
        rivals = [
            (facts, own)
            for facts, votes in self._inputs.votes
            if len(own := votes.filter(~IS_PRECEDENT))
        ]
        for facts, votes in rivals:
            found[baselines.BEST].append(baselines.best_source(votes, votes, len(facts)))
            found[baselines.VOTE].append(baselines.majority_vote(votes, len(facts)))
        if not rivals:
            return pl.DataFrame()
        methods = {
            name: pl.concat(parts).with_columns(unit=pl.int_range(pl.len()))
            for name, parts in found.items()
        }
        ours = (
            methods[baselines.VOTE]
            .select("unit", *UNIT)
            .join(
                self._inputs.unseen.select(*UNIT, "probability", "correct"),
                on=UNIT,
                nulls_equal=True,
            )
        )
        return baselines.compare({baselines.OURS: ours} | methods if len(ours) else methods)

    @cached_property
    def automation(self) -> pl.DataFrame:
        """One row: how many cases are pending, decided and accepted, and the errors of the accepted.

        A decision that a person corrected afterwards still counts, as it was made.
        """
        is_accepted = pl.col("automated") | (
            (pl.col("action") == "accept") & pl.col("reviewer").is_null()
        )
        counts = self._inputs.units.select(
            cases=pl.len(),
            pending=(~pl.col("settled")).sum(),
            ungradable=(
                pl.col("settled") & pl.col("grade").is_null() & pl.col("off_by").is_null()
            ).sum(),
            decided=pl.col("action").count(),
            accepted=is_accepted.sum(),
            waiting=((pl.col("action") == "escalate") & ~pl.col("settled")).sum(),
        )
        accepted, correct = self._inputs.accepted, pl.col("correct")
        trait = selection.selected_overall(
            accepted.with_columns(labelled=correct.is_not_null()), scorecard.TRAITS
        )
        errors = accepted.select(
            *rate(~correct, "error"),
            graded=correct.count(),
            note=pl.lit(trait and selection.in_words(trait), pl.String),
        )
        ungraded = pl.lit(accepted["correct"].null_count())
        return errors.with_columns(
            widened("error", pl.col("graded"), ungraded, pl.lit(bool(trait)))
        ).hstack(counts)

    @cached_property
    def status(self) -> Status:
        """As `Ledger.status`, whatever the filters."""
        return status(self._recent)

    @cached_property
    def timeline(self) -> Timeline:
        """The share automated and its errors over the latest cases, and the loop's events, whatever the filters."""
        return timeline(self._recent)

    @cached_property
    def has_outcomes(self) -> bool:
        everything = Selection(version=self._selection.version, resolved_after=0)
        return not self._store.history.page(everything, ["case_id"], 1).is_empty()

    @cached_property
    def next_step(self) -> str | None:
        """What is left to do before the store runs by itself, or None if it does."""
        if runs_by_itself(self._catalog):
            return None
        if not self.has_outcomes:
            return "import truths or label some cases, and set an error bound"
        if self.calibration is None:
            return "calibrate to see what can be automated, and set an error bound"
        return "set an error bound, and the store audits and refits by itself"

    @cached_property
    def probabilities(self) -> pl.DataFrame:
        """How many decisions there are of each `action`, by the `bin` of their probability."""
        decided = self._inputs.units.drop_nulls("action")
        action = pl.when(pl.col("reviewer").is_null()).then("action").otherwise(pl.lit("reviewed"))
        twentieth = (pl.col("probability") * 20).floor().clip(0, 19) / 20
        return (
            decided.group_by(action=action, bin=twentieth).agg(cases=pl.len()).sort("action", "bin")
        )

    @cached_property
    def max_error(self) -> float | None:
        """The store's error bound or, where only some policies have one, the strictest."""
        general, *others = (policy.max_error for policy in self._catalog.stated_policies())
        return general or min(filter(None, others), default=None)

    @cached_property
    def reliability(self) -> pl.DataFrame:
        """The reliability of raw confidence, and of calibrated confidence from curves that did not see the case."""
        graded = self._inputs.versions.drop_nulls("graded").with_columns(correct="graded")
        graded = graded.filter(pl.col("confidence").count().over("source") > 0)
        calibrated = cross_calibrated(latest_of(graded).filter(~pl.col("late")))
        return pl.concat([reliability(graded, "confidence"), reliability(calibrated, "calibrated")])

    @cached_property
    def errors_by_domain(self) -> pl.DataFrame:
        """For quantities, each source's mean `relative_error` in each domain."""
        known = self._inputs.signals.drop_nulls("off_by").filter("matured", ~pl.col("surplus"))
        cells = with_errors(known).group_by("source", "domain")
        return cells.agg(pl.mean("relative_error"), n=pl.len()).sort("source", "domain")

    @cached_property
    def backing(self) -> pl.DataFrame:
        """For free text, how often a sentence is right, by how much of it the other sources' sentences hold."""
        found = (
            [backing(votes) for _, votes in self._inputs.votes]
            if self._catalog.has("free-text")
            else []
        )
        return max(found, key=len, default=pl.DataFrame())

    @cached_property
    def specialisation(self) -> pl.DataFrame:
        """Accuracy by source and domain, with what a typical answer there adds to its candidate."""
        cells = self._inputs.graded.group_by("source", "domain").agg(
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
    def estimates(self) -> pl.DataFrame:
        """Each source's accuracy and each answer's true share, as from `Ledger.estimate`."""
        return estimate(self._store, self._selection)

    @cached_property
    def agreement(self) -> pl.DataFrame:
        """For each pair of sources, how often they give the same answer, and Cohen's kappa. It needs no outcome."""
        votes = self._inputs.population
        return agreement.with_kappa(agreement.pair_agreement(votes), votes)

    @property
    def agrees_by_degree(self) -> bool:
        """Whether any answers are sentences or quantities, of which `agreement` says little."""
        return self._catalog.has("free-text") or self._catalog.has("quantity")

    @cached_property
    def alpha(self) -> float | None:
        """Krippendorff's alpha of all sources' answers: 1 if they always agree, and 0 if only by chance."""
        return krippendorffs_alpha(choices_among(self._inputs.population).filter(~IS_PRECEDENT))

    @cached_property
    def unverified_ranking(self) -> pl.DataFrame:
        """The sources by the weight that their agreement earns. It is no measure of accuracy."""
        return agreement.ranking(self._inputs.population)

    @cached_property
    def shared_mistakes(self) -> pl.DataFrame:
        return contributions.shared_mistakes(self._inputs.latest)

    @cached_property
    def added_value(self) -> pl.DataFrame:
        """The accuracy lost without each source, on the schema with the most signals."""
        facts, votes = max(
            self._inputs.votes, key=lambda pair: len(pair[1]), default=((), pl.DataFrame())
        )
        if len(votes) == 0 or votes["unit"].n_unique() < 10:
            return pl.DataFrame()
        lost, chosen = contributions.added_value(votes, facts), self._selection.sources
        return lost if chosen is None else lost.filter(pl.col("source").is_in(chosen))

    @cached_property
    def trends(self) -> pl.DataFrame:
        """Each source's scores in periods of equal count, along `when`: a time, or a case number."""
        return series.trends(self._inputs.timeline)

    @cached_property
    def events(self) -> pl.DataFrame:
        """Drift alerts, refits and new source versions, placed along the `when` of `trends`."""
        refits = summaries(self._catalog)
        return series.events(
            self._inputs.timeline, self.alerts(), [(r.number, r.version) for r in refits]
        )

    def alerts(self, false_alarms: float = 0.01, *, score: str | None = None) -> pl.DataFrame:
        """Error rates that have risen. With nothing changed, a call alerts with at most this chance.

        Rows of the kind `bound` come first. They are error bounds that were broken, at their own risk.
        With `score`, it finds the changes in that score, and has `mean_before` and `mean_since`.
        So have the rows on the errors of quantities, which name their `score`.
        """
        if score:
            return score_figures.alerts(self._store, self._selection, score, false_alarms)
        if false_alarms not in self._alerts:
            fair = self._inputs.signals.filter("matured", ~pl.col("late"))
            # Under audit, a label that nobody asked for may be a complaint.
            audited = self._inputs.accepted.filter(
                pl.col("label_probability").is_null() | pl.col("asked")
            )
            score = error_to_watch(fair)
            share = false_alarms / (2 if score else 1)
            risen = drift.alerts(drift.fairly_graded(fair), audited, share)
            grown = (
                [self.alerts(share, score=score).with_columns(score=pl.lit(score))] if score else []
            )
            self._alerts[false_alarms] = pl.concat(
                [risen.clear(), self._breaches, risen, *grown], how="diagonal"
            )
        return self._alerts[false_alarms]

    @cached_property
    def error_coverage(self) -> pl.DataFrame:
        """The error rate of unseen cases by coverage, surest first. As for a bound, an overdue case is an error."""
        return series.error_coverage(automation.counted(self._inputs.tested, USUAL_BOUND))

    def certify(self, max_error: float) -> Bound:
        """Return what `decide` would accept of the selected unseen cases under this bound. It decides nothing."""
        fitted = self.calibration.cases if self.calibration else 0
        return automation.overall(
            self.bounds(max_error), max_error, automation.advice(self._inputs.unseen, fitted)
        )

    def bounds(self, max_error: float | None = None) -> pl.DataFrame:
        """Return, by domain, the thresholds that `decide` would use and the errors under them."""
        if Policy.of(max_error=max_error).max_error is None and not any(
            p.max_error for p in self._catalog.stated_policies()
        ):
            return pl.DataFrame()
        if max_error not in self._bounds:
            self._bounds[max_error] = automation.by_domain(
                self._store, self._catalog, self._everyone, self._inputs.tested, max_error
            )
        return self._bounds[max_error]

    @cached_property
    def backtest(self) -> Backtest:
        return backtest(
            self._store,
            self._precedent_index,
            self._progress,
            self._everyone,
            None,
            None,
            MOST_FITTED,
        )

    @cached_property
    def plans(self) -> Menu:
        """The `costs` and the `spare` sources of `backtest`, with no replay."""
        sizes = {name: len(votes) for name, votes in self._inputs.votes_by_schema.items()}
        return menu(self._store, self._everyone, sizes, MOST_FITTED)

    @cached_property
    def learning(self) -> pl.DataFrame:
        """The backtest's learning curve, which is empty unless precedents are on."""
        return learning_curve(self._store, self._precedent_index, self._everyone)

    def cases(self, search: str = "") -> Listing:
        """The decided cases, or any whose id or text holds each word of `search`, an exact id first."""
        return listings.cases(self._store, self._selection, search)

    def answers(self, source: str, correct: bool | None = None) -> Listing:
        """A source's rows of history."""
        return listings.answers(
            self._store, self._selection.but(sources=(source,), correct=correct)
        )

    def query(self, text: str) -> Listing:
        """The rows of `Ledger.query`, whatever the filters."""
        return listings.queried(self._store, self._selection.version, text)

    @cached_property
    def queue(self) -> pl.DataFrame:
        """The cases that wait for a person, in the order to answer them, each with `why`."""
        return listings.queue(self._store, self._everyone)

    def with_texts(self, cases: pl.DataFrame) -> Listing:
        """Some rows of `queue`, with their cases' texts."""
        return listings.with_texts(self._store, cases)

    @property
    def has_domain_filter(self) -> bool:
        """Whether the store has more domains than the filters leave."""
        return self.specialisation["domain"].n_unique() < len(
            self.choices["domain"]
        ) and self._everyone != Selection(version=self._selection.version)

    @cached_property
    def basis(self) -> str:
        """The store, the version and the filters, in words."""
        return choices.basis(self._store, self._selection)

    @cached_property
    def mismatch(self) -> str | None:
        """A message if the filters name what the store lacks or match nothing, and otherwise None."""
        return choices.mismatch(self._store.history, self._selection, self.choices)

    @cached_property
    def versions(self) -> list[str]:
        """What `Ledger.compare` can be given: each source, and each version of one that has several."""
        return choices.versions(self._store.history, self._selection.version)

    @cached_property
    def common_answers(self) -> pl.DataFrame:
        return choices.common_answers(self._store.history, self._everyone)

    def labels_for(self, domain: str | None) -> list[str]:
        """The labels that a case of this domain is likely to have, the commonest first."""
        return choices.labels_for(self.common_answers, domain)

    @cached_property
    def _recent(self) -> Recent:
        return Recent(self._store, self._selection.version)

    @cached_property
    def _breaches(self) -> pl.DataFrame:
        return breach_alerts(self._store, self._selection)
