"""An evaluation's runs, and its changes to the registry."""

import json
import subprocess
import sys

import pytest

import mlsel_plugin as mlsel
from mlsel_plugin.api.evaluation.core import Decision
from mlsel_plugin.api.evaluation.tracked import Alias
from mlsel_plugin.tracking.models import StoredModel
from mlsel_plugin.tracking.reading import Store
from tests.commands import ROOT, call, call_json
from tests.evaluation.models import NEW, OLD, two_studies
from tests.formats.test_stored import STORED, restore_study
from tests.servers import Proxy
from tests.tracking import hosted


def holder(client, name="prices"):
    return str(client.get_registered_model(name).aliases.get("champion"))


@pytest.mark.slow
def test_a_challenger_is_registered_promoted_and_logged(client):
    weak, good = two_studies()
    promote = "--promote", "prices@champion"
    assert "had no holder" in call("evaluate", weak, "june.csv", *promote, "--name", "may").stdout
    assert "already" in mlsel.evaluate(weak, NEW, promote="prices@champion").promotion.reason

    OLD.to_csv("old.csv", index=False)
    assert not call_json("evaluate", good, "old.csv", *promote)["promoted"]
    assert holder(client) == "1" and len(client.search_model_versions("name='prices'")) == 1

    found = call_json("evaluate", good, "june.csv", *promote)
    assert [own["study"] for own in found["estimates"]] == [good, weak] and found["groups"] == 40
    assert found["promoted"] and found["promotion"]["after"] == "models:/prices/2"
    assert holder(client) == "2" and client.get_model_version("prices", "2").run_id == good

    run = client.get_run(found["run_id"])
    assert (run.info.status, run.data.tags["mlsel.promoted"]) == ("FINISHED", "true")
    assert {file.path for file in client.list_artifacts(found["run_id"])} == {
        "evaluation.json",
        "report.html",
    }
    months = client.search_runs(["0"], f"tags.mlsel.evaluated = '{weak}'")
    assert [each.data.params["mlsel.data"] for each in months] == ["june", "old", "new rows", "may"]
    key = f"new_{found['metric']}"
    assert months[0].data.metrics[key] == pytest.approx(found["estimates"][1]["value"])
    assert months[0].data.tags["mlsel.model_version"] == "models:/prices/1"
    logged = client.get_logged_model(mlsel.load(weak).model_uri.removeprefix("models:/"))
    assert {"may", "june"} <= {metric.dataset_name for metric in logged.metrics if metric.key == key}
    assert len(call_json("list")) == 2 and call_json("verify", weak)["ok"]

    assert call_json("evaluate", good, "june.csv", "--set", "data.groups=null")["groups"] is None
    for message, more in {
        'no model "price"': ["--promote", "price@champion"],
        "no NAME@ALIAS": ["--promote", "prices"],
        'has the alias "champion"': ["--promote", "prices@Champion"],
        'Did you mean "data.groups"': ["--set", "data.group=site"],
        'Did you mean "label"': ["--target", "lable"],
    }.items():
        assert message in call("evaluate", good, "june.csv", *more, status=2).stderr

    alias = Alias(Store(None), "prices@champion")
    client.set_registered_model_alias("prices", "champion", "1")
    outcome = alias.move_to(StoredModel.find("models:/prices/2", None), Decision("2", "It won."))
    assert not outcome.promoted and "meanwhile" in outcome.reason and holder(client) == "1"

    command = ["mlflow", "run", ROOT, "--backend=mlsel", "-e", "evaluate", "-P", f"model={good}"]
    command += ["-P", "data=june.csv", "-P", "promote=prices@champion"]
    done = subprocess.run([sys.executable, "-m", *command], capture_output=True, text=True)
    assert done.returncode == 0 and holder(client) == "2", done.stderr
    (own,) = client.search_runs(["0"], "tags.mlflow.project.backend = 'mlsel'")
    assert (own.info.run_name, own.data.tags["mlsel.level"]) == ("evaluate june", "evaluation")


def test_a_store_that_fails_does_not_lose_the_answer(stock_server):
    with Proxy(stock_server) as proxy:
        weak, good = two_studies("failing", tracking_uri=proxy.url, experiment="failing")
        command = "evaluate", weak, good, "june.csv", "--tracking-uri", proxy.url
        proxy.fault = lambda method, path: "down" if path.endswith(("runs/create", "/alias")) else None
        done = call(*command, status=3)
        assert f"{good} beats {weak}" in done.stdout and "not logged" in done.stderr
        found = json.loads(call(*command, "--promote", "failing@champion", "--json", status=1).stdout)
        assert found["promotion"]["failed"] and not found["promoted"] and found["run_id"] is None


def test_a_hosted_store_logs_it(uri, client, monkeypatch, tmp_path):
    hosted.install(monkeypatch, uri, tmp_path / "artifacts")
    hosted.use_dashed_ids(monkeypatch)
    store = f"azureml://127.0.0.1/mlflow/v1.0{hosted.AZURE_WORKSPACE}"
    _, good = two_studies(tracking_uri=store, experiment="churn")
    result = mlsel.evaluate(["models:/prices/1", good], NEW, tracking_uri=store)
    assert result.log_error is None and client.get_run(result.run_id).info.status == "FINISHED"


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="a model's pickled code needs its own Python")
def test_a_model_of_the_first_release_is_scored_but_not_promoted(client):
    stored = STORED / "format-1-model"
    client.create_experiment("Default (trials)")
    client.create_registered_model("old")
    found = call_json(
        "evaluate", restore_study(stored, client), stored / "table.csv", "--promote", "old@best"
    )
    assert found["estimates"][0]["low"] < found["estimates"][0]["value"]
    assert not found["promoted"] and "--assume-new" in found["promotion"]["reason"]
