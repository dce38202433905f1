"""Mirrors calibrations, backtests and embedding reports to MLflow. The ledger stays the truth."""

import logging
import os
import platform
import re
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import polars as pl

from trackrecord.calibration.backtest.reliability import reliability
from trackrecord.calibration.metrics.scorecard import scorecard
from trackrecord.calibration.model import Calibration
from trackrecord.learning.scoring import latest_cases
from trackrecord.progress import Progress
from trackrecord.record import fingerprint, to_json
from trackrecord.store.grades import grades, grades_in_parts
from trackrecord.store.history.selection import Selection
from trackrecord.store.history.table import sources_by_arrival
from trackrecord.store.log.catalog import Catalog
from trackrecord.store.records.calibrations import summaries
from trackrecord.store.store import Store

logger = logging.getLogger("trackrecord")

_PATIENCE = 3
_MOST_PLOTTED, _MOST_SIGNALS_PLOTTED = 24, 200_000
_METRICS_AT_ONCE = 900


class Tracker:
    def __init__(self, store: Store, progress: Progress, enabled: bool) -> None:
        self._store, self._progress = store, progress
        self._enabled = enabled and os.environ.get("TRACKRECORD_MLFLOW") != "off"

    def calibration(self, calibration: Calibration) -> None:
        def fill(folder: Path) -> Mapping[str, Any]:
            _save_model(calibration, self._store.catalog(), folder)
            listing = summaries(self._store.catalog())[calibration.number - 1]
            accuracy = {"held_out_accuracy": listing.held_out_accuracy}
            return accuracy | self._plot_and_score_sources(folder)

        parameters: dict[str, Any] = {
            "calibration": calibration.number,
            "store_version": calibration.version,
            "cases": calibration.cases,
            "half_life": calibration.half_life,
        }
        parameters |= {
            f"prior_scale/{name}": fit.prior_scale for name, fit in calibration.schemas.items()
        }
        self.run(f"calibration {calibration.number}", parameters, fill)

    def backtest(
        self, methods: pl.DataFrame, costs: pl.DataFrame, parameters: Mapping[str, Any]
    ) -> None:
        def fill(folder: Path) -> Mapping[str, Any]:
            methods.write_csv(folder / "methods.csv")
            costs.write_csv(folder / "costs.csv")
            return metrics_of(methods, "method") | self._plot_and_score_sources(folder)

        self.run("backtest", parameters, fill)

    def _plot_and_score_sources(self, folder: Path) -> dict[str, Any]:
        store = self._store
        latest = latest_cases(store, Selection(resolved_after=0), _MOST_SIGNALS_PLOTTED)
        _save_plot(grades(store, latest, ["row", "confidence"]), folder / "reliability.png")
        card = store.history.reading(lambda: scorecard(grades_in_parts(store, Selection())))
        return metrics_of(card, "source")

    def run(
        self, name: str, parameters: Mapping[str, Any], fill: Callable[[Path], Mapping[str, Any]]
    ) -> None:
        """Log a run to MLflow. `fill` puts its files in a folder and returns its metrics. A failure only warns."""
        uri = os.environ.get("MLFLOW_TRACKING_URI")
        if not self._enabled or not (uri or self._store.folder):
            return
        self._progress("Logging to MLflow", 0, 1)
        try:
            with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
                client, experiment = self._remote(uri) if uri else self._local()
                _log(client, experiment, name, parameters, fill(Path(folder)), folder)
        except Exception as error:
            logger.warning("%s was not logged to MLflow: %s", name, str(error)[:300])
        self._progress("Logging to MLflow", 1, 1)

    def _local(self) -> tuple[Any, str]:
        from sqlalchemy import URL

        folder = Path(self._store.folder or "", "mlflow")
        with self._store.lock("mlflow"):  # Two processes must not both create its tables.
            folder.mkdir(exist_ok=True)
            client = _client(
                URL.create("sqlite", database=str(folder / "mlflow.db")).render_as_string()
            )
            artifacts = (folder / "artifacts").as_uri()
            first = client.get_experiment_by_name("trackrecord")
            # An experiment remembers its folder, so a store that was moved needs a new one.
            moved = first and first.artifact_location != artifacts
            name = f"trackrecord-{fingerprint(artifacts)[:6]}" if moved else "trackrecord"
            return client, _experiment(client, name, artifacts)

    @staticmethod
    def _remote(uri: str) -> tuple[Any, str]:
        if uri.startswith("http"):
            import httpx

            # MLflow's own client would retry for minutes. Any reply shows that the server is up.
            verify = os.environ.get("MLFLOW_TRACKING_INSECURE_TLS", "").lower() != "true"
            verify = verify and "MLFLOW_TRACKING_SERVER_CERT_PATH" not in os.environ
            reply = httpx.get(f"{uri.rstrip('/')}/health", timeout=_PATIENCE, verify=verify)
            if reply.is_server_error:
                reply.raise_for_status()
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "15")
        client = _client(uri)
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME")
        if not name and (chosen := os.environ.get("MLFLOW_EXPERIMENT_ID")):
            return client, chosen
        return client, _experiment(client, name or "trackrecord")


