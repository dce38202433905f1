"""Reads tables of plain answers as an import does, for a caller that has no store."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import polars as pl

from trackrecord.constrainer.rulebook import Recognised, Rulebook
from trackrecord.errors import Invalid, shown
from trackrecord.io.columns.shapes import UNRECORDED
from trackrecord.io.importing.facts import read_answers
from trackrecord.io.importing.notes import remarks
from trackrecord.io.importing.quantities import check_quantities, offered_answers
from trackrecord.io.input_table import InputTable
from trackrecord.io.options import ReadOptions
from trackrecord.io.reading import Table, read_tables
from trackrecord.tasks.recognising import kind_of

_VOICE = "case_id", "source", "sample"
_BESIDE = "source_version", "confidence", "probabilities", "quantiles", "domain", "text", "correct"
_NOTHING = pl.DataFrame(schema=dict.fromkeys(("case_id", "source", "facts", "correct"), pl.String))


class Read(NamedTuple):
    signals: list[dict[str, Any]]
    """A row for each answer or abstention, by the roles of its columns."""
    truths: dict[str, Any]
    """By case."""
    notes: list[str]
    are_quantities: bool


def read_unstored(tables: Sequence[Table], options: ReadOptions) -> Read:
    """Take the signals from the first table, and the truths from the last."""
    layouts, read = zip(*read_tables(tables, options), strict=True)
    if not read[0].has("answer") or read[0].has(UNRECORDED):
        raise Invalid("the signals have no column of answers; name it answer", "signals")
    for table in read:
        if table.has("subject") or table.has("schema_id"):
            raise Invalid(f"{table.name} has subjects or schemas, which need a Ledger", "signals")
    rulebook, held = Rulebook(), dict.fromkeys(("answer", "truth"), _NOTHING)
    are_plainly = not options.answers and kind_of(offered_answers(read, held)) == "quantity"
    if are_plainly or options.answers == "quantity":
        rulebook.recognised = Recognised(answers="quantity")
        check_quantities(rulebook, read, _NOTHING.select("case_id", domain="source"))
    read_answers(rulebook, read, held, options)
    for table in read:
        if len(problems := table.problems):
            raise Invalid(problems["reason"][0], problems["field"][0])
    signals, truths = _signals(read[0], read[-1]), _truths(read[-1])
    outcomes = truths.with_columns(correct=False, success=None)
    notes = [note for table in read for note in table.notes]
    notes += remarks(layouts, signals.drop_nulls("facts"), outcomes)
    by_case = {row["case_id"]: row["answer"] for row in _with_answers(truths)}
    return Read(list(_with_answers(signals)), by_case, notes, rulebook.has("quantity"))


def _signals(table: InputTable, cases: InputTable) -> pl.DataFrame:
    voice = list(filter(table.has, _VOICE))
    rows = table.rows.select(*voice, *filter(table.has, _BESIDE), facts="answer_facts")
    rows = rows.unique(maintain_order=True)
    if len(twice := rows.drop_nulls("facts").filter(pl.struct(voice).is_duplicated())):
        problem = f"{shown(twice['source'][0])} answers case {shown(twice['case_id'][0])} twice"
        raise Invalid(f"{problem}; keep one row, or number them in a column sample", "signals")
    if cases.has("text") and not table.has("text"):
        texts = cases.rows.select("case_id", "text").drop_nulls().unique("case_id")
        rows = rows.join(texts, "case_id", "left", maintain_order="left")
    for detail in filter(table.has, ("domain", "text")):
        rows = rows.with_columns(pl.col(detail).fill_null(pl.max(detail).over("case_id")))
    return rows


def _truths(table: InputTable) -> pl.DataFrame:
    rows = table.rows.select("case_id", facts=table.column("truth_facts"))
    rows = rows.drop_nulls().unique(maintain_order=True)
    if len(twice := rows.filter(pl.col("case_id").is_duplicated())):
        raise Invalid(f"case {shown(twice['case_id'][0])} has two different truths", "truths")
    return rows


def _with_answers(rows: pl.DataFrame) -> Iterator[dict[str, Any]]:
    for row in rows.iter_rows(named=True):
        yield row | {"answer": row["facts"] and json.loads(row["facts"])["answer"]}
