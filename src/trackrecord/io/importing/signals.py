"""Makes signals of the rows of tables, and holds them to the gate's rules on subjects and on the size of a case."""

from collections.abc import Mapping, Sequence
from itertools import product

import polars as pl

from trackrecord.constrainer.gate import (
    IS_A_SUBJECT_TOO_MANY,
    MAX_SIGNALS_PER_CASE,
    is_full,
    subject_fault,
)
from trackrecord.io.columns.shapes import MAYBE_SUBJECT
from trackrecord.io.input_table import InputTable
from trackrecord.io.sheet import REPLACED_AFTER
from trackrecord.record import MAX_NAME
from trackrecord.signals.fingerprints import SLICE, content_ids, in_parallel
from trackrecord.signals.signal import EXTRAS, MAX_SUBJECTS, PLAIN, USAGE
from trackrecord.store.records.cases import stored_cases
from trackrecord.store.records.signals import stored_signals
from trackrecord.store.writing.transaction import Transaction

OWN_ID = "own_id"
"""A column: the id of a row's signal, where it is not the hash of its content."""
IS_PAST = "is_past"
"""A column of signals: whether an export lists it as undated and since replaced."""
VOICE = ["case_id", "subject", "source", "source_version", "sample"]
"""Signals that share these replace each other."""
_UNIT = ["case_id", "subject"]
_OPTIONAL = {
    "subject": pl.String(),
    "source_version": pl.String(),
    "confidence": pl.Float64(),
    "at": pl.Datetime("us", "UTC"),
}


def signals_of(table: InputTable) -> pl.DataFrame:
    """Return a signal, with its `id`, for each row that has an answer."""
    if not table.has("answer"):
        texts = dict.fromkeys(("id", "case_id", "source", "facts"), pl.String())
        return pl.DataFrame(schema=texts | {IS_PAST: pl.Boolean()})
    rows = table.rows.filter(pl.col("answer").is_not_null()).select(
        *("case_id", "source", *filter(table.has, [*_OPTIONAL, *EXTRAS, *USAGE, OWN_ID])),
        facts="answer_facts",
        is_past=table.column(REPLACED_AFTER).is_not_null(),
        schema_id=pl.col("schema_id").fill_null(PLAIN) if table.has("schema_id") else pl.lit(PLAIN),
    )
    absent = [table.column(name, kind) for name, kind in _OPTIONAL.items() if not table.has(name)]
    ids = in_parallel(lambda part: content_ids(part.with_columns(absent)), rows.iter_slices(SLICE))
    rows = rows.with_columns(pl.concat([pl.Series("id", dtype=pl.String), *ids], rechunk=False))
    return (
        rows.with_columns(id=pl.coalesce(OWN_ID, "id")).drop(OWN_ID) if table.has(OWN_ID) else rows
    )


def answering(tables: Sequence[InputTable]) -> list[InputTable]:
    return [table for table in tables if table.has("answer")]


def by_row(table: InputTable, of_signals: pl.Series) -> pl.Series:
    """Spread a value for each of a table's signals over its rows, with null where a row has no answer."""
    values = of_signals.clear(len(table.rows))
    return values.scatter(table.rows["answer"].is_not_null().arg_true(), of_signals)


def settle_subjects(txn: Transaction, tables: Sequence[InputTable]) -> None:
    """Take a column `subject` for our subjects if a case has several values in it, or one that it is known to have."""
    if not (unsure := [table for table in tables if table.has(MAYBE_SUBJECT)]):
        return
    pairs = [
        table.rows.select("case_id", subject=MAYBE_SUBJECT).drop_nulls().unique()
        for table in unsure
    ]
    ids = pl.concat(pairs)["case_id"].unique()
    cases = stored_cases(txn, ids)
    known = pl.concat(
        [
            stored_signals(txn, cases["case_id"]).select(_UNIT),
            cases.select(_UNIT),
            cases.select("case_id", subject="subjects").explode("subject"),
            *(table.rows.select(_UNIT) for table in tables if table.has("subject")),
            *(own.filter(pl.col("case_id").is_duplicated()) for own in pairs),
        ]
    )
    for table, own in zip(unsure, pairs, strict=True):
        if len(own.join(known, _UNIT, "semi")):
            table.rows = table.rows.rename({MAYBE_SUBJECT: "subject"})
            table.reject(
                pl.col("subject").str.len_chars() > MAX_NAME,
                "subject",
                f"is over {MAX_NAME} characters",
            )


