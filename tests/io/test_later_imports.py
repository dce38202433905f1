"""An import is held against what the store knows, and says what it changes."""

import json
from datetime import timedelta
from random import Random

import pytest
from helpers import AWKWARD_IDS, START, open_ledger, run
from polars.testing import assert_frame_equal

from trackrecord import Invalid


@pytest.mark.parametrize(("role", "more"), [("answer", {"source": "m"}), ("truth", {})])
def test_a_return_to_an_earlier_value_is_refused_unless_the_file_is_old(ledger, role, more):
    def load(day, said, **options):
        rows = [{"id": "c", role: said} | more, {"id": day, role: "Q"} | more]
        return ledger.import_tables(rows, **options)

    def standing():
        return ledger.history("n" if role == "truth" else "m", case_id="c")[role].item()

    ledger.case("c").propose("n", "A")
    load("mon", "A")
    assert load("tue", "B", dry_run=True).notes[0].startswith(f"1 {role}s would replace")
    assert getattr(load("tue", "B"), f"replaced_{role}s") == 1
    assert ("the replacements stand" in load("mon", "A").notes[0], standing()) == (True, "B")
    with pytest.raises(Invalid, match="--replaced restore"):
        load("wed", "A")
    load("wed", "A", replaced="keep")
    assert standing() == "B"
    load("thu", "A", replaced="restore")
    version = ledger.version
    load("thu", "A"), load("tue", "B"), load("thu", "A", replaced="restore")
    assert (standing(), ledger.version, ledger.verify().ok) == ("A", version, True)


def test_a_growing_file_undoes_no_one_s_correction(ledger):
    rows = [{"id": n, "source": "m", "answer": "a", "truth": "a"} for n in range(3)]
    ledger.import_tables(rows[:2])
    ledger.case("0").resolve("b"), ledger.case("1").propose("m", "c")
    assert ledger.import_tables(rows).signals == 1
    assert ledger.history().sort("case_id").select("answer", "truth").rows() == [
        ("a", "b"),
        ("c", "a"),
        ("a", "a"),
    ]


def test_an_undated_answer_replaces_a_dated_one_only_if_so_asked(ledger):
    ledger.case("c").propose("m", "a")
    with pytest.raises(Invalid, match="--replaced restore if they are later"):
        ledger.import_tables(rows := [{"id": "c", "source": "m", "answer": "b"}])
    added = [ledger.import_tables(rows, replaced="restore").replaced_answers for _ in range(2)]
    assert (added, ledger.history()["answer"].item()) == ([1, 0], "b")


def test_the_command_says_what_would_be_replaced(ledger, store, tmp_path):
    ledger.import_tables([{"id": n, "truth": "a"} for n in range(5)])
    (file := tmp_path / "second.csv").write_text("id,gold\n0,b\n1,b\n2,a")
    said = run("import", file, "--dry-run", store=store).stdout
    assert ("truth = gold" in said, "2 truths would replace" in said, ledger.version) == (
        True,
        True,
        1,
    )


@pytest.fixture
def harness(tmp_path):
    def save(model, month, answer, target="4", doc="2+2"):
        line = {"doc_id": 0, "doc": {"premise": doc}, "target": target, "filtered_resps": [answer]}
        (
            path := tmp_path / model / f"samples_sums_2026-0{month}-01T10-00-00.000000.jsonl"
        ).parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(line | {"exact_match": float(answer == target)}))
        return path

    return save


@pytest.mark.parametrize("months", [(1, 2, 3), (3, 2, 1), (2, 3, 1), (1, 3, 2, 3, 1)])
def test_the_latest_run_counts_in_whatever_order_they_come(ledger, harness, months):
    for month in months:
        ledger.import_tables(
            harness("m", month, *{1: ("4", "3"), 2: ("5", "5"), 3: ("4", "4")}[month])
        )
    assert ledger.history().select("answer", "truth", "correct").rows() == [("4", "4", True)]


