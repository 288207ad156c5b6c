"""A shortcut gives the plain path's scores, and really saves fits."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from optuna.distributions import IntDistribution
from sklearn import ensemble
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.random_projection import GaussianRandomProjection

from mlsel_plugin import Candidate, KFoldCV, NestedCV, PolynomialRegressor, RidgePolynomialRegressor
from mlsel_plugin.models.boosting import BoostingClassifier, BoostingRegressor
from mlsel_plugin.search.fitting.shortcuts import ENSEMBLES
from tests.support import linear_data, numbers_of, record_of

CANDIDATES = [
    Candidate("polynomial", {"degree": [0, 1, 3, 6, 12]}),
    Candidate("polynomial", {"degree": [1, 2]}, preprocess="auto"),
    Candidate("ridge_polynomial", {"degree": [1, 7], "alpha": [0, 1e-6, 10]}),
    Candidate("rbf", {"n_centers": [5], "alpha": [0, 1e-6, 10]}),
    Candidate(
        make_pipeline(GaussianRandomProjection(1), PolynomialRegressor()),
        {"polynomialregressor__degree": [1, 2]},
    ),
    Candidate(make_pipeline(StandardScaler(copy=False), Ridge(copy_X=False)), {"ridge__alpha": [1, 9]}),
]


def assert_exact(X, y, candidate, **more):
    quick, plain = (
        record_of(X, y, candidates={"m": candidate}, shortcuts=on, **more).fits for on in (True, False)
    )
    assert set(quick["status"]) == {"complete"}
    for column in ("train", "validation", "test"):
        assert list(quick[column]) == pytest.approx(list(plain[column]), rel=1e-9, abs=1e-9, nan_ok=True)


@pytest.mark.slow
@settings(max_examples=40)
@given(
    st.sampled_from(CANDIDATES),
    st.sampled_from([NestedCV(2, 2), KFoldCV("loo")]),
    st.integers(12, 30),
    st.integers(1, 2),
    st.sampled_from(["plain", "weighted", "far", "outlier", "few values"]),
    st.integers(0, 99),
)
def test_linear_shortcuts(candidate, protocol, rows, features, shape, seed):
    X, y = linear_data(rows, features, seed)
    X = {"far": 1e4 + X, "outlier": X * np.r_[30, np.ones(rows - 1)][:, None], "few values": X.round()}.get(
        shape, X
    )
    weights = np.linspace(0.1, 5, rows) if shape == "weighted" else None
    if weights is not None and isinstance(
        protocol, KFoldCV
    ):  # the estimate needs rows that the weights can weigh
        protocol = KFoldCV("loo", test=0.2)
    assert_exact(X, y, candidate, protocol=protocol, sample_weight=weights)


@pytest.mark.parametrize("kind", ENSEMBLES, ids=lambda kind: kind.__name__)
def test_the_first_members_of_an_ensemble(kind):
    X, y = linear_data(80)
    y = np.digitize(y, [-1, 1]) if "Classifier" in kind.__name__ else y
    variants = [
        {},
        {"subsample": 0.6},
        {"n_iter_no_change": 1, "tol": 0.1},
        {"early_stopping": True, "n_iter_no_change": 1},
    ]
    for params in variants:
        if set(params) <= set(kind().get_params()):
            assert_exact(
                X, y, Candidate(kind(**params), {ENSEMBLES[kind][0]: [2, 9, 5]}), protocol=KFoldCV(2)
            )


@pytest.mark.parametrize("edges", [None, [0], [-1, 1]])
@pytest.mark.parametrize("sizes", [[2, 9, 5], IntDistribution(1, 5)])
def test_the_first_rounds_of_the_quick_booster(edges, sizes):
    X, y = linear_data(60)
    model, y = (BoostingClassifier(), np.digitize(y, edges)) if edges else (BoostingRegressor(), y)
    metrics = ["accuracy", "roc_auc"] if edges else []
    settings = {"candidates": {"m": Candidate(model, {"max_iter": sizes})}, "metrics": metrics}
    quick, plain = (
        numbers_of(record_of(X, y, protocol=NestedCV(3, "shared"), shortcuts=on, **settings))
        for on in (True, False)
    )
    assert quick == plain


@pytest.mark.parametrize(
    ("candidate", "owner", "method"),
    [
        (
            Candidate(make_pipeline(StandardScaler(), Ridge()), {"ridge__alpha": [1, 2, 3]}),
            StandardScaler,
            "fit",
        ),
        (Candidate("ridge_polynomial", {"alpha": [1, 2, 3]}), RidgePolynomialRegressor, "decompose"),
        (Candidate("polynomial", {"degree": [1, 2, 3]}), PolynomialRegressor, "fit_basis"),
        (
            Candidate(ensemble.RandomForestRegressor(), {"n_estimators": [1, 2, 3]}),
            ensemble.RandomForestRegressor,
            "fit",
        ),
        (Candidate(BoostingRegressor(), {"max_iter": [2, 3, 1]}), BoostingRegressor, "fit"),
    ],
)
def test_shared_work_is_done_once_for_each_split(candidate, owner, method, monkeypatch):
    calls, real = [], getattr(owner, method)
    monkeypatch.setattr(owner, method, lambda *args, **more: calls.append(1) or real(*args, **more))
    counts = []
    for shortcuts in (True, False):
        calls.clear()
        record = record_of(
            *linear_data(), candidates={"m": candidate}, protocol=NestedCV(2, 4), shortcuts=shortcuts
        )
        counts.append(len(calls))
    assert counts == [3 * (4 + 1), len(record.fits)]
