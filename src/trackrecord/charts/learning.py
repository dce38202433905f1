"""What do more outcomes buy?"""

from typing import Any

import altair as alt
import polars as pl

from trackrecord.charts.style import ACCENT, MUTED, percent

_PANELS = {
    "accuracy": ("Accuracy", ".0%"),
    "automated": ("Automated under 5% errors", ".0%"),
    "calls": ("Model calls a case", ".1f"),
}
_WAYS = "with memory", "without"


def learning_curves(frame: pl.DataFrame) -> Any:
    """Chart `reports.learning`: accuracy, automation and calls as outcomes grow, with memory and without."""
    way = pl.when("memory").then(pl.lit(_WAYS[0])).otherwise(pl.lit(_WAYS[1]))
    counts, legend = (
        frame["outcomes"].unique().sort().to_list(),
        alt.Legend(orient="top", title=None),
    )
    base = alt.Chart(frame.with_columns(way=way), width=210, height=190).encode(
        alt.X(
            "outcomes:Q",
            scale=alt.Scale(type="log", nice=False, padding=12),
            axis=alt.Axis(values=counts),
        ),
        alt.Color("way:N", scale=alt.Scale(domain=_WAYS, range=[ACCENT, MUTED]), legend=legend),
        alt.Shape("way:N", scale=alt.Scale(domain=_WAYS), legend=legend),
        tooltip=[
            "way:N",
            "outcomes:Q",
            percent("accuracy"),
            percent("automated"),
            percent("error"),
        ],
    )
    panels = (
        base.mark_line(point=True)
        .encode(alt.Y(f"{name}:Q", title=None, axis=alt.Axis(format=form, tickCount=5)))
        .properties(title=title)
        for name, (title, form) in _PANELS.items()
    )
    return alt.hconcat(*panels)
