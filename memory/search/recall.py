"""Recalls the history of similar cases: vector and full-text search, filtered first, then fused."""

from collections.abc import Callable, Mapping, Sequence

import polars as pl

from trackrecord.store.history.selection import Selection
from trackrecord.store.history.table import History

Search = Callable[[int, Sequence[str] | None], list[str]]
"""Gives up to so many case ids, the most similar first, among those listed or among all."""

_OVERSAMPLE = 4
_EXACT_BELOW = 3000
_FUSION_RANK = 60


def recall(
    history: History,
    selection: Selection,
    searches: Mapping[str, Search],
    columns: Sequence[str],
    cases: int,
) -> pl.DataFrame:
    """The selected rows of the most similar cases, the best first, by reciprocal rank fusion.

    `found_by` names the searches that found each case.
    """
    wanted = list(dict.fromkeys(["row", "case_id", *columns]))
    found = pl.concat(
        _top(history, selection, search, wanted, cases).with_columns(found_by=pl.lit(name))
        for name, search in searches.items()
    )
    if len(searches) == 1:
        return found.sort("rank", "row").select(*columns, "found_by")
    fused = (
        found.unique(["case_id", "found_by"])
        .group_by("case_id")
        .agg(
            pl.col("found_by").sort().str.join(" and "),
            score=(1 / (_FUSION_RANK + pl.col("rank"))).sum(),
        )
        .sort("score", "case_id", descending=[True, False])
        .head(cases)
    )
    rows = found.unique("row").sort("row").drop("found_by")
    return fused.join(rows, on="case_id", maintain_order="left_right").select(*columns, "found_by")


def _top(
    history: History, selection: Selection, search: Search, columns: Sequence[str], cases: int
) -> pl.DataFrame:
    """Return the rows of the best cases that the selection allows, however few of all cases it allows."""

    def ranked(ids: list[str]) -> pl.DataFrame:
        allowed = ids if selection.case_ids is None else [i for i in ids if i in selection.case_ids]
        rows = history.frame(selection.but(case_ids=allowed), columns)
        ranks = pl.DataFrame({"case_id": allowed}, {"case_id": pl.String}).with_row_index("rank")
        return rows.join(ranks, on="case_id").with_columns(pl.col("rank").rank("dense"))

    # Most filters let enough of the nearest cases through, which saves listing all that they allow.
    nearest = search(depth := cases * _OVERSAMPLE, None)
    rows = ranked(nearest)
    if rows["case_id"].n_unique() < cases and len(nearest) == depth:
        allowed = history.frame(selection, ["case_id"])["case_id"].unique()
        if len(allowed) <= _EXACT_BELOW:
            nearest = search(cases, allowed.to_list()) if len(allowed) else []
        else:
            nearest = _widened(search, allowed, cases, depth)
        rows = ranked(nearest)
    return rows.filter(pl.col("rank") <= cases)


def _widened(search: Search, allowed: pl.Series, cases: int, depth: int) -> list[str]:
    while True:
        nearest = pl.Series(search(depth := depth * 8, None), dtype=pl.String)
        kept = nearest.filter(nearest.is_in(allowed.implode()))
        if len(kept) >= cases or len(nearest) < depth:
            return kept.head(cases).to_list()
