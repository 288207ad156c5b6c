"""The blend is learned inside each outer split, and what is tested is what is delivered."""

import json
import pickle
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import accuracy_score, f1_score, log_loss, mean_absolute_error, roc_auc_score
from sklearn.metrics import root_mean_squared_error as rmse
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVR, LinearSVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import mlsel_plugin as mlsel
from mlsel_plugin import Candidate, Holdout, KFoldCV, NestedCV
from mlsel_plugin.api.runner.core import run_study
from mlsel_plugin.api.verify.blends import check_blends
from mlsel_plugin.api.verify.conclusions import check_conclusions
from mlsel_plugin.config.planning import study_of
from mlsel_plugin.record.storage import Record
from mlsel_plugin.search.fitting.fitter import Fitter
from mlsel_plugin.search.plan import sample
from mlsel_plugin.stats.weights import greedy_weights
from tests.commands import call, call_json
from tests.estimators import Moody
from tests.runner.test_reuse import reusing, stored
from tests.support import numbers_of, record_of

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.normal(size=(150, 3)), columns=list("abc"))
Y = (2 * X["a"] + X["b"] + 3 * (X["c"] > 0) + RANDOM.normal(0, 0.5, len(X))).to_numpy()
LABELS = np.where(Y + RANDOM.normal(size=len(X)) > 2, "yes", "no")
THREE = np.array(["low", "mid", "top"])[np.digitize(Y + RANDOM.normal(size=len(X)), [0, 3])]
REGRESSORS = {
    "ridge": Candidate(Ridge(), {"alpha": [1, 30]}, complexity=["-alpha"]),
    "tree": Candidate(DecisionTreeRegressor(), {"max_depth": [3, 5]}, complexity=["max_depth"]),
}
CLASSIFIERS = {
    "logistic": Candidate(LogisticRegression(), drop=["c"]),
    "near": Candidate(KNeighborsClassifier(7), drop=["b"]),
}
NESTED = NestedCV(3, 3)


class Signs(ClassifierMixin, BaseEstimator):
    """Gives labels alone."""

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict(self, X):
        return self.classes_[(X["c"] > 0).to_numpy(dtype=int)]


def worst_error(model, X, y):
    return -np.abs(model.predict(X) - y).max()


def study(y, candidates, protocol=NESTED, **settings):
    return run_study(
        study_of(X, y, candidates=candidates, protocol=protocol, blend=True, n_jobs=1, **settings)
    )


def problems(record):
    return [*check_conclusions(record, print), *check_blends(record, print)]


def test_greedy_weights_come_close_to_the_best_ones():
    truth = RANDOM.normal(size=2000)
    models = {
        name: truth + RANDOM.normal(0, noise, 2000) for name, noise in {"a": 1, "b": 1.5, "c": 30}.items()
    }
    weights = greedy_weights(models, lambda mean: (rmse(truth, mean),))
    best = minimize(lambda w: rmse(truth, w * models["a"] + (1 - w) * models["b"]), 0.5)
    assert list(weights) == ["a", "b"]
    assert weights["a"] == pytest.approx(best.x[0], abs=0.01) and sum(weights.values()) == pytest.approx(1)


def test_each_fold_does_what_scikit_learn_would_by_hand():
    models = {"ridge": Ridge(), "near": KNeighborsRegressor()}
    folds = KFold(3, shuffle=True, random_state=1)
    found = study(Y, models, NestedCV(folds, folds)).record.conclusions
    scores = []
    for (train, test), fold in zip(folds.split(X), found.blend.folds, strict=False):
        inner = {
            name: cross_val_predict(each, X.iloc[train], Y[train], cv=folds) for name, each in models.items()
        }
        weights = greedy_weights(inner, lambda mean, y=Y[train]: (rmse(y, mean),))
        assert fold.weights == weights and len(weights) == 2
        fitted = {name: clone(each).fit(X.iloc[train], Y[train]) for name, each in models.items()}
        scores.append(
            rmse(Y[test], sum(w * fitted[name].predict(X.iloc[test]) for name, w in weights.items()))
        )
    assert found.estimate.value == pytest.approx(np.mean(scores))

    single = record_of(X, Y, candidates=models, protocol=NestedCV(folds, folds)).conclusions
    assert single.blend is None and single.selected.weights == {single.selected.candidate: 1}
    assert found.blend.single == single.estimate
    assert found.blend.comparison.difference == pytest.approx(found.estimate.value - single.estimate.value)


def by_labels(score, **arguments):
    return lambda model, X, y: score(y, model.predict(X), **arguments)


def by_log_loss(model, X, y):
    return log_loss(y, model.predict_proba(X))


def by_f1(model, X, y):
    return f1_score(y, model.predict(X), pos_label="yes")


def by_auc(model, X, y):
    return roc_auc_score(y, model.predict_proba(X)[:, 1])


