"""Holds the decisions that were made under each bound against their outcomes."""

import json
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import polars as pl

from trackrecord.calibration.risk import sequential_test
from trackrecord.calibration.sampling import design
from trackrecord.constrainer.policy import AUDIT
from trackrecord.signals.fingerprints import in_samples
from trackrecord.signals.values.labels import label
from trackrecord.store.history.selection import Selection
from trackrecord.store.log.catalog import Catalog
from trackrecord.store.records.breaches import (
    Breach,
    add_breach,
    answered_at,
    breach_entry,
    fitted_on,
    is_active,
    last_breach,
    standing,
)
from trackrecord.store.records.changes import last_change
from trackrecord.store.records.decisions import under_bounds
from trackrecord.store.records.labels import asked_for, draws
from trackrecord.store.samples import UNIT
from trackrecord.store.store import Store

_COLUMNS = (
    *UNIT,
    "position",
    "schema_id",
    "domain",
    "labelled_in",
    "automated_correct",
    "label_probability",
    "audit",
    "outcome",
    "outcome_facts",
)
_FIELDS = "fields_accepted", "fields_graded", "fields_wrong"
_ALERT = pl.Schema(
    dict.fromkeys(("kind", "domain", "label"), pl.String)
    | dict.fromkeys(("error_since", "p_value", "max_error"), pl.Float64)
    | {"n_since": pl.Int64}
)
_NEIGHBOURS = 30
_STREAMS = 3
"""The outcomes that came by themselves, the audits and the labels that were asked for share the risk."""


def breach_alerts(store: Store, selection: Selection) -> pl.DataFrame:
    """Return the breaches that no calibration has answered, recorded or not, in the columns of drift's alerts."""
    catalog = store.catalog(version := store.pin(selection.version))
    rows = [
        {
            "kind": "bound",
            "domain": breach.domains[0] if len(breach.domains) == 1 else None,
            "label": breach.label,
            "error_since": breach.errors / breach.labels,
            "n_since": breach.labels,
            "p_value": breach.p_value,
            "max_error": breach.max_error,
        }
        for breach in (*standing(catalog), *_new_breaches(store, catalog, version))
        if not breach.unanswered
        and selection.schema_id in (None, breach.schema_id)
        and (selection.domains is None or {*selection.domains} & {*breach.domains})
    ]
    return pl.DataFrame(rows, _ALERT)


def record_breaches(store: Store) -> None:
    """Look for new breaches and record them, so that decisions can rest on them and still replay."""
    version = store.pin()
    for breach in _new_breaches(store, store.catalog(version), version):
        store.writer.write(partial(add_breach, breach=breach))


def with_new_breaches(store: Store, catalog: Catalog, version: int) -> Catalog:
    """Return the catalog as the next decision would find it, with the breaches that are not yet recorded."""
    found = list(map(breach_entry, _new_breaches(store, catalog, version)))
    return catalog.supposing(*found) if found else catalog


def _new_breaches(store: Store, catalog: Catalog, version: int) -> Iterator[Breach]:
    for (number, schema_id, name, bound), own in _watched(store, catalog, version):
        policy = catalog.policy(schema_id, own["domain"][0])
        facts = catalog.schema(schema_id).required
        own = _with_errors(own, len(facts)) if name is None else _with_misses(own, facts[0], name)
        groups = own.partition_by("domain") if policy.per_domain else [own]
        drawn_at = max((draw.version for draw in draws(catalog)), default=0)
        for group in filter(len, groups):
            risk = sequential_test.RISK / len(groups) / _STREAMS
            tests = _tests(group, bound, policy.audit_share, drawn_at, risk)
            p_value, run = min(tests, key=lambda test: test[0])
            if p_value <= risk:
                yield Breach(
                    policy=number,
                    schema_id=schema_id,
                    domains=group["domain"].unique().sort().to_list(),
                    max_error=bound,
                    label=name,
                    labels=run["labels"].sum(),
                    errors=run["errors"].sum(),
                    from_position=run["position"].min(),
                    version=version,
                    p_value=p_value * sequential_test.RISK / risk,
                )


def _watched(store: Store, catalog: Catalog, version: int) -> Iterable[tuple[Any, pl.DataFrame]]:
    """Group the decisions made under a bound by the policy that now governs them, schema, class and bound."""
    if (decided := under_bounds(store.log, version, catalog)).is_empty():
        return ()
    units = store.history.frame(Selection(version=version, decided=True), [*_COLUMNS, *_FIELDS])
    decided = decided.join(units.unique(UNIT), on=UNIT, nulls_equal=True, maintain_order="left")
    decided = _since_the_last_breach(catalog, decided).unique(
        ["label", "bound", *UNIT], keep="first", maintain_order=True
    )
    scopes = decided.select("schema_id", "domain").unique()
    numbers = pl.Series("policy", [catalog.policy_for(*scope) for scope in scopes.rows()], pl.Int64)
    for more, on in (
        (scopes.with_columns(numbers), scopes.columns),
        (asked_for(store.log, version), UNIT),
    ):
        decided = decided.join(more, on, "left", nulls_equal=True, maintain_order="left")
    return decided.group_by("policy", "schema_id", "label", "bound", maintain_order=True)


