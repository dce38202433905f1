"""Finds the grades and the thumbs that tables add to a store."""

import json
from collections.abc import Sequence

import polars as pl

from trackrecord.io.columns.answer_cells import ACCEPTED
from trackrecord.io.columns.cells import as_whole_number
from trackrecord.io.columns.shapes import STAND_IN, UNRECORDED
from trackrecord.io.importing.outcomes import (
    TIME,
    agreed,
    known_by,
    not_yet_stored,
    origin,
    with_sole_subjects,
)
from trackrecord.io.importing.signals import signals_of
from trackrecord.io.input_table import InputTable
from trackrecord.io.sheet import LINE
from trackrecord.outcomes.grading import Comparisons, matching
from trackrecord.record import to_json
from trackrecord.signals.fingerprints import fingerprints
from trackrecord.signals.signal import PLAIN
from trackrecord.signals.values.resolvers import PlainAnswer
from trackrecord.store.records.decisions import decided_among
from trackrecord.store.writing.transaction import Transaction

_UNIT = ["case_id", "subject"]
_BY_A_LIST = "accepted answers"
"""The measurer of the grades that a list of truths gives."""
_SIGNAL = ["case_id", "source", "signal_id"]


def without_needless_stand_ins(
    tables: Sequence[InputTable], stored: pl.DataFrame
) -> list[InputTable]:
    """The tables that have no answers. A grade there is of its source's answer, if there is one."""
    lacking = [table for table in tables if table.has(UNRECORDED)]
    given = [stored, *(signals_of(t) for t in tables if lacking and not t.has(UNRECORDED))]
    for table in lacking:
        is_known = _last_words(table, given)["signal_id"].is_not_null()
        table.set(answer=pl.when(~is_known).then("answer"))
        if count := table.rows["answer"].count():
            table.notes.append(
                f"{table.name}: {count:,} rows are of answers that the store does not have; they count "
                "toward accuracy and calibration, with a stand-in for the answer"
            )
    return lacking


def new_grades(
    tables: Sequence[InputTable],
    signals: Sequence[pl.DataFrame],
    truths: pl.DataFrame,
    stored: pl.DataFrame,
    comparisons: Comparisons,
) -> pl.DataFrame:
    """`truths` are those of the tables. A grade that the truth implies anyway is not stored."""
    stated = [_grades(t, number, signals) for number, t in enumerate(tables) if t.has("correct")]
    stated += [
        _accepted(t, number, signals, stated, stored)
        for number, t in enumerate(tables)
        if t.has(ACCEPTED)
    ]
    if not stated or (grades := pl.concat(stated, how="diagonal_relaxed")).is_empty():
        return pl.DataFrame()
    grades = agreed(
        grades, _SIGNAL, "correct", tables, "correct", "is one of several grades of one answer"
    )
    grades = _with_implied(grades, [stored.drop_nulls("facts"), truths], comparisons)
    for (number,), own in grades.filter(pl.col("implied") != pl.col("correct")).group_by("table"):
        if tables[number].is_of_a_tool or tables[number].has(ACCEPTED):
            continue
        tables[number].notes.append(
            f"{tables[number].name}: {len(own):,} grades differ from a comparison with the truth, as in "
            f"row {own[LINE][0]}; the file's grades stand. To go by the truth, pass --map correct="
        )
    stored = stored.drop_nulls("correct")
    was_graded = grades.join(stored, on=_SIGNAL, how="semi")["signal_id"].implode()
    needed = grades.filter(
        pl.col("correct").ne_missing(pl.col("implied")) | pl.col("signal_id").is_in(was_graded)
    )
    return _with_ids(
        not_yet_stored(needed, stored, _SIGNAL, "correct", tables).drop("facts"), _SIGNAL, "correct"
    )


def new_thumbs(
    txn: Transaction,
    tables: Sequence[InputTable],
    signals: Sequence[pl.DataFrame],
    stored: pl.DataFrame,
) -> pl.DataFrame:
    stated = [
        table.rows.select(*origin(table, number), "success").drop_nulls("success")
        for number, table in enumerate(tables)
        if table.has("success")
    ]
    if not stated or (thumbs := pl.concat(stated)).is_empty():
        return pl.DataFrame()
    thumbs = _with_shown(txn, with_sole_subjects(thumbs, signals))
    thumbs = agreed(
        thumbs, [*_UNIT, "facts"], "success", tables, "success", "is one of several thumbs given"
    )
    return _with_ids(
        not_yet_stored(thumbs, stored.drop_nulls("success"), _UNIT, "success", tables),
        _UNIT,
        "success",
    )


