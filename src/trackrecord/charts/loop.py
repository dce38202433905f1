"""Has the loop kept its bound, and how much has it automated?"""

from typing import Any

import altair as alt
import polars as pl

from trackrecord.charts.style import ACCENT, MUTED, WARNING, along, event_rules, percent

_EVENTS = {"refit": (MUTED, [2, 2]), "change": ("#8a63d2", [6, 3]), "stop": (WARNING, [1, 0])}


def loop_history(
    periods: pl.DataFrame, events: pl.DataFrame, max_error: float | None = None
) -> Any:
    """Chart `reports.timeline`: the share automated above the errors among them, with the loop's events."""
    x, when = along(periods, "cases decided")
    base = alt.Chart(pl.concat([periods, events], how="diagonal"), width=640)
    figures, rules = (
        base.transform_filter("!isValid(datum.event)"),
        event_rules(base, x, when, _EVENTS),
    )
    automated = figures.mark_line(color=ACCENT, point=alt.OverlayMarkDef(color=ACCENT)).encode(
        x,
        alt.Y(
            "automated:Q",
            title="automated",
            axis=alt.Axis(format="%", tickCount=4),
            scale=alt.Scale(domain=[0, 1]),
        ),
        tooltip=[when, percent("automated"), "cases:Q"],
    )
    y = alt.Y("error:Q", title="errors among them", axis=alt.Axis(format="%", tickCount=4))
    errors = [
        figures.mark_rule(color=ACCENT, opacity=0.5, strokeWidth=2).encode(
            x, y="error_low:Q", y2="error_high:Q"
        ),
        figures.mark_point(color=ACCENT, filled=True, size=45, opacity=1).encode(
            x, y, tooltip=[when, percent("error"), "labels:Q"]
        ),
    ]
    if max_error:
        once = figures.transform_aggregate(n="count()").encode(y=alt.datum(max_error))
        errors += [
            once.mark_rule(color=WARNING, strokeDash=[5, 3]),
            once.mark_text(text="the bound", color=WARNING, align="left", x=4, dy=-7),
        ]
    panels = [alt.layer(rules, automated).properties(height=130)]
    if periods["error"].count():
        panels.append(alt.layer(rules, *errors).properties(height=130))
    return alt.vconcat(*panels).resolve_scale(x="shared")
