"""What the outcomes of a case say of each answer in it. Outcomes come in the order known.

A grade that someone stated comes first, then the truth, then a thumb on that very answer.
"""

import json
from itertools import groupby
from operator import attrgetter

import polars as pl

from trackrecord.outcomes.feedback import RANKS, Grade, Thumb
from trackrecord.outcomes.grading import Comparisons, by_fact, matching
from trackrecord.signals.signal import PLAIN, STAND_IN
from trackrecord.signals.values.labels import as_whole_number
from trackrecord.signals.values.resolvers import PlainAnswer
from trackrecord.store import feedback
from trackrecord.store.history import free_text, quantities
from trackrecord.store.log.rows import DAY, Row, as_frame, as_rows, completed, number
from trackrecord.store.log.times import known_at, sorted_as_stated
from trackrecord.store.records.outcomes import is_a, verdict

UNIT = ["case_id", "subject"]
_SIGNAL = ["case_id", "source", "signal_id"]
_OWN_SCHEMA = "signal_schema_id"


def outcomes_of(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the outcomes among some cases' rows, in the order known.

    Most cases leave no doubt of what an outcome is about. The others go through `feedback.aimed`,
    and each of their outcomes `is_aimed`.
    """
    outcomes = rows.drop_nulls("id").filter(kind="outcome")
    doubtful = _doubtful_cases(rows, outcomes).implode()
    plain = outcomes.filter(~pl.col("case_id").is_in(doubtful)).with_columns(is_aimed=False)
    theirs = as_rows(
        completed(rows.filter(pl.col("case_id").is_in(doubtful)).rename({"case_id": "key"}))
    )
    by_case = groupby(sorted(theirs, key=attrgetter("key")), attrgetter("key"))
    aimed = (feedback.aimed(list(own), _judged) for _, own in by_case)
    found = as_frame([row for own in aimed for row in feedback.without_repeats(own)])
    found = found.rename({"key": "case_id"}).with_columns(row=number(), is_aimed=True)
    found = found.join(outcomes.select("row", "spelt"), "row", maintain_order="left")
    # Sorting these again would lose the times of the repeats that were left out.
    return pl.concat([sorted_as_stated(plain, UNIT), found.select(plain.columns)])


def _doubtful_cases(rows: pl.DataFrame, outcomes: pl.DataFrame) -> pl.Series:
    """Return the cases with several outcomes on one topic, or with feedback that could be about several things."""
    topic = pl.struct(
        *UNIT, pl.col("status").replace_strict(RANKS), "graded_signal", "graded_source"
    )
    repeated = outcomes.filter(topic.is_duplicated())["case_id"]
    goes_by_time = is_a(Thumb) | pl.col("grade_follows").is_not_null()
    judged = rows.join(outcomes.filter(goes_by_time), "case_id", "semi")
    is_signal, is_decision = (pl.col("kind") == kind for kind in ("signal", "decision"))
    cases = judged.group_by("case_id").agg(
        is_doubtful=pl.struct("subject", "source", "sample").filter(is_signal).is_duplicated().any()
        | pl.col("subject").filter(is_decision).is_duplicated().any()
        | (is_decision & ((pl.col("status") == "degrade") | pl.col("source").is_not_null())).any()
        | (pl.col("row").filter(is_signal).max() > pl.col("row").filter(is_decision).min())
    )
    return pl.concat([repeated, cases.filter("is_doubtful")["case_id"]])


def _judged(thumb: Row, shown: Row) -> str | None:
    """Return the facts by which a thumb grades the sources. A fallback is no source's answer.

    A decision's row has its leading answer, so a reviewer's is taken from the thumb that followed it.
    """
    if shown.kind == "decision" and shown.source:
        return thumb.facts if thumb.number > shown.number else None
    return None if shown.status == "degrade" else shown.facts


def findings(outcomes: pl.DataFrame) -> pl.DataFrame:
    """Return each case and subject's current outcome, as `CaseFile.outcome` picks it, and when the first came."""
    is_grade = is_a(Grade)
    ranked = outcomes.sort(
        pl.col("status").replace_strict(RANKS, return_dtype=pl.Int8), maintain_order=True
    )
    return (
        ranked.with_columns(
            status=pl.when(is_grade).then(pl.lit("grade")).otherwise("status"),
            known_at=known_at(),
            told_at=pl.when(~is_grade).then(known_at()),
        )
        .group_by(UNIT)
        .agg(
            pl.min("known_at", "told_at"),
            outcome=pl.last("status"),
            outcome_facts=pl.last("facts"),
            outcome_spelt=pl.last("spelt"),
            also_right=pl.last("also_right"),
            measurer=pl.last("source"),
            resolved_at=pl.last("at"),
            resolved_in=pl.max("seq"),
            outcome_in=pl.min("seq"),
            truth_in=pl.col("seq").filter(status="truth").min(),
            outcome_row=pl.min("row"),
            outcome_stored_at=pl.min("recorded_at"),
            from_review=pl.last("from_review"),
            is_day=pl.last("time_basis") == DAY,
            has_a_thumb=is_a(Thumb).any(),
        )
    )


def with_stated_grades(history: pl.DataFrame, outcomes: pl.DataFrame) -> pl.DataFrame:
    """Add each signal's `stated` grade, and `late`: whether it followed a truth, a thumb or a grade of that model."""
    stated = (
        outcomes.filter(is_a(Grade))
        .select(
            "case_id",
            source="graded_source",
            signal_id="graded_signal",
            stated=verdict(Grade),
            at=known_at(),
        )
        .group_by(_SIGNAL)
        .agg(pl.last("stated"), graded_at=pl.min("at"))
    )
    history = history.join(stated, on=_SIGNAL, how="left")
    known = pl.col("told_at")
    if len(stated):
        own = pl.min("graded_at").over("position", "subject", "source", "source_version")
        known = pl.min_horizontal(known, own)
    return history.with_columns(late=(pl.col("made_by") > known).fill_null(False))


def with_accepted_answers(history: pl.DataFrame) -> pl.DataFrame:
    """State as right each answer that nobody has graded, and that its case's truth lists as `also_right`."""
    pairs = history.filter(schema_id=PLAIN).select("facts", "also_right").drop_nulls().unique()
    if pairs.is_empty():
        return history
    agree = PlainAnswer().agree
    is_listed = [
        any(
            agree(json.loads(facts).get("answer"), as_whole_number(own))
            for own in json.loads(listed)
        )
        or None
        for facts, listed in pairs.rows()
    ]
    pairs = pairs.with_columns(is_listed=pl.Series(is_listed, dtype=pl.Boolean))
    history = history.join(pairs, ["facts", "also_right"], "left", maintain_order="left")
    return history.with_columns(pl.coalesce("stated", "is_listed")).drop("is_listed")


def graded(history: pl.DataFrame, outcomes: pl.DataFrame, comparisons: Comparisons) -> pl.DataFrame:
    """Add whether each signal, the leading answer and the automated one were right.

    `correct` is all that is known of a signal. `graded` leaves out thumbs where there were rivals,
    as those reach only the sources that won.
    """
    history = history.with_columns(true_facts=pl.when(outcome="truth").then("outcome_facts"))
    thumbs = _thumbs(history, outcomes)
    grades = (
        history.drop_nulls("stated")
        .sort("row")
        .select(*UNIT, about="facts", says="stated", right_spelt="spelt")
    )

    def by_truth(facts: str, schema: str = "schema_id") -> pl.Expr:
        exact = quantities.matching(history, facts, "true_facts", comparisons, schema)
        is_recorded = ~pl.col(facts).str.starts_with(f'{{"answer":"{STAND_IN}')
        return pl.when(is_recorded).then(free_text.by_truth(history, facts, exact))

    def by(verdicts: pl.DataFrame, facts: str, schema: str = "schema_id") -> pl.Expr:
        return _said_of(history, verdicts, facts, schema, comparisons)

    def of_decision(facts: str) -> pl.Expr:
        return pl.coalesce(by(grades, facts), by_truth(facts), by(thumbs, facts))

    fair, thumb = (
        pl.coalesce("stated", by_truth("facts", _OWN_SCHEMA)),
        by(thumbs, "facts", _OWN_SCHEMA),
    )
    history = history.with_columns(
        correct=pl.coalesce(fair, thumb),
        graded=pl.coalesce(fair, pl.when(pl.col("agreement").is_null()).then(thumb)),
        agreed=quantities.matching(history, "facts", "leading_facts", comparisons, _OWN_SCHEMA),
        decision_correct=of_decision("leading_facts"),
        unaided_correct=of_decision("unaided_facts"),
    )
    history = free_text.with_unmatched(history)
    last = thumbs.unique(UNIT, keep="last").select(*UNIT, thumbed="about")
    history = history.join(last, UNIT, "left", nulls_equal=True).with_columns(
        outcome_facts=pl.coalesce("true_facts", "thumbed")
    )
    history = history.with_columns(settled=_is_settled(history, comparisons))
    return _with_sole_right_answers(_with_field_counts(history, comparisons), grades)


def _is_settled(history: pl.DataFrame, comparisons: Comparisons) -> pl.Expr:
    """Whether each row's case and subject has nothing left to decide, as `feedback.is_settled` says of one."""
    typed = (
        history.filter(pl.col("schema_id") != PLAIN)
        .select("schema_id", "true_facts")
        .drop_nulls()
        .unique()
    )
    partial = [
        f"{name} {truth}"
        for name, truth in typed.rows()
        if not feedback.is_whole(truth, comparisons(name).schema.required)
    ]
    is_whole = pl.col("true_facts").is_not_null()
    if partial:
        is_whole &= ~pl.format("{} {}", "schema_id", "true_facts").is_in(partial)
    settled = is_whole | pl.col("has_a_thumb").fill_null(False)
    if history["stated"].is_null().all():
        return settled
    is_graded = pl.col("stated").is_not_null()
    unit = "position", "subject"
    sources = pl.col("source").filter(~pl.col("is_recalled")).n_unique().over(unit)
    graded = pl.col("source").filter(is_graded & ~pl.col("is_recalled")).n_unique().over(unit)
    return settled | (is_graded.any().over(unit) & (graded == sources))


def _with_field_counts(history: pl.DataFrame, comparisons: Comparisons) -> pl.DataFrame:
    """Add how many fields were accepted one by one, how many of them the truth grades, and how many as wrong."""
    names, counts = pl.col("automated_fields").struct["names"], ("accepted", "graded", "wrong")
    if history.select(names.is_null().all()).item():
        return history.with_columns(pl.lit(None, pl.Int64).alias(f"fields_{n}") for n in counts)
    accepted = history.select("schema_id", "true_facts", pl.col("automated_fields").struct.unnest())
    verdicts = accepted.with_columns(
        pl.col("names").str.json_decode(pl.List(pl.String)),
        verdicts=by_fact(accepted, "facts", "true_facts", comparisons),
    )
    graded, wrong = (
        pl.col("verdicts")
        .list.eval(pl.element().struct["fact"].filter(which))
        .list.set_intersection("names")
        for which in (pl.element().is_not_null(), ~pl.element().struct["right"])
    )
    lists = verdicts.select(accepted="names", graded=graded, wrong=wrong)
    return history.hstack(lists.select(pl.all().list.len().cast(pl.Int64).name.prefix("fields_")))


def _thumbs(history: pl.DataFrame, outcomes: pl.DataFrame) -> pl.DataFrame:
    """Return the thumbs. One not yet aimed is `about` its case's one decision, or else a lone source's answer."""
    thumbs = outcomes.select(*UNIT, "facts", "is_aimed", says=verdict(Thumb)).drop_nulls("says")
    lone = pl.when(pl.col("agreement").is_null() & pl.col("counted")).then("facts")
    judged = history.join(thumbs, on=UNIT, how="semi", nulls_equal=True)
    shown = (
        judged.select(*UNIT, "decision_id", shown=pl.coalesce("leading_facts", lone))
        .drop_nulls("shown")
        .unique(UNIT)
    )
    thumbs = thumbs.join(shown, on=UNIT, how="left", nulls_equal=True, maintain_order="left")
    # Only here is it known which of a lone source's draws speaks for them all.
    is_open = ~pl.col("is_aimed") | (pl.col("facts").is_null() & pl.col("decision_id").is_null())
    return thumbs.select(
        *UNIT, about=pl.when(is_open).then("shown").otherwise("facts"), says="says"
    )


def _said_of(
    history: pl.DataFrame, verdicts: pl.DataFrame, facts: str, schema: str, comparisons: Comparisons
) -> pl.Expr:
    """Return for each row the last of the verdicts on its case that is `about` its answer in `facts`."""
    if verdicts.is_empty() or history[facts].is_null().all():
        return pl.lit(None, pl.Boolean)
    answers = history.select(*UNIT, "schema_id", own=schema, answer=facts)
    pairs = verdicts.join(
        answers.drop_nulls("answer").unique(), UNIT, nulls_equal=True, maintain_order="left"
    )
    pairs = pairs.filter(matching(pairs, "answer", "about", comparisons, "own"))
    last = pairs.unique(answers.columns, keep="last")
    return pl.lit(
        answers.join(last, answers.columns, "left", nulls_equal=True, maintain_order="left")["says"]
    )


def _with_sole_right_answers(history: pl.DataFrame, grades: pl.DataFrame) -> pl.DataFrame:
    """Show the one answer that was graded right as the truth, where there is none. It grades nothing."""
    right = grades.filter("says").unique([*UNIT, "about"]).unique(UNIT, keep="none")
    history = history.join(right.drop("says", "about"), on=UNIT, how="left", nulls_equal=True)
    return history.with_columns(
        true_spelt=pl.when(outcome="truth").then("outcome_spelt").otherwise("right_spelt")
    )
