"""Brings a table of any shape to one row per signal or case, with its cells read and checked."""

from datetime import time
from pathlib import PurePath

import polars as pl

from trackrecord.errors import Invalid, shown
from trackrecord.record import MAX_JSON, MAX_NAME, MAX_TEXT
from trackrecord.signals.signal import MAX_SAMPLE, USAGE
from trackrecord.tables import cells
from trackrecord.tables.answer_cells import read_accepted, read_decimal_commas
from trackrecord.tables.class_columns import CLASS, read_distributions
from trackrecord.tables.input_table import InputTable
from trackrecord.tables.layouts import Layout
from trackrecord.tables.names import find, plain
from trackrecord.tables.options import ReadOptions
from trackrecord.tables.sheet import LINE, SPILL, Sheet

YES_NO = {"1": "yes", "1.0": "yes", "true": "yes", "yes": "yes"}
YES_NO |= {"0": "no", "0.0": "no", "false": "no", "no": "no"}
STAND_IN = "(not recorded: "
UNRECORDED = "__unrecorded__"
"""A column of a table that has grades and no answers. Its answers only stand in for the real ones."""
MAYBE_SUBJECT = "__subject__"
"""A column named `subject`, which in most files is a school subject or an email's."""
_VERDICTS = {said: word == "yes" for said, word in YES_NO.items()}
_VERDICTS |= dict.fromkeys(
    (
        "correct",
        "right",
        "t",
        "✓",
        "pass",
        "passed",
        "up",
        "thumbs up",
        "thumbs_up",
        "👍",
        "+1",
        "y",
    ),
    True,
)
_VERDICTS |= dict.fromkeys(
    (
        "incorrect",
        "wrong",
        "f",
        "✗",
        "fail",
        "failed",
        "down",
        "thumbs down",
        "thumbs_down",
        "👎",
        "-1",
        "n",
    ),
    False,
)
_SIGNAL = "answer", "probability", "probabilities"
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
    _read_times(table, options)
    if table.has("sample"):
        _read_samples(table)
    for role in filter(table.has, USAGE):
        _read_usage(table, role, layout.roles[role])
    for role in ("confidence", "probability"):
        if table.has(role):
            _read_share(table, role, options)
    if table.has("probability"):
        _event(table)
    elif layout.classes or table.has("probabilities"):
        read_distributions(table, options.confidence_scale)
    if options.schema_id:
        table.set(schema_id=table.column("schema_id").fill_null(options.schema_id))
    for role in filter(table.has, ("correct", "success")):
        _read_verdicts(table, role)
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
    """An amount with no case is a row of units, or a total."""
    names = LINE, "case_id", "source", "__wide__", MAYBE_SUBJECT
    filled = (
        pl.col(name).is_not_null() & (pl.col("case_id").is_not_null() | (name not in USAGE))
        for name in table.rows.columns
        if name not in names
    )
    table.rows = table.rows.filter(pl.any_horizontal(False, *filled))


def _keep_latest_truths(table: InputTable) -> None:
    """An export lists corrected truths too."""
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
    answers = _signal_columns(table)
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


def _read_times(table: InputTable, options: ReadOptions) -> None:
    roles = [role for role in ("at", "resolved_at") if table.has(role)]
    read = cells.times([table.rows[role] for role in roles], options, table.name)
    for role, moments in zip(roles, read, strict=True):
        costs = ["truth", "correct", "success"] if role == "resolved_at" else _signal_columns(table)
        unread = pl.col(role).is_not_null() & pl.lit(moments).is_null()
        table.reject(unread, role, "is not a time; write it as 2026-01-31 09:30", costs)
        days = table.rows[role].head(100).cast(pl.String).str.contains(r"^\d{5}([.,]\d+)?$")
        if days.any():
            table.notes.append(
                f"{table.name}: numbers in {role} were read as a spreadsheet's days, such as "
                f"{moments[days.arg_max() or 0]:%Y-%m-%d}; "
                f"if they are durations, pass --map {role}="
            )
        table.set(**{role: moments})
    if table.has("resolved_at"):
        local = pl.col("resolved_at").dt.convert_time_zone(options.timezone.key)
        table.set(is_day=local.dt.time() == time())


