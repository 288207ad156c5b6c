import warnings

import pytest
from sklearn.linear_model import LogisticRegression

from mlsel_plugin import Candidate
from mlsel_plugin.config.planning import study_of
from tests.support import linear_data

X, Y = linear_data()
LABELS = Y > 0


def test_the_default_logistic_regression_searches_c_and_warns_of_no_deprecation():
    recipe = study_of(X, LABELS).plan.recipes["linear"]
    assert list(recipe.space.branches[0]) == ["C"]  # journals hold θ by this name
    with warnings.catch_warnings(action="error", category=FutureWarning):
        model = recipe.estimator({"C": 0.03}, seed=0, threads=1).fit(X, LABELS)
    with warnings.catch_warnings(action="ignore"):
        due = LogisticRegression(C=0.03, max_iter=1000, tol=3e-4).fit(X, LABELS)
    assert model.coef_ == pytest.approx(due.coef_, rel=1e-9)


def test_a_users_logistic_regression_gets_the_c_that_was_asked_for():
    candidates = {"own": Candidate(LogisticRegression(), {"C": [0.03, 1]})}
    recipe = study_of(X, LABELS, candidates=candidates).plan.recipes["own"]
    assert recipe.estimator({"C": 0.03}, seed=0, threads=1).C == 0.03
