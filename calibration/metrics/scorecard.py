"""Each source's accuracy, and what its raw confidence is worth."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from trackrecord.calibration.metrics import errors, maturity, ppi, scores, selection, tallies
from trackrecord.calibration.metrics.intervals import widened, wilson
from trackrecord.calibration.metrics.tallies import IS_BY_SCORE, Parts
from trackrecord.calibration.quantities.columns import CAN_BE_RIGHT
from trackrecord.errors import several
from trackrecord.signals.signal import USAGE

_OF_TRAITS = (
    "answer",
    "agreement",
    "reviewer",
    "from_review",
    "source_version",
    "confidence",
    "domain",
)
COLUMNS = tuple(dict.fromkeys([*tallies.COLUMNS, *_OF_TRAITS]))
"""What it reads of the table of grades, beside the grades and their maturity."""
TRAITS = {
    "the agreement of other sources": selection.band("agreement"),
    "the confidence": selection.band("confidence"),
    "the answer": pl.col("answer"),
    "their domain": pl.col("domain"),
    "the source's version": pl.col("source_version"),
    "having been reviewed": pl.col("reviewer").is_not_null(),
}
_ONLY_ERRORS = 10
"""So many grades that are all wrong, where most signals have none, are taken for reports of errors."""
_NEARLY_ALL = 0.9
_FEW_UNMATCHED = 0.01
"""With a greater share of sentences that their truth cannot grade, an accuracy is only an interval."""
_COUNTS = "n", "pending", "ungradable", "late", "early"
_ACCURACY = "accuracy", "accuracy_low", "accuracy_high"
_WEIGHTS = "weights_right", "weights_wrong", "weights_skipped"
_SCORES: dict[str, Any] = {
    **dict.fromkeys(("mean_confidence", "brier", "mcb", "dsc", "unc", "log_loss"), pl.Float64),
    **dict.fromkeys(("ece", "smooth_ece", "auroc", "aurc"), pl.Float64),
    "verdict": pl.String,
    "claims": pl.UInt32,
    "claims_accuracy": pl.Float64,
}


def scorecard(
    grades: pl.DataFrame | Parts,
    bins: int = scores.ECE_BINS,
    by_version: bool = False,
    coverage: float = 0.9,
) -> pl.DataFrame:
    """One row per source, the most accurate first. Undefined scores are null; `note` says why.

    The intervals of quantities are judged at this `coverage`.
    """
    by = ["source", *["source_version"] * by_version]
    parts: Parts = (lambda _: [grades]) if isinstance(grades, pl.DataFrame) else grades
    card = tallies.tallies(parts, by, coverage)
    scored = [
        _scores(*own, bins) for own in zip(card["when_right"], card["when_wrong"], strict=True)
    ]
    card = card.hstack(pl.DataFrame(scored, _SCORES)).drop("when_right", "when_wrong")
    labelling = parts(["source", "tolerance", *_OF_TRAITS])
    card = card.join(_selected(labelling, by, TRAITS, card), by, "left", nulls_equal=True)
    card = _with_errors(_allowing_for_unmatched(_by_chance(_with_accuracy(card))))
    card = card.with_columns(
        pl.col("cost", "tokens").list.sort().list.mean(),
        pl.col("latency").list.median(),
        costed=pl.col("cost").list.len(),
    )
    notes = pl.Series("note", map(_note, card.iter_rows(named=True)), pl.String)
    card = card.select(*by, *_COUNTS, *_ACCURACY, *_SCORES, *errors.FIGURES, notes, *USAGE)
    return card.sort(-pl.col("accuracy"), "wis", "mae", *by, nulls_last=True)


def _with_accuracy(card: pl.DataFrame) -> pl.DataFrame:
    """Add the accuracy, in which a source that draws several answers counts by the share that is right."""
    n, is_selected = pl.col("n"), pl.col("selected_by").is_not_null()
    by_draws = pl.col("draws_right").list.sort().list.sum() - pl.col("right_by_most_draws")
    accuracy = pl.when(n > 0).then((pl.col("right") + by_draws) / n)
    low, high = wilson(accuracy, n)
    card = card.with_columns(
        accuracy=accuracy, accuracy_low=low, accuracy_high=high, commonest=pl.col("right") / n
    )
    return card.drop("draws_right").with_columns(
        *widened("accuracy", n, pl.col("unlabelled"), is_selected),
        verdict=pl.when(~is_selected).then("verdict"),
    )


def _with_errors(card: pl.DataFrame) -> pl.DataFrame:
    """A quantity with no tolerance has no grade, and counts in `n` by its error."""
    by_error = pl.when(pl.col("n") == 0, pl.col("with_an_error") > 0)
    return card.with_columns(
        n=by_error.then("measured").otherwise("n"),
        early=by_error.then("too_early").otherwise("early"),
        has_gaps=pl.col("measured").is_between(1, _NEARLY_ALL * pl.max("measured")),
    )


def caveats(grades: pl.DataFrame) -> tuple[str, ...]:
    """Return the caveats that apply to every figure made from these grades."""
    found = []
    if len(traits := selected(grades, ["source"])["selected_by"]):
        found.append(
            f"{selection.in_words(traits.mode().sort()[0])}, so these figures hold only for cases like them"
        )
    if count := grades.filter("surplus")["position"].n_unique():
        found.append(
            f"{several(count, 'label was', 'labels were')} asked for because the case was unsure, and would bias these "
            "figures; such labels count only in estimates, the scorecard's accuracy, fits and the bound"
        )
    if count := int(grades.unique("source")["routed"].sum()):
        found.append(_routed(count))
    return (*found, *unmatched(grades), *by_scores(grades), *waiting(grades), *drawn(grades))


def _routed(count: int) -> str:
    answers = several(count, "answer is", "answers are")
    return f"{answers} left out, as a plan asked the source only where others were unsure"


def unmatched(grades: pl.DataFrame) -> Iterator[str]:
    if count := int(grades["unmatched"].sum()):
        yield f"{_unmatched(count)}; they count as not right here, so accuracies are lower bounds"


def by_scores(grades: pl.DataFrame) -> Iterator[str]:
    if count := grades.select((IS_BY_SCORE & pl.col("graded").is_not_null()).sum()).item():
        yield _by_scores(count)


def _by_scores(count: int) -> str:
    grades = several(count, "grade comes", "grades come")
    return f"{grades} from a score, by right_if; `estimate` corrects for that by people's grades"


def drawn(grades: pl.DataFrame) -> Iterator[str]:
    if len(sources := grades.filter(pl.col("draws") > 1)["source"].unique().sort()):
        yield f"the draws of {', '.join(sources.head(3))} count by their commonest answer, and not by their mean"


def waiting(grades: pl.DataFrame) -> Iterator[str]:
    if len(early := grades.filter("early")):
        yield maturity.left_out(early["position"].n_unique(), early["horizon"].max())


def selected(
    grades: pl.DataFrame, by: Sequence[str], traits: selection.Traits = TRAITS
) -> pl.DataFrame:
    """The groups whose graded signals are unlike their other matured ones."""
    graded = pl.col("graded")
    counts = grades.group_by(by).agg(
        n=graded.count(),
        right=graded.sum(),
        unlabelled=(pl.col("matured") & CAN_BE_RIGHT & graded.is_null()).sum(),
    )
    return _selected([grades], by, traits, counts)


def _selected(
    parts: Iterable[pl.DataFrame], by: Sequence[str], traits: selection.Traits, counts: pl.DataFrame
) -> pl.DataFrame:
    rows = (
        part.filter("matured", CAN_BE_RIGHT).with_columns(labelled=pl.col("graded").is_not_null())
        for part in parts
    )
    only_errors = counts.filter(pl.col("n").is_between(_ONLY_ERRORS, "unlabelled"), right=0)
    reported = only_errors.select(*by, selected_by=pl.lit("all being wrong"))
    if not counts.select(selection.is_partly_labelled("n", "unlabelled").any()).item():
        return reported
    return pl.concat([selection.selected_by(rows, traits, by), reported]).unique(by, keep="first")


def _by_chance(card: pl.DataFrame) -> pl.DataFrame:
    """Use the weighted sample's accuracy where most labels were asked for, or the others are unrepresentative.

    `even` then keeps the count on which the other scores rest.
    """
    figures = {"n": card["n"].dtype} | dict.fromkeys(_ACCURACY, pl.Float64)
    rows = [_weighted(own) or [None] * len(figures) for own in card.iter_slices(1)]
    weighted = pl.DataFrame(rows, figures, orient="row")
    return card.drop(_WEIGHTS).with_columns(
        *(pl.coalesce(own, own.name) for own in weighted),
        even=pl.when(weighted["n"].is_not_null()).then("n"),
    )


def _allowing_for_unmatched(card: pl.DataFrame) -> pl.DataFrame:
    """Raise the interval's upper end by the share of sentences that may be right in other words than their truth."""
    if not card["unmatched"].sum():
        return card
    share = (
        pl.when(pl.col("even").is_null())
        .then(pl.col("unmatched") / pl.col("n"))
        .otherwise((pl.col("unmatched_weight") / pl.col("graded_weight")).round(12))
        .fill_nan(0)
    )
    return card.with_columns(
        *(pl.when(share <= _FEW_UNMATCHED).then(name) for name in ("accuracy", "verdict")),
        accuracy_high=(pl.col("accuracy_high") + share).clip(0, 1),
    )


