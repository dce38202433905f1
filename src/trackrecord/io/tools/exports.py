"""Reads what `trackrecord export` wrote, so that it gives the same records again."""

from dataclasses import replace

import polars as pl

from trackrecord.errors import Invalid
from trackrecord.io.columns import cells
from trackrecord.io.formats.file import File
from trackrecord.io.formulas import from_spreadsheets
from trackrecord.io.sheet import ALSO_RIGHT, EXPORTED_AS, REPLACED_AFTER, SCORES, Sheet
from trackrecord.signals.signal import PRECEDENT
from trackrecord.store.records.scores import as_object, one_by_one

NAME = "an export of trackrecord"
_IDS = {"signal_id", "outcome_id", "decision_id"}
_VOICE = "case_id", "subject", "source", "source_version", "sample"


def wrote(file: File) -> bool:
    columns = set(file.table.columns)
    return {"case_id", "subject", "version"} <= columns and bool(_IDS & columns)


def read(file: File) -> Sheet:
    sheet = file.table
    if "signal_id" not in sheet.columns and "outcome_id" not in sheet.columns:
        raise Invalid(
            f"{file.name} holds decisions, which a store makes for itself; import signals and outcomes",
            "file",
        )
    rows = from_spreadsheets(sheet.rows) if sheet.separator else sheet.rows
    rows = rows.with_columns(pl.lit(cells.text(rows["version"])).cast(pl.Int64))
    is_precedent = pl.col("source").cast(pl.String).eq_missing(PRECEDENT)
    # The store's own have their model's hash as their version.
    if "source_version" in rows.columns:
        is_precedent &= pl.col("source_version").cast(pl.String).str.contains("#").fill_null(False)
    count = len(rows.filter(is_precedent))
    notes = (f"{file.name}: {count:,} precedents were skipped; `precedents on` finds them anew",)
    rows = rows.filter(~is_precedent)
    if "outcome_id" in rows.columns:
        rows = _outcomes(rows)
    else:
        rows = _of_history(rows) if "outcome" in rows.columns else rows
        is_last = pl.col("version") == pl.max("version").over(*_VOICE, pl.col("at").is_null())
        rows = rows.with_columns(
            pl.when(pl.col("at").is_null(), ~is_last).then("version").alias(REPLACED_AFTER)
        )
    others = pl.col("also_right") if "also_right" in rows.columns else pl.lit(None, pl.String)
    rows = rows.with_columns(others.alias(ALSO_RIGHT))
    if named := [name for name in ("signal_id", "graded_signal_id") if name in rows.columns]:
        rows = rows.rename({named[0]: EXPORTED_AS})
    return replace(sheet, rows=rows, description=NAME, notes=notes * bool(count))


def _outcomes(rows: pl.DataFrame) -> pl.DataFrame:
    """Keep the last word on each topic, which an export lists last. Each score gets a row of its own."""
    rows = pl.concat(
        [rows, pl.DataFrame(schema={"correct": pl.Null, "metrics": pl.Null})],
        how="diagonal_relaxed",
    )
    about = [name for name in ("source", "graded_signal_id") if name in rows.columns]
    topic = pl.struct(
        "case_id", "subject", *about, a=pl.col("truth").is_null(), b=pl.col("success").is_null()
    )
    is_a_dated_thumb = pl.col("success").is_not_null() & pl.col("resolved_at").is_not_null()
    is_score = pl.all_horizontal(pl.col("truth", "success", "correct").is_null())
    stands = (topic.is_last_distinct().over(is_score) | is_a_dated_thumb) & ~is_score
    scores = one_by_one(rows.with_columns(pl.col("metrics").cast(pl.String)), "metrics")
    scores = scores.unique(["case_id", "subject", *about, "name"], keep="last", maintain_order=True)
    scores = (
        scores.with_columns(pl.lit(None).alias(name) for name in ("truth", "success", "correct"))
        .with_columns(metrics=as_object())
        .drop("name", "value")
    )
    rows = pl.concat(
        [rows.filter(stands).with_columns(metrics=None), scores], how="vertical_relaxed"
    )
    rows = rows.rename({"answer_replaced_after": REPLACED_AFTER}, strict=False)
    is_of_an_answer = pl.col("correct").is_not_null() | pl.col("metrics").is_not_null()
    return rows.with_columns(
        pl.col("metrics").alias(SCORES), graded_by=pl.when(is_of_an_answer).then("measurer")
    )


def _of_history(rows: pl.DataFrame) -> pl.DataFrame:
    """Keep a truth only where it was one, and the grades as history has them. `probability` is the decision's."""
    return rows.drop("probability").with_columns(truth=pl.when(outcome="truth").then("truth"))
