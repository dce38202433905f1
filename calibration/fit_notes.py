"""What a fit left out, and why its probabilities may not hold."""

import polars as pl

from trackrecord.calibration import maturity, selection
from trackrecord.calibration.certifying import TRAITS


def left_out(votes: pl.DataFrame) -> list[str]:
    resolved, notes = votes.filter("resolved").unique("unit"), []
    if len(early := resolved.filter(~pl.col("matured"))):
        notes.append(maturity.left_out(len(early), early["horizon"].max()))
    if count := len(resolved.filter("matured", ~pl.col("known"))):
        remedy = "decide a case before its thumb is recorded, or grade the source that was shown"
        notes.append(f"{count:,} outcomes say nothing of any answer; {remedy}")
    if count := len(resolved.filter("known", ~pl.col("fully_graded"))):
        notes.append(
            f"{count:,} outcomes grade only some of their case's answers, "
            "so the chances of answers that were never judged are estimates"
        )
    return notes


def caveat(scores: pl.DataFrame) -> str | None:
    cases = scores.filter("matured").with_columns(labelled="resolved")
    if (trait := selection.selected_overall(cases, TRAITS)) is None:
        return None
    return f"{selection.in_words(trait)}, so the probabilities hold only for cases like the labelled ones"
