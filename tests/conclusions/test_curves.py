"""Effects and the learning curve, against scikit-learn."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.inspection import partial_dependence
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import mean_squared_error
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeRegressor

from mlsel_plugin import Candidate, Holdout, KFoldCV, MlselError, NestedCV
from mlsel_plugin.api.runner.core import run_study
from mlsel_plugin.config.files.studyfile import Origin, load_study
from mlsel_plugin.config.planning import study_of
from mlsel_plugin.data.dataset import Dataset
from mlsel_plugin.data.grids import grid_of
from mlsel_plugin.report import wording
from mlsel_plugin.report.page import render
from tests.commands import ROOT
from tests.conclusions.test_explanations import DAYS, LABELS, ROWS, SITE, TABLE, WEIGHTS, Y, result_of
from tests.support import codes, messy_table

THREE = np.array(["low", "middle", "high"])[np.digitize(Y, [-2, 2])]
NUMBERED = TABLE.assign(row=np.arange(ROWS))
PAIR = {
    "line": Candidate(Ridge(), features=["noise", "strong"]),
    "tree": Candidate(DecisionTreeRegressor(max_depth=3, random_state=0), features=["weak", "strong"]),
}


def outer_splits(result):
    return result.splits[result.splits["split"].isna()][["train", "test"]].to_numpy().tolist()


def dependence(model, X, column, at, **more):
    """The oracle's curves for one column, a row for each class."""
    values = {"custom_values": {column: list(at)}, "method": "brute"}
    return partial_dependence(model, X, [column], **values, **more)["average"]


@pytest.mark.parametrize(
    ("y", "model", "protocol"),
    [
        (Y, DecisionTreeRegressor(max_depth=4, random_state=0), NestedCV(3, "shared")),
        (LABELS, LogisticRegression(), NestedCV(3, 2)),
        (THREE, LogisticRegression(), Holdout()),
    ],
)
def test_effects_are_scikit_learns_partial_dependence_on_the_test_rows(y, model, protocol):
    result = result_of(y=y, model=model, effects=True, sample_weight=WEIGHTS, protocol=protocol)
    found = result.effects
    assert list(found.drop(columns="label") if y is THREE else found) == [
        "feature",
        "at",
        "value",
        "low",
        "high",
    ]
    assert found["feature"][0] == "strong"
    splits = outer_splits(result)
    models = [clone(model).fit(TABLE.iloc[train], y[train], WEIGHTS[train]) for train, _ in splits]
    for column, own in found.groupby("feature"):
        curves = [
            dependence(fitted, TABLE.iloc[test], column, own["at"].unique(), sample_weight=WEIGHTS[test])
            for fitted, (_, test) in zip(models, splits, strict=True)
        ]
        due = np.mean(curves, axis=0)
        aligned = [curve - curve.mean(axis=1, keepdims=True) + due.mean(axis=1)[:, None] for curve in curves]
        np.testing.assert_allclose(own["value"], due.ravel())
        aligned = aligned if y is Y else np.clip(aligned, 0, 1)
        np.testing.assert_allclose(own["low"], np.min(aligned, axis=0).ravel())
        np.testing.assert_allclose(own["high"], np.max(aligned, axis=0).ravel())


def test_effects_are_of_the_positive_class_even_without_probabilities():
    result = result_of(y=LABELS, model=LinearSVC(), effects=True, metric="accuracy", positive="no")
    strong = result.effects.query("feature == 'strong'")["value"]
    assert strong.iloc[0] > 0.95 and strong.iloc[-1] < 0.05
    assert 'the share of rows called "no" falls with strong and weak\n' in repr(result)
    assert result.effects["low"].min() == 0 and result.effects["high"].max() == 1


