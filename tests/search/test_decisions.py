"""Costs, thresholds and calibration are steps of the procedure. scikit-learn is the oracle."""

import json
import pickle
from itertools import permutations
from pathlib import Path
from urllib.parse import urlparse

import mlflow
import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import balanced_accuracy_score, f1_score, fbeta_score, make_scorer
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import LinearSVC

import mlsel_plugin as mlsel
from mlsel_plugin import Candidate, Holdout, KFoldCV, MlselError, NestedCV
from mlsel_plugin.api.runner.core import run_study
from mlsel_plugin.api.runner.observer import JournalObserver
from mlsel_plugin.config.planning import study_of
from mlsel_plugin.report.wording import as_text
from mlsel_plugin.search.engine import Observer
from mlsel_plugin.stats.metrics.responses import Truth
from mlsel_plugin.stats.metrics.scorers import make_metric
from mlsel_plugin.stats.metrics.thresholds import best_threshold, scores_at
from mlsel_plugin.tracking.journal import Journal
from tests.commands import call, call_json
from tests.runner.test_reuse import reusing, stored
from tests.support import codes, conclusions_of, linear_data, numbers_of, record_of

X, VALUES = linear_data(180, noise=2.5)
Y, THREE = np.where(VALUES > 2, "bad", "good"), np.digitize(VALUES, [-1.5, 1.5])
WEIGHTS = np.random.default_rng(0).integers(1, 4, 180).astype(float)
FOLDS = KFold(3, shuffle=True, random_state=1)
LOGISTIC = {"m": Candidate(LogisticRegression(), {"C": [0.01, 1]})}
COSTLY = {"costs": {"fp": 1, "fn": 5}, "positive": "bad", "protocol": NestedCV(FOLDS, FOLDS)}
TUNED = COSTLY | {"threshold": "tune", "candidates": LOGISTIC}


def cost(y, is_called_bad, weights=None):
    return np.average(np.where(y == "bad", 5 * ~is_called_bad, is_called_bad), weights=weights)


@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_each_fold_takes_the_best_threshold_of_its_inner_predictions_and_is_tested_with_it(weights):
    found, w = (
        conclusions_of(X, Y, sample_weight=weights, **TUNED),
        np.ones(180) if weights is None else weights,
    )
    for fold, (train, test) in zip(found.candidates["m"].folds, FOLDS.split(X), strict=True):
        model, params = LogisticRegression(**fold.params), {"sample_weight": w[train]}
        inner = cross_val_predict(model, X[train], Y[train], cv=FOLDS, method="predict_proba", params=params)[
            :, 0
        ]
        least = min(cost(Y[train], inner >= each, w[train]) for each in [*inner, 2])
        assert cost(Y[train], inner >= fold.threshold, w[train]) == pytest.approx(least)
        tested = model.fit(X[train], Y[train], **params).predict_proba(X[test])[:, 0]
        assert fold.test == pytest.approx(cost(Y[test], tested >= fold.threshold, w[test]))
    assert found.metric == "cost" and found.selected.threshold < 0.4


@pytest.mark.parametrize("method", ["sigmoid", "isotonic"])
@pytest.mark.parametrize(
    ("model", "y", "positive"),
    [(LinearSVC(), Y, "bad"), (GaussianNB(), Y, "good"), (LinearSVC(), THREE, None)],
)
def test_a_calibration_is_scikit_learns(method, model, y, positive):
    settings = {"calibrate": method, "positive": positive, "protocol": NestedCV(FOLDS, FOLDS), "n_jobs": 1}
    done = run_study(study_of(X, y, candidates={"m": model}, **settings))
    oracle = CalibratedClassifierCV(model, method=method, cv=FOLDS, ensemble=False)
    assert done.evidence.model.predict_proba(X) == pytest.approx(
        clone(oracle).fit(X, y).predict_proba(X), abs=2e-4
    )
    held = done.record.predictions.sort_values("row").filter(like="proba_").to_numpy()
    assert held == pytest.approx(cross_val_predict(oracle, X, y, cv=FOLDS, method="predict_proba"), abs=2e-4)
    assert done.record.conclusions.metric == "log_loss"


@pytest.mark.parametrize(
    ("metric", "function"),
    [
        ("f1", f1_score),
        ("balanced_accuracy", balanced_accuracy_score),
        (make_scorer(fbeta_score, beta=2), lambda *both, **weights: fbeta_score(*both, beta=2, **weights)),
    ],
)
def test_other_metrics_of_labels_are_scored_at_every_threshold(metric, function):
    y, values = (Y == "bad").astype(int), X.sum(axis=1).round(0)
    truth, metric, cuts = Truth(y, WEIGHTS, np.array([0, 1]), 1), make_metric(metric), np.unique(values)
    due = [function(y, (values >= cut).astype(int), sample_weight=WEIGHTS) for cut in cuts]
    assert scores_at(metric, truth, values, cuts) == pytest.approx(due)
    assert best_threshold(metric, truth, values, False) == cuts[np.argmax(due)] - 0.5


