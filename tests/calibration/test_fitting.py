import json
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from helpers import START, open_ledger, simulated, wait_until
from hypothesis import given
from hypothesis import strategies as st

from trackrecord import NotFound
from trackrecord.calibration.fit.curve_fitting import fit_curves
from trackrecord.calibration.fit.curve_set import CurveSet
from trackrecord.calibration.metrics import scores


def curve_of(pairs):
    rows = pl.DataFrame(pairs, {"confidence": pl.Float64, "graded": pl.Boolean}, orient="row")
    rows = rows.with_columns(source=pl.lit("m"), source_version=None, domain=None, weight=1.0)
    return fit_curves(rows).of_source("m", None, None)


def decided_on_new_cases(ledger, rows):
    ledger.import_tables(rows.drop("truth", "resolved_at", strict=False))
    return ledger.decide().join(rows.select("case_id", "truth").unique(), on="case_id")


@given(
    st.lists(
        st.tuples(st.sampled_from([0, 1e-320, 0.5, 1, None]) | st.floats(0, 1), st.booleans()),
        min_size=1,
        max_size=120,
    )
)
def test_a_curve_is_monotone_and_never_certain(pairs):
    curve, grid = curve_of(pairs), [0, 1e-320, 0.25, 0.5, 0.9, 1]
    chances = [curve.at(x) for x in grid]
    assert chances == sorted(chances)
    assert all(0 < chance < 1 for chance in [*chances, curve.at(None)])
    assert chances == pytest.approx(
        CurveSet([curve]).at(np.zeros(len(grid), int), np.array(grid, float))
    )


def test_combining_beats_every_source_and_is_calibrated(ledger):
    skills = 0.75, 0.7, 0.7, 0.6, 0.3
    ledger.import_tables(simulated(800, skills))
    calibration = ledger.calibrate()
    decided = decided_on_new_cases(ledger, simulated(800, skills, seed=1, first=800))
    right = (decided["leading"] == decided["truth"]).cast(float).to_numpy()
    assert right.mean() > 0.85
    assert scores.ece(decided["probability"].to_numpy(), right) < 0.05
    assert json.loads(calibration.model_dump_json())["number"] == 1


def test_one_outcome_is_enough_and_does_not_make_it_certain(ledger):
    for case in map(ledger.case, "ab"):
        case.propose("llm", "x", 0.99)
        case.propose("rules", "x")
    ledger.case("a").resolve("x")
    ledger.calibrate()
    assert 0.5 < ledger.case("b").decide().probability < 0.9


def test_copies_of_a_source_add_no_certainty(tmp_path):
    rows, chances = simulated(500, (0.7,)), []
    for names in (["m0"], ["m0", "copy1", "copy2"]):
        ledger = open_ledger(tmp_path / str(len(names)))
        ledger.import_tables(*(rows.with_columns(source=pl.lit(name)) for name in names))
        ledger.calibrate()
        for name in names:
            ledger.case("new", domain="d0").propose(name, "a", 0.85)
        chances.append(ledger.case("new").decide().probability)
    assert chances[1] == pytest.approx(chances[0], abs=0.04)


def test_a_stranger_weighs_the_same_whatever_it_claims(ledger):
    ledger.import_tables(simulated(120))
    ledger.calibrate()
    for case_id, claim in (("shy", 0.01), ("brash", 1.0)):
        ledger.case(case_id).propose("stranger", "a", claim)
    assert ledger.decide()["probability"].n_unique() == 1


def test_a_new_version_starts_from_its_predecessor_and_earns_its_own(ledger):
    def chance(version):
        return (
            ledger.calibrate().schemas["answer/1"].curves.of_source("m0", version, None).base_rate
        )

    def add(count, skill, version, first):
        ledger.import_tables(
            simulated(count, (skill, 0.5), first=first).with_columns(source_version=pl.lit(version))
        )

    add(90, 0.95, "v1", 0)
    assert chance("v2") == chance("v1") > 0.8
    add(2, 0.2, "v2", 1000)
    assert chance("v2") > 0.7
    add(200, 0.2, "v2", 2000)
    assert chance("v2") < 0.35


def test_recent_outcomes_can_count_for_more(ledger):
    ledger.import_tables(
        simulated(60, (0.95,), dated=True), simulated(30, (0.2,), first=2000, dated=True)
    )
    fits = ledger.calibrate(), ledger.calibrate(half_life=timedelta(days=7))
    even, recent = (
        fit.schemas["answer/1"].curves.of_source("m0", None, None).base_rate for fit in fits
    )
    assert recent < even - 0.15


def test_calibrations_can_be_listed_compared_and_rolled_back(ledger):
    for first in (0, 100):
        ledger.import_tables(simulated(45, first=first, seed=first))
        ledger.calibrate()
    assert ledger.calibrations.compare(1, 2)["n"].to_list() == [90, 90]
    assert ledger.calibrations.rollback() == 1
    assert ledger.calibrations.list()["active"].to_list() == [True, False]
    with pytest.raises(NotFound):
        ledger.calibrations.rollback()


