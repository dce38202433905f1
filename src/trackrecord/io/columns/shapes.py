"""Brings a table of any shape to one row per signal or case, with its cells read and checked."""

from pathlib import PurePath

import polars as pl

from trackrecord.errors import Invalid, shown
from trackrecord.io.ambiguity import Ambiguous, flag
from trackrecord.io.columns import cells
from trackrecord.io.columns.answer_cells import read_accepted, read_decimal_commas
from trackrecord.io.columns.class_columns import CLASS
from trackrecord.io.columns.layouts import Layout
from trackrecord.io.columns.names import find, is_unnamed, plain
from trackrecord.io.columns.value_cells import read_values, signal_columns
from trackrecord.io.input_table import InputTable
from trackrecord.io.options import ReadOptions
from trackrecord.io.sheet import DIGEST, HIDDEN, LINE, OF_AN_EXPORT, ORIGIN, SCORES, SPILL, Sheet
from trackrecord.record import MAX_JSON, MAX_NAME, MAX_TEXT
from trackrecord.signals.fingerprints import fingerprints
from trackrecord.signals.signal import STAND_IN, USAGE

UNRECORDED = "__unrecorded__"
"""A column of a table that has grades and no answers. Its answers only stand in for the real ones."""
MAYBE_SUBJECT = "__subject__"
"""A column named `subject`, which in most files is a school subject or an email's."""
NAN_IN = "__nan_in_"
"""Starts the name of a column that marks the NaNs of a role's floats. Among labels they are empty cells."""
_NOT_TEXT = "probabilities", "quantiles", "confidence", "probability", "at", "resolved_at", *USAGE
_ID_START, _ENOUGH_ROWS = 60, 10
_LONGEST = {
    "text": MAX_TEXT,
    "answer": MAX_JSON // 2,
    "truth": MAX_JSON // 2,
    "probabilities": MAX_TEXT,
    "quantiles": MAX_TEXT,
    "plan_route": MAX_TEXT,
}


def shaped(sheet: Sheet, layout: Layout, options: ReadOptions) -> InputTable:
    table = InputTable(sheet.name, _columns(sheet, layout, options))
    table.notes += sheet.notes
    table.add_faults(sheet.faults)
    if table.has(SPILL):
        remedy = "quote any cell that holds the separator"
        table.set(cell=pl.col(SPILL))
        table.reject(pl.col("cell").is_not_null(), "cell", f"lies beyond the header; {remedy}")
        table.rows = table.rows.drop(SPILL, "cell")
    _drop_empty_rows(table)
    if not sheet.is_of_a_tool:
        _reject_errors(table)
    read_decimal_commas(table, sheet, options)
    read_accepted(table)
    is_of_a_source = (
        table.has("source") or table.has("answer") or bool(options.source or options.source_pattern)
    )
    table.scores_answers = table.has(SCORES) and is_of_a_source and not layout.sources
    if (table.has("correct") or table.scores_answers) and not (
        layout.classes or any(map(table.has, ("probability", "probabilities", "quantiles")))
    ):
        _stand_in_for_answers(table, options)
    if options.task and not table.has(DIGEST):  # An evaluation's log has named its cases already.
        table.set(case_id=pl.format("{}/{}", pl.lit(options.task), "case_id"))
    _check_names(table, options)
    read_values(table, layout, options)
    if options.schema_id:
        table.set(schema_id=table.column("schema_id").fill_null(options.schema_id))
    if options.wide == "answers" and layout.sources and not options.sources:
        _check_wide_sources(table)
    table.is_of_a_tool = sheet.is_of_a_tool
    table.is_numbered = "case_id" not in options.columns and _is_an_index(
        layout.roles["case_id"], sheet
    )
    table.marks_gaps_with = {
        word
        for role in layout.roles.keys() & set(_NOT_TEXT)
        for word in _gaps_in(sheet.rows[layout.roles[role]])
    }
    return table


def _columns(sheet: Sheet, layout: Layout, options: ReadOptions) -> pl.DataFrame:
    def cells_of(role: str, column: str) -> pl.Series:
        if role in _NOT_TEXT or role.startswith(CLASS):
            return cells.filled(
                sheet.rows[column], options.missing, keep_nan=role.startswith(CLASS)
            )
        return cells.text(sheet.rows[column], options.missing)

    def read(roles: dict[str, str]) -> dict[str, pl.Series]:
        found = {role: cells_of(role, column) for role, column in roles.items()}
        for role in roles.keys() & {"answer", "truth"}:
            own = sheet.rows[roles[role]]
            if (
                own.dtype.is_float()
                and own.is_nan().any()
                and "nan" not in map(str.lower, options.missing)
            ):
                found[NAN_IN + role] = own.is_nan().replace_strict({True: "NaN"}, default=None)
        return found

    more = {CLASS + name: column for name, column in layout.classes.items()}
    more |= {name: name for name in HIDDEN if name != LINE and name in sheet.rows.columns}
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


