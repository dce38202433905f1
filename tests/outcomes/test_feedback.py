"""Grades, thumbs and reviews, and what each says of which answer."""

from datetime import UTC, datetime, timedelta
from itertools import permutations

import numpy as np
import polars as pl
import pytest
from helpers import START, open_ledger, simulated, stored_anywhere

from trackrecord import Forbidden, Invalid, NotFound
from trackrecord.calibration.metrics import scores


def grades(ledger, **filters):
    return dict(ledger.history(**filters).select("source", "correct").rows())


def answered(ledger, case_id="c", **answers):
    case = ledger.case(case_id)
    for source, answer in answers.items():
        case.propose(source, answer, 0.8)
    return case


def table(text):
    return pl.read_csv(text.replace(" | ", "\n").encode(), infer_schema=False)


def lone_answers(count=1000):
    """Right 35% of the time at a claim of 0.7, and 86% at 0.95."""
    random = np.random.default_rng(0)
    claims = random.choice([0.7, 0.95], count)
    right = random.random(count) < np.where(claims == 0.7, 0.35, 0.86)
    rows = pl.DataFrame({"confidence": claims, "right": right}).with_row_index("case_id")
    return rows.with_columns(source=pl.lit("llm"), answer=pl.format("reply {}", "case_id"))


def chances(ledger):
    ledger.calibrate()
    found = []
    for claim in (0.7, 0.95):
        ledger.case(f"new {claim}").propose("llm", "another reply", claim)
        found.append(ledger.case(f"new {claim}").decide().probability)
    return found


def test_a_grade_is_of_one_answer_and_a_later_one_corrects_it(ledger):
    case = answered(ledger, a="Lima", b="It is Lima", c="Quito", d="Lima")
    first = case.grade("a", correct=True, by="r")
    case.grade("b", correct=True, by="r")
    case.grade("c", correct=True, by="r")
    before = ledger.version
    assert case.grade("a", correct=True, by="r") == first
    assert case.grade("c", correct=False, by="r").corrects
    assert grades(ledger) == {"a": True, "b": True, "c": False, "d": None}
    assert grades(ledger, version=before)["c"] is True
    assert ledger.scorecard().sort("source")["n"].to_list() == [1, 1, 1, 0]
    assert ledger.verify().problems == ()


def test_a_grade_needs_an_answer_and_a_grader_who_gave_none(ledger):
    case = answered(ledger, a="x", b="y")
    for grader in "ab":
        with pytest.raises(Invalid, match="cannot grade"):
            case.grade("a", correct=True, by=grader)
    with pytest.raises(NotFound, match="has not answered"):
        case.grade("c", correct=True)
    with pytest.raises(Invalid, match="correct"):
        case.grade("a", correct="yes")
    with pytest.raises(Forbidden):
        ledger.as_source("a").grade("c", "a", correct=True)
    with pytest.raises(Invalid, match="cannot grade"):
        ledger.import_tables(table("id,model,correct,graded_by | c,a,1,a"))
    assert case.outcomes == []


def test_a_grade_is_erased_with_its_case(ledger, store):
    signal_id = answered(ledger, a="x").grade("a", correct=False).signal_id
    ledger.history()
    ledger.erase(["c"])
    assert not stored_anywhere(store, signal_id)
    assert (ledger.scorecard().is_empty(), ledger.verify().problems) == (True, ())


def test_a_source_that_answers_after_a_rival_was_graded_still_trains(ledger):
    case = ledger.case("c")
    for source in "ab":
        case.propose(source, "x")
        case.grade(source, correct=True)
    assert ledger.history()["late"].to_list() == [False, False]


@pytest.mark.parametrize("is_decided", [True, False])
def test_trying_again_after_a_thumb_down_hides_no_error(ledger, is_decided):
    case = ledger.case("c")
    for answer, success in (("first try", False), ("second try", True)):
        case.propose("llm", answer)
        if is_decided:
            case.decide()
        case.resolve(success=success)
    assert ledger.scorecard().select("n", "accuracy").row(0) == (1, 0)
    ledger.import_tables(
        table("id,model,answer,at,correct | f,llm,x,2025-01-01,0 | f,llm,y,2025-01-02,1")
    )
    assert ledger.scorecard().select("n", "accuracy").row(0) == (2, 0)


