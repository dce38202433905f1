"""Decisions."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import polars as pl

from trackrecord.constrainer.decision import Decision
from trackrecord.record import Facts, Record, to_json
from trackrecord.signals.signal import Signal
from trackrecord.store.log.catalog import Catalog
from trackrecord.store.log.log import Log
from trackrecord.store.log.rows import Row, as_frame
from trackrecord.store.log.staging import Staging
from trackrecord.store.log.wanted import Keys


class Bounds(Record):
    """The bounds under which a decision was made."""

    max_error: float | None = None
    max_miss: dict[str, float] = {}


def _bounds_of(decision: Decision) -> str | None:
    """Return a decision's bounds as JSON, or None for a review or with no bound certified, as nothing is promised."""
    limit = decision.limit if decision.accepted else None
    misses = {own.label: own.max_miss for own in decision.misses if own.threshold is not None}
    if decision.review or not (limit or misses):
        return None
    return Bounds(max_error=limit and limit.max_error, max_miss=misses).model_dump_json(
        exclude_defaults=True
    )


def decision_row(decision: Decision, signals: Sequence[Signal]) -> Row:
    """Return a decision's row. Those of its `signals` that name another subject were placed by their embeddings."""
    fields = decision.accepted_fields
    placed = [f"{s.source}\t{s.id}" for s in signals if s.subject != decision.subject]
    return Row(
        "decision",
        decision.case_id,
        decision.id,
        subject=decision.subject,
        source=decision.review.reviewer if decision.review else None,
        bounds=_bounds_of(decision),
        schema_id=decision.schema_id,
        accepted_fields=to_json(sorted(fields)) if fields else None,
        audit=decision.audit or None,
        label_probability=decision.label_probability,
        status=decision.action,
        at=decision.at,
        confidence=decision.probability,
        facts=to_json(decision.leading_facts) if decision.leading_facts else None,
        placed_signals=to_json(placed) if placed else None,
        body=decision.model_dump_json(exclude_defaults=True),
    )


def decision_of(row: Row) -> Decision:
    return Decision.model_validate_json(row.body or "")


def kept_reviews(decisions: Iterable[Row]) -> list[Row]:
    """Return rows that keep the reviews of decisions which are about to be erased."""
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
    """Return the latest accepted answer about a subject in any case or, with no subject, in this case."""
    rows = txn.rows(case_id, "decision") if subject is None else txn.about(subject, "decision")
    for row in reversed(rows):
        if row.status == "accept" and row.schema_id == schema_id and row.body:
            return decision_of(row).facts
    return None


def decided_cases(log: Log, version: int) -> pl.Series:
    return log.frame(version, ["decision"], ["key"])["key"].unique().sort()


def decided_among(txn: Staging, case_ids: Keys) -> pl.Series:
    return txn.frame(["decision"], ["key"], key=case_ids)["key"].unique()


def under_bounds(log: Log, version: int, catalog: Catalog) -> pl.DataFrame:
    """Return, in order, a row for each bound of each decision that was made under one.

    It has the `case_id` and `subject`, the version that it was `decided_in`, the `bound`, and the
    `label` of its class, which is null for an error bound.
    """
    rows = log.frame(version, ["decision"], ["seq", "pos", "key", "subject", "bounds"])
    listed = []
    for text in rows["bounds"].drop_nulls().unique():
        if text.isdecimal():  # Format 2 names the policy.
            bounds = Bounds(max_error=catalog.policies[int(text)].max_error)
        else:
            bounds = Bounds.model_validate_json(text)
        named = (None, bounds.max_error), *bounds.max_miss.items()
        listed += [(text, label, bound) for label, bound in named if bound]
    columns = {"bounds": pl.String, "label": pl.String, "bound": pl.Float64}
    found = rows.join(pl.DataFrame(listed, columns, orient="row"), "bounds").sort("seq", "pos")
    return found.select("subject", "label", "bound", case_id="key", decided_in="seq")


def sent_to_people(txn: Staging) -> pl.DataFrame:
    """Return the `case_id` and `subject` of every decision that was escalated or audited under a bound."""
    rows = txn.frame(
        ["decision"], ["key", "subject", "status", "audit", "label_probability"]
    ).drop_nulls("label_probability")
    return (
        rows.filter(pl.col("audit") | (pl.col("status") == "escalate"))
        .select("subject", case_id="key")
        .unique()
    )
