"""Can this confidence be believed, and has that changed?"""

from collections.abc import Sequence
from typing import Any

import altair as alt
import polars as pl

from trackrecord.charts.style import (
    MUTED,
    WARNING,
    along,
    event_rules,
    panels,
    percent,
    source_colour,
)

_EVENTS = {"drift": (WARNING, [1, 0]), "refit": (MUTED, [2, 2]), "new version": ("#8a63d2", [6, 3])}
_UNIT = alt.Scale(domain=[0, 1])
_PERCENT = alt.Axis(format="%", values=[0, 0.25, 0.5, 0.75, 1])


def reliability_diagrams(
    bins: pl.DataFrame, sources: Sequence[str] | None = None, columns: int = 3
) -> Any:
    """Chart `reports.reliability`: confidence against accuracy, over bars of how often each is claimed."""
    bins = bins.with_columns(pl.col("kind").replace({"confidence": "raw"}), end=pl.col("bin") + 0.1)
    x = alt.X("claimed:Q", scale=_UNIT, axis=_PERCENT, title="confidence")
    y = alt.Y("accuracy:Q", scale=_UNIT, axis=_PERCENT, title="right")
    base = alt.Chart(bins)
    raw, calibrated = (
        base.transform_filter(alt.datum.kind == kind) for kind in ("raw", "calibrated")
    )
    hints = ["source:N", "kind:N", "n:Q", percent("claimed"), percent("accuracy", "right")]
    colour, band = source_colour(bins, sources), {"y": "accuracy_low:Q", "y2": "accuracy_high:Q"}
    shape = alt.Shape(
        "kind:N",
        title=None,
        legend=alt.Legend(orient="top") if "calibrated" in bins["kind"] else None,
        scale=alt.Scale(domain=["raw", "calibrated"], range=["circle", "diamond"]),
    )
    diagonal = base.transform_aggregate(n="count()").mark_rule(color=MUTED, strokeDash=[3, 3])
    layers = alt.layer(
        raw.transform_aggregate(share="sum(share)", groupby=["source", "bin", "end"])
        .transform_calculate(bar="datum.share * 0.25", floor="0")
        .mark_rect(opacity=0.35)
        .encode(x="bin:Q", x2="end:Q", y="floor:Q", y2="bar:Q", color=colour),
        diagonal.encode(x=alt.datum(0), y=alt.datum(0), x2=alt.datum(1), y2=alt.datum(1)),
        raw.mark_area(opacity=0.12).encode(x, color=colour, **band),
        raw.mark_rule(opacity=0.6).encode(x, color=colour, **band),
        calibrated.mark_rule(color=MUTED, opacity=0.6).encode(x, **band),
        calibrated.mark_point(color=MUTED, size=35).encode(x, y, shape=shape, tooltip=hints),
        raw.mark_point(filled=True, size=50, opacity=1).encode(
            x, y, color=colour, shape=shape, tooltip=hints
        ),
    )
    return panels(layers.properties(width=215, height=180), bins, columns)


def trend_lines(
    trends: pl.DataFrame,
    events: pl.DataFrame,
    sources: Sequence[str] | None = None,
    score: str = "accuracy",
    columns: int = 3,
) -> Any:
    """Chart `reports.trends`, with each of `reports.events` marked in the panels that it concerns."""
    names = trends.select("source").unique()
    marks = pl.concat(
        [
            events.drop_nulls("source"),
            events.filter(pl.col("source").is_null()).drop("source").join(names, how="cross"),
        ],
        how="diagonal",
    )
    data = pl.concat([trends, marks.join(names, on="source")], how="diagonal")
    x, when = along(trends, "case number")
    y = alt.Y(
        f"{score}:Q",
        title=score.replace("_", " "),
        scale=alt.Scale(zero=False),
        axis=alt.Axis(format=".2f" if score == "brier" else "%", tickCount=4),
    )
    base, colour = alt.Chart(data), source_colour(trends, sources)
    scores = base.transform_filter("!isValid(datum.event)")
    band = scores.mark_area(opacity=0.2).encode(
        x, y="accuracy_low:Q", y2="accuracy_high:Q", color=colour
    )
    line = scores.mark_line(point=alt.OverlayMarkDef(size=14), strokeWidth=1.5).encode(
        x,
        y,
        color=colour,
        tooltip=["source:N", when, "n:Q", alt.Tooltip(f"{score}:Q", format=".3f")],
    )
    rules = event_rules(base, x, when, _EVENTS)
    layers = [band, line, rules] if score == "accuracy" else [line, rules]
    return panels(alt.layer(*layers).properties(width=220, height=120), trends, columns)
