"""Scores in tables, in exports, and in the files of Ragas and MT-Bench."""

import json

import polars as pl
import pytest
from helpers import open_ledger, run

from trackrecord import Invalid, Policy


@pytest.fixture
def saved(tmp_path):
    def save(text, name="runs.csv"):
        (path := tmp_path / name).write_text(
            text.replace("/", "\n") if name.endswith("csv") else text, "utf-8"
        )
        return path

    return save


def values(ledger, score="judge"):
    return ledger.history(score=score).sort("case_id", "source")["score"].to_list()


@pytest.mark.parametrize(
    "text",
    [
        "id,model,answer,judge/1,a,x,1234.5/2,a,y,/3,a,z,-0.25",
        'id,model,answer,Judge/1,a,x,"$1,234.50"/2,a,y,NA/3,a,z,-25%',
        "id;model;answer;judge/1;a;x;1.234,5 €/2;a;y;/3;a;z;-0,25",
    ],
)
def test_a_column_of_scores_is_read_as_people_save_it(ledger, saved, text):
    assert ledger.import_tables(saved(text), scores=["judge"]).scores == 2
    assert values(ledger) == [1234.5, None, -0.25]
    version = ledger.version
    assert ledger.import_tables(saved(text), scores=["judge"]).scores == 0
    assert ledger.version == version


@pytest.mark.parametrize("cell", ["NaN", "inf", "-Infinity", "good"])
def test_a_cell_that_is_no_finite_number_is_named(ledger, saved, cell):
    file = saved(f"id,answer,judge/1,x,1/2,y,{cell}")
    with pytest.raises(
        Invalid, match=f"judge '{cell}' in row 3 of runs.csv is not a finite number"
    ):
        ledger.import_tables(file, scores=["judge"])
    assert ledger.import_tables(file, scores=["judge"], skip_invalid=True).signals == 2
    assert values(ledger) == [1, None]


def test_later_files_score_answers_or_whole_cases_and_an_old_one_undoes_nothing(ledger, saved):
    ledger.import_tables(saved("id,model,answer/1,a,x/1,b,y/2,a,x"))
    first = saved("id,model,judge,grader/1,a,0.5,j/1,b,0.25,j/2,c,1,j", "first.csv")
    ledger.import_tables(first, scores=["judge"])
    ledger.import_tables(saved("id,revenue/1,10/2,0", "sales.csv"), scores=["revenue"])
    assert values(ledger) == [0.5, 0.25, None, 1]
    assert values(ledger, "revenue") == [10, 10, 0, 0]
    assert ledger.case("1").scores[0].measurer == "j"
    assert (
        ledger.import_tables(saved("id,model,judge/1,a,0.75"), scores=["judge"]).replaced_scores
        == 1
    )
    assert "replacements stand" in ledger.import_tables(first, scores=["judge"]).notes[0]
    assert values(ledger)[0] == 0.75
    ledger.case("2").resolve("x")
    assert ledger.history("c")["correct"].to_list() == [None]


def test_two_values_of_one_score_or_a_missing_column_are_refused(ledger, saved, store):
    with pytest.raises(Invalid, match="several values of one score"):
        ledger.import_tables(saved("id,revenue/1,10/1,12"), scores=["revenue"])
    with pytest.raises(Invalid, match="--score judge: no such column"):
        ledger.import_tables(saved("id,answer/1,x"), scores=["judge"])
    assert (
        "--score score"
        in run("import", saved("id,answer,score/1,x,7"), store=store, ok=False).stderr
    )


@pytest.mark.parametrize("ending", ["csv", "parquet", "jsonl"])
def test_exported_scores_come_back_the_same(ledger, tmp_path, ending):
    case = ledger.case("c")
    for source in "ab":
        case.propose(source, source)
    for value in (0.2, 0.1 + 0.2):
        case.score("judge", value, source="a", by="j")
    case.grade("a", correct=True)
    case.resolve("a", metrics={"minutes": 3})
    case.score("revenue", 1e-9)
    files = [tmp_path / f"{kind}.{ending}" for kind in ("signals", "outcomes")]
    for file in files:
        ledger.export(file.stem, file)
    (copy := open_ledger(tmp_path / "copy")).import_tables(*files)
    columns = "source", "scores", "correct"
    assert copy.history().select(columns).equals(ledger.history().select(columns))
    assert ledger.import_tables(*files).scores == 0


