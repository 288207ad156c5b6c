"""The smallest study with a model, for tests that are about its store."""

import numpy as np
from sklearn.linear_model import Ridge

import mlsel_plugin as mlsel
from tests.support import linear_data


def run_small(model=None, **settings):
    defaults = {"protocol": mlsel.Holdout(), "detail": "fold", "report": False, "n_jobs": 1}
    return mlsel.run(*linear_data(), candidates={"m": model or Ridge()}, **defaults | settings)


def assert_predicts_as(model, result):
    X, _ = linear_data()
    np.testing.assert_array_equal(model.predict(X), result.model.predict(X))
