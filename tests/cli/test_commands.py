import json
import subprocess
import sys

import polars as pl
import pytest
import yaml
from helpers import edge_types, run, simulated
from typer.testing import CliRunner

from trackrecord import Invalid
from trackrecord.cli import app


@pytest.fixture
def call(store):
    """Runs a command in this process, once for people and then for its JSON."""

    def call(*arguments, once=False, status=0):
        for flags in ([], ["--json"])[once:]:
            result = CliRunner().invoke(
                app, [*map(str, arguments), "--store", str(store), *flags], catch_exceptions=False
            )
            assert (result.exit_code, bool(result.stdout)) == (status, True), result.output
        return json.loads(result.stdout)

    return call


def test_the_loop_from_a_file_to_decisions(call, tmp_path):
    pl.concat(
        [simulated(200), simulated(20, first=200, seed=1).drop("truth")], how="diagonal"
    ).write_csv(file := tmp_path / "runs.csv")
    assert call("import", file, "--dry-run")["signals"] == 660
    assert not (tmp_path / "store").exists()
    assert call("import", file)["signals"] == 0
    assert call("explain", "c200")["stored"] is False
    assert call("calibrate", once=True)["number"] == 1
    assert call("decide", "--out", out := tmp_path / "out.csv")["decided"] == 20
    assert pl.read_csv(out).columns == [
        *("case_id", "subject", "action", "answer", "leading", "probability", "reason"),
        *("reason_code", "accepted", "probabilities", "expected_cost", "audit"),
        *("low", "high", "quantiles", "is_new"),
    ]
    strict = call("decide", "--out", out, "--max-error", 0.001)
    written = pl.read_csv(out).row(0, named=True)
    assert written["reason"] == call("explain", written["case_id"])["reason"]
    assert written["reason_code"] == "bound_not_certified"
    assert (strict["escalate"], "more outcomes" in strict["not_certified"][0]) == (20, True)
    assert call("explain", "c200")["action"] == "escalate"
    assert call("review", "c200", "b", "--reviewer", "reviewer-1")["facts"] == {"answer": "b"}

    scores = {
        "source",
        "n",
        "pending",
        "accuracy",
        "mean_confidence",
        "brier",
        "ece",
        "smooth_ece",
        "mcb",
        "dsc",
        "unc",
    }
    assert scores <= call("scorecard")[0].keys()
    assert [row["method"] for row in call("backtest")["methods"]] == [
        "trackrecord",
        "best single source",
        "majority vote",
    ]
    assert {
        row["correct"] for row in call("history", "--source", "m1", "--wrong", "--like", "refund")
    } == {False}
    assert len(call("query", "decisions WHERE case_id = 'c7'")) == 3
    assert len(call("sources")["added_value"]) == 3
    assert call("briefing", "m2", "c200")["examples"]
    assert call("drift") == call("rejections") == []
    assert call("calibrations", "list")[0]["active"]
    assert call("export", "decisions", "--out", tmp_path / "d.jsonl")["rows"] == 41

    (seen := tmp_path / "seen.csv").write_text("Case ID;Truth\nc201;a\n")
    assert call("measure", seen)["unchanged"] == 1
    assert call("erase", "c0", once=True)["cases"] == 1
    assert call("backup", tmp_path / "copy", once=True)["ok"]
    assert len(call("repair")) == 2
    assert call("verify")["decisions"] == 41


@pytest.mark.parametrize(
    "rows",
    [
        simulated(150),
        simulated(30, (0,)).with_columns(answer=pl.lit("z")),
        simulated(3).drop("confidence", "domain"),
        simulated(2).drop("truth"),
    ],
    ids=["usual", "all wrong", "bare", "pending"],
)
def test_every_report_renders(call, ledger, tmp_path, rows):
    ledger.import_tables(rows.with_columns(pl.col("source").replace("m0", "<script>[bold]")))
    if "truth" in rows.columns:
        ledger.calibrate()
        assert call("backtest")["methods"]
    assert call("scorecard")
    assert call("sources")
    call("report", "--out", page := tmp_path / "report.html", once=True)
    assert "&lt;script&gt;[bold]" in page.read_text()
    assert "<script" not in page.read_text()


def test_drift_exits_with_an_error_for_cron(call, ledger):
    ledger.import_tables(simulated(100, (0.95,)), simulated(60, (0.2,), first=100))
    assert call("drift", status=1)[0]["source"] == "m0"


def test_the_graph_from_the_command_line(call, tmp_path):
    (schema := tmp_path / "edges.yaml").write_text(yaml.safe_dump(edge_types()))
    call("graph", "define", schema)
    for agent, place in (("a", "staging"), ("b", "production")):
        call("graph", "assert", "api", "runs_on", place, "--agent", agent, "--task", "t", once=True)
    assert call("graph", "read", "api", "runs_on", "--version", 3)["status"] == "contested"
    assert len(call("graph", "quarantine")) == len(call("graph", "diff", 2, 3)) == 2
    call("graph", "settle", "api", "runs_on", "staging", "--by", "reviewer-1")
    assert call("graph", "read", "api", "runs_on")["objects"] == ["staging"]


def test_typed_answers_from_the_command_line(call, tmp_path):
    (schema := tmp_path / "bot.yaml").write_text("properties: {bot: {type: boolean}}")
    (policy := tmp_path / "policy.yaml").write_text("schema_id: bot/1\nmin_sources: 1")
    (runs := tmp_path / "runs.csv").write_text('id,answer,schema_id\n1,"{""bot"": true}",bot/1')
    call("schema", "add", "bot/1", schema)
    assert list(call("schema", "list")) == ["answer/1", "bot/1"]
    assert call("policy", "set", policy) == [call("policy", "list")[-1]["number"]]
    call("import", runs)
    assert call("decide")["accept"] == 1


def test_an_error_is_one_message_and_a_failing_status(store, tmp_path):
    assert "there is no store" in run("scorecard", store=store, ok=False).stderr
    (file := tmp_path / "runs.csv").write_text("case_id,answer,confidence\n1,a,0.5\n2,a,\x1b[2J")
    failed = run("import", file, "--json", store=store, ok=False, apart=True)
    assert (failed.stdout, "confidence \\x1b[2J in row 3 of runs.csv" in failed.stderr) == (
        "",
        True,
    )


def test_help_imports_nothing_heavy():
    script = (
        "import sys\nfrom trackrecord.cli import app\n"
        "app(['--help'], standalone_mode=False)\nprint(*sys.modules, file=sys.stderr)"
    )
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stderr.split()
    assert "typer" in loaded
    assert not {"lancedb", "sklearn", "mlflow", "streamlit", "polars"} & set(loaded)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--column latency --at-most 500", "truth does not take --at-most"),
        ("--measurer event-window", "needs --window"),
        ("--measurer treshold", "not one of truth, score, threshold"),
    ],
)
def test_measure_refuses_flags_that_do_not_fit_its_measurer(flags, cause):
    with pytest.raises(Invalid, match=cause):
        CliRunner().invoke(app, ["measure", "seen.csv", *flags.split()], catch_exceptions=False)
