"""A study's whole life on stand-ins for hosted stores. The real services are not reached."""

import pytest

import mlsel_plugin as mlsel
from tests.commands import call_json
from tests.estimators import Moody
from tests.servers import HOST, free_port
from tests.tracking import hosted
from tests.tracking.studies import assert_predicts_as, run_small
from tests.trees import runs_of


@pytest.fixture(autouse=True)
def stand_ins(client, uri, monkeypatch, tmp_path):
    hosted.install(monkeypatch, uri, tmp_path / "artifacts")


@pytest.fixture
def databricks(monkeypatch):
    """The workspace's address. Nothing is sent to it."""
    address = f"https://{HOST}:{free_port()}"
    monkeypatch.setenv("DATABRICKS_HOST", address)
    monkeypatch.setenv("DATABRICKS_TOKEN", "only-for-this-test")
    monkeypatch.setenv("MLFLOW_ENABLE_DB_SDK", "false")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "databricks")
    return address


@pytest.fixture
def azure(monkeypatch):
    hosted.use_dashed_ids(monkeypatch)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"azureml://{HOST}/mlflow/v1.0{hosted.AZURE_WORKSPACE}")


def assert_whole_life(result, client, name):
    tags = client.get_run(result.run_id).data.tags
    assert result.uploaded and "mlsel.notes" not in tags and "](#/" not in tags["mlflow.note.content"]
    assert client.get_model_version(name, "1").run_id == result.run_id
    assert_predicts_as(mlsel.load(result.run_id[:10]).model, result)
    assert call_json("verify", result.run_id)["ok"]
    assert call_json("list")[0]["url"] == result.url
    assert call_json("delete", result.run_id)["deleted"] > 4 and not runs_of(client, result.run_id)


def test_databricks_with_unity_catalog(databricks, client):
    older = run_small(experiment="/Shared/older")
    for number in range(100):
        client.create_experiment(f"/Shared/{number}")
    result = run_small(experiment="/Shared/churn", register="main.team.churn", detail="fit")
    experiment = client.get_experiment_by_name("/Shared/churn").experiment_id
    assert result.url.startswith(f"{databricks}/ml/experiments/{experiment}/runs/{result.run_id}")
    assert [study["run_id"] for study in call_json("list")] == [result.run_id, older.run_id]
    assert_whole_life(result, client, "main.team.churn")
    call_json("delete", older.run_id)
    left = client.search_logged_models([each.experiment_id for each in client.search_experiments()])
    assert [model.source_run_id for model in left] == [result.run_id]  # the registered one


def test_azure_ml(azure, client):
    result = run_small(experiment="churn", register="churn", detail="fit")
    assert "-" in result.run_id and result.model_uri == f"runs:/{result.run_id}/model"
    assert result.url == f"https://ml.azure.com/runs/{result.run_id}?wsid={hosted.AZURE_WORKSPACE}"
    assert_whole_life(result, client, "churn")


def test_a_study_on_azure_ml_can_be_stopped(azure, client, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Moody, "fit", interrupt)
    with pytest.raises(KeyboardInterrupt):
        run_small(Moody(), experiment="churn")
    (study,) = call_json("list")
    assert {run.info.status for run in runs_of(client, study["run_id"])} == {"KILLED"}
