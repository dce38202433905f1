"""The file that labellers fill in, and its way back into the store."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import polars as pl

from trackrecord.errors import several
from trackrecord.io.columns.cells import NO_VALUE
from trackrecord.io.columns.names import ASKED_AS
from trackrecord.io.exporting import write_table
from trackrecord.io.input_table import InputTable
from trackrecord.io.sheet import LINE
from trackrecord.signals.fingerprints import fingerprints
from trackrecord.store.records.decisions import sent_to_people
from trackrecord.store.records.labels import asked_in
from trackrecord.store.records.signals import stored_signals
from trackrecord.store.writing.transaction import Transaction

SHOWN = {"subject", "domain", "text", "answers", "answer"}
"""The columns that are there for the labeller, and are not read back."""
_NO_LABEL = *NO_VALUE, "?", "??", "skip", "unsure", "unknown", "not sure", "can't tell"
"""These skip a case, unless a source gives them as an answer."""
_FEW_ANSWERS = 12
_LONGEST_CELL = 32_000
"""Excel spills a longer one into the rows below."""


def asked_as() -> pl.Expr:
    """Return the name of each request for a label. Unlike a case's id, no spreadsheet reads it as a number or date."""
    queued = "review_" + fingerprints(pl.col("case_id"), pl.col("subject")).str.head(12)
    return pl.coalesce(pl.format("ask_{}_{}", "draw", "turn"), queued).alias(ASKED_AS)


def write_labels(cases: pl.DataFrame, path: Path, sentences: pl.DataFrame) -> None:
    """Write the cases to a file, without `chance` and `why`, which would tell how unsure the models were.

    A case that has `sentences` gets a row for each, with a column `correct` for its grade.
    """
    if len(sentences):
        unit = [name for name in ("case_id", "subject") if name in cases.columns]
        sentences = sentences.select(*unit, "source", "answer")
        cases = cases.join(sentences, unit, "left", nulls_equal=True, maintain_order="left_right")
        cases = cases.drop("answers", strict=False).with_columns(correct=pl.lit(None, pl.String))
    cases = cases.drop("chance", "why", *["domain"] * cases["domain"].is_null().all())
    if path.suffix.lower() == ".csv":
        text = pl.selectors.string()
        is_long = text.str.len_chars() > _LONGEST_CELL
        cases = cases.with_columns(
            pl.when(is_long).then(text.str.head(_LONGEST_CELL) + "…").otherwise(text)
        )
    write_table(cases.with_columns(truth=pl.lit(None, pl.String)).lazy(), path, for_excel=True)


def check_labels(txn: Transaction, table: InputTable) -> None:
    """Check each row against the case that was asked for under its name. A bad row costs only itself."""
    drawn, queued = asked_in(txn), sent_to_people(txn)
    asked = pl.concat([drawn, queued], how="diagonal").with_columns(asked_as())
    is_named = pl.col(ASKED_AS).is_in(table.rows[ASKED_AS].implode()) | pl.col("case_id").is_in(
        table.rows["case_id"].implode()
    )
    asked = asked.filter(pl.col("draw").is_not_null() | is_named).select(
        ASKED_AS, asked_for="case_id", asked_about="subject"
    )
    signals = stored_signals(txn, asked["asked_for"].unique())
    answers = signals["facts"].unique().str.json_path_match("$.answer").drop_nulls().unique()
    skips = sorted(set(_NO_LABEL) - set(answers.str.to_lowercase()))
    filled = ~pl.col("truth").str.to_lowercase().is_in(skips).fill_null(True)
    table.set(truth=pl.when(filled).then("truth"))
    filled |= table.column("correct", pl.Boolean).is_not_null()
    if blank := len(table.rows.filter(~filled)):
        table.notes.append(
            f"{table.name}: the column truth has no label in {blank:,} of its rows; fill them in and import it again"
        )
    units = asked.unique(["asked_for", "asked_about"], keep="first")
    sole = dict(units.unique("asked_for", keep="none").select("asked_for", ASKED_AS).rows())
    by_id = pl.col("case_id").replace_strict(sole, default=None, return_dtype=pl.String)
    table.set(**{ASKED_AS: pl.coalesce(ASKED_AS, by_id)})
    table.rows = table.rows.filter(filled).join(asked, ASKED_AS, "left", maintain_order="left")
    _restore_ids(table)
    unknown = "is of no case that was asked for; it may have been erased, or be of another store"
    table.reject(pl.col("asked_for").is_null(), "case_id", unknown)
    changed = pl.format(
        "was changed, as the row was asked for case {}; put that id back", "asked_for"
    )
    table.reject(pl.col("case_id") != pl.col("asked_for"), "case_id", changed)
    table.rows = table.rows.with_columns(subject="asked_about").drop("asked_for", "asked_about")
    _respell(table, answers)
    if len(
        again := table.rows.filter(
            ~pl.struct(ASKED_AS, "truth", table.column("source")).is_first_distinct()
        )
    ):
        table.notes.append(
            f"{table.name}: {_rows(again)} a duplicate of an earlier label, which counts once"
        )


