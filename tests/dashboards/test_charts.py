"""Each chart puts its marks where its frame says, as Vega lays them out."""

import polars as pl
import pytest
import vl_convert

from trackrecord import charts
from trackrecord.charts.comparison import contributions
from trackrecord.charts.rendering import drawable


def marks(chart, kind):
    """The drawn items of one kind, without those of axes and legends."""

    def within(node):
        if (node.get("role"), node.get("marktype")) == ("mark", kind):
            yield from node["items"]
        for child in node.get("items", ()):
            yield from within(child)

    return list(within(vl_convert.vegalite_to_scenegraph(drawable(chart))["scenegraph"]))


def shares(values):
    """From 0 for the first to 1 for the last, so that pixels compare with figures."""
    return [round((v - values[0]) / (values[-1] - values[0]), 3) for v in values]


def with_interval(name, values, below=0.05, above=0.02, **columns):
    ends = {f"{name}_low": pl.col(name) - below, f"{name}_high": pl.col(name) + above}
    return pl.DataFrame({name: values, "n": 100, **columns}).with_columns(**ends)


def test_a_dot_lies_on_its_interval_under_its_figure():
    frame = with_interval("accuracy", [0.9, 0.6], source=["a", "b"])
    chart = charts.intervals(frame, "source", "accuracy", "right")
    (a, b), (rule_a, rule_b) = marks(chart, "symbol"), marks(chart, "rule")
    drawn = [rule_b["x"], b["x"], rule_b["x2"], rule_a["x"], a["x"], rule_a["x2"]]
    assert shares(drawn) == shares([0.55, 0.6, 0.62, 0.85, 0.9, 0.92])
    assert a["y"] == rule_a["y"] < b["y"]
    assert [text["text"] for text in marks(chart, "text")] == ["90.0%", "60.0%"]


def test_a_plan_is_named_by_its_cost_only_where_costs_differ_from_calls():
    frame = with_interval("accuracy", [0.8], method=["two"], calls=[2.0])
    for cost, name in ((2.0, "two: 2.0 calls"), (12.5, "two: costs 12.5")):
        (dot,) = marks(charts.accuracy_against_cost(frame.with_columns(cost=cost)), "symbol")
        assert name in dot["description"]


def test_a_heatmap_ranks_sources_and_greys_a_cell_of_few_cases():
    frame = pl.DataFrame(
        {"source": ["weak", "weak", "good", "good"], "domain": ["x", None, "x", None]}
        | {"accuracy": [0.4, 0.5, 0.9, 1.0], "n": [50, 50, 50, 3]}
    )
    chart = charts.heatmap(frame, "domain", "accuracy", "right")
    in_reading_order = sorted(marks(chart, "text"), key=lambda text: (text["y"], text["x"]))
    assert [text["text"] for text in in_reading_order] == ["100%", "90%", "50%", "40%"]
    assert [cell["fill"] == "#c9c9c4" for cell in marks(chart, "rect")] == [0, 0, 0, 1]


def test_the_bound_and_its_coverage_cross_on_the_curve():
    curve = with_interval("error", [0.02, 0.05, 0.2], 0.01, coverage=[0.1, 0.5, 1], probability=0.9)
    chart = charts.error_against_coverage(curve, max_error=0.05, coverage=0.5)
    points, (bound, coverage) = marks(chart, "line"), marks(chart, "rule")
    assert shares([point["y"] for point in points]) == shares([0.02, 0.05, 0.2])
    assert (coverage["x"], bound["y"]) == pytest.approx((points[1]["x"], points[1]["y"]))
    assert points[2]["y"] < points[0]["y"]


def test_an_overconfident_source_lies_under_the_diagonal():
    bins = with_interval(
        "accuracy", [0.6], source="a", kind="confidence", claimed=0.9, bin=0.9, share=1.0
    )
    chart = charts.reliability_diagrams(bins)
    (point,), diagonal = marks(chart, "symbol"), marks(chart, "rule")[0]
    across = shares([diagonal["x"], point["x"], diagonal["x2"]])
    up = shares([diagonal["y"], point["y"], diagonal["y2"]])
    assert (across, up) == ([0, 0.9, 1], [0, 0.6, 1])


def test_an_event_is_marked_only_in_the_panels_that_it_concerns():
    trends = with_interval("accuracy", [0.9, 0.5, 0.8, 0.8], source=[*"aabb"], when=[0, 100] * 2)
    events = pl.DataFrame(
        {"source": ["a", None], "when": [25, 50], "event": ["drift", "refit"], "detail": ""}
    )
    chart = charts.trend_lines(trends, events)
    start, end = (point["x"] for point in marks(chart, "line")[:2])
    places = sorted(rule["x"] for rule in marks(chart, "rule"))
    assert shares([start, *places, end]) == [0, 0.25, 0.5, 0.5, 1]


def test_learning_curves_draw_each_figure_on_a_log_scale_of_outcomes():
    figures = {"accuracy": [0.5, 0.8, 0.9], "automated": [0.0, 0.1, 0.5], "calls": [3.0, 2.5, 1.0]}
    frame = pl.DataFrame({"outcomes": [10, 100, 1000], "memory": True, "error": 0.04, **figures})
    points = marks(charts.learning_curves(frame), "line")
    for panel, values in enumerate(figures.values()):
        own = points[3 * panel : 3 * panel + 3]
        assert shares([point["x"] for point in own]) == [0, 0.5, 1]
        assert shares([point["y"] for point in own]) == shares(values)


def test_a_contribution_against_an_answer_points_left():
    parts = pl.DataFrame({"source": ["a", "b"], "answer": ["x", "y"], "contribution": [2.0, -0.5]})
    helps, harms = marks(contributions(parts), "rect")
    assert harms["x"] + harms["width"] == pytest.approx(helps["x"])
    assert helps["width"] == pytest.approx(4 * harms["width"])
