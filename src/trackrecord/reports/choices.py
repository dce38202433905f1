"""What a store has to choose from, and what a choice of filters comes to."""

from collections.abc import Mapping, Sequence

import polars as pl

from trackrecord.calibration.metrics.series import oldest_first
from trackrecord.errors import shown
from trackrecord.signals.signal import PLAIN
from trackrecord.store.history.selection import Selection
from trackrecord.store.history.table import History
from trackrecord.store.store import Store

_RECENT = 20_000


def basis(store: Store, selection: Selection) -> str:
    lists = {"source": selection.sources, "domain": selection.domains}
    filters = [f"{name} {' or '.join(values)}" for name, values in lists.items() if values]
    filters += [f"schema {selection.schema_id}"] if selection.schema_id else []
    times = {"from": selection.since, "before": selection.until}
    filters += [f"{name} {at:%Y-%m-%d %H:%M} UTC" for name, at in times.items() if at]
    version = store.pin(selection.version)
    return f"the store {store.address.place} at version {version:,}, with {'; '.join(filters) or 'no filter'}"


def mismatch(
    history: History, selection: Selection, choices: Mapping[str, Sequence[str]]
) -> str | None:
    schemas = [selection.schema_id] if selection.schema_id else None
    named = {"source": selection.sources, "domain": selection.domains, "schema": schemas}
    for kind, names in named.items():
        if unknown := [name for name in names or () if name not in choices[kind]]:
            return f"nothing matches the {kind} {shown(unknown[0])}; the store has {shown(list(choices[kind]), 300)}"
    is_filtered = selection != Selection(version=selection.version)
    if is_filtered and history.page(selection, ["case_id"], 1).is_empty():
        undated = "; a filter on time leaves out signals that have none" * bool(
            selection.since or selection.until
        )
        return f"nothing matches these filters{undated}"
    return None


def versions(history: History, version: int | None) -> list[str]:
    """The versions of sources that have several, the newest first, and then the sources."""
    voice = ["source", "source_version"]
    rows = history.frame(Selection(rows="all", version=version), ["row", "at", *voice])
    voices = oldest_first(rows).unique(voice, keep="first", maintain_order=True).reverse()
    several = voices.filter(pl.len().over("source") > 1)
    named = several.select(pl.format("{}@{}", "source", pl.col("source_version").fill_null("")))
    return [*named.to_series(), *voices["source"].unique().sort()]


def common_answers(history: History, selection: Selection) -> pl.DataFrame:
    """Return each `answer` that recurs among the latest labels, the commonest first, with its `domains`."""
    columns = ["case_id", "domain", "answer", "truth", "question", "tolerance"]
    rows = history.page(selection.but(schema_id=PLAIN), columns, _RECENT)
    rows = rows.filter(pl.col("question").is_null(), pl.col("tolerance").is_null())
    labels = pl.concat(rows.select("case_id", "domain", answer=own) for own in ("answer", "truth"))
    counts = (
        labels.drop_nulls("answer")
        .unique()
        .group_by("answer")
        .agg(count=pl.len(), domains=pl.col("domain").unique())
    )
    return counts.filter(pl.col("count") > 1).sort("count", "answer", descending=[True, False])


def labels_for(common: pl.DataFrame, domain: str | None) -> list[str]:
    """Return the `common_answers` of a domain and of those that share one with it. A new domain gets them all."""
    labels = [
        (answer, set(domains)) for answer, domains in common.select("answer", "domains").rows()
    ]
    related = set().union(*(domains for _, domains in labels if domain in domains))
    return [answer for answer, domains in labels if not related or domains & related]
