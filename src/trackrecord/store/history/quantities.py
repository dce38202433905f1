"""What a truth says of plain answers that are quantities."""

import polars as pl

from trackrecord.calibration.quantities.columns import IS_QUANTITY, amount_of
from trackrecord.constrainer.rulebook import Rulebook
from trackrecord.outcomes import grading
from trackrecord.signals.values.resolvers import Tolerance


def with_tolerances(cases: pl.DataFrame, rulebook: Rulebook) -> pl.DataFrame:
    """Add the `tolerance` of each case whose answers are quantities, as JSON, even if it is not set."""
    if not rulebook.has("quantity"):
        return cases.with_columns(tolerance=pl.lit(None, pl.String))
    scopes = cases.select("schema_id", "domain").unique()
    tasks = (rulebook.task(*own) for own in scopes.rows())
    stated = [
        own.quantities["answer"].model_dump_json() if own.is_quantity else None for own in tasks
    ]
    scopes = scopes.with_columns(tolerance=pl.Series(stated, dtype=pl.String))
    return cases.join(scopes, ["schema_id", "domain"], nulls_equal=True)


def error() -> pl.Expr:
    return pl.when(IS_QUANTITY).then(amount_of("facts") - amount_of("true_facts"))


def matching(
    history: pl.DataFrame, facts: str, other: str, comparisons: grading.Comparisons, schema: str
) -> pl.Expr:
    """Return whether the answers in two columns agree. Quantities do within their tolerance, if they have one."""
    if not history["tolerance"].count():
        return pl.lit(grading.matching(history, facts, other, comparisons, schema))
    others = history.with_columns(pl.when(~IS_QUANTITY).then(facts))
    found = pl.lit(grading.matching(others, facts, other, comparisons, schema))
    a, b = history.select(a=amount_of(facts), b=amount_of(other))
    for stated in history["tolerance"].drop_nulls().unique():
        if (tolerance := Tolerance.model_validate_json(stated)).is_set:
            is_own = (pl.col("tolerance") == stated) & (
                history[facts].is_not_null() & b.is_not_null()
            )
            found = (
                pl.when(is_own).then(tolerance.holds(a.to_numpy(), b.to_numpy())).otherwise(found)
            )
    return found
