from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from helpers import START

from trackrecord import Policy
from trackrecord.calibration.bounds import certify, matured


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
    ledger.set_policy(Policy(max_error=0.05))
    assert new_case(ledger).action == "escalate"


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
            at=START - pl.duration(hours=(pl.col("age") * 24).cast(int)),
        )
        thresholds.append(
            certify(matured(cases, START, timedelta(days=30 * delayed), 0), 0.05, 0.1).threshold
        )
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


def test_deciding_again_without_the_bound_warns(ledger, caplog):
    ledger.import_tables(answers([True] * 30 + [None] * 2))
    ledger.calibrate()
    assert set(ledger.decide(max_error=0.05)["action"]) == {"escalate"}
    assert "error bound" not in caplog.text
    assert set(ledger.decide()["action"]) == {"accept"}
    assert "2 cases that had an error bound" in caplog.text
