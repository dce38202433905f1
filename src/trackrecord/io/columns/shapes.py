"""Brings a table of any shape to one row per signal or case, with its cells read and checked."""

from pathlib import PurePath

import polars as pl

from trackrecord.errors import Invalid, shown
from trackrecord.io.columns import cells
from trackrecord.io.columns.answer_cells import read_accepted, read_decimal_commas
from trackrecord.io.columns.class_columns import CLASS
from trackrecord.io.columns.layouts import Layout
from trackrecord.io.columns.names import find
from trackrecord.io.columns.value_cells import read_values, signal_columns
from trackrecord.io.input_table import InputTable
from trackrecord.io.options import ReadOptions
from trackrecord.io.sheet import LINE, SPILL, Sheet
from trackrecord.record import MAX_JSON, MAX_NAME, MAX_TEXT
from trackrecord.signals.signal import USAGE

STAND_IN = "(not recorded: "
UNRECORDED = "__unrecorded__"
"""A column of a table that has grades and no answers. Its answers only stand in for the real ones."""
MAYBE_SUBJECT = "__subject__"
"""A column named `subject`, which in most files is a school subject or an email's."""
_NOT_TEXT = "probabilities", "confidence", "probability", "at", "resolved_at", *USAGE
_LONGEST = {
    "text": MAX_TEXT,
    "answer": MAX_JSON // 2,
    "truth": MAX_JSON // 2,
    "probabilities": MAX_TEXT,
}


def shaped(sheet: Sheet, layout: Layout, options: ReadOptions) -> InputTable:
    table = InputTable(sheet.name, _columns(sheet, layout, options))
    table.notes += [*sheet.notes, *layout.notes]
    if table.has(SPILL):
        remedy = "quote any cell that holds the separator"
        table.set(cell=pl.col(SPILL))
        table.reject(pl.col("cell").is_not_null(), "cell", f"lies beyond the header; {remedy}")
        table.rows = table.rows.drop(SPILL, "cell")
    _drop_empty_rows(table)
    if "outcome_id" in sheet.columns and table.has("truth"):
        _keep_latest_truths(table)
    _reject_errors(table)
    read_decimal_commas(table, sheet, options)
    read_accepted(table)
    if table.has("correct") and not (
        layout.classes or table.has("probability") or table.has("probabilities")
    ):
        _stand_in_for_answers(table, options)
    _check_names(table, options)
    read_values(table, layout, options)
    if options.schema_id:
        table.set(schema_id=table.column("schema_id").fill_null(options.schema_id))
    _note_doubts(table)
    if options.wide == "answers" and layout.sources and not options.sources:
        _note_strays(table)
    table.is_of_a_tool = sheet.is_of_a_tool
    return table


def _columns(sheet: Sheet, layout: Layout, options: ReadOptions) -> pl.DataFrame:
    def cells_of(role: str, column: str) -> pl.Series:
        if role in _NOT_TEXT or role.startswith(CLASS):
            return cells.filled(
                sheet.rows[column], options.missing, keep_nan=role.startswith(CLASS)
            )
        return cells.text(sheet.rows[column], options.missing)

    def read(roles: dict[str, str]) -> dict[str, pl.Series]:
        return {role: cells_of(role, column) for role, column in roles.items()}

    more = {CLASS + name: column for name, column in layout.classes.items()}
    more |= {SPILL: SPILL} if SPILL in sheet.rows.columns else {}
    if "subject" not in layout.roles | options.columns and (
        subject := find(layout.ignored, "subject")
    ):
        more[MAYBE_SUBJECT] = subject
    rows = sheet.rows.select(LINE, **read(layout.roles | more))
    if not layout.sources:
        return rows
    each = (
        rows.with_columns(**read(own), source=pl.lit(source), __wide__=True)
        for source, own in layout.sources.items()
    )
    return pl.concat(each, how="diagonal_relaxed").sort(LINE, maintain_order=True)


def _drop_empty_rows(table: InputTable) -> None:
    """Drop the rows that state nothing. One with an amount and no case is only a row of units, or a total."""
    names = LINE, "case_id", "source", "__wide__", MAYBE_SUBJECT
    filled = (
        pl.col(name).is_not_null() & (pl.col("case_id").is_not_null() | (name not in USAGE))
        for name in table.rows.columns
        if name not in names
    )
    table.rows = table.rows.filter(pl.any_horizontal(False, *filled))


