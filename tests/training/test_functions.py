"""A training function is a candidate like an estimator."""

import json
import os
import pickle
import random
import subprocess
import sys
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier

import mlsel_plugin as mlsel
from mlsel_plugin import Candidate, MlselError, NestedCV, StudyFailed
from mlsel_plugin.config.planning import study_of
from tests.commands import call, call_json
from tests.support import evidence_of, linear_data, numbered_data, numbers_of, record_of
from tests.training.functions import descend, dot, ridge

X, Y = linear_data()
LABELS = np.where(Y > 1, "yes", "no")
THREE = np.array(["a", "b", "c"])[np.digitize(Y, [-1, 1])]
SMALL = NestedCV(2, 2)


def logistic(X, y, params):
    return LogisticRegression(**params).fit(X, y)


def assert_same(function, estimator, y, **settings):
    found, due = (
        record_of(X, y, candidates={"m": each}, **{"protocol": SMALL} | settings)
        for each in (function, estimator)
    )
    assert list(found.trials["validation"]) == pytest.approx(list(due.trials["validation"]))
    assert found.conclusions.estimate.value == pytest.approx(due.conclusions.estimate.value)
    assert found.conclusions.selected.params == due.conclusions.selected.params


@pytest.mark.parametrize(
    "settings",
    [
        {"sample_weight": 1 + np.arange(60) % 3, "groups": np.arange(60) // 3},
        {"time": np.arange(60), "final": "average"},
        {"protocol": NestedCV(3, "shared")},
    ],
    ids=["weights", "time", "shared"],
)
def test_it_gives_the_numbers_of_the_estimator_that_it_fits(settings):
    space = {"alpha": [0.1, 30]}
    assert_same(Candidate(ridge, space), Candidate(Ridge(), space), Y, **settings)


@pytest.mark.parametrize(
    ("y", "settings"),
    [(THREE, {}), (LABELS, {"threshold": "tune", "metric": "f1", "positive": "no"})],
    ids=["three", "threshold"],
)
def test_it_gives_the_numbers_of_the_classifier_that_it_fits(y, settings):
    space = {"C": [0.01, 1]}
    assert_same(Candidate(logistic, space), Candidate(LogisticRegression(), space), y, **settings)


@pytest.mark.parametrize("coded", ["yes", "no"])
def test_one_column_is_the_probability_of_the_class_that_the_function_coded_as_one(coded):
    function = Candidate(
        lambda X, y, params: logistic(X, y == coded, params),
        predict=lambda model, X: model.predict_proba(X)[:, 1],
    )
    assert_same(function, LogisticRegression(), LABELS)


@pytest.mark.parametrize("y", [LABELS, THREE], ids=["two", "three"])
def test_the_columns_follow_the_classes_in_whatever_order_the_function_coded_them(y):
    def train(X, y, params):
        return logistic(X, -np.unique(y, return_inverse=True)[1], params)

    assert_same(train, LogisticRegression(), y)


def test_it_is_blended_as_the_estimator_that_it_fits():
    found, due = (
        record_of(
            X,
            LABELS,
            candidates={"m": Candidate(each, features=[2]), "other": Candidate(logistic, features=[0, 1])},
            blend=True,
            importance=True,
            protocol=SMALL,
        ).conclusions
        for each in (logistic, LogisticRegression())
    )
    assert found.selected.weights == due.selected.weights and len(found.selected.weights) == 2
    assert found.estimate.value == pytest.approx(due.estimate.value)


def test_a_class_that_the_training_rows_lack_gets_no_other_class_s_column():
    y = np.where(np.arange(60) == 7, "0", THREE)
    assert_same(logistic, LogisticRegression(), y, metric="accuracy")


def test_labels_serve_for_accuracy_and_are_not_taken_for_probabilities():
    def train(X, y, params):
        return RidgeClassifier().fit(X, y)

    assert_same(train, RidgeClassifier(), Y > 0, metric="accuracy")
    with pytest.raises(StudyFailed, match="gives labels"):
        record_of(X, Y > 0, candidates={"m": train}, protocol=SMALL)


@pytest.mark.parametrize(
    ("candidate", "words"),
    [
        (Candidate(logistic, predict=lambda model, X: model.decision_function(X)), "no probabilities"),
        (Candidate(lambda X, y, params: 0.3), "returned a float"),
        (Candidate(lambda X, y, params, trial: trial.suggest_int("k", 1, 2)), "Suggest θ in the"),
    ],
    ids=["logits", "score", "suggest"],
)
def test_a_function_that_misbehaves_is_told_how(candidate, words):
    with pytest.raises(StudyFailed, match=words):
        record_of(X, LABELS, candidates={"m": candidate}, protocol=SMALL)


@pytest.mark.parametrize(
    ("candidate", "settings", "words"),
    [
        (Candidate(lambda trial: 0), {}, r"train\(X, y, params\)"),
        (Candidate(lambda X, y, params, epochs: 0), {}, "epochs"),
        (Candidate(lambda X, y, params, X_val: 0), {}, "both X_val and y_val"),
        (Candidate(ridge, early_stopping=True), {}, "both X_val and y_val"),
        (Candidate(logistic), {"sample_weight": np.arange(60) + 1}, "argument sample_weight"),
        (Candidate(ridge, predict=lambda X: 0), {}, r"predict\(model, X\)"),
        (Candidate(Ridge(), predict=dot), {}, "only for a training function"),
    ],
)
def test_what_could_not_be_called_is_refused_before_any_fit(candidate, settings, words):
    with pytest.raises(MlselError, match=words):
        study_of(X, Y, candidates={"m": candidate}, **settings)


@pytest.mark.parametrize("role", ["groups", "time"])
def test_stopping_rows_are_cut_from_its_own_training_rows(role):
    seen = []

    def train(X, y, params, X_val, y_val, sample_weight, sample_weight_val):
        fit, stop = X[:, 0].astype(int), X_val[:, 0].astype(int)
        assert list(y_val) == list(targets[stop]) and list(sample_weight_val) == list(stop + 1)
        seen.append((fit, stop))
        return Ridge().fit(X, y)

    features, targets = numbered_data(90)
    columns = {role: np.arange(90) // 3, "sample_weight": np.arange(90) + 1}
    study = study_of(features, targets, candidates={"m": train}, protocol=SMALL, n_jobs=1, **columns)
    evidence_of(study)
    due = {frozenset(split.train) for _, _, split in study.plan.folding} | {frozenset(range(90))}
    assert {frozenset([*fit, *stop]) for fit, stop in seen} == due
    for fit, stop in seen:
        assert not set(fit // 3) & set(stop // 3)
        assert role == "groups" or fit.max() < stop.min()


def test_a_function_may_spoil_what_it_is_given_and_draw_from_global_generators():
    def train(X, y, params):
        model = Ridge(params.pop("alpha")[0] + random.random() + np.random.rand()).fit(X, y)
        X[:], y[:] = 0, 0
        return model

    settings = {"candidates": {"m": Candidate(train, {"alpha": [[1], [9]]})}, "protocol": SMALL}
    first = record_of(X, Y, **settings)
    random.random()
    state = random.getstate()
    assert numbers_of(first) == numbers_of(record_of(X, Y, **settings))
    assert first.conclusions.estimate.value < 1 and random.getstate() == state


@pytest.mark.slow
def test_a_study_file_names_it_and_verify_fits_it_again(uri):
    pd.DataFrame(X).add_prefix("x").assign(y=Y).to_csv("table.csv", index=False)
    Path("study.yaml").write_text("""
data: {path: table.csv, target: y}
protocol: {outer: 2, inner: 2}
n_jobs: 1
report: false
log_model: false
pruner: median
trials: 8
candidates:
  descent:
    model: tests.training.functions.descend
    predict: tests.training.functions.dot
    fit_params: {epochs: 5}
    space: {rate: {low: 0.01, high: 1, log: true}}
  ridge:
    model: tests.training.functions:ridge
    params: {fit_intercept: false}
""")
    run_id = call_json("run", "study.yaml")["run_id"]
    result = mlsel.load(run_id)
    assert set(result.trials["status"]) == {"complete", "pruned"}
    assert result._record.setup.candidates["ridge"].model == "ridge(fit_intercept=False)"
    command = [sys.executable, "-m", "mlsel_plugin", "verify", run_id, "--data", "study.yaml"]
    subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])})
    call("verify", run_id)