def _read_share(table: InputTable, role: str, options: ReadOptions) -> None:
    """A bad confidence costs its signal. It does not matter beside an abstention."""
    shares = cells.shares(table.rows[role], options.confidence_scale)
    shares = shares.set((shares > 1).fill_null(False) & cells.is_share(shares), 1.0)
    share, costs = pl.lit(shares), _signal_columns(table)
    stated = pl.col(role).is_not_null()
    if role == "confidence":
        stated &= pl.any_horizontal(pl.col(name).is_not_null() for name in costs)
    remedy = "for percentages pass --confidence-scale 100"
    over = f"is above {options.confidence_scale:g}" + (
        f"; {remedy}" * (options.confidence_scale == 1)
    )
    if options.confidence_scale == 1 and (shares > 1).sum() * 2 > shares.count():
        # Skipping these would let the few values of 0 and 1 in on the wrong scale.
        table.reject(stated & (share > 1), role, over, costs)
        if len(found := table.problems.filter(field=role)):
            raise Invalid(found["reason"][0], role)
    largest: float = shares.to_frame().max().item() or 0
    if (
        0
        < largest * options.confidence_scale
        <= 1 + cells.OVER_BY_ROUNDING
        < options.confidence_scale
    ):
        fault = f"no {role} in {table.name} is above 1; import it without --confidence-scale"
        raise Invalid(fault, "confidence_scale")
    table.reject(
        stated & ~share.is_finite().fill_null(False),
        role,
        "is not a number; write 0.85 or 85%, or leave it blank",
        costs,
    )
    table.reject(stated & (share > 1), role, over, costs)
    table.reject(stated & (share < 0), role, "is below 0; leave it blank if it is missing", costs)
    table.set(**{role: pl.when(share.is_between(0, 1)).then(share)})


def _event(table: InputTable) -> None:
    """A probability under one half is the answer "no", at its complement."""
    p = pl.col("probability")
    table.set(
        answer=pl.when(p >= 0.5).then(pl.lit("yes")).when(p < 0.5).then(pl.lit("no")),
        confidence=pl.when(p >= 0.5).then(p).otherwise((1 - p).round(15)),
    )
    if table.has("truth"):
        table.set(truth=cells.filled(table.rows["truth"]))
        said = pl.col("truth").str.to_lowercase().replace_strict(YES_NO, default=None)
        unread = pl.col("truth").is_not_null() & said.is_null()
        table.reject(
            unread, "truth", "does not say whether the event happened; write 1 or 0", ["truth"]
        )
        table.set(truth=said)


def _read_samples(table: InputTable) -> None:
    number = pl.col("sample").str.strip_suffix(".0").cast(pl.Int64, strict=False)
    is_bad = pl.col("sample").is_not_null() & ~number.is_between(0, MAX_SAMPLE).fill_null(False)
    table.reject(
        is_bad, "sample", "is not the number of a draw; write 1, 2, 3", _signal_columns(table)
    )
    table.set(sample=pl.when(number.is_between(0, MAX_SAMPLE)).then(number))


def _read_usage(table: InputTable, role: str, column: str) -> None:
    amounts = cells.amounts(table.rows[role], role)
    is_unread = pl.col(role).is_not_null() & pl.lit(amounts).is_null()
    table.reject(is_unread, role, "is not an amount of 0 or more", [role])
    in_milliseconds = role == "latency" and plain(column).endswith(("ms", "millis", "milliseconds"))
    table.set(**{role: amounts / 1000 if in_milliseconds else amounts})


def _signal_columns(table: InputTable) -> list[str]:
    return [name for name in table.rows.columns if name in _SIGNAL or name.startswith(CLASS)]


def _stand_in_for_answers(table: InputTable, options: ReadOptions) -> None:
    """For graded rows that have none. No two are alike, so they never read as agreement."""
    if not table.has("source"):
        table.set(source=pl.lit(_source_of(table.name, options)))
    has_signal = pl.lit(cells.filled(table.rows["correct"]).is_not_null())
    if not table.has("answer"):
        has_signal |= table.column("confidence").is_not_null()
        table.set(**{UNRECORDED: pl.lit(True)})
    draw = pl.format(", draw {}", table.column("sample")).fill_null("")
    stand_in = pl.format(STAND_IN + "{} on {}{})", pl.col("source").fill_null(""), "case_id", draw)
    table.set(answer=pl.coalesce(table.column("answer"), pl.when(has_signal).then(stand_in)))


def _read_verdicts(table: InputTable, role: str) -> None:
    table.set(**{role: cells.filled(table.rows[role])})
    said = (
        pl.col(role)
        .str.to_lowercase()
        .replace_strict(_VERDICTS, default=None, return_dtype=pl.Boolean)
    )
    table.reject(
        pl.col(role).is_not_null() & said.is_null(),
        role,
        "is neither true nor false; write 1 or 0"
        + ", or if the column holds the right answer, --map it to truth" * (role == "correct"),
        [role],
    )
    table.set(**{role: said})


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
    """Of a wide table, the columns that never say what the truth or another column says."""
    rows = table.rows.drop_nulls("answer")
    is_shared = (pl.col("answer") == table.column("truth")) | (pl.len().over(LINE, "answer") > 1)
    shared = rows.select("source", shared=is_shared).group_by("source").agg(pl.any("shared"))
    if len(shared) > 1 and len(strays := shared.filter(~pl.col("shared"))["source"].sort()):
        table.notes.append(
            f"{table.name}: {', '.join(strays.head(8))} never match the truth or another column; "
            "if they are not sources, name those that are with --sources"
        )