def _restore_ids(table: InputTable) -> None:
    differing = table.rows.filter(pl.col("case_id") != pl.col("asked_for"))
    pairs = differing.select(LINE, "case_id", "asked_for").rows()
    lines = [line for line, found, asked in pairs if _is_respelt(found, asked)]
    is_restored = pl.col(LINE).is_in(lines)
    if len(
        damaged := differing.filter(is_restored, pl.col("case_id") != "'" + pl.col("asked_for"))
    ):
        found, asked = damaged.select("case_id", "asked_for").row(0)
        table.notes.append(
            f"{table.name}: {len(damaged):,} ids were changed as a spreadsheet does, such as {asked} to {found}, "
            f"and were restored from {ASKED_AS}"
        )
    table.set(case_id=pl.when(is_restored).then("asked_for").otherwise("case_id"))


def _is_respelt(found: str, asked: str) -> bool:
    """Whether a spreadsheet would turn the id `asked` into `found`: 007 becomes 7, and long numbers are rounded."""
    if found.removeprefix("'").casefold() == asked.strip().casefold():
        return True
    with suppress(ValueError):
        is_rounded = re.search("[eE]", found) or len(asked) > 15
        tolerance = 0.005 * abs(float(asked)) if is_rounded else 0
        return abs(float(found.replace(",", ".")) - float(asked)) <= tolerance
    return False


def _respell(table: InputTable, answers: pl.Series) -> None:
    """Respell labels as the sources do, since Refund typed for refund would mark every source wrong."""
    folded = pl.select(_folded(pl.lit(answers))).to_series()
    spellings = dict(
        zip(*(part.filter(folded.is_unique()) for part in (folded, answers)), strict=True)
    )
    truth = pl.col("truth")
    known = _folded(truth).replace_strict(spellings, default=truth)
    if len(respelt := table.rows.filter(known != truth)):
        example = f"{respelt['truth'][0]} as {respelt.select(known).item(0, 0)}"
        table.notes.append(
            f"{table.name}: {several(len(respelt), 'label was', 'labels were')} read in the "
            f"sources' spelling, such as {example}"
        )
    table.set(truth=known)
    whole = truth.str.replace(r"^(-?\d+)\.0+$", "$1")  # As a spreadsheet writes a whole number.
    strange = table.rows.filter(~truth.is_in(answers.implode()), ~whole.is_in(answers.implode()))
    if len(strange) and 0 < len(answers) <= max(_FEW_ANSWERS, len(table.rows) / 4):
        examples = ", ".join(strange["truth"].unique(maintain_order=True).head(3).str.head(40))
        table.notes.append(
            f"{table.name}: {_rows(strange)} a label that no source gave, such as {examples}; "
            "if that is a slip, correct it and import the file again"
        )


def _folded(text: pl.Expr) -> pl.Expr:
    return text.str.normalize("NFKC").str.to_lowercase().str.strip_suffix(".")


def _rows(rows: pl.DataFrame) -> str:
    lines: Sequence[int] = rows[LINE].to_list()
    if len(lines) == 1:
        return f"row {lines[0]} has"
    return f"rows {', '.join(map(str, lines[:5]))}{' and more' * (len(lines) > 5)} have"
