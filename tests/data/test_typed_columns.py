"""An infinite feature from Python is refused before any fit, unless the models can take it."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from mlsel_plugin import Candidate, MlselError, NestedCV
from mlsel_plugin.config.planning import study_of
from tests.support import conclusions_of, linear_data


def table(dtype=float):
    X, y = linear_data()
    X[7, 1], y[2] = -np.inf, np.nan
    return pd.DataFrame(X, columns=["a", "ratio", "c"]).astype({"ratio": dtype}), y


@pytest.mark.parametrize("dtype", [float, "float32", "Float64", "double[pyarrow]", object])
@pytest.mark.parametrize(
    "candidates",
    [None, {"m": Ridge()}, {"m": make_pipeline(StandardScaler(), Ridge())}, {"m": Candidate("polynomial")}],
    ids=["default", "bare", "pipeline", "built-in"],
)
def test_the_column_and_the_row_are_named(candidates, dtype):
    with pytest.raises(MlselError, match='column "ratio", data row 8: "-inf" is not a finite number'):
        study_of(*table(dtype), candidates=candidates, drop_missing_target=True)


@pytest.mark.parametrize(
    "model",
    [
        HistGradientBoostingRegressor(max_iter=5, min_samples_leaf=2),
        make_pipeline(FunctionTransformer(np.tanh), Ridge()),
    ],
    ids=["booster", "squashed"],
)
def test_a_model_that_takes_it_scores_as_in_scikit_learn(model):
    X, y = table()
    X, y = X[~np.isnan(y)], y[~np.isnan(y)]
    losses = -cross_val_score(model, X, y, cv=KFold(3), scoring="neg_mean_absolute_error")
    protocol = NestedCV(outer=KFold(3), inner=2)
    found = conclusions_of(X, y, candidates={"m": model}, protocol=protocol, metric="mae")
    assert found.estimate.value == pytest.approx(losses.mean())
