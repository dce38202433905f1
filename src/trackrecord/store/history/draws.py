"""Which row of history speaks for a source's several draws. It is the columnar twin of `signals.draws`."""

import logging
from functools import cache

import polars as pl

from trackrecord.outcomes.grading import Comparisons
from trackrecord.tasks.free_text import FreeText
from trackrecord.tasks.labels import Labels
from trackrecord.tasks.quantities import Quantities

logger = logging.getLogger("trackrecord")

_VOICE = "position", "subject", "source"
_RUN = *_VOICE, "source_version", "signal_schema_id"
_FLAGS = {
    "speaks": _VOICE,
    "trains": _VOICE,
    "counted": _VOICE,
    "counted_by_version": (*_VOICE, "source_version"),
}
"""Each marks one row among those that share these columns."""


def with_one_voice(history: pl.DataFrame, comparisons: Comparisons) -> pl.DataFrame:
    """Move the flags that mark the last row of each sample to the one row that speaks for its source.

    That row gets the number of `draws`, and their agreement as `drawn_confidence`, or in
    `trained_confidence` that of the draws before the outcome.
    """
    history = history.with_columns(
        speaks=~pl.col("superseded"),
        **dict.fromkeys(("draws", "trained_draws"), pl.lit(None, pl.Int64)),
        **dict.fromkeys(("drawn_confidence", "trained_confidence"), pl.lit(None, pl.Float64)),
        in_scored_run=False,
    )
    if history["sample"].is_null().all():
        return history
    has_draws = pl.col("sample").is_not_null().any().over(_VOICE)
    undated_in = pl.when(pl.col("at").is_null()).then("version")
    rows = history.filter(has_draws).sort("at", undated_in, "signal_id")
    runs = {flag: _last_runs(rows.filter(flag), among) for flag, among in _FLAGS.items()}
    voices = {flag: _voices(run, comparisons) for flag, run in runs.items()}

    def of(flag: str, column: str) -> pl.Expr:
        return pl.col("row").replace_strict(voices[flag]["row"], voices[flag][column], default=None)

    rows = rows.with_columns(
        **{flag: pl.col("row").is_in(own["row"].implode()) for flag, own in voices.items()},
        superseded=~pl.col("row").is_in(runs["speaks"]["row"].implode()),
        in_scored_run=pl.col("row").is_in(runs["counted_by_version"]["row"].implode()),
        draws=of("counted_by_version", "draws"),
        drawn_confidence=of("counted_by_version", "agreement"),
        trained_draws=of("trains", "draws"),
        trained_confidence=of("trains", "agreement"),
    )
    return pl.concat([history.filter(~has_draws), rows], how="vertical_relaxed")


def share_right() -> pl.Expr:
    """Return the share of right answers among the graded draws that a row speaks for."""
    share = pl.col("graded").filter("in_scored_run").mean().over(_RUN)
    return pl.when(pl.col("draws") > 1).then(share)


def _last_runs(rows: pl.DataFrame, among: tuple[str, ...]) -> pl.DataFrame:
    run = pl.struct("source_version", "signal_schema_id", pl.col("sample").is_null())
    return rows.filter(run.eq_missing(run.last().over(among)))


def _voices(runs: pl.DataFrame, comparisons: Comparisons) -> pl.DataFrame:
    @cache
    def pooled(
        schema_id: str, question: str | None, tolerance: str | None, draws: tuple[str, ...]
    ) -> tuple[int, float | None]:
        task = Labels() if question is None else FreeText(question=question)
        task = Quantities() if tolerance else task
        try:
            return task.pool(draws, comparisons(schema_id)) if len(draws) > 1 else (0, None)
        except Exception as error:
            logger.warning("draws of %s are not pooled: its resolver raised %r", schema_id, error)
            return 0, None

    of_its_case = "schema_id", "question", "tolerance"
    groups = runs.sort("sample").group_by(_RUN).agg("row", "facts", pl.first(*of_its_case))
    found = []
    for rows, draws, *case in groups.select("row", "facts", *of_its_case).iter_rows():
        place, agreement = pooled(*case, tuple(draws))
        found.append((rows[place], len(rows), agreement))
    return pl.DataFrame(
        found, {"row": pl.Int64, "draws": pl.Int64, "agreement": pl.Float64}, orient="row"
    )
