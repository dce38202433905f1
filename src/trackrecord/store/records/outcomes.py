"""Outcomes: truths, thumbs on a decision, and grades of one answer."""

import json
from datetime import datetime, timedelta

import polars as pl

from trackrecord.outcomes.feedback import Feedback, Grade, Thumb
from trackrecord.outcomes.outcome import Outcome
from trackrecord.record import to_json
from trackrecord.store.log.rows import DAY, SCORE, Row, number
from trackrecord.store.log.staging import Staging
from trackrecord.store.log.times import sorted_as_stated
from trackrecord.store.log.wanted import Keys

OUTCOME_COLUMNS = (
    *("seq", "pos", "recorded_at", "key", "id"),
    *("subject", "status", "time_basis", "facts", "at"),
)
"""What it takes to put outcomes in the order in which they were known, and to read their truths."""


def outcome_row(outcome: Outcome, is_day: bool = False, follows: str | None = None) -> Row:
    """Return an outcome's row. `is_day` and `follows` are those of the `Feedback` that it came from."""
    facts = outcome.decided if outcome.truth is None else outcome.truth
    rest = outcome.model_dump(
        mode="json", include={"corrects", "field_times"}, exclude_defaults=True
    )
    return Row(
        "outcome",
        outcome.case_id,
        outcome.id,
        subject=outcome.subject,
        source=outcome.measurer,
        source_version=outcome.measurer_version,
        time_basis=DAY if is_day else None,
        from_review=outcome.from_review or None,
        graded_source=outcome.source,
        grade_follows=follows,
        status=_status(outcome),
        at=outcome.at,
        facts=None if facts is None else to_json(facts),
        graded_signal=outcome.signal_id,
        also_right=to_json(outcome.also_right) if outcome.also_right else None,
        scores=to_json(outcome.metrics) if outcome.metrics else None,
        body=to_json(rest) if rest else None,
    )


def outcome_of(row: Row, opened_at: datetime | None) -> Outcome:
    waited = row.at - opened_at if row.at and opened_at else None
    return Outcome.model_validate(
        {
            "id": row.id,
            "case_id": row.key,
            "subject": row.subject,
            "truth" if row.status == "truth" else "decided": json.loads(row.facts or "null"),
            "success": Thumb.statuses.get(row.status or ""),
            "correct": Grade.statuses.get(row.status or ""),
            "also_right": json.loads(row.also_right or "[]"),
            "metrics": json.loads(row.scores or "{}"),
            "source": row.graded_source,
            "signal_id": row.graded_signal,
            "from_review": bool(row.from_review),
            "measurer": row.source,
            "measurer_version": row.source_version,
            "at": row.at,
            "time_to_outcome": max(waited, timedelta(0))
            if waited and row.time_basis == DAY
            else waited,
        }
        | json.loads(row.body or "{}")
    )


def stored_outcomes(txn: Staging, case_ids: Keys) -> pl.DataFrame:
    """Return these cases' outcomes, in the order in which they were known.

    Each has a `case_id`, `subject`, `measurer`, `at` and `seq`, and then a truth's `facts` and `also_right`,
    a thumb's `success`, or a grade's `correct`, `source` and `signal_id`.
    """
    rows = txn.frame(
        ["outcome"],
        [*OUTCOME_COLUMNS, "graded_source", "graded_signal", "source", "also_right"],
        key=case_ids,
    ).drop_nulls("id")
    return sorted_as_stated(rows, ["key", "subject"]).select(
        *("subject", "at", "also_right", "seq"),
        case_id="key",
        measurer="source",
        facts=pl.when(status="truth").then("facts"),
        success=verdict(Thumb),
        correct=verdict(Grade),
        source="graded_source",
        signal_id="graded_signal",
    )


def outcome_rows(outcomes: pl.DataFrame) -> pl.DataFrame:
    """Return rows for the columns of `stored_outcomes`, and each one's `id`, `is_day` and `follows`."""
    grade, thumb = status_of(Grade, pl.col("correct")), status_of(Thumb, pl.col("success"))
    return outcomes.select(
        *("id", "subject", "facts", "also_right", "at"),
        kind=pl.lit("outcome"),
        key="case_id",
        source="measurer",
        status=pl.coalesce(grade, thumb, pl.lit("truth")),
        time_basis=pl.when("is_day").then(pl.lit(DAY)),
        graded_source="source",
        graded_signal="signal_id",
        grade_follows="follows",
    )


def is_a(kind: type[Feedback]) -> pl.Expr:
    """Whether an outcome's row is of this kind."""
    return pl.col("status").is_in(list(kind.statuses))


def verdict(kind: type[Feedback]) -> pl.Expr:
    """Return what an outcome's row says, if it is of this kind."""
    return pl.col("status").replace_strict(kind.statuses, default=None, return_dtype=pl.Boolean)


def status_of(kind: type[Feedback], says: pl.Expr) -> pl.Expr:
    """Undo `verdict`."""
    return says.replace_strict(_statuses(kind), default=None, return_dtype=pl.String)


def resolved_since(txn: Staging, version: int) -> pl.Series:
    """Return the cases that have had an outcome after `version`, in the order in which those came."""
    kinds = ["outcome", *[SCORE] * txn.catalog.grades_by_scores]
    rows = txn.frame(kinds, ["seq", "pos", "key"], after=version)
    return rows.sort(number())["key"].unique(maintain_order=True)


def count_surprises(txn: Staging, case_ids: Keys) -> int:
    """Count the cases with an automated decision, in whole or in part, that no truth or thumb simply bears out."""
    columns = ["kind", "key", "subject", "source", "status", "facts", "accepted_fields"]
    rows = txn.frame(["decision", "outcome"], columns, key=case_ids)
    automated = rows.filter(
        (pl.col("status") == "accept") | pl.col("accepted_fields").is_not_null(),
        pl.col("source").is_null(),
        kind="decision",
    )
    confirmed = rows.filter(pl.col("status").is_in(["truth", "success"]), kind="outcome")
    doubted = automated.join(confirmed, ["key", "subject", "facts"], "anti", nulls_equal=True)
    return doubted["key"].n_unique()


def _status(outcome: Outcome) -> str:
    if outcome.correct is not None:
        return _statuses(Grade)[outcome.correct]
    return "truth" if outcome.success is None else _statuses(Thumb)[outcome.success]


def _statuses(kind: type[Feedback]) -> dict[bool, str]:
    return {says: status for status, says in kind.statuses.items()}


def is_any_truth(txn: Staging, answer: str) -> bool:
    """Whether a plain answer has ever been a case's truth."""
    return (
        len(txn.frame(["outcome"], ["key"], status=["truth"], facts=[to_json({"answer": answer})]))
        > 0
    )
