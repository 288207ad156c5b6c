import gc
import os
import shutil
import sys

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

SLOW_FIXTURES = {"stock_server", "app_server", "postgres", "database", "cluster", "browser"}
LONGEST_FILES = [
    "test_faults", "test_projects", "test_browser", "test_team_server", "test_docs", "test_executors",
    "test_stored", "test_cli", "test_verify", "test_shortcuts",
]  # fmt: skip


def starts_a_server(item):
    """A test may also be given a fixture's name as a parameter."""
    parameters = item.callspec.id.split("-") if hasattr(item, "callspec") else []
    return not SLOW_FIXTURES.isdisjoint([*item.fixturenames, *parameters])


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if starts_a_server(item) and not item.get_closest_marker("versions"):
            item.add_marker("slow")
    # Long files go first, so that no core is left alone with one at the end.
    places = {name: place for place, name in enumerate(LONGEST_FILES)}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))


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
    before = set(sys.modules)
    yield
    # Another test may write a module of the same name.
    for name in set(sys.modules) - before:
        if str(getattr(sys.modules[name], "__file__", "")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    """Making a database takes seconds, so it is made once and copied."""
    from mlflow import MlflowClient

    file = tmp_path_factory.mktemp("template") / "mlflow.db"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(file.parent)
        MlflowClient(f"sqlite:///{file}").search_experiments()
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