def _keep_latest_truths(table: InputTable) -> None:
    """Blank all but the last truth of each case and subject, as an export lists corrected truths too."""
    from_the_end = pl.col("truth").is_not_null().cum_sum(reverse=True)
    is_latest = from_the_end.over("case_id", table.column("subject")) == 1
    table.set(truth=pl.when(is_latest).then("truth"))


def _reject_errors(table: InputTable) -> None:
    for role in filter(
        table.has, ("case_id", "source", "source_version", "domain", "text", "answer", "truth")
    ):
        if (
            table.rows[role].str.starts_with("#").any()
            or table.rows[role].str.starts_with("Err:").any()
        ):
            costs = {"answer": ["answer", "correct"], "truth": [role], "text": [role]}.get(role, [])
            is_an_error = pl.col(role).str.contains(cells.SPREADSHEET_ERROR)
            table.reject(is_an_error, role, "is a spreadsheet's error; mend its formula", costs)


def _check_names(table: InputTable, options: ReadOptions) -> None:
    table.reject(pl.col("case_id").is_null(), "case_id", "is blank; every row needs its case's id")
    answers = signal_columns(table)
    if answers and not table.has("source"):
        table.set(source=pl.lit(_source_of(table.name, options)))
    if answers:
        answered = pl.any_horizontal(pl.col(c).is_not_null() for c in answers)
        table.reject(
            answered & pl.col("source").is_null(), "source", "is blank; say who answered", answers
        )
    for name, kind in table.rows.schema.items():
        if kind == pl.String and not name.startswith((CLASS, MAYBE_SUBJECT)):
            most = _LONGEST.get(name, MAX_NAME)
            table.reject(pl.col(name).str.len_chars() > most, name, f"is over {most:,} characters")


def _source_of(file: str, options: ReadOptions) -> str:
    if options.source_pattern is None:
        return options.source or PurePath(file).stem
    if not (found := options.source_pattern.search(file)):
        pattern = shown(options.source_pattern.pattern)
        raise Invalid(f"--source-pattern {pattern} does not match {file}", "source_pattern")
    return found[1 if found.lastindex else 0]


def _stand_in_for_answers(table: InputTable, options: ReadOptions) -> None:
    """Give graded rows that have no answer a stand-in. No two are alike, so they never read as agreement."""
    if not table.has("source"):
        table.set(source=pl.lit(_source_of(table.name, options)))
    has_signal = pl.lit(cells.filled(table.rows["correct"]).is_not_null())
    if not table.has("answer"):
        has_signal |= table.column("confidence").is_not_null()
        table.set(**{UNRECORDED: pl.lit(True)})
    draw = pl.format(", draw {}", table.column("sample")).fill_null("")
    stand_in = pl.format(STAND_IN + "{} on {}{})", pl.col("source").fill_null(""), "case_id", draw)
    table.set(answer=pl.coalesce(table.column("answer"), pl.when(has_signal).then(stand_in)))


def _note_doubts(table: InputTable) -> None:
    for role in ("answer", "truth"):
        if table.has(role):
            odd = table.rows[role].filter(
                table.rows[role].is_in(["NA", "N/A", "nan", "NaN", "NULL", "null"])
            )
            if len(odd):
                table.notes.append(
                    f"{table.name}: {odd[0]} was read as a label in {len(odd):,} cells of {role}; "
                    f"if it means no value, pass --missing {odd[0]}"
                )
    if (
        not table.has("schema_id")
        and table.has("answer")
        and table.rows["answer"].head(100).str.contains(r'^\{\s*["\']').any()
    ):
        table.notes.append(
            f"{table.name}: answers are JSON objects, and are compared as text; name a part with "
            "--map answer=COLUMN.KEY, or their schema with --schema"
        )


def _note_strays(table: InputTable) -> None:
    """Note the columns of a wide table that never match the truth or another column."""
    rows = table.rows.drop_nulls("answer")
    is_shared = (pl.col("answer") == table.column("truth")) | (pl.len().over(LINE, "answer") > 1)
    shared = rows.select("source", shared=is_shared).group_by("source").agg(pl.any("shared"))
    if len(shared) > 1 and len(strays := shared.filter(~pl.col("shared"))["source"].sort()):
        table.notes.append(
            f"{table.name}: {', '.join(strays.head(8))} never match the truth or another column; "
            "if they are not sources, name those that are with --sources"
        )
