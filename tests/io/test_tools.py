"""Each accuracy equals the one that its tool reported. tests/support/make_tool_files.py made the logs."""

import json

import pytest
from helpers import ROOT, python

from trackrecord import Invalid

FILES = ROOT / "tests/fixtures/tools"
REPORTED = json.loads((FILES / "scores.json").read_text())
TRACING = """
import json, os, sys
os.environ |= {"MLFLOW_ENABLE_ASYNC_TRACE_LOGGING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
import mlflow
os.chdir(sys.argv[1])
mlflow.set_tracking_uri("sqlite:///traces.db")
chat = [{"role": "user", "content": f"turn {n}"} for n in range(25)]

def ask(model, question, answer, judged):
    with mlflow.start_span("app") as root:
        messages = [*chat, {"role": "user", "content": question}]
        root.set_inputs({"messages": messages, "model": model, "temperature": len(model)})
        with mlflow.start_span("search") as step:
            pass
        root.set_outputs({"label": answer, "confidence": 0.75})
    on = {"trace_id": root.trace_id}
    mlflow.log_expectation(**on, name="guidelines", value="Be brief")
    mlflow.log_expectation(**on, name="found", value="a page", span_id=step.span_id)
    mlflow.log_expectation(**on, name="wanted", value={"label": "a"})
    mlflow.log_feedback(**on, name="contains_pii", value=False)
    return mlflow.log_feedback(**on, name="correctness", value=judged)

def export(name):
    open(name, "w").write("\\n".join(t.to_json() for t in mlflow.search_traces(return_type="list")))

ask("big", "q1", "a", "yes"), ask("big", "q2", "also right", "yes")
harsh = ask("small", "q1", "b", "no")
export("first.jsonl")
mlflow.override_feedback(trace_id=harsh.trace_id, assessment_id=harsh.assessment_id, value="yes")
ask("small", "q2", "b", "no"), ask("big", "q2", "b", "no")
export("later.jsonl")
"""


def samples(task):
    return next(FILES.glob(f"*/samples_{task}_*"))


def accuracies(ledger):
    return dict(ledger.scorecard().select("source", "accuracy").iter_rows())


@pytest.mark.parametrize(
    ("task", "options", "reported"),
    [
        ("choice", {}, "acc,none"),
        ("choice", {"metric": "acc_norm"}, "acc_norm,none"),
        ("choice", {"metric": "acc_mutual_info"}, "acc_mutual_info,none"),
        ("normed", {}, "acc_norm,none"),
        ("sums", {"harness_filter": "strict"}, "exact_match,strict"),
        ("sums", {"harness_filter": "flexible"}, "exact_match,flexible"),
        ("names", {}, "exact_match,none"),
        ("cloze", {}, "acc,none"),
    ],
)
def test_harness_samples(ledger, task, options, reported):
    ledger.import_tables(samples(task), **options)
    assert accuracies(ledger) == {"org/mock": pytest.approx(REPORTED[task][reported])}
    rows = ledger.history()
    assert "[invalid]" not in rows["answer"]
    if task in ("choice", "normed"):
        assert (rows["answer"] == rows["truth"]).equals(rows["correct"])


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        (samples("wiki"), "scored by word_perplexity"),
        (samples("sums"), "--harness-filter"),
        (FILES / "towns.json", "'includes', 'match', 'right'.*--metric"),
    ],
    ids=range(3),
)
def test_a_task_with_no_one_grade_is_refused_by_name(ledger, file, cause):
    with pytest.raises(Invalid, match=cause):
        ledger.import_tables(file)


@pytest.mark.parametrize(
    ("file", "metric", "score", "reported"),
    [
        (samples("partial"), None, "acc", REPORTED["partial"]["acc,none"]),
        (samples("choice"), None, "acc_norm", REPORTED["choice"]["acc_norm,none"]),
        (FILES / "towns.json", "match", "includes", REPORTED["towns.json"]["includes"]),
    ],
    ids=range(3),
)
def test_a_tools_other_numbers_are_kept_as_scores(ledger, file, metric, score, reported):
    ledger.import_tables(file, metric=metric)
    assert ledger.scorecard(score=score)["mean"].to_list() == [pytest.approx(reported)]