def test_both_curves_are_those_of_each_folds_blend():
    result = result_of(
        candidates=PAIR, blend=True, effects=True, learning_curve=True, time=DAYS, metric="mse"
    )
    weak = result.effects.query("feature == 'weak'")
    half = result.learning_curve.iloc[-2]
    curves, scores = [], []
    for (train, test), fold in zip(outer_splits(result), result.to_dict()["blend"]["folds"], strict=False):
        curve = predicted = 0
        for name, weight in fold["weights"].items():
            own = make_column_transformer(("passthrough", PAIR[name].features))
            model = make_pipeline(own, clone(PAIR[name].model)).fit(TABLE.iloc[train], Y[train])
            curve += weight * dependence(model, TABLE.iloc[test], "weak", weak["at"])[0]
            latest = train[-(len(train) // 2) :]
            predicted += weight * model.fit(TABLE.iloc[latest], Y[latest]).predict(TABLE.iloc[test])
        curves.append(curve)
        scores.append(mean_squared_error(Y[test], predicted))
    assert np.ptp(weak["value"]) > 0
    np.testing.assert_allclose(weak["value"], np.mean(curves, axis=0))
    assert half["value"] == pytest.approx(np.mean(scores))


@pytest.mark.slow
def test_each_kind_of_column_has_effects_in_its_own_units_in_every_container():
    table, y = messy_table()
    table = table.drop(columns="empty")
    found = []
    for X in (table, pl.from_pandas(table), pa.Table.from_pandas(table)):
        own = Candidate(Ridge(), preprocess="auto")
        result = result_of(X, y, own, effects=True, protocol=NestedCV(2, 2), groups=False, time=False)
        found.append(result.effects)
        pd.testing.assert_frame_equal(found[-1], found[0])
    at = found[0].groupby("feature")["at"].agg(list)
    assert set(at.index) == {"size", "rooms", "town", "new", "day"}
    assert (at["rooms"], at["new"], at["town"][:3]) == (
        [1, 2, 3, 4],
        [False, True],
        ["=Rome", "Köln", "Oslo"],
    )
    assert table["day"].min() < pd.to_datetime(at["day"]).min() < pd.to_datetime(at["day"]).max()
    towns = found[0].query("feature == 'town'").set_index("at")["value"]
    assert towns["Oslo"] - towns["Köln"] == pytest.approx(4, abs=0.5)
    assert "Köln" in render(result._record) and "| town | Oslo |" in result.table("markdown", of="effects")


@pytest.mark.parametrize(
    ("moments", "first"),
    [
        (pd.date_range("2024-03-01", periods=100, freq="min", tz="Asia/Tokyo"), "2024-03-01 00:10:00"),
        (pd.date_range("2024-03-01", periods=100, tz="Europe/Oslo"), "2024-03-08"),  # day 19,790
    ],
)
def test_dates_take_round_steps_on_their_own_clock(moments, first):
    grid = grid_of(Dataset(pd.DataFrame({"when": moments}), np.zeros(100), "regression"), 0, 0)
    assert grid.at[0] == first and grid.column["when"].dtype == moments.dtype
    assert grid.column["when"][0] == pd.Timestamp(first, tz=moments.tz)


def test_whole_numbers_in_an_array_stay_whole():
    X = np.random.default_rng(0).integers(0, [20, 1000], (ROWS, 2))
    found = result_of(X, X @ [3.0, 0.5], LinearRegression(), effects=True, groups=False).effects
    for column, slope in enumerate([3, 0.5]):
        own = found[found["feature"] == column]
        np.testing.assert_allclose(np.diff(own["value"]), slope * np.diff(own["at"]))


def test_a_category_that_some_folds_model_refuses_is_left_out():
    first_test = outer_splits(result_of())[0][1]
    X = TABLE.assign(site=SITE.mask(SITE.index.isin(first_test[:3]), "Bern"))
    encoder = OneHotEncoder(handle_unknown="ignore")

    class Picky(Ridge):
        def predict(self, X):
            if (X.sum(axis=1) == 0).sum() > 3:
                raise ValueError("Too many unknown categories.")
            return super().predict(X)

    model = make_pipeline(make_column_transformer((encoder, ["site"])), Picky())
    found = result_of(X, Y, model, effects=True).effects
    assert found.query("feature == 'site'")["at"].tolist() == ["=Rome", "Köln", "Oslo"]


def test_private_rows_give_away_no_value_and_no_rare_label():
    person = np.arange(ROWS) // 20
    X = TABLE.assign(
        job=np.where(person == 0, "astronaut", SITE), age=np.where(person == 1, 107, 30 + person % 2)
    )
    asked = {"effects": True, "learning_curve": True, "groups": person}
    for log_rows in (True, False):
        record = result_of(X, Y, Candidate(Ridge(), preprocess="auto"), log_rows=log_rows, **asked)._record
        at = record.shared().frame("effects")["at"]
        assert {'"astronaut"', "107"} & set(at) == ({'"astronaut"', "107"} if log_rows else set())
        assert not set(at) & set(map(str, TABLE.to_numpy().ravel())) and '"Oslo"' in set(at)
        assert ("astronaut" in record.summary.model_dump_json() + render(record)) == log_rows


class Watched(LinearRegression):
    """Notes the rows of each fit. The last column is the row's number."""

    fitted_on = []  # noqa: RUF012

    def fit(self, X, y, sample_weight=None):
        self.fitted_on.append(np.asarray(X)[:, -1].astype(int))
        return super().fit(X, y, sample_weight)


@pytest.mark.parametrize(
    "roles", [{"time": False}, {"groups": np.arange(ROWS) % 60}, {"time": np.arange(ROWS) // 4}]
)
def test_the_learning_curve_has_the_scores_of_nested_shares_and_ends_at_the_estimate(roles):
    Watched.fitted_on.clear()
    settings = {"metric": "mse", "sample_weight": WEIGHTS, "protocol": Holdout(test=0.3)}
    result = result_of(NUMBERED, Y, Watched(), learning_curve=True, **settings, **roles)
    ((train, test),) = outer_splits(result)
    found = result.learning_curve
    assert list(found) == ["rows", "train", "value", "low", "high"]
    np.testing.assert_allclose(found["rows"], len(train) / np.array([16, 8, 4, 2, 1]), atol=5)
    estimate = result.estimate
    assert found.iloc[-1, 2:].tolist() == [estimate.value, estimate.low, estimate.high]

    by_size = {len(rows): rows for rows in Watched.fitted_on}
    before = set()
    for point in found.itertuples():
        rows = by_size[point.rows]
        assert before < set(rows) <= set(train)
        before = set(rows)
        left = np.setdiff1d(train, rows)
        if "groups" in roles:
            assert not set(roles["groups"][rows]) & set(roles["groups"][left])
        elif roles["time"] is not False:
            assert (roles["time"][left] < roles["time"][rows].min()).all()
        model = LinearRegression().fit(NUMBERED.iloc[rows], Y[rows], WEIGHTS[rows])
        for score, own in ((point.train, rows), (point.value, test)):
            due = mean_squared_error(Y[own], model.predict(NUMBERED.iloc[own]), sample_weight=WEIGHTS[own])
            assert score == pytest.approx(due)
        assert point.low < point.value < point.high


@pytest.mark.parametrize("metric", ["rmse", "r2"])
def test_the_last_doubling_is_a_clear_gain_only_where_rows_are_short(metric):
    settings = {"learning_curve": True, "metric": metric, "protocol": NestedCV(10, 2)}
    hungry = result_of(TABLE, TABLE @ [3, 2, 1], KNeighborsRegressor(), **settings)
    gain = hungry.to_dict()["learning_curve"]["gain"]
    assert (
        0 < gain["low"] < gain["value"] == pytest.approx(abs(hungry.learning_curve["value"].diff().iloc[-1]))
    )
    assert "going from 270 to 540 rows gained" in repr(hungry)
    assert "showed no clear gain" in repr(result_of(**settings))


def test_every_share_has_each_class_and_the_folds_decision():
    rare = np.where(Y.quantile(0.97) < Y, "yes", "no")
    found = result_of(
        y=rare, model=LogisticRegression(), learning_curve=True, threshold=1e-300, metric="recall"
    )
    assert found.learning_curve["value"].tolist() == [1] * 5


def test_a_model_of_averaged_fits_is_made_in_that_way_from_fewer_rows():
    Watched.fitted_on.clear()
    result = result_of(
        NUMBERED,
        Y,
        Watched(),
        learning_curve=True,
        final="average",
        protocol=KFoldCV(2, test=0.2),
        time=False,
    )
    sizes = np.reshape([len(rows) for rows in Watched.fitted_on if len(rows) < 200], (-1, 2)).sum(axis=1)
    assert sizes.tolist() == result.learning_curve["rows"].tolist()[:-1] == [30, 60, 120, 240]


def test_a_share_that_cannot_be_fitted_is_left_out():
    result = result_of(model=KNeighborsRegressor(250), learning_curve=True, protocol=NestedCV(3, 4))
    assert result.learning_curve["rows"].tolist() == [400] and "failed_fits" not in codes(result)
    assert "could not be fitted on half" in repr(result) and "Learning curve" not in render(result._record)


@pytest.mark.parametrize("blend", [False, True])
def test_the_curves_choose_nothing_and_test_targets_reach_no_fit(blend):
    settings = {"candidates": PAIR, "blend": blend, "protocol": NestedCV(3, "shared")}
    asked = {"effects": True, "learning_curve": True} | settings
    plain, explained = result_of(**settings), result_of(**asked)
    assert (plain.selected, plain.estimate) == (explained.selected, explained.estimate)
    test = outer_splits(plain)[0][1]
    changed = result_of(y=Y.mask(Y.index.isin(test), 100 * TABLE["noise"]), **asked)
    for table, scored in (("effects", []), ("learning_curve", ["value"])):
        before, after = (each._record.frame(table).query("fold == 0") for each in (explained, changed))
        pd.testing.assert_frame_equal(before.drop(columns=scored), after.drop(columns=scored))
    assert (before["value"] < after["value"]).all()


@pytest.mark.slow
def test_the_curves_do_not_depend_on_the_workers():
    asked = {"candidates": PAIR, "blend": True, "effects": True, "learning_curve": True}
    assert result_of(n_jobs=2, **asked).to_dict() == result_of(**asked).to_dict()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"effects": True, "protocol": KFoldCV()}, "effects: It is measured on test rows"),
        ({"learning_curve": True, "protocol": KFoldCV()}, "learning_curve: It is measured on test rows"),
        ({"effects": True, "y": np.c_[Y, Y**2]}, "effects: It is for one target"),
        ({"effects": True, "log_rows": False, "protocol": NestedCV(100, 2)}, "give those rows away"),
    ],
)
def test_what_cannot_work_is_refused_before_any_fit(given, message):
    with pytest.raises(MlselError, match=message):
        study_of(**{"X": TABLE, "y": Y, "candidates": {"r": Ridge()}} | given)


