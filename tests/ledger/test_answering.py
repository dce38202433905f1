"""People at one queue: who comes first, and what an undo takes back."""

import pytest
from helpers import open_ledger, simulated, stored_anywhere

from trackrecord import Conflict, Policy
from trackrecord.ledger.answering import answer, grade, sentences, still_stored, still_waiting, undo
from trackrecord.ledger.reviewing import Reviewed


@pytest.fixture
def case(ledger):
    case = ledger.case("c", "a torn parcel")
    case.propose("p", "a"), case.propose("q", "b"), case.decide()
    return case


def test_an_undone_review_leaves_no_trace_in_any_figure_and_stays_in_the_past(
    ledger, store, case, tmp_path
):
    before = ledger.history()
    slip = answer(ledger.cases, "c", Reviewed("ann", "b"))
    reviewed, version = ledger.history(), ledger.version
    undo(ledger.cases, slip)
    other = open_ledger(store)
    assert other.history().equals(before)
    assert other.history(version=version).equals(reviewed)
    assert (case.outcomes, case.decide().action, len(case.decisions)) == ([], "escalate", 1)
    assert (
        other.reports().queue["case_id"].to_list(),
        other.export("outcomes", tmp_path / "o.csv"),
    ) == (["c"], 0)
    answer(ledger.cases, "c", Reviewed("bo", "b"))
    assert (case.decisions[-1].review.reviewer, other.backup(tmp_path / "copy").problems) == (
        "bo",
        (),
    )
    assert open_ledger(tmp_path / "copy").history().equals(ledger.history())


def test_an_erasure_reaches_what_was_undone(ledger, store, case):
    undo(ledger.cases, answer(ledger.cases, "c", Reviewed("ann", "xylophonist")))
    assert stored_anywhere(store, "xylophonist")
    ledger.erase(["c"])
    assert (stored_anywhere(store, "xylophonist"), ledger.verify().problems) == (False, ())


def test_an_undone_truth_is_no_precedent_and_no_lesson(ledger, case):
    ledger.import_tables(simulated(20))
    ledger.precedents.on()
    slip = answer(ledger.cases, "c", Reviewed("ann", "slip"))
    assert ledger.case("like", "a torn parcel").decide().leading == "slip"
    ledger.loop("p").step()
    undo(ledger.cases, slip)
    assert ledger.case("like too", "a torn parcel").decide().leading != "slip"
    ledger.loop("p").step()
    assert ledger.loop("p").lessons.confusions == ()


def test_what_was_acted_on_or_answered_again_cannot_be_undone(ledger, case):
    first = answer(ledger.cases, "c", Reviewed("ann", "a"))
    ledger.add_action("refund", lambda _: None)
    second = answer(ledger.cases, "c", Reviewed("ann", "b"))
    for given in (first, second):
        with pytest.raises(Conflict, match="cannot be undone"):
            undo(ledger.cases, given)


def test_one_may_correct_oneself_and_another_only_on_purpose(ledger, case):
    for said in "ab":
        answer(ledger.cases, "c", Reviewed("ann", said))
    assert answer(ledger.cases, "c", Reviewed("ann", "b")).numbers == ()
    with pytest.raises(Conflict, match='ann answered c first, with "b"'):
        answer(ledger.cases, "c", Reviewed("bo", "a"))
    answer(ledger.cases, "c", Reviewed("bo", "a"), overruling=True)
    assert ledger.history()["truth"].to_list() == ["a", "a"]


def test_a_case_of_sentences_waits_until_each_is_marked(ledger):
    ledger.set_policy(Policy(answers="free-text"))
    case = ledger.case("c", "Who lives in Gotham?")
    for source, said in zip(
        "pqr", ("It is Batman.", "Superman does.", "It is Batman."), strict=True
    ):
        case.propose(source, said)
    case.decide(max_error=0.01)
    queue, version = ledger.reports().queue, ledger.version
    waiting = []
    for sentence, is_right in zip(
        sentences(ledger.cases.file("c"), None), (True, False), strict=True
    ):
        grade(ledger.cases, "c", Reviewed("ann", sentence.text), is_right)
        waiting.append(len(still_waiting(ledger.cases, queue, version)))
    assert (waiting, ledger.history().sort("source")["correct"].to_list()) == (
        [1, 0],
        [True, False, True],
    )


def test_a_waiting_case_no_longer_hears_the_precedent_of_an_undone_truth(ledger, case):
    ledger.precedents.on()
    slip = answer(ledger.cases, "c", Reviewed("ann", "slip"))
    like = ledger.case("like", "a torn parcel")
    assert like.decide().leading == "slip"
    undo(ledger.cases, slip)
    assert like.decide().leading is None
    assert "the truths that it cites were undone" in like.decide().explain()
    answer(ledger.cases, "c", Reviewed("ann", "slip"))
    assert (like.decide().leading, ledger.verify().problems) == ("slip", ())


@pytest.mark.parametrize(
    ("said", "pressed", "stored"),
    [(True, "false", False), (1, "0", 0), (1, "unsure", "unsure"), ("1", "0", "0")],
)
def test_a_label_is_stored_in_the_type_that_the_sources_use(ledger, said, pressed, stored):
    (case := ledger.case("c")).propose("p", said)
    case.decide(max_error=0.01)
    answer(ledger.cases, "c", Reviewed("ann", pressed))
    assert repr(case.decisions[-1].answer) == repr(stored)


def test_a_case_is_answered_once_its_open_fields_are(ledger):
    ledger.add_schema("bill/1", {"properties": {name: {"type": "number"} for name in "xy"}})
    ledger.set_policy(Policy(schema_id="bill/1", per_field=True))
    case = ledger.case("c", schema="bill/1")
    for source, y in zip("pqr", (1, 2, 3), strict=True):
        case.propose(source, {"x": 1, "y": y})
    assert case.decide().unsettled == ("y",)
    queue, version = ledger.reports().queue, ledger.version
    answer(ledger.cases, "c", Reviewed("ann", {"y": 2}))
    assert (len(queue), len(still_waiting(ledger.cases, queue, version))) == (1, 0)
    assert "agreed only on x" in case.decisions[0].explain()


def test_a_domain_is_offered_its_own_labels_and_those_of_its_like(ledger):
    labels = {"post": "ab", "parcels": "bc", "spam": "yn"}
    with ledger.batch():
        for domain, own in labels.items():
            for n in range(4):
                ledger.case(f"{domain}{n}", domain=domain).propose("p", own[n % 2])
    offered = ["".join(sorted(ledger.reports().labels_for(own))) for own in (*labels, "new")]
    assert offered == ["abc", "abc", "ny", "abcny"]


def test_an_erasure_takes_only_its_own_answers_from_a_desk(ledger, case):
    ledger.case("other").propose("p", "a")
    given = [answer(ledger.cases, name, Reviewed("ann", "a")) for name in ("c", "other")]
    ledger.erase(["other"])
    assert [still_stored(ledger.cases, own) for own in given] == [True, False]
    undo(ledger.cases, given[0])
    assert case.outcomes == []
