"""The README's first command, with no setting, so in the default store of the installed MLflow."""

import json

import mlflow
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer

import mlsel_plugin as mlsel
from tests.commands import ROOT, call, call_json, finish, launch


@pytest.mark.versions
def test_the_readmes_study_finishes_with_a_report_and_a_model_that_predicts():
    out, err = finish(launch("run", ROOT / "projects/breast_cancer/study.yaml", "--json"))
    result, (X, y) = json.loads(out), load_breast_cancer(return_X_y=True, as_frame=True)
    assert "could not" not in err and "Warning:" not in err
    assert 0.96 < result["estimate"]["value"] < 0.99
    assert [study["status"] for study in call_json("list")] == ["FINISHED"]
    assert "report.html" in [file.path for file in mlflow.MlflowClient().list_artifacts(result["run_id"])]

    X.to_csv("new.csv", index=False)
    call("predict", result["run_id"], "new.csv", "--output", "predicted.csv")
    predicted = list(pd.read_csv("predicted.csv")["prediction"])
    assert (predicted == y).mean() > 0.96
    assert list(mlsel.load(result["run_id"]).model.predict(X)) == predicted
    assert list(mlflow.pyfunc.load_model(result["model_uri"]).predict(X)) == predicted
