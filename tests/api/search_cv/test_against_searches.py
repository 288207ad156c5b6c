"""NestedSearchCV against GridSearchCV, RandomizedSearchCV and cross_val_score."""

import numpy as np
import pytest
import sklearn
from scipy import stats
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.datasets import load_iris
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import BaggingRegressor
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LinearRegression, PoissonRegressor, Ridge
from sklearn.metrics import make_scorer, max_error, mean_absolute_error
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    RandomizedSearchCV,
    ShuffleSplit,
    TimeSeriesSplit,
    cross_val_score,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from mlsel_plugin import MlselError
from tests.api.search_cv.untracked import Untracked
from tests.support import linear_data

X, Y = linear_data(48, noise=2)
IRIS = load_iris(return_X_y=True)
WEIGHTS, GROUPS = np.linspace(0.2, 3, 48), np.arange(48) % 8
ALPHAS = {"alpha": [0.1, 5.0, 50.0]}
SEVERAL = {"fit": "r2", "worst": make_scorer(max_error, greater_is_better=False)}
STEPS = [{"last": [GaussianNB()]}, {"last": [SVC()], "last__C": [0.01, 1], "scale": ["passthrough", None]}]
CS = {"C": [0.3, 10]}
RECALLS = {"first": "recall", "recall": "precision", "neg_recall": "accuracy", "neg_": "f1"}
F1S = {"f1": "f1_macro", "main": "f1"}


class ListsWhatIsSet(RegressorMixin, BaseEstimator):
    """As in CatBoost, `get_params` leaves out the parameters that were not given."""

    def __init__(self, alpha=None):
        self.alpha = alpha

    def get_params(self, deep=True):
        return {} if self.alpha is None else {"alpha": self.alpha}

    def set_params(self, **params):
        vars(self).update(params)
        return self

    def fit(self, X, y):
        self.line_ = Ridge(self.alpha).fit(X, y)
        return self

    def predict(self, X):
        return self.line_.predict(X)


CASES = {
    "defaults": (Ridge(), ALPHAS, (X, Y), {"cv": None}, {}),
    "overlap": (Ridge(), [{"alpha": [1, 2]}, {"alpha": [2, 0.1]}], (X, Y), {}, {}),
    "stratified": (SVC(), {"kernel": ["rbf", "linear"], "C": np.array([0.01, 1, 1])}, IRIS, {}, {}),
    "own score": (PoissonRegressor(), {"alpha": [0.1, 5.0]}, (X, abs(Y)), {}, {}),
    "negative": (Ridge(), ALPHAS, (X, Y), {"scoring": "neg_mean_squared_error"}, {}),
    "scorer": (Ridge(), ALPHAS, (X, Y), {"scoring": SEVERAL["worst"]}, {}),
    "function": (Ridge(), ALPHAS, (X, Y), {"scoring": lambda m, X, y: -abs(m.predict(X) - y).sum()}, {}),
    "named": (Ridge(), ALPHAS, (X, Y), {"scoring": SEVERAL, "refit": "worst"}, {}),
    "listed": (Ridge(), ALPHAS, (X, Y), {"scoring": ["neg_mean_absolute_error", "r2"], "refit": "r2"}, {}),
    "keys that differ by neg_": (SVC(), CS, (X, Y > 0), {"scoring": RECALLS, "refit": "first"}, {}),
    "a key that names the chooser": (SVC(), CS, (X, Y > 0), {"scoring": F1S, "refit": "main"}, {}),
    "tuples": (Ridge(), ALPHAS, (X, Y), {}, {"sample_weight": tuple(WEIGHTS)}),
    "a step's tuple": (make_pipeline(Ridge()), {}, (X, Y), {}, {"ridge__sample_weight": tuple(WEIGHTS)}),
    "unlisted parameters": (ListsWhatIsSet(), {"alpha": [0.1, 50.0]}, (X, Y), {"scoring": "r2"}, {}),
    "steps": (Pipeline([("scale", StandardScaler()), ("last", DummyClassifier())]), STEPS, IRIS, {}, {}),
    "weights": (Ridge(), ALPHAS, (X, Y), {}, {"sample_weight": WEIGHTS}),
    "step's weights": (
        make_pipeline(StandardScaler(), Ridge()),
        {"ridge__alpha": [1, 30]},
        (X, Y),
        {},
        {"ridge__sample_weight": WEIGHTS},
    ),
    "groups": (Ridge(), ALPHAS, (X, Y), {"cv": GroupKFold(3)}, {"groups": GROUPS}),
    "time": (Ridge(), ALPHAS, (X, Y), {"cv": TimeSeriesSplit(2, gap=1)}, {}),
    "two targets": (Ridge(), ALPHAS, (X, np.column_stack([Y, Y[::-1]])), {}, {}),
    "kernel": (SVC(kernel="precomputed"), {"C": [0.01, 1]}, (X @ X.T, Y > 0), {"scoring": "roc_auc"}, {}),
    "no space": (LinearRegression(), {}, (X, Y), {}, {}),
}


