import json
import random
from datetime import timedelta

import polars as pl
import pytest
from helpers import START, open_ledger, simulated
from hypothesis import given
from hypothesis import strategies as st

from trackrecord import Invalid, Policy, Signal
from trackrecord.constrainer.constrainer import decide
from trackrecord.constrainer.inputs import DecisionInputs
from trackrecord.store.legacy.rules import as_then
from trackrecord.tasks.labels import Labels

CAR = {"properties": {"make": {"type": "string"}, "doors": {"type": "integer"}}}


def heard(ledger, said, case_id="c", **details):
    case = ledger.case(case_id, **details)
    with ledger.batch():
        for source, answer in said.items():
            case.propose(source, *(answer if isinstance(answer, tuple) else [answer]))
    return case


@pytest.fixture(scope="module")
def calibration(tmp_path_factory):
    ledger = open_ledger(tmp_path_factory.mktemp("store"))
    ledger.import_tables(simulated(80))
    return ledger.calibrate()


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["m0", "m1", "m2", "new"]),
            st.sampled_from(["a", "b", 1, 1.0005, 1.001]),
            st.none() | st.floats(0, 1),
            st.integers(0, 2),
        ),
        max_size=8,
    ),
    st.booleans(),
    st.randoms(),
)
def test_order_retries_and_duplicates_never_change_a_decision(
    calibration, claims, calibrated, chance
):
    signals = [
        Signal(
            id=f"s{i}",
            case_id="c",
            source=source,
            facts={"answer": answer},
            confidence=claim,
            at=START + timedelta(hour),
        )
        for i, (source, answer, claim, hour) in enumerate(claims)
    ]
    arrived = signals + chance.sample(signals, len(signals) // 2)
    chance.shuffle(arrived)
    first, second = (
        decide(
            DecisionInputs(
                "c",
                s,
                Labels().comparison(),
                1,
                START,
                calibration=calibration if calibrated else None,
            )
        )
        for s in (signals, arrived)
    )
    assert first.model_dump_json() == second.model_dump_json()


def test_one_against_one_escalates_with_the_same_record_in_both_orders(tmp_path):
    said = {"llm": ("refund", 0.99), "rules": ("reject", 0.51)}
    first, second = (
        heard(open_ledger(tmp_path / str(i)), dict(list(said.items())[::i])).decide()
        for i in (1, -1)
    )
    assert (first.action, first.answer, first.probability) == ("escalate", None, None)
    assert first.model_dump(exclude={"at"}) == second.model_dump(exclude={"at"})


@pytest.mark.parametrize(
    ("answers", "action"),
    [
        ("a", "escalate"),
        ("aa", "accept"),
        ("aab", "accept"),
        ("aabc", "escalate"),
        ([2024, 2026], "escalate"),
        ([False, False], "accept"),
        ([0, 0.0], "accept"),
    ],
)
def test_the_cold_start_takes_two_sources_and_a_majority(ledger, answers, action):
    decision = heard(ledger, {f"m{i}": answer for i, answer in enumerate(answers)}).decide()
    assert decision.action == action
    assert decision.answer == (answers[0] if action == "accept" else None)


def test_a_source_that_repeats_itself_counts_once(ledger):
    case = heard(ledger, {"b": "no", "c": "no"})
    for minute in range(3):
        case.propose("a", "yes", at=START + timedelta(minutes=minute))
    assert case.decide().answer == "no"


def test_deciding_again_records_nothing_until_something_changes(ledger):
    case = heard(ledger, {"a": "x", "b": "y"})
    first, version = case.decide(), ledger.version
    assert (case.decide(), ledger.version) == (first, version)
    case.propose("c", "x")
    assert case.decide().supersedes == first.id


def test_a_decision_attributes_every_source_and_its_sum_adds_up(ledger):
    ledger.import_tables(simulated(90))
    ledger.calibrate()
    decision = heard(
        ledger, {"m0": ("a", 0.95), "m1": ("a", 0.8), "m2": ("b", 0.99)}, "new"
    ).decide()
    assert [part.agreed for part in decision.attribution] == [True, True, False]
    assert decision.attribution[2].calibrated < 0.85
    a, b = decision.conflicts[0].candidates
    gap = sum(a.contributions) + a.lean - sum(b.contributions) - b.lean
    assert a.probability / b.probability == pytest.approx(2.718281828**gap)
    assert all(
        word in decision.explain() for word in ("m2", "disagreed", "none of these", "calibration 1")
    )


def test_support_is_measured_around_each_value_and_never_blended(ledger):
    ledger.add_schema(
        "n/1", {"properties": {"n": {"x-compare": {"rule": "number", "absolute": 1}}}}
    )
    decision = heard(ledger, {f"m{n}": {"n": n} for n in (1, 2, 3, 4.5)}, schema="n/1").decide()
    assert [(c.value, len(c.sources)) for c in decision.agreement[0].candidates] == [
        (2, 3),
        (4.5, 1),
    ]


def test_a_missing_fact_is_not_agreement(ledger):
    ledger.add_schema("car/1", CAR)
    case = heard(ledger, {"a": {"make": "vw", "doors": 3}, "b": {"make": "vw"}}, schema="car/1")
    decision = case.decide()
    assert (decision.action, decision.consensus) == ("escalate", 0.5)
    assert {fact.fact: fact.agreed for fact in decision.agreement} == {"doors": False, "make": True}
    ledger.set_policy(Policy(min_agreement=0.5))
    assert case.decide().answer == {"make": "vw"}


def test_the_probability_of_several_facts_is_that_all_are_right(ledger):
    ledger.add_schema("car/1", CAR)
    chance, rows = random.Random(0), []
    for number in range(700):
        truth = {"make": chance.choice("abc"), "doors": chance.choice([3, 5])}
        muddled = chance.random() < 0.3
        wrong = {"make": "z", "doors": 9}  # Both facts fail together, and for every source.
        for source in "mn":
            rows.append(
                (
                    f"c{number}",
                    source,
                    json.dumps(wrong if muddled and chance.random() < 0.9 else truth),
                    json.dumps(truth),
                )
            )
    rows = pl.DataFrame(rows, ["case_id", "source", "answer", "truth"], orient="row").with_columns(
        schema_id=pl.lit("car/1")
    )
    ledger.import_tables(rows.head(1000), rows.tail(400).drop("truth"))
    ledger.calibrate()
    decided = ledger.decide().join(rows.unique("case_id"), on="case_id")
    right = [
        json.loads(a) == json.loads(b) for a, b in decided.select("leading", "truth").iter_rows()
    ]
    assert decided["probability"].mean() == pytest.approx(sum(right) / len(right), abs=0.04)


def test_another_schema_counts_only_through_a_resolver_for_the_pair(ledger):
    ledger.add_schema("text/1", {"properties": {"colour": {"x-canonical": "colour"}}})
    ledger.add_schema("image/1", {"properties": {"dominant": {"x-canonical": "colour"}}})
    case = heard(ledger, {"reader": {"colour": "blue"}}, schema="text/1")
    case.propose("camera", {"dominant": "#0000CC"}, schema="image/1")
    case.resolve({"colour": "blue"})
    assert "no resolver compares" in case.decide().attribution[0].excluded
    assert ledger.scorecard()["ungradable"].sum() == 1
    ledger.add_resolver(("text/1", "image/1"), ("colour", "dominant"), "colour")
    assert case.decide().answer == {"colour": "#0000ff"}
    assert ledger.scorecard()["n"].sum() == 2
    assert ledger.verify().ok


def test_a_resolver_of_ones_own_is_passed_by_name(store):
    class SameInitial:
        def agree(self, a, b):
            return a[0] == b[0]

    ledger = open_ledger(store, resolvers={"initial": SameInitial()})
    ledger.add_schema(
        "name/1", {"properties": {"name": {"x-compare": {"rule": "custom", "name": "initial"}}}}
    )
    case = heard(ledger, {"a": {"name": "Ann"}, "b": {"name": "Al"}}, schema="name/1")
    assert case.decide().action == "accept"
    case.resolve({"name": "Ann"})
    with pytest.raises(Invalid, match="resolver 'initial'"):
        open_ledger(store).scorecard()


def test_each_subject_gets_a_decision_and_embeddings_place_the_unnamed(ledger):
    case = ledger.case("photo", subject=["car", "sky"])
    case.propose("a", "red", subject="car", embeddings={"e": [1, 0]})
    case.propose("a", "blue", subject="sky", embeddings={"e": [0, 1]})
    case.propose("b", "red", embeddings={"e": [0.9, 0.1]})
    case.propose("b", "grey", embeddings={"e": [0.1, 0.9]})
    assert [(d.subject, d.action) for d in case.decide_all()] == [
        ("car", "accept"),
        ("sky", "escalate"),
    ]
    with pytest.raises(Invalid, match="name one"):
        case.resolve("red")
    case.resolve("red", subject="car")
    assert ledger.history("b", correct=True)["answer"].to_list() == ["red"]
    assert ledger.verify().ok


def test_stale_evidence_leaves_a_signal_out_and_can_ask_again(ledger):
    case, page = heard(ledger, {"a": "x"}), ledger.add_evidence("page")
    case.propose("b", "x", evidence=[page.request()])
    assert case.decide().action == "accept"
    ledger.revoke_evidence(page.id)
    ledger.set_policy(Policy(on_stale="reanalyse"))
    decision = case.decide()
    assert (decision.escalated_to, decision.ask) == ("reanalysis", ("b",))
    assert ledger.verify().ok


@pytest.mark.parametrize(
    ("rules", "action", "answer", "reason"),
    [
        ({}, "accept", "x", "2 of 3"),
        ({"min_sources": 3}, "escalate", None, "at least 3"),
        ({"floors": {"a": 0.7}}, "escalate", None, "1 of 2"),
        ({"floors": {"b": 0.7}}, "accept", "x", "2 of 3"),
        (
            {"on_conflict": "escalate", "fallback": "insufficient_data"},
            "escalate",
            None,
            "conflict",
        ),
        ({"on_conflict": "degrade", "default": "safe"}, "degrade", "safe", "conflict"),
        (
            {"min_sources": 3, "fallback": "default", "default": "safe"},
            "degrade",
            "safe",
            "default",
        ),
        ({"min_sources": 3, "fallback": "insufficient_data"}, "degrade", None, "insufficient data"),
        (
            {"constraints": {"properties": {"answer": {"enum": ["y"]}}}},
            "escalate",
            None,
            "constraint",
        ),
        ({"min_sources": 3, "domain": "other"}, "accept", "x", "2 of 3"),
    ],
)
def test_a_policy_says_what_is_accepted_and_what_happens_otherwise(
    ledger, tmp_path, rules, action, answer, reason
):
    (file := tmp_path / "policy.json").write_text(json.dumps(rules))
    ledger.set_policy(file)
    decision = heard(ledger, {"a": ("x", 0.6), "b": "x", "c": "y"}, domain="mail").decide()
    assert (decision.action, decision.answer) == (action, answer)
    assert reason in decision.reason


def test_the_subjects_last_accepted_answer_can_stand_in(ledger):
    ledger.set_policy(Policy(fallback="last_accepted"))
    heard(ledger, {"a": "up", "b": "up"}, "monday", subject="api").decide()
    decision = heard(ledger, {"a": "down", "b": "slow"}, "tuesday", subject="api").decide()
    assert (decision.action, decision.answer) == ("degrade", "up")
    assert ledger.verify().ok


def test_an_escalation_goes_to_the_tiebreaker_and_then_to_a_person(ledger):
    ledger.set_policy(Policy(tiebreaker="judge"))
    case = heard(ledger, {"a": "x", "b": "y"})
    assert case.decide().ask == ("judge",)
    case.propose("judge", "z")
    assert case.decide().escalated_to == "review"
    reviewed = case.review("reviewer-1", "y", note="checked")
    assert case.review("reviewer-1", "y", note="checked") == case.decide() == reviewed
    assert (reviewed.action, reviewed.answer, len(case.decisions)) == ("accept", "y", 3)
    assert ledger.verify().ok


def test_a_decision_records_its_rules_and_the_code_of_its_reason(ledger):
    case, codes = ledger.case("c", "text"), []
    for source, answer in ((None, None), ("a", "x"), ("b", "x")):
        if source:
            case.propose(source, answer)
        codes.append(case.decide().reason_code)
    codes += [case.decide(max_error=0.1).reason_code, case.review("r", "y").reason_code]
    assert codes == ["no_signal", "too_few_agree", "agreed", "bound_not_certified", "reviewed"]
    assert {decision.rules for decision in case.decisions} == {3}


def test_other_wording_neither_fails_a_replay_nor_makes_a_new_decision(ledger, store, monkeypatch):
    ledger.case("c").propose("a", "x")
    decision = ledger.case("c").decide(max_error=0.1)
    monkeypatch.setattr("trackrecord.learning.error_bound._UNCALIBRATED", "other words")
    reworded = open_ledger(store)
    reworded.case("d").propose("a", "x")
    assert "other words" in reworded.case("d").decide(max_error=0.1).reason
    assert reworded.case("c").decide(max_error=0.1) == decision
    assert reworded.verify().problems == ()


def test_rules_1_still_tell_decimals_apart_by_their_spelling():
    signals = [Signal(id=a, case_id="c", source=a, facts={"answer": a}) for a in ("2.5", "2.50")]
    inputs = (
        as_then(DecisionInputs("c", signals, Labels().comparison(), 1, START), n, Policy())
        for n in (1, 2)
    )
    assert [decide(own).action for own in inputs] == ["escalate", "accept"]
