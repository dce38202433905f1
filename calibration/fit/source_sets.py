"""What some of the sources would have made of past cases, had the others not been asked."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import polars as pl

from trackrecord.calibration.fit.design import Design
from trackrecord.calibration.fit.prediction import joint_probability
from trackrecord.calibration.model import DIGITS, SchemaFit
from trackrecord.calibration.plans.plan import UNANSWERED, Asked
from trackrecord.calibration.plans.search import Scored
from trackrecord.calibration.stages import IS_PRECEDENT
from trackrecord.calibration.weights import Weights

_CANDIDATE = "unit", "fact", "label"


class SourceSet:
    """The votes of some sources and of memory. They get their own weights, as a larger panel's would undersell them."""

    def __init__(self, fit: SchemaFit, votes: pl.DataFrame, asked: Asked) -> None:
        self._fit, self.asked = fit, asked
        self._votes = votes.filter(is_among(asked) | IS_PRECEDENT)
        self._designs = {
            fact: Design(own, specialists=fit.curves.has_specialists)
            for (fact,), own in self._votes.group_by("fact")
        }
        self._last: dict[str, Weights] = {}

    def weights(self, among: pl.Expr | bool = True) -> dict[str, Weights]:
        """Fit each fact's weights to the known cases `among` these."""
        units = self._votes.filter("known", among)["unit"].implode()
        self._last = dict.fromkeys(self._fit.weights, Weights(terms={})) | {
            fact: own.fit(
                self._fit.prior_scale,
                self._last.get(fact),
                own.rows["unit"].is_in(units).to_numpy(),
            )
            for fact, own in self._designs.items()
        }
        return self._last

    def chances(self, weights: Mapping[str, Weights]) -> pl.DataFrame:
        """Return each candidate's `probability`, and whether it is `right`."""
        each = [
            own.chances(weights[fact]).with_columns(fact=pl.lit(fact))
            for fact, own in self._designs.items()
        ]
        return (
            pl.concat(each).select(*_CANDIDATE, "probability", "right")
            if each
            else self._votes.select("unit")
        )

    def unseen_chances(self, parts: Sequence[pl.Expr]) -> pl.DataFrame:
        """Return the `chances` of each part of the cases, by weights that were fitted to the others."""
        return pl.concat(
            self.chances(self.weights(~part)).join(self._votes.filter(part), "unit", "semi")
            for part in parts
        )

    def scored(
        self, chances: pl.DataFrame, units: pl.Series, believed: pl.DataFrame | None = None
    ) -> Scored:
        """Score these units: by their outcomes, or else by how far the leading answer is `believed`."""
        if chances.is_empty():
            return Scored(
                np.full(len(units), UNANSWERED),
                np.zeros(len(units)),
                np.full(len(units), not self.asked),
            )
        leading = chances.drop_nulls("label").sort(-pl.col("probability").round(DIGITS), "label")
        leading = leading.unique(["unit", "fact"], keep="first")
        right, is_told = (
            pl.col("right").all(ignore_nulls=False).cast(pl.Float64),
            pl.col("resolved"),
        )
        if believed is not None:
            leading = leading.join(
                believed.select(*_CANDIDATE, believed="probability"), _CANDIDATE, "left"
            )
            right, is_told = pl.col("believed").fill_null(0).product(), pl.lit(True)
        is_whole = pl.len() == len(self._fit.weights)
        found = leading.group_by("unit").agg(
            pl.col("probability").product() * is_whole, right=right * is_whole
        )
        calls = pl.col("source").filter(~IS_PRECEDENT).n_unique()
        heard = self._votes.group_by("unit").agg(pl.any("resolved"), calls=calls)
        rows = units.to_frame().join(
            found.join(heard, "unit"), "unit", "left", maintain_order="left"
        )
        rows = rows.select(
            joint_probability(*self._fit.joint).fill_null(UNANSWERED),
            right=pl.when(pl.col("probability").is_null()).then(0).when(is_told).then("right"),
            is_complete=pl.col("calls").fill_null(0) == len(self.asked),
        )
        return Scored(*(own.to_numpy() for own in rows))


def is_among(sources: Iterable[str]) -> pl.Expr:
    return pl.col("source").is_in(pl.Series(list(sources), dtype=pl.String).implode())
