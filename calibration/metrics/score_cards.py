"""Figures on a score: each source's mean, a comparison of two, and how well a judge agrees with people.

They take a row for each answer, with its `value` if it has the score, and whether that is of the `whole` case.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from trackrecord.calibration.metrics import maturity, scorecard, scores, selection
from trackrecord.calibration.metrics.concordance import cohens_kappa
from trackrecord.calibration.metrics.contrast import Contrast, left_out, tells_more
from trackrecord.calibration.metrics.intervals import rate
from trackrecord.calibration.metrics.means import LEAST, Mean, Span, mean_of

ASSOCIATION = (
    "each source gets the score of the whole case that it took part in, so a difference is an "
    "association; it shows a cause only if the cases were assigned at random"
)
_VALUE = pl.when("matured").then("value")
_TRAITS = scorecard.TRAITS | {
    "having been sent to a person": pl.col("audit") | ~pl.col("automated")
}
_FIGURES: dict[str, Any] = {
    **dict.fromkeys(("n", "pending", "early"), pl.Int64),
    **dict.fromkeys(("mean", "mean_low", "mean_high", "median"), pl.Float64),
}
_DIFFERENCE = dict.fromkeys(
    ("mean_a", "mean_b", "difference", "difference_low", "difference_high"), pl.Float64
)
_MOST_DOMAINS, _MOST = 200, 0.8
_HEAVY = 0.25
"""Where one case holds this share of a score's variation, larger ones may be yet to come."""


def score_card(answers: pl.DataFrame, by: Sequence[str], lower_is_better: bool) -> pl.DataFrame:
    """Return a row for each source, the best first. A case counts once, by the mean of its draws and subjects."""
    span, rows = _span(answers), []
    for key, own in answers.group_by(by):
        cases, (mean, notes) = per_case(own), _mean(own, span)
        early = len(cases.filter(pl.col("value").is_not_null(), ~pl.col("matured")))
        counted = cases.select(_VALUE).to_series()
        figures = counted.count(), cases["value"].null_count(), early, *mean, counted.median()
        rows.append((*key, *figures, "; ".join(notes + _association(own)) or None))
    names = dict.fromkeys(by, pl.String)
    card = pl.DataFrame(rows, names | _FIGURES | {"note": pl.String}, orient="row")
    card = card.join(
        agreement_with_people(answers, by, lower_is_better), by, "left", nulls_equal=True
    )
    return card.select(pl.exclude("note"), "note").sort(
        "mean", *by, descending=[not lower_is_better, *[False] * len(by)], nulls_last=True
    )


def agreement_with_people(
    answers: pl.DataFrame, by: Sequence[str], lower_is_better: bool
) -> pl.DataFrame:
    """Hold a score against the grades of the answers that people have `checked`, or that have a truth.

    `auroc` is the chance that a right answer scores better than a wrong one. `agreement` and `kappa`
    are those of the verdicts of `right_if`, which calls so many answers `too_kind` or `too_harsh`.
    """
    both = answers.drop_nulls(["value", "checked"])
    is_right, verdict = pl.col("checked"), pl.col("verdict")
    counts = both.group_by(by).agg(
        pl.len().alias("checked"),
        *rate(verdict == is_right, "agreement"),
        too_kind=pl.when(verdict.count() > 0).then((verdict & ~is_right).sum()),
        too_harsh=pl.when(verdict.count() > 0).then((~verdict & is_right).sum()),
    )
    sign = -1 if lower_is_better else 1
    ranks = [
        (
            *key,
            scores.auroc(
                sign * own["value"].to_numpy(), own["checked"].cast(pl.Float64).to_numpy()
            ),
        )
        for key, own in both.group_by(by)
    ]
    ranked = pl.DataFrame(ranks, dict.fromkeys(by, pl.String) | {"auroc": pl.Float64}, orient="row")
    kappas = cohens_kappa(both.drop_nulls("verdict").select(*by, a=verdict, b=is_right), list(by))
    for more in (kappas, ranked):
        counts = counts.join(more, by, "left", nulls_equal=True)
    return counts


def per_case(answers: pl.DataFrame) -> pl.DataFrame:
    return answers.group_by("position", "source").agg(
        pl.mean("value"),
        pl.any("whole"),
        pl.col("matured").all(),
        pl.first("case_id", "domain", "at", "answer"),
    )


