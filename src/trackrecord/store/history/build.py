"""Derives history, one row per signal with its decision and outcome, from rows of the log."""

import json
from datetime import timedelta
from functools import reduce

import polars as pl

from trackrecord.constrainer.rulebook import Rulebook
from trackrecord.outcomes.grading import Comparisons
from trackrecord.record import to_json
from trackrecord.signals.distribution import weighed
from trackrecord.signals.renames import Rename
from trackrecord.signals.signal import EPOCH, PLAIN, USAGE
from trackrecord.signals.values.sentences import LONGEST_QUESTION
from trackrecord.store.history import draws, grading, quantities, scores
from trackrecord.store.history.columns import SCHEMA, display
from trackrecord.store.history.free_text import with_questions
from trackrecord.store.history.grading import UNIT
from trackrecord.store.history.routes import with_routes
from trackrecord.store.legacy.rows import with_numerals_as_numbers
from trackrecord.store.log.rows import RECALLED, ROUTE, number
from trackrecord.store.log.times import STRAY, believed_time

_LONG_TEXT = LONGEST_QUESTION
"""A text of more bytes is not copied into each signal's row. Readers take it from the log."""


def history_rows(
    rows: pl.DataFrame,
    comparisons: Comparisons,
    last_old: int = 0,
    rulebook: Rulebook | None = None,
) -> pl.DataFrame:
    """Derive history from all the log's `rows` of some cases. Erased records leave no history.

    `last_old` is the last version that an earlier format wrote.
    """
    rulebook = rulebook or Rulebook()
    # As literals, the columns that these rows leave empty cost nothing to sort and filter.
    rows = rows.with_columns(pl.lit(None, c.dtype).alias(c.name) for c in rows if not c.count())
    rows = with_numerals_as_numbers(reduce(_renamed, rulebook.renames, rows), last_old)
    rows = rows.with_columns(row=number()).rename({"key": "case_id"}).sort("row")
    cases = with_questions(_cases(rows.drop_nulls("id").filter(kind="case"), rows), rulebook)
    cases = quantities.with_tolerances(cases, rulebook)
    history = _derived(rows, cases, comparisons)
    if rows["scores"].count():
        standing = scores.standing(rows, cases, rulebook)
        if rulebook.grades_by_scores and len(
            verdicts := scores.as_feedback(rows, standing, history)
        ):
            by_people = history.select("row", "checked", "checked_in")
            history = _derived(pl.concat([rows, verdicts]).sort("row"), cases, comparisons)
            history = history.drop("checked", "checked_in").join(by_people, "row")
        history = scores.with_scores(history, standing)
    return with_routes(history, rows.filter(kind=ROUTE)).select(SCHEMA.names).sort("row")


def _derived(rows: pl.DataFrame, cases: pl.DataFrame, comparisons: Comparisons) -> pl.DataFrame:
    """Join the signals with their cases, decisions and outcomes. They have no scores yet."""
    signals = rows.drop_nulls("id").filter(kind="signal")
    decisions = rows.filter(kind="decision")
    outcomes = grading.outcomes_of(rows)
    findings = grading.findings(outcomes)
    history = (
        _signals(signals, decisions)
        .join(cases, on="case_id")
        .join(_openings(rows.filter(kind="signal")), on="case_id", how="left")
        .join(_decisions(decisions), on=UNIT, how="left", nulls_equal=True)
        .join(_unaided(decisions, findings), on=UNIT, how="left", nulls_equal=True)
        .join(findings, on=UNIT, how="left", nulls_equal=True)
    )
    history = grading.with_accepted_answers(_ranked(grading.with_stated_grades(history, outcomes)))
    history = _with_agreement(draws.with_one_voice(history, comparisons))
    history = grading.graded(history, outcomes, comparisons).with_columns(
        answer=display("spelt", "signal_schema_id"),
        leading=display("leading_spelt"),
        truth=display("true_spelt"),
        off_by=quantities.error() if history["tolerance"].count() else pl.lit(None, pl.Float64),
        automated=pl.col("unaided_action").eq_missing("accept"),
        automated_correct=pl.when(unaided_action="accept").then("unaided_correct"),
        resolved_in=pl.col("resolved_in").fill_null(0),
        resolved_at_or_epoch=pl.col("resolved_at").fill_null(EPOCH),
        time_to_outcome=_time_to_outcome(),
        answered_in=pl.min("version").over("position", "subject"),
        labelled_in=_labelled_in(),
        labels_listed=pl.col("listed").list.len().fill_null(0),
        draws_right=draws.share_right() if history["draws"].count() else None,
        case_cost=_on_its_case(history["cost"]),
        case_tokens=_on_its_case(history["tokens"]),
    )
    by_words = pl.col("question").is_not_null() & pl.col("true_facts").is_not_null()
    return history.with_columns(
        checked=pl.when(by_words).then("stated").otherwise("graded"),
        checked_in="labelled_in",
        scores=pl.lit(None, pl.String),
        score_list=pl.lit(None, pl.List(pl.Struct(scores.ENTRY))),
        scored_in=pl.lit(None, pl.Int64),
        judged=pl.lit(None, pl.Boolean),
    )