def assert_same(ours, theirs, X, y):
    assert ours.best_index_ == theirs.best_index_ and ours.n_splits_ == theirs.n_splits_
    assert ours.best_params_ == theirs.best_params_
    assert ours.best_score_ == pytest.approx(theirs.best_score_)
    assert ours.cv_results_.keys() == theirs.cv_results_.keys()
    for key, values in theirs.cv_results_.items():
        if key.startswith("param"):
            assert list(ours.cv_results_[key]) == list(values) or str(ours.cv_results_[key]) == str(values)
        elif not key.endswith("_time"):
            np.testing.assert_allclose(ours.cv_results_[key], values, atol=1e-12, err_msg=key)
    assert type(ours.best_estimator_) is type(theirs.best_estimator_)
    assert ours.score(X, y) == pytest.approx(theirs.score(X, y))
    for method in ("predict", "predict_proba", "decision_function", "transform"):
        assert hasattr(ours, method) == hasattr(theirs, method)
        if hasattr(theirs, method):
            np.testing.assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X))


@pytest.mark.parametrize("case", CASES)
def test_it_gives_what_a_grid_search_gives(case):
    model, grid, data, keywords, params = CASES[case]
    keywords = {"cv": 2, "return_train_score": True} | keywords
    ours, theirs = Untracked(model, param_grid=grid, **keywords), GridSearchCV(model, grid, **keywords)
    assert_same(ours.fit(*data, **params), theirs.fit(*data, **params), *data)
    if not params:
        nested = cross_val_score(theirs, *data, cv=keywords["cv"])
        assert ours.estimate_.value == pytest.approx(nested.mean())
    assert ours.estimate_.low <= ours.estimate_.value <= ours.estimate_.high


@pytest.mark.parametrize(
    "space",
    [
        {"max_depth": [1, 2, 3, None], "min_samples_leaf": [1, 20, 40]},
        {"max_depth": [1, 2]},
        {
            "max_depth": stats.randint(1, 4),
            "ccp_alpha": stats.expon(scale=0.1),
            "splitter": ["best", "random"],
        },
        [{"ccp_alpha": stats.loguniform(0.01, 1)}, {"min_samples_leaf": stats.geom(0.1), "ccp_alpha": [0.0]}],
    ],
)
@pytest.mark.filterwarnings("ignore:The total space")
def test_with_n_iter_it_gives_what_a_randomized_search_gives(space):
    model = DecisionTreeClassifier(random_state=0)
    keywords = {"param_distributions": space, "n_iter": 5, "cv": 2, "random_state": 3}
    assert_same(
        Untracked(model, **keywords).fit(*IRIS), RandomizedSearchCV(model, **keywords).fit(*IRIS), *IRIS
    )


@pytest.mark.filterwarnings("ignore:One or more of the", "ignore::sklearn.exceptions.FitFailedWarning")
@pytest.mark.parametrize("error_score", [np.nan, -9])
def test_a_failed_fit_gets_the_error_score(error_score):
    keywords = {"param_grid": {"alpha": [-1, 1]}, "cv": 2, "error_score": error_score}
    with pytest.warns(FitFailedWarning, match="alpha"):
        ours = Untracked(Ridge(), **keywords).fit(X, Y)
    assert_same(ours, GridSearchCV(Ridge(), **keywords).fit(X, Y), X, Y)


@pytest.mark.parametrize("in_scores", [True, False])
def test_routed_weights_go_where_they_are_requested(in_scores):
    with sklearn.config_context(enable_metadata_routing=True):
        scorer = make_scorer(mean_absolute_error, greater_is_better=False)
        keywords = {"cv": GroupKFold(2), "scoring": scorer.set_score_request(sample_weight=in_scores)}
        model, params = (
            Ridge().set_fit_request(sample_weight=True),
            {"sample_weight": WEIGHTS, "groups": GROUPS},
        )
        ours = Untracked(model, ALPHAS, **keywords).fit(X, Y, **params)
        assert_same(ours, GridSearchCV(model, ALPHAS, **keywords).fit(X, Y, **params), X, Y)


@pytest.mark.parametrize("refit", ["True", "False"])
def test_each_scorer_gets_the_weights_only_if_it_requests_them(refit):
    with sklearn.config_context(enable_metadata_routing=True):
        scorers = {
            str(request): make_scorer(mean_absolute_error).set_score_request(sample_weight=request)
            for request in (True, False)
        }
        assert_same_fits(Ridge().set_fit_request(sample_weight=True), ALPHAS, scoring=scorers, refit=refit)


@pytest.mark.parametrize("requested", [True, False, "neighbours"])
def test_a_wrapper_gets_routed_weights_only_if_its_model_requests_them(requested):
    with sklearn.config_context(enable_metadata_routing=True):
        inner = KNeighborsRegressor()
        if requested != "neighbours":
            inner = Ridge().set_fit_request(sample_weight=requested)
        scorer = make_scorer(mean_absolute_error).set_score_request(sample_weight=True)
        assert_same_fits(BaggingRegressor(inner, random_state=0), {"n_estimators": [2, 3]}, scoring=scorer)