@pytest.mark.slow
def test_its_model_loads_without_mlsel_optuna_or_the_function(uri):
    def boost(X, y, params, trial):
        booster = lightgbm.train({"objective": "binary", "verbose": -1}, lightgbm.Dataset(X, y == "no"), 5)
        booster.kept = trial  # as a callback among a model's parameters would keep it
        return booster

    results = [
        mlsel.run(X, y, candidates={"m": candidate}, protocol=SMALL, n_jobs=1, report=False)
        for y, candidate in [(LABELS, boost), (Y, Candidate(descend, {"rate": [0.5]}, dot))]
    ]
    script = """
import json, pickle, sys
sys.modules.update(mlsel_plugin=None, optuna=None, tests=None)
import mlflow
uris, rows = pickle.load(sys.stdin.buffer)
print(json.dumps([mlflow.pyfunc.load_model(uri).predict(rows).tolist() for uri in uris]))
"""
    asked = pickle.dumps(([result.model_uri for result in results], X))
    labels, numbers = json.loads(subprocess.check_output([sys.executable, "-c", script], input=asked))
    assert labels == list(results[0].model.predict(X)) and np.mean(labels == LABELS) > 0.7
    assert numbers == pytest.approx(X @ results[1].model.model_)


@pytest.mark.parametrize("y", [np.where(Y > 3, "yes", "no"), THREE], ids=["two", "three"])
def test_a_class_that_is_weighed_up_keeps_its_column(y):
    def train(X, y, params):
        codes = np.unique(y, return_inverse=True)[1]
        return logistic(X, codes, {"C": 0.001, "class_weight": {1: 50}})

    assert_same(train, LogisticRegression(C=0.001, class_weight={np.unique(y)[1]: 50}), y)


