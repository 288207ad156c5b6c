"""A model of the first release, which stored no types of categories, is read rightly or refused."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from mlsel_plugin.errors import MlselError
from mlsel_plugin.record.formats import models as first_release
from mlsel_plugin.tracking.delivery.new_rows import features_of, open_tables

FRAME, Y = pd.DataFrame({"code": pd.Categorical(np.resize([10, 20, 30], 90))}), np.resize([0.0, 9, 4], 90)
FACTS = {
    "form": "frame",
    "columns": [{"name": "code", "kind": "category", "zone": None, "categorical": True}],
}
EXAMPLE = {"columns": ["code"], "data": [[10], [20], [30]]}


def predict(model, path, example, new=FRAME):
    new.to_csv(path, index=False) if path.endswith("csv") else new.to_parquet(path)
    inputs = first_release.describe(model, FACTS, example, None)
    rows = features_of(next(open_tables(path, {}, [], None)), inputs)
    return list(first_release.respond(model, "predict", rows, inputs))


def test_numbered_categories_are_known_by_the_example_or_by_a_typed_file():
    model = LGBMRegressor(n_estimators=5, min_child_samples=2, verbose=-1).fit(FRAME, Y)
    due = list(model.predict(FRAME))
    assert len(set(due)) > 1 and predict(model, "a.csv", EXAMPLE) == predict(model, "a.parquet", None) == due
    with pytest.raises(MlselError, match='categories of "code"'):
        predict(model, "a.csv", None)


@pytest.mark.parametrize("rows", [1, 90])
def test_a_model_that_reads_codes_is_refused(rows):
    codes = FunctionTransformer(lambda X: X["code"].cat.codes.to_frame())
    with pytest.raises(ValueError, match='order of the categories of "code"'):
        predict(make_pipeline(codes, Ridge()).fit(FRAME, Y), "a.parquet", None, FRAME.tail(rows))
