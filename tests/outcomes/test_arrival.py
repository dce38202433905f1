"""Feedback lands on what it was about, in whatever order the records arrive."""

from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import permutations
from random import Random

import polars as pl
import pytest
from helpers import START, open_ledger
from polars.testing import assert_frame_equal

from trackrecord import NotFound, Policy, Proposal
from trackrecord.client.held_rules import Edition
from trackrecord.client.scorer import _decided
from trackrecord.constrainer.in_process import Claim, Scored
from trackrecord.constrainer.submission import Submission


def hour(number):
    return START + timedelta(hours=number)


def history_of(dice):
    """The calls that make up one case. Each has a time of its own."""
    hours, sources = iter(dice.sample(range(40), 40)), dice.choice(["a", "a", "ab", "abc"])
    firsts = [("propose", (source, dice.choice("xyz")), {"at": hour(-1)}) for source in sources]
    makers = (
        lambda: ("propose", (dice.choice(sources), dice.choice("xyz")), {}),
        lambda: ("resolve", (), {"success": dice.random() < 0.5}),
        lambda: ("resolve", (dice.choice("xy"),), {}),
        lambda: ("grade", (dice.choice(sources),), {"correct": dice.random() < 0.5}),
    )
    made = (dice.choices(makers, (3, 2, 2, 1))[0]() for _ in range(dice.randint(1, 6)))
    return firsts + [(name, args, more | {"at": hour(next(hours))}) for name, args, more in made]


def test_calls_in_any_order_give_the_same_grades(store):
    cases, found = [history_of(Random(number)) for number in range(150)], []
    for order in range(4):
        ledger = open_ledger(store / str(order))
        with ledger.batch():
            for number, calls in enumerate(cases):
                waiting = Random(order * 1000 + number).sample(calls, len(calls))
                for name, args, more in waiting:
                    try:
                        getattr(ledger.case(str(number)), name)(*args, **more)
                    except NotFound:  # A grade is refused until its source has answered.
                        waiting.append((name, args, more))
        columns = "case_id", "source", "at", "answer", "correct", "truth", "outcome", "resolved_at"
        found.append(
            (
                ledger.history().select(columns).sort("case_id", "source", "at"),
                ledger.scorecard().select("source", "n", "accuracy").sort("source"),
            )
        )
    assert found[0][0]["correct"].n_unique() == 3
    for history, scores in found[1:]:
        assert_frame_equal(history, found[0][0])
        assert_frame_equal(scores, found[0][1])


def test_spooled_decisions_and_thumbs_in_any_order_give_the_same_grades(ledger, tmp_path):
    """The scorer decides `old`, then `new`, and each gets a thumb. Each order is a case of its own."""
    app = ledger.as_token(ledger.tokens.create("shop", "app"))
    orders = list(permutations(range(4)))
    grounds = ledger.cases.decider.grounds(
        ledger.cases.writer.view().catalog, ledger.version, False
    )

    def spooled(case_id, answer, at):
        sent = Submission(case_id=case_id, answers=dict.fromkeys("ab", Proposal(answer=answer)))
        made = _decided(sent, None, at, Edition(grounds, None, {}))
        terms = {"version": made.version, "rules": made.rules, "without_thresholds": False}
        return [Scored(submission=sent, claim=Claim.made_by(made), at=at, **terms)]

    for number, order in enumerate(orders):
        steps = (
            partial(app.store_scored, spooled(name := str(number), "old", hour(0))),
            partial(app.resolve, name, success=True, at=hour(1)),
            partial(app.store_scored, spooled(name, "new", hour(2))),
            partial(app.resolve, name, success=False, at=hour(3)),
        )
        for step in order:
            steps[step]()
        thumbs = {own.decided["answer"]: own.success for own in ledger.case(name).outcomes}
        assert thumbs == {"old": True, "new": False}, order
    assert ledger.history().select("answer", "correct").unique().sort("answer").rows() == [
        ("new", False),
        ("old", True),
    ]
    assert ledger.verify().problems == ()


def test_a_thumb_after_a_new_answer_is_of_that_answer(ledger):
    (case := ledger.case("chat")).propose("llm", "A")
    case.decide()
    case.propose("llm", "B")
    assert case.resolve(success=False).decided == {"answer": "B"}
    assert ledger.history().select("answer", "correct").rows() == [("B", False)]