def test_the_columns_are_put_right_even_for_a_class_of_few_rows():
    rare = np.where(np.arange(60) % 12 == 0, "bad", "good")
    assert_same(lambda X, y, params: logistic(X, y == "bad", params), LogisticRegression(), rare)


def test_a_model_that_gives_only_labels_votes_in_a_blend():
    settings = {"blend": True, "protocol": SMALL, "n_jobs": 1}
    candidates = {
        "m": lambda X, y, params: RidgeClassifier().fit(X, y),
        "other": Candidate(logistic, features=[0]),
    }
    model = evidence_of(study_of(X, LABELS, candidates=candidates, metric="accuracy", **settings)).model
    assert len(model.members) == 2 and np.mean(model.predict(X) == LABELS) > 0.9


def test_predictions_of_another_shape_are_refused():
    function = Candidate(ridge, predict=lambda model, X: model.predict(X)[None, :])
    with pytest.raises(StudyFailed, match=r"the shape \(1, "):
        record_of(X, Y, candidates={"m": function}, protocol=SMALL)


def test_training_rows_of_one_time_still_give_stopping_rows():
    def train(X, y, params, X_val, y_val):
        assert len(X_val) and not set(y) & set(y_val)
        return Ridge().fit(X, y)

    record = record_of(X, Y, candidates={"m": train}, time=np.arange(60) // 12, protocol=SMALL)
    assert set(record.fits["status"]) == {"complete"}
