import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.utils.estimator_checks import check_estimator
from threadpoolctl import threadpool_limits

from mlsel_plugin.models.boosting import BoostingClassifier, BoostingRegressor
from tests.support import linear_data


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [BoostingClassifier, BoostingRegressor])
def test_it_is_a_scikit_learn_estimator(kind):
    differs = {"check_sample_weight_equivalence_on_dense_data": "leaves count rows, not weights"}
    with threadpool_limits(1):
        check_estimator(kind(max_iter=4, learning_rate=0.8), expected_failed_checks=differs)


def test_it_learns_a_trend_better_than_one_booster_with_as_many_trees():
    X, y = linear_data(700, 8)
    pair, one = (
        root_mean_squared_error(y[300:], model.fit(X[:300], y[:300]).predict(X[300:]))
        for model in (BoostingRegressor(60, random_state=0), HistGradientBoostingRegressor(max_iter=120))
    )
    assert pair < one


@pytest.mark.parametrize("names", [["no", "yes"], ["c", "a", "b"]])
def test_each_probability_belongs_to_its_class(names):
    X, y = linear_data(200, noise=0)
    labels = np.array(names)[np.digitize(y, [-1, 1][: len(names) - 1])]
    model = BoostingClassifier(20, 0.5, random_state=0).fit(X, labels)
    assert log_loss(labels, model.predict_proba(X), labels=model.classes_) < 0.1
    assert list(model.predict(X)) == list(labels)


def test_weights_count_but_their_unit_does_not():
    X, y = linear_data(100)
    weights = np.linspace(0, 3, 100)
    small, large, none = (
        BoostingRegressor(10, random_state=0).fit(X, y, each).predict(X)
        for each in (weights / 1024, weights * 1024, None)
    )
    assert small == pytest.approx(large, rel=1e-9)
    assert small != pytest.approx(none, rel=1e-2)
