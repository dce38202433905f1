"""Each source's accuracy, and what its raw confidence is worth."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from trackrecord.calibration.metrics import errors, maturity, ppi, scores, selection
from trackrecord.calibration.metrics.intervals import rate, widened
from trackrecord.calibration.quantities.columns import CAN_BE_RIGHT
from trackrecord.signals.signal import USAGE

COLUMNS = (
    *("source", "source_version", "confidence", "outcome", "late"),
    *("answer", "agreement", "reviewer", "from_review", "draws", "draws_right"),
    *("case_cost", "case_tokens", "latency", "unmatched", "judged", "checked", "tolerance"),
    *errors.COLUMNS,
)
"""What it reads of the table of grades, beside the grades and their maturity."""
TRAITS = {
    "the agreement of other sources": selection.band("agreement"),
    "the confidence": selection.band("confidence"),
    "the answer": pl.col("answer"),
    "their domain": pl.col("domain"),
    "the source's version": pl.col("source_version"),
    "having been reviewed": pl.col("reviewer").is_not_null(),
}
IS_BY_SCORE = pl.col("judged").is_not_null() & pl.col("checked").is_null()
_IS_UNREACHED = pl.col("matured") & pl.col("sample_weight").is_null()
_ONLY_ERRORS = 10
"""So many grades that are all wrong, where most signals have none, are taken for reports of errors."""
_NEARLY_ALL = 0.9
_FEW_UNMATCHED = 0.01
"""With a greater share of sentences that their truth cannot grade, an accuracy is only an interval."""
_SCORES = "mean_confidence brier mcb dsc unc log_loss ece smooth_ece auroc aurc".split()  # noqa: SIM905


def scorecard(
    grades: pl.DataFrame,
    bins: int = scores.ECE_BINS,
    by_version: bool = False,
    coverage: float = 0.9,
) -> pl.DataFrame:
    """One row per source, the most accurate first. Undefined scores are null; `note` says why.

    The intervals of quantities are judged at this `coverage`.
    """
    by, graded = ["source", *["source_version"] * by_version], pl.col("graded")
    counts = grades.group_by(by).agg(
        graded.count().alias("n"),
        pl.col("outcome").null_count().alias("pending"),
        (pl.col("outcome").is_not_null() & pl.col("grade").is_null() & pl.col("off_by").is_null())
        .sum()
        .alias("ungradable"),
        (pl.col("late") & graded.is_not_null()).sum().alias("late"),
        pl.sum("early"),
        *rate(
            pl.when(graded.is_not_null()).then(pl.coalesce("draws_right", graded.cast(pl.Float64))),
            "accuracy",
        ),
        draws=pl.col("draws").filter(graded.is_not_null(), pl.col("draws") > 1).sum(),
        commonest=graded.mean(),
        by_score=(IS_BY_SCORE & graded.is_not_null()).sum(),
        unmatched=(pl.col("unmatched") & graded.is_not_null()).sum(),
        unlabelled=(pl.col("matured") & CAN_BE_RIGHT & graded.is_null()).sum(),
        surplus=(pl.col("surplus") & pl.col("grade").is_not_null()).sum(),
        asked=(pl.col("asked") & pl.col("grade").is_not_null()).sum(),
        unreached=_IS_UNREACHED.sum(),
        versions=pl.n_unique("source_version"),
        horizon=pl.col("horizon").filter(~pl.col("matured")).max(),
        cost=pl.col("case_cost").sort().mean(),
        tokens=pl.mean("case_tokens"),
        latency=pl.median("latency"),
        costed=pl.count("case_cost"),
        answers=pl.len(),
        routed=pl.first("routed"),
    )
    pairs = grades.drop_nulls(["confidence", "graded"]).select(
        *by, p="confidence", y=graded.cast(pl.Float64)
    )
    scored = pl.DataFrame(
        [_scores(part, by, bins) for part in pairs.partition_by(by)],
        dict.fromkeys(by, pl.String)
        | dict.fromkeys(_SCORES, pl.Float64)
        | {"verdict": pl.String, "claims": pl.UInt32, "claims_accuracy": pl.Float64},
    )
    card = counts
    for more in (scored, selected(grades, by)):
        card = card.join(more, on=by, how="left", nulls_equal=True)
    is_selected = pl.col("selected_by").is_not_null()
    card = card.with_columns(
        *widened("accuracy", pl.col("n"), pl.col("unlabelled"), is_selected),
        verdict=pl.when(~is_selected).then("verdict"),
    )
    card = _allowing_for_unmatched(_by_chance(card, grades, by), grades, by)
    card = _with_errors(card, errors.error_card(grades, by, coverage), by)
    card = card.with_columns(
        note=pl.Series(list(map(_note, card.iter_rows(named=True))), dtype=pl.String)
    )
    card = card.drop(
        "unlabelled",
        "versions",
        "horizon",
        "selected_by",
        "surplus",
        "asked",
        "even",
        "unreached",
        "draws",
        "commonest",
        "costed",
        "answers",
        "unmatched",
        "by_score",
        "measured",
        "has_gaps",
        "routed",
    )
    card = card.select(pl.exclude(USAGE), *USAGE)
    return card.sort(-pl.col("accuracy"), "wis", "mae", *by, nulls_last=True)


def _with_errors(card: pl.DataFrame, measured: pl.DataFrame, by: Sequence[str]) -> pl.DataFrame:
    """Add the errors of quantities. One with no tolerance has no grade, and counts in `n` by its error."""
    card = card.join(measured, by, "left", nulls_equal=True)
    counts = pl.col("measured", "with_an_error", "too_early").fill_null(0)
    is_by_error = (pl.col("n") == 0) & (pl.col("with_an_error") > 0)
    instead = {
        "n": pl.col("measured"),
        "early": pl.col("too_early"),
    }
    return (
        card.with_columns(counts)
        .with_columns(
            *(
                pl.when(is_by_error).then(own).otherwise(name).alias(name)
                for name, own in instead.items()
            ),
            has_gaps=pl.col("measured").is_between(1, _NEARLY_ALL * pl.max("measured")),
        )
        .drop("with_an_error", "too_early")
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
            f"{count:,} labels were asked for because their cases are unsure, and would bias these "
            "figures; they count only in estimates, the scorecard's accuracy, fits and the bound"
        )
    if count := int(grades.unique("source")["routed"].sum()):
        found.append(_routed(count))
    return (*found, *unmatched(grades), *by_scores(grades), *waiting(grades), *drawn(grades))


def _routed(count: int) -> str:
    return f"{count:,} answers are left out, as a plan asked for them only where others were unsure"


def unmatched(grades: pl.DataFrame) -> Iterator[str]:
    if count := int(grades["unmatched"].sum()):
        yield f"{_unmatched(count)}; they count as not right here, so accuracies are lower bounds"


def by_scores(grades: pl.DataFrame) -> Iterator[str]:
    if count := grades.select((IS_BY_SCORE & pl.col("graded").is_not_null()).sum()).item():
        yield _by_scores(count)


def _by_scores(count: int) -> str:
    return f"{count:,} grades come from a score, by right_if; `estimate` corrects them by people's grades"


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
    rows = grades.filter("matured", CAN_BE_RIGHT).with_columns(
        labelled=pl.col("graded").is_not_null()
    )
    graded = pl.col("graded")
    only_errors = (graded.sum() == 0) & graded.count().is_between(_ONLY_ERRORS, pl.len() / 2)
    reported = rows.group_by(by).agg(
        selected_by=pl.when(only_errors).then(pl.lit("all being wrong"))
    )
    found = pl.concat([selection.selected_by(rows, traits, by), reported.drop_nulls("selected_by")])
    return found.unique(by, keep="first")


def _by_chance(card: pl.DataFrame, grades: pl.DataFrame, by: Sequence[str]) -> pl.DataFrame:
    """Use the weighted sample's accuracy where most labels were asked for, or the others are unrepresentative.

    `even` then keeps the count on which the other scores rest.
    """
    asked = pl.col("asked")
    is_sampled = (asked > 0) & ((2 * asked > pl.col("n")) | pl.col("selected_by").is_not_null())
    sampled = card.filter(is_sampled).select(*by, "selected_by")
    groups = grades.join(sampled, by, nulls_equal=True).partition_by(by)
    rows = [(*own.select(by).row(0), *found) for own in groups if (found := _weighted(own))]
    figures = {"n": card["n"].dtype} | dict.fromkeys(
        ("accuracy", "accuracy_low", "accuracy_high"), pl.Float64
    )
    weighted = pl.DataFrame(rows, dict.fromkeys(by, pl.String) | figures, orient="row")
    card = card.join(weighted, by, "left", nulls_equal=True, suffix="_weighted")
    return card.with_columns(
        *(pl.coalesce(f"{name}_weighted", name).alias(name) for name in figures),
        even=pl.when(pl.col("n_weighted").is_not_null()).then("n"),
    ).drop(f"{name}_weighted" for name in figures)


def _allowing_for_unmatched(
    card: pl.DataFrame, grades: pl.DataFrame, by: Sequence[str]
) -> pl.DataFrame:
    """Raise the interval's upper end by the share of sentences that may be right in other words than their truth."""
    weight = pl.col("sample_weight").fill_null(1) * pl.col("grade").is_not_null()
    weighted = ((pl.col("unmatched") * weight).sum() / weight.sum()).fill_nan(0)
    if not card["unmatched"].sum():
        return card
    card = card.join(grades.group_by(by).agg(open=weighted), by, "left", nulls_equal=True)
    share = (
        pl.when(pl.col("even").is_null()).then(pl.col("unmatched") / pl.col("n")).otherwise("open")
    )
    is_known = pl.when(share.fill_nan(0) <= _FEW_UNMATCHED)
    return card.with_columns(
        *(is_known.then(name) for name in ("accuracy", "verdict")),
        accuracy_high=(pl.col("accuracy_high") + share.fill_nan(0)).clip(0, 1),
    ).drop("open")


