"""The scores that stand on each answer, and the grades that a policy's `right_if` makes of them."""

import polars as pl

from trackrecord.constrainer.rulebook import Rulebook
from trackrecord.outcomes.feedback import Grade, Thumb
from trackrecord.record import to_json
from trackrecord.store.log.times import known_at
from trackrecord.store.records.outcomes import is_a, status_of
from trackrecord.store.records.scores import ABOUT, as_member, as_stated

ENTRY = {
    "name": pl.String(),
    "value": pl.Float64(),
    "whole": pl.Boolean(),
    "verdict": pl.Boolean(),
    "known_at": pl.Datetime("us", "UTC"),
    "is_dated": pl.Boolean(),
}
"""What history keeps of a score: whether it is of the `whole` case, and what `right_if` makes of it."""
_OF_A_SIGNAL = {"graded_source": "source", "graded_signal": "signal_id"}


def standing(rows: pl.DataFrame, cases: pl.DataFrame, rulebook: Rulebook) -> pl.DataFrame:
    """Return the last score on each topic among the log's `rows`, with the columns of `ENTRY` too."""
    topic = ["case_id", *ABOUT, "name"]
    scores = as_stated(rows, "case_id").with_columns(
        known_at=known_at().min().over(topic),
        is_dated=pl.col("at").is_not_null(),
        whole=pl.col("graded_source").is_null(),
    )
    scopes = cases.select("case_id", of_schema="schema_id", in_domain="domain")
    limits = [
        (schema_id, domain, name, limit, rulebook.is_lower_better(name))
        for schema_id, domain in scopes.drop("case_id").unique().rows()
        for name, limit in rulebook.policy(schema_id, domain).right_if.items()
    ]
    keys = dict.fromkeys(("of_schema", "in_domain", "name"), pl.String)
    table = pl.DataFrame(limits, keys | {"limit": pl.Float64, "at_most": pl.Boolean}, orient="row")
    scores = scores.unique(topic, keep="last").join(scopes, "case_id")
    value, limit = pl.col("value"), pl.col("limit")
    return scores.join(table, list(keys), "left", nulls_equal=True).with_columns(
        verdict=pl.when("at_most").then(value <= limit).otherwise(value >= limit)
    )


def with_scores(history: pl.DataFrame, scores: pl.DataFrame) -> pl.DataFrame:
    """Add each answer's scores: its own, and those of its case that it came in time for.

    `judged` is their verdict. That of a whole case counts only for a lone source, as a thumb does.
    """
    answers = history.select(
        "row", "case_id", "source", "signal_id", "made_by", "agreement", of="subject"
    )
    entries = scores.select("case_id", *ABOUT, *ENTRY, "seq")
    own = answers.join(entries.rename(_OF_A_SIGNAL), ["case_id", *_OF_A_SIGNAL.values()])
    whole = answers.join(entries.filter("whole"), "case_id").filter(
        pl.col("subject").is_null() | (pl.col("subject") == pl.col("of"))
    )
    took_part = (pl.col("made_by") <= pl.col("known_at")).fill_null(True)
    whole = whole.filter(took_part | ~took_part.any().over("case_id", "subject", "name"))
    both = pl.concat([whole.sort("subject").select(own.columns), own])
    verdict = pl.col("verdict").filter(~pl.col("whole") | pl.col("agreement").is_null())
    found = (
        both.unique(["row", "name"], keep="last")
        .sort("name")
        .with_columns(member=as_member())
        .group_by("row")
        .agg(
            scores=pl.format("{{{}}}", pl.col("member").str.join(",")),
            score_list=pl.struct(*ENTRY),
            scored_in=pl.max("seq"),
            judged=pl.when(verdict.count() > 0).then(verdict.all()),
        )
    )
    return history.drop(found.columns[1:]).join(found, "row", "left", maintain_order="left")


def as_feedback(rows: pl.DataFrame, scores: pl.DataFrame, history: pl.DataFrame) -> pl.DataFrame:
    """Return a grade or a thumb, as a row of the log, for each verdict that no person's takes the place of."""
    verdicts = (
        scores.filter(pl.col("verdict").is_not_null(), kind="score")
        .group_by("case_id", *ABOUT)
        .agg(pl.col("verdict").all(), pl.max("row"))
    )
    checked = history.drop_nulls("checked").select("case_id", **_OF_A_SIGNAL)
    thumbed = rows.drop_nulls("id").filter(is_a(Thumb), kind="outcome").select("case_id", *ABOUT)
    for taken in (checked, thumbed):
        verdicts = verdicts.join(taken, taken.columns, "anti", nulls_equal=True)
    is_whole, verdict = pl.col("graded_source").is_null(), pl.col("verdict")
    return (
        rows.join(verdicts.select("row", "verdict"), "row")
        .with_columns(
            kind=pl.lit("outcome"),
            status=pl.when(is_whole)
            .then(status_of(Thumb, verdict))
            .otherwise(status_of(Grade, verdict)),
        )
        .drop("verdict")
    )


def value_of(name: str) -> pl.Expr:
    """Return one score from history's column `scores`."""
    member = f"[{{,]{pl.escape_regex(to_json(name))}:([^,}}]+)"
    return pl.col("scores").str.extract(member).cast(pl.Float64)
