"""Fits, lists, compares and rolls back calibrations."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

import polars as pl

from trackrecord.analysis.tracking import Tracker
from trackrecord.calibration import baselines
from trackrecord.calibration.calibration import Calibration, SchemaFit
from trackrecord.calibration.prediction import predict
from trackrecord.calibration.training import FOLDS, train
from trackrecord.calibration.votes import COLUMNS, votes
from trackrecord.errors import Invalid
from trackrecord.progress import Progress
from trackrecord.store.history import History
from trackrecord.store.records import calibrations as stored
from trackrecord.store.records.calibrations import Fits, Listing
from trackrecord.store.records.outcomes import resolved_since
from trackrecord.store.selection import Selection
from trackrecord.store.store import Store
from trackrecord.store.transaction import Transaction

MOST_SIGNALS = 1_000_000
"""A fit reads the cases of at most this many of the latest resolved signals."""
_SCORES = "case_id", "subject", "domain", "at", "resolved", "probability", "correct"


class Calibrations:
    """`ledger.calibrations`."""

    def __init__(self, store: Store, tracker: Tracker, progress: Progress) -> None:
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
            for listing in stored.listings(catalog)
        ]
        types: Any = [
            pl.Int64,
            pl.Int64,
            pl.Datetime("us", "UTC"),
            pl.Int64,
            pl.Duration,
            pl.Float64,
        ]
        names = [*Listing.model_fields, "active"]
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
            f"calibration {n}": unseen_scores(self._store.history, self._store.fits, n)
            for n in (first, second)
        }
        units = pl.concat(s.select("case_id", "subject") for s in scores.values()).unique()
        units = units.with_row_index("unit")
        on = ["case_id", "subject"]
        return baselines.compare(
            {k: s.join(units, on=on, nulls_equal=True) for k, s in scores.items()}
        )

    def refit(self, every: int = 1, *, half_life: timedelta | None = None) -> Calibration | None:
        """Fit anew once `every` cases have been resolved since the last fit; else return null.

        The new fit leaves out the later half of those cases, and comes into force only if its
        log loss on them is no worse than the active calibration's, whose half-life is the default.
        """
        with self._store.lock("refit", wait=False) as held:
            view = self._store.writer.view()
            listings = stored.listings(view.catalog)
            fresh = resolved_since(view, listings[-1].version if listings else 0)
            if not held or len(fresh) < every:
                return None
            if (active := self.active) is None:
                return self.fit(half_life)
            withheld = fresh.tail(max(1, len(fresh) // 2))
            return self._fit(half_life or active.half_life, withheld, active)

    def fit(self, half_life: timedelta | None = None) -> Calibration:
        """What `Ledger.calibrate` does."""
        return self._fit(half_life, pl.Series(dtype=pl.String), None)

    def _fit(
        self, half_life: timedelta | None, withheld: pl.Series, rival: Calibration | None
    ) -> Calibration:
        store = self._store
        check_half_life(half_life)
        if store.writer.in_batch:
            raise Invalid("calibrate reads what is committed, so call it after the batch")
        version, now = store.log.head().version, datetime.now(UTC)
        fits: dict[str, SchemaFit] = {}
        scores, margin = [], 0.0
        for schema_id, own in training_votes(store.history, Selection(version=version)):
            hidden = pl.col("case_id").is_in(withheld.implode()) & pl.col("resolved")
            learn, test = own.filter(~hidden), own.filter(hidden)
            if not learn["resolved"].any():
                continue
            fits[schema_id], scored = self._train(schema_id, learn, half_life)
            if len(test) and rival:
                tested = predict(fits[schema_id], test)
                scored = pl.concat([scored, tested])
                if schema_id in rival.schemas:
                    margin += float(
                        (predict(rival.schemas[schema_id], test)["loss"] - tested["loss"]).sum()
                    )
            scores.append(scored.select(*_SCORES, schema_id=pl.lit(schema_id)))
        if not fits:
            raise Invalid(_NOTHING_TO_LEARN)
        draft = Calibration(
            number=0, version=version, fitted_at=now, half_life=half_life, schemas=fits
        )
        # Alone, since a decision in the same commit would look for a fit that is not stored yet.
        calibration = store.writer.write(
            lambda txn: _record(txn, draft, pl.concat(scores), margin if rival else None),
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
        return train(own, self._store.catalog().schema(schema_id).required, half_life, advance)


_NOTHING_TO_LEARN = (
    "no case has both signals and a later outcome; resolve a case, or import a truth column. "
    "A signal made after its outcome was known does not count, so give old signals their times"
)


def check_half_life(half_life: object) -> None:
    if not (half_life is None or (isinstance(half_life, timedelta) and half_life > timedelta(0))):
        raise Invalid(f"half_life {half_life} is not a positive timedelta", "half_life")


def training_votes(
    history: History, selection: Selection, most: int = MOST_SIGNALS
) -> Iterator[tuple[str, pl.DataFrame]]:
    """By schema, the votes of the latest cases, leaving out signals made after their outcome."""
    selection = selection.but(rows="training")
    resolved = selection.but(resolved_after=selection.resolved_after or 0)
    if len(positions := history.frame(resolved, ["position"])["position"]) > most:
        start = positions.top_k(most).min()
        selection, resolved = (s.but(from_position=start) for s in (selection, resolved))
    comparisons = history.comparisons(selection.version)
    parts = [history.frame(resolved, COLUMNS)]
    if selection.resolved_after is None:
        # Pending cases matter only to a bound, and only if they have a time to mature from.
        dated = selection.but(
            pending=True, since=selection.since or datetime.min.replace(tzinfo=UTC)
        )
        parts.append(history.frame(dated, COLUMNS))
    for (schema_id,), rows in sorted(pl.concat(parts).group_by("schema_id"), key=lambda g: g[0]):
        if len(own := votes(rows, comparisons(schema_id))):
            yield schema_id, own


def unseen_scores(
    history: History, fits: Fits, number: int, version: int | None = None
) -> pl.DataFrame:
    """A calibration's held-out scores, and its predictions for the cases resolved since."""
    calibration = fits.get(number)
    held_out = fits.held_out(number).filter("resolved")
    scores = [held_out]
    for schema_id, own in training_votes(
        history, Selection(resolved_after=calibration.version, version=version)
    ):
        if schema_id in calibration.schemas:
            later = predict(calibration.schemas[schema_id], own)
            scores.append(later.select(*_SCORES, schema_id=pl.lit(schema_id)))
    return pl.concat(scores).unique(["case_id", "subject"], keep="first", maintain_order=True)


def _record(
    txn: Transaction, draft: Calibration, scores: pl.DataFrame, margin: float | None
) -> Calibration:
    """`margin` is how much lower its log loss was than the active one's, for an automatic refit."""
    calibration = draft.model_copy(update={"number": len(stored.listings(txn.catalog)) + 1})
    wins = margin is None or margin >= 0
    verdict = "no worse" if wins else "worse, so not put in force"
    listing = Listing(
        **calibration.model_dump(exclude={"schemas"}),
        cases=calibration.cases,
        held_out_accuracy=scores.select(pl.mean("correct")).item(),
        note=None if margin is None else f"automatic refit: on unseen recent cases, {verdict}",
    )
    stored.add_calibration(txn, calibration, scores, listing)
    if wins:
        stored.activate(txn, calibration.number)
    return calibration
