import gc
import os
from pathlib import Path
from unittest import mock

import pytest
from helpers import SHARED, open_ledger
from hypothesis import HealthCheck, Phase, settings

gc.set_threshold(100_000)  # As the command does.

# Child processes inherit these. Tests of MLflow and of embedding models turn theirs back on.
os.environ |= {
    "TRACKRECORD_MLFLOW": "off",
    "TRACKRECORD_EMBEDDER": "none",
    "AWS_EC2_METADATA_DISABLED": "true",
}
for name in (
    "TRACKRECORD_STORE",
    "MLFLOW_TRACKING_URI",
    "MLFLOW_EXPERIMENT_ID",
    "MLFLOW_EXPERIMENT_NAME",
):
    os.environ.pop(name, None)

settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=40,
    deadline=None,
    database=None,
    # Shrinking a failure can take five minutes, so it waits to be asked for.
    phases=[Phase.generate, *[Phase.shrink] * ("SHRINK" in os.environ)],
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="session")
def _spools_stay_out_of_the_home_folder(tmp_path_factory):
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(autouse=True)
def _each_test_leaves_the_environment_as_it_was():
    """Libraries set variables, as `mlflow.set_experiment` does, and later tests would inherit them."""
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture
def store(tmp_path) -> Path:
    return tmp_path / "store"


@pytest.fixture
def ledger(store):
    return open_ledger(store)


@pytest.fixture(scope="session")
def shared() -> Path:
    if not SHARED.is_dir():
        pytest.skip(f"other people's data sets are not in the repository; put them in {SHARED}")
    return SHARED


def pytest_collection_modifyitems(items):
    """The slowest files start first, so that the workers end together."""
    slow = "test_pages.py", "test_work.py", "test_scale_out.py", "test_servers.py", "test_docs.py"
    items.sort(key=lambda item: item.path.name not in slow)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """CI has everything that the tests need, so a skip there is a failure."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
    return report