@pytest.mark.filterwarnings("ignore:The scoring")
@pytest.mark.parametrize(
    "keywords",
    [
        {"scoring": SEVERAL, "refit": "fit"},
        {"scoring": SEVERAL, "refit": "worst"},
        {"scoring": "neg_max_error"},
    ],
)
def test_a_scorer_that_takes_no_weights_gets_none(keywords):
    assert_same_fits(Ridge(), ALPHAS, **keywords)


def assert_same_fits(model, grid, **keywords):
    ours, theirs = (
        kind(model, grid, cv=2, **keywords).fit(X, Y, sample_weight=WEIGHTS)
        for kind in (Untracked, GridSearchCV)
    )
    assert_same(ours, theirs, X, Y)


class ScaledByEvents(StandardScaler):
    def fit(self, X, y):
        return super().fit(X[y["event"]])


class Survival(BaseEstimator):
    """Takes a structured y, as the models of survival analysis do."""

    def __init__(self, alpha=1.0):
        self.alpha = alpha

    def fit(self, X, y):
        self.line_ = Ridge(self.alpha).fit(X, y["time"], sample_weight=1 + y["event"])
        return self

    def predict(self, X):
        return self.line_.predict(X)

    def score(self, X, y):
        return -abs(self.predict(X) - y["time"])[y["event"]].mean()


@pytest.mark.parametrize(
    "scoring", [None, make_scorer(lambda y, risk: (y["event"] * y["time"] * risk).mean())]
)
def test_a_structured_target_reaches_the_steps_and_the_scorer(scoring):
    y = np.rec.fromarrays([GROUPS > 2, abs(Y).round()], names=["event", "time"])  # with ties in time
    model = make_pipeline(ScaledByEvents(), Survival())
    ours, theirs = (
        kind(model, {"survival__alpha": [1, 50]}, cv=2, scoring=scoring).fit(X, y)
        for kind in (Untracked, GridSearchCV)
    )
    assert ours.cv_results_["mean_test_score"] == pytest.approx(theirs.cv_results_["mean_test_score"])
    assert ours.predict(X) == pytest.approx(theirs.predict(X))
    assert ours.estimate_.value == pytest.approx(cross_val_score(theirs, X, y, cv=2).mean())


def test_a_slip_in_an_unlisted_parameter_is_still_refused():
    with pytest.raises(MlselError, match='Did you mean "listswhatisset__alpha"'):
        Untracked(make_pipeline(ListsWhatIsSet()), {"listswhatisset__alfa": [1]}).fit(X, Y)


def test_an_offset_is_refused_in_the_words_of_fit():
    with pytest.raises(MlselError, match=r'^fit: "offset"'):
        Untracked(Ridge(), ALPHAS).fit(X, Y, offset=Y)


@pytest.mark.parametrize(
    ("cv", "outer_cv", "groups", "expected"),
    [
        (2, 3, None, KFold(3)),
        (2, 3, GROUPS, GroupKFold(3)),
        (TimeSeriesSplit(2, max_train_size=9), 3, None, TimeSeriesSplit(3)),
        (ShuffleSplit(2, random_state=0), None, None, KFold(5, shuffle=True, random_state=0)),
        ("shared", 3, None, KFold(3)),
        (2, list(KFold(4).split(X)), None, KFold(4)),
    ],
)
def test_the_outer_splits_follow_cv_and_the_groups(cv, outer_cv, groups, expected):
    splits = Untracked(Ridge(), {}, cv=cv, outer_cv=outer_cv).fit(X, Y, groups=groups).result_.splits
    outer = splits[splits["split"].isna()]
    for train, test, theirs in zip(outer["train"], outer["test"], expected.split(X, Y, groups), strict=True):
        assert (train.tolist(), test.tolist()) == tuple(rows.tolist() for rows in theirs)


def test_a_random_state_object_draws_scikit_learns_theta():
    ours, theirs = (
        kind(Ridge(), {"alpha": stats.uniform()}, n_iter=2, cv=2, random_state=np.random.RandomState(1))
        for kind in (Untracked, RandomizedSearchCV)
    )
    assert ours.fit(X, Y).cv_results_["params"] == theirs.fit(X, Y).cv_results_["params"]


def test_the_settings_take_a_complexity_but_no_positive_class():
    simplest = {"rule": "one_se", "complexity": ["-alpha"]}
    assert Untracked(Ridge(), {"alpha": [0.1, 0.2]}, cv=2, settings=simplest).fit(X, Y).best_index_ == 1
    with pytest.raises(MlselError, match="pos_label"):
        Untracked(GaussianNB(), {}, settings={"positive": 0}).fit(X, Y > 0)
