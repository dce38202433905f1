"""Fits a calibration to a store's outcomes, and says what a calibration would accept. Nothing is stored."""

from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta

import polars as pl

from trackrecord.calibration.fit.agreement import unverified_fit
from trackrecord.calibration.fit.planning import Goals
from trackrecord.calibration.fit.prediction import predict, score
from trackrecord.calibration.fit.quantities import has_quantities
from trackrecord.calibration.fit.training import FOLDS
from trackrecord.calibration.model import Calibration, SchemaFit
from trackrecord.calibration.stages import IS_PRECEDENT
from trackrecord.constrainer.audits import USUAL_BOUND
from trackrecord.constrainer.inputs import RULES
from trackrecord.errors import Invalid
from trackrecord.learning import fit_notes
from trackrecord.learning.acceptance import with_acceptance
from trackrecord.learning.hindsight import precedents_gain
from trackrecord.learning.prices import measured_costs, prices
from trackrecord.learning.scoring import all_votes, as_scores, no_scores, without_sources
from trackrecord.progress import Progress
from trackrecord.signals.signal import PRECEDENT
from trackrecord.store.history.selection import Selection
from trackrecord.store.log.catalog import Catalog
from trackrecord.store.records.calibrations import WITHOUT_PRECEDENTS, Draft
from trackrecord.store.records.changes import Change, last_change
from trackrecord.store.records.precedents import are_left_to_the_store, are_on
from trackrecord.store.scores import notes_on_missing_scores
from trackrecord.store.store import Store

COMPARABLE = pl.col("matured") & pl.col("fully_graded") & ~pl.col("surplus")
_BEFORE_A_CHANGE = 150
"""All the cases before a change together count as so many."""
_RECENT_CASES, _MOST_BOUNDS = 200, 3
BY_SCORES = (
    "right_if grades the answers that no person has, so the probabilities and any bound go by that score; "
    "`estimate` shows how far people differ from it"
)
_NOTHING_TO_LEARN = (
    "no case has both signals and a later outcome, and none has two sources to compare; "
    "resolve a case, import a truth column, or set right_if for a score. "
    "A signal made after its outcome was known does not count, so give old signals their times"
)


