"""An infinite feature from Python is refused before any fit, unless the models can take it."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from mlsel_plugin import Candidate, Holdout, MlselError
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


def test_models_that_take_it_keep_working():
    candidates = {
        "booster": HistGradientBoostingRegressor(max_iter=2),
        "squashed": make_pipeline(FunctionTransformer(np.tanh), Ridge()),
    }
    found = conclusions_of(*table(), candidates=candidates, protocol=Holdout(), drop_missing_target=True)
    assert np.isfinite(found.estimate.value)