def test_an_automatic_refit_comes_into_force_only_if_it_is_no_worse(ledger):
    usual, reversed_ = (0.95, 0.3), (0.3, 0.95)
    ledger.import_tables(simulated(80, usual))
    ledger.calibrate()
    assert ledger.calibrations.refit(every=1) is None
    ledger.import_tables(simulated(150, reversed_, first=100), simulated(150, usual, first=300))
    assert ledger.calibrations.refit(every=300).number == 2
    assert ledger.calibrations.active.number == 1
    ledger.import_tables(simulated(400, reversed_, first=500))
    assert ledger.calibrations.refit(every=300).number == ledger.calibrations.active.number == 3


def test_refits_follow_outcomes_in_the_background(store):
    ledger = open_ledger(store, refit_every=20)
    ledger.import_tables(simulated(25))
    assert wait_until(lambda: ledger.calibrations.active).cases == 25


def test_a_backtest_uses_only_what_was_known_and_writes_nothing(ledger, tmp_path):
    rows = simulated(300, (0.95, 0.4, 0.4, 0.4), dated=True)
    ledger.import_tables(rows)
    (late := open_ledger(tmp_path / "late")).import_tables(
        rows.with_columns(resolved_at=START + timedelta(days=300))
    )
    prompt, unknown = ledger.backtest(), late.backtest()
    assert prompt.methods.filter(method="majority vote")["lead_low"].item() > 0.05
    assert unknown.methods.filter(method="majority vote")["lead"].item() == 0
    assert ledger.version == 1


def test_drift_is_found_where_it_is_and_seldom_where_it_is_not(ledger):
    from trackrecord.calibration.metrics.drift import alerts

    ledger.import_tables(
        simulated(300, (0.9, 0.8), dated=True), simulated(100, (0.4, 0.8), first=300, dated=True)
    )
    found = ledger.reports().alerts()
    assert set(found["source"]) == {"m0"}
    assert 60 <= found.filter(pl.col("domain").is_null())["n_since"].item() <= 150

    random = np.random.default_rng(0)
    steady = pl.DataFrame({"source": ["a", "b"] * 200}).with_columns(
        domain=None,
        at=pl.lit(None, pl.Datetime("us", "UTC")),
        case_id=pl.lit("c"),
        position=pl.int_range(400),
        correct=True,
    )
    runs = [
        alerts(steady.with_columns(correct=random.random(400) < 0.8), steady.clear(), 0.1)
        for _ in range(100)
    ]
    assert sum(len(run) > 0 for run in runs) <= 10


def test_a_copy_adds_nothing_and_shares_every_mistake(ledger):
    rows = simulated(600, (0.95, 0.5))
    ledger.import_tables(rows, rows.filter(source="m1").with_columns(source=pl.lit("copy")))
    reports = ledger.reports()
    lost = dict(reports.added_value.select("source", "accuracy_lost").iter_rows())
    assert lost["m0"] > 0.3
    assert abs(lost["copy"]) < 0.02
    assert reports.shared_mistakes.filter(source="m1", other="copy")["share"].item() == 1


@pytest.mark.slow
def test_the_loop_beats_the_best_model_on_real_answers(ledger, shared):
    signals, cases = (
        pl.read_parquet(shared / f"data/mmlu-pro/{part}.parquet") for part in ("signals", "cases")
    )
    ledger.import_tables(
        signals, cases.with_columns(pl.when(pl.int_range(pl.len()) < pl.len() // 2).then("truth"))
    )
    ledger.calibrate()
    decided = (
        ledger.decide(max_error=0.05)
        .join(cases, on="case_id")
        .with_columns(right=pl.col("leading") == pl.col("truth"))
    )
    p, y = decided["probability"].to_numpy(), decided["right"].cast(float).to_numpy()
    assert y.mean() >= 0.815
    assert scores.aurc(p, y) <= 0.06
    assert scores.ece(p, y) <= 0.02
    accepted = decided.filter(action="accept")
    assert len(accepted) >= len(decided) / 2
    assert accepted["right"].mean() >= 0.95


def test_two_versions_of_a_source_each_get_their_own_rate(ledger):
    random, is_new = np.random.default_rng(0), np.arange(5000) >= 2500
    claims = random.beta(6, 1.5, 5000).round(2)
    rows = pl.DataFrame(
        {
            "case_id": range(5000),
            "source": "llm",
            "source_version": np.where(is_new, "new", "old"),
            "answer": [f"reply {number}" for number in range(5000)],
            "confidence": claims,
            "correct": random.random(5000) < np.where(is_new, claims**0.7, claims**2),
        }
    )
    ledger.import_tables(rows.gather_every(2))
    ledger.calibrate()
    again = rows.gather_every(10).with_columns(pl.col("case_id") + 5000).drop("correct")
    ledger.import_tables(again)
    decided = ledger.decide().with_columns(pl.col("case_id").cast(int)).join(again, on="case_id")
    stated = decided.group_by("source_version").agg(pl.mean("probability"))
    real = rows.gather_every(2).group_by("source_version").agg(pl.mean("correct"))
    assert dict(stated.rows()) == pytest.approx(dict(real.rows()), abs=0.012)
