"""Scores: named numbers, of a whole case or of one answer. An outcome's metrics are scores of its case."""

from collections.abc import Sequence

import polars as pl

from trackrecord.outcomes.outcome import Outcome
from trackrecord.store.log.rows import DAY, SCORE, Row
from trackrecord.store.log.staging import Staging
from trackrecord.store.log.times import sorted_as_stated
from trackrecord.store.log.wanted import Keys
from trackrecord.store.records.outcomes import outcome_row

ABOUT = ["subject", "graded_source", "graded_signal"]
"""With the case and the name, what a score is about. Scores that share them correct each other."""
_MEMBER = r'("(?:[^"\\]|\\.)*"):([^,}]+)'
_COLUMNS = "seq", "pos", "recorded_at", "key", "id", "source", "time_basis", "at", "scores", *ABOUT


def score_row(scored: Outcome, is_day: bool = False) -> Row:
    return outcome_row(scored, is_day)._replace(kind=SCORE, status=None)


def score_rows(scores: pl.DataFrame) -> pl.DataFrame:
    """Return rows for the columns of `stored_scores`, and each one's `id` and `is_day`."""
    return scores.select(
        *("id", "subject", "at"),
        kind=pl.lit(SCORE),
        key="case_id",
        source="measurer",
        time_basis=pl.when("is_day").then(pl.lit(DAY)),
        graded_source="source",
        graded_signal="signal_id",
        scores=as_object(),
    )


def as_member() -> pl.Expr:
    """Return a row's `name` and `value` as a member of a JSON object."""
    name = pl.struct("name").struct.json_encode().str.strip_prefix('{"name":').str.strip_suffix("}")
    return pl.format("{}:{}", name, "value")


def as_object() -> pl.Expr:
    return pl.format("{{{}}}", as_member())


def one_by_one(rows: pl.DataFrame, column: str = "scores") -> pl.DataFrame:
    """Return a row for each `name` and `value` in a column of flat JSON objects."""
    members = rows.with_columns(member=pl.col(column).str.extract_all(_MEMBER)).explode("member")
    member = pl.col("member").str
    return (
        members.drop_nulls("member")
        .with_columns(
            name=member.extract(_MEMBER, 1).str.json_decode(pl.String),
            value=member.extract(_MEMBER, 2).cast(pl.Float64),
        )
        .drop("member")
    )


def as_stated(rows: pl.DataFrame, case: str) -> pl.DataFrame:
    """Return the scores in some rows of the log one by one, in the order in which they were known."""
    scores = one_by_one(rows.drop_nulls(["id", "scores"]))
    return sorted_as_stated(scores, [case, *ABOUT, "name"])


def stored_scores(txn: Staging, case_ids: Keys | Sequence[str]) -> pl.DataFrame:
    """Return these cases' scores in the order known, with the `source` and `signal_id` of those of one answer."""
    rows = txn.frame([SCORE, "outcome"], _COLUMNS, key=case_ids)
    return as_stated(rows, "key").select(
        *("subject", "name", "value", "at", "seq"),
        case_id="key",
        measurer="source",
        source="graded_source",
        signal_id="graded_signal",
    )
