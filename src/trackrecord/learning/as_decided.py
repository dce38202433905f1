"""Held-out scores, as a policy would act on them: by field, or on the cheapest answer."""

import polars as pl

from trackrecord.calibration.classes import OTHER, by_cost, cost_of
from trackrecord.calibration.fit.class_scores import UNSCORED
from trackrecord.calibration.model import SchemaFit
from trackrecord.constrainer.policy import Policy
from trackrecord.signals.schemas.schema import Schema

_PRICED = {
    "probability": pl.Float64,
    "correct": pl.Boolean,
    "led_class": pl.Int16,
    "expected_cost": pl.Float64,
    "cost": pl.Float64,
}
_LIKELIEST = "\0"
"""Stands for the likeliest answer where it is none of the scored classes."""


def obstacle(policy: Policy, fit: SchemaFit) -> str | None:
    """Return why a calibration's scores cannot show what the policy would do, or None."""
    if missing := sorted(policy.classes - set(fit.classes.scored)):
        return f"the calibration was made before a policy named {missing[0]!r}; run calibrate"
    return None


def as_decided(
    policy: Policy, schema: Schema, fit: SchemaFit, scores: pl.DataFrame
) -> pl.DataFrame:
    """Add `eligible`: whether the policy would accept each score, were its probability high enough.

    Under `per_field` a row is a field. Where a case has several rows, fields or subjects, they may
    fail together, and `field_of` names their case.
    """
    scores = scores.with_columns(
        field_of=pl.when(scores["position"].is_duplicated().any()).then("position"),
        expected_cost=pl.lit(None, pl.Float64),
        cost=pl.lit(None, pl.Float64),
    )
    if by_field := policy.task_of(schema).by_field:
        scores = _by_field(scores)
    elif policy.is_priced:
        scores = _priced(policy, fit, scores)
    # Scores keep the supporters of a case's weakest fact, which tells nothing of a share of its facts.
    needs_every_fact = by_field or len(schema.required) == 1 or policy.min_agreement in (None, 1)
    counts_sources = policy.enforces_quorum and needs_every_fact
    has_supporters = pl.col("supporters") >= (policy.quorum if counts_sources else 0)
    is_calm = ~(pl.col("contested") & policy.minds_conflict)
    is_cheap = (pl.col("expected_cost") <= pl.lit(policy.escalation_cost, pl.Float64)).fill_null(
        True
    )
    return scores.with_columns(eligible=has_supporters & is_calm & is_cheap)


def _by_field(scores: pl.DataFrame) -> pl.DataFrame:
    """Split the scores into a row per field. A field that the truth does not give is pending."""
    field = pl.col("field").struct
    return (
        scores.with_columns(field="fields", field_of="position")
        .explode("field")
        .with_columns(
            field["probability"],
            field["supporters"],
            field["contested"],
            correct=pl.when("resolved").then(field["right"]),
            resolved=pl.col("resolved") & field["right"].is_not_null(),
        )
        .drop("field")
    )


def _priced(policy: Policy, fit: SchemaFit, scores: pl.DataFrame) -> pl.DataFrame:
    """Rescore each case on its cheapest answer, and add the `cost` that this turned out to have.

    An answer that is not the likeliest may have no supporters, so it counts as having none.
    """
    scored, places = fit.classes.scored, {name: n for n, name in enumerate(fit.classes.scored)}
    rows = []
    for probability, correct, chances, led, true in scores.select(
        "probability", "correct", "chances", "led_class", "true_class"
    ).iter_rows():
        likeliest = _LIKELIEST if led in (None, UNSCORED) else scored[led]
        cheapest = by_cost(
            found := dict(zip(scored, chances or (), strict=False)) | {likeliest: probability},
            policy.costs,
        )[0]
        truth = (
            likeliest
            if correct
            else None
            if true is None
            else OTHER
            if true == UNSCORED
            else scored[true]
        )
        if cheapest.label != likeliest:
            correct = None if truth is None else truth == cheapest.label
        cost = None if truth is None else cost_of(cheapest.label, truth, policy.costs)
        rows.append(
            (
                found[cheapest.label],
                correct,
                places.get(cheapest.label, UNSCORED),
                cheapest.cost,
                cost,
            )
        )
    priced = pl.DataFrame(rows, _PRICED, orient="row")
    is_changed = (priced["led_class"] != scores["led_class"]).fill_null(False)
    return scores.with_columns(priced).with_columns(supporters=pl.col("supporters") * ~is_changed)
