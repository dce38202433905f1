import polars as pl
import pytest
from helpers import open_ledger


def test_draws_are_one_source_as_sure_as_they_agree(ledger):
    case = ledger.case("c")
    for _ in range(2):
        for number, answer in enumerate("aabaa"):
            case.propose("llm", answer, 0.99, sample=number)
    decision = case.decide()
    (part,) = decision.attribution
    assert (len(case.signals), part.draws, part.answer, part.confidence) == (5, 5, "a", 0.8)
    assert (decision.action, decision.reason_code) == ("escalate", "too_few_agree")
    case.propose("llm", "b", sample=0)
    assert case.decide().attribution[0].confidence == 0.6
    assert case.grade("llm", correct=True).signal_id == case.decisions[-1].attribution[0].signal_id
    case.propose("llm", "b", sample=0, source_version="2")
    assert case.decide().attribution[0].draws == 1
    assert ledger.verify().ok


def test_epochs_score_as_their_mean_with_the_interval_of_their_cases(ledger, tmp_path):
    rows = [
        {
            "id": case,
            "epoch": epoch,
            "model": "m",
            "answer": "TH"[(case + epoch) % 5 > 1],
            "target": "T",
        }
        for case in range(20)
        for epoch in range(5)
    ]
    assert not ledger.import_tables(pl.DataFrame(rows)).notes
    card = ledger.scorecard().row(0, named=True)
    assert (card["n"], card["accuracy"], card["mean_confidence"]) == pytest.approx((20, 0.4, 0.6))
    assert card["accuracy_high"] > 0.6
    assert "100 draws" in card["note"]
    assert ledger.calibrate().schemas["answer/1"].curves.sources["m"][0].overall.confidences == (
        0.6,
    )
    ledger.export("signals", file := tmp_path / "signals.csv")
    (copy := open_ledger(tmp_path / "copy")).import_tables(file)
    assert {*copy.history()["signal_id"]} == {*ledger.history()["signal_id"]}


def test_a_thumb_on_a_lone_source_grades_its_commonest_draw(ledger):
    case = ledger.case("c")
    for number, answer in enumerate("aab"):
        case.propose("llm", answer, sample=number)
    case.resolve(success=True)
    assert ledger.history(oldest_first=True)["correct"].to_list() == [True, True, None]


def test_a_column_named_sample_that_names_the_case_is_no_draw(ledger):
    rows = pl.DataFrame({"id": list("abc"), "sample": range(3), "answer": "x"})
    assert ledger.import_tables(rows).tables[0].ignored == ("sample",)
