"""Fits and applies blends on votes.

A vote on a quantity has a `tolerance`, as JSON. It has its `value`, the `low` and `high` of its quantiles if it gave
any, and once that is known the `true_value`.
"""

import json
from collections.abc import Iterator, Mapping

import numpy as np
import polars as pl

from trackrecord.calibration.array_types import Array
from trackrecord.calibration.model import DIGITS, SURE
from trackrecord.calibration.quantities.arrays import Answers
from trackrecord.calibration.quantities.blend import LEVELS, Blend
from trackrecord.calibration.quantities.columns import (
    CAN_BE_RIGHT,
    IS_QUANTITY,
    amount_of,
    values_at,
)
from trackrecord.calibration.quantities.fitting import fit_blend
from trackrecord.calibration.quantities.many_cases import Forecasts
from trackrecord.calibration.quantities.sources import Past
from trackrecord.signals.comparison import Comparison
from trackrecord.signals.draws import member
from trackrecord.signals.values.amounts import amount_in
from trackrecord.signals.values.resolvers import Tolerance

_HALF_LIFE, _ROUNDS, _CASES_PER_DOMAIN = 400, 4, 50
"""Dated cases fade by half over so many later cases, later rounds of answers, or cases for each domain."""
_FORGOTTEN = 0.002
_MOST_CASES, _MOST_SOURCES = 20_000, 200
_CHANCES = {
    "unit": pl.UInt32,
    "fact": pl.String,
    "label": pl.String,
    "probability": pl.Float64,
    "right": pl.Boolean,
    "supporters": pl.UInt32,
    "loss": pl.Float64,
    "is_blended": pl.Boolean,
}


def choices(votes: pl.DataFrame) -> pl.DataFrame:
    """Return the votes that are on anything but a quantity."""
    return votes.filter(~IS_QUANTITY) if has_quantities(votes) else votes


def with_a_probability(votes: pl.DataFrame) -> pl.DataFrame:
    """Leave out the quantities that have no tolerance, which are never right or wrong."""
    return votes.filter(CAN_BE_RIGHT) if has_quantities(votes) else votes


def has_quantities(votes: pl.DataFrame) -> bool:
    return "tolerance" in votes.columns and votes["tolerance"].count() > 0


def with_values(votes: pl.DataFrame, comparison: Comparison) -> pl.DataFrame:
    """Add the columns of quantities, from `facts`, `quantiles` and the truth. Drop the answers that are no number."""
    truth = pl.when(outcome="truth").then("outcome_facts")
    votes = votes.with_columns(truth=truth)
    if fields := comparison.schema.quantities:
        tolerances = {fact: own.model_dump_json() for fact, own in fields.items()}
        votes = votes.with_columns(
            tolerance=pl.col("fact").replace_strict(tolerances, default=None)
        )
        own = votes.select("tolerance", "fact", "facts", "signal_schema_id", "truth").rows()
        numbers = [_of_a_field(comparison, *row[1:]) if row[0] else (None, None) for row in own]
        votes = votes.hstack(
            pl.DataFrame(numbers, dict.fromkeys(("value", "true_value"), pl.Float64), orient="row")
        )
    else:
        votes = votes.with_columns(
            value=pl.when(IS_QUANTITY).then(amount_of("facts")),
            true_value=pl.when(IS_QUANTITY).then(amount_of("truth")),
        )
    low, high = values_at(votes["quantiles"], LEVELS[::2]).T
    votes = votes.with_columns(low=low, high=high).drop("truth")
    return votes.filter(~IS_QUANTITY | pl.col("value").is_not_null())


def _of_a_field(
    comparison: Comparison, fact: str, facts: str, schema_id: str, truth: str | None
) -> tuple[float | None, float | None]:
    said = comparison.claims(json.loads(facts), schema_id)[fact].value
    return amount_in(said), amount_in(json.loads(truth or "{}").get(fact))


def fit_blends(votes: pl.DataFrame) -> dict[str, Blend]:
    """Fit a blend for each quantity that has enough truths among these votes."""
    if not has_quantities(votes):
        return {}
    found = {}
    for (fact,), own in votes.drop_nulls("true_value").group_by("fact"):
        weights = _weights(own)
        units, answers = laid_out(own.join(weights, "unit", "semi"))
        weight = units.join(weights, "unit", maintain_order="left")["counts"].to_numpy()
        if blend := fit_blend(Past(answers, units["true_value"].to_numpy(), weight)):
            found[fact] = blend
    return dict(sorted(found.items()))


