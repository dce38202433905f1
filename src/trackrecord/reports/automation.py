"""What `decide` would accept under an error bound, shown on cases that the calibration did not see."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import polars as pl

from trackrecord.calibration.metrics.intervals import wilson
from trackrecord.calibration.panels import Panel, members
from trackrecord.calibration.risk.bounds import Bound, with_errors
from trackrecord.calibration.risk.certifier import testable
from trackrecord.calibration.stages import Stage, is_memory_alone
from trackrecord.learning.acceptance import with_acceptance
from trackrecord.learning.error_bound import bound_for, certifier_for
from trackrecord.signals.signal import PRECEDENT
from trackrecord.store.history.selection import Selection
from trackrecord.store.log.catalog import Catalog
from trackrecord.store.records.calibrations import Fits
from trackrecord.store.records.precedents import are_withdrawn
from trackrecord.store.store import Store

_RECENT_SIGNALS, _RECENT_CASES = 20_000, 50
_STALE_AT = 0.25
"""A calibration is worth making again once outcomes have grown by this share."""


def by_domain(
    store: Store,
    catalog: Catalog,
    selection: Selection,
    unseen: pl.DataFrame,
    max_error: float | None,
) -> pl.DataFrame:
    """Return a row for each schema and domain, for the sources and versions that answer there now.

    An overall bound says nothing of any one domain, so this is where a bad one shows.
    """
    rows, under = [], cache(partial(counted, unseen))
    for (schema_id, domain), panel in _panels_in_use(store, selection, unseen):
        if (limit := _bound_after(catalog, schema_id, domain, max_error)) is not None:
            own = under(limit).filter(pl.col("domain").eq_missing(domain), schema_id=schema_id)
            rows.append(_row(store.fits, catalog, limit, schema_id, domain, panel, own))
    return pl.concat(rows) if rows else pl.DataFrame()


def _bound_after(
    catalog: Catalog, schema_id: str, domain: str | None, max_error: float | None
) -> float | None:
    """The bound on such cases, were the store's set to `max_error`. A stricter one of their own stays."""
    held = catalog.policy(schema_id, domain).max_error
    if max_error is None:
        return held
    return (
        min(held, max_error)
        if held and held != catalog.stated_policies()[0].max_error
        else max_error
    )


def counted(unseen: pl.DataFrame, max_error: float) -> pl.DataFrame:
    """The cases on which the bound is tested."""
    return testable(unseen, max_error)[0].filter(pl.col("weight") > 0)


def overall(domains: pl.DataFrame, max_error: float, advice: str | None) -> Bound:
    """Sum the rows of `by_domain` into one bound. Its threshold is that of the domain with the most cases."""
    if domains.is_empty():
        return Bound(
            max_error=max_error,
            cases=0,
            reason="there is no case with signals, or none that the filters allow",
        )
    counts = domains.select(pl.sum("cases", "accepted", "errors", "unknown")).row(0, named=True)
    ranked = domains.sort(pl.col("accepted") > 0, "cases", maintain_order=True)
    main = ranked.select("threshold", "reason", "outcomes_needed", "note", "stopped").row(
        -1, named=True
    )
    note = "; ".join(filter(None, (main["note"], advice))) or None
    counts["unit"] = "fields" if (domains["unit"] == "fields").all() else "cases"
    return Bound(max_error=max_error, **counts, **main | {"note": note})


def advice(unseen: pl.DataFrame, cases_fitted: int) -> str | None:
    if (since := unseen["since"].sum()) <= _STALE_AT * cases_fitted:
        return None
    return f"{since:,} outcomes came after the calibration, which saw {cases_fitted:,}; run calibrate to use them"


def _panels_in_use(
    store: Store, selection: Selection, unseen: pl.DataFrame
) -> Iterator[tuple[tuple[Any, ...], Panel]]:
    """For each schema and domain, the commonest panel of its latest cases."""
    scope, selection = ["schema_id", "domain"], selection.but(rows="counted", planned=False)
    signals = store.history.page(
        selection.but(others_than=PRECEDENT)
        if are_withdrawn(store.catalog(selection.version))
        else selection,
        [*scope, "position", "subject", "opened_at", "source", "source_version", "draws"],
        _RECENT_SIGNALS,
    )
    recent = signals.group_by(*scope, "position", "subject").agg(
        pl.max("opened_at"), panel=members().sort()
    )
    if len(signals) == _RECENT_SIGNALS:  # The page may end within a case.
        recent = recent.filter(pl.col("position") > pl.col("position").min())
    recent = recent.sort(*["opened_at"] * (not recent["opened_at"].has_nulls()), "position")
    older = unseen.join(recent, on=scope, how="anti", nulls_equal=True, maintain_order="left")
    cases = pl.concat(part.select(*scope, "panel") for part in (older, recent))
    latest = cases.group_by(scope).tail(_RECENT_CASES).with_row_index()
    counts = latest.group_by(*scope, "panel").agg(pl.len(), pl.max("index"))
    commonest = counts.sort("len", "index").unique(scope, keep="last").sort(scope)
    for schema_id, domain, panel in commonest.select(*scope, "panel").iter_rows():
        yield (schema_id, domain), tuple(panel)


def _row(
    fits: Fits,
    catalog: Catalog,
    max_error: float,
    schema_id: str,
    domain: str | None,
    panel: Panel,
    cases: pl.DataFrame,
) -> pl.DataFrame:
    policy = catalog.policy(schema_id, domain)
    bound = bound_for(fits, catalog, max_error, schema_id, domain, panel)
    stage = Stage(is_memory_alone(panel))
    certifier = certifier_for(fits, catalog, max_error, schema_id, domain, stage)
    cases = with_errors(
        with_acceptance(fits, catalog, schema_id, domain, stage.of(cases), max_error)
    )
    if isinstance(certifier, str) or certifier.panels.untested(panel):
        cases = cases.with_columns(accepted=False)
    else:  # What an earlier version answered says nothing of what will be accepted now.
        replaced = pl.Series(list(certifier.panels.replaced_by(panel)), dtype=pl.String).implode()
        cases = cases.filter(pl.col("panel").list.set_intersection(replaced).list.len() == 0)
    accepted = pl.col("accepted")
    weight = pl.col("weight").filter(accepted)
    errors = (pl.col("weight") * pl.col("error")).filter(accepted).sum()
    error = (errors / weight.sum()).fill_nan(None)
    low, high = wilson(error, weight.sum() ** 2 / (weight**2).sum())
    return cases.select(
        error=error,
        error_low=low,
        error_high=high,
        schema_id=pl.lit(schema_id),
        domain=pl.lit(domain, pl.String),
        max_error=pl.lit(max_error),
        threshold=pl.lit(bound.threshold, pl.Float64).clip(policy.least_probability),
        cases=pl.sum("weight").round().cast(pl.UInt32),
        accepted=weight.sum().round().cast(pl.UInt32),
        errors=errors.round().cast(pl.UInt32),
        unknown=pl.col("weight").filter(accepted, "unknown").sum().round().cast(pl.UInt32),
        reason=pl.lit(bound.reason, pl.String),
        outcomes_needed=pl.lit(bound.outcomes_needed, pl.Int64),
        note=pl.lit(bound.note, pl.String),
        stopped=pl.lit(bound.stopped),
        unit=pl.lit(catalog.task(schema_id, domain).unit),
    )
