import doctest

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from mlsel_plugin import (
    Candidate,
    KFoldCV,
    MlselError,
    PolynomialRegressor,
    RBFRegressor,
    RidgePolynomialRegressor,
)
from mlsel_plugin.models import families
from tests.support import auto, conclusions_of, linear_data, record_of

AUTO_LOO = [
    24.231514, 19.248213, 19.334984, 19.424430, 19.033214,
    18.978644, 18.833045, 18.961151, 19.068630, 19.490932,
]  # fmt: skip


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "model", [PolynomialRegressor(), RidgePolynomialRegressor(), RBFRegressor()], ids=str
)
def test_each_family_is_a_proper_estimator(model):
    assert "passed" in {result["status"] for result in check_estimator(model)}


def test_the_docstring_example_runs():
    results = doctest.testmod(families)
    assert results.attempted and not results.failed


@pytest.mark.parametrize(("rule", "degree"), [("best", 7), ("one_se", 2)])
def test_auto_by_leave_one_out(rule, degree):
    candidates = {"p": Candidate("polynomial", {"degree": range(1, 11)})}
    record = record_of(*auto(), candidates=candidates, protocol=KFoldCV("loo"), rule=rule)
    assert list(record.trials["validation"]) == pytest.approx(AUTO_LOO, abs=1e-6)
    assert (record.conclusions.metric, record.conclusions.selected.params) == ("mse", {"degree": degree})


def test_autos_interval_at_degree_two():
    protocol = KFoldCV(KFold(10, shuffle=True, random_state=0))
    found = conclusions_of(
        *auto(), candidates={"p": PolynomialRegressor(2)}, protocol=protocol, metric="mse", interval="folds"
    ).estimate
    assert (found.value, found.low, found.high) == pytest.approx((19.185331, 14.768839, 24.922538), abs=1e-6)
    assert not found.optimistic


def test_wampler_one_has_no_residual():
    x = np.arange(21.0)[:, None]
    y = sum(x[:, 0] ** power for power in range(6))
    assert PolynomialRegressor(5).fit(x, y).predict(x) == pytest.approx(y, abs=1e-7)


@pytest.mark.parametrize(("features", "degree", "alpha"), [(1, 10, 1e-3), (3, 3, 2.0), (2, 4, 0.0)])
def test_ridge_polynomial_is_the_sklearn_pipeline(features, degree, alpha):
    X, y = linear_data(80, features)
    X = 1000 + 50 * X
    theirs = make_pipeline(
        StandardScaler(), PolynomialFeatures(degree, include_bias=False), Ridge(alpha, solver="svd")
    )
    ours = RidgePolynomialRegressor(degree, alpha).fit(X, y)
    assert ours.predict(X[:9] + 1) == pytest.approx(theirs.fit(X, y).predict(X[:9] + 1), abs=1e-7)


def test_degree_zero_is_the_mean():
    X, y = linear_data()
    assert PolynomialRegressor(0).fit(X, y).predict(X[:1]) == pytest.approx(y.mean())


def test_rbf_recovers_its_own_formula():
    X = StandardScaler().fit_transform(linear_data(50, 2)[0])
    centers, widths = np.array([[0.0, 1], [-1, 0]]), np.array([0.5, 2])
    y = 3 + np.exp(-((X[:, None] - centers) ** 2).sum(axis=2) / widths) @ [2, -4]
    model = RBFRegressor(centers=centers, widths=widths, alpha=0).fit(X, y)
    assert [model.intercept_, *model.coef_] == pytest.approx([3, 2, -4])


def test_in_the_free_form_optuna_proposes_every_centre_and_width():
    record = record_of(
        *linear_data(features=2), candidates={"r": Candidate("rbf_free")}, protocol=KFoldCV(2), trials=6
    )
    assert record.trials["param_n_centers"].nunique() > 1
    for theta in record.trials["params"]:
        assert (np.shape(theta["centers"]), len(theta["widths"])) == (
            (theta["n_centers"], 2),
            theta["n_centers"],
        )


def test_a_design_too_large_is_refused_with_its_size():
    X, y = linear_data(200, 30)
    with pytest.raises(ValueError, match="200 rows and 847,660,527 columns"):
        PolynomialRegressor(10).fit(X, y)
    with pytest.raises(MlselError, match=r"847,660,527 columns.*max_design_mb"):
        record_of(X, y, candidates={"p": Candidate("polynomial", {"degree": [1, 10]})})
    assert record_of(X, y, candidates={"p": Candidate("polynomial")}).conclusions.selected.params == {
        "degree": 1
    }
