"""Decides every pending case, a part at a time, here or on a Ray cluster."""

import logging
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple

import polars as pl

from trackrecord.constrainer.decision import Decision
from trackrecord.errors import Invalid, StoreError, shown
from trackrecord.learning.frames import SUMMARY, summary
from trackrecord.ledger.deciding.cluster import spread
from trackrecord.ledger.deciding.decider import Decider
from trackrecord.ledger.writes.evidence import EvidenceStores
from trackrecord.progress import Progress
from trackrecord.store.casefile import CaseFile
from trackrecord.store.history.selection import Selection
from trackrecord.store.history.table import History
from trackrecord.store.log.head import Head
from trackrecord.store.records.cases import changed_since
from trackrecord.store.records.decisions import EncodedDecisions
from trackrecord.store.records.evidence import any_revoked_since
from trackrecord.store.store import Store
from trackrecord.store.writing.transaction import Transaction

logger = logging.getLogger("trackrecord")

_TRIAL = timedelta(days=1)
_SIGNALS_AT_ONCE = 10_000
_COLUMNS = SUMMARY | {"is_new": pl.Boolean}


class Drafts(NamedTuple):
    """The decisions in force on some cases, and those that are new, ready to store."""

    summary: pl.DataFrame
    new: EncodedDecisions


def decide_pending(
    store: Store,
    decider: Decider,
    progress: Progress,
    ray_address: str | None,
) -> pl.DataFrame:
    head = store.log.head()
    parts = _pending(store.history)
    job = partial(_draft_at, head=head, now=store.now(), evidence_stores=decider.evidence_stores)
    summaries = [pl.DataFrame(schema=_COLUMNS)]
    for done, drafts in enumerate(spread(store, job, parts, ray_address), 1):
        plan = partial(_record, decider, drafts=drafts, drafted_at=head)
        summaries.append(store.writer.write(plan))
        progress("Deciding", done, len(parts))
    return pl.concat(summaries)


def _pending(history: History) -> list[list[str]]:
    signals = history.frame(Selection(unsettled=True), ["position", "case_id"])
    cases = signals.group_by("position", "case_id").len().sort("position")
    parts = cases.group_by(pl.col("len").cum_sum() // _SIGNALS_AT_ONCE, maintain_order=True)
    return [part["case_id"].to_list() for _, part in parts]


def _draft_at(
    store: Store,
    cases: Sequence[str],
    head: Head,
    now: datetime,
    evidence_stores: EvidenceStores,
) -> Drafts:
    decider = Decider(store.fits, store.comparer, evidence_stores)
    return _draft(decider, Transaction(store.log, head, now), cases)


def _draft(decider: Decider, txn: Transaction, cases: Sequence[str]) -> Drafts:
    txn.fetch(cases)
    rows: list[dict[str, object]] = []
    new = []
    for file, subject in _units(txn, cases):
        if standing := _standing(txn, file, subject):
            rows.append(summary(standing) | {"is_new": False})
            continue
        try:
            decision, signals, is_new = decider.draft(txn, file, subject)
        except (StoreError, Invalid):  # These are about the store or how it was opened.
            raise
        except Exception as error:
            logger.warning("case %s was left undecided: %r", shown(file.id), error)
            rows.append(
                {
                    "case_id": file.id,
                    "subject": subject,
                    "reason": f"it was left undecided: {error!r}",
                    "is_new": False,
                }
            )
            continue
        rows.append(summary(decision) | {"is_new": is_new})
        new += [(decision, signals)] if is_new else []
    return Drafts(pl.DataFrame(rows, _COLUMNS), EncodedDecisions.of(new))


def _units(txn: Transaction, cases: Sequence[str]) -> Iterator[tuple[CaseFile, str | None]]:
    for file in map(txn.case, cases):
        for subject in file.answered_subjects:
            if not file.is_settled(subject, txn.catalog.schema(file.schema_id)):
                yield file, subject


def _standing(txn: Transaction, file: CaseFile, subject: str | None) -> Decision | None:
    """Return the case's acceptance if it stands: it may have been acted on, so no refit takes it back.

    A new policy does, but only within a day, and if no action has run: it was then being tried out.
    """
    if not file.stays_accepted(subject) or (decision := file.decision(subject)) is None:
        return None
    if txn.now - decision.at > _TRIAL or file.was_acted_on(subject):
        return decision
    scope = file.schema_id, file.details.domain
    then = txn.catalog.at(decision.version)
    return (
        decision
        if file.schema_id not in then.schemas or then.policy(*scope) == txn.catalog.policy(*scope)
        else None
    )


def _record(
    decider: Decider,
    txn: Transaction,
    drafts: Drafts,
    drafted_at: Head,
) -> pl.DataFrame:
    """Stage the drafts, redoing those that others' writes overtook while they were made without the lock."""
    cases = drafts.summary["case_id"].unique(maintain_order=True)
    if len(txn.catalog) != len(drafted_at.catalog) or any_revoked_since(txn, drafted_at.version):
        overtaken = cases
    else:
        overtaken = cases.filter(cases.is_in(changed_since(txn, drafted_at.version).implode()))
    again = _draft(decider, txn, overtaken.to_list())
    drafts.new.stage(txn, except_cases=overtaken)
    again.new.stage(txn)
    kept = drafts.summary.filter(~pl.col("case_id").is_in(overtaken.implode()))
    return pl.concat([kept, again.summary])