def _with_misses(decided: pl.DataFrame, fact: str, name: str) -> pl.DataFrame:
    """Keep the cases of one class, and mark as an `error` each that was accepted with another answer."""
    truths = decided.filter(outcome="truth").drop_nulls("outcome_facts")
    members = [
        facts
        for facts in truths["outcome_facts"].unique()
        if label(json.loads(facts).get(fact)) == name
    ]
    errors = (~pl.col("automated_correct")).fill_null(False).cast(pl.Int64)
    return truths.filter(pl.col("outcome_facts").is_in(members)).with_columns(
        labels=1, errors=errors, stake=1.0, error=errors.cast(pl.Float64)
    )


def _with_errors(accepted: pl.DataFrame, fields: int) -> pl.DataFrame:
    """Add each case's `error` and `stake`: by field, the wrong share of its accepted fields, and their share of all."""
    correct, count = pl.col("automated_correct"), pl.col("fields_accepted")
    return accepted.with_columns(
        labels=pl.coalesce("fields_graded", correct.is_not_null().cast(pl.Int64)),
        errors=pl.coalesce("fields_wrong", (~correct).cast(pl.Int64), 0),
        stake=(count / fields).fill_null(1),
    ).with_columns(error=pl.col("errors") / count.fill_null(1))


def _since_the_last_breach(catalog: Catalog, accepted: pl.DataFrame) -> pl.DataFrame:
    """Keep the decisions made since the last breach was answered. While a breach stands, keep none of its scope."""
    then = catalog.at(fitted_on(catalog, catalog.active_calibration or 0))

    def watched_from(schema_id: str, domain: str | None) -> int | None:
        # A change that the calibration knows of was dealt with, whatever outcomes come in for it later.
        start = change.version if (change := last_change(then, schema_id)) else 0
        if (breach := last_breach(catalog, schema_id, domain)) is None:
            return start
        return None if is_active(catalog, breach) else max(start, answered_at(catalog, breach))

    scopes = accepted.select("schema_id", "domain").unique()
    starts = pl.Series("start", [watched_from(*scope) for scope in scopes.rows()], pl.Int64)
    accepted = accepted.join(
        scopes.with_columns(starts), scopes.columns, nulls_equal=True, maintain_order="left"
    )
    return accepted.filter(pl.col("decided_in") > pl.col("start"))


def _tests(
    accepted: pl.DataFrame, max_error: float, audit_share: float, drawn_at: int, risk: float
) -> Iterator[tuple[float, pl.DataFrame]]:
    """Each stream's p-value, and its run of decisions that speaks most against the bound."""
    own = accepted.filter(in_samples(AUDIT, audit_share)) if audit_share else accepted
    found = sequential_test.evidence(
        own["error"].to_numpy(), max_error, own["stake"].to_numpy(), risk
    )
    yield found.p_value, own[found.run]
    audited = accepted.filter("audit").drop_nulls("label_probability")
    # The least probability of an audit around a case is what an even sample would give it.
    level = pl.col("label_probability").rolling_min(_NEIGHBOURS, min_samples=1)
    stakes = (
        audited.select(pl.col("stake") * level / pl.col("label_probability")).to_series().to_numpy()
    )
    found = sequential_test.evidence(audited["error"].to_numpy(), max_error, stakes, risk)
    yield found.p_value, audited[found.run]
    asked = accepted.drop_nulls("draw").sort("draw", "turn")
    stakes = (design.FLOOR / asked["oversampling"].to_numpy()).clip(0, 1) * asked[
        "stake"
    ].to_numpy()
    allowed = _allowed_among_the_rest(accepted, max_error, drawn_at)
    found = sequential_test.evidence(asked["error"].to_numpy(), allowed, stakes, risk)
    yield found.p_value, asked[found.run]


def _allowed_among_the_rest(accepted: pl.DataFrame, max_error: float, drawn_at: int) -> float:
    """Return the error rate allowed among drawn cases, which is higher if the labelled ones passed over were right."""
    known = accepted.filter(pl.col("draw").is_null(), pl.col("labelled_in") <= drawn_at)
    everything, passed_over = (float(own["stake"].sum()) for own in (accepted, known))
    spare_errors = max_error * everything - float((known["error"] * known["stake"]).sum())
    return max(max_error, spare_errors / max(everything - passed_over, 1))
