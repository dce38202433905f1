"""The cases whose labels were asked for, as the store has them at one version."""

from functools import lru_cache

import polars as pl

from trackrecord.calibration.sampling import audits, design
from trackrecord.constrainer.policy import AUDIT
from trackrecord.signals.fingerprints import lots
from trackrecord.store.history.selection import Selection
from trackrecord.store.log.catalog import Catalog
from trackrecord.store.records.labels import asked_for, draws
from trackrecord.store.store import Store

UNIT = ["case_id", "subject"]


def units_at(store: Store, version: int) -> pl.DataFrame:
    """Return every case and subject at a version, with the columns of `sampling.with_progress`."""
    return _units(store, version, store.log.head().erasures)


def has_sample(catalog: Catalog) -> bool:
    """Whether labels may ever have been asked for, by a draw or by audits."""
    return bool(draws(catalog)) or any(p.is_bounded or p.audit_share for p in catalog.policies)


def with_sample(store: Store, version: int, rows: pl.DataFrame) -> pl.DataFrame:
    """Add the columns of `design.OUTSIDE`. They do not depend on which rows were selected."""
    if not has_sample(store.catalog(version)):
        return rows.with_columns(**design.OUTSIDE)
    found = _sample(store, version, store.log.head().erasures)
    rows = rows.join(found, on=UNIT, how="left", nulls_equal=True, maintain_order="left")
    return rows.with_columns(pl.coalesce(name, none) for name, none in design.OUTSIDE.items())


def is_requested() -> pl.Expr:
    """Whether a unit of history was escalated or audited under a bound."""
    return lots(AUDIT) < pl.col("label_probability")


@lru_cache(maxsize=1)
def _sample(store: Store, version: int, _erasures: int) -> pl.DataFrame:
    """Where both a draw and audits reached a unit, estimates go by the draw, and the bound by both."""
    units = store.history.frame(Selection(version=version, under_audit=True), audits.COLUMNS)
    units = units.unique(UNIT).sort("position", "subject")
    audited = audits.design(units.with_columns(lot=lots(AUDIT), requested=is_requested()))
    made = draws(store.catalog(version))
    if not made or (drawn := design.sample(units_at(store, version), made)) is None:
        return audited.drop("is_answered").with_columns(oversampling=1.0)
    both = drawn.join(audited, UNIT, "left", nulls_equal=True, suffix="_audited")
    chance, is_reached = pl.col("label_probability"), pl.col("sample_weight").is_not_null()
    by_either = pl.when("is_answered").then(chance + (1 - chance) / pl.col("sparsity"))
    return both.select(
        *(*UNIT, "oversampling", "label_level"),
        *(pl.coalesce(name, f"{name}_audited") for name in ("sample_weight", "sparsity")),
        *(
            pl.col(name) | pl.col(f"{name}_audited").fill_null(False)
            for name in ("asked", "surplus")
        ),
        label_probability=pl.when(is_reached).then(by_either).otherwise(chance),
    )


def progress(store: Store, version: int) -> pl.DataFrame:
    """Count for each draw the labels that were `asked` for, and those `labelled`, `skipped` or `waiting`."""
    if not draws(store.catalog(version)):
        return pl.DataFrame(
            schema=dict.fromkeys(("draw", "asked", "labelled", "skipped", "waiting"), pl.Int64)
        )
    is_labelled = pl.col("labelled_in").is_not_null()
    counts = (
        units_at(store, version)
        .drop_nulls("draw")
        .group_by("draw")
        .agg(
            asked=pl.len(),
            labelled=is_labelled.sum(),
            skipped=(pl.col("reached") & ~is_labelled).sum(),
            waiting=(~pl.col("reached") & ~is_labelled).sum(),
        )
    )
    return counts.cast(pl.Int64).sort("draw")


@lru_cache(maxsize=1)
def _units(store: Store, version: int, _erasures: int) -> pl.DataFrame:
    # A draw asks people, so a case that only a score has graded is still to be labelled.
    rows = store.history.frame(Selection(version=version), [*design.COLUMNS, "checked_in"])
    rows = rows.drop("labelled_in").rename({"checked_in": "labelled_in"})
    units = rows.unique(UNIT).sort("position", "subject")
    return design.with_progress(units, asked_for(store.log, version))


def drawn_units(store: Store, version: int, wanted: pl.Expr) -> pl.DataFrame:
    """Return those of the units whose labels were asked for that are `wanted`, in the order to label them."""
    if not draws(store.catalog(version)):
        names = dict.fromkeys((*UNIT, "domain", "why"), pl.String)
        return pl.DataFrame(
            schema=names | {"draw": pl.Int64, "turn": pl.Int64, "chance": pl.Float64}
        )
    units = units_at(store, version).drop_nulls("draw").filter(wanted).sort("draw", "turn")
    return units.select(*UNIT, "domain", "draw", "turn", "chance", why=pl.lit("asked"))


def label_queue(store: Store, version: int) -> pl.DataFrame:
    """Return the units that wait for a label: audits, escalations under a bound, and then those asked for."""
    drawn = drawn_units(store, version, pl.col("labelled_in").is_null())
    queued = waiting_for_people(store, version)
    queued = queued.join(drawn, UNIT, "anti", nulls_equal=True, maintain_order="left")
    return pl.concat([queued, drawn], how="diagonal")


def waiting_for_people(store: Store, version: int) -> pl.DataFrame:
    """Return the audits and then the escalations that nobody has answered, each oldest first, and `why` it waits."""
    columns = [*UNIT, "position", "schema_id", "domain", "action", "reviewer", "label_probability"]
    unsettled, catalog = Selection(version=version, unsettled=True), store.catalog(version)
    rows = store.history.frame(unsettled.but(under_audit=True), columns).filter(is_requested())
    if any(policy.fixes_audits for policy in catalog.stated_policies()):
        # With audits turned off, no probability of a label is recorded, but escalations still wait.
        escalated = store.history.frame(unsettled.but(action="escalate"), columns)
        scopes = escalated.select("schema_id", "domain").unique()
        scopes = scopes.filter(
            pl.Series([catalog.policy(*own).is_bounded for own in scopes.rows()], dtype=pl.Boolean)
        )
        escalated = escalated.join(scopes, scopes.columns, "semi", nulls_equal=True)
        rows = pl.concat([rows, escalated.with_columns(label_probability=1.0)])
    units = rows.unique(UNIT, keep="first").filter(
        pl.col("reviewer").is_null() | (pl.col("action") != "accept")
    )
    why = pl.when(action="escalate").then(pl.lit("escalation")).otherwise(pl.lit("audit"))
    return (
        units.with_columns(why=why)
        .sort("why", "position", "subject")
        .select(*UNIT, "domain", "why", chance="label_probability")
    )
