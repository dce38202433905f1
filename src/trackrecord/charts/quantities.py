"""How near do forecasts come to the truth, and do their intervals hold?"""

from typing import Any

import altair as alt
import polars as pl

from trackrecord.charts.style import ACCENT, MUTED, PALETTE, WARNING, percent
from trackrecord.errors import amount

_MOST_DRAWN, _WIDE, _SIDE = 600, 20, 320
_HELD = {True: "held the truth", False: "missed it"}


def blending(methods: pl.DataFrame) -> str:
    """Compare trackrecord with the best simple rule, from the `methods` of a replay, whose first it is."""
    ours, others = methods.row(0, named=True), methods[1:]
    figure, name = ("wis", "interval score") if others["wis"].count() else ("mae", "mean error")
    rival = others.drop_nulls(figure).sort(figure).row(0, named=True)
    gain = 1 - ours[figure] / rival[figure] if rival[figure] else 0
    return (
        f"Replayed on {ours['n']:,} cases, the blend's {name} is {amount(ours[figure])}: {abs(gain):.0%} "
        f"{'below' if gain >= 0 else 'above'} that of the {rival['method']}, the best simple rule. "
        f"Its {ours['stated_coverage'] * 100:g}% interval held {ours['coverage']:.1%} of the truths."
    )


def nearest_source(card: pl.DataFrame) -> str:
    """Name the source with the least error, from the rows of a scorecard that have one."""
    best = card.filter(pl.col("n") >= 0.9 * pl.max("n")).sort("mae").row(0, named=True)
    return (
        f"Of the sources that answer nearly every case, {best['source']} is nearest the truth: it is off by "
        f"{amount(best['mae'])} on average, with a bias of {amount(best['bias'])}."
    )


def forecasts_against_truths(cases: pl.DataFrame) -> Any:
    """Chart `Forecasting.cases`: each point with its interval, beside the diagonal on which it would be exact."""
    drawn = cases.gather_every(1 + len(cases) // _MOST_DRAWN).with_columns(
        interval=pl.col("covered").replace_strict(_HELD)
    )
    ends = pl.concat([drawn["truth"], drawn["low"], drawn["high"]])
    least, most = float(ends.min()), float(ends.max())  # type: ignore[arg-type]
    usual = drawn["truth"].abs().quantile(0.25) or 1
    scale, axis = (
        alt.Scale(domain=[least, most], nice=False),
        alt.Axis(format="~s" if most > 1e4 else ",.6~r", tickCount=6),
    )
    if least >= 0 and most > _WIDE * usual:
        scale = alt.Scale(domain=[least, most], type="symlog", constant=usual / 10, nice=False)
        powers = [10.0**n for n in range(-9, 16) if usual / 10 <= 10.0**n <= most]
        axis = alt.Axis(values=[0, *powers], format=",.6~r")
    colours = alt.Scale(domain=list(_HELD.values()), range=[ACCENT, WARNING])
    base = alt.Chart(drawn).encode(
        alt.X("truth:Q", scale=scale, axis=axis, title="truth"),
        alt.Color(
            "interval:N",
            scale=colours,
            title="the interval",
            legend=alt.Legend(orient="top", symbolOpacity=1, columnPadding=24),
        ),
        tooltip=[
            "case_id:N",
            *(
                alt.Tooltip(f"{name}:Q", format=",.4~r")
                for name in ("truth", "point", "low", "high")
            ),
        ],
    )
    return alt.layer(
        base.mark_rule(opacity=0.12).encode(y="low:Q", y2="high:Q"),
        base.mark_circle(size=18, opacity=0.7).encode(
            alt.Y("point:Q", scale=scale, axis=axis, title="forecast")
        ),
        _diagonal(drawn, least, most),
    ).properties(width=_SIDE + 100, height=_SIDE)


def stated_against_real(coverage: pl.DataFrame) -> Any:
    """Chart `Forecasting.coverage`. An interval under the diagonal is too narrow."""
    names, share = (
        coverage["method"].unique(maintain_order=True).to_list(),
        alt.Scale(domain=[0, 1]),
    )
    line = (
        alt.Chart(coverage)
        .mark_line(point=True)
        .encode(
            alt.X("stated:Q", scale=share, axis=alt.Axis(format="%"), title="stated coverage"),
            alt.Y("real:Q", scale=share, axis=alt.Axis(format="%"), title="real coverage"),
            alt.Color(
                "method:N",
                scale=alt.Scale(domain=names, range=list(PALETTE)),
                title=None,
                legend=alt.Legend(orient="top", columns=2),
            ),
            tooltip=["method:N", percent("stated"), percent("real"), "n:Q"],
        )
    )
    return alt.layer(_diagonal(coverage, 0, 1), line).properties(width=_SIDE + 100, height=_SIDE)


def _diagonal(rows: pl.DataFrame, least: float, most: float) -> Any:
    rule = (
        alt.Chart(rows).transform_aggregate(n="count()").mark_rule(color=MUTED, strokeDash=[3, 3])
    )
    return rule.encode(
        x=alt.datum(least), y=alt.datum(least), x2=alt.datum(most), y2=alt.datum(most)
    )