OWN_COLUMNS = {
    "ridge": Candidate(Ridge(), features=["b", "a"]),
    "tree": Candidate(SVR(), features=["c", "a"]),
}
ODD_CLASSIFIERS = {"svc": LinearSVC(C=0.002), "signs": Signs(), "tree": DecisionTreeClassifier(max_depth=2)}
CASES = {
    "mae": (Y, REGRESSORS, {"metric": "mae"}, by_labels(mean_absolute_error)),
    "average": (Y, REGRESSORS, {"final": "average"}, by_labels(rmse)),
    "best fold": (Y, REGRESSORS, {"final": "best_fold", "rule": "one_se"}, by_labels(rmse)),
    "own columns": (Y, OWN_COLUMNS, {}, by_labels(rmse)),
    "scorer": (Y, REGRESSORS, {"metric": worst_error}, worst_error),
    "two targets": (np.column_stack([Y, X["c"] > 0]), REGRESSORS, {}, by_labels(rmse)),
    "three classes": (THREE, CLASSIFIERS, {}, by_log_loss),
    "first class": (LABELS, CLASSIFIERS, {"metric": "roc_auc", "positive": "no"}, by_auc),
    "sigmoid": (LABELS, CLASSIFIERS, {"calibrate": "sigmoid", "positive": "no"}, by_log_loss),
    "isotonic": (THREE, CLASSIFIERS, {"calibrate": "isotonic"}, by_log_loss),
    "threshold": (LABELS, CLASSIFIERS, {"metric": "f1", "threshold": "tune"}, by_f1),
    "no probabilities": (LABELS, ODD_CLASSIFIERS, {"metric": "accuracy"}, by_labels(accuracy_score)),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_the_delivered_blend_is_the_one_that_was_tested(case):
    y, candidates, settings, score = CASES[case]
    done = study(y, candidates, KFoldCV(3, test=0.3), **settings)
    found, test = done.record.conclusions, done.record.folding.outer[0].held
    model = pickle.loads(pickle.dumps(done.evidence.model))
    assert len(found.selected.weights) > 1 and list(model.members) == list(found.selected.weights)
    assert found.estimate.value == pytest.approx(score(model, X.iloc[test], y[test]))
    assert not problems(done.record)


@pytest.mark.parametrize("protocol", [KFoldCV(3), Holdout(test=0)], ids=["folds", "holdout"])
def test_without_test_rows_the_blend_is_called_optimistic_and_is_not_tested(protocol):
    record = study(Y, {"ridge": Ridge(), "svr": SVR()}, protocol).record
    found = record.conclusions
    assert found.estimate.optimistic and found.blend.comparison is None
    assert found.estimate.value == pytest.approx(found.selected.validation)
    assert not problems(record)


@pytest.mark.parametrize("inner", ["shared", 3])
@pytest.mark.parametrize(
    "roles", [{}, {"groups": np.arange(150) // 3, "sample_weight": 1 + np.arange(150) % 4}]
)
def test_the_targets_of_a_folds_test_rows_change_nothing_that_it_chose(inner, roles):
    settings = {"candidates": REGRESSORS, "blend": True, "protocol": NestedCV(4, inner), **roles}
    before = record_of(X, Y, **settings)
    changed = Y.copy()
    changed[before.folding.outer[1].held] *= -3
    after = record_of(X, changed, **settings)
    assert after.setup.digests["splits"] == before.setup.digests["splits"]
    weights = [[fold.weights for fold in each.conclusions.blend.folds] for each in (before, after)]
    assert weights[0][1] == weights[1][1] and weights[0] != weights[1]
    predicted = [
        each.predictions.query("winner and fold == 1")["prediction"].tolist() for each in (before, after)
    ]
    assert predicted[0] == predicted[1]


def test_rows_weigh_in_the_weights():
    """Each candidate is right on one half of the rows."""
    side = np.arange(len(X)) % 2
    table = X.assign(u=Y + 4 * side * X["a"] ** 2, v=Y + 4 * (1 - side) * X["b"] ** 2)
    candidates = {name: Candidate(Ridge(), features=[name]) for name in "uv"}
    for heaviest, weights in (("u", 1 + 99 * (1 - side)), ("v", 1 + 99 * side)):
        settings = {"candidates": candidates, "blend": True, "protocol": NESTED, "sample_weight": weights}
        assert record_of(table, Y, **settings).conclusions.selected.weights[heaviest] > 0.9


@pytest.mark.parametrize("settings", [{"protocol": NestedCV(3, "shared")}, {"time": np.arange(150)}])
def test_it_takes_no_extra_fit_and_leaves_out_a_useless_candidate(settings):
    candidates = {"good": Moody(diary="."), "useless": DummyRegressor(strategy="constant", constant=1e4)}
    made = []
    for blend in (False, True):
        done = run_study(study_of(X, Y, candidates=candidates, blend=blend, n_jobs=1, **settings))
        made.append(len(list(Path().glob("fit-*"))) - sum(made))
    assert made[0] == made[1] > 0
    assert list(done.evidence.model.members) == ["good"]


def test_a_big_table_gives_a_sample_of_its_rows(monkeypatch):
    monkeypatch.setattr(sample, "MOST_ROWS_TO_LEARN_FROM", 50)
    record = study(Y, REGRESSORS, groups=np.arange(150) // 25).record
    sizes = record.frame("inner_predictions").groupby(["candidate", "fold"]).size()
    assert len(sizes) == 3 * 4 and sizes.between(20, 50).all()
    assert not problems(record)


def test_importance_is_that_of_the_whole_blend():
    found = study(Y, OWN_COLUMNS, importance=True).record.conclusions
    assert all(each.value > 0.1 for each in found.importance)
    assert found.estimate == study(Y, OWN_COLUMNS).record.conclusions.estimate


@pytest.mark.slow
def test_workers_and_reuse_change_no_number():
    settings = {"candidates": REGRESSORS, "blend": True, "protocol": NestedCV(3, "shared"), "permutations": 1}
    record = record_of(X, Y, **settings)
    assert numbers_of(record_of(X, Y, n_jobs=2, **settings)) == numbers_of(record)
    for earlier in (record, record_of(X, Y, **settings | {"blend": False})):
        again = reusing(stored(earlier), X, Y, **settings).record
        assert again.summary.reuse.fits and numbers_of(again) == numbers_of(record)


def test_verify_finds_other_weights():
    record = study(Y, REGRESSORS).record
    first, *others = record.summary.assessment.blends
    wrong = first.model_copy(update={"weights": {"tree": 0.9, "ridge": 0.1}})
    assessment = record.summary.assessment.model_copy(update={"blends": [wrong, *others]})
    forged = Record(record.summary.model_copy(update={"assessment": assessment}), record.table)
    assert [each.message for each in check_blends(forged, print)] == [
        "The weights of fold 0 do not follow from its inner predictions.",
        "The predictions of the blend of fold 0 are not its members'.",
    ]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"protocol": NestedCV(select="outer")}, "Remove one of the two"),
        ({"candidates": {"blend": Ridge()}}, "Rename that candidate"),
    ],
)
def test_a_blend_that_cannot_be_made_is_refused(settings, message):
    with pytest.raises(mlsel.MlselError, match=message):
        study_of(X, Y, blend=True, **settings)


