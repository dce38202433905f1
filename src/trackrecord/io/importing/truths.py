"""Finds the truths that tables add to a store."""

import json
from collections.abc import Sequence

import polars as pl

from trackrecord.io.columns.value_cells import YES_NO
from trackrecord.io.importing.facts import BY_FIELD
from trackrecord.io.importing.outcomes import agreed, not_yet_stored, origin, with_sole_subjects
from trackrecord.io.input_table import InputTable
from trackrecord.outcomes.outcome import together
from trackrecord.record import Facts, to_json
from trackrecord.signals.fingerprints import fingerprints
from trackrecord.signals.values.labels import label

_UNIT = ["case_id", "subject"]
_YES_OR_NO = [to_json({"answer": word}) for word in ("yes", "no")]


def stated_truths(
    tables: Sequence[InputTable], signals: Sequence[pl.DataFrame], stored: pl.DataFrame
) -> pl.DataFrame:
    """The one truth that the tables give for each case and subject."""
    stated = [_stated(table, number) for number, table in enumerate(tables) if table.has("truth")]
    if not stated or (truths := pl.concat(stated)).is_empty():
        return pl.DataFrame()
    truths = _labelled(_merged(_fitted(truths, signals), stored))
    return agreed(truths, _UNIT, "label", tables, "truth", "is one of several truths given")


def new_truths(
    truths: pl.DataFrame, stored: pl.DataFrame, tables: Sequence[InputTable]
) -> pl.DataFrame:
    if truths.is_empty():
        return truths
    new = not_yet_stored(truths, _labelled(stored.drop_nulls("facts")), _UNIT, "label", tables)
    return new.with_columns(
        id=fingerprints(*map(pl.col, [*_UNIT, "label"]), pl.col("at").dt.epoch("us"))
    )


def _stated(table: InputTable, number: int) -> pl.DataFrame:
    rows = table.rows.filter(pl.col("truth").is_not_null())
    stated = rows.select(*origin(table, number), BY_FIELD, facts="truth_facts")
    return stated.unique([*_UNIT, "facts", "at"], keep="first", maintain_order=True)


def _fitted(truths: pl.DataFrame, signals: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Fit truths to their case's signals: take their one subject, and read 1 as their "yes"."""
    truths = with_sole_subjects(truths, signals)
    answers = pl.concat(part.select("case_id", "facts") for part in signals)
    if not (worded := answers["facts"].is_in(_YES_OR_NO)).any():
        return truths
    events = (
        answers.with_columns(worded=worded)
        .group_by("case_id")
        .agg(pl.col("worded").all())
        .filter("worded")
    )
    words = {to_json({"answer": said}): to_json({"answer": word}) for said, word in YES_NO.items()}
    as_word = pl.col("facts").str.to_lowercase().replace_strict(words, default=pl.col("facts"))
    is_event = pl.col("case_id").is_in(events["case_id"].implode())
    return truths.with_columns(facts=pl.when(is_event).then(as_word).otherwise("facts"))


def _merged(truths: pl.DataFrame, stored: pl.DataFrame) -> pl.DataFrame:
    """By field, each truth takes the fields that it lacks from the others of its case, and adds to the stored one."""
    if not truths[BY_FIELD].any():
        return truths
    own, columns = truths.filter(BY_FIELD), [*_UNIT, "facts", "at"]
    held = {
        (c, s): (json.loads(facts), at)
        for c, s, facts, at in stored.drop_nulls("facts").select(columns).iter_rows()
    }
    given: dict[tuple[str, str | None], Facts] = {}
    for case_id, subject, facts, _ in own.sort("at").select(columns).iter_rows():
        given[case_id, subject] = given.get((case_id, subject), {}) | json.loads(facts)
    merged = [
        together(held.get((c, s), ({}, None)), (given[c, s] | json.loads(facts), at))
        for c, s, facts, at in own.select(columns).iter_rows()
    ]
    own = own.with_columns(
        facts=pl.Series([to_json(facts) for facts, _ in merged]),
        at=pl.Series([at for _, at in merged], dtype=own["at"].dtype),
    )
    return pl.concat([truths.filter(~pl.col(BY_FIELD)), own])


def _labelled(rows: pl.DataFrame) -> pl.DataFrame:
    def name(facts: str) -> str:
        values = json.loads(facts)
        return label(values["answer"]) if values.keys() == {"answer"} else facts

    labels = {facts: name(facts) for facts in rows["facts"].unique()}
    return rows.with_columns(label=pl.col("facts").replace_strict(labels, return_dtype=pl.String))
