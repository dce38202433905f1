"""Stages the scores of tables. Which of them stands is worked out when they are read, so all go in as columns."""

from collections.abc import Sequence

import polars as pl

from trackrecord.io.importing.facts import BY_FIELD
from trackrecord.io.importing.outcomes import unstored_claims, without_clashes
from trackrecord.io.input_table import InputTable
from trackrecord.io.options import ReadOptions
from trackrecord.io.sheet import SCORES
from trackrecord.signals.fingerprints import fingerprints
from trackrecord.store.records.scores import one_by_one, score_rows
from trackrecord.store.writing.transaction import Transaction


def stage_scores(
    txn: Transaction,
    tables: Sequence[InputTable],
    stated: pl.DataFrame,
    stored: pl.DataFrame,
    options: ReadOptions,
) -> pl.DataFrame:
    """Stage the new scores of the `stated` rows. Return those that are no repeat, and whether each `replaces` one."""
    scores = _claims(one_by_one(stated.drop_nulls(SCORES), SCORES)).with_row_index("number")
    new = without_clashes(scores, tables).with_columns(is_repeat=False, replaces=False)
    if len(stored) and len(new):
        new = unstored_claims(
            new.with_columns(**{BY_FIELD: False}), _claims(stored), tables, options
        )
    said = map(pl.col, ("case_id", "subject", "source", "signal_id", "name", "says"))
    txn.add_frame(score_rows(new.with_columns(id=fingerprints(*said, pl.col("at").dt.epoch("us")))))
    return new.filter(~pl.col("is_repeat"))


def _claims(scores: pl.DataFrame) -> pl.DataFrame:
    return scores.with_columns(
        role=pl.lit("score"), field="name", says=pl.col("value").cast(pl.String)
    )