def _unmatched(count: int) -> str:
    return f"{count:,} sentences lack the words of their truth, and may be right or wrong until they are graded"


def _weighted(own: pl.DataFrame) -> tuple[int, float, float, float] | None:
    """Return one source's count, accuracy and interval from its weighted sample, or None if that is not to be used.

    Where its labels are visibly selected, the interval allows for any result on the cases that no
    draw reached.
    """
    asked, n, trait = (own[name][0] for name in ("asked", "n", "selected_by"))
    if not (asked and (2 * asked > n or trait)):
        return None
    weights = [own[name][0].sort().to_numpy() for name in _WEIGHTS]
    if not (count := len(weights[0]) + len(weights[1])):
        return None
    found = ppi.plain(np.repeat([1, 0, np.nan], list(map(len, weights))), np.concatenate(weights))
    reached = own["reached"][0]
    share = reached / (reached + own["unreached"][0]) if trait else 1
    return count, found.estimate, found.low * share, found.high * share + 1 - share


def _scores(when_right: pl.Series, when_wrong: pl.Series, bins: int) -> dict[str, Any]:
    """Score a source's confidences. Each distinct one is taken once, with its count."""
    if not (claims := len(when_right) + len(when_wrong)):
        return {}
    right, wrong = (
        np.unique(own.to_numpy(), return_counts=True) for own in (when_right, when_wrong)
    )
    p, n = (np.concatenate(both) for both in zip(right, wrong, strict=True))
    y = np.repeat([1.0, 0.0], [len(right[0]), len(wrong[0])])
    return {
        "mean_confidence": float(np.average(p, weights=n)),
        "claims": claims,
        "claims_accuracy": len(when_right) / claims,
        "brier": scores.brier(p, y, n),
        **scores.decompose(p, y, n)._asdict(),
        "log_loss": scores.log_loss(p, y, n),
        "ece": scores.ece(p, y, bins, n),
        "smooth_ece": scores.smooth_ece(p, y, n),
        "auroc": scores.auroc(p, y, n),
        "aurc": scores.aurc(p, y, n),
        "verdict": scores.verdict(p, y, n),
    }


