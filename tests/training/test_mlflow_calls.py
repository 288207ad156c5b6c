"""What a fit logs to MLflow goes nowhere."""

import os
import subprocess
import sys
from pathlib import Path

import mlflow
import pytest
from mlflow import log_metric, start_run
from sklearn.linear_model import Ridge

import mlsel_plugin as mlsel
from mlsel_plugin.search.fitting.imports import once_imported
from tests.servers import dask_cluster
from tests.support import linear_data, record_of

X, Y = linear_data()
QUICK = {"protocol": mlsel.KFoldCV(2), "report": False, "log_model": False}


def chatty(X, y, params):
    mlflow.log_metric("loss", 1.0, step=3)
    log_metric("loss", 2.0)
    mlflow.log_params({"rows": len(X)})
    mlflow.set_experiment("inside")
    mlflow.set_tag("mood", "good")
    mlflow.log_dict({"a": 1}, "a.json")
    model = Ridge().fit(X, y)
    with start_run(nested=True, run_name="own") as run:
        mlflow.log_metrics({"loss": 3.0}, run_id=run.info.run_id)
        mlflow.sklearn.log_model(model, name="model")
    mlflow.end_run()
    mlflow.end_run()
    mlflow.start_run()
    return model


class Chatty(Ridge):
    def fit(self, X, y):
        mlflow.log_metric("loss", 1.0)
        return super().fit(X, y)


def test_all_that_wait_for_a_package_are_served_when_it_is_imported(monkeypatch):
    Path("late_package.py").write_text("served = []")
    monkeypatch.syspath_prepend(Path.cwd())
    finders = list(sys.meta_path)
    with (
        once_imported("late_package", lambda package: package.served.append("outer")),
        once_imported("late_package", lambda package: package.served.append("inner")),
    ):
        import late_package
    assert late_package.served == ["outer", "inner"] and sys.meta_path == finders


def strays(client):
    runs = client.search_runs([each.experiment_id for each in client.search_experiments()])
    return [run for run in runs if "mlsel.study" not in run.data.tags]


def test_no_run_is_left_and_the_callers_own_is_untouched(client, caplog, capsys):
    with mlflow.start_run() as own:
        result = mlsel.run(X, Y, candidates={"function": chatty, "estimator": Chatty()}, n_jobs=1, **QUICK)
        assert mlflow.active_run() is own
        mlflow.log_metric("after", 1)
    assert set(result.fits["status"]) == {"complete"}
    (run,) = strays(client)
    assert (run.data.metrics, run.data.params) == ({"after": 1}, {}) and "mood" not in run.data.tags
    assert client.get_experiment_by_name("inside") is None
    assert not client.list_artifacts(run.info.run_id) and not client.search_logged_models(["0"])
    assert (caplog.text + capsys.readouterr().err).count("trial.report(value, step)") == 1


def test_the_run_that_mlflow_run_names_is_not_taken_by_a_fit(client, monkeypatch):
    run_id = client.create_run("0").info.run_id
    monkeypatch.setenv("MLFLOW_RUN_ID", run_id)
    record = record_of(X, Y, candidates={"m": chatty}, **QUICK)
    assert set(record.fits["status"]) == {"complete"} and os.environ["MLFLOW_RUN_ID"] == run_id
    (run,) = strays(client)
    assert (run.info.status, run.data.metrics) == ("RUNNING", {})


@pytest.mark.slow
@pytest.mark.parametrize("has_thread", [False, True], ids=["forked", "spawned"])
def test_a_worker_whose_fit_imports_mlflow_and_autologs_opens_no_store(has_thread):
    Path("script.py").write_text(f"""
import threading
from sklearn.linear_model import Ridge
from mlsel_plugin import KFoldCV
from tests.support import linear_data, record_of
def train(X, y, params):
    import mlflow
    mlflow.sklearn.autolog()
    mlflow.log_metric("loss", 1)
    return Ridge().fit(X, y)
if {has_thread}:
    threading.Thread(target=threading.Event().wait, daemon=True).start()
record = record_of(*linear_data(), candidates={{"m": train}}, protocol=KFoldCV(2), fit_timeout=300)
assert set(record.fits["status"]) == {{"complete"}}
""")
    settings = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    subprocess.run([sys.executable, "script.py"], env=settings, check=True)
    assert [file.name for file in Path().iterdir()] == ["script.py"]


@pytest.mark.slow
def test_a_fit_on_dask_leaves_no_run(client):
    with dask_cluster(workers=1, threads=2) as (cluster, _):
        result = mlsel.run(X, Y, candidates={"m": chatty, "e": Chatty()}, scheduler=cluster, **QUICK)
    assert set(result.fits["status"]) == {"complete"} and not strays(client)