def check_subjects(
    tables: Sequence[InputTable], declared: Mapping[str, Sequence[str]], stored: pl.DataFrame
) -> None:
    """Reject the subjects that a case cannot take. `stored` has the `case_id` and `subject` of its signals so far."""
    if not (naming := [table for table in tables if table.has("subject")]):
        return
    stored = stored.select(_UNIT).unique()
    offered = [
        table.rows.filter(pl.col("answer").is_not_null()).select("case_id", table.column("subject"))
        for table in tables
        if table.has("answer")
    ]
    without = pl.concat([stored, *offered]).filter(pl.col("subject").is_null())["case_id"].unique()
    in_doubt = pl.concat([without, pl.Series(list(declared), dtype=pl.String)])
    for table in naming:
        units = table.rows.select(_UNIT).drop_nulls().unique()
        units = units.filter(pl.col("case_id").is_in(in_doubt.implode()))
        _reject_subjects(table, units, declared, stored.join(units, _UNIT, "semi"))


def check_limits(tables: Sequence[InputTable], stored: pl.DataFrame, fresh: pl.DataFrame) -> bool:
    """Reject the answers that come after their case is full, and return whether there were any."""
    counts = pl.concat([stored["case_id"], fresh["case_id"]]).value_counts()
    crowded = counts.filter(pl.col("count") > MAX_SUBJECTS)["case_id"]
    if crowded.is_empty():  # As it nearly always is; a join would still index every signal.
        return False
    signals = pl.concat([stored, fresh], how="diagonal_relaxed").filter(
        pl.col("case_id").is_in(crowded.implode())
    )
    subjects = signals.select(_UNIT).drop_nulls().unique(maintain_order=True)
    place = pl.int_range(pl.len()).over("case_id")
    unplaced = signals.join(subjects.filter(place >= MAX_SUBJECTS), _UNIT, "semi")["id"]
    placed = signals.filter(~pl.col("id").is_in(unplaced.implode()))
    surplus = placed.filter(place >= MAX_SIGNALS_PER_CASE)["id"]
    is_surplus = pl.format(f"is refused, as case {{}} {is_full(MAX_SIGNALS_PER_CASE)}", "case_id")
    refusals = (unplaced, "subject", pl.lit(IS_A_SUBJECT_TOO_MANY)), (surplus, "answer", is_surplus)
    for table, (ids, field, fault) in product(tables, refusals):
        if table.has("answer"):
            is_refused = by_row(table, signals_of(table)["id"].is_in(ids.implode()))
            table.reject(pl.lit(is_refused), field, fault, ["answer"])
    return len(unplaced) + len(surplus) > 0


def _reject_subjects(
    table: InputTable,
    units: pl.DataFrame,
    declared: Mapping[str, Sequence[str]],
    used: pl.DataFrame,
) -> None:
    in_use = set(used.iter_rows())
    faults = [
        subject_fault(
            subject,
            declared.get(case_id, ()),
            {None, subject} if (case_id, subject) in in_use else {None},
            by_source=False,
        )
        for case_id, subject in units.iter_rows()
    ]
    units = units.with_columns(fault=pl.Series(faults, dtype=pl.String))
    if not table.has("answer"):  # A truth may be about a subject that embeddings started.
        units = units.filter(~pl.col("subject").str.starts_with("unnamed-"))
    table.rows = table.rows.join(units, _UNIT, "left", maintain_order="left")
    table.reject(pl.col("fault").is_not_null(), "subject", pl.col("fault"))
    table.rows = table.rows.drop("fault")
