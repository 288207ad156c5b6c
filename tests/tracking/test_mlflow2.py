"""A real MLflow 2 server, and databases that it made. MLSEL_TEST_MLFLOW2 names that environment's Python."""

import os
import subprocess
from pathlib import Path

import mlflow
import pandas as pd
import pytest
import sqlalchemy
from mlflow import MlflowClient
from sklearn.datasets import load_breast_cancer

import mlsel_plugin as mlsel
from tests.commands import ROOT, call, call_json, write_study
from tests.evaluation.models import NEW, two_studies
from tests.servers import Proxy, Server
from tests.tracking.studies import assert_predicts_as, run_small
from tests.trees import runs_of

pytestmark = pytest.mark.versions


def in_mlflow_2(code, *arguments):
    command = [os.environ["MLSEL_TEST_MLFLOW2"], "-c", f"import sys, mlflow; {code}", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()


def contents(uri):
    engine, schema = sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool), sqlalchemy.MetaData()
    schema.reflect(engine)
    with engine.connect() as connection:
        return {
            name: (table.columns.keys(), connection.execute(table.select()).all())
            for name, table in schema.tables.items()
        }


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mlflow2")
    with Server(folder, f"sqlite:///{folder}/old.db", python=os.environ["MLSEL_TEST_MLFLOW2"]) as server:
        yield server


@pytest.fixture
def client(server, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.url)
    return MlflowClient(server.url)


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_its_database_is_refused_untouched(kind, request):
    if kind == "sqlite":
        uri = f"sqlite:///{Path('old.db').absolute()}"
    else:
        uri = request.getfixturevalue("postgres").new_database("old")
    add_run = "print(mlflow.__version__, mlflow.MlflowClient(sys.argv[1]).create_run('0').info.status)"
    assert in_mlflow_2(add_run, uri)[0].startswith("2.")
    before = contents(uri)
    write_study()
    for command in (["list"], ["run", "study.yaml"]):
        said = call(*command, "--tracking-uri", uri, status=2).stderr
        assert "mlflow db upgrade" in said and "--tracking-uri http://" in said and "secret" not in said
    assert contents(uri) == before and in_mlflow_2(add_run, uri)[1] == "RUNNING"


def test_the_readmes_study_finishes_with_a_model_that_predicts(client):
    study = ROOT / "projects/breast_cancer/study.yaml"
    result = call_json(
        "run", study, "--set", "detail=fold", "--set", "register=cancer", "--experiment", "readme"
    )
    run_id, (X, y) = result["run_id"], load_breast_cancer(return_X_y=True, as_frame=True)
    assert result["model_uri"] == f"runs:/{run_id}/model"
    assert {run.info.status for run in runs_of(client, run_id)} == {"FINISHED"}
    assert client.get_run(run_id).data.metrics["test_accuracy"] == result["estimate"]["value"] > 0.95
    assert client.get_model_version("cancer", "1").tags["mlsel.study"] == run_id

    X.to_csv("new.csv", index=False)
    due = mlsel.load(run_id).model.predict(X)
    assert (due == y).mean() > 0.95
    for model in (run_id, "models:/cancer/1"):
        call("predict", model, "new.csv", "--output", "predicted.csv")
        assert list(pd.read_csv("predicted.csv")["prediction"]) == list(due)
    for model in (result["model_uri"], "models:/cancer/1"):
        assert list(mlflow.pyfunc.load_model(model).predict(X)) == list(due)
    assert call_json("verify", run_id)["ok"]
    assert call_json("delete", run_id)["deleted"] > 20 and not runs_of(client, run_id)


def test_twelve_studies_finish_in_one_experiment(client):
    results = [run_small(experiment="twelve", register="twelve") for _ in range(12)]
    assert all(result.uploaded for result in results)
    assert [study["status"] for study in call_json("list", "--experiment", "twelve")] == ["FINISHED"] * 12
    assert not [each for each in results if "mlsel.notes" in client.get_run(each.run_id).data.tags]
    assert_predicts_as(mlflow.pyfunc.load_model("models:/twelve/12"), results[-1])


def test_sync_finishes_a_study_that_an_outage_left(server, client, monkeypatch):
    monkeypatch.setenv("MLSEL_PATIENCE", "0.2")
    with Proxy(server) as proxy:
        proxy.fault = lambda method, path: "down" if path.endswith("study.json") else None
        result = run_small(experiment="outage", tracking_uri=proxy.url, detail="fit")
        assert not result.uploaded and client.get_run(result.run_id).info.status == "RUNNING"
        proxy.fault = lambda method, path: None
        assert [line["status"] for line in call_json("sync")] == ["complete"]
    assert_predicts_as(mlsel.load(result.run_id).model, result)
    assert call_json("verify", result.run_id)["ok"]


def test_an_evaluation_promotes_a_model_that_is_an_artifact(client):
    for model in two_studies(experiment="evaluated"):
        result = mlsel.evaluate(model, NEW, promote="prices@champion")
        assert result.promoted and result.log_error is None
    assert client.get_model_version_by_alias("prices", "champion").run_id == model
