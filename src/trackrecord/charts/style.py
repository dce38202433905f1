"""What all charts share: one colour per source, and labels that fit."""

from collections.abc import Mapping, Sequence
from math import ceil
from typing import Any

import altair as alt
import polars as pl

from trackrecord.charts.names import label_expression

# Hues that stay apart for the common kinds of colour blindness, at lightnesses that show on both
# white and near-black. Past ten sources they repeat, so no chart relies on colour alone.
PALETTE = (
    *("#2f7ed8", "#e08a00", "#00a07a", "#d6548f", "#8a63d2"),
    *("#d1491f", "#3fb4d8", "#9a9a2a", "#9c6b4f", "#8090a0"),
)
ACCENT, WARNING, MUTED = PALETTE[0], PALETTE[5], "#8a8f98"
LABEL_WIDTH, LABEL_LENGTH = 280, 40
"""In pixels, and in characters. With its labels, a chart fits the 820 pixels that a page has at 1280."""


def source_colour(frame: pl.DataFrame, sources: Sequence[str] | None) -> alt.Color:
    """Return the encoding of sources as colours. Pass all of a store's `sources`, so a filter changes no colour."""
    names = list(dict.fromkeys([*(sources or ()), *frame["source"].unique().sort()]))
    places = {name: place for place, name in enumerate(names)}
    # A version, named SOURCE@VERSION, has its source's colour.
    colours = [
        PALETTE[places.get(name.rpartition("@")[0], places[name]) % len(PALETTE)] for name in names
    ]
    return alt.Color("source:N", scale=alt.Scale(domain=names, range=colours), legend=None)


def names_axis(field: str, order: Sequence[str]) -> alt.Y:
    return alt.Y(
        f"{field}:N",
        sort=list(order),
        title=None,
        axis=alt.Axis(
            labelLimit=LABEL_WIDTH,
            labelOverlap=False,
            labelFlush=False,
            labelExpr=label_expression(order, LABEL_LENGTH),
        ),
    )


def percent(field: str, title: str | None = None) -> alt.Tooltip:
    return alt.Tooltip(f"{field}:Q", title=title or field.replace("_", " "), format=".1%")


def panels(chart: Any, frame: pl.DataFrame, columns: int) -> Any:
    """Split a chart into one small panel per source, the most accurate first, each under its name."""
    accuracy = (pl.col("accuracy") * pl.col("n")).sum() / pl.col("n").sum()
    order = (
        frame.group_by("source").agg(accuracy).sort("accuracy", "source", descending=[True, False])
    )
    header = alt.Header(
        title=None,
        labelLimit=chart.width,
        labelFontSize=12,
        labelAnchor="start",
        labelPadding=4,
        labelExpr=label_expression(order["source"], chart.width // 7),
    )
    facet = alt.Facet("source:N", sort=order["source"].to_list(), header=header)
    count = max(len(order), 1)
    even = ceil(count / ceil(count / columns))
    return chart.facet(facet, columns=even, spacing=18).resolve_axis(x="independent")


def along(frame: pl.DataFrame, counting: str) -> tuple[alt.X, alt.Tooltip]:
    """Return the axis and the tooltip of the column `when`, which is a time or else is `counting` something."""
    if frame["when"].dtype != pl.Datetime:
        axis = alt.Axis(tickCount=4, labelOverlap=True, labelSeparation=10, format=",d")
        x = alt.X("when:Q", title=counting, axis=axis, scale=alt.Scale(nice=False))
        return x, alt.Tooltip("when:Q", title=counting, format=",d")
    days = frame.select((pl.max("when") - pl.min("when")).dt.total_days()).item() or 0
    form = "%b %Y" if days > 120 else "%Y-%m-%d" if days > 3 else "%Y-%m-%d %H:%M"
    axis = alt.Axis(tickCount=4, labelOverlap=True, labelSeparation=10, format=form)
    x = alt.X("when:T", title=None, axis=axis, scale=alt.Scale(type="utc", nice=False))
    unit: Any = "utcyearmonthdatehoursminutes"
    return x, alt.Tooltip("when:T", title="UTC", timeUnit=unit, format="%Y-%m-%d %H:%M")


def event_rules(
    base: Any, x: alt.X, when: alt.Tooltip, kinds: Mapping[str, tuple[str, list[int]]]
) -> Any:
    """Mark the rows that have an `event`. `kinds` gives each one's colour and dashes."""
    colours, dashes = (
        alt.Scale(domain=list(kinds), range=list(own)) for own in zip(*kinds.values(), strict=True)
    )
    legend = alt.Legend(orient="top", title=None)
    return (
        base.transform_filter("isValid(datum.event)")
        .mark_rule(strokeWidth=1.5)
        .encode(
            x,
            stroke=alt.Stroke("event:N", scale=colours, legend=legend),
            strokeDash=alt.StrokeDash("event:N", scale=dashes, legend=legend),
            tooltip=["event:N", "detail:N", when],
        )
    )
