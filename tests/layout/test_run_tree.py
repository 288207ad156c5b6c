import json
import os
import sqlite3
from collections import Counter
from pathlib import Path

import mlflow
import numpy as np
import optuna
import pandas as pd
import pytest
from mlflow import MlflowClient
from optuna.distributions import FloatDistribution
from sklearn.linear_model import Ridge
from sklearn.metrics import make_scorer, mean_absolute_error

import mlsel_plugin as mlsel
from mlsel_plugin import Candidate, Holdout, KFoldCV, MlselError, NestedCV
from tests.estimators import Moody
from tests.support import linear_data
from tests.trees import runs_of, tree_of

X, Y = linear_data()
RIDGE = {"ridge": Candidate(Ridge(), {"alpha": [1, 10]})}


def run(X=X, y=Y, **settings):
    quick = {
        "candidates": RIDGE,
        "protocol": NestedCV(2, 2),
        "n_jobs": 1,
        "report": False,
        "log_model": False,
    }
    return mlsel.run(X, y, **quick | settings)


def levels(tree):
    return dict(Counter(run["level"] for run in tree.values()))


@pytest.mark.parametrize("store", ["uri", "stock_server", "app_server"])
def test_every_fit_is_one_run_under_the_right_parent(store, request):
    uri = getattr(found := request.getfixturevalue(store), "url", found)
    candidates = RIDGE | {"polynomial": Candidate("polynomial", {"degree": [1]})}
    result = run(candidates=candidates, tracking_uri=uri, experiment="tree", metric="neg_mean_squared_error")
    client = MlflowClient(uri)
    tree = tree_of(client, result.run_id)
    assert levels(tree) == {"study": 1, "candidate": 2, "fold": 6, "trial": 9, "fit": 9 * 2 + 6}
    assert {run["status"] for run in tree.values()} == {"FINISHED"}
    for fit in result.fits.itertuples():
        fold = f"/{fit.candidate}/fold-{fit.fold}"
        parent = fold if fit.kind == "refit" else f"{fold}/trial-{fit.trial}"
        own = tree[f"{parent}/refit" if fit.kind == "refit" else f"{parent}/split-{fit.split}"]
        assert (own["parent"], own["metrics"]["train_mse"]) == (parent, fit.train)
        assert own["metrics"].get("val_mse", np.nan) == pytest.approx(fit.validation, nan_ok=True)
    assert tree["/ridge/fold-0/trial-1"] | {"metrics": None} == {
        "name": "trial 1", "level": "trial", "status": "FINISHED", "parent": "/ridge/fold-0",
        "params": {"alpha": "10"}, "metrics": None,
    }  # fmt: skip
    study, estimate = tree["/"], result.estimate
    assert [study["metrics"][f"test_mse{end}"] for end in ("", "_low", "_high")] == [
        estimate.value,
        estimate.low,
        estimate.high,
    ]
    assert all(name.startswith(("mlsel.", "selected.")) for name in study["params"])
    for each in runs_of(client, result.run_id):
        is_deep = each.data.tags["mlsel.level"] in ("trial", "fit")
        assert client.get_experiment(each.info.experiment_id).name == "tree" + " (trials)" * is_deep
        assert {"mlflow.user", "mlflow.source.name"} <= set(each.data.tags)
    assert client.get_run(result.run_id).inputs.dataset_inputs[0].dataset.digest

    loaded = mlsel.load(result.run_id, tracking_uri=uri)
    assert loaded.to_dict() == result.to_dict() == json.loads(json.dumps(result.to_dict(), allow_nan=False))
    for table in ("trials", "fits", "predictions", "splits"):
        pd.testing.assert_frame_equal(getattr(loaded, table), getattr(result, table))
    assert not list(Path(os.environ["MLSEL_HOME"]).iterdir())


@pytest.mark.parametrize(("detail", "deepest"), [("trial", {"trial": 6}), ("fold", {})])
def test_detail_limits_the_runs_but_not_the_tables(detail, deepest, client):
    result = run(detail=detail, experiment="one", trials_experiment="one")
    assert levels(tree_of(client, result.run_id)) == {"study": 1, "candidate": 1, "fold": 3} | deepest
    assert len({each.info.experiment_id for each in runs_of(client, result.run_id)}) == 1
    assert len(mlsel.load(result.run_id).fits) == 15


def test_a_validation_score_is_never_called_a_test_score(client):
    result = run(protocol=KFoldCV(3))
    names = {name for each in tree_of(client, result.run_id).values() for name in each["metrics"]}
    assert "val_rmse_low" in names and not any(name.startswith("test_") for name in names)
    assert repr(result).splitlines()[1].startswith("Validation RMSE") and "Test" not in repr(result)


def test_the_baseline_the_oracle_and_permutations_make_no_runs(client):
    result = run(oracle=True, permutations=3)
    assert set(tree_of(client, result.run_id)) == set(tree_of(client, run().run_id))
    assert [
        each.value for each in client.get_metric_history(result.run_id, "null_rmse")
    ] == result.permutation.scores
    assert client.get_run(result.run_id).data.metrics["permutation_p_value"] == 0.25


def test_failures_and_duplicates_are_marked(client):
    candidates = {"m": Candidate(Moody(), {"mood": ["raise", "fine"]}), "bad": Moody(mood="raise")}
    result = run(candidates=candidates, protocol=Holdout(), sampler="random", trials=8)
    runs = {each.data.tags["mlsel.key"]: each for each in runs_of(client, result.run_id)}
    assert [runs[key].info.status for key in ("/", "/m", "/bad", "/bad/fold-0")] == ["FINISHED"] * 2 + [
        "FAILED"
    ] * 2
    assert "in fit" in runs["/bad/fold-0/trial-0"].data.tags["mlsel.traceback"]
    assert sum("mlsel.duplicate_of" in each.data.tags for each in runs.values()) == 6
    assert sum(key.startswith("/m/") and "split" in key for key in runs) == 2
    assert "failed_fits" in runs["/"].data.tags["mlsel.warnings"]


