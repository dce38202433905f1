"""Reads the table of a Ragas evaluation, `result.to_pandas()`, as it was saved."""

from dataclasses import replace

import polars as pl

from trackrecord.io.columns import cells
from trackrecord.io.columns.names import NAMES, is_unnamed, plain
from trackrecord.io.columns.score_cells import gathered
from trackrecord.io.formats.file import File
from trackrecord.io.sheet import Sheet
from trackrecord.signals.fingerprints import fingerprints

NAME = "results of Ragas"
_NOW = {"user_input": "text", "response": "answer", "reference": "truth"}
_BEFORE_0_2 = {"question": "text", "answer": "answer", "ground_truth": "truth"}
_METRICS = (
    *("faithfulness", "answer_", "context_", "llm_context_", "non_llm_", "factual_correctness"),
    *("semantic_similarity", "noise_sensitivity", "nv_", "bleu_score", "rouge_score"),
)
_CARRIED = "source", "source_version", "domain"
"""The roles of the columns that a user may have added."""


def wrote(file: File) -> bool:
    """Its own columns must be there, and no id: a table that has one is read by its columns' names."""
    columns = set(file.table.columns)
    has_a_metric = any(name.startswith(_METRICS) for name in columns)
    has_an_id = "case_id" in file.options.columns or any(
        plain(own) in NAMES["case_id"] for own in columns
    )
    if {"user_input", "response"} <= columns:
        return has_a_metric or not has_an_id
    return {"question", "answer", "contexts"} <= columns and has_a_metric


def read(file: File) -> Sheet:
    """A case is its question, and the source is the file. Each column of numbers is a score."""
    sheet, options = file.table, file.options
    names = {
        name: role
        for name, role in (_NOW if "response" in sheet.columns else _BEFORE_0_2).items()
        if name in sheet.columns
    }
    for role in _CARRIED:
        names |= dict.fromkeys(
            [own for own in sheet.columns if plain(own) in NAMES[role]][:1], role
        )
    rest = (
        own
        for own in sheet.columns
        if own not in names and not (is_unnamed(own) or plain(own) in NAMES["case_id"])
    )
    scores = {
        own: _without_failures(sheet.rows[own]) for own in rest if _holds_numbers(sheet.rows[own])
    }
    sheet = gathered(sheet, scores, options) if scores else sheet
    rows = sheet.rows.with_columns(
        cells.text(sheet.rows[own]).alias(role) for own, role in names.items()
    )
    voice = ["text", *(role for role in _CARRIED[:2] if role in rows.columns)]
    is_repeated = pl.len().over(voice) > 1
    rows = rows.with_columns(
        case_id=pl.when(pl.col("text").is_not_null()).then(
            fingerprints(pl.col("text")).str.head(16)
        ),
        sample=pl.when(is_repeated).then(pl.int_range(1, pl.len() + 1).over(voice).cast(pl.String)),
    )
    empty = [name for name, column in scores.items() if not column.count()]
    notes = (f"{file.name}: Ragas gave no answer a score for {', '.join(empty)}",) * bool(empty)
    return replace(sheet, rows=rows, description=NAME, notes=(*sheet.notes, *notes))


def _without_failures(column: pl.Series) -> pl.Series:
    """Ragas writes NaN where a metric failed."""
    return cells.filled(column)


def _holds_numbers(column: pl.Series) -> bool:
    filled = cells.filled(cells.text(column)).drop_nulls()
    return column.name.startswith(_METRICS) or bool(
        len(filled) and cells.shares(filled, 1).count() == len(filled)
    )
