"""Refuses plain answers that would be graded wrong for how they are written. `--answers` settles each."""

from collections.abc import Callable, Sequence

import polars as pl

from trackrecord.errors import shown
from trackrecord.io.ambiguity import Ambiguous, flag
from trackrecord.io.columns.cells import GAPS
from trackrecord.io.columns.contents import is_prose
from trackrecord.io.columns.names import ASKED_AS
from trackrecord.io.importing.numerals import AS_GIVEN
from trackrecord.io.importing.spellings import SPELT
from trackrecord.io.input_table import InputTable
from trackrecord.signals.signal import STAND_IN
from trackrecord.tasks.recognising import kind_of

_TRIED, _ENOUGH, _MOST_SOURCES = 20_000, 5, 30
_AS_WRITTEN = {"--answers exact": "to grade them as written"}


def check_gaps(
    tables: Sequence[InputTable], stored: dict[str, pl.DataFrame], is_a_label: Callable[[str], bool]
) -> None:
    """Refuse a word such as NA among answers or truths, unless it is used as a label would be.

    `stored` holds what the same cases have already: signals under `answer`, outcomes under `truth`.
    """
    found = [
        (table, role, word)
        for table in tables
        for role in stored
        if table.has(role) and not (table.is_of_a_tool or table.has(ASKED_AS))
        for word in table.rows[role].filter(table.rows[role].is_in(GAPS)).unique().sort()
    ]
    given = {(role, word) for _, role, word in found}
    for role, rows in stored.items() if found else ():
        given |= {(role, word) for word in rows.select(SPELT.unique()).to_series() if word in GAPS}
    for table, role, word in found:
        is_both = all((either, word) in given for either in stored)
        if word in table.marks_gaps_with or not (
            is_a_label(word) or (is_both and _foretells(table, word))
        ):
            raise Ambiguous(
                f"{word} in the {role}s of {table.name} may be a label, or stand for an empty cell",
                "missing",
                {
                    flag("missing", word): "if the cell is empty",
                    flag("missing", ""): "if it is a label",
                },
            )


def _foretells(table: InputTable, word: str) -> bool:
    """Whether answering a word makes it much likelier to be the truth, as far as a table has both."""
    rows = table.rows.select(
        said=table.column("answer") == word, known=table.column("truth") == word
    ).drop_nulls()
    if len(rows.filter("said")) < _ENOUGH:
        return True
    otherwise = pl.col("known").filter(~pl.col("said")).mean().fill_null(0)
    return bool(rows.select(pl.col("known").filter("said").mean() >= 0.25 + otherwise).item())


def check_grading(tables: Sequence[InputTable], stored: dict[str, pl.DataFrame]) -> None:
    """Refuse answers that are not written in the terms of their truths."""
    answers, truths = (_cells(tables, role) for role in stored)
    graded = stored["truth"].drop_nulls("correct").select("case_id", "source")
    old_answers, old_truths = (
        rows.select("case_id", "source", cell=SPELT).drop_nulls("cell") for rows in stored.values()
    )
    old_answers = old_answers.join(graded, graded.columns, "anti")
    pairs = pl.concat(
        said.join(
            known.select("case_id", truth="cell").unique("case_id", keep="last"), "case_id"
        ).head(_TRIED)
        for said, known in (
            (answers.head(_TRIED), pl.concat([old_truths, truths])),
            (old_answers.head(_TRIED), truths),
        )
    )
    pairs = pairs.rename({"cell": "answer"}).filter(~pl.col("answer").str.starts_with(STAND_IN))
    if pairs["case_id"].n_unique() < _ENOUGH:
        return
    if _are_free_text(pairs):
        return
    busiest = pairs["source"].value_counts(sort=True)["source"].head(_MOST_SOURCES)
    for _, own in pairs.filter(pl.col("source").is_in(busiest.implode())).group_by(
        "source", maintain_order=True
    ):
        _check_spelling(own, pairs["truth"])
        if own["case_id"].n_unique() >= _ENOUGH:
            _check_terms(own)


