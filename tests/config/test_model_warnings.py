"""Warnings, before any fit, about candidates that are fitted and categories that look like gaps."""

import pandas as pd
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from mlsel_plugin import Candidate
from mlsel_plugin.config.planning import study_of
from tests.support import linear_data

X, Y = linear_data()


def messages(code, X, candidate):
    return [
        each.message for each in study_of(X, Y, candidates={"m": candidate}).findings if each.code == code
    ]


@pytest.mark.parametrize(
    "candidate",
    [
        Ridge().fit(X, Y),
        Candidate(make_pipeline(StandardScaler(), Ridge()).fit(X, Y)),
        FrozenEstimator(Ridge().fit(X, Y)),
        make_pipeline(FrozenEstimator(StandardScaler().fit(X)), Ridge()),
        Candidate(make_pipeline(Ridge()), {"ridge": [FrozenEstimator(Ridge().fit(X, Y))]}),
    ],
)
def test_a_fitted_candidate_points_to_evaluate(candidate):
    (message,) = messages("fitted_candidate", X, candidate)
    assert '"m"' in message and "evaluate" in message


@pytest.mark.parametrize(
    "candidate", [Ridge(), Candidate("polynomial"), make_pipeline(StandardScaler(), Ridge())]
)
def test_an_unfitted_one_is_not_warned_of(candidate):
    assert not messages("fitted_candidate", X, candidate)


def test_only_a_column_with_two_meanings_of_na_is_named():
    table = pd.DataFrame(
        {"both": ["NA", None, "EU"] * 20, "word": ["NA", "AS", "EU"] * 20, "gap": ["a", None] * 30}
    )
    (message,) = messages("gap_or_category", table, Candidate(Ridge(), preprocess="auto"))
    assert '"both" holds "NA" and gaps' in message
