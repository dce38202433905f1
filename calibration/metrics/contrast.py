"""Two sources or versions, set against each other on their shared cases or on all."""

from dataclasses import dataclass, replace

import polars as pl

from trackrecord.calibration.metrics import scorecard, selection
from trackrecord.calibration.metrics.intervals import Z, wilson
from trackrecord.errors import several

COLUMNS = *scorecard.COLUMNS, "case_id", "subject", "truth"
_UNIT = ["position", "subject"]
_A, _B = pl.col("graded"), pl.col("graded_b")
_NARROWER, _MANY, _ENOUGH_TIES = 0.8, 0.1, 10
_ENDS = "difference_low", "difference_high"


@dataclass(frozen=True)
class Contrast:
    """A comparison of two sources. `difference` is the accuracy of `a` less that of `b`, with its 95% interval."""

    a: str
    b: str
    paired: bool
    """False where each is scored on all its own cases, as they share too few."""
    overall: pl.DataFrame
    domains: pl.DataFrame
    cases: pl.DataFrame
    """Those that one got right and the other wrong, or on which their scores differ, the worst for `a` first."""
    notes: tuple[str, ...]

    score: str | None = None
    """The score whose means are compared, in place of the accuracies."""
    lower_is_better: bool = False
    doubt: str | None = None
    """Why `a` may be worse than the interval shows. It is among the notes too."""

    def __post_init__(self) -> None:
        if self.doubt and self.doubt not in self.notes:
            object.__setattr__(self, "notes", (*self.notes, self.doubt))
        ends = {end: f"difference_{end}" for end in ("low", "high")}
        object.__setattr__(self, "overall", self.overall.with_columns(**ends))

    @property
    def winner(self) -> str | None:
        """The better of the two, or None if the interval of their difference leaves that open."""
        low, high = self.overall.select(_ENDS).row(0)
        if low is None or low <= 0 <= high:
            return None
        return self.a if (low > 0) != self.lower_is_better else self.b

    @property
    def objection(self) -> str | None:
        """Why `a` should not take the place of `b`: it is worse beyond chance, or that cannot be told."""
        n, difference, low = self.overall.select("n", "difference", "difference_low").row(0)
        if self.winner == self.b:
            return f"{self.a} is worse than {self.b}"
        if low is None and not (difference == 0 and n >= _ENOUGH_TIES):
            return "there is no interval to go by"
        return self.doubt

    @property
    def is_over_all_cases(self) -> bool:
        """Whether the difference is estimated for cases with no grade too, as the graded ones are selected."""
        return any("over all cases" in note for note in self.notes)


def left_out(names: tuple[str, str], a: pl.DataFrame, b: pl.DataFrame) -> str | None:
    """Say so if the first has results on the second's cases, but on far from all of them."""
    ours, theirs = set(a["position"]), set(b["position"])
    if len(ours & theirs) > len(ours) / 2 and len(lacking := theirs - ours) > _MANY * len(theirs):
        return f"{names[0]} has no result on {len(lacking):,} of the {len(theirs):,} cases that {names[1]} has one on"
    return None


def contrast(names: tuple[str, str], a: pl.DataFrame, b: pl.DataFrame) -> Contrast:
    """Compare two sources from their grades, case by case, or on all the cases of each where that tells more."""
    found = _contrast(names, a, b)
    graded = [own.drop_nulls("graded") for own in (a, b)]
    ungraded, usual = (int(own["unmatched"].sum()) / max(len(own), 1) for own in graded)
    doubt = f"far more sentences of {names[0]} than of {names[1]} lack their truth's words, and need grades"
    return replace(
        found, doubt=left_out(names, *graded) or (doubt if ungraded - usual > _MANY else None)
    )


def _contrast(names: tuple[str, str], a: pl.DataFrame, b: pl.DataFrame) -> Contrast:
    both = a.join(b, on=_UNIT, nulls_equal=True, suffix="_b").filter("matured")
    both = both.with_columns(labelled=_A.is_not_null() & _B.is_not_null())
    cases = (
        both.filter(_A != _B, ~pl.col("unmatched"), ~pl.col("unmatched_b"))
        .sort(_UNIT)
        .select(
            *("case_id", "subject", "domain"),
            right=pl.when(_A).then(pl.lit(names[0])).otherwise(pl.lit(names[1])),
            answer_a="answer",
            answer_b="answer_b",
            truth="truth",
        )
    )
    unpaired = _unpaired(names, a, b, both.filter("labelled"), cases)
    if not both["labelled"].any():
        return unpaired
    is_split = pl.col("answer") != pl.col("answer_b")
    trait = selection.selected_overall(
        both, {"whether the two agree": is_split, **scorecard.TRAITS}
    )
    columns = _paired(is_split, trait is not None)
    notes = (
        []
        if trait is None
        else [
            f"{selection.in_words(trait)}, so the accuracies hold only for cases like them. The difference is over "
            "all cases, and its interval allows for any result where the two disagree and nobody has judged"
        ]
    )
    notes += (
        *scorecard.unmatched(everything := pl.concat([a, b])),
        *scorecard.by_scores(everything),
    )
    domains = both.group_by("domain").agg(columns).filter(pl.col("n") > 0).sort("domain")
    paired = Contrast(*names, True, both.select(columns), domains, cases, tuple(notes))
    return unpaired if tells_more(unpaired.overall, paired.overall) else paired


