"""Finds the labels that another has taken the place of, so that memory stops repeating them."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import polars as pl

from trackrecord.signals.embedding_model import Vectors

_HISTORY = 200
"""A label is new if so many truths came before its first."""
_NEIGHBOURS, _MOST_CASES, _MOST_NEW = 3, 10, 100
_SURE_AT = 5
"""From so many truths of a new label, and none of the old, the old one's truths count fully for it."""


def new_labels(truths: pl.DataFrame) -> pl.DataFrame:
    """Return each `label` that came late: the `places` of its first cases, the `first`, and its count of `cases`."""
    index = pl.col("index")
    labels = (
        truths.with_row_index()
        .group_by("label")
        .agg(places=index.head(_MOST_CASES), first=index.min(), cases=pl.len())
    )
    new = labels.filter(pl.col("first") >= _HISTORY).sort("first")
    # Where answers seldom recur, as numbers do, a new one is no news.
    return new if len(new) <= _MOST_NEW else new.clear()


def replacements(
    truths: pl.DataFrame, earlier: Callable[[int, Sequence[int]], Sequence[str]]
) -> pl.DataFrame:
    """Return each `old` label, the `new` one that has replaced it, and the `cases` that show it.

    `truths` has each `label`, oldest first. `earlier` gives, from the place where a label first
    appears and the places of its first cases, what those cases would have been called before.
    """
    last = dict(truths.with_row_index().group_by("label").agg(pl.max("index")).iter_rows())
    found, earliest_end = [], min(last.values(), default=0)
    # Only a label that began after another's last truth is worth the search.
    could_replace = new_labels(truths).filter(pl.col("first") > earliest_end)
    for name, places, first, cases in could_replace.iter_rows():
        called = Counter(earlier(first, places))
        if (
            called
            and (old := called.most_common(1)[0])[1] > called.total() / 2
            and last.get(old[0], first) < first
        ):
            found.append((old[0], name, cases))
    schema = {"old": pl.String, "new": pl.String, "cases": pl.Int64}
    return pl.DataFrame(found, schema, orient="row").sort("cases", "new").unique("old", keep="last")


def faded(cases: pl.DataFrame, vectors: Vectors) -> pl.DataFrame:
    """Return the `facts` that each remembered case now stands for, and the `trust` that they deserve."""
    known = (
        cases.with_row_index("row")
        .filter(~pl.col("is_void"))
        .select("row", "facts", "_schema_id", "_known_at", "_version", "_case_id")
        .sort("_known_at", "_version", "_case_id")
    )
    found = [cases.select("facts", trust=1.0).with_row_index("row").filter(cases["is_void"])]
    for own in known.partition_by("_schema_id"):
        replaced = replacements(own.select(label="facts"), partial(_called_before, own, vectors))
        own = own.join(replaced, left_on="facts", right_on="old", how="left")
        trust = (pl.col("cases") / _SURE_AT).clip(0, 1).fill_null(1)
        found.append(own.select("row", facts=pl.coalesce("new", "facts"), trust=trust))
    return pl.concat(found).sort("row").drop("row")


def _called_before(
    cases: pl.DataFrame, vectors: Vectors, first: int, places: Sequence[int]
) -> list[str]:
    rows = cases["row"].to_numpy()
    cosines = (vectors[rows[places]] @ vectors.T)[:, rows[:first]]
    nearest = np.argpartition(cosines, -_NEIGHBOURS)[:, -_NEIGHBOURS:]
    return cases["facts"].gather(nearest.ravel()).to_list()