def with_placements(signals: pl.DataFrame, decisions: pl.DataFrame) -> pl.DataFrame:
    """Give each signal that was placed by its embeddings the `subject` under which a decision lists it."""
    placed = (
        decisions.drop_nulls("placed_signals")
        .sort(number())
        .select(
            "case_id",
            under="subject",
            entry=pl.col("placed_signals").str.json_decode(pl.List(pl.String)),
        )
        .explode("entry")
        .unique(["case_id", "entry"], keep="last")
    )
    # Format 1 lists a signal by its id alone.
    for entry in () if placed.is_empty() else (pl.format("{}\t{}", "source", "id"), pl.col("id")):
        found = signals.with_columns(entry=entry).join(placed, ["case_id", "entry"], "left")
        signals = found.with_columns(pl.coalesce("subject", "under")).drop("entry", "under")
    return signals


def _renamed(rows: pl.DataFrame, rename: Rename) -> pl.DataFrame:
    """Give plain answers, truths and decisions their new names, in the cases opened since the rename."""
    opened = pl.coalesce("at", "recorded_at").filter(kind="signal").min().over("key")
    is_plain = pl.col("schema_id").fill_null(PLAIN).eq(PLAIN).all().over("key")
    applies = rows.select((opened >= rename.since) & is_plain).to_series().fill_null(False)
    own = rows.filter(applies)
    facts = {text: rename.of_json(text) for text in own["facts"].drop_nulls().unique()}
    lists = {
        text: to_json(rename.of_probabilities(json.loads(text)))
        for text in own["probabilities"].drop_nulls().unique()
    }
    return rows.with_columns(
        pl.when(applies).then(pl.col(name).replace(names)).otherwise(name).alias(name)
        for name, names in (("facts", facts), ("probabilities", lists))
    )


def _signals(signals: pl.DataFrame, decisions: pl.DataFrame) -> pl.DataFrame:
    signals = with_placements(signals, decisions)
    return signals.select(
        *("row", "case_id", "source", "source_version", "confidence", "at", "facts", "spelt"),
        *("subject", "sample", "quantiles", *USAGE),
        made_by=pl.when(pl.col("status").ne_missing(RECALLED)).then(
            pl.col("at").clip(upper_bound=pl.col("recorded_at"))
        ),
        is_recalled=pl.col("status").eq_missing(RECALLED),
        signal_id="id",
        signal_schema_id="schema_id",
        version="seq",
        draw=pl.format("{} {}", "sample", pl.col("source_version").fill_null("")),
        listed=_listed(signals["probabilities"]),
    )


def _listed(probabilities: pl.Series) -> pl.Series:
    """Return the labels that are weighed, with their probabilities."""
    has_any = probabilities.is_not_null()
    lists = [weighed(json.loads(text)) for text in probabilities.drop_nulls()]
    entries = pl.DataFrame(
        {
            "at": has_any.arg_true(),
            "label": list(map(list, lists)),
            "chance": [[*own.values()] for own in lists],
        },
        {"at": pl.UInt32, "label": pl.List(pl.String), "chance": pl.List(pl.Float64)},
    )
    found = (
        entries.explode("label", "chance").group_by("at").agg(listed=pl.struct("label", "chance"))
    )
    if found.is_empty():
        return found["listed"].clear(len(probabilities))
    places = pl.select(at=pl.int_range(len(probabilities), dtype=pl.UInt32))
    return places.join(found, "at", "left", maintain_order="left")["listed"]