def _unmatched(count: int) -> str:
    return f"{count:,} sentences lack the words of their truth, and may be right or wrong until they are graded"


def _weighted(grades: pl.DataFrame) -> tuple[int, float, float, float] | None:
    """Return one source's count, accuracy and interval from its weighted sample, or None if that has no grade.

    Where its labels are visibly selected, the interval allows for any result on the cases that no
    draw reached.
    """
    sample = grades.filter(pl.col("sample_weight") > 0)
    if not (count := sample["grade"].count()):
        return None
    found = ppi.plain(
        sample["grade"].cast(pl.Float64).to_numpy(), sample["sample_weight"].to_numpy()
    )
    unreached = grades.filter(_IS_UNREACHED, pl.col("selected_by").is_not_null())
    reached = grades["sample_weight"].count()
    share = reached / (reached + len(unreached))
    return count, found.estimate, found.low * share, found.high * share + 1 - share


def _scores(pairs: pl.DataFrame, by: Sequence[str], bins: int) -> dict[str, Any]:
    # A fixed order, so that sums come out the same however the rows were stored.
    pairs = pairs.sort("p", "y")
    p, y = pairs["p"].to_numpy(), pairs["y"].to_numpy()
    return {
        **{name: pairs[name][0] for name in by},
        "mean_confidence": float(p.mean()),
        "claims": len(p),
        "claims_accuracy": float(y.mean()),
        "brier": scores.brier(p, y),
        **scores.decompose(p, y)._asdict(),
        "log_loss": scores.log_loss(p, y),
        "ece": scores.ece(p, y, bins),
        "smooth_ece": scores.smooth_ece(p, y),
        "auroc": scores.auroc(p, y),
        "aurc": scores.aurc(p, y),
        "verdict": scores.verdict(p, y),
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
