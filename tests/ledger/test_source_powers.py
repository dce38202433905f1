"""Nothing that a source sends changes how another is graded, weighed or served."""

import json
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from fastapi.testclient import TestClient
from helpers import START, open_ledger, simulated
from hypothesis import given, settings
from hypothesis import strategies as st

from trackrecord import Forbidden, Invalid, Rejected
from trackrecord.outcomes import EventWindow
from trackrecord.server.http.app import create_app


def flood(case_id, count):
    times = [START + timedelta(seconds=second) for second in range(count)]
    return pl.DataFrame({"case_id": case_id, "source": "m", "answer": range(count), "at": times})


def test_a_source_cannot_get_a_decision_to_itself_by_naming_a_subject(ledger):
    for rival in "ab":
        ledger.case("c").propose(rival, "fraud")
    with pytest.raises(Rejected, match="not declared"):
        ledger.as_source("m").propose("c", "refund", subject="own")
    with pytest.raises(Rejected, match="not declared"):
        ledger.as_source("m").propose("unanswered", "refund", subject="own")
    with pytest.raises(Forbidden):
        ledger.as_source("m").open_case("c", domain="lenient")
    assert [decision.answer for decision in ledger.case("c").decide_all()] == ["fraud"]


def test_a_source_cannot_get_a_decision_to_itself_by_a_distant_vector(ledger):
    ledger.import_tables(simulated(60, (0.95,)))
    ledger.calibrate()
    ledger.case("c", subject=["left", "right"])
    ledger.as_source("m0").propose("c", "a", 0.99, embeddings={"own": [1, 0]})
    assert {decision.action for decision in ledger.case("c").decide_all()} == {"escalate"}


@pytest.mark.parametrize("is_first", [True, False])
def test_a_backdated_signal_does_not_close_an_event_window(ledger, is_first):
    past = datetime.now(UTC) - timedelta(60)
    calls = [
        lambda: ledger.as_source("m").propose("c", "fine", at=past),
        lambda: ledger.case("c").propose("rival", "fraud"),
    ]
    for call in calls if is_first else calls[::-1]:
        call()
    window = EventWindow(timedelta(30), "fraud", "fine")
    ledger.measure(window, [{"case_id": "c", "at": datetime.now(UTC)}])
    assert ledger.case("c").outcomes[-1].truth == {"answer": "fraud"}


def test_a_backdated_signal_does_not_have_a_case_erased(ledger):
    ledger.case("c", "the application's text")
    ledger.as_source("m").propose("c", "a", at=START)
    assert ledger.erase(older_than=timedelta(30)).cases == 0


def test_one_mistyped_year_takes_no_weight_from_other_cases(tmp_path):
    rows, chances = simulated(80, dated=True), []
    slip = pl.when(pl.col("case_id") == "c7").then(pl.col("at", "resolved_at") + timedelta(365))
    mistyped = rows.with_columns(slip.otherwise(pl.col("at", "resolved_at")))
    for number, table in enumerate((rows, mistyped)):
        (ledger := open_ledger(tmp_path / str(number))).import_tables(table)
        ledger.calibrate(half_life=timedelta(10))
        for source in ("m0", "m1"):
            ledger.case("new").propose(source, "a", 0.9)
        chances.append(ledger.case("new").decide().probability)
    assert chances[1] == pytest.approx(chances[0], abs=0.02)


@pytest.fixture(scope="module")
def kept(tmp_path_factory):
    return open_ledger(tmp_path_factory.mktemp("store"))


@settings(max_examples=15)
@given(st.lists(st.lists(st.integers(-20, 3), min_size=1, max_size=4), min_size=1, max_size=2))
def test_a_case_and_history_agree_on_when_it_opened(kept, commits):
    case, now = kept.case(f"c{kept.version}"), datetime.now(UTC)
    for days in commits:
        with kept.batch():
            for day in days:
                propose = kept.as_source("m").propose if day % 3 == 0 else None
                at = now + timedelta(day)
                propose(case.id, "a", at=at) if propose else case.propose(f"m{day}", "a", at=at)
    outcome = case.resolve("a")
    assert set(kept.history(case_id=case.id)["time_to_outcome"]) == {outcome.time_to_outcome}


def test_guessing_a_rivals_signal_id_tells_nothing(ledger):
    taken = ledger.case("c").propose("rival", "fraud", 0.9).id
    ledger.case("d").propose("rival", "fraud", id="chosen")
    for guess in (taken, "chosen", "unused"):
        assert ledger.as_source("m").propose("c", guess, id=guess).answer == guess
    assert {part.source for part in ledger.case("c").decide().attribution} == {"m", "rival"}
    assert ledger.verify().problems == ()


def test_a_sources_vectors_and_evidence_ids_bind_nobody_else(ledger):
    ledger.as_source("m").propose("c", "a", embeddings={"clip": [1]})
    ledger.as_source("m").add_evidence("forged", id="contract")
    ledger.case("c").propose("rival", "a", embeddings={"clip": [1, 0, 0]})
    assert ledger.add_evidence("real", id="contract").text == "real"
    ledger.embeddings.start("vectors:clip/3")
    with pytest.raises(Rejected, match="2 dimensions, but clip has 1"):
        ledger.as_source("m").propose("d", "a", embeddings={"clip": [1, 0]})


def test_a_source_cannot_fill_a_case_before_its_rivals_answer(ledger):
    ledger.import_tables(flood("c", 2000))
    with pytest.raises(Rejected, match="2,000 signals of one source"):
        ledger.as_source("m").propose("c", "more")
    assert ledger.as_source("rival").propose("c", "a").version


@pytest.mark.parametrize("number", [10**400, 2**70 + 1, -(2**63) - 1])
def test_a_huge_answer_is_kept_exactly(ledger, tmp_path, number):
    headers = {"Authorization": f"Bearer {ledger.tokens.create('m', 'admin')}"}
    client = TestClient(create_app(ledger), headers=headers)
    assert client.post("/v1/signals", json={"case_id": "c", "answer": number}).is_success
    ledger.case("c").propose("rival", number)
    assert client.post("/v1/decisions", json={"case_id": "c"}).json()[0]["answer"] == number
    ledger.case("c").resolve(number + 1)
    rows = client.get("/v1/history").json()["items"]
    assert {(row["answer"], row["correct"]) for row in rows} == {(str(number), False)}
    ledger.export("decisions", out := tmp_path / "decisions.jsonl")
    assert json.loads(out.read_text())["answer"] == str(number)
    assert ledger.calibrate().cases == 1
    assert ledger.verify().problems == ()


def test_an_import_is_held_to_the_gates_rules_and_limits(ledger):
    ledger.case("c", subject=["left", "right"])
    stray = {"case_id": ["c"], "source": ["m"], "answer": ["a"], "subject_id": ["other"]}
    with pytest.raises(Invalid, match="is not one of"):
        ledger.import_tables(pl.DataFrame(stray))
    with pytest.raises(Invalid, match="limit of 10,000 signals"):
        ledger.import_tables(flood("d", 10_001))
    assert ledger.history().is_empty()
