"""The method "folds": each formula against SciPy."""

from functools import partial

import numpy as np
import pytest
from scipy import stats
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LogisticRegression, Ridge

from mlsel_plugin import Holdout, NestedCV
from mlsel_plugin.stats.comparisons import holm
from tests import support

X, Y = support.linear_data(200, noise=1)
LABELS = (Y > 1).astype(int)
RIDGE, LOGISTIC = {"ridge": Ridge()}, {"logistic": LogisticRegression()}
record_of = partial(support.record_of, interval="folds")
conclusions_of = partial(support.conclusions_of, interval="folds")


def half_width(scores):
    return stats.t.ppf(0.975, 4) * np.std(scores, ddof=1) * np.sqrt(1 / 5 + 1 / 4)


def wilson(p, n, q):
    return sorted(np.roots([1 + q**2 / n, -2 * p - q**2 / n, p**2]).real)


def ends(estimate):
    return [estimate.low, estimate.high]


def test_intervals_over_folds():
    record = record_of(X, Y, candidates=RIDGE, metrics=["r2", "explained_variance"])
    found, scores = record.conclusions.estimates, record.summary.assessment.scores
    mean = np.mean(scores["rmse"])
    assert ends(found["rmse"]) == pytest.approx(
        mean * np.exp(np.array([-1, 1]) * half_width(scores["rmse"]) / mean)
    )
    for name in ("r2", "explained_variance"):
        assert ends(found[name]) == pytest.approx(
            np.mean(scores[name]) + np.array([-1, 1]) * half_width(scores[name])
        )


def test_stratified_folds_do_not_hide_the_luck_of_a_rare_class():
    """Ignoring the features, every fold has the same loss, but another sample would have other shares."""
    rare, share = (np.arange(200) < 10).astype(int), 0.05
    found = conclusions_of(X, rare, candidates={"prior": DummyClassifier()}).estimate
    losses = -np.log(np.where(rare, share, 1 - share))
    half = stats.t.ppf(0.975, 4) * stats.sem(losses, ddof=0)
    assert ends(found) == pytest.approx(losses.mean() * np.exp(np.array([-half, half]) / losses.mean()))


def test_wilson_intervals_over_folds():
    record = record_of(X, LABELS, candidates=LOGISTIC, metrics=["accuracy", "roc_auc"])
    q = stats.t.ppf(0.975, 4)
    for name, most in (("accuracy", 200), ("roc_auc", np.bincount(LABELS).min())):
        scores = record.summary.assessment.scores[name]
        mean, se = np.mean(scores), half_width(scores) / q
        due = wilson(mean, min(most, mean * (1 - mean) / se**2), q)
        assert ends(record.conclusions.estimates[name]) == pytest.approx(due)


@pytest.mark.parametrize("protocol", [NestedCV(), Holdout()], ids=str)
def test_a_perfect_score_still_has_an_interval(protocol):
    found = conclusions_of(
        X + 20 * LABELS[:, None], LABELS, candidates=LOGISTIC, protocol=protocol, metrics=["accuracy", "f1"]
    )
    for name in ("accuracy", "f1"):
        assert found.estimates[name].low < found.estimates[name].value == found.estimates[name].high == 1


def test_intervals_on_one_split():
    found = conclusions_of(X, LABELS, candidates=LOGISTIC, protocol=Holdout(), metric="accuracy").estimate
    assert ends(found) == pytest.approx(
        stats.binomtest(round(found.value * 40), 40).proportion_ci(method="wilson")
    )

    record = record_of(X, Y, candidates=RIDGE, protocol=Holdout(), metric="mse", metrics=["rmse", "r2"])
    found, (y, guess) = record.conclusions.estimates, record.predictions[["y", "prediction"]].to_numpy().T
    losses = (y - guess) ** 2
    due = losses.mean() * np.exp(
        np.array([-1, 1]) * stats.t.ppf(0.975, 39) * stats.sem(losses) / losses.mean()
    )
    assert ends(found["mse"]) == pytest.approx(due)
    assert ends(found["rmse"]) == pytest.approx(np.sqrt(due))
    resampled = stats.bootstrap(
        (y, losses),
        lambda y, losses: 1 - losses.mean() / y.var(),
        paired=True,
        method="percentile",
        rng=0,
        n_resamples=2000,
    )
    assert ends(found["r2"]) == pytest.approx(resampled.confidence_interval, abs=0.02)


def test_one_split_resamples_whole_groups():
    copies = np.repeat(np.arange(200), 10)
    alone, grouped = (
        conclusions_of(X[rows], Y[rows], candidates=RIDGE, protocol=Holdout(), groups=rows).estimate
        for rows in (np.arange(200), copies)
    )
    assert ends(grouped) == pytest.approx(ends(alone), rel=0.02)


def test_holms_correction_keeps_the_order_of_the_p_values_and_stops_at_1():
    assert holm([0.011, 0.7, 0.01, 0.6]) == pytest.approx([0.04, 1, 0.04, 1])


def test_paired_comparisons():
    candidates = RIDGE | {"twin": Ridge(1.5), "mean": DummyRegressor()}
    found = conclusions_of(X, Y, candidates=candidates, margin=0.05)
    tests = {name: np.array([fold.test for fold in own.folds]) for name, own in found.candidates.items()}
    for pair in found.comparisons:
        differences = tests[pair.a] - tests[pair.b]
        posterior = stats.t(4, differences.mean(), half_width(differences) / stats.t.ppf(0.975, 4))
        assert ends(pair) == pytest.approx(posterior.interval(0.95))
        assert pair.p_value == pytest.approx(2 * min(posterior.cdf(0), posterior.sf(0)))
        assert (pair.p_better, pair.p_worse) == pytest.approx((posterior.cdf(-0.05), posterior.sf(0.05)))
    p_values, corrected = np.transpose(sorted((pair.p_value, pair.p_holm) for pair in found.comparisons))
    assert corrected == pytest.approx(np.maximum.accumulate(p_values * [3, 2, 1]))
    assert [pair.winner for pair in found.comparisons] == [None, "ridge", "twin"]
