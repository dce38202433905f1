"""Who is better, at what, and at what cost?"""

from collections.abc import Sequence
from typing import Any

import altair as alt
import polars as pl

from trackrecord.charts.names import label_expression, shortened
from trackrecord.charts.style import (
    ACCENT,
    LABEL_LENGTH,
    LABEL_WIDTH,
    MUTED,
    WARNING,
    names_axis,
    percent,
    source_colour,
)

FEW = 20
"""A cell of a heatmap with fewer cases than this is drawn grey."""


def intervals(
    frame: pl.DataFrame,
    by: str,
    value: str,
    title: str,
    sources: Sequence[str] | None = None,
    form: str = ".1%",
) -> Any:
    """Chart a dot and its 95% interval per row, from the columns `value`, `value_low` and `value_high`."""
    ours = (
        alt.when(alt.datum[by] == "trackrecord").then(alt.value(ACCENT)).otherwise(alt.value(MUTED))
        if by == "method"
        else alt.value(ACCENT)
    )
    colour = source_colour(frame, sources) if by == "source" else ours
    base = alt.Chart(frame, width=480, height=alt.Step(30 if len(frame) < 12 else 20)).encode(
        names_axis(by, frame[by].to_list()),
        color=colour,
        tooltip=[
            f"{by}:N",
            "n:Q",
            *(alt.Tooltip(f"{value}{end}:Q", format=form) for end in ("", "_low", "_high")),
        ],
    )
    # The scale is padded, to leave room for the figures. Values that cannot occur get no label.
    least = 0 if (frame[f"{value}_low"].fill_null(0) >= 0).all() else -1 if "%" in form else None
    beyond = ["datum.value > 1.001"] * ("%" in form) + [f"datum.value < {least} - 1e-9"] * (
        least is not None
    )
    possible = f"{' || '.join(beyond) or 'false'} ? '' : datum.label"
    x = alt.X(
        f"{value}:Q",
        title=title,
        scale=alt.Scale(zero=False, padding=45),
        axis=alt.Axis(format=form, tickCount=6, labelExpr=possible),
    )
    label = base.mark_text(align="left", dx=8).encode(
        x=f"{value}_high:Q", text=alt.Text(f"{value}:Q", format=form)
    )
    return (
        base.mark_point(filled=True, size=110, opacity=1).encode(x)
        + base.mark_rule(strokeWidth=2).encode(x=f"{value}_low:Q", x2=f"{value}_high:Q")
        + label
    )


def mean_scores(card: pl.DataFrame, sources: Sequence[str] | None = None) -> Any:
    """Chart each source's mean of one score, from its rows of `Reports.scores`."""
    title = f"mean {card['score'][0]}, with its 95% interval"
    return intervals(card.drop_nulls("mean"), "source", "mean", title, sources, ",.4~r")


def added_value(lost: pl.DataFrame, sources: Sequence[str] | None = None) -> Any:
    """Chart `reports.added_value`."""
    return intervals(lost, "source", "accuracy_lost", "accuracy lost without it", sources)


def by_backing(backing: pl.DataFrame) -> Any:
    """Chart `reports.backing`."""
    return intervals(backing, "overlap", "accuracy", "right, with its 95% interval").properties(
        title="By the share of its words that the other sentences have"
    )