STUDY = """
data: {path: table.csv, target: y}
protocol: {outer: 3, inner: shared}
blend: true
metric: f1
threshold: tune
importance: true
n_jobs: 1
detail: fold
candidates:
  logistic: {model: sklearn.linear_model.LogisticRegression, space: {C: [0.1, 1]}, features: [b, a]}
  near: {model: sklearn.neighbors.KNeighborsClassifier, features: [c, a]}
"""


@pytest.mark.slow
def test_a_blend_outlives_a_stop_and_is_served_and_audited(client, monkeypatch):
    X.assign(unused=1.5, y=LABELS).to_csv("table.csv", index=False)
    Path("study.yaml").write_text(STUDY)
    unbroken = call_json("run", "study.yaml", "--set", "report=false", "--set", "log_model=false")
    fit = Fitter.run

    def stop_at_the_baseline(self, job):
        if job.kind == "baseline":
            raise KeyboardInterrupt
        return fit(self, job)

    with monkeypatch.context() as patch:
        patch.setattr(Fitter, "run", stop_at_the_baseline)
        run_id = call("run", "study.yaml", status=130).stderr.split()[-1]
    resumed = call_json("resume", run_id)
    assert [resumed[key] for key in ("estimate", "blend", "importance")] == [
        unbroken[key] for key in ("estimate", "blend", "importance")
    ]

    result = mlsel.load(run_id)
    weights = result.selected.weights
    columns = {"logistic": ["b", "a"], "near": ["c", "a"]}
    proba = sum(w * result.model.members[name].predict_proba(X[columns[name]]) for name, w in weights.items())
    assert len(weights) == 2 and result.model.predict_proba(X[["c", "b", "a"]]) == pytest.approx(proba)
    served = mlflow.pyfunc.load_model(result.model_uri).predict(X)
    assert list(served) == list(np.where(proba[:, 1] >= result.selected.threshold, "yes", "no"))
    assert client.get_run(run_id).data.metrics["weight_near"] == weights["near"]
    assert "a blend" in repr(result)
    assert json.loads(call("verify", run_id, "--data", "study.yaml", "--json").stdout)["problems"] == []


def test_private_rows_do_not_change_what_a_member_without_preprocessing_reads(uri):
    kinds = pd.Categorical(["a lone one", *np.where(X["c"] > 0, "high", "low")[1:]])
    table = X[["a", "b"]].assign(kind=kinds)
    codes = FunctionTransformer(lambda rows: rows[["kind"]].assign(kind=rows["kind"].cat.codes))
    candidates = {
        "numbers": Candidate(Ridge(), features=["a"], preprocess="auto"),
        "codes": Candidate(make_pipeline(codes, Ridge()), features=["kind"]),
    }
    settings = {"blend": True, "protocol": NestedCV(2, 2), "n_jobs": 1, "report": False, "log_model": False}
    open_, private = (
        mlsel.run(table, Y, candidates=candidates, log_rows=log_rows, detail="fold", **settings).model
        for log_rows in (True, False)
    )
    assert len(private.members) == 2 and private.predict(table) == pytest.approx(open_.predict(table))
