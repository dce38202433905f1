"""What an import does to answers that the store already has from the same source on the same case."""

from collections.abc import Iterator
from datetime import timedelta

import polars as pl

_VOICE = {
    "case_id": pl.String,
    "subject": pl.String,
    "source": pl.String,
    "source_version": pl.String,
    "sample": pl.Int64,
}
_TICK = timedelta(microseconds=1)
_A_FEW_TICKS = timedelta(milliseconds=1)


def after_those_they_correct(fresh: pl.DataFrame, stored: pl.DataFrame) -> pl.DataFrame:
    """Move a new answer with the very time of a stored one to a microsecond after it, since it is a correction."""
    if "at" not in fresh.columns or stored.is_empty():
        return fresh
    pairs = (
        _voiced(fresh)
        .with_row_index()
        .join(stored, list(_VOICE), nulls_equal=True, suffix="_stored")
    )
    ties = pairs.filter(pl.col("at_stored").is_between("at", pl.col("at") + _A_FEW_TICKS))
    latest = ties.group_by("index").agg(after=pl.max("at_stored") + _TICK)
    moved = fresh.with_row_index().join(latest, "index", "left", maintain_order="left")
    return moved.with_columns(at=pl.coalesce("after", "at")).drop("index", "after")


def revision_notes(
    offered: pl.DataFrame, fresh: pl.DataFrame, stored: pl.DataFrame
) -> Iterator[str]:
    if stored.is_empty() or offered.is_empty():
        return
    if count := len(_voiced(fresh).join(stored, list(_VOICE), "semi", nulls_equal=True)):
        yield (
            f"{count:,} answers are a source's second on a case, where its others stay as they were; if they "
            "are of another run or model, keep them apart with --source or a source_version"
        )
    last = stored.sort("at", maintain_order=True).unique(list(_VOICE), keep="last")
    replaced = stored.join(last, ["source", "id"], "anti").join(offered, ["source", "id"], "semi")
    restated = last.join(offered, ["source", "id"], "semi").select(list(_VOICE))
    known = pl.concat([restated, _voiced(fresh).select(list(_VOICE))])
    if count := len(replaced.join(known, list(_VOICE), "anti", nulls_equal=True)):
        yield passed_over(count, "answers", "a later time in `at`, or another source_version")


def passed_over(count: int, what: str, remedy: str) -> str:
    return (
        f"{count:,} {what} were imported before and have since been replaced, and the replacements "
        f"stand; to go back to them, give them {remedy}"
    )


def _voiced(signals: pl.DataFrame) -> pl.DataFrame:
    return pl.concat([pl.DataFrame(schema=_VOICE), signals], how="diagonal")
