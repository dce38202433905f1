import json
import shutil
from pathlib import Path

import polars as pl
import pytest
from helpers import ROOT, WordEmbedder, free_port, open_ledger, priced, simulated

from trackrecord import Policy


@pytest.fixture
def mlflow(monkeypatch):
    monkeypatch.delenv("TRACKRECORD_MLFLOW")
    import mlflow

    yield mlflow
    mlflow.set_tracking_uri(None)


def test_runs_are_logged_and_a_calibration_loads_as_a_model(mlflow, store):
    ledger = open_ledger(store, embedder=WordEmbedder())
    rows = simulated(110).with_columns(pl.col("source").replace("m0", "org/model@1:x"))
    new = simulated(3, first=200).drop("truth")
    ledger.import_tables(rows, new)
    ledger.calibrate()
    ledger.backtest()
    ledger.embeddings.start(WordEmbedder("other", seed=1))
    ledger.embeddings.report()

    mlflow.set_tracking_uri(f"sqlite:///{store}/mlflow/mlflow.db")
    runs = {
        run.info.run_name: run
        for run in mlflow.search_runs(experiment_names=["trackrecord"], output_format="list")
    }
    assert runs.keys() == {"calibration 1", "backtest", "embedding agreement"}
    run = runs["calibration 1"]
    assert (run.data.params["store_version"], run.data.metrics["n/m1"]) == ("1", 110)
    folder = Path(mlflow.artifacts.download_artifacts(run_id=run.info.run_id))
    assert (folder / "reliability.png").read_bytes().startswith(b"\x89PNG")
    assert json.loads((folder / "model/data/calibration.json").read_text())["number"] == 1
    predicted = mlflow.pyfunc.load_model(f"runs:/{run.info.run_id}/model").predict(new.to_pandas())
    assert predicted["probability"].tolist() == ledger.decide()["probability"].to_list()


def test_the_model_reads_answers_as_the_policy_does_and_a_deleted_experiment_loses_no_run(
    mlflow, store
):
    ledger = open_ledger(store)
    ledger.set_policy(Policy(answers="text"))
    ledger.import_tables(simulated(60))
    ledger.calibrate()
    client = mlflow.MlflowClient(uri := f"sqlite:///{store}/mlflow/mlflow.db")
    client.delete_experiment(client.get_experiment_by_name("trackrecord").experiment_id)
    ledger.calibrate()
    (run,) = client.search_runs([client.get_experiment_by_name("trackrecord-2").experiment_id])
    ledger.import_tables(
        new := pl.DataFrame({"case_id": "new", "source": ["m0", "m1"], "answer": ["A", "a"]})
    )
    mlflow.set_tracking_uri(uri)
    predicted = mlflow.pyfunc.load_model(f"runs:/{run.info.run_id}/model").predict(new.to_pandas())
    assert predicted["probability"].tolist() == ledger.decide()["probability"].to_list()


def test_the_model_of_a_quantity_gives_its_interval(mlflow, store):
    ledger, new = open_ledger(store), priced(3, 1, 60).drop("truth")
    ledger.import_tables(priced(60), new)
    ledger.calibrate()
    ledger.backtest()
    mlflow.set_tracking_uri(f"sqlite:///{store}/mlflow/mlflow.db")
    replay, fit = mlflow.search_runs(experiment_names=["trackrecord"], output_format="list")
    assert (fit.data.metrics["bias/s0"] > 0, "mae/trackrecord" in replay.data.metrics) == (
        True,
        True,
    )
    predicted = mlflow.pyfunc.load_model(f"runs:/{fit.info.run_id}/model").predict(new.to_pandas())
    assert predicted["low"].tolist() == ledger.decide()["low"].to_list()


def test_with_mlflow_down_it_warns_and_carries_on(mlflow, store, monkeypatch, caplog):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}")
    ledger = open_ledger(store)
    ledger.import_tables(simulated(10))
    assert ledger.calibrate().number == 1
    assert "was not logged to MLflow" in caplog.text
    assert not (store / "mlflow").exists()


def test_traces_with_assessments_are_imported(mlflow, ledger, tmp_path):
    mlflow.set_tracking_uri(f"sqlite:///{tmp_path}/traces.db")
    mlflow.set_experiment(
        experiment_id=mlflow.create_experiment("traces", (tmp_path / "artifacts").as_uri())
    )
    for model, label in {"small": "spam", "large": "ham"}.items():
        with mlflow.start_span(model) as span:
            span.set_inputs({"message": "Lunch?"})
            span.set_outputs({"label": label, "sure": 0.8})
        mlflow.flush_trace_async_logging()
        mlflow.log_expectation(trace_id=span.trace_id, name="label", value="ham")
    traces = mlflow.search_traces(return_type="list")
    (file := tmp_path / "traces.jsonl").write_text("\n".join(trace.to_json() for trace in traces))
    columns = {"confidence": "outputs.sure"}
    assert [ledger.import_tables(table, columns=columns).signals for table in (file, traces)] == [
        2,
        0,
    ]
    assert sorted(ledger.history().select("source", "text", "confidence", "correct").rows()) == [
        ("large", "Lunch?", 0.8, True),
        ("small", "Lunch?", 0.8, False),
    ]


def test_a_model_that_the_first_release_logged_still_loads(mlflow, tmp_path):
    shutil.unpack_archive(ROOT / "tests/fixtures/mlflow-model-1.tar.gz", tmp_path)
    new = simulated(3, first=200).drop("truth").to_pandas()
    predicted = mlflow.pyfunc.load_model(str(tmp_path / "model")).predict(new)
    then = json.loads((tmp_path / "predicted.json").read_text())
    assert predicted["leading"].tolist() == then["leading"]
    assert predicted["probability"].tolist() == pytest.approx(then["probability"])


def test_odd_paths_and_names_and_a_chosen_experiment(mlflow, tmp_path, monkeypatch):
    ledger = open_ledger(store := tmp_path / "a%20b?c")
    ledger.import_tables(
        simulated(30).with_columns(pl.col("source").replace({"m0": "llama:8b", "m1": "llama@8b"}))
    )
    ledger.calibrate()
    assert [path.name for path in tmp_path.iterdir()] == [store.name]
    shutil.copy(store / "mlflow/mlflow.db", tmp_path / "shared.db")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"sqlite:///{tmp_path}/shared.db")
    client = mlflow.MlflowClient(uri)
    chosen = client.create_experiment("chosen", (tmp_path / "artifacts").as_uri())
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", chosen)
    ledger.calibrate()
    (run,) = client.search_runs([chosen])
    assert sum(key.startswith("accuracy/llama") for key in run.data.metrics) == 2
    needed = mlflow.pyfunc.get_model_dependencies(f"{run.info.artifact_uri}/model")
    assert Path(needed).read_text().startswith("trackrecord==")