def score_contrast(
    names: tuple[str, str], a: pl.DataFrame, b: pl.DataFrame, score: str, lower_is_better: bool
) -> Contrast:
    """Compare two sources on a score: case by case where both have their own, or else on all the cases of each."""
    span = _span(pl.concat([a, b]))
    both = per_case(a).join(per_case(b), "position", suffix="_b")
    # Both get the very same score of a case that they shared, which says nothing of either.
    shared = both.filter("whole", "whole_b")["position"]
    a, b = (own.filter(~pl.col("position").is_in(shared.implode())) for own in (a, b))
    both = both.filter(~pl.col("position").is_in(shared.implode()), "matured").drop_nulls(
        ["value", "value_b"]
    )
    notes = [f"{len(shared):,} cases in which both took part are left out"] * bool(len(shared))
    notes += dict.fromkeys(note for own in (a, b) for note in _mean(own, span)[1])
    notes += _association(pl.concat([a, b]))

    def apart(domain: pl.Expr) -> tuple[Any, ...]:
        sides = [own.filter(domain) for own in (a, b)]
        first, second = (_mean(own, span)[0] for own in sides)
        count = sum(per_case(own).select(_VALUE.count()).item() for own in sides)
        return count, first.value, second.value, *first.less(second)

    def paired(domain: pl.Expr) -> tuple[Any, ...]:
        own = both.filter(domain)
        reach = span and span[1] - span[0]
        lead = mean_of(
            (own["value"] - own["value_b"]).to_numpy(), (-reach, reach) if reach else None
        )
        if reach and any(_selected_by(side) for side in (a, b)):
            cases = pl.concat([a, b]).filter(domain, "matured")["position"].n_unique()
            lead = lead.allowing_for(1 - len(own) / max(cases, 1), (-reach, reach))
        return len(own), own["value"].mean(), own["value_b"].mean(), *lead

    overall = {how: _table([how(pl.lit(True))]) for how in (paired, apart)}
    shares_most = 2 * len(both) > _MOST * overall[apart]["n"].item()
    is_paired = len(both) >= LEAST and (
        shares_most or not tells_more(overall[apart], overall[paired])
    )
    if not (is_paired or a["whole"].any()):
        notes.append("each is scored on its own cases, and those may differ too")
    how = paired if is_paired else apart
    busiest = (
        pl.concat([a, b])["domain"]
        .value_counts()
        .sort("count", "domain")
        .tail(_MOST_DOMAINS)["domain"]
    )
    domains = _table([how(pl.col("domain").eq_missing(name)) for name in busiest]).insert_column(
        0, busiest
    )
    gaps = both.filter(pl.col("value") != pl.col("value_b")).sort(
        (pl.col("value") - pl.col("value_b")) * (-1 if lower_is_better else 1), "position"
    )
    cases = gaps.select(
        "case_id", "domain", "answer_b", answer_a="answer", score_a="value", score_b="value_b"
    )
    return Contrast(
        *names,
        is_paired,
        overall[how],
        domains.drop_nulls("difference").sort("domain"),
        cases.select("case_id", "domain", "score_a", "score_b", "answer_a", "answer_b"),
        tuple(notes),
        score,
        lower_is_better,
        left_out(names, *(per_case(own).drop_nulls("value") for own in (a, b))),
    )


def _table(rows: Sequence[tuple[Any, ...]]) -> pl.DataFrame:
    return pl.DataFrame(rows, {"n": pl.Int64} | _DIFFERENCE, orient="row")


def _span(answers: pl.DataFrame) -> Span | None:
    least, most = answers.select(least=pl.min("value"), most=pl.max("value")).row(0)
    return None if least is None else (least, most)


def _mean(answers: pl.DataFrame, span: Span | None) -> tuple[Mean, list[str]]:
    """Return one source's mean over its matured cases, and what to know of it."""
    # Cases that came after the last one with a score are taken to be new, as they are for a bound.
    last = pl.col("position").filter(pl.col("value").is_not_null()).max()
    answers = answers.filter((pl.col("position") <= last).fill_null(True))
    cases = per_case(answers)
    values = cases.select(_VALUE).to_series().drop_nulls()
    mean, notes = mean_of(values.to_numpy(), span), []
    if span and (trait := _selected_by(answers)):
        unscored = cases.filter("matured")["value"].null_count()
        mean = mean.allowing_for(unscored / (unscored + len(values)), span)
        notes.append(
            f"the scored cases are not representative, as they differ from the rest in {trait}, so the "
            f"interval allows for any score yet seen on the {unscored:,} without one"
        )
    if len(early := answers.filter(pl.col("value").is_not_null(), ~pl.col("matured"))):
        notes.append(maturity.left_out(early["position"].n_unique(), early["horizon"].max()))
    if mean.value is not None and mean.low is None:
        notes.append(f"an interval takes {LEAST} scores that are not all the same")
    if mean.low is not None and _rests_on_one(values):
        notes.append(
            "one case makes much of its mean, so rarer and larger ones could put it outside the interval"
        )
    if (versions := answers["source_version"].n_unique()) > 1:
        notes.append(f"it pools {versions} versions, which --by-version shows apart")
    return mean, notes


def _rests_on_one(values: pl.Series) -> bool:
    away = np.abs(values.to_numpy() - np.median(values.to_numpy()))
    is_varied = len(values) >= 4 * LEAST and values.n_unique() > 2
    return is_varied and bool(away.max() > _HEAVY * away.sum())


def _selected_by(answers: pl.DataFrame) -> str | None:
    matured = answers.filter("matured").with_columns(
        labelled=pl.col("value").is_not_null(), from_review=False
    )
    return selection.selected_overall(matured, _TRAITS)


def _association(answers: pl.DataFrame) -> list[str]:
    return [ASSOCIATION] if answers["whole"].any() else []
