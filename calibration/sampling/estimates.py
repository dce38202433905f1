"""Each source's accuracy and each answer's true share, from votes of which some have a label."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from trackrecord.calibration.metrics import ppi

MOST_ANSWERS = 100
_MOST_UNKNOWN = 0.25
"""Where more of the sample was skipped, the rest gives bounds and no estimate."""
_LEAST_CASES = 2
"""An answer that fewer cases have, as most free text does, gets no share."""
SCHEMA: dict[str, Any] = {
    **dict.fromkeys(("of", "name"), pl.String),
    **dict.fromkeys(("estimate", "low", "high"), pl.Float64),
    **dict.fromkeys(("labels", "cases"), pl.Int64),
    **dict.fromkeys(("plain", "plain_low", "plain_high"), pl.Float64),
    **dict.fromkeys(("worth", "more_labels"), pl.Int64),
}
Quantity = tuple[str, str, pl.DataFrame]
"""What it is `of`, its name, and for each case its `value`, `prediction` and `sample_weight`."""


def accuracies(votes: pl.DataFrame, chances: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of a `Quantity` for every `source`, predicted by a score's verdict, a fit or agreement.

    Each counts inversely to its `ask_chance`. Where those differ, the answers are no even sample to predict from.
    """
    backing = pl.len().over("unit", "fact", "label") / pl.len().over("unit", "fact")
    predicted = votes.join(chances, ["unit", "fact", "label"], "left")
    judged = pl.col("judged").cast(pl.Float64) if "judged" in votes.columns else pl.lit(None)
    return (
        predicted.with_columns(probability=pl.coalesce(judged, "probability", backing))
        .group_by("unit", "source")
        .agg(
            pl.first("ask_chance"),
            sample_weight=pl.first("sample_weight") / pl.first("ask_chance"),
            value=pl.when(~pl.col("unmatched")).then("grade").first().cast(pl.Float64),
            prediction=pl.col("probability").product(),
        )
        .with_columns(pl.col("prediction") * (pl.min("ask_chance").over("source") == 1))
        .drop("ask_chance")
        .sort("source", "unit")
    )


def shares(votes: pl.DataFrame, chances: pl.DataFrame) -> Iterator[tuple[str, pl.DataFrame]]:
    """Yield each common answer on one fact with its `Quantity` rows, from votes that have their `truth`'s label."""
    right = pl.col("label").filter("right").min()
    units = votes.group_by("unit").agg(
        pl.first("sample_weight"), truth=pl.coalesce(right, pl.first("truth"))
    )
    units = units.sort("unit")
    proposed = votes.unique(["unit", "label"]).join(chances, ["unit", "label"], "left")
    named = pl.concat([proposed.select("unit", "label"), units.select("unit", label="truth")])
    counts = (
        named.drop_nulls().unique().group_by("label").len().filter(pl.col("len") >= _LEAST_CASES)
    )
    common = counts.top_k(MOST_ANSWERS, by=["len", "label"])["label"].sort()
    # The chance that no proposed answer is right is dealt evenly among the others.
    others = proposed.group_by("unit").agg(others=len(counts) - pl.len().cast(pl.Int64))
    rest = others.join(chances.filter(pl.col("label").is_null()), "unit", "left")
    rest = rest.select("unit", rest=pl.col("probability") / pl.col("others").clip(1))
    units = units.join(rest, "unit", maintain_order="left")
    for label in common:
        own = proposed.filter(label=label).select("unit", "probability", "right")
        rows = units.join(own, "unit", "left", maintain_order="left")
        yield (
            label,
            rows.with_columns(
                value=pl.coalesce(pl.col("truth") == label, "right").cast(pl.Float64),
                prediction=pl.coalesce("probability", "rest", 0.0),
            ),
        )


def table(quantities: list[Quantity], width: float) -> pl.DataFrame:
    """Return a row of estimates for each quantity: sources first, and within each kind the highest first."""
    rows = [{"of": of, "name": name} | _row(cases, width) for of, name, cases in quantities]
    return pl.DataFrame(rows, SCHEMA).sort(
        "of", "estimate", "name", descending=[True, True, False], nulls_last=True
    )


def _row(cases: pl.DataFrame, width: float) -> dict[str, Any]:
    values, predictions, weights = (
        cases[name].to_numpy() for name in ("value", "prediction", "sample_weight")
    )
    labels = int((~np.isnan(values) & (weights > 0)).sum())
    basis = {"labels": labels, "cases": len(cases)}
    if not labels:
        return basis
    found, alone = (
        ppi.powered(values, predictions, weights),
        ppi.plain(values, weights),
    )
    if weights @ np.isnan(values) > _MOST_UNKNOWN * weights.sum():
        return basis | dict(
            low=found.low, high=found.high, plain_low=alone.low, plain_high=alone.high
        )
    even = ppi.plain(np.full(labels, found.estimate), np.ones(labels))
    return basis | {
        **dict(zip(("estimate", "low", "high"), found, strict=False)),
        **dict(zip(("plain", "plain_low", "plain_high"), alone, strict=False)),
        "worth": round(labels * even.variance / found.variance),
        "more_labels": ppi.more_labels(found, labels, len(cases), width),
    }
