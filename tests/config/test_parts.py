"""What is refused of the estimators inside a candidate, and what is let through."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from lightgbm import LGBMRegressor
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestClassifier
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import FixedThresholdClassifier as Fixed
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.model_selection import TunedThresholdClassifierCV as Tuned
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeRegressor
from xgboost import XGBRegressor

from mlsel_plugin import Candidate, MlselError, NestedCV, NestedSearchCV
from mlsel_plugin.config.planning import study_of
from tests.support import conclusions_of, linear_data

X, Y = linear_data(100, noise=2)
LABELS = (Y > 0).astype(int)
MODEL = LogisticRegression()


def codes(candidate, X=X, y=Y, **settings):
    return [each.code for each in study_of(X, y, candidates={"m": candidate}, **settings).findings]


def frozen_tree(rows=slice(None)):
    return FrozenEstimator(DecisionTreeRegressor(random_state=0).fit(X[rows], Y[rows]))


def selected_on_noise():
    noise = np.random.default_rng(1).normal(size=(100, 1000))
    return make_pipeline(FrozenEstimator(SelectKBest(f_regression).fit(noise, Y)), Ridge()), noise, Y


def calibrated_forest():
    forest = RandomForestClassifier(10, random_state=0).fit(X, LABELS)
    return CalibratedClassifierCV(FrozenEstimator(forest)), X, LABELS


SEEN = {
    "all rows": lambda: (frozen_tree(), X, Y),
    "most rows": lambda: (frozen_tree(slice(80)), X, Y),
    "a choice": lambda: (Candidate(make_pipeline(Ridge()), {"ridge": [Ridge(), frozen_tree()]}), X, Y),
    "a step": selected_on_noise,
    "wrapped": calibrated_forest,
}


@pytest.mark.parametrize("case", SEEN)
def test_a_frozen_estimator_that_saw_the_rows_is_refused(case):
    with pytest.raises(MlselError, match=r"candidates\.m: .*trained on these rows"):
        codes(*SEEN[case]())


def test_a_frozen_estimator_that_cannot_flatter_runs_in_silence():
    elsewhere = linear_data(1000, seed=1, noise=2)
    assert not codes(FrozenEstimator(Ridge().fit(*elsewhere)))
    assert not codes(make_pipeline(FrozenEstimator(StandardScaler().fit(X)), Ridge()))


def test_a_frozen_estimator_that_is_a_little_too_good_is_warned_of():
    assert codes(frozen_tree(slice(30))) == ["fitted_candidate"]


def test_a_frozen_model_is_not_given_preprocessed_columns():
    fitted = make_pipeline(FunctionTransformer(np.tanh), Ridge()).fit(X, Y)
    with pytest.raises(MlselError, match='Set it to "none"'):
        codes(Candidate(FrozenEstimator(fitted), preprocess="auto"))
    assert len(fitted) == 2


@pytest.mark.parametrize(
    "model", [Ridge().fit(X, Y), GridSearchCV(Ridge(), {"alpha": [1, 100]}, cv=2)], ids=["fitted", "search"]
)
def test_a_fitted_model_or_a_search_is_scored_as_in_scikit_learn(model):
    assert not codes(model)
    found = conclusions_of(X, Y, candidates={"m": model}, protocol=NestedCV(KFold(3), 2), metric="r2")
    assert found.estimates["r2"].value == pytest.approx(cross_val_score(model, X, Y, cv=3).mean())


def test_a_study_inside_every_fit_is_refused():
    with pytest.raises(MlselError, match="whole study in every fit"):
        codes(NestedSearchCV(Ridge(), {"alpha": [1]}))


def test_a_category_called_na_beside_gaps_is_no_matter_for_the_study():
    table = pd.DataFrame({"x": X[:, 0], "region": ["NA", None, "EU", "AS"] * 25})
    assert not codes(Candidate(Ridge(), preprocess="auto"), table)


class Shifted(RegressorMixin, BaseEstimator):
    def fit(self, X, y, start=None):
        return self

    def predict(self, X, start=0):
        return np.zeros(len(X)) + start


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (LGBMRegressor(), "init_score"),
        (XGBRegressor(), "base_margin"),
        (make_pipeline(StandardScaler(), LGBMRegressor()), "lgbmregressor__init_score"),
        (Ridge(), "baseline"),
        (Shifted(), "start"),
    ],
)
@pytest.mark.parametrize("form", [np.array, tuple, pd.Series])
def test_an_offset_that_predictions_would_lack_is_refused(model, name, form):
    with pytest.raises(MlselError, match=f'candidates.m.fit_params: "{name}".*predict the rate'):
        codes(Candidate(model, fit_params={name: form(Y)}))


def test_an_offset_is_known_under_an_alias_and_one_number_is_none():
    with sklearn.config_context(enable_metadata_routing=True), pytest.raises(MlselError, match="the rate"):
        codes(Candidate(Shifted().set_fit_request(start="years"), fit_params={"years": Y}))
    assert not codes(Candidate(Shifted(), fit_params={"start": 1.0}))


def test_early_stopping_needs_the_booster_itself_as_the_last_step():
    nested = make_pipeline(StandardScaler(), make_pipeline(HistGradientBoostingRegressor()))
    with pytest.raises(MlselError, match="one plain Pipeline"):
        codes(Candidate(nested, early_stopping=True))


@pytest.mark.parametrize(
    "wrapper",
    [
        Fixed(MODEL, threshold=0.2),
        Candidate(Fixed(MODEL), {"threshold": [0.2, 0.4]}),
        Pipeline([("last", Tuned(MODEL, scoring="f1"))]),
    ],
)
def test_a_threshold_that_is_for_the_other_class_by_default_is_asked_about(wrapper):
    with pytest.raises(MlselError, match=r"pos_label=0.* or .*pos_label=1"):
        codes(wrapper, y=LABELS, positive=0)


@pytest.mark.parametrize(
    ("wrapper", "positive"),
    [
        (Fixed(MODEL, threshold=0.2), None),
        (Fixed(MODEL, threshold=0.2), 1),
        (Fixed(MODEL, threshold=0.2, pos_label=0), 0),
        (Fixed(MODEL, threshold=0.2, pos_label=1), 0),
        (Tuned(MODEL, scoring=make_scorer(f1_score, pos_label=0)), 0),
        (Tuned(MODEL, scoring="f1_macro"), 0),
        (Tuned(MODEL), 0),
    ],
)
def test_a_threshold_whose_class_is_clear_runs(wrapper, positive):
    assert not codes(wrapper, y=LABELS, positive=positive)
