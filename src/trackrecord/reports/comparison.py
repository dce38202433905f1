"""Finds the two sources or versions that a comparison names."""

import polars as pl

from trackrecord.calibration.metrics.contrast import COLUMNS, Contrast, contrast
from trackrecord.calibration.metrics.score_cards import score_contrast
from trackrecord.calibration.quantities.columns import CAN_BE_RIGHT
from trackrecord.errors import Invalid, NotFound, shown
from trackrecord.outcomes.feedback import SUCCESS
from trackrecord.store.grades import read_grades
from trackrecord.store.history.selection import Selection
from trackrecord.store.scores import VOICE, scored
from trackrecord.store.store import Store


def compare(
    store: Store,
    selection: Selection,
    a: str,
    b: str,
    score: str | None = None,
    lower_is_better: bool | None = None,
) -> Contrast:
    """Compare by a score if one is named, or else by error, by accuracy, or with no grades by thumbs on whole cases."""
    everything = Selection(rows="all", version=selection.version)
    voices = store.history.frame(everything, ["source", "source_version"]).unique().sort(pl.all())
    (source_a, is_a), (source_b, is_b) = (_named(voices, name) for name in (a, b))
    if a == b:
        raise Invalid(f"{shown(a)} is named twice; for a version write SOURCE@VERSION", "b")
    if lower_is_better and not score:
        raise Invalid("lower_is_better is about a score; name one", "score")
    selection = selection.but(rows="counted_by_version", sources=(source_a, source_b))

    def by(name: str) -> Contrast:
        rows = scored(store, selection, name, by_version=True)
        rows = rows.with_columns(
            counted=pl.col("row")
            == pl.col("row").sort_by(pl.col("value").is_not_null(), "row").last().over(VOICE)
        )
        is_lower = (
            store.catalog(selection.version).is_lower_better(name)
            if lower_is_better is None
            else lower_is_better
        )
        return score_contrast((a, b), rows.filter(is_a), rows.filter(is_b), name, is_lower)

    if score:
        return by(score)
    rows = read_grades(store, [selection], [*COLUMNS, "counted", "off_by", "quantiles"])
    if 2 * rows["off_by"].count() > rows["known_at"].count():
        return by(
            "absolute_error"
            if rows.filter(is_a | is_b).drop_nulls("off_by")["quantiles"].has_nulls()
            else "wis"
        )
    found = contrast((a, b), rows.filter(is_a, CAN_BE_RIGHT), rows.filter(is_b, CAN_BE_RIGHT))
    if (
        found.overall["difference"].is_null().all()
        and (of_runs := by(SUCCESS)).overall["difference"].count()
    ):
        return of_runs
    return found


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
