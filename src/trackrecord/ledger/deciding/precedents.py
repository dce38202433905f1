"""Has the source `precedent` answer, ahead of a decision or a calibration."""

import json
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from typing import Any, NamedTuple

import polars as pl

from trackrecord.errors import Conflict
from trackrecord.memory.embedders.model_files import Unavailable
from trackrecord.memory.precedents.index import PrecedentIndex
from trackrecord.progress import Progress
from trackrecord.record import fingerprint, to_json
from trackrecord.signals.embedding_model import EmbeddingModel
from trackrecord.signals.evidence import Pointer
from trackrecord.signals.signal import CASES, PRECEDENT, CaseDetails, Signal, recency
from trackrecord.store.casefile import CaseFile
from trackrecord.store.records import precedents as stored
from trackrecord.store.records.cases import case_row
from trackrecord.store.records.undoing import ever_undone
from trackrecord.store.store import Store
from trackrecord.store.writing.transaction import Transaction

_ASKED_AT_ONCE, _STORED_AT_ONCE = 100_000, 5000
_MOST_EMBEDDED_UNASKED = 200_000
"""Signals."""
_REPEAT = "+repeat"
_SAME_CONFIDENCE = 0.05
"""An earlier precedent with the same answer stands within this, so that decisions do not churn."""


class Found(NamedTuple):
    """What memory, as of a version, says of some cases."""

    answers: list[dict[str, Any]]
    source_version: str
    version: int
    is_live: bool = False


NOTHING = Found([], "", 0)


class Precedents:
    """Turns precedents on and off for the store, and so for every process. Get it as `ledger.precedents`."""

    def __init__(self, store: Store, choose_model: Callable[[], object]) -> None:
        self._store, self._choose_model = store, choose_model

    @property
    def enabled(self) -> bool:
        return stored.are_on(self._store.catalog())

    def on(self) -> None:
        """From now on, `calibrate` and `decide` first have the source `precedent` answer.

        It embeds the cases that lack a vector. With no embedder, precedents go by words.
        """
        with suppress(Unavailable):
            self._choose_model()
        self._store.writer.write(_switch_on)

    def turn_on_unasked(self) -> None:
        """Turn them on as the loop does. A store that would take long to embed goes by words."""

        def plan(txn: Transaction) -> None:
            if stored.are_left_to_the_store(txn.catalog):
                _switch_on(txn)

        if self._store.history.size() <= _MOST_EMBEDDED_UNASKED:
            with suppress(Unavailable):
                self._choose_model()
        self._store.writer.write(plan)

    def off(self) -> None:
        """Leave precedents out of new decisions and calibrations. The stored ones stay."""
        self._store.writer.write(partial(stored.switch, on=False))


def _switch_on(txn: Transaction) -> None:
    if stored.has_a_namesake(txn):
        raise Conflict(f"this store already has a source of its own named {PRECEDENT}")
    stored.switch(txn, on=True)


class PrecedentSource:
    """Finds precedents before the write lock is taken, so that only `stage` runs under it."""

    def __init__(self, store: Store, precedent_index: PrecedentIndex, progress: Progress) -> None:
        self._store, self._precedent_index, self._progress = store, precedent_index, progress

    def find(self, case_id: str, opening: CaseDetails | None = None) -> Found:
        """Find a case's precedent. `opening` has the details that the case is about to be given."""
        if not stored.are_on((view := self._store.writer.view()).catalog):
            return NOTHING
        file = view.case(case_id)
        if opening and opening.text and (file.was_opened_by_a_source or not file.details.text):
            file = file.plus(
                [
                    case_row(
                        opening.model_copy(
                            update={"schema_id": opening.schema_id or file.details.schema_id}
                        )
                    )
                ]
            )
        if _is_under_way(file) or (file.outcomes and file.words_of(PRECEDENT)):
            return NOTHING
        model = self._precedent_index.model
        memory, version = self._precedent_index.memory(model)
        answers = memory.answers(*self._precedent_index.asker(model, view, file))
        return Found(answers.to_dicts(), version_of(model), version, is_live=True)

    def answer_pending(self) -> None:
        """Store precedents for pending cases, even those with no other answer, which memory may settle alone."""
        self._answer(~pl.col("resolved") & ~pl.col("accepted"))

    def answer_for_a_fit(self) -> None:
        """Store precedents for a fit: for each resolved case once per embedding model, as before its outcome."""
        self._answer(~pl.col("recalled") & (pl.col("resolved") | pl.col("answered")))

    def _answer(self, wanted: pl.Expr) -> None:
        if not stored.are_on((view := self._store.writer.view()).catalog):
            return
        model = self._precedent_index.model
        cases, done = stored.progress_of_cases(view, version_of(model)).filter(wanted), 0
        for part in cases.iter_slices(_ASKED_AT_ONCE):
            pending = stored.to_recall_by(view, part.filter(~pl.col("resolved"))["case_id"])
            resolved = stored.truths(view, part.filter("resolved")["case_id"])
            found = self._find(model, pl.concat([resolved, pending], how="diagonal"))
            for start in range(0, len(found.answers), _STORED_AT_ONCE):
                some = found._replace(answers=found.answers[start : start + _STORED_AT_ONCE])
                if not self._store.writer.write(partial(stage, found=some)):
                    self._answer(wanted)
                    return
                self._progress("Finding precedents", done + start, len(cases))
            done += len(part)

    def _find(self, model: EmbeddingModel, askers: pl.DataFrame) -> Found:
        memory, version = self._precedent_index.memory(model, patient=True)
        if memory.cases.is_empty():
            return NOTHING
        answers = memory.answers(*self._precedent_index.embedded(model, askers, patient=True))
        return Found(answers.to_dicts(), version_of(model), version)


