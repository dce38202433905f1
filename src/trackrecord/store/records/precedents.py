"""Whether precedents are on, the truths that they read, and the cases that they answer."""

import json
from datetime import timedelta
from functools import lru_cache

import polars as pl

from trackrecord.signals.signal import PLAIN, PRECEDENT, Signal
from trackrecord.store.legacy.rows import NO_TRUTH
from trackrecord.store.log.catalog import Catalog, entry
from trackrecord.store.log.log import Log
from trackrecord.store.log.rows import RECALLED, UNDONE, Row
from trackrecord.store.log.staging import Staging
from trackrecord.store.log.times import believed_time, known_at, sorted_as_stated
from trackrecord.store.log.wanted import Keys
from trackrecord.store.records.cases import stored_cases
from trackrecord.store.records.outcomes import OUTCOME_COLUMNS
from trackrecord.store.records.signals import signal_row

_LIVE = timedelta(minutes=1)
"""A signal dated longer than this before it was stored is of the past, and not of a running system."""


def are_on(catalog: Catalog) -> bool:
    rows = catalog.rows("precedents")
    return bool(rows) and rows[-1].id == "on"


def were_ever_on(catalog: Catalog) -> bool:
    return any(row.id == "on" for row in catalog.rows("precedents"))


def are_left_to_the_store(catalog: Catalog) -> bool:
    """Whether nobody has turned them on or off."""
    return not catalog.rows("precedents")


def are_withdrawn(catalog: Catalog) -> bool:
    """Whether the store may hold precedents, which no longer count."""
    return were_ever_on(catalog) and not are_on(catalog)


@lru_cache(maxsize=64)
def without_precedents(catalog: Catalog) -> Catalog:
    """Return the catalog as it would be with precedents turned off, which is what a scorer decides by."""
    return catalog.supposing(entry("precedents", "off")) if are_on(catalog) else catalog


def switch(txn: Staging, on: bool) -> None:
    if on != are_on(txn.catalog) or are_left_to_the_store(txn.catalog):
        txn.add(entry("precedents", "on" if on else "off"))


def has_a_namesake(txn: Staging) -> bool:
    """Whether an ordinary source took the name before it was kept for precedents."""
    return (
        not were_ever_on(txn.catalog)
        and len(txn.frame(["signal"], ["key"], source=[PRECEDENT])) > 0
    )


def precedent_row(signal: Signal) -> Row:
    return signal_row(signal, is_time_claimed=False)._replace(status=RECALLED)


def truths(txn: Staging, case_ids: Keys) -> pl.DataFrame:
    """Return the `case_id`, `text`, `schema_id` and true `facts` of those cases that have one subject or none.

    The truth was stored at `version`, and `known_at` a time if one `is_stated` or its case is of the
    past. `cutoff` is the last time whose truths the case itself may read.
    """
    rows = (
        txn.frame(["outcome"], OUTCOME_COLUMNS, key=case_ids)
        .drop_nulls("id")
        .filter(status="truth")
    )
    rows = sorted_as_stated(rows, ["key", "subject"]).with_columns(
        stated=pl.when(pl.col("at").is_not_null()).then(known_at().clip(upper_bound="recorded_at"))
    )
    found = rows.group_by(case_id="key").agg(
        pl.last("facts", "stated"),
        version=pl.last("seq"),
        first_version=pl.min("seq"),
        first_stated=pl.min("stated"),
        subjects_resolved=pl.n_unique("subject"),
    )
    found = found.filter(pl.col("subjects_resolved") == 1, pl.col("facts") != NO_TRUTH)
    for rename in txn.catalog.renames:
        plain = found["facts"].filter(found["facts"].str.starts_with('{"answer":')).unique()
        names = {facts: rename.of_json(facts) for facts in plain if len(json.loads(facts)) == 1}
        found = (
            found.with_columns(pl.col("facts").replace(names)) if rename.since <= txn.now else found
        )
    return (
        found.join(to_recall_by(txn, found["case_id"]), "case_id")
        .join(_past_openings(txn, found["case_id"]), "case_id", "left")
        .select(
            *("case_id", "text", "schema_id", "facts", "version", "first_version"),
            known_at=pl.coalesce("stated", "opened_at"),
            is_stated=pl.col("stated").is_not_null(),
            cutoff=pl.coalesce("opened_at", "first_stated"),
        )
        .sort("version", "case_id")
    )


def to_recall_by(txn: Staging, case_ids: Keys) -> pl.DataFrame:
    """Return the `case_id`, `text` and `schema_id` of those cases that do not declare several subjects."""
    cases = stored_cases(txn, case_ids).filter(pl.col("subjects").list.len().fill_null(0) <= 1)
    return cases.select("case_id", "text", pl.col("schema_id").fill_null(PLAIN))


def changes(txn: Staging, after: int) -> pl.DataFrame:
    """Return each `case_id` with an outcome, details or a vector after that version, and whether it `has_outcome`."""
    of_outcomes = ["outcome", UNDONE]
    rows = txn.frame([*of_outcomes, "case", "vector"], ["key", "kind"], after=after)
    return rows.group_by(case_id="key").agg(has_outcome=pl.col("kind").is_in(of_outcomes).any())


def progress_of_cases(txn: Staging, source_version: str) -> pl.DataFrame:
    """Return whether each `case_id` is `resolved`, `answered`, `accepted` and `recalled`.

    It is `accepted` only with no answer since, and `recalled` only under this version.
    """
    columns = ["key", "kind", "status", "source_version", "seq", "pos"]
    rows = txn.frame(["case", "signal", "decision", "outcome"], columns)
    is_news = (pl.col("kind") != "outcome") & pl.col("status").ne_missing(RECALLED)
    is_recalled = (pl.col("status") == RECALLED) & pl.col("source_version").str.starts_with(
        source_version
    )
    return (
        rows.sort("seq", "pos")
        .group_by(case_id="key", maintain_order=True)
        .agg(
            resolved=(pl.col("kind") == "outcome").any(),
            answered=(pl.col("kind") == "signal").any(),
            accepted=pl.col("status").filter(is_news).last().eq_missing("accept"),
            recalled=is_recalled.any(),
        )
    )


def erased_ids(txn: Staging) -> frozenset[str]:
    begun = txn.catalog.rows("erasure_begun")
    return _erased_by(txn.log, begun[-1].seq) if begun else frozenset()


@lru_cache(maxsize=2)
def _erased_by(log: Log, version: int) -> frozenset[str]:
    return frozenset(log.frame(version, ["erased"], ["key"])["key"])


def _past_openings(txn: Staging, case_ids: Keys) -> pl.DataFrame:
    signals = txn.frame(
        ["signal"], ["key", "status", "time_basis", "at", "recorded_at"], key=case_ids
    )
    of_the_past = signals.filter(
        pl.col("status").ne_missing(RECALLED), believed_time() < pl.col("recorded_at") - _LIVE
    )
    return of_the_past.group_by(case_id="key").agg(opened_at=pl.min("at"))