def heatmap(
    frame: pl.DataFrame,
    across: str,
    value: str,
    title: str,
    form: str = ".0%",
    is_lower_better: bool = False,
) -> Any:
    """Chart `value` with the sources down the side, the best first, and the column `across` along the top."""
    frame = frame.with_columns(pl.col(across).fill_null("(none)")).drop_nulls(value)
    order = (
        frame.group_by("source")
        .agg(pl.mean(value))
        .sort(value, "source", descending=[not is_lower_better, False])["source"]
        .to_list()
    )
    count = max(frame[across].n_unique(), 1)
    step = min(110, max(12, 500 // count))
    axis = alt.Axis(
        orient="top",
        labelAngle=0 if step > 90 else -90 if step < 30 else -35,
        labelLimit=step if step > 90 else LABEL_WIDTH * 0.7,
        labelExpr=label_expression(frame[across], step // 7 if step > 90 else 28),
        labelOverlap=False,
        labelFlush=False,
    )
    base = alt.Chart(
        frame, width=alt.Step(step), height=alt.Step(26 if len(order) < 20 else 20)
    ).encode(
        alt.X(
            f"{across}:N", title=None, sort=order if across == "other" else "ascending", axis=axis
        ),
        names_axis("source", order),
        tooltip=[
            alt.Tooltip(f"{c}:Q", format=",.3~f") if frame[c].dtype.is_numeric() else f"{c}:N"
            for c in frame.columns
        ],
    )
    legend = alt.Legend(format=form, orient="top", gradientLength=220)
    shade = alt.Color(
        f"{value}:Q", title=title, scale=alt.Scale(range=["#e8f1fb", "#17508f"]), legend=legend
    )
    is_solid = alt.expr.if_(alt.expr.isValid(alt.datum.n), alt.datum.n >= FEW, True)
    cells = base.mark_rect().encode(
        color=alt.when(is_solid).then(shade).otherwise(alt.value("#c9c9c4"))
    )
    if step < 30:
        return cells
    middle = frame.select((pl.min(value) + pl.max(value)) / 2).item() or 0
    ink = (
        alt.when(is_solid & (alt.datum[value] > middle))
        .then(alt.value("white"))
        .otherwise(alt.value("#111"))
    )
    return cells + base.mark_text(fontSize=11).encode(
        text=alt.Text(f"{value}:Q", format=form), color=ink
    )


def error_against_coverage(
    curve: pl.DataFrame, max_error: float | None = None, coverage: float | None = None
) -> Any:
    """Chart `reports.error_coverage`, with lines at a bound and at the coverage certified under it."""
    x = alt.X(
        "coverage:Q",
        title="share of cases automated, the surest first",
        axis=alt.Axis(format="%"),
        scale=alt.Scale(domain=[0, 1]),
    )
    base = alt.Chart(curve, width=640, height=280).encode(x)
    layers = [
        base.mark_area(opacity=0.2, color=ACCENT).encode(y="error_low:Q", y2="error_high:Q"),
        base.mark_line(color=ACCENT, point=len(curve) < 20).encode(
            alt.Y("error:Q", title="errors among them", axis=alt.Axis(format="%")),
            tooltip=[percent("coverage"), percent("error"), percent("probability", "threshold")],
        ),
    ]
    once = alt.Chart(pl.DataFrame({"line": [1]}))
    if max_error is not None:
        layers.append(
            once.mark_rule(color=WARNING, strokeDash=[5, 3]).encode(y=alt.datum(max_error))
        )
    if coverage:
        layers.append(once.mark_rule(color=MUTED).encode(x=alt.datum(coverage)))
    return alt.layer(*layers)


def decided_by_probability(counts: pl.DataFrame) -> Any:
    """Chart `reports.probabilities`, for the decisions that have one."""
    colours = {"accept": ACCENT, "escalate": "#e08a00", "reviewed": "#00a07a", "degrade": MUTED}
    shown = {name: own for name, own in colours.items() if name in counts["action"]}
    rows = counts.drop_nulls("bin").with_columns(end=pl.col("bin") + 0.05)
    return (
        alt.Chart(rows, width=640, height=130)
        .mark_bar(binSpacing=1)
        .encode(
            alt.X(
                "bin:Q",
                bin="binned",
                title="probability of the leading answer",
                axis=alt.Axis(format="%"),
                scale=alt.Scale(domain=[0, 1]),
            ),
            alt.Y("cases:Q", axis=alt.Axis(format=",d", tickCount=4)),
            alt.Color(
                "action:N",
                scale=alt.Scale(domain=list(shown), range=list(shown.values())),
                legend=alt.Legend(orient="top", title=None),
            ),
            x2="end:Q",
            tooltip=["action:N", percent("bin", "from"), "cases:Q"],
        )
    )


def shares(frame: pl.DataFrame, by: str, value: str, title: str) -> Any:
    """Chart a bar for each row's share."""
    frame = frame.with_columns(pl.col(by).fill_null("(none)"))
    x = alt.X(f"{value}:Q", title=title, axis=alt.Axis(format="%"), scale=alt.Scale(domain=[0, 1]))
    chart = alt.Chart(frame, width=480, height=alt.Step(24)).mark_bar(color=ACCENT)
    return chart.encode(x, names_axis(by, frame[by].to_list()), tooltip=[f"{by}:N", percent(value)])


def accuracy_against_cost(costs: pl.DataFrame) -> Any:
    """Chart the accuracy of each plan in a backtest's `costs`, labelled with what it spends."""
    is_priced = (costs["cost"] != costs["calls"]).any()
    spent = (
        f"costs {cost:.3g}" if is_priced else f"{calls:.1f} calls"
        for cost, calls in costs.select("cost", "calls").rows()
    )
    plans = [f"{method}: {own}" for method, own in zip(costs["method"], spent, strict=True)]
    return intervals(costs.with_columns(plan=pl.Series(plans)), "plan", "accuracy", "accuracy")


def sources_by_cost(scorecard: pl.DataFrame) -> Any:
    """Chart the accuracy of each source that has a cost and a grade, the cheapest first."""
    rows = scorecard.drop_nulls(["cost", "accuracy"]).sort("cost", "source")
    short = shortened(rows["source"], LABEL_LENGTH - 10)
    names = [
        f"{short.get(source, source)}: {cost:.3g}"
        for source, cost in rows.select("source", "cost").rows()
    ]
    return intervals(
        rows.with_columns(priced=pl.Series(names, dtype=pl.String)),
        "priced",
        "accuracy",
        "accuracy, beside each source's cost for a case",
    )


def contributions(decision_parts: pl.DataFrame, sources: Sequence[str] | None = None) -> Any:
    """Chart the `contribution` that each `source` added to the `answer` that it proposed."""
    base = alt.Chart(decision_parts, width=480, height=alt.Step(24)).encode(
        names_axis(
            "source",
            decision_parts.sort("answer", "contribution", descending=[False, True])[
                "source"
            ].to_list(),
        )
    )
    x = alt.X(
        "contribution:Q", title="added to its own answer, in log-odds", scale=alt.Scale(padding=70)
    )
    bars = base.mark_bar().encode(
        x,
        color=source_colour(decision_parts, sources),
        tooltip=["source:N", "answer:N", alt.Tooltip("contribution:Q", format="+.2f")],
    )
    labels = base.transform_calculate(end="max(datum.contribution, 0)").mark_text(
        align="left", dx=5, limit=140, color=MUTED
    )
    return bars + labels.encode(x="end:Q", text="answer:N")


def neighbourhood(entity: str, edges: pl.DataFrame) -> Any:
    """Chart an entity between its incoming and outgoing edges, from `subject, edge_type, object, status`."""
    outgoing = pl.col("subject") == entity
    place = pl.int_range(pl.len()).over("x") - (pl.len().over("x") - 1) / 2
    spokes = edges.with_columns(
        x=pl.when(outgoing).then(1).otherwise(-1),
        name=pl.when(outgoing).then("object").otherwise("subject"),
    )
    spokes = spokes.with_columns(
        y=place, zero=0, label=pl.format("{} →", "edge_type")
    ).with_columns(mid_x=pl.col("x") * 0.62, mid_y=pl.col("y") * 0.62)
    reach = float(spokes["y"].abs().max() or 0) + 0.7  # type: ignore[arg-type]
    x = alt.X("x:Q", axis=None, scale=alt.Scale(domain=[-1.6, 1.6]))
    y = alt.Y("y:Q", axis=None, scale=alt.Scale(domain=[reach, -reach]))
    status = alt.Color(
        "status:N",
        scale=alt.Scale(domain=["active", "quarantined"], range=[ACCENT, WARNING]),
        legend=alt.Legend(orient="top", title=None),
    )
    base = alt.Chart(spokes)
    centre = alt.Chart(pl.DataFrame({"x": [0], "y": [0], "name": [entity]})).encode(x, y)
    dashed = (
        alt.when(alt.datum.status == "quarantined")
        .then(alt.value([5, 4]))
        .otherwise(alt.value([1, 0]))
    )
    sides: dict[int, Any] = {1: "left", -1: "right"}
    names = [
        base.transform_filter(alt.datum.x == side)
        .mark_text(align=align, dx=12 * side, fontSize=13, limit=130)
        .encode(x, y, text="name:N", color=status)
        for side, align in sides.items()
    ]
    return alt.layer(
        base.mark_rule().encode(x, y, x2="zero:Q", y2="zero:Q", color=status, strokeDash=dashed),
        base.mark_circle(size=140, opacity=1).encode(x, y, color=status),
        base.mark_text(dy=-12, color=MUTED, limit=150).encode(
            x=alt.X("mid_x:Q", axis=None), y=alt.Y("mid_y:Q", axis=None), text="label:N"
        ),
        *names,
        centre.mark_circle(size=320, color=MUTED, opacity=1),
        centre.mark_text(dy=24, fontSize=14, fontWeight="bold", color=MUTED, limit=200).encode(
            text="name:N"
        ),
    ).properties(width=760, height=max(200, int(reach * 90)))
