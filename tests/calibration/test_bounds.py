from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from helpers import START, open_ledger, simulated

from trackrecord import Policy
from trackrecord.calibration.risk.bounds import certify, with_errors


def answers(right, domain="main", first=0, **columns):
    truths = [None if r is None else "x" if r else "y" for r in right]
    rows = pl.DataFrame(
        {"truth": truths, **columns}, schema_overrides={"truth": pl.String}
    ).with_row_index("case_id", first)
    return rows.with_columns(
        source=pl.lit("m"), answer=pl.lit("x"), confidence=0.9, domain=pl.lit(domain)
    )


def new_case(ledger, domain="main", **bound):
    case = ledger.case(f"new-{domain}", domain=domain)
    case.propose("m", "x", 0.9)
    return case.decide(**bound)


def test_a_bound_needs_a_calibration(ledger):
    assert "no calibration" in new_case(ledger, max_error=0.05).reason


def test_thirty_outcomes_certify_nothing_and_it_says_how_many_would(ledger):
    ledger.import_tables(answers([True] * 30))
    ledger.calibrate()
    decision = new_case(ledger, max_error=0.05)
    assert (decision.action, decision.answer, decision.leading) == ("escalate", None, "x")
    assert "15 more outcomes" in decision.reason


def test_a_thousand_right_answers_at_one_confidence_are_certified(ledger):
    ledger.import_tables(answers([True] * 1000))
    ledger.calibrate()
    assert new_case(ledger, max_error=0.05).action == "accept"
    assert ledger.verify().ok


def test_wrong_answers_that_resolve_late_give_no_bound(ledger):
    # One answer in eight is wrong, and seven in ten of those are still pending.
    right = [True if i % 8 else (False if i % 80 < 24 else None) for i in range(2000)]
    ledger.import_tables(answers(right, at=[START + timedelta(minutes=i) for i in range(2000)]))
    ledger.calibrate()
    decision = new_case(ledger, max_error=0.05)
    assert decision.action == "escalate"
    assert "for want of an outcome" in decision.reason


def test_an_audit_sample_certifies_where_most_cases_are_never_checked(ledger):
    ledger.set_policy(Policy(max_error=0.05, audit_share=0.25))
    rows = answers([None] * 600, at=[START] * 600)
    ledger.import_tables(rows)
    ledger.decide()
    flagged = ledger.cases.writer.log.frame(ledger.version, ["decision"]).filter(
        pl.col("body").str.contains('"audit":true')
    )
    assert 110 < len(flagged) < 190
    ledger.import_tables(flagged.select(case_id="key", truth=pl.lit("x")))
    ledger.calibrate()
    assert new_case(ledger).action == "accept"


def test_a_bad_domain_is_shown_and_a_bound_per_domain_escalates_it(ledger):
    ledger.import_tables(
        answers([i % 101 > 0 for i in range(2000)]),
        answers([i % 3 > 0 for i in range(90)], "small", 5000),
    )
    ledger.calibrate()
    shown = ledger.reports().bounds(0.05).filter(domain="small")
    assert shown["error"].item() == pytest.approx(1 / 3)
    ledger.set_policy(Policy(max_error=0.05, per_domain=True))
    assert [new_case(ledger, d).action for d in ("main", "small", "unseen")] == [
        "accept",
        "escalate",
        "escalate",
    ]


@pytest.mark.parametrize("delayed", [False, True])
def test_the_bound_breaks_no_more_often_than_its_confidence_allows(delayed):
    random, thresholds, count = np.random.default_rng(1), [], 2500
    for _ in range(300):
        p, age = random.uniform(0.7, 1, count), random.uniform(0, 60, count)
        right = random.random(count) < p
        known = (
            age > np.where(right, 1, random.uniform(0, 32, count))
            if delayed
            else np.full(count, True)
        )
        cases = pl.DataFrame(
            {"probability": p, "right": right, "resolved": known, "age": age}
        ).with_columns(
            correct=pl.when("resolved").then("right"),
        )
        matured = cases.filter(pl.col("age") >= 30 * delayed)
        thresholds.append(certify(with_errors(matured), 0.05, 0.1).threshold)
    # Probabilities are uniform and true, so the error rate above t is (1 - t) / 2.
    true_errors = [(1 - t) / 2 for t in thresholds if t is not None]
    assert len(true_errors) > 200
    assert sum(error > 0.05 for error in true_errors) <= 0.1 * len(thresholds)


def test_a_small_store_well_under_the_bound_is_nearly_always_certified():
    random = np.random.default_rng(2)
    stores = (
        pl.DataFrame({"probability": p, "error": random.random(750) > p, "unknown": False})
        for p in random.uniform(0.975, 0.985, (100, 750))
    )
    assert sum(certify(cases, 0.05, 0.1).threshold is not None for cases in stores) >= 95


def test_overdue_cases_cannot_be_told_from_the_rest_by_their_probability(store):
    for seed in range(3):
        random = np.random.default_rng(seed)
        wrong, comes = random.random(1500) < 0.1, random.random(1500) < 0.3
        right = [(False if c else None) if w else True for w, c in zip(wrong, comes, strict=True)]
        rows = answers(right, at=[START + timedelta(minutes=i) for i in range(1500)])
        ledger = open_ledger(store / str(seed))
        ledger.import_tables(rows.with_columns(confidence=random.uniform(0.7, 1, 1500)))
        ledger.calibrate()
        assert new_case(ledger, max_error=0.05).limit.threshold is None
        assert ledger.reports().certify(0.05).threshold is None


