"""Decisions."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import polars as pl

from trackrecord.constrainer.decision import Decision
from trackrecord.record import Facts, to_json
from trackrecord.signals.signal import Signal
from trackrecord.store.log import Keys, Log
from trackrecord.store.rows import Row, as_frame
from trackrecord.store.staging import Staging


def decision_row(decision: Decision, signals: Sequence[Signal]) -> Row:
    """`text` lists the signals that their embeddings placed under this decision's subject, and
    `domain` the fields that were accepted one by one."""
    is_bounded = decision.limit and decision.accepted and not decision.review
    fields = decision.accepted_fields
    placed = [f"{s.source}\t{s.id}" for s in signals if s.subject != decision.subject]
    return Row(
        "decision",
        decision.case_id,
        decision.id,
        subject=decision.subject,
        source=decision.review.reviewer if decision.review else None,
        source_version=str(decision.policy) if is_bounded else None,
        schema_id=decision.schema_id,
        domain=to_json(sorted(fields)) if fields else None,
        status=decision.action,
        at=decision.at,
        confidence=decision.probability,
        facts=to_json(decision.leading_facts) if decision.leading_facts else None,
        text=to_json(placed) if placed else None,
        body=decision.model_dump_json(exclude_defaults=True),
    )


def decision_of(row: Row) -> Decision:
    return Decision.model_validate_json(row.body or "")


def kept_reviews(decisions: Iterable[Row]) -> list[Row]:
    """Rows that keep the people's answers of decisions which are about to be erased."""
    return [
        Row("review", row.key, row.id, row.subject, review.reviewer, body=review.model_dump_json())
        for row in decisions
        if (review := decision_of(row).review)
    ]


class EncodedDecisions(NamedTuple):
    """Many decisions, encoded before the write lock is taken, or on another machine."""

    rows: pl.DataFrame

    @classmethod
    def of(cls, made: Iterable[tuple[Decision, Sequence[Signal]]]) -> "EncodedDecisions":
        return cls(as_frame([decision_row(*each) for each in made]))

    def stage(self, txn: Staging, except_cases: pl.Series | None = None) -> None:
        kept = except_cases is None or ~pl.col("key").is_in(except_cases.implode())
        txn.add_frame(self.rows.filter(kept))


def last_accepted(txn: Staging, case_id: str, subject: str | None, schema_id: str) -> Facts | None:
    """The latest accepted answer about a subject, in any case. With no subject, in this case."""
    rows = txn.rows(case_id, "decision") if subject is None else txn.about(subject, "decision")
    for row in reversed(rows):
        if row.status == "accept" and row.schema_id == schema_id and row.body:
            return decision_of(row).facts
    return None


def decided_cases(log: Log, version: int) -> pl.Series:
    return log.frame(version, ["decision"], ["key"])["key"].unique().sort()


def decisions_of(log: Log, version: int, case_ids: Keys) -> list[Decision]:
    """In the order stored."""
    rows = log.rows(version, ["decision"], key=case_ids)
    return [decision_of(row) for row in rows if not row.is_erased]


def decided_among(txn: Staging, case_ids: Keys) -> pl.Series:
    return txn.frame(["decision"], ["key"], key=case_ids)["key"].unique()


def accepted_under_bounds(log: Log, version: int, policies: Sequence[int]) -> pl.DataFrame:
    """In order, each `case_id` and `subject` that one of these policies accepted, with the `policy`
    and the version that it was `decided_in`."""
    columns, numbers = ["seq", "pos", "key", "subject", "source_version"], list(map(str, policies))
    rows = log.frame(version, ["decision"], columns, source_version=numbers).sort("seq", "pos")
    return rows.select(
        "subject", case_id="key", policy=pl.col("source_version").cast(pl.Int64), decided_in="seq"
    )