def _weights(votes: pl.DataFrame) -> pl.DataFrame:
    """Return how much each `unit` `counts`, for those that count at all."""
    units = votes.group_by("unit").agg(pl.max("weight", "at"), pl.first("domain")).sort("unit")
    later = (pl.col("at").rank("min", descending=True) - 1).fill_null(0)
    in_a_round = pl.when(pl.col("at").is_not_null()).then(pl.len().over("at")).median()
    half_life = pl.max_horizontal(
        _HALF_LIFE, _ROUNDS * in_a_round, _CASES_PER_DOMAIN * pl.n_unique("domain")
    )
    units = units.select("unit", "weight", fading=0.5 ** (later / half_life))
    units = units.filter(pl.col("fading") > _FORGOTTEN, pl.col("weight") > 0).tail(_MOST_CASES)
    return units.select("unit", counts=pl.col("weight") * pl.col("fading"))


def laid_out(votes: pl.DataFrame) -> tuple[pl.DataFrame, Answers]:
    """Return one quantity's units in order, and the answers that the busiest sources gave of them."""
    voice = ["source", "source_version"]
    voices = votes.group_by(voice).len().sort("len", *voice).tail(_MOST_SOURCES).sort(voice)
    votes = votes.join(voices.with_row_index("column"), voice, nulls_equal=True)
    units = votes.unique("unit").sort("unit")
    cells = (votes["unit"].rank("dense") - 1).to_numpy(), votes["column"].to_numpy()

    def matrix(name: str) -> Array:
        found = np.full((len(units), len(voices)), np.nan)
        found[cells] = votes[name].to_numpy()
        return found

    members = tuple(member(*own) for own in voices.select(voice).rows())
    domains = np.array(units["domain"].fill_null("").to_list(), dtype=str)
    return units, Answers(members, domains, matrix("low"), matrix("value"), matrix("high"))


def forecast(blend: Blend, votes: pl.DataFrame) -> tuple[pl.DataFrame, Answers, Forecasts] | None:
    """Return one quantity's units that a known source answered, their answers and their forecasts."""
    units, answers = laid_out(votes)
    is_known = np.array([blend.knows(name) for name in answers.sources], dtype=bool)
    if not (rows := np.asarray(np.isfinite(answers.point[:, is_known]).any(axis=1))).any():
        return None
    return units.filter(rows), answers.rows(rows), Forecasts(blend, answers.rows(rows))


def chances(blends: Mapping[str, Blend], votes: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Yield the blends' points as candidates, where there is a tolerance. A source outside of it is a rival."""
    yield pl.DataFrame(schema=_CHANCES)
    if not has_quantities(votes):
        return
    for (fact, stated), own in votes.filter(IS_QUANTITY, CAN_BE_RIGHT).group_by(
        "fact", "tolerance"
    ):
        if not (fact in blends and (made := forecast(blends[fact], own))):
            continue
        (units, answers, found), tolerance = made, Tolerance.model_validate_json(stated)
        is_near = tolerance.holds(answers.point, found.point[:, None])
        truth, chance = units["true_value"], pl.col("probability").clip(SURE, 1 - SURE)
        leading = units.select(
            "unit",
            "fact",
            label=pl.Series(found.point).cast(pl.String),
            probability=found.within(tolerance).round(DIGITS),
            right=pl.when(truth.is_not_null()).then(tolerance.holds(truth.to_numpy(), found.point)),
            supporters=is_near.sum(axis=1),
            rivals=(np.isfinite(answers.point) & ~is_near).sum(axis=1),
        )
        given = pl.when("right").then(chance).when(~pl.col("right")).then(1 - chance)
        leading = leading.with_columns(loss=-given.log().fill_null(0), is_blended=True)
        rivals = leading.filter(pl.col("rivals") > 0).with_columns(
            label=pl.lit(None, pl.String), probability=0.0, supporters="rivals"
        )
        yield from (part.select(*_CHANCES).cast(_CHANCES) for part in (leading, rivals))  # type: ignore[arg-type]
