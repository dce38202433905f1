"""A case's details."""

import json

import polars as pl

from trackrecord.record import to_json
from trackrecord.signals.signal import CaseDetails
from trackrecord.store.log.rows import CASE_KINDS, Row, number
from trackrecord.store.log.staging import Staging
from trackrecord.store.log.wanted import Keys


def case_row(details: CaseDetails, by: str | None = None) -> Row:
    """Return a case's row. `by` names the source that gave the details, if it was not the application."""
    several = to_json(details.subjects) if len(details.subjects) > 1 else None
    return Row(
        "case",
        details.id,
        details.id,
        subject=details.sole_subject,
        source=by,
        schema_id=details.schema_id,
        domain=details.domain,
        text=details.text,
        body=several,
    )


def details_of(row: Row) -> CaseDetails:
    subjects = json.loads(row.body) if row.body else filter(None, [row.subject])
    return CaseDetails(
        id=row.key,
        text=row.text,
        domain=row.domain,
        schema_id=row.schema_id,
        subjects=tuple(subjects),
    )


def stored_cases(txn: Staging, case_ids: Keys) -> pl.DataFrame:
    """Return each case's `case_id`, `text`, `domain`, `schema_id`, `subjects`, and `subject` if it has just one."""
    details = "text", "domain", "schema_id", "subject"
    rows = txn.frame(["case"], ["seq", "pos", "key", "body", *details], key=case_ids)
    several = pl.col("body").str.json_decode(pl.List(pl.String))
    sole = pl.when(pl.col("subject").is_not_null()).then(pl.concat_list("subject"))
    latest = rows.sort(number()).unique("key", keep="last")
    return latest.select(
        pl.col("key").alias("case_id"), *details, subjects=pl.coalesce(several, sole)
    )


def case_rows(cases: pl.DataFrame) -> pl.DataFrame:
    """Return rows of the log for cases that have the columns of `stored_cases`."""
    wrapped = pl.struct(list="subjects").struct.json_encode()
    several = wrapped.str.strip_prefix('{"list":').str.strip_suffix("}")
    return cases.with_columns(
        kind=pl.lit("case"),
        key="case_id",
        id="case_id",
        body=pl.when(pl.col("subjects").list.len() > 1).then(several),
    )


def erased_cases(txn: Staging, case_ids: Keys) -> pl.DataFrame:
    """Return the `case_id` of each erasure among these cases, with a `subject` if it took only that."""
    return txn.frame(["erased"], ["key", "subject"], key=case_ids).rename({"key": "case_id"})


def answered_cases(txn: Staging, case_ids: Keys) -> pl.Series:
    """Return those of the cases that have a signal or an outcome."""
    return txn.frame(["signal", "outcome"], ["key"], key=case_ids)["key"]


def changed_since(txn: Staging, version: int) -> pl.Series:
    return txn.frame(CASE_KINDS, ["key"], after=version)["key"]


def case_ids(txn: Staging) -> pl.Series:
    return txn.frame(["case"], ["key"])["key"].unique().alias("case_id")