@pytest.mark.parametrize(
    "settings",
    [
        {"calibrate": "isotonic", "pruner": "median", "trials": 6, "sampler": "random"},
        {"protocol": NestedCV(FOLDS, "shared"), "calibrate": "sigmoid", "oracle": True},
        {"final": "average", "calibrate": "sigmoid"},
        {"candidates": {"m": Candidate(HistGradientBoostingClassifier(max_iter=3), early_stopping=0.2)}},
    ],
)
def test_test_rows_change_nothing_that_their_split_learned(settings):
    y, test = Y.copy(), next(FOLDS.split(X))[1]
    y[test[::2]] = "bad"
    before, after = (record_of(X, each, **TUNED | settings) for each in (Y, y))
    trials = [
        each.trials.query("fold == 0").drop(columns=["seconds", "oracle_test"]) for each in (before, after)
    ]
    pd.testing.assert_frame_equal(*trials)
    predictions = [each.predictions.query("fold == 0").drop(columns="y") for each in (before, after)]
    pd.testing.assert_frame_equal(*predictions)
    assert before.conclusions.selected.threshold != after.conclusions.selected.threshold


def test_a_shared_fit_gives_what_its_own_refit_gives_and_no_fit_is_added():
    class Counter(Observer):
        made = 0

        def jobs_ended(self, ended):
            self.made += sum(fit.seconds > 0 for job, fit in ended if job.kind != "baseline")

    settings = TUNED | {"protocol": NestedCV(FOLDS, "shared"), "metrics": ["f1", "roc_auc"], "n_jobs": 1}
    shared = run_study(study_of(X, Y, **settings), counter := Counter()).record
    assert counter.made == 2 * (6 + 3) + 1  # each of a pair of twins has half the time
    refitted = record_of(X, Y, importance=True, **settings)
    pd.testing.assert_frame_equal(shared.fits.drop(columns="seconds"), refitted.fits.drop(columns="seconds"))
    pd.testing.assert_frame_equal(shared.predictions, refitted.predictions)


def test_the_baseline_is_the_best_constant_decision():
    found = conclusions_of(X[:, :1] * 0, Y, candidates=LOGISTIC, **COSTLY)
    assert found.baseline.estimate.value == pytest.approx(np.mean(Y == "good"))
    assert found.estimate.value == pytest.approx(5 * np.mean(Y == "bad"))
    assert "no_better_than_baseline" in codes(found) and found.selected.threshold is None


def test_the_slope_the_intercept_and_the_curve_follow_from_the_held_out_probabilities():
    record = record_of(X, Y, **TUNED | {"threshold": 0.2, "metric": "log_loss"})
    found, held = record.conclusions, record.predictions
    logits, is_bad = logit(held[["proba_bad"]].to_numpy()), held["y"] == "bad"
    slope = LogisticRegression(C=1e12, tol=1e-10).fit(logits, is_bad).coef_[0, 0]
    assert found.calibration.slope.value == pytest.approx(slope, rel=1e-5)
    assert np.mean(1 / (1 + np.exp(-logits - found.calibration.intercept.value))) == pytest.approx(
        is_bad.mean()
    )
    assert found.calibration.slope.low < 1 < found.calibration.slope.high
    curve = dict(zip(found.threshold_curve.thresholds, found.threshold_curve.values, strict=True))
    assert curve[0.2] == pytest.approx(found.estimates["cost"].value)
    assert curve[0] == pytest.approx(np.mean(Y == "good"))


def test_the_unit_of_the_costs_only_scales_the_interval():
    def interval(unit):
        costs = {"bad": {"good": 5 * unit}, "good": {"bad": unit}}
        estimate = conclusions_of(X, Y, **TUNED | {"costs": costs}).estimate
        return [estimate.low / unit, estimate.value / unit, estimate.high / unit]

    assert interval(0.001) == pytest.approx(interval(1)) == interval(1000)


def test_costs_of_several_classes():
    costs = {a: {b: abs(a - b) * (1 + a) for b in range(3)} for a in range(3)}
    record = record_of(X, THREE.astype(float), candidates=LOGISTIC, costs=costs, protocol=Holdout())
    held = record.predictions
    assert record.conclusions.estimate.value == pytest.approx(
        np.mean(abs(held.y - held.prediction) * (1 + held.y))
    )


