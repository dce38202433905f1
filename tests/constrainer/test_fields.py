import json

import numpy as np
import polars as pl
import pytest
from helpers import START, open_ledger

from trackrecord import Invalid, Policy
from trackrecord.calibration.risk.bounds import certify, with_errors

FIELDS = "date", "tax", "total"
BILL = {"properties": {name: {"type": ["integer", "null"]} for name in FIELDS}, "required": FIELDS}


def by_field(ledger, **policy):
    ledger.add_schema("bill/1", BILL)
    ledger.set_policy(Policy(schema_id="bill/1", per_field=True, **policy))
    return ledger


def bills(first, count, errors, with_truth=True):
    """Three readers, each wrong on a field at its rate."""
    random, rows = np.random.default_rng(first), []
    for number in range(first, first + count):
        truth = {name: int(random.integers(10**6)) for name in FIELDS}
        for source in "abc":
            said = {
                name: truth[name]
                + int(random.random() < errors[name]) * (1 + ord(source) * errors["apart"])
                for name in FIELDS
            }
            rows.append(
                {
                    "id": number,
                    "source": source,
                    "answer": json.dumps(said),
                    "truth": json.dumps(truth),
                }
            )
    return pl.DataFrame(rows).drop([] if with_truth else "truth")


def test_sure_fields_are_accepted_and_reviews_fill_in_the_rest(ledger):
    ran = []
    by_field(ledger).add_action("pay", lambda call: ran.append(call.decision.answer))
    case = ledger.case("c", schema="bill/1")
    case.propose("a", {"date": 1, "tax": None, "total": 5})
    case.propose("b", {"tax": None, "total": 6})
    decision = case.decide()
    assert (decision.action, decision.answer, decision.accepted) == (
        "escalate",
        None,
        {"tax": None},
    )
    assert json.loads(ledger.decide()["accepted"][0]) == {"tax": None}
    assert case.review("r", {"total": 6}, as_truth=True).unsettled == ("date",)
    assert not ran
    case.review("r", {"date": 1}, as_truth=True)
    assert ran == [{"date": 1, "tax": None, "total": 6}]
    ledger.import_tables(pl.DataFrame({"id": ["c"], "truth": '{"tax": 0}'}))
    assert case.outcomes[-1].truth == {"date": 1, "tax": 0, "total": 6}
    card = ledger.scorecard(by_field=True, source="b").select("field", "n", "abstained", "accuracy")
    assert card.rows() == [("date", 0, 1, None), ("tax", 1, 0, 0), ("total", 1, 0, 1)]
    assert ledger.verify().ok


def test_fields_that_break_a_constraint_together_are_not_accepted(ledger):
    case = by_field(ledger, constraints={"properties": {"tax": {"maximum": 9}}}).case(
        "c", schema="bill/1"
    )
    for source in "ab":
        case.propose(source, {"tax": 10, "total": 5})
    assert (case.decide().accepted, case.decide().reason_code) == ({}, "breaks_constraint")


def test_the_bound_and_its_watch_count_fields(store):
    usual = {"date": 0.02, "tax": 0.02, "total": 0.8, "apart": 1}
    ledger = by_field(open_ledger(store), max_error=0.1)
    ledger.import_tables(bills(0, 150, usual), bills(1000, 40, usual, False), schema_id="bill/1")
    ledger.calibrate()
    accepted = [json.loads(own) for own in ledger.decide()["accepted"]]
    assert np.mean(["date" in own for own in accepted]) > 0.9
    assert np.mean(["total" in own for own in accepted]) < 0.6
    bound = ledger.reports().certify(0.1)
    assert (bound.unit, bound.cases) == ("fields", 450)
    ledger.import_tables(bills(1000, 40, usual), schema_id="bill/1")
    assert ledger.reports().alerts().is_empty()
    worse = usual | {"date": 0.9, "apart": 0}
    for with_truth in (False, True):
        ledger.import_tables(bills(2000, 40, worse, with_truth), schema_id="bill/1")
        ledger.decide()
    assert ledger.reports().alerts()["kind"][0] == "bound"


@pytest.mark.parametrize("cases", [12, 100])
def test_fields_that_fail_together_do_not_pass_for_more_cases(cases):
    random, passed = np.random.default_rng(cases), 0
    for _ in range(60):
        right = np.repeat(random.random(cases) > 0.16, 6)
        fields = pl.DataFrame(
            {"field_of": np.repeat(range(cases), 6), "correct": right, "probability": 0.9}
        )
        passed += certify(with_errors(fields), 0.15, 0.1).threshold is not None
    assert passed <= 6


def test_partial_truths_add_up_in_any_order_and_name_real_fields(ledger):
    case = by_field(ledger).case("c", schema="bill/1")
    case.resolve({"total": 10}, at=START)
    case.resolve({"tax": 1, "total": 9}, at=START.replace(year=2024))
    ledger.import_tables(
        pl.DataFrame({"id": ["c"], "truth": '{"date": 3, "tax": 7}', "resolved_at": "2023-01-01"})
    )
    assert case.outcomes[-1].truth == {"date": 3, "tax": 1, "total": 10}
    with pytest.raises(Invalid, match="no other field"):
        case.review("r", {"Total": 7})


def test_a_field_that_no_truth_gives_goes_by_agreement_and_says_so(ledger):
    rows = bills(0, 30, {"date": 0, "tax": 0, "total": 0, "apart": 1})
    totals = pl.format('{{"total": {}}}', pl.col("truth").str.json_path_match("$.total"))
    by_field(ledger).import_tables(rows.with_columns(truth=totals), schema_id="bill/1")
    ledger.calibrate()
    (case := ledger.case("c", schema="bill/1")).propose("a", {"date": 1, "tax": 2, "total": 3})
    assert (case.decide().accepted, "no outcome gives date, tax" in case.decide().caveat) == (
        {"total": 3},
        True,
    )
