"""Two values have one fingerprint only if they give the same fits."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.ensemble import RandomForestRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from mlsel_plugin import Candidate, KFoldCV
from mlsel_plugin.data.fingerprints import fingerprint
from mlsel_plugin.record.formats.journals import matches
from tests.support import linear_data, record_of

X, Y = linear_data()


def forest(y):
    return RandomForestRegressor(2, random_state=0).fit(X, y)


@pytest.mark.parametrize(
    "make",
    [
        lambda y: FrozenEstimator(forest(y)),
        lambda y: FrozenEstimator(make_pipeline(FunctionTransformer(lambda X: X), Ridge()).fit(X, y)),
        lambda y: FunctionTransformer(forest(y).predict),
    ],
)
def test_fitted_state_counts_where_a_clone_keeps_it(make):
    assert fingerprint(make(Y)) == fingerprint(make(Y)) != fingerprint(make(-Y))


def test_fitted_state_does_not_count_where_a_clone_drops_it():
    assert fingerprint(Ridge().fit(X, Y)) == fingerprint(Ridge())


def test_a_model_that_is_loaded_twice_has_one_fingerprint():
    stored = pickle.dumps(FrozenEstimator(forest(Y)))
    used = pickle.loads(stored)
    used.predict(X)
    assert fingerprint(used) == fingerprint(pickle.loads(stored))


def test_frozen_choices_get_their_own_scores():
    good, poor = (FrozenEstimator(Ridge().fit(X, y)) for y in (Y, -Y))
    candidate = Candidate(Pipeline([("model", Ridge())]), {"model": [poor, good]})
    scores = record_of(X, Y, candidates={"m": candidate}, protocol=KFoldCV(3)).trials["validation"]
    assert scores.min() < 1 < 4 < scores.max()


def test_a_fingerprint_from_an_older_journal_still_matches():
    present = fingerprint(FrozenEstimator(StandardScaler().fit(X)))
    assert matches("step=5a2050d7e7a0e95d25144f80,x=1e+20", f"step={present},x=1e+20")
    assert not matches(fingerprint(FrozenEstimator(StandardScaler().fit(-X))), present)


def test_a_request_for_weights_counts():
    with sklearn.config_context(enable_metadata_routing=True):
        asking, declining = (StandardScaler().set_fit_request(sample_weight=each) for each in (True, False))
    assert len({fingerprint(each) for each in (asking, declining, StandardScaler())}) == 3


def test_the_labels_and_the_shape_of_an_array_count():
    values = np.arange(4)
    plain, *others = (
        pd.Series(values), pd.Series(values, list("abcd")), pd.Series(values, list("dcba")),
        pd.DataFrame({"a": values}), pd.DataFrame({"b": values}), values.reshape(2, 2), values.reshape(4, 1),
    )  # fmt: skip
    assert len(set(map(fingerprint, [plain, *others]))) == 7
    assert matches(fingerprint(plain), fingerprint(others[0]))  # as an older journal has it
