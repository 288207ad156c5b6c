"""A threshold under a constraint, and the calibration that every study with probabilities reports."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import (
    f1_score,
    fbeta_score,
    make_scorer,
    precision_recall_curve,
    precision_score,
    recall_score,
)
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import LinearSVC

import mlsel_plugin as mlsel
from mlsel_plugin import Candidate, Holdout, KFoldCV, MlselError, NestedCV
from mlsel_plugin.api.verify.choices import check_choices
from mlsel_plugin.api.verify.conclusions import check_conclusions
from mlsel_plugin.config.planning import study_of
from mlsel_plugin.features.gate import unmet_by_study
from mlsel_plugin.report.methods import methods
from mlsel_plugin.report.wording import as_text
from mlsel_plugin.stats.metrics.constraints import Constraint
from mlsel_plugin.stats.metrics.responses import Truth
from mlsel_plugin.stats.metrics.scorers import make_metric
from tests.commands import call, call_json
from tests.support import codes, conclusions_of, linear_data, record_of

X, VALUES = linear_data(300, noise=1.5)
Y, THREE = (VALUES > 1).astype(int), np.digitize(VALUES, [-1.5, 1.5])
WEIGHTS = np.random.default_rng(0).integers(1, 4, 300).astype(float)
FOLDS = KFold(3, shuffle=True, random_state=1)
SMALL = {"candidates": {"m": LogisticRegression()}, "protocol": NestedCV(FOLDS, FOLDS)}
PRECISE = SMALL | {"threshold": {"precision": 0.9}}


def problems(record):
    return [*check_choices(record), *check_conclusions(record, print)]


@pytest.mark.parametrize(("name", "bound"), [("precision", 0.9), ("recall", 0.8)])
def test_each_fold_takes_the_best_threshold_that_meets_it_on_its_inner_rows(name, bound):
    found = conclusions_of(X, Y, sample_weight=WEIGHTS, threshold={name: bound}, **SMALL)
    tested, all_called = [], np.zeros(len(Y), dtype=bool)
    for fold, (train, test) in zip(found.candidates["m"].folds, FOLDS.split(X), strict=True):
        model, weights = LogisticRegression(), {"sample_weight": WEIGHTS[train]}
        inner = cross_val_predict(model, X[train], Y[train], cv=FOLDS, method="predict_proba", params=weights)
        precision, recall, cuts = precision_recall_curve(Y[train], inner[:, 1], **weights)
        held, gained = (precision, recall) if name == "precision" else (recall, precision)
        chosen = np.searchsorted(cuts, fold.threshold)
        assert held[chosen] >= bound and gained[chosen] == pytest.approx(
            gained[:-1][held[:-1] >= bound].max()
        )
        called = model.fit(X[train], Y[train], **weights).predict_proba(X[test])[:, 1] >= fold.threshold
        all_called[test] = called
        tested.append(precision_score(Y[test], called, sample_weight=WEIGHTS[test]))
    assert found.estimates["precision"].value == pytest.approx(np.mean(tested))
    own, result = found.estimates[name], found.constraint
    score = precision_score if name == "precision" else recall_score
    assert result.value == pytest.approx(score(Y, all_called, sample_weight=WEIGHTS))
    assert (result.low, result.high) == (own.low, own.high)
    assert result.met == (result.value >= bound) and result.best_reached is None


@pytest.mark.parametrize("blend", [False, True])
def test_a_folds_test_rows_have_no_part_in_its_threshold(blend):
    _, test = next(FOLDS.split(X))
    changed = np.where(np.isin(np.arange(300), test), 1 - Y, Y)
    settings = PRECISE | {"candidates": {"a": LogisticRegression(), "b": GaussianNB()}, "blend": blend}
    records = [record_of(X, y, **settings) for y in (Y, changed)]
    before, after = ((each.conclusions.blend or each.conclusions.candidates["a"]).folds for each in records)
    assert before[0].threshold == after[0].threshold and before[1].threshold != after[1].threshold
    assert not problems(records[0]) and not problems(records[1])


def test_a_recall_that_is_gained_by_missing_the_constraint_wins_nothing():
    candidates = {
        "constant": DummyClassifier(),
        "m": Candidate(GaussianNB(), {"var_smoothing": [1e30, 1e-9]}),
    }
    record = record_of(X, Y, **PRECISE | {"candidates": candidates, "metric": "recall", "require": True})
    found, trials = record.conclusions, record.trials
    assert (trials["validation"][trials["shortfall"] > 0] > found.selected.validation).any()
    assert set(record.summary.assessment.winners) == {"m"} and found.selected.params == {
        "var_smoothing": 1e-9
    }
    assert found.baseline.estimate.value == 0 and "no_better_than_baseline" not in codes(found)
    assert not problems(record)


def test_a_handful_of_rows_meet_nothing_and_the_best_that_was_reached_is_named():
    y = np.tile([0, 1], 100)
    y[-6:] = 1
    truth, values = Truth(y, None, np.arange(2), 1), np.arange(200) / 200
    constraint, recall = Constraint("precision", 0.9), make_metric("recall")
    threshold, shortfall = constraint.best_threshold(recall, truth, values, True)
    assert (values >= threshold).sum() == 21 and shortfall == pytest.approx(0.9 - 14 / 21)
    few = Truth((np.arange(200) >= 194).astype(int), None, np.arange(2), 1)
    assert constraint.best_threshold(recall, few, values, True) == (pytest.approx(0.9675), 0)

    shuffled = np.random.default_rng(0).permutation(Y)
    record = record_of(X, shuffled, metric="recall", require=True, **PRECISE)
    assert "No threshold gives a precision" in unmet_by_study(record.conclusions)[-1]
    result = record.conclusions.constraint
    assert result.met is False and 0.3 < result.best_reached < 0.9
    assert "unmet_constraint" in codes(record.conclusions)
    assert f"The best is {result.best_reached:.4f}" in as_text(record.summary)


@pytest.mark.parametrize("metric", ["f1", make_scorer(fbeta_score, beta=1)])
def test_a_metric_of_labels_says_which_of_the_thresholds_that_meet_it_is_best(metric):
    truth, values = Truth(Y, None, np.arange(2), 1), X @ [1, 1.5, 2]
    threshold, _ = Constraint("recall", 0.95).best_threshold(make_metric(metric), truth, values, False)
    allowed = [cut for cut in np.sort(values[Y == 1])[:20] if np.mean(values[Y == 1] >= cut) >= 0.95]
    assert f1_score(Y, values >= threshold) == pytest.approx(max(f1_score(Y, values >= c) for c in allowed))


def test_scores_will_do_and_validation_rows_are_no_test():
    found = conclusions_of(X, Y, **PRECISE | {"candidates": {"m": LinearSVC()}, "protocol": KFoldCV(3)})
    assert found.metric == "average_precision" and found.estimate.optimistic and found.constraint.met is None


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"threshold": {"precision": 90}}, "share above 0 and up to 1"),
        ({"threshold": {"f1": 0.9}}, "least precision, recall or specificity"),
        ({"threshold": {"precision": 0.9, "recall": 0.5}}, "least precision, recall or specificity"),
        ({"metric": "precision"}, "cannot also choose"),
        ({"metric": "recall", "pruner": "median"}, "Remove the pruner"),
        ({"protocol": NestedCV(3, 2, select="outer")}, "without meeting it"),
        ({"metrics": {"precision": "accuracy"}}, "Give yours another name"),
        ({"y": THREE}, "It parts two classes"),
        ({"y": VALUES, "candidates": {"m": Ridge()}}, "for classification"),
    ],
)
def test_a_constraint_that_cannot_be_served_is_refused(settings, message):
    with pytest.raises(MlselError, match=message):
        study_of(**{"X": X, "y": Y} | PRECISE | settings)


@pytest.mark.slow
def test_a_constraint_comes_from_a_file_or_a_flag_and_follows_the_model(uri):
    table = pd.DataFrame(X, columns=list("abc"))
    table.assign(y=Y).to_csv("table.csv", index=False)
    Path("study.yaml").write_text(
        "data: {path: table.csv, target: y}\nprotocol: {outer: 2, inner: 2}\nn_jobs: 1\n"
        "threshold: {recall: 0.5}\ncandidates: {m: {model: sklearn.naive_bayes.GaussianNB}}\n"
    )
    found = call_json("run", "study.yaml", "--set", "threshold.recall=0.95")
    result = mlsel.load(found["run_id"])
    assert result.constraint.bound == 0.95 and result.constraint.met == found["constraint"]["met"]
    called = result.model.predict(table)
    assert (called == (result.model.predict_proba(table)[:, 1] >= result.selected.threshold)).all()
    call("verify", result.run_id, "--data", "table.csv")
    call("run", "study.yaml", "--set", "threshold={precision: 0.9}", "--dry-run")


def test_sound_probabilities_have_their_calibration_but_no_line():
    record = record_of(X, Y, **SMALL)
    slope = record.conclusions.calibration.slope
    assert slope.low < 1 < slope.high and "Calibration" not in as_text(record.summary)
    assert "calibration slope" in str(methods(record))
    overconfident = record_of(np.tile(X, 5), Y, **SMALL | {"candidates": {"m": GaussianNB()}})
    assert "set calibrate" in as_text(overconfident.summary)
    assert conclusions_of(X, Y, **SMALL | {"candidates": {"m": LinearSVC()}}).calibration is None


def test_several_classes_have_the_calibration_of_the_likeliest():
    record = record_of(X, THREE, **SMALL | {"protocol": Holdout(test=0.5)})
    proba = record.predictions.filter(like="proba_").to_numpy()
    is_right = proba.argmax(axis=1) == record.predictions["y"]
    logits = logit(proba.max(axis=1, keepdims=True).clip(max=1 - 1e-4))
    oracle = LogisticRegression(C=1e12, tol=1e-10).fit(logits, is_right)
    assert record.conclusions.calibration.slope.value == pytest.approx(oracle.coef_.item(), rel=1e-4)