def tells_more(unpaired: pl.DataFrame, paired: pl.DataFrame) -> bool:
    """Whether all the cases give a much narrower interval, which the shared cases do not contradict."""
    (low, high), (paired_low, paired_high) = (
        own.select(_ENDS).row(0) for own in (unpaired, paired)
    )
    if None in (low, high, paired_low, paired_high):
        return False
    return bool(
        high - low < _NARROWER * (paired_high - paired_low)
        and paired_low <= high
        and low <= paired_high
    )


def _paired(is_split: pl.Expr, is_selected: bool) -> list[pl.Expr]:
    """Return the aggregates of a paired comparison.

    The interval is Bonett and Price's (2012), which has some width even where the two never differ.
    """
    labelled = pl.col("labelled")
    only_a, only_b = (
        (x & ~y).filter(labelled).sum().cast(pl.Int64) for x, y in ((_A, _B), (_B, _A))
    )
    n, unjudged = labelled.sum().cast(pl.Int64), pl.lit(0)
    difference, cases = (only_a - only_b) / n, n
    if is_selected:  # Where both give one answer, neither gains, whatever the truth.
        cases, unjudged = pl.len().cast(pl.Int64), (is_split & ~labelled).sum().cast(pl.Int64)
        judged = (is_split & labelled).sum().clip(1)
        difference = (only_a - only_b) * (1 + unjudged / judged) / cases

    open_a, open_b = (
        pl.col(name).filter(labelled & is_split).sum() / n for name in ("unmatched", "unmatched_b")
    )

    def end(wins: pl.Expr, losses: pl.Expr, side: int) -> pl.Expr:
        p, q = (wins + 1) / (cases + 2), (losses + 1) / (cases + 2)
        return (p - q + side * Z * ((p + q - (p - q) ** 2) / (cases + 2)).sqrt()).clip(-1, 1)

    return [
        n.alias("n"),
        _A.filter(labelled).mean().alias("accuracy_a"),
        _B.filter(labelled).mean().alias("accuracy_b"),
        difference.alias("difference"),
        (end(only_a, only_b + unjudged, -1) - open_b).clip(-1).alias("difference_low"),
        (end(only_a + unjudged, only_b, 1) + open_a).clip(-1, 1).alias("difference_high"),
        only_a.alias("only_a"),
        only_b.alias("only_b"),
    ]


def _unpaired(
    names: tuple[str, str],
    a: pl.DataFrame,
    b: pl.DataFrame,
    shared: pl.DataFrame,
    cases: pl.DataFrame,
) -> Contrast:
    rows = pl.concat([a, b.rename({"graded": "graded_b"})], how="diagonal")
    caveats = dict.fromkeys((*scorecard.caveats(a), *scorecard.caveats(b)))
    is_selected = any(
        len(scorecard.selected(own, ["source"])) or own["unmatched"].any() for own in (a, b)
    )
    ends = [pl.lit(None, pl.Float64).alias(name) for name in _ENDS] if is_selected else _newcombe()
    columns = [
        (_A.count() + _B.count()).alias("n"),
        _A.mean().alias("accuracy_a"),
        _B.mean().alias("accuracy_b"),
        (_A.mean() - _B.mean()).alias("difference"),
        *ends,
    ]
    have = (
        f"only {several(len(shared), 'case has', 'cases have')}" if len(shared) else "no case has"
    )
    apart = f"{have} a grade for both, so each is scored on its own cases, and those may differ too"
    domains = rows.group_by("domain").agg(columns).drop_nulls("difference").sort("domain")
    return Contrast(*names, False, rows.select(columns), domains, cases, (apart, *caveats))


def _newcombe() -> list[pl.Expr]:
    """The interval for a difference of two independent rates, from their Wilson intervals."""
    a, b = _A.mean(), _B.mean()
    (a_low, a_high), (b_low, b_high) = wilson(a, _A.count()), wilson(b, _B.count())
    low = a - b - ((a - a_low) ** 2 + (b_high - b) ** 2).sqrt()
    high = a - b + ((a_high - a) ** 2 + (b - b_low) ** 2).sqrt()
    return [low.alias(_ENDS[0]), high.alias(_ENDS[1])]
