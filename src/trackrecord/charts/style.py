"""What all charts share: one colour per source, and labels that fit."""

from collections.abc import Sequence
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
    names = list(sources or frame["source"].unique().sort())
    colours = [PALETTE[i % len(PALETTE)] for i in range(len(names))]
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