def version_of(model: EmbeddingModel) -> str:
    """Return a model's source version: its name, and a mark of its revision and settings."""
    return f"{model.name[:80]}#{model.key[:6]}"


def stage(txn: Transaction, found: Found) -> bool:
    """Stage the precedents found. Return False if an erasure followed the search, which may have read what is gone."""
    if found.answers and txn.has_erased_since(found.version):
        return False
    if found.answers and stored.are_on(txn.catalog):
        txn.fetch(answer["case_id"] for answer in found.answers)
        for answer in found.answers:
            if signal := _signal(txn, txn.case(answer["case_id"]), answer, found):
                txn.add(stored.precedent_row(signal))
    return True


def why_unfounded(txn: Transaction, precedent: Signal) -> str | None:
    """Say why none of the truths that a precedent cites is left, or return None if one is."""
    cited = {pointer.id for pointer in precedent.evidence}
    if cited <= stored.erased_ids(txn):
        return "the cases that it cites were erased"
    return "the truths that it cites were undone" if cited == _gone(txn, precedent) else None


def _gone(txn: Transaction, precedent: Signal) -> set[str]:
    """Return the cited cases that were erased, or that an undo has left with no truth."""
    cited = {pointer.id for pointer in precedent.evidence}
    if undone := cited & ever_undone(txn):
        undone -= set(stored.truths(txn, list(undone))["case_id"])
    return undone | (cited & stored.erased_ids(txn))


def _signal(
    txn: Transaction, file: CaseFile, answer: dict[str, Any], found: Found
) -> Signal | None:
    """Return a precedent's signal, or None if nothing is new or the case has several subjects for its one text."""
    subjects = file.subjects_in_use | set(file.details.subjects) or {None}
    if len(subjects) > 1 or _is_under_way(file) or file.is_closed(subject := next(iter(subjects))):
        return None
    if txn.catalog.task(file.schema_id, file.details.domain).is_quantity:
        if answer["mean"] is None:
            return None
        mean = to_json({"answer": float(f"{answer['mean']:.6g}")})
        answer = answer | {"facts": mean, "cites": answer["averaged"], "confidence": None}
    last, facts = (
        max(file.words_of(PRECEDENT), key=recency, default=None),
        json.loads(answer["facts"]),
    )
    # Repeats are far easier than new inputs. As a version of their own, they earn their own bound.
    version = found.source_version + _REPEAT * answer["is_repeat"]
    if last and (last.facts, last.source_version) == (facts, version):
        is_as_sure = abs((last.confidence or 0) - (answer["confidence"] or 0)) < _SAME_CONFIDENCE
        if is_as_sure and not _gone(txn, last):
            return None
    return Signal(
        id=fingerprint(file.id, answer["facts"], last.id if last else None, txn.version),
        case_id=file.id,
        subject=subject,
        source=PRECEDENT,
        source_version=version,
        schema_id=file.schema_id,
        facts=facts,
        confidence=answer["confidence"],
        evidence=tuple(Pointer(kind="request", store=CASES, id=cited) for cited in answer["cites"]),
        at=_time(file, last, txn.now if found.is_live else None),
    )


def _is_under_way(file: CaseFile) -> bool:
    """Whether the case follows a plan, whose path rests on what memory said at first."""
    return file.route is not None and file.route.plan is not None


def _time(file: CaseFile, last: Signal | None, now: datetime | None) -> datetime | None:
    """Date a precedent with its case, so that it neither moves the case in time nor falls outside a filter on it."""
    if last and last.at:
        return last.at + timedelta(microseconds=1)
    return file.opened_at if file.subjects_in_use else now
