"""Fits, lists, compares and rolls back calibrations."""

from collections.abc import Callable, Collection, Sequence
from datetime import timedelta
from typing import Any

import polars as pl

from trackrecord.arguments import checked
from trackrecord.calibration.backtest import baselines
from trackrecord.calibration.model import Calibration
from trackrecord.errors import Invalid
from trackrecord.learning.breaches import record_breaches
from trackrecord.learning.drafting import COMPARABLE, Drafter
from trackrecord.learning.scoring import unseen_scores
from trackrecord.learning.tracking import Tracker
from trackrecord.progress import Progress
from trackrecord.store.log.catalog import Catalog
from trackrecord.store.records import calibrations as stored
from trackrecord.store.records.breaches import standing
from trackrecord.store.records.calibrations import Draft
from trackrecord.store.records.changes import changes
from trackrecord.store.records.outcomes import resolved_since
from trackrecord.store.store import Store
from trackrecord.store.writing.recognising import recognise
from trackrecord.store.writing.transaction import Transaction

_LISTED: dict[str, Any] = {
    **dict.fromkeys(("number", "version"), pl.Int64),
    "fitted_at": pl.Datetime("us", "UTC"),
    "cases": pl.Int64,
    "half_life": pl.Duration,
    "held_out_accuracy": pl.Float64,
    "note": pl.String,
    "active": pl.Boolean,
}
_KEPT_COVERAGE = 0.5
"""A refit must accept this part of what the active calibration does, or it is not put in force."""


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
            dict(own) | {"active": own.number == catalog.active_calibration}
            for own in stored.summaries(catalog)
        ]
        return pl.DataFrame(rows, _LISTED)

    def activate(self, number: int) -> None:
        """Put any calibration in force, and pin it: no refit replaces it until `calibrate` is called."""
        self.get(number)
        self._store.writer.write(lambda txn: stored.pin(txn, number))

    def rollback(self) -> int:
        """Return to the calibration that was in force before this one, pin it, and give its number."""
        return self._store.writer.write(stored.roll_back)

    def compare(self, first: int, second: int) -> pl.DataFrame:
        """Score two calibrations on the same cases, none of which either was fitted to."""
        scores = {
            f"calibration {n}": unseen_scores(self._store, n).filter(COMPARABLE)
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

        The new fit leaves out the later half of those cases. It comes into force only if its log
        loss on them is no worse than the active calibration's, whose half-life is the default, and
        if it does not give up a certified bound.
        """
        with self._store.lock("refit", wait=False) as held:
            view = self._store.writer.view()
            summaries = stored.summaries(view.catalog)
            fresh = resolved_since(view, summaries[-1].version if summaries else 0)
            if not held or len(fresh) < every:
                return None
            if (active := self.active) is None or not active.schemas:
                return self.fit(half_life)
            withheld = fresh.tail(max(1, len(fresh) // 2)).to_list()
            drafter = self._drafter(half_life or active.half_life)
            shadow = {source for fit in active.schemas.values() for source in fit.shadow}
            draft = drafter.draft(shadow, withheld)
            shared = active.schemas.keys() & draft.calibration.schemas.keys()
            new, old = (drafter.loss(own, withheld, shared) for own in (draft.calibration, active))
            fault = "on unseen recent cases, worse" if new > old else None
            return self._record(
                draft, fault or _gives_up_a_bound(drafter, draft, active), is_automatic=True
            )

    def fit(self, half_life: timedelta | None = None) -> Calibration:
        """Fit a calibration and put it in force, as `Ledger.calibrate` does."""
        return self._record(self._drafter(half_life).draft(), None, is_automatic=False)

    def renew(self, newcomers: Collection[str]) -> Calibration:
        """Refit as the loop does. Sources with a new version stay in the shadow if more is accepted without them."""
        active = self.active
        drafter = self._drafter(active.half_life if active else None)
        draft = drafter.draft()
        if newcomers:
            draft = max(draft, drafter.draft(shadow=newcomers), key=drafter.coverage)
        if standing(drafter.catalog) and not drafter.coverage(draft):
            draft = draft._replace(lifts_stops=False)
        return self._record(draft, _gives_up_a_bound(drafter, draft, active), is_automatic=True)

    def _drafter(self, half_life: timedelta | None) -> Drafter:
        check_half_life(half_life)
        if self._store.writer.in_batch:
            raise Invalid("calibrate reads what is committed, so call it after the batch")
        record_breaches(self._store)
        notes = self._recognise()
        self._prepare()
        return Drafter(self._store, self._progress, half_life, notes)

    def _recognise(self) -> Sequence[str]:
        """Look at the answers without the write lock first, as their kind has seldom changed."""
        view = self._store.writer.view()
        recognise(view)
        return self._store.writer.write(recognise) if view.staged else []

    def _record(self, draft: Draft, fault: str | None, is_automatic: bool) -> Calibration:
        def plan(txn: Transaction) -> Calibration:
            why = (is_automatic and _overtaken(txn.catalog, draft)) or fault
            verdict = f"{why}, so not put in force" if why else "no worse"
            note = f"automatic refit: {verdict}" if is_automatic else None
            return stored.add_calibration(txn, draft, note, is_active=not why)

        # Alone, since a decision in the same commit would look for a fit that is not stored yet.
        calibration = self._store.writer.write(plan, alone=True)
        self._tracker.calibration(calibration)
        return calibration


def _overtaken(catalog: Catalog, draft: Draft) -> str | None:
    """Say what has come between an automatic refit and its activation, if anything has."""
    if stored.is_pinned(catalog):
        return "another is pinned"
    if catalog.active_calibration != catalog.at(draft.calibration.version).active_calibration:
        return "another was put in force meanwhile"
    return None


def _gives_up_a_bound(drafter: Drafter, draft: Draft, active: Calibration | None) -> str | None:
    """Say why the active calibration should stay, if its certificate stands and the draft has little to match it."""
    bounded = [policy for policy in drafter.catalog.stated_policies() if policy.is_bounded]
    if active is None or not bounded:
        return None
    stops = any(
        policy.inheriting(drafter.catalog.stated_policies()[0]).on_breach == "stop"
        for policy in bounded
    )
    then = drafter.catalog.at(active.version)
    for schema_id in active.schemas:
        since = changes(drafter.catalog, schema_id)[len(changes(then, schema_id)) :]
        if stops and any(change.kind == "worse" for change in since):
            return None
    is_poorer = drafter.coverage(draft) < _KEPT_COVERAGE * drafter.coverage()
    return "it certifies far less than the active one" if is_poorer else None


def check_half_life(half_life: object) -> None:
    if not (half_life is None or (isinstance(half_life, timedelta) and half_life > timedelta(0))):
        raise Invalid(f"half_life {half_life} is not a positive timedelta", "half_life")
