"""The built-in families lightgbm, xgboost and catboost, and the curves of early stopping."""

import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import mean_squared_error

import mlsel_plugin as mlsel
from mlsel_plugin import Candidate, Holdout, MlselError
from mlsel_plugin.config.files.studyfile import Origin, load_study
from mlsel_plugin.config.planning import study_of
from mlsel_plugin.search.fitting.stages import Stager
from mlsel_plugin.search.plan.jobs import Theta
from tests.commands import call, write_study
from tests.support import evidence_of, linear_data, messy_table

NAMES = ["lightgbm", "xgboost", "catboost"]
FAST = {"learning_rate": [0.6]}
ONE_SPLIT = {"protocol": Holdout(0.25, 0.25), "n_jobs": 1}
TABLE, Y = messy_table(240)
TABLE = TABLE.drop(columns="note").rename(columns={"size": 'size {"m²": [1]}'})
SIZE = TABLE.iloc[:, 0].fillna(0) + 4 * (TABLE["town"] == "Oslo")
THREE = np.array(["9", "10", "11"])[np.digitize(SIZE, [0, 2.5])]


def quick(name, **more):
    return {"m": Candidate(name, FAST, early_stopping={"rounds": 3, "fraction": 0.2}, **more)}


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("y", [SIZE, THREE], ids=["numbers", "classes"])
def test_it_takes_a_raw_table_with_weights_and_stops_early(name, y):
    weights = 1 + np.arange(240) % 2
    evidence = evidence_of(study_of(TABLE, y, sample_weight=weights, candidates=quick(name), **ONE_SPLIT))
    new = TABLE.assign(town=["Paris", None, *TABLE["town"][2:]])
    predictions = pickle.loads(pickle.dumps(evidence.model)).predict(new)
    assert predictions.shape == (240,)
    assert np.mean(predictions == y) > 0.9 if y is THREE else mean_squared_error(y, predictions) < 0.3
    assert len(evidence.last.refit.curve) > 3 and evidence.last.refit.curve[-1][0] < 1999
    towns = evidence.model[0].transform(new).select_dtypes("category").iloc[:, 0]
    assert towns[0] == towns.cat.categories[-1] and towns[0] not in set(towns[1:])


@pytest.mark.parametrize("name", NAMES)
def test_it_takes_a_sparse_matrix_and_labels_that_are_no_numbers(name):
    X, y = linear_data(240)
    labels = np.where(y > 0, "yes", "no")
    evidence = evidence_of(study_of(sparse.csr_matrix(X), labels, candidates=quick(name), **ONE_SPLIT))
    assert np.mean(evidence.model.predict(sparse.csr_matrix(X)) == labels) > 0.85


@pytest.mark.parametrize(
    ("model", "loss"),
    [
        ("lightgbm", lambda mse: mse),
        ("xgboost", np.sqrt),
        ("catboost", np.sqrt),
        (HistGradientBoostingRegressor(), lambda mse: mse / 2),
    ],
    ids=[*NAMES, "sklearn"],
)
def test_the_curve_is_the_loss_on_the_stopping_rows(model, loss):
    X, y = linear_data(240)
    plan = (study := study_of(X, y, candidates=quick(model), **ONE_SPLIT)).plan
    last = evidence_of(study).last
    stager = Stager(plan)
    stop = stager.stage(stager.chain("m", plan.recipes["m"], Theta.of({})), (last.fold, None), depth=0).rows[
        "stop"
    ]
    due = loss(mean_squared_error(y[stop], last.refit.outputs["model"].predict(X[stop])))
    values = [value for _, value in last.refit.curve]
    assert due == pytest.approx(min(values) if model in NAMES else values[-1], rel=1e-4)


@pytest.mark.parametrize("name", NAMES)
def test_a_study_file_fixes_some_parameters_and_the_others_are_searched(name):
    write_study(f"""
data: {{path: table.csv, target: y}}
candidates:
  m: {{model: {name}, params: {{learning_rate: 0.5, n_estimators: 7}}}}
""")
    recipe = load_study(Origin("study.yaml", str(Path.cwd()))).plan.recipes["m"]
    rounds = "iterations" if name == "catboost" else "n_estimators"
    assert recipe.model.get_params().items() >= {"learning_rate": 0.5, rounds: 7}.items()
    assert len(recipe.space.branches[0]) > 2 and "learning_rate" not in recipe.space.branches[0]
    assert recipe.early_stopping and recipe.complexity
    recipe.estimator(next(recipe.space.examples()), 0, 1).fit(*linear_data())


@pytest.mark.parametrize("name", NAMES)
def test_a_missing_library_is_named_with_its_install_command(name, monkeypatch):
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(MlselError, match=f"is not installed. Run: pip install {name}"):
        study_of(*linear_data(), candidates={"m": name})


@pytest.mark.slow
def test_they_are_blended_with_a_function_and_the_study_is_verified(uri):
    def train(X, y, params, X_val, y_val):
        return HistGradientBoostingRegressor(max_iter=20).fit(X, y)

    table = TABLE.drop(columns=["day", "empty", "constant"])
    candidates = {name: quick(name)["m"] for name in NAMES} | {"own": Candidate(train, preprocess="auto")}
    result = mlsel.run(table, SIZE, candidates=candidates, blend=True, report=False, **ONE_SPLIT)
    assert len(result.selected.weights) > 1
    assert mlsel.load(result.run_id).model.predict(table) == pytest.approx(result.model.predict(table))
    pd.concat([table, SIZE.rename("y")], axis=1).to_parquet("table.parquet")
    call("verify", result.run_id, "--data", "table.parquet", "--target", "y")


@pytest.mark.parametrize("name", NAMES)
def test_it_fits_the_loss_of_the_metric(name):
    X, y = linear_data(400, noise=2)
    counts = np.random.default_rng(0).poisson(np.exp(X[:, 0]))
    settings = {"candidates": {"m": Candidate(name, {"learning_rate": [0.2]}, early_stopping={"rounds": 3})}}
    high = evidence_of(study_of(X, y, metric="pinball@0.9", **settings, **ONE_SPLIT)).model.predict(X)
    rates = evidence_of(study_of(X, counts, metric="poisson", **settings, **ONE_SPLIT)).model.predict(X)
    assert np.mean(y < high) > 0.8
    assert rates.min() > 0 and rates.mean() == pytest.approx(counts.mean(), rel=0.25)


@pytest.mark.parametrize(
    ("name", "alias", "own"),
    [("lightgbm", "min_data_in_leaf", "min_child_samples"), ("xgboost", "eta", "learning_rate"),
     ("catboost", "max_depth", "depth")],
)  # fmt: skip
def test_a_parameter_that_is_fixed_by_its_alias_is_not_searched(name, alias, own):
    write_study(
        f"data: {{path: table.csv, target: y}}\ncandidates: {{m: {{model: {name}, params: {{{alias}: 1}}}}}}"
    )
    recipe = load_study(Origin("study.yaml", str(Path.cwd()))).plan.recipes["m"]
    assert recipe.model.get_params()[own] == 1 and own not in recipe.space.branches[0]
