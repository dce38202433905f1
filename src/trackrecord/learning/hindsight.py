"""What precedents would have said: in a replay of history, or in a store that has them off."""

import json
from typing import NamedTuple

import numpy as np
import polars as pl

from trackrecord.calibration.backtest.replay import Recall
from trackrecord.calibration.fit.overlaps import has_overlaps, with_overlaps
from trackrecord.calibration.metrics.intervals import mean
from trackrecord.memory import embedders
from trackrecord.memory.embedders import Words
from trackrecord.memory.precedents.index import PrecedentIndex
from trackrecord.memory.precedents.voting import Memory, with_inputs
from trackrecord.signals.signal import PLAIN, PRECEDENT
from trackrecord.signals.values.labels import label
from trackrecord.store.log.staging import Staging
from trackrecord.store.records import precedents as stored
from trackrecord.store.store import Store

_LEAST_TRIED, _MOST_TRIED = 100, 2000
_SURE, _WORTHWHILE = 0.7, 0.01


def recall_for(view: Staging, precedent_index: PrecedentIndex, votes: pl.DataFrame) -> Recall:
    """Return a `Recall` for votes on plain answers. Stored precedents may have read what a replay has not reached."""
    truths = stored.truths(view, votes["case_id"].unique())
    truths, vectors = precedent_index.embedded(precedent_index.model, truths, patient=True)
    labels = {facts: label(json.loads(facts)["answer"]) for facts in truths["facts"].unique()}
    cases = truths.select(
        "case_id",
        "schema_id",
        "_input",
        "_is_long",
        facts=pl.col("facts").replace_strict(labels, return_dtype=pl.String),
    )

    def among(some: pl.DataFrame) -> tuple[pl.DataFrame, np.ndarray]:
        is_among = cases["case_id"].is_in(some["case_id"].implode())
        return cases.filter(is_among), vectors[is_among.to_numpy()]

    def recall(asking: pl.DataFrame, known: pl.DataFrame) -> pl.DataFrame:
        answers = Memory.of(*among(known)).answers(*among(asking))
        answers = answers.join(cases.select("case_id", truth="facts"), "case_id")
        is_right = pl.col("facts") == pl.col("truth")
        said = answers.select(
            "case_id", "confidence", label="facts", right=is_right, graded=is_right, grade=is_right
        )
        units = asking.unique("unit").drop(said.columns[1:])
        recalled = units.join(said, "case_id").with_columns(
            source=pl.lit(PRECEDENT),
            source_version=pl.lit(None, pl.String),
            heard=True,
            draws=pl.lit(None, pl.Int64),
            listed=pl.lit(None, asking.schema["listed"]),
        )
        both = pl.concat([asking, recalled.select(asking.columns)]).sort("unit", "source")
        return with_overlaps(both) if has_overlaps(both) else both

    return recall


class Gain(NamedTuple):
    """The accuracy that precedents would have added on so many held-out cases."""

    accuracy: float
    cases: int

    def advice(self) -> str:
        return (
            f"the truths of similar cases would have added {self.accuracy * 100:.0f} points of accuracy or more "
            f"on {self.cases:,} of these, by their words alone; run `trackrecord precedents on`, and calibrate again"
        )


def precedents_gain(store: Store, scores: pl.DataFrame) -> Gain | None:
    """Return what precedents gain by words alone, if they mend clearly more decisions than they spoil."""
    if len(scores) < _LEAST_TRIED:
        return None
    tried = scores.drop_nulls("correct").filter(schema_id=PLAIN).tail(_MOST_TRIED)
    truths = stored.truths(store.writer.view(), tried["case_id"]).drop_nulls("text")
    if len(truths) < _LEAST_TRIED:
        return None
    truths = truths.select("case_id", "schema_id", "facts", "text")
    vectors = embedders.embed(Words(), truths["text"].to_list())
    truths = with_inputs(truths, vectors)
    answers = Memory.of(truths, vectors).answers(truths, vectors)
    both = tried.join(truths, "case_id").join(answers, "case_id", "left", suffix="_recalled")
    overrules = (pl.col("confidence") >= pl.max_horizontal(_SURE, "probability")).fill_null(False)
    change = (pl.col("facts_recalled") == pl.col("facts")).cast(pl.Float64) - pl.col("correct")
    gain, low, _ = both.select(mean(pl.when(overrules).then(change).otherwise(0), "gain")).row(0)
    return Gain(gain, len(both)) if low > _WORTHWHILE else None
