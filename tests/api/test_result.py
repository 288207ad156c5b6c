import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import mlsel_plugin as mlsel
from tests.commands import call, call_json
from tests.support import linear_data, record_of

X, Y = linear_data()
QUICK = {"protocol": mlsel.NestedCV(2, 2), "n_jobs": 1, "report": False, "metrics": ["mae"]}
IN_A_NEW_PROCESS = """
import pickle
for result, X, due in pickle.load(open("results.pkl", "rb")):
    assert (result.model.predict(X) == due).all() and len(result.predictions) == 120
    assert result.compare("mae")[0].metric == "mae"
"""


@pytest.mark.slow
def test_results_are_pickled_whole_and_compared(uri):
    doubled = make_pipeline(FunctionTransformer(lambda X: 2 * X), Ridge())
    live = mlsel.run(X, Y, candidates={"doubled": doubled, "dull": Ridge(300)}, **QUICK)
    results = [(each, X, live.model.predict(X)) for each in (live, mlsel.load(live.run_id))]
    Path("results.pkl").write_bytes(pickle.dumps(results))
    subprocess.run([sys.executable, "-c", IN_A_NEW_PROCESS], check=True)

    other = mlsel.run(X, Y, candidates={"dull": Ridge(300)}, log_model=False, **QUICK)
    (between,), (within,) = mlsel.compare([live.run_id, other.run_id], "mae"), live.compare("mae")
    assert (between.a, between.winner) == (live.run_id, live.run_id)
    assert (between.low, between.high) == pytest.approx((within.low, within.high))
    assert call_json("show", live.run_id, "--compare", "mae") == [within.model_dump()]
    assert call("show", live.run_id, "--compare", "mae").stdout.startswith("doubled beats dull by")


@pytest.mark.parametrize(
    "ids",
    [[f"{k:05}" for k in range(60)], pd.array([None, *range(2**60, 2**60 + 59)], dtype="Int64")],
    ids=["text", "numbers"],
)
def test_ids_come_back_unchanged_in_the_predictions(ids):
    y = np.where(np.arange(60) == 3, np.nan, Y)
    rows = record_of(X, y, id=ids, candidates={"r": Ridge()}, drop_missing_target=True).predictions
    assert len(rows) == 59
    assert list(rows["id"]) == [None if pd.isna(ids[row]) else ids[row] for row in rows["row"]]