@pytest.mark.parametrize(
    "names",
    [
        ("user_input", "retrieved_contexts", "response", "reference"),
        ("question", "contexts", "answer", "ground_truth"),
    ],
)
@pytest.mark.parametrize("ending", ["csv", "jsonl"])
def test_a_ragas_table_needs_no_flags(ledger, tmp_path, names, ending):
    rows = [
        (
            "Who wrote it?",
            ["It is by Austen."],
            "It was written by Jane Austen, in 1813.",
            "The author is Miss Austen.",
            1.0,
            0.5,
        ),
        (
            "Where is it?",
            ["In Kent."],
            "The house stands in the county of Kent.",
            "It lies in the garden of England.",
            None,
            0.25,
        ),
    ]
    table = pl.DataFrame(rows, [*names, "faithfulness", "tone"], orient="row").to_pandas()
    file = tmp_path / f"rag-2.{ending}"
    table.to_csv(file) if ending == "csv" else table.to_json(file, orient="records", lines=True)
    assert ledger.import_tables(file).tables[0].scores == ("faithfulness", "tone")
    assert ledger.scorecard(score="tone").select("source", "n", "mean").row(0) == (
        "rag-2",
        2,
        0.375,
    )
    assert ledger.scorecard(score="faithfulness").select("n", "pending").row(0) == (1, 1)
    assert ledger.history()["correct"].to_list() == [None, None]
    ledger.set_policy(Policy(right_if={"tone": 0.5}))
    assert ledger.scorecard()["accuracy"][0] == 0.5


def test_mt_bench_s_judgments_need_no_flags(ledger, saved):
    def judgment(number, model, turn, score):
        answer = f"Here is a long answer of {model} to turn {turn} of question {number}."
        prompts = (
            f"[Question]\nQuestion {number}?\n\n"
            f"[The Start of Assistant's Answer]\n{answer}\n[The End of Assistant's Answer]",
            f"### User:\nOne?\n\n### Assistant A:\nFirst.\n\n### User:\nTwo?\n\n### Assistant A:\n{answer}\n\n"
            "<|The End of Assistant A's Conversation with User|>",
        )
        said = {
            "question_id": number,
            "model": model,
            "judge": ["gpt-4", "single-v1"],
            "score": score,
        }
        return json.dumps(
            said | {"user_prompt": prompts[turn - 1], "turn": turn, "tstamp": 1687221477.5 + number}
        )

    lines = [
        judgment(number, model, turn, -1 if (number, model) == (81, "gpt-4") else score + turn)
        for number in range(81, 91)
        for model, score in (("gpt-4", 7), ("small", 3))
        for turn in (1, 2)
    ]
    notes = ledger.import_tables(saved("\n".join(lines), "gpt-4_single.jsonl")).notes
    assert ledger.scorecard(score="score").select("source", "n", "mean").rows() == [
        ("gpt-4", 18, 8.5),
        ("small", 20, 4.5),
    ]
    assert ledger.scorecard(score="score", domain="turn 2")["mean"].to_list() == [9, 5]
    assert ledger.history()["answer"].str.starts_with("Here is a long answer").all()
    assert any("judged its own answers" in note for note in notes)
    ledger.import_tables(
        saved("\n".join(lines).replace('["gpt-4"', '["other"'), "other_single.jsonl")
    )
    assert set(ledger.reports().scores["score"]) == {"score", "score by other"}
    with pytest.raises(Invalid, match="pairwise"):
        ledger.import_tables(
            saved('{"question_id":1,"judge":["gpt-4"],"g1_winner":"tie"}', "pair.jsonl")
        )


def test_a_point_that_may_set_thousands_apart_is_asked_about(ledger, tmp_path):
    (path := tmp_path / "sales.csv").write_text(
        "case_id;source;answer;revenue\n1;a;x;1.250\n2;a;y;900\n"
    )
    with pytest.raises(Invalid, match="--decimal"):
        ledger.import_tables(path, scores=["revenue"])
    ledger.import_tables(path, scores=["revenue"], decimal=",")
    assert ledger.scorecard(score="revenue")["mean"].item() == 1075


def test_a_ragas_table_that_a_spreadsheet_saved_with_semicolons_is_read(ledger, saved):
    ledger.import_tables(
        saved("user_input;response;faithfulness\nWho?;Austen;0,5\nWhere?;Kent;0,25\n")
    )
    assert ledger.scorecard(score="faithfulness")["mean"].item() == 0.375


def test_thousands_may_be_set_apart_by_a_space_that_does_not_break(ledger, saved):
    ledger.import_tables(saved("case_id;source;answer\n1;a;1\xa0250,5\n2;a;3,25\n"))
    assert sorted(ledger.history()["answer"]) == ["1250.5", "3.25"]
