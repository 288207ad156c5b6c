import numpy as np
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import ShuffleSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor

from mlsel_plugin import Candidate, Holdout, KFoldCV, NestedCV
from mlsel_plugin.report.methods import methods
from tests.report.test_report import GROUPS, LABELS, POLYNOMIAL, RIVALS, X, Y
from tests.support import record_of

BAYES = {"bayes": GaussianNB()}
DECIDING = {"y": LABELS, "candidates": BAYES, "positive": "yes"}


@pytest.mark.parametrize(
    ("settings", "said", "unsaid"),
    [
        (
            {"protocol": NestedCV(3, 2, repeats=2), "rule": "one_se", "final": "average"},
            ["3 shuffled folds, repeated 2 times", "one standard error", "averaged", "log scale with Nadeau"],
            ["stratified", "refitted", "optimistic"],
        ),
        (
            {"y": LABELS, "candidates": BAYES, "metric": "accuracy", "groups": GROUPS},
            ["whole groups (stratified", "not tuned", "Wilson interval with a t quantile"],
            ["log scale"],
        ),
        (
            {"protocol": NestedCV(3, 2, gap=1), "time": np.arange(90), "metric": "r2"},
            ["3 forward-chaining folds", "gap of 1 time", "approximate", "a t interval with Nadeau"],
            ["shuffled"],
        ),
        (
            {"protocol": NestedCV(ShuffleSplit(2), 2, select="outer"), "candidates": RIVALS},
            ["the splitter ShuffleSplit(", "ranked by their mean test score", "optimistic", "paired t-tests"],
            ["Holm"],
        ),
        (
            {"protocol": Holdout(), "final": "best_fold", "sampler": "random", "trials": 3},
            ["18 rows (20%) at random as", "18 rows (25%)", "3 trials by random", "losses of the held-out"],
            ["Nadeau", "refitted", "once more"],
        ),
        ({"protocol": Holdout(), "groups": GROUPS}, ["1,000 resamples of the held-out groups"], ["Wilson"]),
        ({"protocol": Holdout(), "metric": "r2"}, ["resamples of the held-out rows"], ["groups"]),
        (
            {"y": LABELS, "candidates": BAYES, "metric": "accuracy", "protocol": KFoldCV(3, test=0.3)},
            ["(30%) at random (stratified", "remaining 63 rows", "Wilson interval over the held-out rows"],
            ["Nadeau"],
        ),
        (
            {"interval": "auto", "candidates": RIVALS},
            ["variance of the score over the held-out rows", "instability", "held-out rows' standard error"],
            ["Nadeau"],
        ),
        ({"interval": "auto", "protocol": Holdout(), "groups": GROUPS}, ["held-out groups"], ["instability"]),
        ({"protocol": KFoldCV("loo"), "groups": GROUPS}, ["leave-one-group-out", "optimistic"], ["test"]),
        (
            {"protocol": Holdout(), "time": np.arange(90) // 30},
            ["the latest 30 rows (33.3%) as a test", "30 rows (50%) for validation, and trained on 30"],
            ["20%", "25%", "outer"],
        ),
        (
            {"protocol": Holdout(window=30), "time": np.arange(90)},
            ["Of the 72 rows that remained, we held out the latest 18 rows (25%)", "and trained on 30"],
            ["Of the 30"],
        ),
        ({"candidates": {"line": LinearRegression()}}, ["not tuned"], ["search", "setting", "trial"]),
        (
            {"candidates": {"near": Candidate(KNeighborsRegressor(), {"n_neighbors": [3, 500]})}},
            ["Of all 8 trials, 4 failed and could not be chosen: 4 of near"],
            ["no estimate"],
        ),
        ({"protocol": NestedCV(3, "shared", 2)}, ["other outer folds of the same repeat"], ["splitter"]),
        (
            {"protocol": NestedCV(2, "shared"), "time": np.arange(90)},
            ["the earlier outer splits", "its latest 7 training rows"],
            ["other outer"],
        ),
        (
            {"protocol": NestedCV(2, 2, window=20, horizon=5), "time": np.arange(90)},
            ["at most the latest 20 times", "each fold was 5 times"],
            ["gap", "cost", "threshold", "calibrat", "budget"],
        ),
        (
            DECIDING | {"costs": {"fp": 1, "fn": 5}, "threshold": "tune", "calibrate": "sigmoid"},
            ['5 for a true "yes" called "no"', "by a sigmoid", "was tuned", "calibration slope", "cheapest"],
            ['"yes" called "yes"', "isotonic"],
        ),
        ({"candidates": None, "trials": 1}, ["linear (the first 1 of "], ["grid"]),
        (DECIDING | {"threshold": 0.2}, ['called "yes" at a probability of 0.2'], ["cost", "was tuned"]),
    ],
)  # fmt: skip
def test_the_methods_are_those_of_the_study(settings, said, unsaid):
    usual = {"y": Y, "candidates": POLYNOMIAL, "protocol": NestedCV(3, 2), "interval": "folds"}
    record = record_of(X, **usual | settings)
    paragraph = " ".join(methods(record))
    assert [phrase for phrase in said if phrase not in paragraph] == []
    assert [phrase for phrase in unsaid if phrase in paragraph] == []
    assert f"Optuna {record.setup.versions['optuna']}" in paragraph
