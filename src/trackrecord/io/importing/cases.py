"""Merges what tables say of their cases with what the store knows."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from trackrecord.errors import several
from trackrecord.io.importing.facts import reads_by_domain
from trackrecord.io.input_table import InputTable
from trackrecord.signals.signal import PLAIN
from trackrecord.store.records.cases import answered_cases, erased_cases, stored_cases
from trackrecord.store.writing.transaction import Transaction

_DETAILS = "text", "domain", "schema_id"


@dataclass(frozen=True)
class MergedCases:
    changed: pl.DataFrame
    """The new cases, and those that gain a detail."""
    new_ids: pl.Series
    stored_ids: list[str]
    """The imported cases that the store already has."""
    subjects: dict[str, list[str]]
    """The subjects of each stored case that declares any."""


def merge_cases(txn: Transaction, tables: Sequence[InputTable]) -> MergedCases:
    """Merge cases' details, reject rows that contradict a known one, and give rows their case's schema and subject."""
    sizes = [len(table.rows) for table in tables]
    # A table of cases sets their order, since that of signals may be sorted by source.
    ordered = sorted(tables, key=lambda table: table.has("answer"))
    listed = pl.concat(t.rows["case_id"].unique(maintain_order=True) for t in ordered)
    ids = listed.unique(maintain_order=True).to_frame()
    stored = _with_settled_schemas(txn, stored_cases(txn, ids["case_id"]), tables)
    erased = erased_cases(txn, ids["case_id"])
    known = ids.join(stored, on="case_id", how="left", maintain_order="left")
    for table in ordered:
        _skip_erased(table, erased)
        _check_schemas(txn, table)
        for detail in filter(table.has, _DETAILS):
            known = _merge(table, known, detail)
    for table in tables:
        _inherit(table, known, ("schema_id", "subject", *["domain"] * reads_by_domain(txn.catalog)))
    if sizes != [len(table.rows) for table in tables]:
        left = pl.concat(table.rows["case_id"].unique() for table in tables)
        known = known.filter(pl.col("case_id").is_in(left.implode()))
    changed = known.join(
        stored, on=["case_id", *_DETAILS], how="anti", nulls_equal=True, maintain_order="left"
    )
    new = changed.join(stored, on="case_id", how="anti", maintain_order="left")["case_id"]
    declared = dict(stored.select("case_id", "subjects").drop_nulls().iter_rows())
    return MergedCases(changed, new, stored["case_id"].to_list(), declared)


def _with_settled_schemas(
    txn: Transaction, stored: pl.DataFrame, tables: Sequence[InputTable]
) -> pl.DataFrame:
    """Give the plain schema to the stored cases that have plain answers, as they cannot take another afterwards."""
    if not any(table.has("schema_id") for table in tables):
        return stored
    answered = answered_cases(txn, stored["case_id"])
    settled = pl.when(pl.col("case_id").is_in(answered.implode())).then(pl.lit(PLAIN))
    return stored.with_columns(pl.coalesce("schema_id", settled))


def _skip_erased(table: InputTable, erased: pl.DataFrame) -> None:
    if erased.is_empty():
        return
    whole = erased.filter(pl.col("subject").is_null())["case_id"]
    kept = table.rows.filter(~pl.col("case_id").is_in(whole.implode()))
    if table.has("subject"):
        kept = kept.join(erased, on=["case_id", "subject"], how="anti", maintain_order="left")
    if skipped := len(table.rows) - len(kept):
        table.notes.append(
            f"{table.name}: {several(skipped, 'row was', 'rows were')} skipped, as the case was erased"
        )
    table.rows = kept


def _check_schemas(txn: Transaction, table: InputTable) -> None:
    if table.has("schema_id"):
        unknown = ~pl.col("schema_id").is_in(list(txn.catalog.schemas))
        table.reject(unknown, "schema_id", "is not in the store; add the schema first")


def _merge(table: InputTable, known: pl.DataFrame, detail: str) -> pl.DataFrame:
    """Keep the first value stated for a detail and reject others, which usually mean two data sets share ids."""
    stated = (
        table.rows.select("case_id", stated=detail).drop_nulls().unique("case_id", keep="first")
    )
    was_known = known[detail].count() > 0
    known = known.join(stated, on="case_id", how="left", maintain_order="left")
    known = known.with_columns(pl.coalesce(detail, "stated")).drop("stated")
    if len(stated) == table.rows[detail].count() and not was_known:  # Nothing can differ.
        return known
    held = known.select("case_id", held=detail)
    table.rows = table.rows.join(held, on="case_id", how="left", maintain_order="left")
    fault = pl.format(
        "differs from '{}', which case {} already has; give another input another id, as --task NAME does, "
        f"or ignore the column with --map {detail}=",
        pl.col("held").str.head(60),
        "case_id",
    )
    # The text of a stored case is as its caller gave it, while a cell has been trimmed.
    same = pl.col(detail) == pl.col("held")
    if not table.rows.select(same.all()).item():
        same |= pl.col(detail) == pl.col("held").str.strip_chars().str.normalize("NFC")
    table.reject(~same, detail, fault)
    table.rows = table.rows.drop("held")
    return known


def _inherit(table: InputTable, known: pl.DataFrame, details: Sequence[str]) -> None:
    for detail in details:
        if len(held := known.select("case_id", held=detail).drop_nulls()):
            rows = table.rows.join(held, on="case_id", how="left", maintain_order="left")
            table.rows = rows.with_columns(pl.coalesce(table.column(detail), "held")).drop("held")