class Drafter:
    """Holds the votes of one store version, from which several calibrations can be tried."""

    def __init__(
        self, store: Store, progress: Progress, half_life: timedelta | None, notes: Sequence[str]
    ) -> None:
        """Read the votes. Each draft's notes begin with `notes`."""
        self._store, self._progress, self._half_life = store, progress, half_life
        self.version = store.pin()
        self.catalog = store.catalog(self.version)
        self._notes = (*notes, *notes_on_missing_scores(store, self.catalog.stated_policies()))
        self._costs = measured_costs(store, Selection(version=self.version))
        self._prices = prices(store, Selection(version=self.version), None)[0]
        self.votes = {
            schema_id: _faded(own, last_change(self.catalog, schema_id))
            for schema_id, own in all_votes(store, Selection(version=self.version))
        }

    def draft(self, shadow: Collection[str] = (), withheld: Collection[str] = ()) -> Draft:
        """Fit every schema, without the `shadow` sources. The `withheld` cases are only scored."""
        fits, alone, unverified = {}, {}, {}
        scores, scores_alone, notes = [no_scores()], [], list(self._notes)
        is_withheld = pl.col("case_id").is_in(list(withheld)) & pl.col("known")
        for schema_id, everyone in self.votes.items():
            left_out = _shadow_among(everyone, shadow)
            own = without_sources(everyone, left_out)
            notes += fit_notes.left_out(own)
            if not (own.filter(~is_withheld)["known"].any() or has_quantities(own)):
                if agreed := unverified_fit(own):
                    unverified[schema_id] = agreed
                    notes += fit_notes.unverified(schema_id, agreed)
                continue
            fits[schema_id], scored = self._train(schema_id, own, is_withheld, left_out)
            scores.append(scored)
            notes += fit_notes.unblended(fits[schema_id])
            others = without_sources(own, [PRECEDENT]).filter(~is_withheld)
            if (
                are_on(self.catalog)
                and own.select(IS_PRECEDENT.any()).item()
                and others["known"].any()
            ):
                alone[schema_id], scored = self._train(schema_id, others, pl.lit(False), left_out)
                scores_alone.append(scored)
        if not (fits or unverified):
            raise Invalid(
                f"nothing can be learnt yet: {'; '.join(notes)}" if notes else _NOTHING_TO_LEARN
            )
        comparable = (held_out := pl.concat(scores)).filter(COMPARABLE)
        if are_left_to_the_store(self.catalog) and (
            gain := precedents_gain(self._store, comparable)
        ):
            notes.append(gain.advice())
        calibration = Calibration(
            number=0,
            version=self.version,
            fitted_at=self._store.now(),
            half_life=self._half_life,
            schemas=fits,
            without_precedents=alone,
            rules=RULES,
            unverified=unverified,
            costs=self._costs,
            notes=(*notes, *filter(None, (fit.caveat for fit in fits.values()))),
        )
        if scores_alone:
            marked = ((held_out, False), *((own, True) for own in scores_alone))
            held_out = pl.concat(
                own.with_columns(pl.lit(mark).alias(WITHOUT_PRECEDENTS)) for own, mark in marked
            )
        return Draft(calibration, held_out, comparable.select(pl.mean("correct")).item())

    def loss(
        self, calibration: Calibration, cases: Collection[str], schemas: Collection[str]
    ) -> float:
        """Return a calibration's log loss on some cases of these schemas."""
        total = 0.0
        for schema_id in self.votes.keys() & calibration.schemas.keys() & set(schemas):
            fit = calibration.schemas[schema_id]
            own = without_sources(self.votes[schema_id], fit.shadow)
            if len(own := own.filter("known", "heard", pl.col("case_id").is_in(list(cases)))):
                total += float(predict(fit, own)["loss"].sum())
        return total

    def coverage(self, draft: Draft | None = None) -> float:
        """Return the share of the latest cases under a bound that a draft, or the active calibration, accepts.

        Only cases of the sources' present versions count.
        """
        fits, catalog = self._store.fits, self.catalog
        if draft:
            fits, catalog = fits.trying(draft, catalog)
        calibration, accepted, cases = fits.active(catalog), 0.0, 0
        for schema_id, votes in self.votes.items():
            recent = votes.filter(pl.col("unit") + _RECENT_CASES > pl.max("unit"))
            version = pl.col("source_version")
            is_present = IS_PRECEDENT | version.eq_missing(
                version.sort_by("unit").last().over("source")
            )
            recent = (
                recent.with_columns(is_present=is_present)
                .filter(pl.all("is_present").over("unit"))
                .drop("is_present")
            )
            cases += recent["unit"].n_unique()
            fit = calibration and calibration.schemas.get(schema_id)
            if (
                not fit
                or (recent := without_sources(recent, fit.shadow).filter("heard")).is_empty()
            ):
                continue
            for (domain,), own in as_scores(score(fit, recent), recent, schema_id).group_by(
                "domain"
            ):
                if (policy := catalog.policy(schema_id, domain)).is_bounded:
                    found = with_acceptance(fits, catalog, schema_id, domain, own, policy.max_error)
                    accepted += len(own) * int(found["accepted"].sum()) / max(len(found), 1)
        return accepted / max(cases, 1)

    def _train(
        self, schema_id: str, votes: pl.DataFrame, is_withheld: pl.Expr, shadow: Sequence[str]
    ) -> tuple[SchemaFit, pl.DataFrame]:
        rounds = iter(range(FOLDS + 2))

        def advance() -> None:
            self._progress("Calibrating", next(rounds), FOLDS + 1)

        advance()
        policies = (p for p in self.catalog.stated_policies() if p.schema_id in (None, schema_id))
        named = {name for policy in policies for name in policy.classes}
        task = self.catalog.task(schema_id, None)
        fitted, scored = task.train(
            votes.filter(~is_withheld),
            self._half_life,
            advance,
            named,
            _goals(self.catalog, schema_id, self._prices),
        )
        if len(test := votes.filter(is_withheld, "heard")):
            scored = pl.concat([scored, score(fitted, test)])
        caveats = fit_notes.caveat(scored), BY_SCORES * self.catalog.grades_by_scores
        fitted = fitted.model_copy(
            update={"caveat": "; ".join(filter(None, caveats)) or None, "shadow": tuple(shadow)}
        )
        return fitted, as_scores(scored, votes, schema_id)


def _goals(catalog: Catalog, schema_id: str, costs: Mapping[str, float]) -> Goals:
    """Return what a schema's plans are for: the bounds that policies state, or else the usual one."""
    policies = (own for own in catalog.stated_policies() if own.schema_id in (None, schema_id))
    bounds = sorted({own.max_error for own in policies if own.max_error})[:_MOST_BOUNDS]
    change = last_change(catalog, schema_id)
    return Goals(costs, bounds or [USUAL_BOUND], change.from_position if change else 0)


def _shadow_among(votes: pl.DataFrame, shadow: Collection[str]) -> list[str]:
    """Return those of the sources that answer such cases, unless no other does."""
    sources = set(votes["source"].unique()) if shadow else set()
    return sorted(sources & set(shadow)) if sources - {*shadow, PRECEDENT} else []


def _faded(votes: pl.DataFrame, change: Change | None) -> pl.DataFrame:
    if change is None:
        return votes
    is_old = pl.col("position") < change.from_position
    old = pl.col("unit").filter(is_old, "known").n_unique()
    share = pl.when(is_old).then((_BEFORE_A_CHANGE / old).clip(0, 1)).otherwise(1)
    return votes.with_columns(pl.col("weight") * share)
