import gc
import os
import shutil

import pytest
from hypothesis import HealthCheck, settings

gc.set_threshold(50_000)  # as the command line does, for speed
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
for variable in [name for name in os.environ if name.startswith(("MLFLOW_TRACKING", "MLFLOW_EXPERIMENT"))]:
    del os.environ[variable]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Slow files go first, so that no core is left alone with one at the end."""
    slow = ("test_faults", "test_projects", "test_browser", "test_team_server", "test_cli", "test_docs")
    items.sort(key=lambda item: slow.index(item.path.stem) if item.path.stem in slow else len(slow))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("MLSEL_TESTS_MAY_SKIP") == "no":
        report.outcome, report.longrepr = "failed", f"No test may be skipped here: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLSEL_HOME", str(tmp_path / "journals"))


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    """Making a database takes seconds, so it is made once and copied."""
    from mlsel_plugin.tracking.store.connection import connect, quiet_mlflow

    file = tmp_path_factory.mktemp("template") / "mlflow.db"
    with pytest.MonkeyPatch.context() as patch, quiet_mlflow():
        patch.chdir(file.parent)
        connect(f"sqlite:///{file}", may_create=True)
    return file


@pytest.fixture
def uri(empty_store, tmp_path, monkeypatch):
    """A fresh SQLite store, which is also MLflow's setting."""
    shutil.copy(empty_store, tmp_path / "mlflow.db")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    return os.environ["MLFLOW_TRACKING_URI"]


@pytest.fixture
def client(uri):
    from mlflow import MlflowClient

    return MlflowClient(uri)


@pytest.fixture(scope="session")
def stock_server(empty_store, tmp_path_factory):
    from tests.servers import Server

    folder = tmp_path_factory.mktemp("stock")
    with Server(folder, f"sqlite:///{shutil.copy(empty_store, folder)}") as server:
        yield server


@pytest.fixture(scope="session")
def app_server(empty_store, tmp_path_factory):
    from tests.servers import Server

    folder = tmp_path_factory.mktemp("app")
    with Server(folder, f"sqlite:///{shutil.copy(empty_store, folder)}", app="mlsel") as server:
        yield server


@pytest.fixture(scope="session")
def postgres():
    from tests.servers import Postgres

    if not Postgres.programs():
        pytest.skip("PostgreSQL is not installed")
    with Postgres() as database:
        yield database


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    quiet = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=quiet)