def test_thumbs_on_a_lone_source_train_its_curve_as_grades_do(store):
    rows = lone_answers()
    graded, thumbed = open_ledger(store / "graded"), open_ledger(store / "thumbed")
    graded.import_tables(rows.rename({"right": "correct"}))
    with thumbed.batch():
        for case_id, source, answer, claim, right in rows.select(
            "case_id", "source", "answer", "confidence", "right"
        ).rows():
            thumbed.case(str(case_id)).propose(source, answer, claim)
            thumbed.case(str(case_id)).resolve(success=right)
    assert thumbed.scorecard().equals(graded.scorecard())
    rates = rows.group_by("confidence").agg(pl.mean("right")).sort("confidence")["right"].to_list()
    assert [chances(graded), chances(thumbed)] == [pytest.approx(rates, abs=0.01)] * 2


def test_thumbs_on_a_lone_answer_of_several_facts_count_its_failures(ledger):
    ledger.add_schema(
        "pair/1",
        {
            "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}},
            "required": ["a", "b"],
        },
    )
    rows = lone_answers(400).rename({"right": "thumbs"})
    answer = pl.format('{{"a": {}, "b": 1}}', "case_id")
    ledger.import_tables(rows.with_columns(answer=answer, schema_id=pl.lit("pair/1")))
    ledger.calibrate()
    case = ledger.case("new", schema="pair/1")
    case.propose("llm", {"a": -1, "b": 1}, 0.7)
    assert case.decide().probability == pytest.approx(0.35, abs=0.1)


def test_thumbs_among_rivals_train_as_partial_labels_and_score_no_source(ledger):
    skills = 0.9, 0.55, 0.55
    past, ahead = simulated(900, skills), simulated(500, skills, seed=1, first=900)
    ledger.import_tables(past.drop("truth"))
    shown = ledger.decide().join(past.select("case_id", "truth").unique(), on="case_id")
    ledger.import_tables(shown.select("case_id", thumbs=pl.col("leading") == pl.col("truth")))
    assert ledger.scorecard()["n"].to_list() == [0, 0, 0]
    assert ledger.reports().methods.is_empty()
    assert ledger.calibrate().schemas["answer/1"].curves.ranking(None)[0] == "m0"
    ledger.import_tables(ahead.drop("truth"))
    decided = ledger.decide().join(ahead.select("case_id", "truth").unique(), on="case_id")
    right = (decided["leading"] == decided["truth"]).cast(float).to_numpy()
    assert right.mean() > (shown["leading"] == shown["truth"]).mean() + 0.04
    assert scores.ece(decided["probability"].to_numpy(), right) < 0.07


def test_a_failure_is_blamed_on_the_decision_last_by_its_time(ledger):
    for case_id in ("called", "imported"):
        answered(ledger, case_id, a="ship", b="ship").decide()
    failed_at = datetime.now(UTC)
    for case_id in ("called", "imported"):
        answered(ledger, case_id, c="hold", d="hold", e="hold").decide()
    ledger.case("called").resolve(success=False, at=failed_at)
    ledger.import_tables(
        pl.DataFrame({"case_id": ["imported"], "success": [False], "resolved_at": [failed_at]})
    )
    for case_id in ("called", "imported"):
        assert grades(ledger, case_id=case_id) == dict(a=False, b=False, c=None, d=None, e=None)
    assert ledger.reports().automation.select("graded", "error").row(0) == (2, 1)


def test_a_stated_time_beats_the_order_of_arrival(ledger):
    truths = [("x", START), ("y", START + timedelta(1)), ("z", START + timedelta(2))]
    for number, order in enumerate(permutations(truths)):
        called = answered(ledger, f"called {number}", a="z")
        for truth, at in order:
            called.resolve(truth, at=at)
        rows = pl.DataFrame(order, ["truth", "resolved_at"], orient="row")
        ledger.import_tables(
            rows.with_columns(
                case_id=pl.lit(f"file {number}"), source=pl.lit("a"), answer=pl.lit("z")
            )
        )
    assert ledger.history()["truth"].to_list() == ["z"] * 12


