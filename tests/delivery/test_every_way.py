"""Every way to a prediction gives the same one for the same row, or an error that names the column."""

import io
import json
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import polars as pl
import pytest
from lightgbm import LGBMRegressor
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from xgboost import XGBRegressor

from mlsel_plugin import Candidate
from mlsel_plugin.errors import MlselError
from tests.delivery.frames import TYPES, Exacting, draw_column, every_way, post, predict_file, save

pytestmark = pytest.mark.usefixtures("uri")

ROWS = 24
Y = np.random.default_rng(0).normal(size=ROWS)
ODD_NAMES = ["größe (m²)", "a,b", "1+1", "prediction", "7", "x__y", 'a "b"']


@pytest.mark.parametrize("preprocess", ["auto", "none"])
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_all_ways_agree_on_every_type_of_column(seed, preprocess):
    random = np.random.default_rng(seed)
    kinds = random.permutation(list(TYPES))
    names = [*ODD_NAMES, *kinds[len(ODD_NAMES) :].tolist()]
    frame = pd.DataFrame(
        {
            name: draw_column(kind, random, ROWS, has_gaps=(list(TYPES).index(kind) + seed) % 2)
            for name, kind in zip(names, kinds, strict=True)
        }
    )
    fitted, model = save(
        frame, Y, Candidate(Ridge() if preprocess == "auto" else Exacting(), preprocess=preprocess)
    )
    picked = random.permutation(ROWS)[:9]
    new = frame.iloc[picked, random.permutation(len(names))].assign(extra="more").reset_index(drop=True)
    for way, found in every_way(model, new):
        assert found == pytest.approx(fitted.predict(frame)[picked], abs=1e-6), way
    assert model.loaded.profile.was_in_training(model.loaded.inputs, new, Y[picked]).all()
    assert not model.inputs.unseen(model.inputs.typed_frame(new))


@pytest.mark.parametrize(
    "booster",
    [
        LGBMRegressor(n_estimators=5, min_child_samples=2),
        XGBRegressor(n_estimators=5, enable_categorical=True),
    ],
    ids=["lightgbm", "xgboost"],
)
def test_a_booster_gets_its_numbered_categories_back(booster):
    frame = pd.DataFrame({"code": pd.Categorical(np.resize([10, 20, 30], 90)), "x": np.arange(90) % 7})
    fitted, model = save(frame, np.resize([0.0, 9, 4], 90), booster)
    new = frame[frame["code"] != 10].head(6)
    assert len(set(due := fitted.predict(new))) > 1
    for way, found in every_way(model, new.reset_index(drop=True)):
        assert found == pytest.approx(due), way


def test_columns_named_by_numbers_are_matched_by_name():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(ROWS, 3)), columns=[2, 0, 1])
    fitted, model = save(frame, Y, Ridge())
    for way, found in every_way(model, frame[[0, 1, 2]]):
        assert found == pytest.approx(fitted.predict(frame)), way


def test_a_polars_table_is_made_again():
    frame = pl.DataFrame(
        {
            "n": [1, None, 3] * 8,
            "kind": pl.Series(["b", "a", "b"] * 8, dtype=pl.Enum(["b", "a"])),
            "day": pl.Series([19000, 19001, 19400] * 8, dtype=pl.Date),
        }
    )
    fitted, model = save(frame, Y, Candidate(Ridge(), preprocess="auto"))
    assert model.loaded.inputs.conform(frame.to_pandas().astype(str).replace("nan", None)).equals(frame)
    assert model.estimator.predict(frame.select(reversed(frame.columns))) == pytest.approx(
        fitted.predict(frame)
    )


def test_an_array_of_whole_numbers_takes_fractions_and_gaps_later():
    fitted, model = save(
        np.arange(ROWS * 2).reshape(-1, 2), Y, HistGradientBoostingRegressor(max_iter=2, min_samples_leaf=2)
    )
    new, pyfunc = np.array([[0.5, np.nan], [30, 31.5]]), mlflow.pyfunc.load_model(model.uri)
    due = fitted.predict(new)
    assert list(pyfunc.predict(new)) == list(due)
    assert post(pyfunc, json.dumps({"inputs": [[0.5, None], [30, 31.5]]}), "application/json") == list(due)
    assert post(pyfunc, "a,b\n0.5,\n30,31.5\n", "text/csv") == list(due)
    pd.DataFrame(new).assign(more=1).to_csv("wide.csv", index=False)
    with pytest.raises(MlselError, match="fitted on 2 unnamed columns"):
        predict_file(model, "wide.csv")


def test_sparse_rows_and_dicts_are_served():
    X = sparse.random(ROWS, 4, 0.5, "csr", rng=0)
    fitted, model = save(X, Y, XGBRegressor(n_estimators=3), "sparse")
    assert list(mlflow.pyfunc.load_model(model.uri).predict(X.toarray())) == list(fitted.predict(X))
    assert model.loaded.profile.was_in_training(model.loaded.inputs, X.toarray(), Y).all()
    rows = [{"a": k, "b": "xy"[k % 2]} for k in range(ROWS)]
    fitted, model = save(rows, Y, make_pipeline(DictVectorizer(), Ridge()), "dicts")
    body = json.dumps({"dataframe_records": rows})
    assert post(mlflow.pyfunc.load_model(model.uri), body, "application/json") == list(fitted.predict(rows))


def test_a_gap_beside_the_category_na_is_warned_of():
    frame = pd.DataFrame({"region": ["EU", "NA", None] * 8, "x": Y})
    fitted, model = save(frame, Y, Candidate(Ridge(), preprocess="auto"))
    text, pyfunc = frame.to_csv(index=False), mlflow.pyfunc.load_model(model.uri)
    assert post(pyfunc, text, "text/csv") == pytest.approx(fitted.predict(frame))
    with pytest.warns(UserWarning, match='"region" has gaps'):
        pyfunc.predict(pd.read_csv(io.StringIO(text)))


def test_a_models_own_refusal_names_the_column():
    frame = pd.DataFrame({"town": ["a", "b"] * 12})
    _, model = save(frame, Y, make_pipeline(OneHotEncoder(), Ridge()))
    assert model.inputs.unseen(pd.DataFrame({"town": ["a", "c"]})) == {"town": ["c"]}
    with pytest.raises(ValueError, match='"town" has the new category "c"'):
        model.estimator.predict(pd.DataFrame({"town": ["c"]}))


def test_a_server_refuses_a_short_row():
    _, model = save(pd.DataFrame({"a": Y, "b": Y**2}), Y, Candidate(Ridge(), preprocess="auto"))
    with pytest.raises(mlflow.MlflowException, match="Expected 2 columns, got 1"):
        post(mlflow.pyfunc.load_model(model.uri), "a,b\n1,2\n3\n", "text/csv")


@pytest.mark.parametrize("dtype", ["str", "category"])
@pytest.mark.parametrize("name", ["zyx{}", "dr zyx{} van berg"], ids=["categories", "text"])
def test_without_log_rows_a_model_holds_no_name_that_only_one_row_has(name, dtype):
    names = pd.Series(["Oslo"] * 6 + [name.format(k) for k in range(ROWS - 6)], dtype=dtype)
    frame, new = pd.DataFrame({"name": names}), pd.DataFrame({"name": ["Oslo", "Lima"]})
    fitted, model = save(frame, Y, Candidate(Ridge(), preprocess="auto"), log_rows=False)
    assert not [file for file in Path(model.uri).rglob("*") if file.is_file() and b"zyx" in file.read_bytes()]
    assert model.estimator.predict(new) == pytest.approx(fitted.predict(new))
