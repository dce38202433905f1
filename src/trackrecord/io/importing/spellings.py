"""Writes new answers and truths in the terms of those that they will be held against."""

from collections.abc import Sequence

import polars as pl

from trackrecord.io.columns.answer_cells import ACCEPTED
from trackrecord.io.importing.numerals import AS_GIVEN
from trackrecord.io.input_table import InputTable
from trackrecord.signals.signal import PLAIN
from trackrecord.tasks.task import Task

SPELT = pl.col("facts").str.json_path_match("$.answer")
"""A stored plain answer or truth, as text."""
_EVENTS = ("0", "1"), ("false", "true"), ("no", "yes")


def as_stored(tables: Sequence[InputTable], stored: dict[str, pl.DataFrame], task: Task) -> None:
    """Respell the cells that `task` has read as their case's stored truth or answers are, if it reads those alike.

    Stored records never change, so otherwise the new `yes` would differ from an earlier `Yes`.
    """
    held = pl.concat(
        stored[role].select("case_id", "facts", spelt=SPELT) for role in ("answer", "truth")
    ).drop_nulls()
    read = {cell: task.read_cell(cell) for cell in held["spelt"].unique()}
    if all(cell == own for cell, own in read.items()):
        return
    held = held.group_by("case_id", cell=pl.col("spelt").replace(read)).agg(
        held_facts=pl.last("facts"), spellings=pl.col("spelt").reverse().unique(maintain_order=True)
    )
    for table in tables:
        for role in filter(table.has, ("answer", "truth")):
            cells = table.rows.select(
                "case_id",
                cell=pl.when(table.column("schema_id").fill_null(PLAIN) == PLAIN).then(role),
            )
            found = cells.join(held, ["case_id", "cell"], "left", maintain_order="left")
            table.set(**{f"{role}_facts": pl.coalesce(found["held_facts"], f"{role}_facts")})
            if role == "truth":
                several = pl.when(found["spellings"].list.len() > 1).then(found["spellings"])
                table.set(
                    **{ACCEPTED: pl.coalesce(table.column(ACCEPTED, pl.List(pl.String)), several)}
                )


def as_events(tables: Sequence[InputTable], truths: pl.DataFrame) -> None:
    """Where all truths are 0 or 1, read a source's false and true as those, and so the other way.

    Answers of yes and no stay as they are, since `feedback` reads their truths to match.
    """
    given = [table.rows["truth"] for table in tables if table.has("truth")]
    known = pl.concat(
        [truths.select(SPELT).to_series().unique(), *(own.unique() for own in given)]
    ).drop_nulls()
    known = known.str.to_lowercase().str.strip_suffix(".0").unique()
    if not (
        terms := next(
            (pair for pair in _EVENTS if len(known) and {*known.head(3)} <= {*pair}), None
        )
    ):
        return
    answer = pl.col("answer").str.to_lowercase().str.strip_suffix(".0")
    for table in (table for table in tables if table.has("answer")):
        for pair in (pair for pair in _EVENTS[:2] if pair != terms):
            is_theirs = pl.col(AS_GIVEN) & answer.is_in(pair).all().over("source")
            table.set(
                answer=pl.when(is_theirs).then(answer.replace(pair, terms)).otherwise("answer")
            )
        respelt = pl.when(pl.col(AS_GIVEN), pl.col("answer").is_not_null()).then(
            pl.struct("answer").struct.json_encode()
        )
        table.set(answer_facts=pl.coalesce(respelt, "answer_facts"))