def _cases(cases: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
    spans = rows.group_by("case_id").agg(position=pl.min("row"), touched_in=pl.max("seq"))
    is_long = (pl.col("text").str.len_bytes() > _LONG_TEXT).fill_null(False)
    return (
        cases.unique("case_id", keep="last")
        .select(
            *("case_id", "domain", pl.col("schema_id").fill_null(PLAIN)),
            text=pl.when(~is_long).then("text"),
            long_text=is_long,
        )
        .join(spans, on="case_id")
    )


def _openings(signals: pl.DataFrame) -> pl.DataFrame:
    """Return when each case opened, as `times.opening` does for one."""
    dated = signals.drop_nulls("at")
    first = dated.filter(pl.col("seq") == pl.col("seq").min().over("case_id"))
    times = first.select("case_id", "recorded_at", at=believed_time()).sort("at")
    middle = pl.col("at").drop_nulls().get(pl.col("at").count() // 2, null_on_oob=True)
    anchors = times.group_by("case_id").agg(pl.first("recorded_at"), middle=middle)
    near = times.join(anchors, on="case_id").filter(pl.col("at") >= pl.col("middle") - STRAY)
    return anchors.join(
        near.group_by("case_id").agg(pl.min("at")), on="case_id", how="left"
    ).select("case_id", opened_at=pl.coalesce("at", "recorded_at"))


def _decisions(decisions: pl.DataFrame) -> pl.DataFrame:
    """Return the current decision of each case and subject. Where the last was erased, there is none."""
    in_force = decisions.group_by(UNIT).agg(
        decision_id=pl.last("id"),
        action=pl.last("status"),
        probability=pl.last("confidence"),
        decided_at=pl.last("at"),
        reviewer=pl.last("source"),
        leading_facts=pl.last("facts"),
        leading_spelt=pl.last("spelt"),
    )
    return in_force.drop_nulls("decision_id")


def _unaided(decisions: pl.DataFrame, findings: pl.DataFrame) -> pl.DataFrame:
    """Return the decision that stood, with no person's help, when the outcome became known.

    Neither a review nor a decision that was made afterwards takes its place.
    """
    unaided = decisions.filter(pl.col("source").is_null()).join(
        findings.select(*UNIT, "outcome_row", "outcome_in", "outcome_stored_at", "known_at"),
        UNIT,
        "left",
        nulls_equal=True,
    )
    # A scorer's decision can reach the store after its outcome.
    was_spooled = (pl.col("seq") > pl.col("outcome_in")) & (
        pl.col("at") < pl.col("outcome_stored_at")
    )
    blind = unaided.filter(((pl.col("row") < pl.col("outcome_row")) | was_spooled).fill_null(True))
    in_time = (pl.col("at") <= pl.col("known_at")).fill_null(True)
    blind = blind.with_columns(first_decided_at=pl.min("at").over(UNIT))
    last = blind.sort(in_time, "row").unique(UNIT, keep="last")
    return last.select(
        *UNIT,
        "label_probability",
        "first_decided_at",
        audit=pl.col("audit").fill_null(False),
        unaided_action="status",
        unaided_facts="facts",
        unaided_probability="confidence",
        unaided_at="at",
        unaided_in="seq",
        automated_fields=pl.struct(names="accepted_fields", facts="facts"),
    )


def _ranked(history: pl.DataFrame) -> pl.DataFrame:
    """Flag each source's last answer as current, and its last before the outcome as the one that `trains`.

    It is scored on its last word too, unless that replaced an answer which had been judged: or
    trying again after a thumb down would hide the error. Each draw is ranked on its own.
    """
    voice = "position", "subject", "source", "draw"
    is_repeated = history.select(pl.struct(voice).is_duplicated()).to_series()
    undated_in = pl.when(pl.col("at").is_null()).then("version")
    repeated = history.filter(is_repeated).sort("at", undated_in, "signal_id")
    model, is_graded = (*voice, "source_version"), pl.col("stated").is_not_null()
    follows_a_grade = (is_graded.cum_sum() > is_graded).over(model)
    is_regraded = is_graded & pl.col("at").is_null()  # A new run of the same file.
    is_retry = (pl.col("late") | (follows_a_grade & ~is_regraded)) & pl.col("outcome").ne_missing(
        "truth"
    )
    repeated = repeated.with_columns(is_retry=is_retry).with_columns(
        is_scored=~pl.col("is_retry") | pl.col("is_retry").all().over(model),
        is_in_time=~pl.col("is_retry") & ~pl.col("late"),
    )

    def last(flag: str, among: tuple[str, ...]) -> pl.Expr:
        return pl.struct(*among, flag).is_last_distinct() & pl.col(flag)

    repeated = repeated.with_columns(
        superseded=~pl.struct(voice).is_last_distinct(),
        trains=last("is_in_time", voice),
        counted_by_version=last("is_scored", model),
    ).drop("is_retry", "is_scored", "is_in_time")
    is_last_version = pl.col("source_version").eq_missing(
        pl.col("source_version").last().over(voice)
    )
    return pl.concat(
        [
            history.filter(~is_repeated).with_columns(
                superseded=False, trains=~pl.col("late"), counted_by_version=True, counted=True
            ),
            repeated.with_columns(counted=pl.col("counted_by_version") & is_last_version),
        ]
    )


def _with_agreement(history: pl.DataFrame) -> pl.DataFrame:
    """Add `agreement`: the share of the other sources that gave the very same answer, or null if none answered."""
    in_force = pl.col("speaks").cast(pl.Int32)
    others = in_force.sum().over("position", "subject") - 1
    alike = in_force.sum().over("position", "subject", "facts") - in_force
    return history.with_columns(agreement=pl.when(others > 0).then((alike / others).clip(0, 1)))


def _on_its_case(used: pl.Series) -> pl.Expr:
    """Sum a cost or a count of tokens over all of a source version's answers and draws on a case."""
    own = pl.col(used.name)
    total = pl.when(own.count() > 0).then(own.sum())
    return total.over("position", "subject", "source", "source_version") if used.count() else own


def _labelled_in() -> pl.Expr:
    """Return the version since which a unit needs no label: it has a truth, or every answer has a grade.

    A source that answers after the last grade does not undo that.
    """
    is_due = pl.col("counted") & (pl.col("version") <= pl.col("resolved_in"))
    is_graded = (pl.col("graded").is_not_null() | ~is_due).all().over("position", "subject")
    return pl.coalesce("truth_in", pl.when(is_graded).then("outcome_in"))


def _time_to_outcome() -> pl.Expr:
    waited = pl.col("resolved_at") - pl.col("opened_at")
    return pl.when("is_day").then(waited.clip(timedelta(0))).otherwise(waited)
