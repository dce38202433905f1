"""Checks that the ids of a table name the same cases as those of the other tables, and of the store."""

from collections.abc import Sequence

import polars as pl

from trackrecord.io.ambiguity import Ambiguous, map_flag
from trackrecord.io.input_table import InputTable
from trackrecord.io.options import ReadOptions
from trackrecord.store.records.cases import stored_cases
from trackrecord.store.records.signals import stored_signals
from trackrecord.store.writing.transaction import Transaction

_TRIED, _WIDEST = 20, 12
"""So many of a table's ids are looked for under other spellings, padded with zeros to so many digits."""


def join_ids(
    txn: Transaction, tables: Sequence[InputTable], columns: Sequence[str], options: ReadOptions
) -> None:
    """Respell the ids that pandas wrote as 1.0 where other tables have 1, and refuse joins that are in doubt.

    `columns` are those from which the tables have their ids.
    """
    # Of two tables that spell their ids differently, the one with 1.0 gives way.
    pairs = sorted(zip(tables, columns, strict=True), key=lambda pair: not _are_reals(pair[0]))
    for table, column in pairs:
        others = [other for other in tables if other is not table]
        _respell(txn, table, others, column, is_stated="case_id" in options.columns)
        if table.is_numbered:
            _check_row_numbers(txn, table, others, column)


def _are_reals(table: InputTable) -> bool:
    return bool(table.rows["case_id"].head(_TRIED).str.ends_with(".0").all())


def _known(txn: Transaction, others: Sequence[InputTable], ids: Sequence[str]) -> set[str]:
    given = (other.rows["case_id"] for other in others)
    return {
        *stored_cases(txn, ids)["case_id"],
        *(own for theirs in given for own in theirs.filter(theirs.is_in(ids))),
    }


def _respell(
    txn: Transaction, table: InputTable, others: Sequence[InputTable], column: str, is_stated: bool
) -> None:
    ids = table.rows["case_id"]
    tried = ids.gather_every(max(len(ids) // _TRIED, 1)).unique(maintain_order=True).to_list()
    if not tried or not pl.Series(tried).str.contains(r"^\d+(\.0)?$").all():
        return
    digits = [own.removesuffix(".0") for own in tried]
    as_reals, as_whole = [f"{own}.0" for own in digits], digits
    padded = {
        (own.lstrip("0") or "0").zfill(width) for own in digits for width in range(_WIDEST + 1)
    } - {*digits}
    known = _known(txn, others, [*as_reals, *as_whole, *padded])
    if known.isdisjoint(tried) and not known.isdisjoint(as_whole):
        table.set(case_id=pl.col("case_id").str.replace(r"^(\d+)\.0$", "$1"))
    elif known.isdisjoint(tried) and not known.isdisjoint(as_reals):
        table.set(case_id=pl.col("case_id").str.replace(r"^(\d+)$", "$1.0"))
    elif not is_stated and len(twins := known & padded) > len(known & {*tried}):
        raise Ambiguous(
            f"the ids in {table.name} differ from known ones, such as {min(twins)}, only in their leading zeros, "
            "which spreadsheets drop unless the column is saved as text",
            "case_id",
            {map_flag("case_id", column): "if they are other cases"},
        )


def _check_row_numbers(
    txn: Transaction, table: InputTable, others: Sequence[InputTable], column: str
) -> None:
    """Refuse a join by position with rows of another number, unless a text or a truth in both would show a slip."""
    ids = table.rows["case_id"].unique(maintain_order=True)
    beyond = str(int(ids[-1]) + 1) if len(ids) else "0"
    counts = [
        other.rows["case_id"].n_unique()
        for other in others
        if other.is_numbered
        and not any(table.has(role) and other.has(role) for role in ("text", "truth"))
    ]
    stored = stored_cases(txn, [*ids, beyond])
    has_grown = (
        table.has("source")
        and table.rows["source"]
        .is_in(stored_signals(txn, ids.head(_TRIED))["source"].implode())
        .any()
    )
    if len(stored) and not (has_grown or (table.has("text") and stored["text"].count())):
        counts.append(len(stored) if beyond not in stored["case_id"] else len(ids) + 1)
    if any(count != len(ids) for count in counts):
        raise Ambiguous(
            f"the ids in {table.name} are only row numbers, and it would be joined by position to more or fewer rows. "
            "A column that names the cases can be given as --map case_id=COLUMN",
            "case_id",
            {map_flag("case_id", column): "if the rows do match"},
        )
