"""Finds the two sources or versions that a comparison names."""

import polars as pl

from trackrecord.calibration.metrics.contrast import COLUMNS, Contrast, contrast
from trackrecord.errors import Invalid, NotFound, shown
from trackrecord.store.grades import read_grades
from trackrecord.store.history.selection import Selection
from trackrecord.store.store import Store


def compare(store: Store, selection: Selection, a: str, b: str) -> Contrast:
    selection = selection.but(rows="counted_by_version")
    everything = Selection(rows="all", version=selection.version)
    voices = store.history.frame(everything, ["source", "source_version"]).unique().sort(pl.all())
    (source_a, is_a), (source_b, is_b) = (_named(voices, name) for name in (a, b))
    if a == b:
        raise Invalid(f"{shown(a)} is named twice; for a version write SOURCE@VERSION", "b")
    rows = read_grades(store, [selection.but(sources=(source_a, source_b))], [*COLUMNS, "counted"])
    return contrast((a, b), rows.filter(is_a), rows.filter(is_b))


def _named(voices: pl.DataFrame, name: str) -> tuple[str, pl.Expr]:
    """Return the source that a name means, and a filter for its rows.

    The name is a source, `SOURCE@VERSION`, or a version that only one source has.
    """
    source, version = pl.col("source"), pl.col("source_version")
    if name in voices["source"]:
        return name, (source == name) & pl.col("counted")
    in_full = pl.format("{}@{}", source, version.fill_null(""))
    for is_named in (in_full == name, version == name):
        if len(found := voices.filter(is_named)) == 1:
            return found["source"][0], is_named
    known = voices.select(
        pl.concat_str(source, version, separator="@", ignore_nulls=True)
    ).to_series()
    raise NotFound(f"{shown(name)} is not one of {shown(known.to_list(), 400)}", "source")
