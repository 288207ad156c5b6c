"""The method "rows": its formulas against SciPy and DeLong's, and inputs that once misled."""

import numpy as np
import pytest
from scipy import stats
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import make_scorer, matthews_corrcoef
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from mlsel_plugin import Candidate, Holdout, KFoldCV, NestedCV
from mlsel_plugin.report import wording
from tests.support import codes, conclusions_of, linear_data, record_of

X, Y = linear_data(200, noise=1)
LABELS = (Y > 1).astype(int)
RIDGE, LOGISTIC = {"ridge": Ridge()}, {"logistic": LogisticRegression()}
SMALL = NestedCV(3, 2)


class Reader(RegressorMixin, BaseEstimator):
    """Learns nothing, and predicts one of its features."""

    def __init__(self, column=0):
        self.column = column

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict(self, X):
        return X[:, self.column]


class LabelReader(ClassifierMixin, Reader):
    pass


def sums_of(record, metric, model="procedure"):
    return record.summary.sums.metrics[metric].models[model]


def test_a_stable_learners_loss():
    guess = Y + np.random.default_rng(1).normal(size=200)
    record = record_of(guess[:, None], Y, candidates={"m": Reader()}, metric="mse", protocol=NestedCV(4, 2))
    losses, estimate = (Y - guess) ** 2, record.conclusions.estimate
    mean, se = losses.mean(), stats.sem(losses)
    spread = stats.t.ppf(0.975, 199) * np.sqrt(1.15) * se / mean
    tail = se * 35 * (stats.kurtosis(losses, fisher=False) - 7) / 200
    assert tail > 0
    assert (estimate.low, estimate.high) == pytest.approx(
        (mean / np.exp(spread), mean * (1 + spread / 2) ** 2 + tail)
    )
    assert estimate.method == "rows"


def test_on_one_split_accuracy_has_wilsons_interval_and_auc_has_delongs_variance():
    record = record_of(
        X, LABELS, candidates=LOGISTIC, protocol=Holdout(test=0.5), metrics=["accuracy", "roc_auc"]
    )
    accuracy, rows = record.conclusions.estimates["accuracy"], record.predictions
    due = stats.binomtest(round(accuracy.value * 100), 100).proportion_ci(method="wilson")
    assert (accuracy.low, accuracy.high) == pytest.approx((due.low, due.high), abs=0.003)  # t, not normal
    wins = rows["score"][rows["y"] == 1].to_numpy()[:, None] > rows["score"][rows["y"] == 0].to_numpy()
    delong = stats.sem(wins.mean(axis=0)) ** 2 + stats.sem(wins.mean(axis=1)) ** 2
    assert sums_of(record, "roc_auc").variance == pytest.approx(delong, rel=0.03)


def test_an_unstable_learner_gets_a_wider_interval():
    record = record_of(X, Y, candidates=RIDGE | {"tree": DecisionTreeRegressor()})
    ridge, tree = (sums_of(record, "rmse", f"candidate {name}").inflation for name in ("ridge", "tree"))
    assert 1.15 < ridge < 1.35 and tree > 2


def test_copies_in_a_group_and_repeats_add_no_information():
    def variance(rows=slice(None), **settings):
        settings = {"candidates": {"m": Reader()}, "metric": "mae", "protocol": NestedCV(4, 2)} | settings
        return sums_of(record_of(X[rows], Y[rows], **settings), "mae").variance

    copies, plain = np.repeat(np.arange(200), 3), variance()
    assert variance(copies, groups=copies) == pytest.approx(plain)
    assert variance(protocol=NestedCV(4, 2, repeats=3)) == pytest.approx(plain)
    assert variance(protocol=KFoldCV("loo")) == pytest.approx(plain * 2 / 1.15)  # no inner fit to measure by


def test_a_weight_counts_as_a_group_of_that_many_copies():
    weights, halves = np.arange(200) % 3 + 1, [(np.arange(100, 200), np.arange(100))]
    copies = np.repeat(np.arange(200), weights)
    copied_halves = [(np.flatnonzero(copies >= 100), np.flatnonzero(copies < 100))]
    weighted, copied = (
        sums_of(record_of(X[rows], Y[rows], candidates=RIDGE, protocol=NestedCV(split, 2), **how), "rmse")
        for rows, split, how in (
            (slice(None), halves, {"sample_weight": weights * 1.0}),
            (copies, copied_halves, {"groups": copies}),
        )
    )
    assert (weighted.variance, weighted.degrees) == pytest.approx((copied.variance, copied.degrees))