def test_harness_runs_that_name_no_filter_or_differ_in_their_documents(ledger, tmp_path):
    (tmp_path / "other").mkdir()

    def saved(name, **changes):
        lines = [json.loads(line) | changes for line in samples("sums").read_text().splitlines()]
        (path := tmp_path / name).write_text(
            "\n".join(json.dumps({k: v for k, v in own.items() if k != "filter"}) for own in lines)
        )
        return path

    first = saved("samples_sums_2026-01-01T09-00-00.jsonl")
    with pytest.raises(Invalid, match="by its place"):
        ledger.import_tables(first)
    with pytest.raises(Invalid, match="doc_hash differs"):
        ledger.import_tables(
            first, saved("other/samples_sums.jsonl", doc_hash="other"), harness_filter="2"
        )
    ledger.import_tables(first, harness_filter="2", source="m")
    assert accuracies(ledger) == {"m": pytest.approx(REPORTED["sums"]["exact_match,flexible"])}
    rescored = saved("samples_sums_2026-02-01T09-00-00.jsonl", exact_match=1.0)
    ledger.import_tables(rescored, first, harness_filter="2", source="m")
    assert accuracies(ledger) == {"m": 1}


@pytest.mark.parametrize(
    ("file", "metric"),
    [
        ("quiz.eval", None),
        ("best.eval", None),
        ("towns.json", "includes"),
        ("towns.json", "match"),
        ("towns.json", "right"),
    ],
)
def test_inspect_logs(ledger, file, metric):
    ledger.import_tables(FILES / file, metric=metric)
    reported = REPORTED[file][metric] if metric else next(iter(REPORTED[file].values()))
    assert ledger.scorecard().select("source", "n", "accuracy").rows() == [
        ("mockllm/model", 4, pytest.approx(reported))
    ]
    assert ledger.import_tables(FILES / file, metric=metric).outcomes == 0


def test_mlflow_traces_and_a_later_export_of_them(ledger, tmp_path):
    python(TRACING, tmp_path)
    columns = {"confidence": "outputs.confidence"}
    assert ledger.import_tables(tmp_path / "first.jsonl", columns=columns).cases == 2
    assert accuracies(ledger) == {"big": 1, "small": 0}
    assert ledger.history().select("truth", "confidence").unique().rows() == [("a", 0.75)]
    assert ledger.import_tables(tmp_path / "later.jsonl", columns=columns).cases == 0
    assert accuracies(ledger) == {"big": 0.75, "small": 0.5}
    assert ledger.verify().ok


@pytest.mark.parametrize("file", ["promptfoo.json", "promptfoo.jsonl"])
def test_promptfoo_results(ledger, file):
    prompts = json.loads((FILES / "promptfoo.json").read_text())["results"]["prompts"]
    assert ledger.import_tables(FILES / file).cases == 5
    assert accuracies(ledger) == {
        f"echo, prompt {own['id'][:8]}": pytest.approx(own["metrics"]["testPassCount"] / 5)
        for own in prompts
    }


def save_lines(path, lines):
    path.write_text("\n".join(map(json.dumps, lines)))
    return path


def test_a_batch_of_openai_joins_its_requests_and_a_table_of_truths(ledger, tmp_path):
    def completion(content, **more):
        return {
            "model": "m",
            "choices": [{"message": {"content": content}, "finish_reason": "stop"} | more],
        }

    bodies = [
        completion(
            "<think>b?</think> a",
            logprobs={
                "content": [
                    {"token": "<think>b?</think>", "logprob": -3},
                    {"token": " a", "logprob": 0},
                ]
            },
        ),
        completion("b"),
        completion("a long", finish_reason="length"),
        {
            "model": "m",
            "output": [
                {"type": "reasoning"},
                {"type": "message", "content": [{"type": "output_text", "text": "a"}]},
            ],
        },
    ]
    replies = [
        {"id": f"req-{n}", "custom_id": f"t{n}", "response": {"body": own}, "error": None}
        for n, own in enumerate(bodies)
    ]
    replies.append(
        {"id": "req-4", "custom_id": "t4", "response": None, "error": {"code": "expired"}}
    )
    asked = [
        {
            "custom_id": f"t{n}",
            "url": "/v1/chat/completions",
            "body": {"messages": [{"role": "user", "content": f"q{n}"}]},
        }
        for n in range(5)
    ]
    files = save_lines(tmp_path / "out.jsonl", replies), save_lines(tmp_path / "in.jsonl", asked)
    ledger.import_tables(*files, [{"id": f"t{n}", "truth": "a"} for n in range(5)])
    assert ledger.history().sort("case_id").select(
        "text", "answer", "confidence", "correct"
    ).rows() == [("q0", "a", 1, True), ("q1", "b", None, False), ("q3", "a", None, True)]