@pytest.mark.parametrize("calibrate", [None, "sigmoid"])
def test_of_several_classes_the_one_of_least_expected_cost_is_given(calibrate, uri):
    matrix = np.array([[0, 1, 1], [1, 0, 1], [20, 20, 0]])
    costs = {true: dict(enumerate(row)) for true, row in enumerate(matrix.tolist())}
    settings = {"candidates": LOGISTIC, "costs": costs, "calibrate": calibrate, "protocol": NestedCV(2, 2)}
    result = mlsel.run(X, THREE, threshold="tune", n_jobs=1, log_model=False, detail="fold", **settings)
    held = result.predictions
    assert list(held["prediction"]) == list((held.filter(like="proba_").to_numpy() @ matrix).argmin(axis=1))
    assert list(result.model.predict(X)) == list((result.model.predict_proba(X) @ matrix).argmin(axis=1))
    assert result.estimate.value < conclusions_of(X, THREE, **settings).estimate.value / 2
    assert "least expected cost" in repr(result) and call_json("verify", result.run_id)["ok"]


def test_the_unit_of_the_weights_changes_no_calibration():
    plain, small = (
        record_of(X, Y, sample_weight=weights, calibrate="sigmoid", candidates={"m": GaussianNB()}, **COSTLY)
        for weights in (WEIGHTS, WEIGHTS / WEIGHTS.sum())
    )
    assert small.predictions["proba_bad"].to_numpy() == pytest.approx(plain.predictions["proba_bad"])


def test_a_fit_that_lacks_a_class_is_calibrated_from_its_probabilities():
    groups = np.where(THREE == 2, 9, np.arange(180) % 5)
    settings = {"groups": groups, "calibrate": "sigmoid", "protocol": NestedCV(3, 2)}
    found = conclusions_of(X, THREE, candidates=LOGISTIC | {"svc": LinearSVC()}, **settings)
    assert "lack a class" in found.candidates["svc"].error
    assert found.estimate == conclusions_of(X, THREE, candidates=LOGISTIC, **settings).estimate


@pytest.mark.parametrize(
    "settings",
    [{"threshold": 0.2}, {"calibrate": "sigmoid"}, {"protocol": KFoldCV(3)}, {"protocol": Holdout()}],
)
def test_the_users_baseline_gets_the_same_steps_so_a_model_does_not_beat_itself(settings):
    model = LogisticRegression()
    found = conclusions_of(X, Y, **TUNED | {"candidates": {"m": model}, "baseline": model} | settings)
    assert found.baseline.estimate.value == pytest.approx(found.estimate.value)
    assert "no_better_than_baseline" in codes(found)


def test_a_column_of_probabilities_gets_the_threshold_and_one_of_labels_does_not():
    chances = LogisticRegression().fit(X, Y).predict_proba(X)[:, 0]
    for column, cut in ((chances, 0.2), (np.where(chances > 0.6, "bad", "good"), 0.6)):
        found = conclusions_of(X, Y, **TUNED | {"threshold": 0.2, "baseline": {"column": column}})
        assert found.baseline.estimate.value == pytest.approx(cost(Y, chances > cut))


def test_shuffled_targets_get_the_whole_procedure_with_its_threshold():
    shuffled = Y[np.random.default_rng([0, 0]).permutation(len(Y))]
    for metric in ("cost", "log_loss"):
        found = conclusions_of(X, Y, metric=metric, permutations=1, **TUNED)
        due = conclusions_of(X, shuffled, metric=metric, **TUNED)
        assert found.permutation.scores == [pytest.approx(due.estimate.value)]


def test_a_metric_on_which_all_thresholds_tie_keeps_the_usual_one_and_says_so():
    flat = make_scorer(lambda y, predicted: 1.0)
    found = conclusions_of(X, Y, **TUNED | {"metric": flat})
    assert found.selected.threshold == 0.5 and "tied_thresholds" in codes(found)
    assert "tied_thresholds" not in codes(conclusions_of(X, Y, **TUNED))


