"""Subgroups, importance and a baseline of the user's own, against scikit-learn."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import metrics
from sklearn.dummy import DummyRegressor
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import cross_val_score

from mlsel_plugin import Candidate, Holdout, KFoldCV, MlselError, NestedCV, Result
from mlsel_plugin.config.describing import describe, differences
from mlsel_plugin.config.planning import study_of
from mlsel_plugin.data.subgroups import Partition
from tests.support import codes, record_of

ROWS, random = 600, np.random.default_rng(0)
TABLE = pd.DataFrame(random.normal(size=(ROWS, 3)), columns=["strong", "weak", "noise"])
SITE = pd.Series(random.choice(["Oslo", "Köln", "=Rome"], ROWS), name="site")
Y = 3 * TABLE["strong"] + TABLE["weak"] + random.normal(size=ROWS) * np.where(SITE == "Oslo", 2, 1)
LABELS, WEIGHTS = np.where(Y > 0, "yes", "no"), random.uniform(0.5, 2, ROWS)
DAYS = pd.Series(pd.date_range("2023-01-01", periods=ROWS), name="day")


def result_of(X=TABLE, y=Y, model=None, **settings):
    model = model or (LogisticRegression() if y is LABELS else Ridge())
    record = record_of(X, y, **{"candidates": {"model": model}, "protocol": NestedCV(3, 2)} | settings)
    return Result("", "", None, True, record, lambda: None)


def warned(result):
    return {warning.code: warning.message for warning in result.warnings}


@pytest.mark.parametrize(
    ("y", "metric", "oracle", "column"),
    [
        (Y, "rmse", metrics.root_mean_squared_error, "prediction"),
        (Y, "r2", metrics.r2_score, "prediction"),
        (LABELS, "log_loss", metrics.log_loss, "proba_yes"),
        (LABELS, "accuracy", metrics.accuracy_score, "prediction"),
        (LABELS, "roc_auc", metrics.roc_auc_score, "proba_yes"),
        (Y, "max_error", lambda y, p, sample_weight: metrics.max_error(y, p), "prediction"),
    ],
)
def test_a_subgroup_has_the_score_of_its_held_out_rows(y, metric, oracle, column):
    weights = None if metric == "max_error" else WEIGHTS
    protocol = NestedCV(3, 2, repeats=2)
    result = result_of(y=y, subgroups=SITE, metric=metric, sample_weight=weights, protocol=protocol)
    found, rows = result.by("site"), result.predictions
    assert list(found) == ["group", "rows", "value", "low", "high", "baseline", "skill"]
    assert dict(zip(found["group"], found["rows"], strict=True)) == dict(SITE.value_counts())
    for each in found.itertuples():
        own = rows[(SITE[rows["row"]] == each.group).to_numpy()]
        assert each.value == pytest.approx(oracle(own["y"], own[column], sample_weight=own.get("weight")))
        assert each.low < each.value < each.high


def test_only_a_subgroup_that_is_worse_earns_a_warning():
    result = result_of(subgroups={"site": SITE, "lot": np.arange(ROWS) % 20})
    assert 'where "site" is "Oslo"' in warned(result)["worse_subgroup"]
    assert "23 subgroups" in warned(result)["worse_subgroup"]
    flagged = [
        e["group"] for own in result.to_dict()["subgroups"].values() for e in own if e["clearly_worse"]
    ]
    assert flagged == ["Oslo"]


def test_groups_and_periods_need_no_declaration():
    grouped = result_of(TABLE.assign(site=SITE), groups="site", protocol=Holdout(), metrics=["mae"])
    (tested,) = grouped.by("site", "mae").itertuples()
    assert tested.low < tested.value == pytest.approx(grouped.estimates["mae"].value)
    timed = result_of(time=DAYS)
    months = DAYS[timed.predictions["row"]].dt.strftime("%Y-%m").value_counts().sort_index()
    assert timed.by("day")[["group", "rows"]].to_numpy().tolist() == list(map(list, months.items()))
    assert timed.to_dict()["subgroups"] == {} and timed.importance is None
    with pytest.raises(MlselError, match='no subgroups by "site"'):
        timed.by("site")


def test_subgroups_follow_their_rows_past_those_without_a_target():
    y, kinds = Y.mask(np.arange(ROWS) < 100), pd.Series(np.arange(ROWS) // 200).mask(np.arange(ROWS) > 589)
    found = result_of(y=y, subgroups={"kind": kinds}, drop_missing_target=True).to_dict()["subgroups"]["kind"]
    assert [(each["group"], each["rows"]) for each in found] == [(0, 100), (1, 200), (2, 190), (None, 10)]


def test_rows_of_one_group_count_as_one_in_an_interval():
    twice = np.repeat(np.arange(100), 6)
    copies = {"X": TABLE.iloc[twice], "y": Y.iloc[twice], "subgroups": {"all": np.ones(ROWS)}}
    found = (result_of(**copies, groups=groups).by("all") for groups in (False, twice, None))
    shuffled, grouped, together = ((each["high"] - each["low"])[0] for each in found)
    assert min(grouped, together) > 2 * shuffled


@pytest.mark.parametrize(
    ("column", "labels"),
    [
        (np.arange(100) + 0.5, ["0.5 to 24.5", "25.5 to 49.5", "50.5 to 74.5", "75.5 to 99.5"]),
        (pd.date_range("2020-01-01", "2022-06-01", tz="Asia/Tokyo")[::30][:25], ["2020-01"]),
        (pd.to_datetime(["2020-01-02", None, "2020-01-01"]), ["2020-01-01", "2020-01-02", None]),
        (pd.Categorical(["low", "high"], ["low", "unseen", "high"], ordered=True), ["low", "high"]),
        ([True, False], [False, True]),
    ],
)
def test_a_column_is_cut_by_its_kind(column, labels):
    assert Partition.of(pd.Series(column)).labels[: len(labels)] == labels


def test_private_rows_keep_back_groups_and_small_subgroups():
    named = {"who": np.where(np.arange(ROWS) < 9, "rare", "common"), "site": "site"}
    result = result_of(groups=SITE, subgroups=named, log_rows=False, importance=True, protocol=Holdout())
    assert result.by("site")["rows"].sum() == result.by("who")["rows"].sum() == len(result.predictions)
    result = result_of(groups=SITE.rename("site"), subgroups=named, log_rows=False, protocol=KFoldCV(3))
    shared = result._record.shared()
    text = shared.summary.model_dump_json()
    assert "common" in text and not any(word in text for word in ('"rare"', "Oslo"))
    loaded = Result("", "", None, True, shared, lambda: None)
    pd.testing.assert_frame_equal(loaded.by("who"), result.by("who").head(1))
    with pytest.raises(MlselError, match="log_rows off"):
        loaded.by("site")


@pytest.mark.parametrize("protocol", [NestedCV(3, 2), NestedCV(3, "shared"), Holdout(test=0.5)])
def test_importance_is_scikit_learns_on_the_test_rows(protocol):
    result = result_of(importance=True, metric="mse", sample_weight=WEIGHTS, protocol=protocol)
    due = []
    for split in result.splits[result.splits["split"].isna()].itertuples():
        model = Ridge().fit(TABLE.iloc[split.train], Y[split.train], WEIGHTS[split.train])
        test = {"X": TABLE.iloc[split.test], "y": Y[split.test], "sample_weight": WEIGHTS[split.test]}
        shuffled = permutation_importance(model, **test, scoring="neg_mean_squared_error", random_state=0)
        due.append(shuffled.importances_mean)
    found = result.importance
    assert list(found) == ["feature", "value", "low", "high"] and list(found["feature"]) == list(TABLE)
    assert list(found["value"]) == pytest.approx(np.mean(due, axis=0), rel=0.15, abs=0.03)
    assert found["low"][0] > 0 and found["low"][2] <= 0 <= found["high"][2]


def test_importance_is_the_same_in_every_container_and_0_for_a_column_that_is_not_used():
    found = []
    for X, unused in ((TABLE, "strong"), (pl.from_pandas(TABLE), "strong"), (TABLE.to_numpy(), 0)):
        own = Candidate(LogisticRegression(), drop=[unused])
        frame = result_of(X, LABELS, own, importance=True, metric="roc_auc").importance.set_index("feature")
        assert list(frame.loc[unused]) == [0, 0, 0] and frame["value"].iloc[0] > 0.05
        found.append(frame.to_numpy())
    np.testing.assert_allclose(found[1:], found[:1] * 2)


def test_a_column_that_is_constant_in_each_test_group_has_its_importance():
    site = np.arange(ROWS) % 6
    X = pd.DataFrame({"level": site * 1.0, "text": SITE})
    own = Candidate(Ridge(), preprocess="auto")
    found = result_of(X, site + Y / 10, own, groups=site, protocol=NestedCV("loo", 2), importance=True)
    assert found.importance["feature"][0] == "level" and found.importance["value"][0] > 1


def test_a_column_as_baseline_shows_that_copying_beats_the_model():
    walk = pd.Series(random.normal(size=ROWS).cumsum())
    X = TABLE.assign(lag=walk.shift(1))  # its one gap is never held out
    own = Candidate(Ridge(), drop=["lag"])
    result = result_of(
        X, walk, own, time=DAYS, baseline={"column": "lag"}, sample_weight=WEIGHTS, metric="mae"
    )
    tests = result.splits[result.splits["split"].isna()]["test"]
    due = [metrics.mean_absolute_error(walk[t], X["lag"][t], sample_weight=WEIGHTS[t]) for t in tests]
    assert result.baseline.estimate.value == pytest.approx(np.mean(due))
    assert result.baseline.skill < 0 and 'the column "lag"' in warned(result)["no_better_than_baseline"]


@pytest.mark.parametrize("positive", ["yes", "no"])
def test_a_baseline_column_holds_labels_or_the_positive_class_probability(positive):
    chance = 1 / (1 + np.exp(-TABLE["strong"] if positive == "yes" else TABLE["strong"]))
    rule = np.where(TABLE["strong"] > 0, "yes", "no")
    for column, metric, due in (
        (chance, "brier", metrics.brier_score_loss(LABELS, chance, pos_label=positive)),
        (chance, "accuracy", np.mean(rule == LABELS)),
        (rule, "accuracy", np.mean(rule == LABELS)),
        (rule, "roc_auc", metrics.roc_auc_score(LABELS, rule == "yes")),
    ):
        result = result_of(y=LABELS, baseline={"column": column}, metric=metric, positive=positive)
        assert result.baseline.estimate.pooled == pytest.approx(due)


def test_an_estimator_as_baseline_is_fitted_in_each_split():
    result = result_of(baseline=Candidate(LinearRegression(), features=["weak"]), metric="mse")
    splits = result.splits[result.splits["split"].isna()][["train", "test"]].to_numpy().tolist()
    due = cross_val_score(LinearRegression(), TABLE[["weak"]], Y, cv=splits, scoring="neg_mean_squared_error")
    assert result.baseline.estimate.value == pytest.approx(-due.mean())
    assert result.baseline.name == "LinearRegression on weak"
    failed = result_of(baseline=DummyRegressor(strategy="constant"))
    assert failed.baseline is None and "no_better_than_baseline" in codes(failed)


def test_resuming_sees_another_baseline():
    given = None, {"column": "weak"}, {"column": "noise"}, Ridge(), Ridge(2)
    setups = [describe(study_of(TABLE, Y, candidates={"r": Ridge()}, baseline=each)) for each in given]
    assert all(bool(differences(a, b)) == (a is not b) for a in setups for b in setups)


def test_explaining_chooses_nothing_and_test_targets_reach_no_choice():
    def run(y, **settings):
        space = {"alpha": [0.1, 30, 1000]}
        candidates = {"all": Candidate(Ridge(), space), "few": Candidate(Ridge(), space, drop=["noise"])}
        return result_of(y=y, candidates=candidates, **settings)

    asked = {"importance": True, "subgroups": SITE, "baseline": LinearRegression()}
    plain, explained = run(Y), run(Y, **asked)
    assert (plain.candidates, plain.estimate) == (explained.candidates, explained.estimate)
    test = plain.splits[plain.splits["split"].isna()]["test"].iloc[0]
    changed = run(Y.mask(Y.index.isin(test), 100 * TABLE["noise"]), **asked)
    for table in ("predictions", "baseline"):
        before, after = (r._record.frame(table).query("fold == 0") for r in (explained, changed))
        pd.testing.assert_frame_equal(before.drop(columns="y"), after.drop(columns="y"))
        assert not before["y"].equals(after["y"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"subgroups": ["waek"]}, 'subgroups.waek: There is no column "waek". Did you mean "weak"'),
        ({"subgroups": {"site": SITE[:5]}}, "It has 5 values, and X has 600 rows"),
        ({"subgroups": SITE[::-1]}, "have different indexes"),
        ({"subgroups": SITE.to_numpy()}, "Give the names of columns"),
        ({"subgroups": SITE, "metric": lambda model, X, y: 0}, "needs the model itself"),
        ({"importance": True, "protocol": KFoldCV()}, "there are none"),
        ({"baseline": "weak"}, 'baseline: Give {"column": name}'),
        ({"baseline": {"column": SITE}}, "must hold a finite number"),
        ({"baseline": {"column": Y.shift(1)}}, "data row 1 has a gap"),
        ({"baseline": LogisticRegression()}, "baseline: LogisticRegression is for classification"),
        ({"baseline": Candidate(Ridge(), {"alpha": [1, 2]})}, "not tuned"),
    ],
)
def test_what_cannot_work_is_refused_before_any_fit(settings, message):
    with pytest.raises(MlselError, match=message):
        study_of(TABLE, Y, candidates={"r": Ridge()}, **settings)


def test_labels_are_no_baseline_for_probabilities():
    with pytest.raises(MlselError, match='holds labels, and "log_loss" needs probabilities'):
        study_of(TABLE, LABELS, candidates={"l": LogisticRegression()}, baseline={"column": LABELS})


def test_a_second_metric_has_its_own_best_constant():
    settings = {"metrics": ["pinball@0.9"], "subgroups": {"site": SITE}}
    high = DummyRegressor(strategy="quantile", quantile=0.9)
    result = result_of(TABLE, Y, candidates={"m": high}, **settings)
    assert abs(result.by("site", "pinball@0.9")["skill"].median()) < 0.05