def _is_an_index(column: str, sheet: Sheet) -> bool:
    """Whether a column only counts the rows, as the index of a frame does."""
    if not (is_unnamed(column) or plain(column) == "index"):
        return False
    numbers = cells.text(sheet.rows[column]).drop_nulls().cast(pl.Int64, strict=False)
    return (
        len(numbers) > 2
        and numbers[0] in (0, 1)
        and (numbers.diff() == 1).sum() == len(numbers) - 1
    )


def _gaps_in(column: pl.Series) -> list[str]:
    return (
        column.filter(column.is_in(cells.GAPS)).unique().to_list()
        if column.dtype == pl.String
        else []
    )


def _drop_empty_rows(table: InputTable) -> None:
    """Drop the rows that state nothing. One with an amount and no case is only a row of units, or a total."""
    names = LINE, "case_id", "source", "__wide__", MAYBE_SUBJECT, *ORIGIN, *OF_AN_EXPORT
    filled = (
        pl.col(name).is_not_null() & (pl.col("case_id").is_not_null() | (name not in USAGE))
        for name in table.rows.columns
        if name not in names
    )
    table.rows = table.rows.filter(pl.any_horizontal(False, *filled))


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
            never = (
                "is a formula that was never calculated; open the file in a spreadsheet and save it"
            )
            table.reject(pl.col(role) == cells.UNCALCULATED, role, never, costs)
            table.reject(is_an_error, role, "is a spreadsheet's error; mend its formula", costs)


def _check_names(table: InputTable, options: ReadOptions) -> None:
    table.reject(pl.col("case_id").is_null(), "case_id", "is blank; every row needs its case's id")
    if (table.rows["case_id"].str.len_bytes() > MAX_NAME).any():
        case_id = pl.col("case_id")  # A whole question, which its start and its hash can name.
        short = pl.format("{}#{}", case_id.str.head(_ID_START), fingerprints(case_id))
        table.set(
            case_id=pl.when(case_id.str.len_chars() > MAX_NAME).then(short).otherwise(case_id)
        )
    answers = signal_columns(table)
    if answers and not table.has("source"):
        table.set(source=pl.lit(_source_of(table.name, options)))
    if answers:
        answered = pl.any_horizontal(pl.col(c).is_not_null() for c in answers)
        table.reject(
            answered & pl.col("source").is_null(), "source", "is blank; say who answered", answers
        )
    for name, kind in table.rows.schema.items():
        if kind == pl.String and name not in HIDDEN and not name.startswith((CLASS, MAYBE_SUBJECT)):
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
    """Give graded or scored rows that have no answer a stand-in. No two are alike, so they never read as agreement."""
    if not table.has("source"):
        table.set(source=pl.lit(_source_of(table.name, options)))
    has_signal = (
        table.column(SCORES).is_not_null() & pl.col("source").is_not_null() & table.scores_answers
    )
    if table.has("correct"):
        has_signal |= pl.lit(cells.filled(table.rows["correct"]).is_not_null())
    if not table.has("answer"):
        has_signal |= table.column("confidence").is_not_null()
        table.set(**{UNRECORDED: pl.lit(True)})
    draw = pl.format(", draw {}", table.column("sample")).fill_null("")
    stand_in = pl.format(STAND_IN + "{} on {}{})", pl.col("source").fill_null(""), "case_id", draw)
    table.set(answer=pl.coalesce(table.column("answer"), pl.when(has_signal).then(stand_in)))


def _check_wide_sources(table: InputTable) -> None:
    """Refuse a wide table in which some columns never match the truth or another column, as one of notes does."""
    rows = table.rows.drop_nulls("answer")
    is_shared = (pl.col("answer") == table.column("truth")) | (pl.len().over(LINE, "answer") > 1)
    shared = (
        rows.select("source", shared=is_shared)
        .group_by("source", maintain_order=True)
        .agg(pl.any("shared"))
    )
    likely, strays = (shared.filter(shared=own)["source"] for own in (True, False))
    if len(likely) and len(strays) and rows[LINE].n_unique() >= _ENOUGH_ROWS:
        raise Ambiguous(
            f"{', '.join(strays.head(8))} in {table.name} never match the truth or another column",
            "sources",
            {
                flag("sources", ",".join(likely)): "if they are no sources",
                flag("sources", ",".join(shared["source"])): "if they are",
            },
        )