def test_no_interval_passes_the_highest_cost():
    found = conclusions_of(X, Y, subgroups={"few": np.arange(180) // 3}, **TUNED)
    assert max(each.high or 0 for each in found.subgroups["few"]) == 5


def test_a_threshold_on_scores_says_so_and_a_calibration_is_not_judged_on_its_own_rows():
    assert "from a raw score of" in as_text(
        record_of(X, Y, **TUNED | {"candidates": {"m": LinearSVC()}}).summary
    )
    assert (
        conclusions_of(X, Y, **TUNED | {"calibrate": "sigmoid", "protocol": KFoldCV(3)}).calibration is None
    )


def test_a_threshold_that_no_test_rows_check_is_optimistic():
    settings = TUNED | {"candidates": {"m": LinearSVC()}, "protocol": KFoldCV(3)}
    found = conclusions_of(X, Y, **settings)
    assert found.estimate.optimistic and found.estimate.value == pytest.approx(found.selected.validation)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"costs": {"fp": 1}}, 'costs: The key "fn" is missing'),
        ({"costs": {"fp": 1, "fn": -2}}, "costs: -2 is below 0"),
        ({"costs": {"bad": {"good": 1}}}, 'predict "bad" for a true "good"'),
        ({"costs": {"bad": {"god": 1}}}, 'no class "god". Did you mean "good"'),
        ({"costs": None, "metric": "cost"}, "Give the study costs"),
        ({"costs": None}, "nothing to tune it for"),
        ({"threshold": 17}, "probability from 0 to 1"),
        ({"threshold": 0.3, "candidates": {"m": LinearSVC()}}, "no probabilities to decide by"),
        ({"metrics": {"own": lambda model, X, y: 1}}, "needs the model itself"),
        ({"y": THREE, "positive": None, "costs": None}, "It parts two classes"),
        ({"y": VALUES, "positive": None, "candidates": {"m": Ridge()}}, "for classification"),
    ],
)
def test_what_cannot_work_is_refused(settings, message):
    with pytest.raises(MlselError, match=message):
        study_of(**{"X": X, "y": Y} | TUNED | settings)


def test_decided_fits_are_reused_only_under_the_same_decision():
    settings = TUNED | {"calibrate": "isotonic"}
    earlier = stored(record_of(X, Y, **settings))
    more = settings | {"candidates": {"m": Candidate(LogisticRegression(), {"C": [1, 0.1]})}}
    record = reusing(earlier, X, Y, **more).record
    assert record.summary.reuse.fits >= 12 and numbers_of(record) == numbers_of(record_of(X, Y, **more))
    for change in ({"calibrate": None}, {"costs": {"fp": 1, "fn": 2}}, {"protocol": NestedCV(FOLDS, 2)}):
        assert reusing(earlier, X, Y, **settings | change).record.summary.reuse.fits == 0


@pytest.mark.parametrize("step", [{"calibrate": "sigmoid"}, {"threshold": "tune"}])
def test_decided_fits_give_a_fresh_study_whatever_the_final_model(step):
    common = COSTLY | step | {"candidates": LOGISTIC, "metrics": ["log_loss"]}
    fresh = {final: record_of(X, Y, final=final, **common) for final in ("refit", "average", "best_fold")}
    for before, now in permutations(fresh, 2):
        record = reusing(stored(fresh[before]), X, Y, final=now, **common).record
        assert numbers_of(record) == numbers_of(fresh[now])
        assert bool(record.summary.reuse.fits) == ("threshold" in step or "average" not in (before, now))


@pytest.mark.slow
def test_a_resumed_study_delivers_a_model_that_decides_on_every_way_to_a_prediction(uri, monkeypatch):
    table = pd.DataFrame(X, columns=list("abc")).assign(status=Y)
    table.to_csv("table.csv", index=False)
    settings = TUNED | {"calibrate": "sigmoid", "pruner": "median", "n_jobs": 1}
    keep = JournalObserver.fits_decided

    def stop(observer, fits):
        keep(observer, fits)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(JournalObserver, "fits_decided", stop)
        mlsel.run(table, "status", **settings)
    result = mlsel.resume(next(Journal.all()).run_id, table, "status", candidates=LOGISTIC)
    assert numbers_of(result._record) == numbers_of(record_of(table, "status", **settings))
    assert 'a row is called "bad"' in repr(result) and "slope" in repr(result)

    due = np.where(result.model.predict_proba(table)[:, 0] >= result.selected.threshold, "bad", "good")
    assert (due != result.model.model.predict(table[list("abc")])).sum() > 10
    call("predict", result.run_id, "table.csv", "--output", "out.csv")
    for found in (
        result.model.predict(table),
        pickle.loads(pickle.dumps(result.model)).predict(table),
        mlflow.pyfunc.load_model(result.model_uri).predict(table),
        pd.read_csv("out.csv")["prediction"],
    ):
        assert list(found) == list(due)
    assert mlsel.evaluate([result.run_id], table, "status").estimates[0].value == pytest.approx(
        cost(Y, due == "bad")
    )
    assert call_json("verify", result.run_id, "--data", "table.csv")["ok"]
    assert (
        mlsel.resume(result.run_id, table, "status", costs=COSTLY["costs"], metric="cost").run_id
        == result.run_id
    )

    file = Path(urlparse(mlflow.get_run(result.run_id).info.artifact_uri).path, "mlsel/decisions.parquet")
    stored = pd.read_parquet(file)
    for edit, more in (({"threshold": 0.9}, []), ({"lines": [[9, 9]]}, ["--data", "table.csv"])):
        edited = [json.dumps(json.loads(each) | edit) for each in stored["decision"]]
        stored.assign(decision=edited).to_parquet(file)
        assert "another" in call("verify", result.run_id, *more, status=1).output
