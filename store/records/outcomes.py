"""Outcomes."""

import json
from datetime import datetime

import polars as pl

from trackrecord.outcomes.outcome import Outcome
from trackrecord.record import to_json
from trackrecord.store.log import Keys
from trackrecord.store.rows import Row, number
from trackrecord.store.staging import Staging


def outcome_row(outcome: Outcome) -> Row:
    facts = outcome.decided if outcome.truth is None else outcome.truth
    rest = outcome.model_dump(include={"metrics", "corrects"}, exclude_defaults=True)
    return Row(
        "outcome",
        outcome.case_id,
        outcome.id,
        subject=outcome.subject,
        source=outcome.measurer,
        source_version=outcome.measurer_version,
        status={None: "truth", True: "success", False: "failure"}[outcome.success],
        at=outcome.at,
        facts=None if facts is None else to_json(facts),
        body=to_json(rest) if rest else None,
    )


def outcome_of(row: Row, opened_at: datetime | None) -> Outcome:
    facts, is_truth = json.loads(row.facts or "null"), row.status == "truth"
    return Outcome.model_validate(
        {
            "id": row.id,
            "case_id": row.key,
            "subject": row.subject,
            "truth" if is_truth else "decided": facts,
            "success": None if is_truth else row.status == "success",
            "measurer": row.source,
            "measurer_version": row.source_version,
            "at": row.at,
            "time_to_outcome": row.at - opened_at if row.at and opened_at else None,
        }
        | json.loads(row.body or "{}")
    )


def stored_truths(txn: Staging, case_ids: Keys) -> pl.DataFrame:
    """The `case_id`, `subject`, `facts` and `at` of these cases' truths, in the order stored."""
    columns = ["seq", "pos", "key", "subject", "facts", "at"]
    rows = txn.frame(["outcome"], columns, key=case_ids, status=["truth"]).drop_nulls("facts")
    return rows.sort(number()).drop("seq", "pos").rename({"key": "case_id"})


def truth_rows(truths: pl.DataFrame, measurer: str) -> pl.DataFrame:
    """From the columns of `stored_truths`, and each one's `id`."""
    return truths.with_columns(
        kind=pl.lit("outcome"), key="case_id", source=pl.lit(measurer), status=pl.lit("truth")
    )


def resolved_since(txn: Staging, version: int) -> pl.Series:
    """The cases that have had an outcome since, in that order."""
    rows = txn.frame(["outcome"], ["seq", "pos", "key"], after=version)
    return rows.sort(number())["key"].unique(maintain_order=True)
