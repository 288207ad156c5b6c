"""The README's first command, with no setting, so in the default store of the installed MLflow."""

import json

import mlflow
import pandas as pd
import pytest

import mlsel_plugin as mlsel
from tests.commands import ROOT, call, call_json, finish, launch

TABLE = ROOT / "projects/credit/applicants.csv"


@pytest.mark.versions
def test_the_readmes_study_finishes_with_a_report_and_a_model_that_predicts():
    out, err = finish(launch("run", TABLE, "--target", "Status", "--json"))
    result, X = json.loads(out), pd.read_csv(TABLE)
    y = X.pop("Status")
    assert "could not" not in err and "Warning:" not in err
    assert 0.41 < result["estimate"]["value"] < 0.44
    assert [study["status"] for study in call_json("list")] == ["FINISHED"]
    assert "report.html" in [file.path for file in mlflow.MlflowClient().list_artifacts(result["run_id"])]

    X.to_csv("new.csv", index=False)
    call("predict", result["run_id"], "new.csv", "--output", "predicted.csv")
    predicted = list(pd.read_csv("predicted.csv")["prediction"])
    assert (predicted == y).mean() > 0.8
    assert list(mlsel.load(result["run_id"]).model.predict(X)) == predicted
    assert list(mlflow.pyfunc.load_model(result["model_uri"]).predict(X)) == predicted