def test_undated_pending_cases_are_counted_with_what_leaving_them_out_assumes(ledger):
    ledger.import_tables(answers([True] * 600 + [None] * 70))
    ledger.calibrate()
    decision = new_case(ledger, max_error=0.05)
    assert decision.action == "accept"
    for said in (decision.explain(), ledger.reports().certify(0.05).note):
        assert "70 pending cases have no time" in said
        assert "taken to be new" in said


def test_undated_pending_cases_that_are_unlike_the_rest_count_as_errors(ledger):
    ledger.import_tables(answers([True] * 600), answers([None] * 300, "other", 1000))
    ledger.calibrate()
    decision = new_case(ledger, "other", max_error=0.05)
    assert (decision.action, "not representative" in decision.limit.note) == ("escalate", True)


def versioned(ledger, version, case_id="fresh", source="m"):
    case = ledger.case(f"{case_id}-{version}", domain="main")
    case.propose(source, "x", 0.9, source_version=version)
    return case.decide(max_error=0.15)


def test_a_new_version_has_to_earn_the_bound_with_its_own_outcomes(ledger):
    ledger.import_tables(
        answers([i % 20 > 0 for i in range(1500)]).with_columns(source_version=pl.lit("1"))
    )
    ledger.calibrate()
    assert versioned(ledger, "1").action == "accept"
    worse = answers([i % 2 > 0 for i in range(100)], first=2000).with_columns(
        source_version=pl.lit("2")
    )
    ledger.import_tables(worse)
    refused = versioned(ledger, "2")
    assert refused.reason_code == "bound_not_certified"
    assert "m@2; at least 15 such outcomes" in refused.reason
    assert ledger.reports().certify(0.15).accepted == 0

    ledger.calibrate()  # Pooled with the first version's, its errors would pass.
    assert [versioned(ledger, v, "later").reason_code for v in "12"] == [
        "probable",
        "bound_not_certified",
    ]
    ledger.import_tables(answers([True] * 60, first=3000).with_columns(source_version=pl.lit("3")))
    ledger.calibrate()
    assert versioned(ledger, "3").action == "accept"
    assert ledger.verify().problems == ()


def test_a_source_that_was_never_seen_or_hardly_is_not_accepted_under_the_bound(ledger):
    newcomer = answers([i % 3 > 0 for i in range(60)], first=5000).with_columns(
        source=pl.lit("new")
    )
    ledger.import_tables(answers([i % 20 > 0 for i in range(1500)]), newcomer)
    ledger.calibrate()
    found = {name: versioned(ledger, None, name, name) for name in ("m", "new", "stranger")}
    assert [d.action for d in found.values()] == ["accept", "escalate", "escalate"]
    assert "cases that new answered" in found["new"].reason


def test_a_thinner_panel_than_was_ever_tested_is_not_accepted_under_the_bound(ledger):
    ledger.import_tables(simulated(500, (0.9, 0.85, 0.8, 0.8)))
    ledger.calibrate()
    case, codes = ledger.case("fresh", domain="d0"), []
    for source in range(4):
        case.propose(f"m{source}", "a", 0.97)
        codes.append(case.decide(max_error=0.1).reason_code)
    assert codes == ["bound_not_certified"] * 3 + ["probable"]


def test_the_bound_is_certified_under_the_floors_in_force(ledger):
    rows = simulated(600, (0.9, 0.6, 0.6))
    ledger.import_tables(rows, simulated(100, (0.9, 0.6, 0.6), first=600, seed=1).drop("truth"))
    ledger.calibrate()
    assert "accept" in ledger.decide(max_error=0.12)["action"]
    before = ledger.reports().certify(0.12).accepted
    ledger.set_policy(Policy(floors={"m0": 1}, max_error=0.12))
    assert "floors; run calibrate" in ledger.case("c600").decide().reason
    ledger.calibrate()
    assert ledger.reports().certify(0.12).accepted < 0.7 * before
    assert ledger.verify().problems == ()


@pytest.mark.parametrize("max_error", [0.03, 0.1, 0.4])
@pytest.mark.parametrize("domain", [None, "d1"])
def test_a_report_says_what_decide_would_do(stale, max_error, domain):
    bound = stale.reports(domain=domain).certify(max_error)
    decided = stale.decide(max_error=max_error)
    assert (decided["action"] == "accept").mean() == pytest.approx(
        bound.accepted / bound.cases, abs=0.08
    )
    assert (bound.threshold is None) == (max_error == 0.03)
    assert "run calibrate" in bound.note


@pytest.fixture(scope="module")
def stale(tmp_path_factory):
    """Calibrated on few outcomes, with many more since, and pinned."""
    ledger, skills = open_ledger(tmp_path_factory.mktemp("stale")), (0.8, 0.7, 0.6)
    ledger.import_tables(simulated(150, skills))
    ledger.calibrate()
    ledger.calibrations.activate(1)
    ledger.import_tables(
        simulated(1500, skills, 1, 150), simulated(300, skills, 2, 2000).drop("truth")
    )
    return ledger
