"""A delivered model is still the user's estimator."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from mlsel_plugin.models.delivered import attach
from mlsel_plugin.models.inputs import InputDescription
from mlsel_plugin.models.preprocessing import Preprocessor
from mlsel_plugin.tracking.delivery import portable
from tests.estimators import Spy
from tests.support import linear_data, numbered_data

X, Y = linear_data()
FRAME = pd.DataFrame(X, columns=list("abc"))


def delivered(fitted, X=FRAME):
    return attach(fitted, InputDescription.learn(X), portable.to_bytes)


def test_it_keeps_its_class_its_steps_and_scikit_learns_tools():
    fitted = make_pipeline(Preprocessor(), LogisticRegression()).fit(FRAME, Y > 0)
    model = delivered(fitted)
    assert type(model) is type(fitted) and model[-1] is model.named_steps["logisticregression"]
    assert model.score(FRAME[["c", "b", "a"]], Y > 0) == fitted.score(FRAME, Y > 0)
    assert not hasattr(delivered(Ridge().fit(FRAME, Y)), "predict_proba")
    for tool in (
        lambda m: partial_dependence(m, FRAME, ["a"], grid_resolution=2)["average"],
        lambda m: permutation_importance(m, FRAME, Y > 0, scoring="roc_auc", n_repeats=1, random_state=0)[
            "importances"
        ],
    ):
        assert tool(model) == pytest.approx(tool(fitted))


def test_it_can_be_copied_changed_and_fitted_again():
    model, other = delivered(Ridge().fit(FRAME, Y)), FRAME.add_prefix("new ")
    twin = copy.deepcopy(model)
    twin.intercept_ += 1
    assert twin.predict(FRAME[["c", "b", "a"]]) == pytest.approx(model.predict(FRAME) + 1)
    due = Ridge().fit(other, -Y).predict(other)
    assert (
        list(clone(model).fit(other, -Y).predict(other))
        == list(model.fit(other, -Y).predict(other))
        == list(due)
    )


def test_it_is_pickled_with_code_that_has_no_name():
    model = delivered(make_pipeline(FunctionTransformer(lambda X: X * 2), Ridge()).fit(FRAME, Y))
    again = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(model))))
    assert again.predict(FRAME[["c", "b", "a"]]) == pytest.approx(model.predict(FRAME))


def test_loading_it_leaves_the_users_class_alone():
    rows, y = numbered_data()
    fit, fits = Spy.fit, Spy.fits
    again = pickle.loads(pickle.dumps(delivered(Spy().fit(rows, y), rows)))
    assert type(again) is Spy and Spy.fit is fit and Spy.fits is fits
    assert again.predict(rows[:1]) == np.mean(y)