@pytest.mark.parametrize(
    ("settings", "methods"),
    [
        ({"metrics": [make_scorer(matthews_corrcoef), "f1"]}, ["rows", "folds", "rows"]),
        ({"groups": np.arange(200) % 19}, ["folds"]),
        ({"groups": np.arange(200) % 20}, ["rows"]),
        ({"time": np.arange(200)}, ["folds"]),
    ],
    ids=["scorer", "few groups", "enough groups", "time"],
)
def test_where_the_rows_cannot_be_used_the_folds_are_and_the_output_says_so(settings, methods):
    record = record_of(X, LABELS, candidates=LOGISTIC, protocol=SMALL, **settings)
    estimates = record.conclusions.estimates
    by_folds = conclusions_of(X, LABELS, candidates=LOGISTIC, protocol=SMALL, interval="folds", **settings)
    assert [each.method for each in estimates.values()] == methods
    assert ("on the 3 fold scores" in wording.as_text(record.summary)) == ("folds" in methods)
    for name, estimate in estimates.items():
        assert estimate.value == by_folds.estimates[name].value
        assert (estimate == by_folds.estimates[name]) == (estimate.method == "folds")


@pytest.mark.parametrize("protocol", [SMALL, Holdout()], ids=str)
def test_a_perfect_score_still_has_an_interval(protocol):
    names = ["accuracy", "f1", "roc_auc", "balanced_accuracy"]
    found = conclusions_of(
        X + 20 * LABELS[:, None], LABELS, candidates=LOGISTIC, protocol=protocol, metrics=names
    )
    for name in names:
        assert (
            0.8 < found.estimates[name].low < found.estimates[name].value == found.estimates[name].high == 1
        )


@pytest.mark.parametrize("groups", [None, np.arange(60) // 10], ids=["rows", "few groups"])
def test_three_rows_prove_nothing(groups):
    y = np.arange(60) % 2
    guesses = np.column_stack([y, np.where(np.arange(60) % 20 == 0, 1 - y, y)])
    candidates = {"a": LabelReader(0), "b": LabelReader(1)}
    settings = {"protocol": NestedCV(KFold(3), 2), "metric": "accuracy", "groups": groups}
    found = conclusions_of(guesses, y, candidates=candidates, **settings)
    (pair,) = found.comparisons
    assert pair.difference == pytest.approx(0.05) and pair.p_value > 0.05 and pair.low < 0
    assert found.contenders == ["a", "b"]


@pytest.mark.parametrize("metric", ["mse", "rmse", "r2", "mae"])
def test_one_wild_row_does_not_hide_that_a_candidate_is_worse_on_nearly_every_row(metric):
    noise = np.random.default_rng(1).normal(size=(200, 2)) * [1, 10]
    noise[7, 1] = 1e8
    candidates = {"sound": Reader(0), "wild": Reader(1)}
    found = conclusions_of(Y[:, None] + noise, Y, candidates=candidates, metric=metric, protocol=SMALL)
    (pair,) = found.comparisons
    assert found.contenders == ["sound"] and pair.p_value < 0.001 and pair.low * pair.high > 0


def test_the_statements_about_one_costly_row_agree():
    wine, sure = load_wine(return_X_y=True), make_pipeline(StandardScaler(), LogisticRegression(C=1e6))
    record = record_of(*wine, candidates={"m": sure}, protocol=SMALL)
    found, text = record.conclusions, wording.as_text(record.summary)
    assert "few_rows_dominate" in codes(found) and "too narrow" not in text
    assert found.estimate.high < 10 * found.estimate.value
    assert ("the model removes" in text) != ("no_better_than_baseline" in codes(found))


def test_only_the_best_trials_inner_predictions_are_kept():
    def kept(alphas):
        record = record_of(X, Y, candidates={"r": Candidate(Ridge(), {"alpha": alphas})}, protocol=SMALL)
        return record.table("inner_predictions")

    assert kept([1e4, 1e3, 1, 1e5]).equals(kept([1])) and len(kept([1])) == 2 * 200


def test_a_sure_and_perfect_classifier_may_still_err_on_new_rows():
    tree = {"tree": DecisionTreeClassifier()}
    found = conclusions_of(X + 20 * LABELS[:, None], LABELS, candidates=tree, protocol=SMALL, metric="brier")
    assert (found.estimate.value, found.estimate.high) == (0, pytest.approx(3 / 200, rel=0.01))


def test_the_targets_unit_does_not_matter():
    neighbours = {"knn": Candidate(KNeighborsRegressor(), {"n_neighbors": [1, 40]})}
    plain, tiny = (
        conclusions_of(X, Y * unit, candidates=RIDGE | neighbours, protocol=SMALL, metric="mse").comparisons[
            0
        ]
        for unit in (1, 2.0**-20)
    )
    assert tiny.p_value == pytest.approx(plain.p_value)
