"""Reads the truths, grades and thumbs that tables state."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from trackrecord.errors import several
from trackrecord.io.columns.answer_cells import ACCEPTED
from trackrecord.io.columns.contents import is_prose
from trackrecord.io.columns.shapes import UNRECORDED
from trackrecord.io.columns.value_cells import YES_NO
from trackrecord.io.importing.facts import BY_FIELD
from trackrecord.io.importing.origins import HAS_A_NEWER_TRUTH, IS_NEWER
from trackrecord.io.importing.signals import signals_of
from trackrecord.io.input_table import InputTable
from trackrecord.io.sheet import LINE, SCORES
from trackrecord.outcomes.feedback import REST_OF_THE_DAY
from trackrecord.outcomes.grading import Comparisons, matching
from trackrecord.record import to_json
from trackrecord.signals.signal import PLAIN, STAND_IN

_UNIT = ["case_id", "subject"]
_TIME = pl.Datetime("us", "UTC")
_COLUMNS: dict[str, Any] = {
    **dict.fromkeys(("case_id", "subject", "facts", "also_right", "measurer"), pl.String),
    **dict.fromkeys(("source", "source_version", "signal_id", "follows", SCORES), pl.String),
    **dict.fromkeys(
        ("success", "correct", "is_day", "is_of_draws", BY_FIELD, IS_NEWER), pl.Boolean
    ),
    "at": _TIME,
    **dict.fromkeys(("table", LINE), pl.Int64),
}
_OF_AN_ANSWER = "correct", SCORES
_YES_OR_NO = [to_json({"answer": word}) for word in ("yes", "no")]


def without_needless_stand_ins(
    tables: Sequence[InputTable], stored: pl.DataFrame
) -> list[InputTable]:
    """Blank the stand-ins where a grade's source has a real answer, and return the tables that have no answers."""
    lacking = [table for table in tables if table.has(UNRECORDED)]
    given = [stored, *(signals_of(t) for t in tables if lacking and not t.has(UNRECORDED))]
    for table in lacking:
        is_known = _last_words(table, given)["signal_id"].is_not_null()
        table.set(answer=pl.when(~is_known).then("answer"))
        if count := table.rows["answer"].count():
            table.notes.append(
                f"{table.name}: {several(count, 'row is of an answer', 'rows are of answers')} that "
                "the store does not have; such rows count toward its figures, with a stand-in for the answer"
            )
    return lacking


def stated_feedback(
    tables: Sequence[InputTable],
    signals: Sequence[pl.DataFrame],
    stored: pl.DataFrame,
    comparisons: Comparisons,
) -> pl.DataFrame:
    """Return a row for each piece of feedback: a truth's `facts`, a thumb's `success`, or a grade's `correct`.

    Rows that hold `SCORES` come beside those.
    `signals` are those that the cases have or are about to have, and `stored` their outcomes.
    """
    truths = _together(
        [_truths(t, n, signals) for n, t in enumerate(tables) if t.has("truth")], signals
    )
    of_answers = [
        _of_answers(t, n, signals)
        for n, t in enumerate(tables)
        if t.has("correct") or t.scores_answers
    ]
    grades = [own.drop_nulls("correct").drop(SCORES) for own in of_answers]
    scores = [own.drop_nulls(SCORES).drop("facts", "correct") for own in of_answers]
    scores += [_of_cases(t, n, signals) for n, t in enumerate(tables) if t.has(SCORES)]
    _note_differences(tables, grades, [stored.drop_nulls("facts"), truths], comparisons)
    thumbs = [
        table.rows.select(*_origin(table, number), "success").drop_nulls("success")
        for number, table in enumerate(tables)
        if table.has("success")
    ]
    others = _together([*(own.drop("facts") for own in grades), *thumbs, *scores], signals)
    return pl.concat([truths, others])


def known_by(at: pl.Expr, is_day: pl.Expr) -> pl.Expr:
    return pl.when(is_day).then(at + REST_OF_THE_DAY).otherwise(at)


def _origin(table: InputTable, number: int) -> list[pl.Expr]:
    """Return the columns for an outcome's case, subject and time, and for the row that it came from."""
    return [
        pl.col("case_id", LINE),
        table.column("subject"),
        table.column("resolved_at", _TIME).alias("at"),
        table.column("is_day", pl.Boolean),
        pl.lit(number).alias("table"),
    ]


