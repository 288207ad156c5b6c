"""NestedSearchCV among scikit-learn's tools, in MLflow, and with what it must refuse."""

import pickle

import numpy as np
import pandas as pd
import pytest
from optuna.distributions import FloatDistribution
from scipy import stats
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, KFold, PredefinedSplit, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import mlsel_plugin as mlsel
from tests.api.search_cv.untracked import Untracked
from tests.support import linear_data

X, Y = linear_data(40)
ALPHAS = {"alpha": [0.1, 50.0]}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_it_passes_the_estimator_checks():
    check_estimator(Untracked(GaussianNB(), {}, cv=2))


def test_it_logs_a_study_and_pickles_whole(uri):
    table, labels = pd.DataFrame(X, columns=list("abc")), pd.Series(np.where(Y > 0, "yes", "no"))
    settings = {"name": "moved", "report": False, "log_model": False, "detail": "fold"}
    space = {"shrinkage": stats.beta(2, 5)}
    search = mlsel.NestedSearchCV(
        LinearDiscriminantAnalysis("eigen"), space, scoring="neg_log_loss", cv=2, n_iter=2, settings=settings
    )
    copy = pickle.loads(pickle.dumps(search.fit(table, labels)))
    loaded = mlsel.load(copy.result_.run_id)
    assert loaded.to_dict()["name"] == "moved" and loaded.selected.params == copy.best_params_
    assert (loaded.estimate.value, loaded.estimate.low) == (-copy.estimate_.value, -copy.estimate_.high)
    assert copy.classes_.tolist() == ["no", "yes"] and copy.feature_names_in_.tolist() == list("abc")
    assert (copy.transform(table) == search.best_estimator_.transform(table)).all()
    assert not hasattr(clone(search), "result_")


def test_it_works_inside_a_pipeline_and_cross_validation():
    ours, theirs = (
        cross_val_score(make_pipeline(StandardScaler(), search(Ridge(), ALPHAS, cv=2)), X, Y, cv=2)
        for search in (Untracked, GridSearchCV)
    )
    np.testing.assert_allclose(ours, theirs)


def test_optuna_proposes_n_trials_from_the_seed():
    def tried(seed):
        search = Untracked(Ridge(), {"alpha": stats.expon()}, n_trials=3, cv=2, random_state=seed).fit(X, Y)
        assert search.cv_results_["params"][search.best_index_] == search.best_params_
        return search.cv_results_["param_alpha"].tolist()

    assert len(first := tried(1)) == 3 and first == tried(1) != tried(2)


def test_without_refit_no_earlier_model_is_left():
    search = Untracked(Ridge(), ALPHAS, cv=2).fit(X, Y).set_params(refit=False).fit(X, Y)
    assert search.best_params_ == {"alpha": 0.1}
    assert not hasattr(search, "best_estimator_") and not hasattr(search, "predict")


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"space": None}, "space: Give just one"),
        ({"param_grid": ALPHAS}, "space: Give just one"),
        ({"space": {"alhpa": [1]}}, '^space: .*Did you mean "alpha"'),
        ({"n_iter": 2, "n_trials": 2}, "either n_iter or n_trials"),
        ({"n_iter": 2, "space": {"alpha": FloatDistribution(0, 1)}}, "Use n_trials"),
        ({"n_trials": 0}, "^n_trials: 0"),
        ({"refit": np.argmax}, "one_se"),
        ({"scoring": ["r2", "neg_max_error"], "refit": False}, "name the one that chooses"),
        ({"scoring": lambda *_: {"a": 1}, "refit": "a"}, "must return one score"),
        ({"scoring": "accuracy"}, "^scoring: .* is for classification"),
        ({"cv": list(KFold(2).split(X))}, "^cv: .*Give them as outer_cv"),
        ({"cv": PredefinedSplit(np.arange(40) % 2)}, "^cv: .*Give them as outer_cv"),
        ({"cv": 30, "outer_cv": 2}, "^cv: 20 training rows of an outer split cannot"),
        ({"outer_cv": 50}, "^outer_cv: 40 rows cannot be split"),
        ({"settings": {"seed": 1}}, "Use the parameter random_state"),
        ({"settings": {"experimnet": "a"}}, '^settings: .*Did you mean "experiment"'),
        ({"space": {"alpha": [-1, 1]}, "error_score": "raise"}, "fits failed.*alpha"),
    ],
)
def test_what_it_cannot_do_is_refused_with_the_remedy(keywords, words):
    with pytest.raises(mlsel.MlselError, match=words):
        Untracked(Ridge(), **{"space": ALPHAS, "cv": 2} | keywords).fit(X, Y)