def _cells(tables: Sequence[InputTable], role: str) -> pl.DataFrame:
    """Return the cells of a role that are taken as they are, and that no stated grade is about."""
    columns = dict.fromkeys(("case_id", "source", "cell"), pl.String)
    parts = (
        table.rows.filter(AS_GIVEN, table.column("correct", pl.Boolean).is_null())
        .select("case_id", table.column("source"), cell=role)
        .drop_nulls("cell")
        for table in tables
        if table.has(role) and not table.has(ASKED_AS)
    )
    return pl.concat([pl.DataFrame(schema=columns), *parts])


def _number(column: str) -> pl.Expr:
    return pl.col(column).str.replace(",", ".").cast(pl.Float64, strict=False)


def _are_free_text(pairs: pl.DataFrame) -> bool:
    """Whether the answers are sentences, and their truths neither numbers nor a few classes to take out of them."""
    truths = pairs.unique("case_id").select("truth", number=_number("truth"))
    is_open = truths["truth"].n_unique() > len(truths) / _ENOUGH and 2 * truths[
        "number"
    ].count() <= len(truths)
    return is_open and kind_of(pairs.head(_TRIED // 10)) == "free-text"


def _check_spelling(own: pl.DataFrame, truths: pl.Series) -> None:
    """Refuse a source of which a tenth of the answers miss the truth by letter case or a full stop."""
    answer, truth = (
        pl.col(name).str.normalize("NFKC").str.to_lowercase().str.strip_suffix(".")
        for name in ("answer", "truth")
    )
    near = own.filter(
        answer == truth,
        ~pl.col("answer").is_in(truths.unique().implode()),
        ~answer.is_in(["true", "false"]),
    )
    near = near.filter(_number("answer").is_null())
    if len(near) >= max(len(own) / 10, 2):
        said, known = near.select("answer", "truth").row(0)
        problem = f"{shown(own['source'][0])} would be wrong {len(near):,} times"
        problem += f" for answering {shown(said)} to the truth {shown(known)}"
        raise Ambiguous(
            problem, "answers", {"--answers text": "to count them as one"} | _AS_WRITTEN
        )


def _check_terms(pairs: pl.DataFrame) -> None:
    """Refuse answers that are of another kind than their truths, as A is beside 0, or a sentence beside a word."""
    answer, truth = (
        pl.coalesce(_number(name).cast(pl.String), pl.col(name).str.to_lowercase())
        for name in ("answer", "truth")
    )
    said, known = pairs.select(answer, truth)
    are_numbers = {
        own.cast(pl.Float64, strict=False).count() > len(own) / 2 for own in (said, known)
    }
    are_classes = all(
        1 < own.n_unique() <= pairs["case_id"].n_unique() / _ENOUGH for own in (said, known)
    )
    is_an_event = {*said} <= {"yes", "no"} and {*known} <= {"0.0", "1.0", "true", "false"}
    share_none = not said.is_in(known.implode()).any() and not is_an_event
    are_replies = is_prose(said) and not is_prose(known) and (said == known).sum() <= len(pairs) / 5
    if are_replies or (
        share_none and (len(are_numbers) > 1 or are_classes or said.str.starts_with("{").all())
    ):
        has_numbers = pairs.select(
            (pl.col("answer").str.contains(r"\d") & _number("truth").is_not_null()).any()
        ).item()
        example, right = pairs.filter(said != known).select("answer", "truth").row(0)
        raise Ambiguous(
            f"the answers of {shown(pairs['source'][0])} are not written as their truths are, such as {shown(example)} "
            f"for {shown(right)}, so nearly all would be wrong. Write them alike, or give a column or part that "
            "holds the bare answer as --map answer=COLUMN.KEY",
            "answers",
            ({"--answers number": "to take the number out of each"} if has_numbers else {})
            | _AS_WRITTEN
            | (
                {"--answers free-text": "to look for the truth's words in each"}
                if are_replies
                else {}
            ),
        )
