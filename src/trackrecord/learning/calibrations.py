"""Fits, lists, compares and rolls back calibrations."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

import polars as pl

from trackrecord.arguments import checked
from trackrecord.calibration.backtest import baselines
from trackrecord.calibration.fit.agreement import unverified_fit
from trackrecord.calibration.fit.prediction import predict, score
from trackrecord.calibration.fit.training import FOLDS
from trackrecord.calibration.model import Calibration, SchemaFit, UnverifiedFit
from trackrecord.calibration.stages import IS_PRECEDENT
from trackrecord.constrainer.inputs import RULES
from trackrecord.errors import Invalid
from trackrecord.learning import fit_notes
from trackrecord.learning.breaches import record_breaches
from trackrecord.learning.hindsight import suggestion
from trackrecord.learning.prices import measured_costs
from trackrecord.learning.scoring import all_votes, as_scores, no_scores, unseen_scores
from trackrecord.learning.tracking import Tracker
from trackrecord.progress import Progress
from trackrecord.store.history.selection import Selection
from trackrecord.store.records import calibrations as stored
from trackrecord.store.records.calibrations import CalibrationSummary
from trackrecord.store.records.outcomes import resolved_since
from trackrecord.store.records.precedents import are_on
from trackrecord.store.store import Store
from trackrecord.store.writing.transaction import Transaction

_COMPARABLE = pl.col("matured") & pl.col("fully_graded") & ~pl.col("surplus")


@checked()
class Calibrations:
    """Fits, lists, compares and rolls back a store's calibrations. Get it as `ledger.calibrations`."""

    def __init__(
        self, store: Store, tracker: Tracker, progress: Progress, prepare: Callable[[], None]
    ) -> None:
        """Keep the store and its helpers. `prepare` runs before each fit."""
        self._prepare = prepare
        self._store, self._tracker, self._progress = store, tracker, progress

    @property
    def active(self) -> Calibration | None:
        return self._store.fits.active(self._store.catalog())

    def get(self, number: int) -> Calibration:
        return self._store.fits.get(number)

    def list(self) -> pl.DataFrame:
        catalog = self._store.catalog()
        rows = [
            dict(listing) | {"active": listing.number == catalog.active_calibration}
            for listing in stored.summaries(catalog)
        ]
        types: Any = [
            pl.Int64,
            pl.Int64,
            pl.Datetime("us", "UTC"),
            pl.Int64,
            pl.Duration,
            pl.Float64,
        ]
        names = [*CalibrationSummary.model_fields, "active"]
        return pl.DataFrame(rows, dict(zip(names, [*types, pl.String, pl.Boolean], strict=True)))

    def activate(self, number: int) -> None:
        """Put any calibration in force. Decisions already made keep theirs."""
        self.get(number)
        self._store.writer.write(lambda txn: stored.activate(txn, number))

    def rollback(self) -> int:
        """Return to the calibration that was in force before this one, and give its number."""
        return self._store.writer.write(stored.roll_back)

    def compare(self, first: int, second: int) -> pl.DataFrame:
        """Score two calibrations on the same cases, none of which either was fitted to."""
        scores = {
            f"calibration {n}": unseen_scores(self._store, n).filter(_COMPARABLE)
            for n in (first, second)
        }
        units = pl.concat(s.select("case_id", "subject") for s in scores.values()).unique()
        units = units.with_row_index("unit")
        on = ["case_id", "subject"]
        return baselines.compare(
            {k: s.join(units, on=on, nulls_equal=True) for k, s in scores.items()}
        )

    def refit(self, every: int = 1, *, half_life: timedelta | None = None) -> Calibration | None:
        """Fit anew once `every` cases have been resolved since the last fit; else return None.

        The new fit leaves out the later half of those cases, and comes into force only if its
        log loss on them is no worse than the active calibration's, whose half-life is the default.
        """
        with self._store.lock("refit", wait=False) as held:
            view = self._store.writer.view()
            summaries = stored.summaries(view.catalog)
            fresh = resolved_since(view, summaries[-1].version if summaries else 0)
            if not held or len(fresh) < every:
                return None
            if (active := self.active) is None or not active.schemas:
                return self.fit(half_life)
            withheld = fresh.tail(max(1, len(fresh) // 2))
            return self._fit(half_life or active.half_life, withheld, active)

    def fit(self, half_life: timedelta | None = None) -> Calibration:
        """Fit a calibration and put it in force, as `Ledger.calibrate` does."""
        return self._fit(half_life, pl.Series(dtype=pl.String), None)

    def _fit(
        self, half_life: timedelta | None, withheld: pl.Series, rival: Calibration | None
    ) -> Calibration:
        store = self._store
        check_half_life(half_life)
        if store.writer.in_batch:
            raise Invalid("calibrate reads what is committed, so call it after the batch")
        record_breaches(store)
        self._prepare()
        version, now = store.log.head().version, datetime.now(UTC)
        fits: dict[str, SchemaFit] = {}
        unverified: dict[str, UnverifiedFit] = {}
        alone: dict[str, SchemaFit] = {}
        scores, scores_alone, notes, margin = [no_scores()], [], [], 0.0
        for schema_id, own in all_votes(store, Selection(version=version)):
            hidden = pl.col("case_id").is_in(withheld.implode()) & pl.col("known")
            learn, test = own.filter(~hidden), own.filter(hidden, "heard")
            notes += fit_notes.left_out(own)
            if not learn["known"].any():
                if agreed := unverified_fit(learn):
                    unverified[schema_id] = agreed
                    notes += fit_notes.unverified(schema_id, agreed)
                continue
            fitted, scored = self._train(schema_id, learn, half_life)
            if len(test) and rival:
                scored = pl.concat([scored, tested := score(fitted, test)])
                if schema_id in rival.schemas:
                    margin += float(
                        (predict(rival.schemas[schema_id], test)["loss"] - tested["loss"]).sum()
                    )
            fits[schema_id] = fitted.model_copy(update={"caveat": fit_notes.caveat(scored)})
            scores.append(as_scores(scored, own, schema_id))
            if (
                are_on(store.catalog(version))
                and (others := _without_precedents(learn)) is not None
            ):
                fitted, scored = self._train(schema_id, others, half_life)
                alone[schema_id] = fitted.model_copy(update={"caveat": fit_notes.caveat(scored)})
                scores_alone.append(as_scores(scored, others, schema_id))
        if not (fits or unverified):
            raise Invalid(
                f"nothing can be learnt yet: {'; '.join(notes)}" if notes else _NOTHING_TO_LEARN
            )
        notes += suggestion(store, version, pl.concat(scores).filter(_COMPARABLE))
        notes += [fitted.caveat for fitted in fits.values() if fitted.caveat]
        draft = Calibration(
            number=0,
            version=version,
            fitted_at=now,
            half_life=half_life,
            schemas=fits,
            without_precedents=alone,
            rules=RULES,
            unverified=unverified,
            costs=measured_costs(store, Selection(version=version)),
            notes=tuple(notes),
        )
        # Alone, since a decision in the same commit would look for a fit that is not stored yet.
        calibration = store.writer.write(
            lambda txn: _record(
                txn, draft, pl.concat(scores), scores_alone, margin if rival else None
            ),
            alone=True,
        )
        self._tracker.calibration(calibration)
        return calibration

    def _train(
        self, schema_id: str, own: pl.DataFrame, half_life: timedelta | None
    ) -> tuple[SchemaFit, pl.DataFrame]:
        rounds = iter(range(FOLDS + 2))

        def advance() -> None:
            self._progress("Calibrating", next(rounds), FOLDS + 1)

        advance()
        catalog = self._store.catalog()
        named = {
            name
            for p in catalog.stated_policies()
            if p.schema_id in (None, schema_id)
            for name in p.classes
        }
        return catalog.task(schema_id, None).train(own, half_life, advance, named)


_NOTHING_TO_LEARN = (
    "no case has both signals and a later outcome, and none has two sources to compare; "
    "resolve a case, or import a truth column. "
    "A signal made after its outcome was known does not count, so give old signals their times"
)


def _without_precedents(votes: pl.DataFrame) -> pl.DataFrame | None:
    """Return the votes without precedents, for scorers, or None if there are none to drop or the rest teach nothing."""
    others = votes.filter(~IS_PRECEDENT).with_columns(
        known=pl.col("known") & (pl.col("right").count().over("unit") > 0)
    )
    return others if len(others) < len(votes) and others["known"].any() else None


def check_half_life(half_life: object) -> None:
    if not (half_life is None or (isinstance(half_life, timedelta) and half_life > timedelta(0))):
        raise Invalid(f"half_life {half_life} is not a positive timedelta", "half_life")


def _record(
    txn: Transaction,
    draft: Calibration,
    scores: pl.DataFrame,
    scores_alone: list[pl.DataFrame],
    margin: float | None,
) -> Calibration:
    """Store a calibration, and put it in force unless it is an automatic refit that did worse.

    `margin` is how much lower a refit's log loss was than the active calibration's.
    """
    calibration = draft.model_copy(update={"number": len(stored.summaries(txn.catalog)) + 1})
    wins = margin is None or margin >= 0
    verdict = "no worse" if wins else "worse, so not put in force"
    listing = CalibrationSummary(
        **calibration.model_dump(include={"number", "version", "fitted_at", "half_life"}),
        cases=calibration.cases,
        held_out_accuracy=scores.select(pl.col("correct").filter(_COMPARABLE).mean()).item(),
        note=None if margin is None else f"automatic refit: on unseen recent cases, {verdict}",
    )
    if scores_alone:
        marked = [
            part.with_columns(pl.lit(part is not scores).alias(stored.WITHOUT_PRECEDENTS))
            for part in (scores, *scores_alone)
        ]
        scores = pl.concat(marked)
    stored.add_calibration(txn, calibration, scores, listing)
    if wins:
        stored.activate(txn, calibration.number)
    return calibration
