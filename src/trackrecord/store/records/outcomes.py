"""Outcomes: truths, thumbs on a decision, and grades of one answer."""

import json
from datetime import datetime, timedelta

import polars as pl

from trackrecord.outcomes.outcome import Outcome
from trackrecord.record import to_json
from trackrecord.store.log.log import Keys
from trackrecord.store.log.rows import DAY, OF_THE_SOURCE, OF_THE_VERSION, REVIEW, Row, number
from trackrecord.store.log.staging import Staging
from trackrecord.store.log.times import sorted_as_stated

THUMBS = {"success": True, "failure": False}
_BY_TIME = {"source": OF_THE_SOURCE, "version": OF_THE_VERSION}
GRADES = {"right": True, "wrong": False}
OUTCOME_COLUMNS = (
    *("seq", "pos", "recorded_at", "key", "id"),
    *("subject", "status", "schema_id", "facts", "at"),
)
"""What it takes to put outcomes in the order in which they were known, and to read their truths."""


def outcome_row(outcome: Outcome, by_time: str | None = None) -> Row:
    """`by_time` marks a grade that is of the last answer of its `source`, or its `version`, by its time."""
    facts = outcome.decided if outcome.truth is None else outcome.truth
    rest = outcome.model_dump(
        mode="json", include={"metrics", "corrects", "field_times"}, exclude_defaults=True
    )
    return Row(
        "outcome",
        outcome.case_id,
        outcome.id,
        subject=outcome.subject,
        source=outcome.measurer,
        source_version=outcome.measurer_version,
        schema_id=REVIEW if outcome.from_review else by_time and _BY_TIME[by_time],
        domain=outcome.source,
        status=_status(outcome),
        at=outcome.at,
        facts=None if facts is None else to_json(facts),
        text=outcome.signal_id,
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
            "success": THUMBS.get(row.status or ""),
            "correct": GRADES.get(row.status or ""),
            "source": row.domain,
            "signal_id": row.text,
            "from_review": row.schema_id == REVIEW,
            "measurer": row.source,
            "measurer_version": row.source_version,
            "at": row.at,
            "time_to_outcome": max(waited, timedelta(0))
            if waited and row.schema_id == DAY
            else waited,
        }
        | json.loads(row.body or "{}")
    )


def stored_outcomes(txn: Staging, case_ids: Keys) -> pl.DataFrame:
    """These cases' outcomes, in the order in which they were known.

    Each has a `case_id`, `subject`, `measurer` and `at`, and then a truth's `facts`, a thumb's `success`, or
    a grade's `correct`, `source` and `signal_id`.
    """
    rows = txn.frame(
        ["outcome"], [*OUTCOME_COLUMNS, "domain", "text", "source"], key=case_ids
    ).drop_nulls("id")
    return sorted_as_stated(rows, ["key", "subject"]).select(
        *("subject", "at"),
        case_id="key",
        measurer="source",
        facts=pl.when(status="truth").then("facts"),
        success=verdict(THUMBS),
        correct=verdict(GRADES),
        source="domain",
        signal_id="text",
    )


def outcome_rows(outcomes: pl.DataFrame) -> pl.DataFrame:
    """From the columns of `stored_outcomes`, and each one's `id`, `measurer` and `is_day`."""

    def status(column: str, names: dict[str, bool]) -> pl.Expr:
        return pl.col(column).replace_strict(
            {said: name for name, said in names.items()}, default=None
        )

    return outcomes.select(
        *("id", "subject", "facts", "at"),
        kind=pl.lit("outcome"),
        key="case_id",
        source="measurer",
        schema_id=pl.when("is_day").then(pl.lit(DAY)),
        domain="source",
        status=pl.coalesce(status("correct", GRADES), status("success", THUMBS), pl.lit("truth")),
        text="signal_id",
    )


def verdict(statuses: dict[str, bool]) -> pl.Expr:
    """What an outcome's row says, if it is of the kind that has these statuses."""
    return pl.col("status").replace_strict(statuses, default=None, return_dtype=pl.Boolean)


def resolved_since(txn: Staging, version: int) -> pl.Series:
    """The cases that have had an outcome since, in that order."""
    rows = txn.frame(["outcome"], ["seq", "pos", "key"], after=version)
    return rows.sort(number())["key"].unique(maintain_order=True)


def _status(outcome: Outcome) -> str:
    if outcome.correct is not None:
        return "right" if outcome.correct else "wrong"
    return {None: "truth", True: "success", False: "failure"}[outcome.success]
