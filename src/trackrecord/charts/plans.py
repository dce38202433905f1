"""What does asking fewer sources save, and what does it give up?"""

from collections.abc import Sequence
from typing import Any

import altair as alt
import polars as pl

from trackrecord.calibration.plans.plan import EVERYONE, LEAST_CASES, PLAN
from trackrecord.charts.names import shortened
from trackrecord.charts.style import ACCENT, MUTED, PALETTE, names_axis, percent

_MOST_NAMED = 10
_DECIDES = "nobody, and decides"


def automation_against_cost(costs: pl.DataFrame) -> Any:
    """Chart each row of a backtest's `costs`, and mark the plan in force."""
    short = shortened(costs["method"], 44)
    names = [
        f"{place}  {short.get(method, method)}{' (in force)' * in_force}"
        for place, (method, in_force) in enumerate(costs.select("method", "in_force").rows(), 1)
    ]
    rows = costs.with_row_index("place", 1).with_columns(plan=pl.Series(names))
    scale = alt.Scale(type="log" if (costs["cost"] > 0).all() else "linear", padding=25, nice=False)
    spent = "cost of a case" if _is_priced(costs) else "calls for a case"
    base = alt.Chart(rows, width=480, height=280).encode(
        alt.X("cost:Q", title=spent, scale=scale, axis=alt.Axis(format=",~f", tickCount=6)),
        alt.Y(
            "automated:Q",
            title=f"automated under a {costs['max_error'][0] * 100:g}% bound",
            axis=alt.Axis(format="%"),
            scale=alt.Scale(domain=[0, min(1, max(costs["automated"]) + 0.1)]),
        ),
    )
    colours = alt.Scale(domain=names, range=[ACCENT if own else MUTED for own in costs["in_force"]])
    points = base.mark_point(filled=True, size=300, opacity=1).encode(
        color=alt.Color("plan:N", scale=colours, legend=alt.Legend(title=None, labelLimit=360)),
        order="in_force:N",
        tooltip=[
            "method:N",
            alt.Tooltip("calls:Q", format=".2f"),
            alt.Tooltip("cost:Q", format=".3~g"),
            percent("automated"),
            percent("accuracy"),
        ],
    )
    return points + base.mark_text(color="white", fontWeight="bold").encode(text="place:N")


def plan_steps(steps: pl.DataFrame, sources: Sequence[str] = ()) -> Any:
    """Chart `reports.plans.steps`: a bar for each step, coloured by whom it asks next at each probability."""
    # Vega refuses a field that is named "then".
    rows = steps.with_columns(next=pl.col("then").fill_null(_DECIDES)).drop("then")
    asked = [name for name in rows["next"].unique(maintain_order=True) if name != _DECIDES]
    known = list(dict.fromkeys([*sources, *asked]))
    colours = [PALETTE[known.index(name) % len(PALETTE)] for name in asked]
    scale = alt.Scale(domain=[*asked, _DECIDES], range=[*colours, "#c9c9c4"])
    legend = alt.Legend(orient="top", title="then it asks", columns=2, labelLimit=300)
    return (
        alt.Chart(rows, width=480, height=alt.Step(24))
        .mark_bar(stroke="white")
        .encode(
            alt.X(
                "low:Q",
                title="probability of the leading answer so far",
                axis=alt.Axis(format="%"),
                scale=alt.Scale(domain=[0, 1]),
            ),
            names_axis("asked", rows["asked"].unique(maintain_order=True).to_list()),
            alt.Color("next:N", scale=scale, legend=legend),
            x2="high:Q",
            tooltip=["asked:N", "next:N", percent("low", "from"), percent("high", "to")],
        )
    )


def thrift(costs: pl.DataFrame, spare: Sequence[str] = ()) -> str:
    """Say what the plan in a backtest's `costs` saves, and which sources it has no use for."""
    if costs.is_empty():
        return f"Every source is asked: a plan to ask fewer needs {LEAST_CASES} outcomes of the same sources."
    everyone, plan = (costs.filter(method=name).row(0, named=True) for name in (EVERYONE, PLAN))
    spent = "cost" if _is_priced(costs) else "calls"
    said = (
        f"The plan{' in force' * plan['in_force']} asks {plan['calls']:.1f} of {everyone['calls']:.0f} sources "
        f"a case, for {plan['cost'] / (everyone['cost'] or 1):.0%} of the {spent}. On {plan['n']:,} cases that "
        f"did not choose it, it is {plan['accuracy']:.1%} right against {everyone['accuracy']:.1%}, and a "
        f"{plan['max_error'] * 100:g}% bound automates {plan['automated']:.1%} against {everyone['automated']:.1%}."
    )
    if everyone["in_force"]:
        return f"{said} It is not followed, so every source is asked."
    more = f" and {len(spare) - _MOST_NAMED} more" * (len(spare) > _MOST_NAMED)
    return (
        said
        + f" It never asks {', '.join(spare[:_MOST_NAMED])}{more}, which can be switched off."
        * bool(spare)
    )


def _is_priced(costs: pl.DataFrame) -> bool:
    return bool(((costs["cost"] - costs["calls"]).abs() > 1e-4).any())