def _note(row: dict[str, Any]) -> str | None:
    notes = [_why_undefined(row)]
    if row["even"] is not None and (row["surplus"] or row["selected_by"]):
        cause = selection.in_words(row["selected_by"] or "being drawn more often when unsure")
        notes.append(
            f"{cause}, so the accuracy weighs each by its chance, and the other scores rest on {row['even']:,}"
        )
    elif row["selected_by"]:
        unlabelled = (
            f"the interval allows for any result on the {row['unlabelled']:,} without a grade"
        )
        notes.append(f"{selection.in_words(row['selected_by'])}, so {unlabelled}")
    if row["even"] is not None and row["unreached"]:
        allowed = ", but the interval allows for any result on them" * bool(row["selected_by"])
        notes.append(
            f"{row['unreached']:,} cases had no chance of a label and are left out{allowed}"
        )
    if row["by_score"]:
        notes.append(_by_scores(row["by_score"]))
    if row["unmatched"]:
        notes.append(f"{_unmatched(row['unmatched'])}, so the interval allows for either")
    if row["early"] and row["horizon"]:
        notes.append(maturity.left_out(row["early"], row["horizon"]))
    if row["draws"] and row["even"] is None:
        notes.append(
            f"the accuracy is the mean of its {row['draws']:,} draws, case by case; the other scores are of its "
            f"commonest answer, which is right on {row['commonest']:.1%}, with the draws' agreement as its confidence"
        )
    if 0 < (row["claims"] or 0) < row["n"] and row["even"] is None:
        notes.append(
            f"its confidence is scored on the {row['claims']:,} answers that gave one, "
            f"of which {row['claims_accuracy']:.1%} are right"
        )
    if 0 < row["costed"] < row["answers"]:
        notes.append(
            f"its cost is the mean of the {row['costed']:,} answers of {row['answers']:,} that gave one"
        )
    if row["routed"]:
        notes.append(_routed(row["routed"]))
    if row["has_gaps"]:
        notes.append(
            "it answered fewer cases than others, and errors differ by case; `compare` pairs them"
        )
    if row["versions"] > 1:
        notes.append(f"it pools {row['versions']} versions, which --by-version shows apart")
    return "; ".join(filter(None, notes)) or None


def _why_undefined(row: dict[str, Any]) -> str | None:
    if row["n"] == 0 and row["ungradable"]:
        return "no outcome grades it: a grade is of one answer, and a thumb counts only for a lone source"
    if row["n"] == 0:
        return (
            "no signal of a matured case has been graded"
            if row["early"]
            else "no signal has been graded against a truth"
        )
    if row["measured"]:
        return None
    if row["brier"] is None:
        return "no graded signal gave a confidence"
    return "AUROC needs both right and wrong answers" if row["auroc"] is None else None