def test_a_truth_that_returns_in_one_file_stands(ledger):
    ledger.import_tables(
        table(
            "id,model,answer,truth,resolved_at | c,a,x,x,2025-01-01 | c,a,x,y,2025-01-02 | c,a,x,x,2025-01-03"
        )
    )
    assert ledger.history()["truth"].item() == "x"


def test_a_truth_dated_in_the_future_can_be_corrected(ledger):
    case = answered(ledger, a="x")
    case.resolve("y", at=datetime(2999, 1, 1, tzinfo=UTC))
    case.resolve("x")
    assert grades(ledger) == {"a": True}


@pytest.mark.parametrize("timezone", ["UTC", "Asia/Tokyo"])
def test_a_truth_that_gives_only_its_date_was_known_by_the_end_of_it(ledger, timezone):
    rows = "id,answer,truth,at,resolved_at | 1,x,x,2025-03-04 09:30,2025-03-04 | 2,x,x,2025-03-05 09:30,2025-03-04"
    ledger.import_tables(table(rows), timezone=timezone)
    assert ledger.history(oldest_first=True)["late"].to_list() == [False, True]
    assert ledger.calibrate().cases == 1


@pytest.mark.parametrize("order", ["truth first", "review first", "as truth"])
def test_reviews_never_hide_an_automated_error(ledger, order):
    rows = pl.DataFrame({"case_id": range(100), "truth": ["x"] * 70 + ["y"] * 30})
    ledger.import_tables(
        *(rows.select("case_id", source=pl.lit(s), answer=pl.lit("x")) for s in "ab")
    )
    ledger.decide()
    ledger.import_tables(rows if order == "truth first" else rows.head(70))
    with ledger.batch():
        for number in range(70, 100):
            ledger.case(str(number)).review("r", "y", as_truth=order == "as truth")
    if order == "review first":
        figures = ledger.reports().automation.row(0, named=True)
        assert ("representative" in figures["note"], figures["error_high"] > 0.3) == (True, True)
        ledger.import_tables(rows)
    reports = ledger.reports()
    assert reports.automation.select("accepted", "error", "note").row(0) == (100, 0.3, None)
    assert "accepted" in reports.alerts()["kind"]
    assert ledger.verify().problems == ()


def test_a_review_as_truth_is_known_to_be_of_a_hard_case(ledger):
    ledger.import_tables(simulated(12).drop("truth"))
    case = ledger.case("c0")
    assert case.review("r", "a", as_truth=True) == case.review("r", "a", as_truth=True)
    assert [(o.truth, o.measurer, o.from_review) for o in case.outcomes] == [
        ({"answer": "a"}, "r", True)
    ]
    assert all("not representative" in note for note in ledger.scorecard()["note"])


def test_a_file_s_grades_stand_beside_a_truth_that_is_spelt_otherwise(ledger):
    rows = table(
        "id,model,answer,truth,correct | 1,a,It is Lima,Lima,1 | 2,a,Oslo,Oslo,1 | 3,a,Rome,Rome,0"
    )
    assert "2 grades differ" in ledger.import_tables(rows).notes[0]
    assert ledger.history(oldest_first=True)["correct"].to_list() == [True, True, False]
    assert ledger.import_tables(rows).outcomes == 0
    ledger.import_tables(rows.with_columns(correct=pl.lit("1")))
    assert ledger.scorecard()["accuracy"].item() == 1


def test_grades_need_no_answers(ledger):
    rows = table(
        "id,model,confidence,correct | 1,m,0.9,TRUE | 2,m,0.8,TRUE | 3,m,0.7,FALSE | 4,m,0.7,TRUE"
    )
    assert [ledger.import_tables(rows).signals for _ in range(2)] == [4, 0]
    assert ledger.scorecard().select("n", "brier").row(0) == (4, pytest.approx(0.1575))


