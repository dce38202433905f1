"""Applies a fit to whole histories of votes. A property test holds it equal to the constrainer."""

from itertools import product

import polars as pl

from trackrecord.calibration.fit import quantities
from trackrecord.calibration.fit.candidates import has_lists
from trackrecord.calibration.fit.class_scores import with_classes
from trackrecord.calibration.fit.curve_set import calibrated
from trackrecord.calibration.fit.design import Design
from trackrecord.calibration.fit.quantities import choices
from trackrecord.calibration.fit.votes import UNIT_HAS_A_LIST
from trackrecord.calibration.model import DIGITS, SURE, SchemaFit
from trackrecord.calibration.sampling.design import SAMPLING
from trackrecord.calibration.stages import IS_PRECEDENT, with_memory_alone

CASE_COLUMNS = (
    "case_id",
    "subject",
    "domain",
    "at",
    "resolved",
    "resolved_at",
    "matured",
    "fully_graded",
    "from_review",
    "position",
    *SAMPLING,
)
FIELD = pl.Struct(
    {
        "probability": pl.Float64,
        "right": pl.Boolean,
        "supporters": pl.UInt32,
        "contested": pl.Boolean,
    }
)
"""What is kept of each answered field's leading value, where a schema has several."""


def predict(fit: SchemaFit, votes: pl.DataFrame) -> pl.DataFrame:
    """Return, for each unit, the `probability` of the leading answer, whether it is `correct`, and the `loss`.

    `loss` is minus the log of the probability given to what turned out true.
    """
    return Layout(fit, votes.with_columns(calibrated(fit.curves, votes))).predict(fit)


def score(fit: SchemaFit, votes: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of `predict`, with what the precedent would have said alone."""
    scores, recalled = predict(fit, votes), votes.filter(IS_PRECEDENT)
    return with_memory_alone(scores, predict(fit, recalled) if len(recalled) else scores.clear())


class Layout:
    """Votes that have been through a fit's curves, laid out once for all fits with that fit's terms."""

    def __init__(self, fit: SchemaFit, votes: pl.DataFrame) -> None:
        if fit.listed_answers is not None and has_lists(votes):
            is_new = pl.col("listed").is_not_null() & ~pl.col("label").is_in(fit.listed_answers)
            votes = votes.with_columns(pl.when(~is_new.any().over("unit")).then("listed"))
        self._votes = votes.with_columns(panel=pl.len().over("unit", "fact").cast(pl.Int64))
        self._designs: dict[tuple[str, bool, int], Design] = {}
        listing = UNIT_HAS_A_LIST if fit.without_lists else pl.lit(True)
        for fact, with_lists in product(fit.weights, (True, False)):
            rest = choices(self._votes).filter(pl.col("fact") == fact, listing == with_lists)
            for place, weights in enumerate(fit.panels(fact, with_lists)):
                fits = pl.col("panel") <= (weights.up_to or pl.col("panel"))
                own, rest = rest.filter(fits), rest.filter(~fits)
                if len(own):
                    self._designs[fact, with_lists, place] = Design(own, weights)

    def predict(self, fit: SchemaFit) -> pl.DataFrame:
        candidates = self.chances(fit)
        units = per_unit(candidates, self._votes, fit.fact_count)
        units = with_classes(units, candidates, self._votes, fit.classes)
        return units.with_columns(joint_probability(*fit.joint))

    def loss(self, fit: SchemaFit) -> float:
        """Return the log loss, summed over the known units."""
        known = self.chances(fit).join(self._votes.filter("known"), on="unit", how="semi")
        return float(known.unique(["unit", "fact"], maintain_order=True)["loss"].sum())

    def chances(self, fit: SchemaFit) -> pl.DataFrame:
        chosen = (
            design.chances(fit.panels(fact, with_lists)[place]).with_columns(fact=pl.lit(fact))
            for (fact, with_lists, place), design in self._designs.items()
        )
        return pl.concat(
            [*chosen, *quantities.chances(fit.quantities, self._votes)], how="diagonal_relaxed"
        )


def per_unit(candidates: pl.DataFrame, votes: pl.DataFrame, facts: int) -> pl.DataFrame:
    """Pick each fact's most probable candidate, and multiply over the facts."""
    is_blended = (
        pl.col("is_blended").fill_null(False) if "is_blended" in candidates.columns else False
    )
    candidates = candidates.with_columns(
        rank=-pl.col("probability").round(DIGITS),
        contested=((pl.col("supporters") > 0) | is_blended).sum().over("unit", "fact") > 1,
    )
    leading = (
        candidates.drop_nulls("label")
        .sort("unit", "fact", "rank", "label")
        .unique(["unit", "fact"], keep="first", maintain_order=True)
    )
    complete = pl.len() == facts
    units = leading.group_by("unit").agg(
        probability=pl.col("probability").product() * complete,
        correct=pl.col("right").all(ignore_nulls=False),
        complete=complete,
        loss=pl.col("loss").sum(),
        leading=pl.col("label").str.join("\t"),
        supporters=pl.min("supporters"),
        contested=pl.any("contested"),
        fields=pl.struct(*FIELD.to_schema()).cast(FIELD)
        if facts > 1
        else pl.lit(None, pl.List(FIELD)),
    )
    cases = votes.group_by("unit").agg(
        pl.col(CASE_COLUMNS).exclude("at").first(),
        pl.col("at").max(),
        calls=pl.col("source").filter(~IS_PRECEDENT).n_unique(),
    )
    known = pl.when(pl.col("resolved"))
    return (
        cases.join(units, on="unit")
        .with_columns(
            correct=known.then(pl.col("correct") & pl.col("complete")), loss=known.then("loss")
        )
        .drop("complete")
        .sort("unit")
    )


def joint_probability(intercept: float, slope: float) -> pl.Expr:
    product = pl.col("probability").clip(SURE, 1 - SURE)
    log_odds = intercept + slope * (product / (1 - product)).log()
    return (1 / (1 + (-log_odds).exp())).round(DIGITS).alias("probability")
