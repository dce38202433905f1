"""What a fit left out, and why its probabilities may not hold."""

import polars as pl

from trackrecord.calibration.metrics import maturity, selection
from trackrecord.calibration.model import SchemaFit, UnverifiedFit
from trackrecord.calibration.quantities.fitting import LEAST_CASES
from trackrecord.calibration.risk.certifier import TRAITS
from trackrecord.errors import several
from trackrecord.signals.signal import PLAIN

_MOST_LISTED = 10


def left_out(votes: pl.DataFrame) -> list[str]:
    resolved, notes = votes.filter("resolved").unique("unit"), []
    if len(early := resolved.filter(~pl.col("matured"))):
        notes.append(maturity.left_out(len(early), early["horizon"].max()))
    if count := len(resolved.filter("matured", ~pl.col("known"))):
        remedy = "decide a case before its thumb is recorded, or grade the source that was shown"
        notes.append(
            f"{several(count, 'outcome says', 'outcomes say')} nothing of any answer; {remedy}"
        )
    if count := len(resolved.filter("known", ~pl.col("fully_graded"))):
        notes.append(
            f"{several(count, 'outcome grades only some of its', 'outcomes grade only some of their')} case's answers, "
            "so the chances of answers that were never judged are estimates"
        )
    return notes


def caveat(scores: pl.DataFrame) -> str | None:
    cases = scores.filter("matured").with_columns(labelled=pl.col("resolved") & ~pl.col("surplus"))
    if (trait := selection.selected_overall(cases, TRAITS)) is None:
        return None
    return f"{selection.in_words(trait)}, so the probabilities hold only for cases like the labelled ones"


def unverified(schema_id: str, fit: UnverifiedFit) -> list[str]:
    of = "" if schema_id == PLAIN else f" of {schema_id}"
    basis = f"no outcome{of} can be learnt from, so the weights come from agreement on {fit.cases:,} cases"
    remedy = (
        "no accuracy, probability or bound can be stated until some are labelled; see `labels ask`"
    )
    copies = [f"{a} and {b} are near copies, and share their weight" for a, b in fit.near_copies]
    return [f"{basis} and are unverified: {remedy}", *copies[:_MOST_LISTED]]


def unblended(fit: SchemaFit) -> list[str]:
    return [
        f"fewer than {LEAST_CASES} truths of the {fact} are known, so it is the median of the sources"
        for fact in fit.unblended
    ]
