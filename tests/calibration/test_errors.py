"""The figures on quantities."""

import json
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from helpers import START, priced, run
from hypothesis import given
from hypothesis import strategies as st

from trackrecord import Policy
from trackrecord.calibration.quantities.arrays import Answers
from trackrecord.calibration.quantities.columns import amounts, values_at
from trackrecord.calibration.quantities.fitting import fit_blend
from trackrecord.calibration.quantities.many_cases import Forecasts
from trackrecord.calibration.quantities.one_case import Distribution, Said
from trackrecord.calibration.quantities.sources import Past
from trackrecord.record import to_json
from trackrecord.reports.page import report_page
from trackrecord.signals.quantiles import as_stored, value_at
from trackrecord.signals.values.amounts import amount_in
from trackrecord.signals.values.resolvers import Tolerance


@pytest.mark.slow
def test_the_scorecard_agrees_with_scoringrules(ledger):
    import scoringrules

    random, levels = np.random.default_rng(0), np.array([0.05, 0.25, 0.5, 0.75, 0.95])
    values, truths = np.sort(random.normal(10, 3, (50, 5))), random.normal(9, 3, 50)
    quantiles = [json.dumps(dict(zip(levels, own, strict=True))) for own in values]
    ledger.import_tables(
        pl.DataFrame({"case_id": range(50), "quantiles": quantiles, "truth": truths})
    )
    card, errors = ledger.scorecard().row(0, named=True), values[:, 2] - truths
    by_quantiles = scoringrules.crps_quantile(truths, values, levels, backend="numpy")
    by_intervals = scoringrules.weighted_interval_score(
        truths, values[:, 2], values[:, :2], values[:, :2:-1], 2 * levels[:2], backend="numba"
    )
    assert card["wis"] == pytest.approx(by_quantiles.mean())
    assert card["wis"] == pytest.approx(by_intervals.mean())
    assert [card[name] for name in ("bias", "mae", "rmse")] == pytest.approx(
        [errors.mean(), np.abs(errors).mean(), np.mean(errors**2) ** 0.5]
    )
    held = np.mean((values[:, 0] <= truths) & (truths <= values[:, -1]))
    assert (card["coverage"], card["stated_coverage"], card["accuracy"]) == (held, 0.9, None)


def test_coverage_is_of_the_widest_interval_that_a_source_gave(ledger):
    ledger.set_policy(Policy(answers="quantity", coverage=0.95))
    for number, truth in enumerate([3.5, 7]):
        ledger.case(f"c{number}").propose("m", quantiles={0.25: 3, 0.75: 5})
        ledger.case(f"c{number}").resolve(truth)
    assert ledger.scorecard().select("n", "mae", "coverage", "stated_coverage").row(0) == (
        2,
        1.75,
        0.5,
        0.5,
    )
    assert ledger.history(oldest_first=True)["off_by"].to_list() == [0.5, -3]


def test_compare_backtest_and_the_report_go_by_errors(ledger, store):
    ledger.import_tables(priced())
    found = ledger.compare("s1", "s2")
    assert (found.score, found.winner) == ("absolute_error", "s1")
    methods = ledger.backtest().quantities
    assert methods.sort("mae")["method"][0] == "trackrecord"
    assert 0.84 < methods["coverage"][0] < 0.96
    assert "Do the intervals hold?" in report_page(ledger.reports())
    for command in ("scorecard", "backtest", "drift", "sources", "status", "estimate", "calibrate"):
        assert "accuracy 0" not in run(command, store=store).stdout
    assert run("compare", "s2", "s1", "--fail-if-worse", store=store, ok=False).returncode == 1


def test_drift_finds_errors_that_grew(ledger, store):
    steady, worse = priced(200), priced(100, 1, 200, ((1.2, 0.04), (1.5, 0.1), (0.9, 0.3)))
    at = START + pl.col("case_id").str.slice(1).cast(pl.Int64) * timedelta(hours=1)
    ledger.import_tables(steady.with_columns(at=at))
    assert ledger.reports().alerts().is_empty()
    ledger.import_tables(worse.with_columns(at=at))
    assert ledger.reports().alerts()["source", "change", "score"].rows() == [
        ("s1", "worse", "relative_error")
    ]
    assert run("drift", store=store, ok=False).returncode == 1


@given(st.lists(st.text("0123456789,.-+e$ ", max_size=8) | st.floats().map(str), min_size=1))
def test_a_column_of_numbers_is_read_as_each_is(texts):
    assert pl.select(amounts(pl.lit(pl.Series(texts)))).to_series().to_list() == list(
        map(amount_in, texts)
    )


@given(
    st.lists(
        st.dictionaries(
            st.sampled_from([0.01, 0.1, 0.4, 0.5, 0.975]), st.floats(-1e6, 1e6), min_size=2
        ),
        min_size=1,
    )
)
def test_a_column_of_quantiles_is_read_as_each_is(forecasts):
    forecasts = [dict(sorted(own.items())) for own in forecasts]
    found = values_at(pl.Series([to_json(as_stored(own)) for own in forecasts]), [0.1, 0.9])
    assert found == pytest.approx(
        np.array([[value_at(own, 0.1), value_at(own, 0.9)] for own in forecasts]), abs=1e-6
    )


@pytest.mark.parametrize("seed", range(8))
def test_a_blend_gives_the_same_on_one_case_as_on_many(seed):
    random, count, size = np.random.default_rng(seed), 240, 1 + seed * 2
    truth = random.lognormal(2, 1, count) - 5 * (seed % 2)
    points = truth[:, None] * random.normal(1.1, 0.1, (count, size)) + random.normal(
        0, 1, (count, 1)
    )
    points[random.random(points.shape) < 0.03] = 1e6
    points[:, 1:][random.random((count, size - 1)) < 0.3] = np.nan
    reach = np.where(np.arange(size) % 3 < seed % 4, np.abs(points) / 5, np.nan)
    names, domains = tuple(f"s{n}" for n in range(size)), random.choice(["a", "b", ""], count)
    answers = Answers(names, domains, points - reach, points, points + 2 * reach)
    blend = fit_blend(Past(answers, truth, np.ones(count))).model_copy(update={"regression": 0.5})
    many, tolerance = Forecasts(blend, answers), Tolerance(relative=0.2)
    expected = np.c_[many.quantiles(np.array([0.05, 0.5, 0.9])), many.within(tolerance)]
    for row in range(0, count, 3):
        given = zip(names, answers.low[row], points[row].tolist(), answers.high[row], strict=True)
        said = [
            Said(
                name,
                point,
                None if np.isnan(low) else {0.1: float(low), 0.5: point, 0.9: float(high)},
            )
            for name, low, point, high in given
            if not np.isnan(point)
        ]
        one = Distribution(blend, said, domains[row])
        found = [*map(one.quantile, (0.05, 0.5, 0.9)), one.between(*tolerance.around(one.point))]
        assert found == pytest.approx(expected[row], rel=2e-3, abs=2e-3)
