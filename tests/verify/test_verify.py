import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import make_scorer, matthews_corrcoef
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler
from xgboost import XGBClassifier

import mlsel_plugin as mlsel
from tests.commands import call, call_json, write_study
from tests.trees import runs_of


@pytest.fixture
def study(client):
    write_study()
    return call_json("run", "study.yaml", "--set", "log_model=false")["run_id"]


@pytest.mark.parametrize(
    "keys",
    [
        ["protocol={kind: holdout}", "metrics=[r2]", "final=best_fold"],
        ["protocol={kind: kfold, repeats: 2}", "rule=one_se", "candidates.ridge.complexity=-alpha"],
        ["protocol.select=outer", "candidates.p={model: polynomial, space: {degree: [1]}}", "final=average"],
        [
            "sampler=random",
            "trials=9",
            "pruner=median",
            "detail=trial",
            "candidates.ridge.space.alpha=[-1, 1, 99]",
        ],
        ["data.time=a", "detail=fold", "oracle=true"],
    ],
    ids=lambda keys: keys[0],
)
def test_a_true_record_passes_and_its_fits_repeat(keys, uri):
    write_study()
    run_id = call_json("run", "study.yaml", *(part for key in keys for part in ("--set", key)))["run_id"]
    verdict = call_json("verify", run_id, "--data", "table.csv")
    assert (verdict["problems"], verdict["skipped"]) == ([], []) and verdict["fits_repeated"] >= 2


@pytest.mark.parametrize("classes", [2, 3])
def test_a_study_from_python_with_objects_weights_and_groups(classes, uri):
    write_study()
    table = pd.read_csv("table.csv").assign(g=np.arange(60) // 2, w=np.linspace(1, 2, 60))
    table["y"] = pd.qcut(table["y"], classes, labels=list("uvw")[:classes]).astype(str)
    table.to_csv("table.csv", index=False)
    table = pd.read_csv("table.csv", engine="pyarrow")
    steps = Pipeline([("scale", None), ("model", LogisticRegression())])
    candidates = {
        "l": mlsel.Candidate(steps, {"scale": [MinMaxScaler()]}),
        "x": XGBClassifier(n_estimators=3),
    }
    metrics = {"auc": "roc_auc", "mcc": make_scorer(matthews_corrcoef)}
    result = mlsel.run(
        table,
        "y",
        groups="g",
        sample_weight="w",
        candidates=candidates,
        protocol=mlsel.NestedCV(2, 2),
        metrics=metrics,
        positive="u" if classes == 2 else None,
        n_jobs=1,
        report=False,
    )
    verdict = call_json("verify", result.run_id, "--data", "table.csv", "--fits", "99")
    assert (verdict["problems"], verdict["fits_repeated"], len(verdict["skipped"])) == ([], 16, 1)


@pytest.mark.parametrize("key", ["/", "/ridge", "/ridge/fold-1", "/ridge/fold-0/trial-1/split-1"])
def test_a_changed_metric_is_found_and_named(key, study, client):
    (run,) = [each for each in runs_of(client, study) if each.data.tags["mlsel.key"] == key]
    client.log_metric(run.info.run_id, "val_rmse" if "split" in key else "test_rmse", 0.123)
    said = call("verify", study, status=1).stdout
    assert f"Run {run.info.run_id} at {key}: Its metric" in said and "1 problem." in said


def test_a_removed_run_is_found_and_named(study, client):
    run = next(each for each in runs_of(client, study) if each.data.tags["mlsel.level"] == "fit")
    client.delete_run(run.info.run_id)
    assert [problem["run_id"] for problem in call_json("verify", study, status=1)["problems"]] == [
        run.info.run_id
    ]


def leak(splits):
    splits.at[1, "train"] = np.append(splits.at[2, "held"], splits.at[0, "held"][0])
    return splits


@pytest.mark.parametrize(
    ("table", "change", "message"),
    [
        ("predictions", lambda t: t.assign(prediction=t["y"]), "The predictions give rmse 0.0"),
        ("predictions", lambda t: t[1:], "not those of the held-out rows"),
        ("fits", lambda t: t[1:], "does not have its 2 fits"),
        ("trials", lambda t: t[:-1], "does not have its 2 trials"),
        ("trials", lambda t: t.assign(chosen=~t["chosen"]), "not the one refitted"),
        ("splits", leak, "uses a test row"),
    ],
    ids=range(6),
)
def test_a_changed_table_is_found(table, change, message, study, client):
    file = Path(client.get_run(study).info.artifact_uri, "mlsel", f"{table}.parquet")
    change(pd.read_parquet(file)).to_parquet(file)
    assert message in call("verify", study, status=1).stdout


def test_a_narrowed_interval_is_found_though_the_run_agrees(study, client):
    file = Path(client.get_run(study).info.artifact_uri, "mlsel", "study.json")
    summary = json.loads(file.read_text())
    found = summary["conclusions"]
    found["estimate"]["high"] = found["estimates"]["rmse"]["high"] = found["estimate"]["value"]
    file.write_text(json.dumps(summary))
    client.log_metric(study, "test_rmse_high", found["estimate"]["value"])
    assert "does not follow" in call("verify", study, status=1).stdout


def test_each_edited_conclusion_is_named(client):
    write_study()
    rival = "candidates.dull={model: sklearn.linear_model.Ridge, space: {alpha: [30, 60, 90]}}"
    study = call_json("run", "study.yaml", "--set", "log_model=false", "--set", rival)["run_id"]
    file = Path(client.get_run(study).info.artifact_uri, "mlsel", "study.json")
    true = file.read_text()
    edits = {
        "conclusions.comparisons.0.p_value": 0.04,
        "conclusions.stability.params": 0.9,
        "conclusions.contenders": ["dull"],
        "conclusions.baseline.comparison.high": -9.0,
        "conclusions.candidates.dull.wins": 2,
        "conclusions.warnings": [{"code": "few_rows", "message": "Made up."}],
        "sums.metrics.rmse.models.baseline.variance": 0.001,
        "assessment.scores.rmse.1": 0.1,
    }
    for path, value in edits.items():
        summary = place = json.loads(true)
        *steps, last = (int(step) if step.isdigit() else step for step in path.split("."))
        for step in steps:
            place = place[step]
        place[last] = value
        file.write_text(json.dumps(summary))
        assert f"In study.json, {path}" in call("verify", study, status=1).stdout
    file.write_text(true[:100])
    assert "study.json is damaged" in call("verify", study, status=2).stderr


def test_other_data_is_found(study):
    table = pd.read_csv("table.csv", dtype=str)
    table.loc[59, "b"] = "0.5"
    table.to_csv("table.csv", index=False)
    assert (
        "the digest of the features differs" in call("verify", study, "--data", "study.yaml", status=1).stdout
    )