def test_a_run_on_other_documents_is_kept_apart_until_its_case_is_erased(ledger, store, harness):
    ledger.import_tables(harness("m", 1, "4"))
    with pytest.raises(Invalid, match="--task sums-2"):
        ledger.import_tables(other := harness("n", 1, "6", "6", "3+3"), skip_invalid=True)
    ledger.import_tables(other, task="sums-2")
    assert ledger.scorecard()["accuracy"].to_list() == [1, 1]
    ledger.erase("sums/0")
    assert (ledger.import_tables(other).signals, ledger.verify().ok) == (0, True)


def test_runs_of_inspect_with_other_arguments_or_no_score(ledger, tmp_path):
    def log(name, question, status="success", **arguments):
        sample = {
            "id": 1,
            "epoch": 1,
            "input": question,
            "target": "A",
            "scores": {"choice": {"value": "C", "answer": "A"}},
        }
        spec = {
            "task": "quiz",
            "model": "m",
            "created": "2026-01-01T10:00:00+00:00",
            "task_args": arguments,
        }
        (path := tmp_path / name).write_text(
            json.dumps(
                {"status": status, "eval": spec, "samples": [sample] * (status == "success")}
            )
        )
        return path

    done = ledger.import_tables(
        log("failed.json", "", "error"), log("law.json", "Law?", subject="law")
    )
    assert (done.signals, "status error" in done.notes[0]) == (1, True)
    for file, remedy in (
        (log("maths.json", "Maths?", subject="maths"), "--task quiz-2"),
        (log("cot.json", "Law?", subject="law", cot=True), "--source m-2"),
        (tmp_path / "failed.json", "status error"),
    ):
        with pytest.raises(Invalid, match=remedy):
            ledger.import_tables(file)


def trace(number, inputs, *assessments):
    sides = {"mlflow.spanInputs": json.dumps(inputs), "mlflow.spanOutputs": '"Lima"'}
    made = [
        {
            "assessment_name": name,
            "create_time": f"2026-01-0{day}T00:00:00Z",
            "source": {"source_type": by},
            kind: {"value": value},
        }
        for day, (kind, name, value, by) in enumerate(assessments, 2)
    ]
    info = {"trace_id": f"tr-{number}", "request_time": "2026-01-01T10:00:00Z", "assessments": made}
    return {
        "info": info,
        "data": {"spans": [{"name": "llm", "span_id": "AAAAAAAAAAE=", "attributes": sides}]},
    }


@pytest.fixture
def load_traces(ledger, tmp_path):
    def load(*traces, **options):
        (path := tmp_path / "traces.jsonl").write_text("\n".join(map(json.dumps, traces)))
        return ledger.import_tables(path, **options)

    return load


@pytest.mark.parametrize(
    ("feedback", "correct"),
    [
        ([("correctness", "no", "HUMAN"), ("correctness", "yes", "LLM_JUDGE")], False),
        ([("correctness", "no", "LLM_JUDGE"), ("correctness", None, "LLM_JUDGE")], False),
        ([("tool_call_correctness", "yes", "LLM_JUDGE")], None),
        ([("helpfulness", 1, "HUMAN")], None),
    ],
)
def test_only_a_verdict_on_the_answer_grades_a_trace(ledger, load_traces, feedback, correct):
    rated = trace(2, {"q": "other"}, ("feedback", "helpfulness", 4, "HUMAN"))
    load_traces(trace(1, {"q": "it"}, *(("feedback", *own) for own in feedback)), rated)
    assert ledger.history().filter(text="it")["correct"].item() is correct


def test_an_older_export_of_a_trace_replaces_nothing(ledger, load_traces):
    said = [("expectation", "city", "Cusco", "HUMAN"), ("feedback", "correct", False, "HUMAN")]
    said += [("expectation", "city", "Lima", "HUMAN"), ("feedback", "correct", True, "HUMAN")]
    load_traces(trace(1, {"q": "it"}, *said)), load_traces(trace(1, {"q": "it"}, *said[:2]))
    assert ledger.history().select("truth", "correct").rows() == [("Lima", True)]