def _grades(table: InputTable, number: int, signals: Sequence[pl.DataFrame]) -> pl.DataFrame:
    if table.has("graded_by"):
        answerers = pl.concat(
            part.select("case_id", graded_by="source") for part in signals
        ).unique()
        own = table.rows.join(answerers, on=answerers.columns, how="semi")[LINE].implode()
        is_own = pl.col(LINE).is_in(own) & pl.col("correct").is_not_null()
        table.reject(is_own, "graded_by", "answered this case, so cannot grade it", ["correct"])
    if table.has(UNRECORDED):
        table.rows = table.rows.hstack(_last_words(table, signals))
        remedy = "add the answer, source_version or resolved_at, or pass --map subject=COLUMN"
        fault = pl.format(
            f"could be of several answers of {{}} on case {{}}; {remedy}", "source", "case_id"
        )
        table.reject(
            pl.col("is_ambiguous") & pl.col("correct").is_not_null(), "correct", fault, ["correct"]
        )
        rows = table.rows.drop_nulls(["correct", "signal_id"])
    else:
        named = signals_of(table).select(signal_id="id", facts="facts")
        rows = table.rows.drop_nulls("answer").hstack(named).drop_nulls("correct")
    return rows.select(
        *origin(table, number),
        *("source", "signal_id", "facts", "correct"),
        schema_id=table.column("schema_id").fill_null(PLAIN),
        measurer=table.column("graded_by"),
    )


def _accepted(
    table: InputTable,
    number: int,
    signals: Sequence[pl.DataFrame],
    stated: Sequence[pl.DataFrame],
    stored: pl.DataFrame,
) -> pl.DataFrame:
    """Grades by a list of accepted answers, for the signals of its case that nobody has graded."""
    lists = table.rows.filter(pl.col(ACCEPTED).list.len() > 0).select(
        *origin(table, number), ACCEPTED
    )
    lists = with_sole_subjects(lists.unique(_UNIT, keep="last"), signals)
    empty = pl.DataFrame(schema={"subject": pl.String})
    given = pl.concat([empty, *signals], how="diagonal").select(
        *_UNIT, "source", "facts", signal_id="id"
    )
    for graded in (*stated, stored.drop_nulls("correct").filter(pl.col("measurer") != _BY_A_LIST)):
        given = given.join(graded, _SIGNAL, "anti")
    pairs = lists.join(given.drop_nulls("facts"), _UNIT, nulls_equal=True)
    right = [
        any(
            PlainAnswer().agree(json.loads(facts).get("answer"), as_whole_number(cell))
            for cell in own
        )
        for facts, own in pairs.select("facts", ACCEPTED).iter_rows()
    ]
    return pairs.drop(ACCEPTED).with_columns(
        correct=pl.Series(right, dtype=pl.Boolean),
        schema_id=pl.lit(PLAIN),
        measurer=pl.lit(_BY_A_LIST),
    )


def _last_words(table: InputTable, signals: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """For each row, the `signal_id` and `facts` of the answer that it grades, or nulls.

    It `is_ambiguous` where the source has several, and no time tells which it had given by then.
    """
    voice = ["case_id", "source", *filter(table.has, ("subject", "source_version", "sample"))]
    empty = pl.DataFrame(
        schema={"subject": pl.String, "source_version": pl.String, "at": TIME, "sample": pl.Int64}
    )
    given = pl.concat([empty, *signals], how="diagonal").drop_nulls("id")
    rows = table.rows.select(
        *voice, by=known_by(table.column("resolved_at", TIME), table.column("is_day", pl.Boolean))
    ).with_row_index()
    pairs = rows.join(
        given.select(*voice, "id", "facts", "at", about="subject"), voice, nulls_equal=True
    )
    is_real = ~pl.col("facts").str.starts_with(f'{{"answer":"{STAND_IN}')
    pairs = pairs.filter(is_real | ~is_real.any().over("index"))
    is_timed = (pl.col("at").is_not_null() & pl.col("by").is_not_null()).all() & (
        pl.n_unique("about") == 1
    )
    found = (
        pairs.sort(pl.col("at") <= pl.col("by"), "at")
        .group_by("index")
        .agg(
            signal_id=pl.last("id"), facts=pl.last("facts"), is_ambiguous=(pl.len() > 1) & ~is_timed
        )
    )
    return rows.select("index").join(found, "index", "left", maintain_order="left").drop("index")


def _with_implied(
    grades: pl.DataFrame, truths: Sequence[pl.DataFrame], comparisons: Comparisons
) -> pl.DataFrame:
    if not (known := [part.select(*_UNIT, truth="facts") for part in truths if len(part)]):
        return grades.with_columns(implied=pl.lit(None, pl.Boolean))
    last = pl.concat(known).unique(_UNIT, keep="last")
    grades = grades.join(last, on=_UNIT, how="left", nulls_equal=True, maintain_order="left")
    return grades.with_columns(implied=matching(grades, "facts", "truth", comparisons))


def _with_shown(txn: Transaction, thumbs: pl.DataFrame) -> pl.DataFrame:
    """Add the `facts` that each thumb is about, where its case has been decided."""
    txn.fetch(decided := set(decided_among(txn, thumbs["case_id"].unique())))
    by = known_by(pl.col("at"), pl.col("is_day"))
    shown = (
        txn.case(case_id).shown(subject, at) if case_id in decided else None
        for case_id, subject, at in thumbs.select(*_UNIT, by).iter_rows()
    )
    return thumbs.with_columns(
        facts=pl.Series([facts and to_json(facts) for facts in shown], dtype=pl.String)
    )


def _with_ids(outcomes: pl.DataFrame, topic: list[str], finding: str) -> pl.DataFrame:
    return outcomes.with_columns(
        id=fingerprints(*map(pl.col, [*topic, finding]), pl.col("at").dt.epoch("us"))
    )
