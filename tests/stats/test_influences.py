"""Each row's influence, against the change in scikit-learn's own metric when the row's weight grows."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

from mlsel_plugin.stats.influences import Contributions, influences
from mlsel_plugin.stats.metrics.built_in import BUILT_IN
from mlsel_plugin.stats.metrics.held_out import HeldOut, HeldSplit
from mlsel_plugin.stats.metrics.responses import Responses, Truth

ROWS = 30
REGRESSION = {"mse": sk.mean_squared_error, "rmse": sk.root_mean_squared_error, "r2": sk.r2_score}
CLASSIFICATION = ("accuracy", "balanced_accuracy", "f1", "roc_auc", "log_loss")


def held_out(truth, known, scores=None):
    return HeldOut([HeldSplit(np.arange(ROWS), truth, Responses(known))], None, scores or {})


def by_differences(score, weights):
    """The slope of the score in each row's share of the weight."""
    nudges = np.eye(ROWS) * 1e-6 * weights.sum()
    return [(score(weights + nudge) - score(weights - nudge)) / 2e-6 for nudge in nudges]


@pytest.mark.parametrize("name", REGRESSION)
def test_regression(name):
    random = np.random.default_rng(0)
    y, noise, weights = random.normal(size=ROWS), random.normal(size=ROWS), random.uniform(1, 3, ROWS)
    found = influences(BUILT_IN[name], held_out(Truth(y, weights), {"prediction": y + noise}))
    due = by_differences(lambda w: REGRESSION[name](y, y + noise, sample_weight=w), weights)
    assert found == pytest.approx(due, abs=1e-6)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("name", CLASSIFICATION)
def test_classification(name, classes):
    random = np.random.default_rng(1)
    y, weights = np.arange(ROWS) % classes, random.uniform(1, 3, ROWS)
    proba = random.integers(1, 4, (ROWS, classes)) + np.eye(classes)[y]  # with many ties
    proba /= proba.sum(axis=1, keepdims=True)
    guess, is_binary = proba.argmax(axis=1), classes == 2
    score = {
        "accuracy": lambda w: sk.accuracy_score(y, guess, sample_weight=w),
        "balanced_accuracy": lambda w: sk.balanced_accuracy_score(y, guess, sample_weight=w),
        "f1": lambda w: sk.f1_score(y, guess, sample_weight=w, average="binary" if is_binary else "macro"),
        "roc_auc": lambda w: sk.roc_auc_score(
            y, proba[:, 1] if is_binary else proba, sample_weight=w, multi_class="ovr"
        ),
        "log_loss": lambda w: sk.log_loss(y, proba, sample_weight=w),
    }[name]
    truth = Truth(y, weights, np.arange(classes), 1 if is_binary else None)
    found = influences(BUILT_IN[name], held_out(truth, {"prediction": guess, "proba": proba}))
    assert found == pytest.approx(by_differences(score, weights), abs=1e-6)


def test_instability_is_the_share_of_the_variance_that_lies_between_models():
    random = np.random.default_rng(0)
    of_row, zeros = random.normal(0, 3, 5000), np.zeros(5000)
    by_model = [pd.Series(of_row + random.normal(size=5000))[np.arange(5000) % 5 != k] for k in range(5)]
    assert Contributions(zeros, zeros, by_model).between_models() == pytest.approx((0.1, 0), abs=0.01)
    assert Contributions(zeros, zeros, by_model[:1]).between_models() is None
    levels = np.arange(5) / 2
    shifted = Contributions(zeros, zeros, [own + level for own, level in zip(by_model, levels, strict=True)])
    assert shifted.between_models()[1] == pytest.approx(np.var(levels, ddof=1), rel=0.15)