def test_an_export_of_label_studio(ledger):
    ledger.import_tables(FILES / "label_studio.json")
    assert dict(ledger.scorecard().select("source", "n").rows()) == {"annotator 2": 2, "tiny-1": 3}
    assert accuracies(ledger) == {"annotator 2": 0.5, "tiny-1": pytest.approx(2 / 3)}
    assert ledger.history("tiny-1").sort("case_id").select("text", "confidence").row(0) == (
        "I love it",
        0.9,
    )


@pytest.mark.parametrize(
    ("columns", "cells"),
    [
        ("Answer.comment,Answer.mood", ["hi,good", ",bad"]),
        ("Answer.mood.label", ["good", "bad"]),
        ("Answer.mood.good,Answer.mood.bad", ["true,false", "false,true"]),
        (
            "Answer.taskAnswers",
            [
                '"[{""mood"": {""label"": ""good""}}]"',
                '"[{""mood"": {""good"": false, ""bad"": true}}]"',
            ],
        ),
    ],
)
def test_results_of_mechanical_turk(ledger, tmp_path, columns, cells):
    rows = [
        f"H1,{worker},{status},Thu Sep 22 21:47:22 PDT 2016,Fine,x,good,{cell}"
        for worker, status, cell in zip(
            "ABC", ["Approved", "Submitted", "Rejected"], [*cells, cells[0]], strict=True
        )
    ]
    header = f"HITId,WorkerId,AssignmentStatus,SubmitTime,Input.text,Input.target,Input.gold,{columns},Approve,Reject"
    (path := tmp_path / "batch.csv").write_text("\n".join([header, *rows]))
    ledger.import_tables(path)
    assert accuracies(ledger) == {"A": 1, "B": 0}
    assert f"{ledger.history()['at'][0]:%d %H:%M}" == "23 04:47"


def test_a_form_with_several_questions_names_each(ledger, tmp_path):
    (path := tmp_path / "batch.csv").write_text(
        "HITId,WorkerId,Answer.mood,Answer.topic\nH,A,good,food"
    )
    with pytest.raises(Invalid, match=r"--map answer=Answer\.topic"):
        ledger.import_tables(path)
    ledger.import_tables(path, columns={"answer": "Answer.topic"})
    assert ledger.history()["answer"].item() == "food"


def test_promptfoo_with_a_provider_twice_and_a_later_run_of_fewer_repeats(ledger, tmp_path):
    def results(day, repeats):
        rows = [
            {
                "provider": {"id": "p"},
                "promptId": "q",
                "promptIdx": column,
                "testIdx": n,
                "vars": {"a": 1},
                "success": bool(column),
                "response": {"output": "#REF!"},
            }
            for n in range(repeats)
            for column in range(2)
        ]
        return save_lines(
            tmp_path / "results.json",
            [{"results": {"version": 3, "timestamp": f"2026-01-0{day}", "results": rows}}],
        )

    ledger.import_tables(results(1, repeats=3))
    with pytest.raises(Invalid, match="other repeats or epochs"):
        ledger.import_tables(results(2, repeats=2))
    ledger.import_tables(results(2, repeats=2), source="new")
    assert accuracies(ledger) == {"p (1)": 0, "p (2)": 1, "new (1)": 0, "new (2)": 1}


def test_a_ground_truth_of_label_studio_can_move_to_an_older_annotation(ledger, tmp_path):
    ledger.import_tables(FILES / "label_studio.json")
    task = json.loads((FILES / "label_studio.json").read_text())[1]
    for annotation in task["annotations"]:
        annotation["ground_truth"] = not annotation["ground_truth"]
    assert ledger.import_tables(save_lines(tmp_path / "later.json", [[task]])).replaced_truths == 1