def test_a_failed_study_leaves_no_run_running(client):
    with pytest.raises(MlselError, match="Every candidate failed"):
        run(candidates={"bad": Moody(mood="raise")})
    (study,) = client.search_runs(["0"], "tags.`mlsel.level` = 'study'")
    assert {each["status"] for each in tree_of(client, study.info.run_id).values()} == {"FAILED"}
    with pytest.raises(MlselError, match=r"is FAILED.*Every candidate failed"):
        mlsel.load(study.info.run_id)


def test_odd_names_and_values_are_cleaned_for_mlflow_and_whole_in_the_record(client):
    name, long = 'it\'s "a/b" <b>[x](y) 100% \x1b[31m' + "n" * 300, "v" * 7000
    metrics = {"p@5": make_scorer(mean_absolute_error), "p#5": "r2"}
    result = run(candidates={name: Candidate(Moody(), {"mood": [long, "=1+1"]})}, metrics=metrics, name=name)
    loaded, tree = mlsel.load(result.run_id), tree_of(client, result.run_id)
    assert (loaded.selected.candidate, loaded.selected.params) == (name, {"mood": long})
    assert set(loaded.estimates) == {"rmse", "p@5", "p#5"}
    assert len([key for key in tree["/"]["metrics"] if key.startswith("test_p_5")]) == 6
    assert max(len(each["name"]) for each in tree.values()) == 250
    description = client.get_run(result.run_id).data.tags["mlflow.note.content"]
    assert (
        "<b>" not in description and "[x](y)" not in description and "\x1b" not in description + repr(result)
    )
    assert ",'=1+1" in Path(client.download_artifacts(result.run_id, "trials.csv", ".")).read_text()


def test_the_callers_mlflow_state_is_as_it_was(client):
    mlflow.sklearn.autolog(log_models=False)
    try:
        with mlflow.start_run() as outer:
            before = dict(os.environ)
            result = run(log_model=True, candidates={"r": Candidate(Ridge(), preprocess="auto")})
            assert (mlflow.active_run(), dict(os.environ)) == (outer, before)
            assert client.get_run(outer.info.run_id).info.status == "RUNNING"
            assert client.get_run(outer.info.run_id).data.params == {}
            assert len(client.search_runs(["0", "1"])) == len(runs_of(client, result.run_id)) + 1
            Ridge().fit(X, Y)
            assert client.get_run(outer.info.run_id).data.params["alpha"] == "1.0"
    finally:
        mlflow.sklearn.autolog(disable=True)
    assert client.get_run(result.run_id).data.tags["mlflow.parentRunId"] == outer.info.run_id


def test_a_python_call_nests_under_the_run_of_mlflow_run(client, monkeypatch):
    outer = client.create_run(client.create_experiment("theirs")).info
    monkeypatch.setenv("MLFLOW_RUN_ID", outer.run_id)
    study = client.get_run(run().run_id)
    assert (study.data.tags["mlflow.parentRunId"], study.info.experiment_id) == (
        outer.run_id,
        outer.experiment_id,
    )
    assert client.get_run(outer.run_id).info.status == "RUNNING"


def test_a_deleted_experiment_is_refused_or_gone_round(client, capsys):
    for name in ("gone", "Default (trials)"):
        client.delete_experiment(client.create_experiment(name))
    with pytest.raises(MlselError, match='"gone" is deleted'):
        run(experiment="gone")
    assert {each.info.experiment_id for each in runs_of(client, run().run_id)} == {"0"}
    assert "cannot be created or written" in capsys.readouterr().err


def test_unknown_tables_mean_the_client_and_one_note(client, capsys):
    before = tree_of(client, run().run_id)
    with sqlite3.connect("mlflow.db") as database:
        database.execute("ALTER TABLE params ADD COLUMN novelty TEXT")
    assert tree_of(client, run().run_id) == before
    assert capsys.readouterr().err.count("not the ones that mlsel knows") == 1


def test_searches_come_back_as_optuna_studies_and_as_charts(client):
    result = run(
        candidates={"r": Candidate(Ridge(), {"alpha": FloatDistribution(0.01, 99, log=True)})}, trials=6
    )
    study, fold = mlsel.load(result.run_id).optuna_study("r", 1), result.candidates["r"].folds[1]
    assert (study.best_params, study.best_value, len(study.trials)) == (fold.params, fold.validation, 6)
    assert optuna.importance.get_param_importances(study) == {"alpha": 1}
    (logged,) = client.search_runs(["0"], "tags.`mlsel.key` = '/r/fold-1'")
    history = sorted(
        client.get_metric_history(logged.info.run_id, "best_val_rmse"), key=lambda each: each.step
    )
    assert [each.value for each in history] == list(
        np.minimum.accumulate([trial.value for trial in study.trials])
    )


def test_rows_keep_their_positions_when_some_are_dropped(uri):
    y = np.where(np.arange(60) % 7 == 0, np.nan, Y)
    result = mlsel.load(run(y=y, drop_missing_target=True).run_id)
    assert list(result.predictions["y"]) == list(y[result.predictions["row"]])
    assert sorted([*result.splits["train"][0], *result.splits["test"][0]]) == list(
        np.flatnonzero(~np.isnan(y))
    )
