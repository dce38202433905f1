"""Makes signals of the rows of tables, and holds them to the gate's rules on subjects and on the size of a case."""

from collections.abc import Mapping, Sequence

import polars as pl

from trackrecord.constrainer.gate import MAX_SIGNALS_PER_CASE, is_full, subject_fault
from trackrecord.io.columns.shapes import MAYBE_SUBJECT
from trackrecord.io.input_table import InputTable
from trackrecord.record import MAX_NAME
from trackrecord.signals.fingerprints import SLICE, content_ids, extras, in_parallel
from trackrecord.signals.signal import EXTRAS, PLAIN, PRECEDENT, USAGE
from trackrecord.store.records.cases import stored_cases
from trackrecord.store.records.signals import stored_signals
from trackrecord.store.writing.transaction import Transaction

_UNIT = ["case_id", "subject"]
_OPTIONAL = {
    "subject": pl.String(),
    "source_version": pl.String(),
    "confidence": pl.Float64(),
    "at": pl.Datetime("us", "UTC"),
}


def signals_of(table: InputTable) -> pl.DataFrame:
    """One for each row that has an answer, with its `id`."""
    if not table.has("answer"):
        return pl.DataFrame(schema=dict.fromkeys(("id", "case_id", "source", "facts"), pl.String))
    stated = list(filter(table.has, EXTRAS))
    rows = table.rows.filter(pl.col("answer").is_not_null()).select(
        *("case_id", "source", *filter(table.has, [*_OPTIONAL, "sample", *USAGE])),
        *([extras(stated).alias("extras")] if stated else []),
        facts="answer_facts",
        schema_id=pl.col("schema_id").fill_null(PLAIN) if table.has("schema_id") else pl.lit(PLAIN),
    )
    absent = [table.column(name, kind) for name, kind in _OPTIONAL.items() if not table.has(name)]
    ids = in_parallel(lambda part: content_ids(part.with_columns(absent)), rows.iter_slices(SLICE))
    return rows.with_columns(pl.concat([pl.Series("id", dtype=pl.String), *ids], rechunk=False))


def skip_precedents(table: InputTable) -> None:
    """An export has them, marked by their versions. The store that imports it finds its own."""
    has_the_mark = table.column("source_version").str.contains(r"#[0-9a-f]{6}(\+repeat)?$")
    is_precedent = ((pl.col("source") == PRECEDENT) & has_the_mark).fill_null(False)
    if count := len(table.rows.filter(is_precedent)):
        table.notes.append(
            f"{table.name}: {count:,} precedents were skipped; `precedents on` finds them anew"
        )
        said = (name for name in ("answer", "correct") if table.has(name))
        table.rows = table.rows.with_columns(pl.when(~is_precedent).then(name) for name in said)


def settle_subjects(txn: Transaction, tables: Sequence[InputTable]) -> None:
    """A column `subject` is ours if a case has several values in it, or one that the case is known to have."""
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
    """`stored` has the `case_id` and `subject` of the signals that these cases already have."""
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


def check_counts(tables: Sequence[InputTable], stored: pl.DataFrame, fresh: pl.DataFrame) -> bool:
    """Reject the answers on cases that would pass their limit, and say whether there were any."""
    cases = pl.concat([stored["case_id"], fresh["case_id"]])
    counts = cases.value_counts().filter(pl.col("count") > MAX_SIGNALS_PER_CASE)
    if counts.is_empty():  # As it nearly always is; a join would still index every signal.
        return False
    full = counts.join(fresh.select("case_id"), on="case_id", how="semi")["case_id"]
    if full.is_empty():
        return False
    fault = pl.format(f"is refused, as case {{}} then {is_full(MAX_SIGNALS_PER_CASE)}", "case_id")
    for table in tables:
        if table.has("answer"):
            too_many = pl.col("case_id").is_in(full.implode()) & pl.col("answer").is_not_null()
            table.reject(too_many, "answer", fault, ["answer"])
    return True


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
