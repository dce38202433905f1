"""Calibrations: each one's fit, its held-out scores, its listing, and which is in force."""

import base64
import io
from datetime import timedelta
from functools import lru_cache
from typing import NamedTuple

import polars as pl

from trackrecord.calibration.model import Calibration
from trackrecord.constrainer.inputs import RULES
from trackrecord.errors import NotFound
from trackrecord.record import Record, Time
from trackrecord.store.legacy.records import upgraded_scores
from trackrecord.store.log.catalog import Catalog, entry
from trackrecord.store.log.log import Log
from trackrecord.store.log.rows import Row
from trackrecord.store.log.staging import Staging
from trackrecord.store.records.precedents import are_on

_ACTIVATION, _ROLLBACK = "calibration_in_force", "rollback"
WITHOUT_PRECEDENTS = "without_precedents"
"""A column of the stored scores, where there are two sets: whether a row is of the second."""


class CalibrationSummary(Record):
    number: int
    version: int
    fitted_at: Time
    cases: int
    half_life: timedelta | None = None
    held_out_accuracy: float | None = None
    note: str | None = None
    lifts_stops: bool = True
    """False for an automatic refit that certifies nothing, under which a broken bound stays broken."""


class Draft(NamedTuple):
    """A calibration with its held-out scores, before it is stored."""

    calibration: Calibration
    scores: pl.DataFrame
    held_out_accuracy: float | None
    lifts_stops: bool = True

    def numbered(self, catalog: Catalog) -> "Draft":
        number = len(catalog.rows("calibration")) + 1
        return self._replace(calibration=self.calibration.model_copy(update={"number": number}))

    def summary(self, note: str | None = None) -> CalibrationSummary:
        shared = self.calibration.model_dump(
            include={"number", "version", "fitted_at", "half_life"}
        )
        cases = self.calibration.cases
        return CalibrationSummary(
            **shared,
            cases=cases,
            held_out_accuracy=self.held_out_accuracy,
            lifts_stops=self.lifts_stops,
            note=note,
        )


class Fits:
    """Reads calibrations by number. They never change, so the last few are kept."""

    def __init__(self, log: Log, draft: "Draft | None" = None) -> None:
        self._log, self._draft = log, draft
        self.get = lru_cache(maxsize=16)(self._calibration)
        self.scores = lru_cache(maxsize=3)(self._scores)
        self.as_applied = lru_cache(maxsize=16)(self._as_applied)

    def active(self, catalog: Catalog) -> Calibration | None:
        number = catalog.active_calibration
        return None if number is None else self.as_applied(number, are_on(catalog))

    def active_scores(self, catalog: Catalog) -> pl.DataFrame:
        """Return the held-out scores of the active calibration."""
        return self.scores(catalog.active_calibration or 0, are_on(catalog))

    def trying(self, draft: Draft, catalog: Catalog) -> tuple["Fits", Catalog]:
        """Return the fits and the catalog as they would be with a draft active."""
        draft = draft.numbered(catalog)
        number = draft.calibration.number
        rows = entry("calibration", number, draft.summary()), entry(_ACTIVATION, number)
        return Fits(self._log, draft), catalog.supposing(*rows)

    def _as_applied(self, number: int, with_precedents: bool) -> Calibration:
        """Return a calibration as it applies: where precedents are off, as it was fitted without them."""
        whole = self.get(number)
        if with_precedents or not whole.without_precedents:
            return whole
        schemas = whole.schemas | whole.without_precedents
        return whole.model_copy(update={"schemas": schemas, "without_precedents": {}})

    def _calibration(self, number: int) -> Calibration:
        if self._draft and number == self._draft.calibration.number:
            return self._draft.calibration
        return Calibration.model_validate_json(self._body("calibration_fit", number))

    def _scores(self, number: int, with_precedents: bool) -> pl.DataFrame:
        """Return each case's probability and grade, from a fit that did not see the case."""
        if self._draft and number == self._draft.calibration.number:
            scores = self._draft.scores
        else:
            scores = pl.read_parquet(base64.b64decode(self._body("calibration_scores", number)))
        if self.get(number).rules < RULES:
            return upgraded_scores(scores, self.get(number))
        if WITHOUT_PRECEDENTS in scores.columns:
            apart = [] if with_precedents else list(self.get(number).without_precedents)
            return scores.filter(
                pl.col(WITHOUT_PRECEDENTS) == pl.col("schema_id").is_in(apart)
            ).drop(WITHOUT_PRECEDENTS)
        return scores

    def _body(self, kind: str, number: int) -> str:
        rows = self._log.lookup(self._log.head().version, "key", [f"{kind}/{number}"])
        if not (bodies := [row.body for row in rows if row.kind == kind and row.body]):
            raise NotFound(f"there is no calibration {number}", "calibration")
        return bodies[0]


def summaries(catalog: Catalog) -> list[CalibrationSummary]:
    return catalog.records("calibration", CalibrationSummary)


def add_calibration(txn: Staging, draft: Draft, note: str | None, is_active: bool) -> Calibration:
    draft = draft.numbered(txn.catalog)
    number = draft.calibration.number
    draft.scores.write_parquet(packed := io.BytesIO())
    bodies = {
        "calibration_fit": draft.calibration.model_dump_json(),
        "calibration_scores": base64.b64encode(packed.getvalue()).decode(),
    }
    for kind, body in bodies.items():
        txn.add(Row(kind, f"{kind}/{number}", str(number), body=body))
    txn.add(entry("calibration", number, draft.summary(note)))
    if is_active:
        txn.add(entry(_ACTIVATION, number))
    return draft.calibration


def with_active(catalog: Catalog, number: int) -> Catalog:
    """Return the catalog as it would be with this calibration in force."""
    row = entry(_ACTIVATION, number)
    return catalog if catalog.active_calibration == number else catalog.supposing(row)


def pin(txn: Staging, number: int) -> None:
    if not (txn.catalog.active_calibration == number and is_pinned(txn.catalog)):
        txn.add(entry(_ACTIVATION, number))


def is_pinned(catalog: Catalog) -> bool:
    """Whether a person chose the active calibration. Any other was activated by the commit that stored it."""
    if (number := catalog.active_calibration) is None:
        return False
    return catalog.rows(_ACTIVATION)[-1].seq != catalog.rows("calibration")[number - 1].seq


def roll_back(txn: Staging) -> int:
    """Undo the last activation that has not been undone, and return the number of the calibration then active."""
    trail: list[int] = []
    for row in txn.catalog.rows(_ACTIVATION):
        if row.status == _ROLLBACK:
            trail = trail[:-1]
        elif trail[-1:] != [number := int(str(row.id))]:
            trail.append(number)
    if len(trail) < 2:
        raise NotFound("no calibration was in force before this one", "calibration")
    txn.add(entry(_ACTIVATION, trail[-2])._replace(status=_ROLLBACK))
    return trail[-2]