def _together(parts: Sequence[pl.DataFrame], signals: Sequence[pl.DataFrame]) -> pl.DataFrame:
    rows = pl.concat([pl.DataFrame(schema=_COLUMNS), *parts], how="diagonal_relaxed")
    rows = rows.select(list(_COLUMNS)).with_columns(pl.col("measurer").fill_null("import"))
    return _with_sole_subjects(rows, signals)


def _with_sole_subjects(outcomes: pl.DataFrame, signals: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Give an outcome with no subject its case's only one, or mark it `lacks_subject` if there are several."""
    if not any("subject" in part.columns and part["subject"].count() for part in signals):
        return outcomes.with_columns(lacks_subject=False)
    columns = pl.selectors.by_name("case_id", "subject", require_all=False)
    units = pl.concat([part.select(columns) for part in signals], how="diagonal").unique()
    cases = units.group_by("case_id").agg(sole=pl.first("subject"), several=pl.len() > 1)
    outcomes = outcomes.join(cases, on="case_id", how="left", maintain_order="left")
    return outcomes.with_columns(
        pl.coalesce("subject", pl.when(~pl.col("several")).then("sole")),
        lacks_subject=pl.col("subject").is_null() & pl.col("several"),
    ).drop("sole", "several")


def _truths(table: InputTable, number: int, signals: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Return a table's truths. Where all of a case's answers are "yes" or "no", one such as 1 is read as that word."""
    rows = table.rows.filter(pl.col("truth").is_not_null())
    truths = rows.select(
        *_origin(table, number),
        BY_FIELD,
        table.column(HAS_A_NEWER_TRUTH, pl.Boolean).alias(IS_NEWER),
        facts="truth_facts",
        also_right=_also_right(rows),
    )
    truths = truths.unique([*_UNIT, "facts", "also_right", "at"], keep="first", maintain_order=True)
    answers = pl.concat(part.select("case_id", "facts") for part in signals)
    if not (worded := answers["facts"].is_in(_YES_OR_NO)).any():
        return truths
    events = answers.with_columns(worded=worded).group_by("case_id").agg(pl.col("worded").all())
    words = {to_json({"answer": said}): to_json({"answer": word}) for said, word in YES_NO.items()}
    as_word = pl.col("facts").str.to_lowercase().replace_strict(words, default=pl.col("facts"))
    is_event = pl.col("case_id").is_in(events.filter("worded")["case_id"].implode())
    return truths.with_columns(facts=pl.when(is_event).then(as_word).otherwise("facts"))


def _also_right(rows: pl.DataFrame) -> pl.Expr:
    """Return as JSON the answers that a truth accepts beside its first, if it lists any."""
    if ACCEPTED not in rows.columns:
        return pl.lit(None, pl.String)
    return pl.lit(
        pl.Series(
            [to_json(own[1:]) if own and own[1:] else None for own in rows[ACCEPTED].to_list()],
            dtype=pl.String,
        )
    )


def _reject_own_feedback(table: InputTable, signals: Sequence[pl.DataFrame]) -> None:
    if table.has("graded_by"):
        answerers = pl.concat(
            part.select("case_id", graded_by="source") for part in signals
        ).unique()
        own = table.rows.join(answerers, on=answerers.columns, how="semi")[LINE].implode()
        is_own = pl.col(LINE).is_in(own) & _says_something(table)
        table.reject(is_own, "graded_by", "answered this case, so cannot grade it", _OF_AN_ANSWER)


def _says_something(table: InputTable) -> pl.Expr:
    return table.column("correct").is_not_null() | table.column(SCORES).is_not_null()


def _of_cases(table: InputTable, number: int, signals: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Return the scores of whole cases: those of the rows that name no source, or several."""
    _reject_own_feedback(table, signals)
    rows = table.rows.filter(table.column("source").is_null() | (not table.scores_answers))
    return rows.drop_nulls(SCORES).select(
        *_origin(table, number), SCORES, measurer=table.column("graded_by")
    )


def _of_answers(table: InputTable, number: int, signals: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Return the rows that grade or score an answer, each with that answer's id."""
    _reject_own_feedback(table, signals)
    if table.has(UNRECORDED):
        table.rows = table.rows.hstack(_last_words(table, signals))
        remedy = "add the answer, source_version or resolved_at, or pass --map subject=COLUMN"
        fault = pl.format(
            f"could be of several answers of {{}} on case {{}}; {remedy}", "source", "case_id"
        )
        role = "correct" if table.has("correct") else "score"
        table.reject(pl.col("is_ambiguous") & _says_something(table), role, fault, _OF_AN_ANSWER)
        is_versioned = table.column("source_version").is_not_null()
        among = pl.when(is_versioned).then(pl.lit("version")).otherwise(pl.lit("source"))
        is_dated = table.column("resolved_at").is_not_null() & table.column("sample").is_null()
        table.set(
            subject=pl.coalesce(table.column("subject"), "about"),
            follows=pl.when(is_dated).then(among),
        )
        rows = table.rows.drop_nulls("signal_id")
    else:
        named = signals_of(table).select(signal_id="id", facts="facts", follows=None)
        rows = table.rows.drop_nulls("answer").hstack(named)
    return rows.filter(_says_something(table)).select(
        *_origin(table, number),
        *("source", "signal_id", "facts", "follows", table.column("source_version")),
        table.column("correct", pl.Boolean),
        pl.when(table.scores_answers).then(table.column(SCORES)),
        schema_id=table.column("schema_id").fill_null(PLAIN),
        measurer=table.column("graded_by"),
        is_of_draws=table.column("is_of_draws", pl.Boolean),
        is_newer=table.column(IS_NEWER, pl.Boolean),
    )


def _last_words(table: InputTable, signals: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Return for each row the `signal_id` and `facts` of the answer that it grades, or nulls.

    It `is_ambiguous` where the source has several, and no time tells which it had given by then.
    """
    voice, optional = (
        ["case_id", "source", *filter(table.has, ["sample"])],
        ("subject", "source_version"),
    )
    empty = pl.DataFrame(
        schema=dict.fromkeys(optional, pl.String) | {"at": _TIME, "sample": pl.Int64}
    )
    given = pl.concat([empty, *signals], how="diagonal").drop_nulls("id")
    by = known_by(table.column("resolved_at", _TIME), table.column("is_day", pl.Boolean))
    rows = table.rows.select(*voice, *map(table.column, optional), by=by).with_row_index()
    given = given.select(
        *voice, "id", "facts", "at", draw="sample", about="subject", version="source_version"
    )
    pairs = rows.join(given, voice, nulls_equal=True).filter(
        pl.col("subject").is_null() | (pl.col("subject") == pl.col("about")),
        pl.col("source_version").is_null() | (pl.col("source_version") == pl.col("version")),
    )
    is_real = ~pl.col("facts").str.starts_with(f'{{"answer":"{STAND_IN}')
    pairs = pairs.filter(is_real | ~is_real.any().over("index"))
    is_timed = (pl.col("at").is_not_null() & pl.col("by").is_not_null()).all() & (
        pl.n_unique("about") == 1
    )
    found = (
        pairs.sort(pl.when(pl.col("at") <= pl.col("by")).then("at"), "at", descending=[False, True])
        .group_by("index")
        .agg(
            pl.last("about"),
            is_of_draws=pl.count("draw") > 1,
            signal_id=pl.last("id"),
            facts=pl.last("facts"),
            is_ambiguous=(pl.len() > 1) & ~is_timed,
        )
    )
    return rows.select("index").join(found, "index", "left", maintain_order="left").drop("index")


def _note_differences(
    tables: Sequence[InputTable],
    grades: Sequence[pl.DataFrame],
    truths: Sequence[pl.DataFrame],
    comparisons: Comparisons,
) -> None:
    """Say where a file's grades are not what the truth gives. An evaluation tool's may well differ."""
    last = pl.concat(part.select(*_UNIT, truth="facts") for part in truths)
    for own in filter(len, grades):
        pairs = own.join(
            last.unique(_UNIT, keep="last"), _UNIT, nulls_equal=True, maintain_order="left"
        )
        differing = pairs.filter(matching(pairs, "facts", "truth", comparisons) != pairs["correct"])
        table = tables[own["table"][0]]
        are_sentences = table.has("answer") and is_prose(table.rows["answer"])
        if len(differing) and not (table.is_of_a_tool or table.has(ACCEPTED) or are_sentences):
            table.notes.append(
                f"{table.name}: {several(len(differing), 'grade differs', 'grades differ')} from a "
                f"comparison with the truth, as in row {differing[LINE][0]}; the file's grades stand. "
                "To go by the truth, pass --map correct="
            )