def test_a_thumb_on_a_fallback_grades_no_source(ledger):
    ledger.set_policy(Policy(fallback="default", default="A"))
    (case := ledger.case("chat")).propose("llm", "A")
    assert case.decide().action == "degrade"
    assert case.resolve(success=False).decided == {"answer": "A"}
    assert ledger.history()["correct"].item() is None


def test_a_thumb_among_rivals_grades_none_where_nobody_knows_what_was_shown(ledger):
    case = ledger.case("c")
    case.propose("a", "x"), case.propose("b", "y"), case.decide(), case.propose("b", "z")
    assert case.resolve(success=False).decided is None
    assert ledger.history()["correct"].count() == 0


def test_a_correction_with_a_bare_date_stands_over_that_mornings_truth(ledger):
    ledger.case("c").propose("llm", "refund", at=hour(0))
    ledger.case("c").resolve("typo", at=hour(33))
    ledger.import_tables([{"case_id": "c", "truth": "refund", "resolved_at": "2025-01-02"}])
    assert ledger.history()["correct"].item() is True


@pytest.mark.parametrize("order", list(permutations(range(3))), ids=str)
def test_each_field_of_a_truth_has_the_value_known_last(ledger, order):
    ledger.add_schema("s/1", {"properties": {"due": {}, "total": {}}})
    ledger.set_policy(Policy(per_field=True))
    (case := ledger.case("c", schema="s/1")).propose("a", {"due": 2, "total": 3}, at=hour(-1))
    for step in order:
        case.resolve([{"due": 1}, {"due": 2}, {"total": 3}][step], at=hour(step))
    assert ledger.history()["truth"].item() == '{"due":2,"total":3}'


def test_one_fields_truth_or_one_sources_grade_leaves_a_case_pending(ledger):
    ledger.add_schema("s/1", {"properties": {"due": {}, "total": {}}})
    ledger.set_policy(Policy(per_field=True))
    bill, ticket = ledger.case("bill", schema="s/1"), ledger.case("ticket")
    for number, source in enumerate("ab"):
        bill.propose(source, {"due": 1, "total": number}), ticket.propose(source, number)
    bill.resolve({"due": 1}), ticket.grade("a", correct=False)
    assert ledger.decide()["case_id"].to_list() == ["bill", "ticket"]
    reports = ledger.reports()
    assert len(reports.queue) == reports.automation["waiting"].item() == 2
    bill.resolve({"total": 1}), ticket.grade("b", correct=True)
    assert ledger.decide().is_empty()
    assert ledger.reports().queue.is_empty()


def test_lessons_and_worth_count_the_outcomes_that_the_scorecard_counts(ledger):
    """Bad news comes after two days, and good news after thirty."""
    ledger.set_policy(Policy(horizon="30 days"))
    now, rows = datetime.now(UTC), []
    for age, count in (90, 40), (5, 200):
        for number in range(count):
            is_bad, at = number % 10 == 0, now - timedelta(age)
            known = {
                "truth": "bad" if is_bad else "ok",
                "resolved_at": at + timedelta(2 if is_bad else 30),
            }
            row = {
                "case_id": f"{age}-{number}",
                "source": "m",
                "answer": "ok",
                "confidence": 0.9,
                "at": at,
            }
            rows.append(row | (known if known["resolved_at"] < now else {}))
    ledger.import_tables(pl.DataFrame(rows))
    ledger.case("new", "hello")
    loop = ledger.loop("m")
    assert loop.step().overall.accuracy == ledger.scorecard()["accuracy"].item() == 0.9
    assert loop.worth("new", 0.9) > 0.8
    ledger.set_policy(Policy(horizon="1 day"))
    assert loop.step().overall.accuracy == ledger.scorecard()["accuracy"].item() == 0.6


def test_history_shows_the_failed_try_that_the_scorecard_counts(ledger):
    case = ledger.case("chat")
    for answer, success in {"A": False, "B": True}.items():
        case.propose("llm", answer), case.resolve(success=success)
    assert ledger.scorecard()["accuracy"].item() == 0
    assert ledger.history().select("answer", "correct").rows() == [("B", True), ("A", False)]
