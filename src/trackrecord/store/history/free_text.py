"""What a truth says of answers that are free text."""

import json

import polars as pl

from trackrecord.constrainer.rulebook import Rulebook
from trackrecord.signals.values.labels import label
from trackrecord.signals.values.sentences import verdict

_IS_FREE_TEXT = pl.col("question").is_not_null()


def with_questions(cases: pl.DataFrame, rulebook: Rulebook) -> pl.DataFrame:
    """Add the `question` of each case whose answers are free text: its short `text`, or else an empty one."""
    scopes = cases.select("schema_id", "domain").unique()
    are_free = pl.Series(
        [rulebook.task(*own).is_free_text for own in scopes.rows()], dtype=pl.Boolean
    )
    if not are_free.any():
        return cases.with_columns(question=pl.lit(None, pl.String))
    cases = cases.join(scopes.with_columns(question=are_free), scopes.columns, nulls_equal=True)
    return cases.with_columns(question=pl.when("question").then(pl.col("text").fill_null("")))


def by_truth(history: pl.DataFrame, facts: str, exact: pl.Expr) -> pl.Expr:
    """Return whether the truth shows the answer in `facts` to be right. `exact` says so for labels."""
    if not history["question"].count():
        return exact
    rows = history.select("question", "true_facts", "also_right", facts=facts)
    distinct = rows.drop_nulls(["question", "true_facts", "facts"]).unique()
    found = pl.Series("verdict", [_verdict(*own) for own in distinct.rows()], pl.Boolean)
    rows = rows.join(
        distinct.with_columns(found), rows.columns, "left", nulls_equal=True, maintain_order="left"
    )
    return pl.when(_IS_FREE_TEXT & ~exact).then(rows["verdict"]).otherwise(exact)


def with_unmatched(history: pl.DataFrame) -> pl.DataFrame:
    """Flag the sentences of which their truth says nothing, and count them as not shown to be right.

    Their `correct` stays null. But left out of fits and of the bound, they would leave only right answers there.
    """
    has_a_truth = _IS_FREE_TEXT & pl.col("true_facts").is_not_null()
    unmatched = has_a_truth & pl.col("graded").is_null()
    was_decided = has_a_truth & pl.col("unaided_facts").is_not_null()
    return history.with_columns(
        unmatched=unmatched,
        graded=pl.coalesce("graded", pl.when(unmatched).then(pl.col("correct").fill_null(False))),
        unaided_correct=pl.coalesce("unaided_correct", pl.when(was_decided).then(False)),
    )


def _verdict(question: str, truth: str, also_right: str | None, facts: str) -> bool | None:
    answer, first = (label(json.loads(own).get("answer")) for own in (facts, truth))
    found = {verdict(answer, own, question) for own in (first, *json.loads(also_right or "[]"))}
    return True if True in found else None if None in found else False