def test_an_argument_named_user_is_a_setting_only_beside_a_question(load_traces):
    def asking(name):
        return [
            trace(n, {name: "Capital?", "user": n}, ("expectation", "city", f"city {n}", "HUMAN"))
            for n in range(3)
        ]

    with pytest.raises(Invalid, match=r"--map case_id=case_id,inputs\.user"):
        load_traces(*asking("prompt"))
    assert load_traces(*asking("prompt"), columns={"case_id": "case_id,inputs.user"}).cases == 3
    assert load_traces(*asking("system")).cases == 3


def fill(ledger, dice):
    """Gives cases of every kind of record, by calls and by imports."""
    answers = ["a", "-ve", "'=x", "NA", 3, 2.5, "007", True, 'a, "b"', "注"]
    cases = [*AWKWARD_IDS, "+855 12 345", "@bob", *map("c{}".format, range(50))]
    times = (START + timedelta(minutes=minute) for minute in range(1, 9999))
    ledger.import_tables([{"id": "listed", "truth": ["x", "y"], "source": "m", "answer": "y"}])
    for answer, is_right in (("x", False), ("y", True)):
        ledger.import_tables(
            [{"id": "undated", "source": "m", "answer": answer, "truth": "z", "correct": is_right}]
        )
    for answer, more in (("x", {"correct": False}), ("y", {})):
        ledger.import_tables([{"id": "retried", "source": "m", "answer": answer} | more])
    ledger.import_tables([{"id": "tags", "source": "m", "answer": ["x", "y"], "truth": ["x", "y"]}])
    with ledger.batch():
        for case_id in cases:
            case, own = (
                ledger.case(case_id, f"={case_id}", domain=dice.choice(["d", None])),
                dice.sample(answers, 2),
            )
            sources = dice.sample("mno", dice.randint(1, 3))
            for source in (*sources, *dice.choices(sources, k=dice.randrange(3))):
                more = (
                    {"sample": dice.randrange(3)}
                    if source == "o"
                    else {"source_version": dice.choice("12")}
                )
                case.propose(
                    source, dice.choice(own), dice.choice([None, 0.3, 0.9]), at=next(times), **more
                )
                if dice.random() < 0.2:
                    case.grade(source, correct=dice.random() < 0.5, at=next(times), by="grader")
            for _ in range(dice.randrange(3)):
                said = (
                    {"truth": dice.choice(own)}
                    if dice.random() < 0.7
                    else {"success": dice.random() < 0.5}
                )
                case.resolve(**said, at=next(times))


@pytest.mark.parametrize(("seed", "suffix"), list(enumerate(["parquet", "csv", "jsonl"])))
def test_an_export_gives_an_empty_store_the_same_scorecard_and_its_own_nothing(store, seed, suffix):
    first, second, third = (open_ledger(store / name) for name in "abc")
    fill(first, Random(seed))
    files = [store / f"{kind}.{suffix}" for kind in ("signals", "outcomes")]
    for file in files:
        first.export(file.stem, file)
    second.import_tables(*files)
    for file in files:
        third.import_tables(file)
    expected = first.scorecard(by_version=True).sort("source", "source_version")
    for ledger in (second, third, first):
        version, done = ledger.version, ledger.import_tables(*files)
        assert (done.cases, done.signals, done.outcomes) == (0, 0, 0)
        assert ledger is first or ledger.version == version
        assert_frame_equal(
            ledger.scorecard(by_version=True).sort("source", "source_version"), expected
        )


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_history_with_precedents_returns_to_its_store(ledger, tmp_path, suffix):
    ledger.precedents.on()
    for text, truth in (
        ("Charged twice for one order", "refund"),
        ("My parcel is late", "delivery"),
    ):
        ledger.case(truth, text).resolve(truth)
    (case := ledger.case("new", "I was charged twice")).propose("llm", "refund", 0.8)
    case.decide()
    ledger.export("history", file := tmp_path / f"history.{suffix}")
    done = ledger.import_tables(file)
    assert (done.signals, "1 precedents were skipped" in done.notes[0]) == (0, True)