def metrics_of(frame: pl.DataFrame, by: str) -> dict[str, Any]:
    numbers = frame.select(by, pl.selectors.numeric()).unpivot(index=by)
    return {f"{metric}/{name}": value for name, metric, value in numbers.iter_rows()}


def _client(uri: str) -> Any:
    from mlflow import MlflowClient

    if not os.environ.get("MLFLOW_LOGGING_LEVEL"):
        logging.getLogger("mlflow.store.db.utils").setLevel(logging.WARNING)
    return MlflowClient(uri)


def _experiment(client: Any, name: str, artifacts: str | None = None) -> str:
    """Return the experiment's id. One that was deleted takes no runs and keeps its name, so a number is added."""
    numbered, number = name, 1
    while (found := client.get_experiment_by_name(numbered)) and found.lifecycle_stage == "deleted":
        numbered = f"{name}-{(number := number + 1)}"
    kind = {"mlflow.experimentKind": "custom_model_development"}
    return str(
        found.experiment_id if found else client.create_experiment(numbered, artifacts, kind)
    )


def _log(
    client: Any,
    experiment: str,
    name: str,
    parameters: Mapping[str, Any],
    metrics: Mapping[str, Any],
    folder: str,
) -> None:
    from mlflow.entities import Metric, Param

    run, now = client.create_run(experiment, run_name=name).info.run_id, int(time.time() * 1000)
    client.log_batch(run, params=[Param(k, str(v)) for k, v in _keyed(parameters)])
    values = [Metric(k, float(v), now, 0) for k, v in _keyed(metrics) if v is not None]
    for start in range(0, len(values), _METRICS_AT_ONCE):
        client.log_batch(run, metrics=values[start : start + _METRICS_AT_ONCE])
    client.log_artifacts(run, folder)
    client.set_terminated(run)


def _keyed(values: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the values under their MLflow keys. Names that would share a key each get a suffix of their own."""
    counts = Counter(map(_key, values))
    for name, value in values.items():
        is_shared = counts[key := _key(name)] > 1 and key != name
        yield f"{key}-{fingerprint(name.partition('/')[2])[:6]}" if is_shared else key, value


def _key(name: str) -> str:
    """Make a name safe as a key: MLflow takes keys for paths, and allows few characters in them."""
    kind, _, rest = name.partition("/")
    safe = re.sub(r"[^\w .-]|^\.+", "_", rest)[:200]
    return f"{kind}/{safe}" if rest else kind


def _save_model(calibration: Calibration, catalog: Catalog, folder: Path) -> None:
    """Save an MLflow model by hand, as `pyfunc.save_model` would also copy in the working folder's project files."""
    from mlflow.models import Model
    from mlflow.pyfunc import add_to_model

    (data := folder / "model" / "data").mkdir(parents=True)
    documents = {
        name: catalog.schema(name).document
        for name in (*calibration.schemas, *calibration.unverified)
    }
    (data / "calibration.json").write_text(calibration.model_dump_json(), "utf-8")
    (data / "schemas.json").write_text(to_json(documents), "utf-8")
    rules = {
        "policies": [policy.stated for policy in catalog.stated_policies()],
        "renames": [rename.model_dump(mode="json") for rename in catalog.renames],
        "recognised": catalog.recognised.model_dump(),
    }
    (data / "rules.json").write_text(to_json(rules), "utf-8")
    model = Model()
    add_to_model(
        model,
        "trackrecord.ledger.mlflow_model",
        "data",
        conda_env="conda.yaml",
        python_env="python_env.yaml",
    )
    _save_environment(folder / "model")
    model.save(str(folder / "model" / "MLmodel"))


def _save_environment(folder: Path) -> None:
    """Write the environment in the three files that MLflow's tools look for. JSON is valid YAML."""
    needed, python = f"trackrecord=={version('trackrecord')}", platform.python_version()
    conda = {
        "name": "trackrecord",
        "channels": ["conda-forge"],
        "dependencies": [f"python={python}", "pip", {"pip": [needed]}],
    }
    virtual = {
        "python": python,
        "build_dependencies": ["pip"],
        "dependencies": ["-r requirements.txt"],
    }
    files = {
        "requirements.txt": needed,
        "conda.yaml": to_json(conda),
        "python_env.yaml": to_json(virtual),
    }
    for name, text in files.items():
        (folder / name).write_text(f"{text}\n", "utf-8")


def _save_plot(history: pl.DataFrame, path: Path) -> None:
    from trackrecord.charts.calibration import reliability_diagrams
    from trackrecord.charts.rendering import png

    claims = history.select("source", "confidence", correct="graded").drop_nulls()
    busiest = claims["source"].value_counts(sort=True)["source"].head(_MOST_PLOTTED)
    if len(claims):
        bins = reliability(claims.filter(pl.col("source").is_in(busiest.implode())), "confidence")
        path.write_bytes(png(reliability_diagrams(bins, sources_by_arrival(history))))
