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
        (samples("partial"), "0.25 is neither right nor wrong"),
        (samples("sums"), "--harness-filter"),
        (FILES / "towns.json", "'includes', 'match', 'right'.*--metric"),
    ],
    ids=range(4),
)
def test_a_task_with_no_one_grade_is_refused_by_name(ledger, file, cause):
    with pytest.raises(Invalid, match=cause):
        ledger.import_tables(file)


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
