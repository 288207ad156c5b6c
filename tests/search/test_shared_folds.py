"""Shared folds are exact, cheaper, and leak nothing."""

import numpy as np
import pandas as pd
import pytest
from optuna.distributions import FloatDistribution
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold, PredefinedSplit, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from mlsel_plugin import Candidate, MlselError, NestedCV
from mlsel_plugin.config.planning import study_of
from mlsel_plugin.search import cache
from tests.estimators import Moody
from tests.support import linear_data, numbers_of, record_of

X, Y = linear_data(80, noise=2)
SHARED, ALPHAS, RANGE = NestedCV(5, "shared"), [0.1, 10, 40], FloatDistribution(0.01, 100, log=True)
MSE = "neg_mean_squared_error"
CASES = {
    "pipeline": (Y, make_pipeline(StandardScaler(), Ridge()), {"ridge__alpha": ALPHAS}, MSE, {}),
    "first members": (Y, RandomForestRegressor(random_state=0), {"n_estimators": [1, 3]}, MSE, {}),
    "strata": (Y > 1, LogisticRegression(), {"C": ALPHAS}, "neg_log_loss", {}),
    "groups": (Y, Ridge(), {"alpha": ALPHAS}, MSE, {"groups": np.arange(80) // 4}),
}


@pytest.mark.parametrize(("y", "model", "space", "scoring", "roles"), CASES.values(), ids=CASES)
def test_scikit_learn_gives_the_same_on_the_predefined_splits(y, model, space, scoring, roles):
    candidates = {"m": Candidate(model, space)}
    record = record_of(X, y, candidates=candidates, protocol=NestedCV(4, "shared"), metric=scoring, **roles)
    fold_of = np.empty(len(y), dtype=int)
    for fold, split in enumerate(record.folding.outer):
        fold_of[split.held] = fold
    for number, found in enumerate(record.conclusions.candidates["m"].folds):
        train = fold_of != number
        due = GridSearchCV(model, space, scoring=scoring, cv=PredefinedSplit(fold_of[train]))
        due.fit(X[train], y[train])
        assert found.params == due.best_params_
        assert found.validation == pytest.approx(-due.best_score_, rel=1e-12)
        assert found.test == pytest.approx(-due.score(X[~train], y[~train]), rel=1e-12)
    final = GridSearchCV(model, space, scoring=scoring, cv=PredefinedSplit(fold_of)).fit(X, y)
    assert record.conclusions.selected.params == final.best_params_
    assert record.conclusions.selected.validation == pytest.approx(-final.best_score_, rel=1e-12)


@pytest.mark.parametrize(
    ("space", "settings", "fits"),
    [
        (ALPHAS, {}, 3 * 15 + 1),
        (RANGE, {"sampler": "random", "trials": 5}, 5 * 15 + 1),
        (RANGE, {"trials": 12}, 12 * 15 + 1),
        (ALPHAS, {"protocol": NestedCV(4, "shared", repeats=2)}, 3 * (2 * 6 + 4) + 4 + 1),
        (ALPHAS, {"time": np.arange(80)}, 3 * (5 + 1) + 1),
    ],
)
def test_each_fit_is_made_once_and_every_search_has_all_its_scores(space, settings, fits, tmp_path):
    candidate = Candidate(Moody(diary=str(tmp_path)), {"alpha": space})
    settings = {"candidates": {"m": candidate}, "protocol": SHARED} | settings
    record, plan = record_of(X, Y, **settings), study_of(X, Y, **settings).plan
    assert len(list(tmp_path.glob("fit-*"))) == plan.n_fits == fits
    assert len(record.fits) == plan.n_tasks


@pytest.mark.parametrize("settings", [{}, {"pruner": "median"}])
def test_test_rows_change_nothing_that_their_split_chose(settings):
    candidates = {"m": Candidate(Ridge(), {"alpha": RANGE}, trials=16)}
    settings = settings | {"candidates": candidates, "protocol": NestedCV(KFold(3), "shared")}
    y = Y.copy()
    y[:27] = np.random.default_rng(1).normal(0, 30, 27)
    before, after = (record_of(X, each, **settings).trials.drop(columns="seconds") for each in (Y, y))
    pd.testing.assert_frame_equal(before[before["fold"] == 0], after[after["fold"] == 0])
    assert list(before["params"][before["fold"] == 1]) != list(after["params"][after["fold"] == 1])


@pytest.mark.slow
def test_the_result_depends_on_neither_the_workers_nor_the_cache(monkeypatch):
    candidates = {"m": Candidate("ridge_polynomial", trials=14), "r": Candidate(Ridge(), {"alpha": ALPHAS})}
    settings = {"candidates": candidates, "protocol": NestedCV(3, "shared"), "oracle": True}
    due = numbers_of(record_of(X, Y, **settings))
    assert numbers_of(record_of(X, Y, n_jobs=2, **settings)) == due
    monkeypatch.setattr(cache, "MOST_BYTES", 1)
    assert numbers_of(record_of(X, Y, **settings)) == due


def test_rows_that_fail_one_search_do_not_fail_its_twin():
    table = pd.DataFrame({"x": X[:, 0], "kind": ["new", *np.resize(["a", "b"], 79)]})
    strict = make_pipeline(make_column_transformer((OneHotEncoder(), ["kind"])), Ridge())
    lenient = make_pipeline(make_column_transformer(("passthrough", ["x"])), Ridge())
    protocol = NestedCV(KFold(4), "shared")
    fits = record_of(table, 5 * X[:, 0], candidates={"a": strict, "b": lenient}, protocol=protocol).fits
    inner = fits.query("candidate == 'a' and kind == 'inner'")
    assert list(inner["status"] == "failed") == list((inner["fold"] != 0) & (inner["split"] == 0))


@pytest.mark.parametrize(
    ("protocol", "roles"),
    [
        (NestedCV(4, "shared", gap=3), {"time": np.arange(80) // 2}),
        (NestedCV(ShuffleSplit(3, random_state=0), "shared"), {}),
        (NestedCV("loo", "shared"), {"groups": np.arange(80) % 4}),
    ],
)
def test_an_inner_split_stays_inside_its_outer_training_rows(protocol, roles):
    record = record_of(X, Y, candidates={"m": Ridge()}, protocol=protocol, metric="mse", **roles)
    fits = record.fits.query("kind == 'inner'")
    for fold, number, score in fits[["fold", "split", "validation"]].to_numpy():
        split = record.folding.at(fold, number)
        assert {*split.train, *split.held} <= set(record.folding.at(fold, None).train)
        errors = Ridge().fit(X[split.train], Y[split.train]).predict(X[split.held]) - Y[split.held]
        assert score == pytest.approx(np.mean(errors**2))


def test_permutations_work():
    record = record_of(X, Y, candidates={"m": Ridge()}, protocol=NestedCV(3, "shared"), permutations=3)
    assert record.conclusions.permutation.p_value == 0.25


def test_two_outer_folds_are_refused():
    with pytest.raises(MlselError, match=r"protocol\.inner.*three or more"):
        study_of(X, Y, candidates={"m": Ridge()}, protocol=NestedCV(2, "shared"))


def test_a_preset_shares_its_folds_unless_the_study_says_otherwise():
    def shares(**settings):
        return study_of(X, Y, **settings).plan.protocol.shares_folds

    assert shares() and shares(preset="thorough") and shares(protocol=NestedCV(outer=4))
    assert not shares(protocol=NestedCV(4, 5)) and not shares(protocol=NestedCV(outer=2))
    assert not shares(candidates={"m": Ridge()})
