"""Decides every pending case, a part at a time, here or on a Ray cluster."""

import logging
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

import polars as pl

from trackrecord.errors import Invalid, StoreError, shown
from trackrecord.ledger.cluster import spread
from trackrecord.ledger.deciding import add_bounded_policies, draft
from trackrecord.record import to_json
from trackrecord.store.casefile import CaseFile
from trackrecord.store.log import Head
from trackrecord.store.rows import CASE_KINDS, as_frame
from trackrecord.store.selection import Selection
from trackrecord.store.staging import Transaction
from trackrecord.store.store import Workspace

logger = logging.getLogger("trackrecord")

_SIGNALS_AT_ONCE = 10_000
_SUMMARY = {
    **dict.fromkeys(("case_id", "subject", "action", "answer", "leading"), pl.String),
    "probability": pl.Float64,
}


class Drafts(NamedTuple):
    """The decisions in force on some cases, and the rows of those that are new."""

    summary: pl.DataFrame
    rows: pl.DataFrame
    unbounded: int
    """How many of them supersede a decision under an error bound with one under none."""


def decide_pending(
    workspace: Workspace, max_error: float | None, ray_address: str | None
) -> pl.DataFrame:
    if max_error is not None:
        workspace.writer.write(partial(add_bounded_policies, max_error=max_error))
    head = workspace.log.head()
    parts = _pending(workspace)
    job = partial(_draft_at, head=head, max_error=max_error)
    summaries, unbounded = [pl.DataFrame(schema=_SUMMARY)], 0
    for done, drafts in enumerate(spread(workspace, job, parts, ray_address), 1):
        plan = partial(_record, workspace, drafts=drafts, drafted_at=head, max_error=max_error)
        summaries.append(workspace.writer.write(plan))
        workspace.progress("Deciding", done, len(parts))
        unbounded += drafts.unbounded
    if unbounded:
        logger.warning(
            "%s cases that had an error bound were decided again without one; "
            "to keep a bound from run to run, put max_error in a policy",
            f"{unbounded:,}",
        )
    summary = pl.concat(summaries)
    return summary.drop("subject") if summary["subject"].is_null().all() else summary


def _pending(workspace: Workspace) -> list[list[str]]:
    signals = workspace.history.frame(Selection(pending=True), ["position", "case_id"])
    cases = signals.group_by("position", "case_id").len().sort("position")
    parts = cases.group_by(pl.col("len").cum_sum() // _SIGNALS_AT_ONCE, maintain_order=True)
    return [part["case_id"].to_list() for _, part in parts]


def _draft_at(
    workspace: Workspace, cases: Sequence[str], head: Head, max_error: float | None
) -> Drafts:
    return _draft(workspace, Transaction(workspace.log, head, datetime.now(UTC)), cases, max_error)


def _draft(
    workspace: Workspace, txn: Transaction, cases: Sequence[str], max_error: float | None
) -> Drafts:
    txn.fetch(cases)
    summary: list[tuple[object, ...]] = []
    rows, unbounded = [], 0
    for file, subject in _units(txn, cases):
        try:
            decision, row = draft(workspace, txn, file, subject, max_error)
        except (StoreError, Invalid):  # These are about the store or how it was opened.
            raise
        except Exception as error:
            logger.warning("case %s was left undecided: %r", shown(file.id), error)
            summary.append((file.id, subject, None, None, None, None))
            continue
        answers = _text(decision.answer), _text(decision.leading)
        summary.append((file.id, subject, decision.action, *answers, decision.probability))
        rows += [row] if row else []
        unbounded += bool((last := file.decision(subject)) and last.limit and not decision.limit)
    return Drafts(pl.DataFrame(summary, _SUMMARY, orient="row"), as_frame(rows), unbounded)


def _units(txn: Transaction, cases: Sequence[str]) -> Iterator[tuple[CaseFile, str | None]]:
    for file in map(txn.case, cases):
        for subject, signals in file.groups.items():
            if signals and not file.outcome(subject):
                yield file, subject


def _record(
    workspace: Workspace,
    txn: Transaction,
    drafts: Drafts,
    drafted_at: Head,
    max_error: float | None,
) -> pl.DataFrame:
    """Drafts are made without the lock, so those that others' writes overtook are made again."""
    cases = drafts.summary["case_id"].unique(maintain_order=True)
    since = txn.frame([*CASE_KINDS, "evidence_revoked"], ["key", "kind"], after=drafted_at.version)
    if len(txn.catalog) != len(drafted_at.catalog) or "evidence_revoked" in since["kind"]:
        if max_error is not None:
            add_bounded_policies(txn, max_error)
        overtaken = cases
    else:
        overtaken = cases.filter(cases.is_in(since["key"].implode()))
    again = _draft(workspace, txn, overtaken.to_list(), max_error)
    txn.add_frame(drafts.rows.filter(~pl.col("key").is_in(overtaken.implode())))
    txn.add_frame(again.rows)
    kept = drafts.summary.filter(~pl.col("case_id").is_in(overtaken.implode()))
    return pl.concat([kept, again.summary])


def _text(answer: object) -> str | None:
    return answer if answer is None or isinstance(answer, str) else to_json(answer)