@pytest.mark.slow
def test_the_project_of_house_prices_answers_the_three_next_questions():
    study = load_study(Origin("study.yaml", str(ROOT / "projects" / "house_prices"), None, ["n_jobs=1"]))
    lines = dict(wording.answer(run_study(study).record.summary))
    assert lines["Ranges"].startswith("90% ranges hold")
    assert lines["Effects"] == "the prediction rises with quality, area and built"
    assert lines["More rows"].startswith("going from 249 to 498 rows")


@pytest.mark.parametrize("blend", [False, True])
def test_each_share_learns_its_own_threshold(blend):
    """A strong penalty flattens the probabilities of few rows, though their ranking is as good."""
    random = np.random.default_rng(0)
    X = random.normal(size=(900, 2))
    y = (X[:, 0] + random.normal(0, 0.5, 900) > 0.9).astype(int)
    candidates = {
        "m": LogisticRegression(C=0.01),
        "other": Candidate(LogisticRegression(C=0.01), features=[0]),
    }
    settings = {"metric": "recall", "threshold": {"precision": 0.7}, "learning_curve": True, "blend": blend}
    study = study_of(X, y, candidates=candidates, protocol=NestedCV(3, 2), n_jobs=1, **settings)
    *_, quarter, half, whole = run_study(study).record.conclusions.learning_curve.points
    assert whole.value > 0.6
    assert [quarter.value, half.value] == pytest.approx([whole.value] * 2, abs=0.07)


def test_a_threshold_in_time_keeps_the_small_shares():
    settings = {"time": np.arange(ROWS), "threshold": "tune", "metric": "accuracy", "learning_curve": True}
    settings["protocol"] = Holdout()
    with_threshold = result_of(y=LABELS, **settings).learning_curve
    assert (
        len(with_threshold) == len(result_of(y=LABELS, **settings | {"threshold": None}).learning_curve) > 3
    )
