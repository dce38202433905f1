"""Finds the outcomes that tables add to a store."""

import json
from collections.abc import Sequence

import polars as pl

from trackrecord.record import to_json
from trackrecord.signals.fingerprints import fingerprints
from trackrecord.signals.resolvers import label
from trackrecord.store.records.outcomes import stored_truths
from trackrecord.store.transaction import Transaction
from trackrecord.tables.files import LINE
from trackrecord.tables.input_table import InputTable
from trackrecord.tables.shapes import NONE_OF_THESE, YES_NO

MEASURER = "import"
_UNIT = ["case_id", "subject"]
_YES_OR_NO = [to_json({"answer": word}) for word in ("yes", "no")]


def new_outcomes(
    txn: Transaction,
    tables: Sequence[InputTable],
    signals: Sequence[pl.DataFrame],
    stored_ids: list[str],
) -> pl.DataFrame:
    """A truth is new unless it is the one in force, or was imported before with the same time.

    So an old file imported again does not undo a later correction.
    """
    stated = [_stated(table, number) for number, table in enumerate(tables) if table.has("truth")]
    if not stated or (truths := pl.concat(stated)).is_empty():
        return pl.DataFrame()
    truths = _without_placeholders(_labelled(_fitted(truths, signals)))
    truths = _agreed(truths, tables)
    stored = _labelled(stored_truths(txn, stored_ids))
    real = stored.filter(pl.col("label") != NONE_OF_THESE)
    says_nothing = truths.filter(label=NONE_OF_THESE).join(
        real, on=_UNIT, how="semi", nulls_equal=True
    )
    for known, on in (
        (stored.unique(_UNIT, keep="last"), [*_UNIT, "label"]),
        (stored, [*_UNIT, "label", "at"]),
        (says_nothing, _UNIT),
    ):
        truths = truths.join(known, on=on, how="anti", nulls_equal=True, maintain_order="left")
    return truths.select(
        *("case_id", "subject", "facts", "at"),
        id=fingerprints(*map(pl.col, [*_UNIT, "label"]), pl.col("at").dt.epoch("us")),
    )


def _stated(table: InputTable, number: int) -> pl.DataFrame:
    return (
        table.rows.filter(pl.col("truth").is_not_null())
        .select(
            *("case_id", LINE, table.column("subject")),
            facts="truth_facts",
            at=table.column("resolved_at", pl.Datetime("us", "UTC")),
            table=pl.lit(number),
        )
        .unique([*_UNIT, "facts", "at"], keep="first", maintain_order=True)
    )


def _fitted(truths: pl.DataFrame, signals: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Fit truths to their case's signals: take their one subject, and read 1 as their "yes"."""
    columns = pl.selectors.by_name(*_UNIT, "facts", require_all=False)
    answers = pl.concat([part.select(columns) for part in signals], how="diagonal")
    if answers["subject"].is_not_null().any():
        sole = (
            answers.unique(["case_id", "subject"])
            .unique("case_id", keep="none")
            .select("case_id", sole="subject")
        )
        truths = truths.join(sole, on="case_id", how="left", maintain_order="left")
        truths = truths.with_columns(pl.coalesce("subject", "sole")).drop("sole")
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


def _labelled(rows: pl.DataFrame) -> pl.DataFrame:
    def name(facts: str) -> str:
        values = json.loads(facts)
        return label(values["answer"]) if values.keys() == {"answer"} else facts

    labels = {facts: name(facts) for facts in rows["facts"].unique()}
    return rows.with_columns(label=pl.col("facts").replace_strict(labels, return_dtype=pl.String))


def _without_placeholders(truths: pl.DataFrame) -> pl.DataFrame:
    """A wrong answer says only "none of these", which any real truth of its case replaces."""
    is_real = pl.col("label") != NONE_OF_THESE
    return truths.filter(is_real | ~is_real.any().over(_UNIT))


def _agreed(truths: pl.DataFrame, tables: Sequence[InputTable]) -> pl.DataFrame:
    """One truth per case: the latest, where times tell. Others that differ are all rejected."""
    truths = truths.with_columns(pl.col("at").min().over(*_UNIT, "label"))
    truths = truths.filter(
        pl.col("at").eq_missing(pl.col("at").max().over(_UNIT)) | pl.col("at").is_null()
    )
    truths = truths.unique([*_UNIT, "label"], keep="first", maintain_order=True)
    clashes = truths.select(_UNIT).is_duplicated()
    for (number,), own in truths.filter(clashes).group_by("table", maintain_order=True):
        fault = pl.format("is one of several truths given for case {}; keep one", "case_id")
        tables[number].reject(pl.col(LINE).is_in(own[LINE].implode()), "truth", fault, ["truth"])
    return truths.filter(~clashes)