def test_a_later_file_of_grades_is_of_the_answers_in_the_store(ledger):
    answered(ledger, a="x", b="y")
    imported = ledger.import_tables(table("id,model,correct,grader | c,a,👎,r | c,b,right,r"))
    assert (imported.signals, grades(ledger)) == (0, {"a": False, "b": True})
    assert ledger.history().select("truth", "measurer").row(0) == ("y", "r")


def test_two_grades_of_one_answer_in_a_file_are_refused(ledger):
    with pytest.raises(Invalid, match=r"correct .* several grades of one answer"):
        ledger.import_tables(table("id,model,answer,correct | 1,a,x,1 | 1,a,x,0"))


def test_exported_feedback_imports_into_another_store(ledger, store, tmp_path):
    answered(ledger, "graded", a="x", b="y").grade("b", correct=False)
    answered(ledger, "thumbed", a="x").resolve(success=True)
    files = [tmp_path / f"{kind}.parquet" for kind in ("signals", "outcomes")]
    for file in files:
        ledger.export(file.stem, file)
    (other := open_ledger(tmp_path / "other")).import_tables(*files)
    assert other.scorecard().equals(ledger.scorecard())


def test_free_text_imports_with_its_people_s_accuracies_and_is_calibrated(ledger, shared):
    signals = pl.read_parquet(shared / "data/open-qa/signals.parquet")
    is_past = pl.col("case_id").rank("dense") % 2 == 0
    ledger.import_tables(signals.with_columns(pl.when(is_past).then("correct")))
    theirs = signals.filter(is_past).group_by("source").agg(n=pl.len(), accuracy=pl.mean("correct"))
    assert ledger.scorecard().select(theirs.columns).sort("source").equals(theirs.sort("source"))
    ledger.calibrate()
    judged = signals.group_by("case_id", leading=pl.col("answer").str.strip_chars()).agg(
        pl.mean("correct")
    )
    decided = ledger.decide().join(judged, on=["case_id", "leading"])
    assert len(decided) > 2300
    assert scores.ece(decided["probability"].to_numpy(), decided["correct"].to_numpy()) < 0.04
    assert "Several of these can be right" in ledger.case(decided["case_id"][0]).decide().explain()


def test_a_grade_that_could_be_of_several_answers_is_refused_unless_its_time_tells(ledger):
    for day, version in enumerate("12"):
        ledger.case("c").propose(
            "m", f"x{version}", source_version=version, at=START + timedelta(2 * day)
        )
    for subject in "pq":
        ledger.case("two", subject=["p", "q"]).propose("m", "x", subject=subject)
    for case_id in ("c", "two"):
        with pytest.raises(Invalid, match="could be of several answers"):
            ledger.import_tables(table(f"id,model,correct | {case_id},m,1"))
    ledger.import_tables(table("id,model,correct,resolved_at | c,m,1,2025-01-02"))
    assert ledger.scorecard(by_version=True).filter(n=1)["source_version"].item() == "1"


def test_grades_that_came_before_their_answers_still_count(ledger):
    marks = table("id,model,correct | 1,m,1 | 2,m,0")
    for rows in (marks, table("id,model,answer | 1,m,x | 2,m,y"), marks):
        ledger.import_tables(rows)
        assert ledger.scorecard().select("n", "accuracy").row(0) == (2, 0.5)


def test_a_wide_file_of_grades_is_of_the_stored_answers_whatever_their_schema(ledger):
    ledger.add_schema("bot/1", {"properties": {"bot": {"type": "boolean"}}})
    for source in "ab":
        ledger.case("c", schema="bot/1").propose(source, {"bot": source == "a"})
    ledger.import_tables(table("id,a_correct,b_correct | c,passed,failed"))
    assert grades(ledger) == {"a": True, "b": False}


def test_reports_of_errors_alone_are_not_taken_for_an_accuracy(ledger):
    ledger.import_tables(
        lone_answers(200).select(
            "case_id", "source", "answer", correct=pl.when(~pl.col("right")).then(False)
        )
    )
    score = ledger.scorecard().row(0, named=True)
    assert ("not representative" in score["note"], score["accuracy_high"] > 0.6) == (True, True)
