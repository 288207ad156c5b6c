"""A range for each prediction: learned, measured, delivered and checked on new rows."""

import copy
import json
import pickle
import signal
import subprocess
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.stats import norm
from sklearn.base import clone
from sklearn.dummy import DummyRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold
from sklearn.tree import DecisionTreeRegressor

import mlsel_plugin as mlsel
from mlsel_plugin.api.evaluation.wording import as_text, render
from mlsel_plugin.api.runner.core import run_study
from mlsel_plugin.api.verify.ranges import check_ranges
from mlsel_plugin.config.planning import study_of
from mlsel_plugin.data.dataset import Dataset
from mlsel_plugin.features.ranges import RangesFeature
from mlsel_plugin.record.storage import Record
from mlsel_plugin.stats.ranges import learn_rule
from tests.commands import SMALL, call, call_json, environment_without_mlsel, write_study
from tests.delivery.frames import TYPES, Exacting, draw_column, post, save
from tests.delivery.frames import as_text as as_cells
from tests.evaluation.models import judged, trained, warnings_of
from tests.support import codes

SPREAD = {"calm": 1, "wild": 4}
RIDGE = mlsel.Candidate(Ridge(), preprocess="auto")
BOTH = {"line": RIDGE, "tree": mlsel.Candidate(DecisionTreeRegressor(max_depth=3), features=["a"])}


def table(rows, seed=0):
    """The noise is four times as large in one kind of row."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame({"a": random.normal(size=rows), "kind": random.choice(list(SPREAD), rows)})
    return X, 3 * X["a"].to_numpy() + X["kind"].map(SPREAD).to_numpy() * random.normal(size=rows)


X, Y = table(300)


def studied(X, y, **settings):
    usual = {"candidates": {"m": RIDGE}, "protocol": mlsel.NestedCV(2, 2), "ranges": 0.9, "n_jobs": 1}
    return run_study(study_of(X, y, **usual | settings))


def is_inside(y, ends):
    return ((ends["low"] <= y) & (y <= ends["high"])).to_numpy()


def rule_of(X, y, **roles):
    """The rule of a model that always predicts 0."""
    return learn_rule(Dataset(X, y, "regression", **roles), np.arange(len(y)), np.zeros(len(y)), 0.9, 0)


def test_the_ranges_are_near_the_true_quantiles_of_each_kind_of_row():
    model = studied(*table(2000), protocol=mlsel.Holdout(0.5, 0.1)).evidence.model
    new, y = table(5000, seed=1)
    ends = model.predict_range(new)
    for kind, spread in SPREAD.items():
        is_own = new["kind"] == kind
        width = (ends["high"] - ends["low"])[is_own].mean()
        assert width == pytest.approx(2 * norm.ppf(0.95) * spread, rel=0.15)
        assert is_inside(y, ends)[is_own].mean() == pytest.approx(0.9, abs=0.04)


def test_each_tail_is_its_own_and_follows_the_weights():
    y, flat = np.random.default_rng(0).exponential(size=3000), np.zeros((3000, 1))
    ends = rule_of(flat, y).around(flat[:1], [0])
    assert list(ends.iloc[0]) == pytest.approx(np.quantile(y, [0.05, 0.95]), rel=0.05)
    weights = np.where(y > 1, 9.0, 1) * (y < 4)
    due = np.quantile(y, [0.05, 0.95], weights=weights, method="inverted_cdf")
    assert list(rule_of(flat, y, weights=weights).around(flat[:1], [0]).iloc[0]) == pytest.approx(
        due, rel=0.1
    )
    assert rule_of(flat, y).around(flat[:1], [-2])["low"].item() == 0
    assert list(rule_of(flat, 0 * y).around(flat[:1], [3]).iloc[0]) == [3, 3]


def test_ranges_hold_for_new_groups_although_the_features_name_the_old_ones():
    def draw(size, random):
        groups = np.repeat(np.arange(size), 30)
        noise = random.normal(size=size)[groups] + random.normal(0, 0.2, len(groups))
        return random.normal(size=(size, 2))[groups], noise, groups

    shares = []
    for random in map(np.random.default_rng, range(8)):
        (old, y, groups), (new, truth, _) = draw(20, random), draw(200, random)
        shares.append(is_inside(truth, rule_of(old, y, groups=groups).around(new, 0 * truth)).mean())
    assert 0.86 < np.mean(shares) < 0.97


def test_the_result_is_that_of_the_held_out_rows_and_takes_no_further_fit():
    weights = np.arange(300) % 3 + 1.0
    done = studied(X, Y, sample_weight=weights, subgroups=["kind"])
    found, rows = RangesFeature().result(done.record.conclusions), done.record.predictions
    rows = rows.assign(hit=is_inside(rows["y"], rows), width=rows["high"] - rows["low"])
    parts = [(found, rows)]
    parts += [(own, rows[X["kind"][rows["row"]].to_numpy() == own.group]) for own in found.subgroups["kind"]]
    parts += [(found.fifths[-1], rows.nlargest(60, "prediction"))]
    for own, its in parts:
        due = np.average(its[["hit", "width"]].astype(float), axis=0, weights=its["weight"])
        assert [own.coverage, own.width] == pytest.approx(due) and own.low < own.coverage < own.high
    assert found.level == 0.9 and len(parts) == 4 and "narrow_ranges" not in codes(done.record.conclusions)

    counts = []
    for ranges in (None, 0.9):
        with pytest.MonkeyPatch.context() as patch:
            fits, fit = [], DummyRegressor.fit
            patch.setattr(
                DummyRegressor, "fit", lambda *a, log=fits, fit=fit, **k: log.append(1) or fit(*a, **k)
            )
            studied(X, Y, candidates={"m": DummyRegressor()}, ranges=ranges)
        counts.append(len(fits))
    assert counts[0] == counts[1] > 0


@pytest.mark.parametrize(
    "settings",
    [
        {"protocol": mlsel.NestedCV(KFold(3), "shared"), "candidates": BOTH, "blend": True},
        {"groups": np.arange(300) // 5, "sample_weight": np.arange(300) % 3, "candidates": BOTH},
        {"time": np.arange(300)},
    ],
    ids=["blend", "groups", "time"],
)
def test_the_targets_of_test_rows_do_not_change_their_ranges(settings):
    done = studied(X, Y, **settings)
    held = done.study.plan.folding.outer[-1].held
    changed = Y.copy()
    changed[held] = 50 - 9 * Y[held]
    again = studied(X, changed, **settings)
    assert list(again.study.plan.folding.outer[-1].held) == list(held)
    for end in ("low", "high"):
        assert list(done.evidence.ranges[-1][end]) == list(again.evidence.ranges[-1][end])
    assert not done.evidence.model.predict_range(X).equals(again.evidence.model.predict_range(X))
    assert not list(check_ranges(done.record, done.study.plan.data, pytest.fail))


def test_verify_finds_ranges_that_do_not_follow_from_the_record():
    done = studied(X, Y)
    table = done.record.table("predictions")
    wider = table.set_column(table.column_names.index("high"), "high", [table["high"].to_numpy() + 0.1])
    record = Record(
        done.record.summary, lambda name: wider if name == "predictions" else done.record.table(name)
    )
    assert len(list(check_ranges(record, done.study.plan.data, pytest.fail))) == 2


def test_drift_shows_in_the_coverage_and_by_period():
    noise = np.random.default_rng(0).normal(size=600) * np.exp(np.arange(600) / 120)
    found = studied(np.zeros((600, 1)), noise, time=np.arange(600)).record.conclusions
    ranges = RangesFeature().result(found)
    assert ranges.high < 0.8 and "narrow_ranges" in codes(found) and ranges.subgroups["time"][-1].too_narrow


@pytest.mark.parametrize(
    ("y", "settings", "message"),
    [
        (Y > 0, {"candidates": None}, "this is a classification"),
        (np.column_stack([Y, Y]), {}, "one target"),
        (Y, {"protocol": mlsel.KFoldCV(3)}, "test rows"),
        (Y, {"ranges": 0.995}, "99.5% ranges need 400 validation rows"),
        (Y, {"ranges": 90}, "less than 1"),
        (Y, {"ranges": True}, "such as 0.9"),
    ],
)
def test_what_cannot_have_ranges_is_refused_before_any_fit(y, settings, message):
    with pytest.raises(mlsel.MlselError, match=message):
        study_of(X, y, **{"candidates": {"m": RIDGE}, "ranges": 0.9} | settings)


def test_rows_that_are_no_table_get_ranges_from_the_prediction_alone():
    numbers = X[["a"]].to_numpy()
    for rows, model in (
        (sparse.csr_matrix(numbers), Ridge()),
        (numbers @ numbers.T, KernelRidge(kernel="precomputed")),
    ):
        found = studied(rows, Y, candidates={"m": model}, protocol=mlsel.Holdout(0.3, 0.3)).record.conclusions
        assert RangesFeature().result(found).coverage == pytest.approx(0.9, abs=0.1)


@pytest.mark.slow
def test_every_way_gives_the_same_ranges_for_every_type_of_column(uri):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({kind: draw_column(kind, random, 300, has_gaps=True) for kind in TYPES})
    fitted, model = save(frame, Y, Exacting(), ranges=0.8)
    new, pyfunc = frame.iloc[:9, ::-1], mlflow.pyfunc.load_model(model.uri)
    cells = as_cells(new)
    cells.to_csv("new.csv", index=False)
    body = json.dumps({"dataframe_records": cells.to_dict("records"), "params": {"output": "range"}})
    ways = [
        model.estimator.predict_range(new),
        pickle.loads(pickle.dumps(model.estimator)).predict_range(new),
        copy.deepcopy(model.estimator).predict_range(new),
        mlflow.sklearn.load_model(model.uri).predict_range(new),
        pyfunc.predict(new, params={"output": "range"}),
        post(pyfunc, body, "application/json"),
        call_json("predict", model.uri, "new.csv", "--range"),
    ]
    for found in ways:
        ends = pd.DataFrame(found)[["low", "high"]].to_numpy()
        assert ends == pytest.approx(fitted.predict_range(frame[:9]).to_numpy())
    assert not hasattr(clone(model.estimator), "predict_range")
    assert not hasattr(model.estimator.fit(frame, Y), "predict_range")


def test_a_model_without_ranges_says_how_to_get_them(uri):
    _, model = save(X, Y, RIDGE)
    assert "ranges=0.9" in call("predict", model.uri, "new.csv", "--range", status=2).stderr
    with pytest.raises(ValueError, match="gives no ranges"):
        mlflow.pyfunc.load_model(model.uri).predict(X, params={"output": "range"})


@pytest.mark.slow
def test_private_rows_leave_no_value_in_a_model_that_works_without_mlsel(uri, tmp_path):
    rows = X.assign(name=["Oslo"] * 200 + [f"zyx{k}" for k in range(100)])
    fitted, model = save(rows, Y, RIDGE, ranges=0.9, log_rows=False)
    content = b"".join(file.read_bytes() for file in Path(model.uri).rglob("*") if file.is_file())
    values = [*Y, *X["a"], *X["a"].astype(np.float32).astype(float)]
    forms = [np.array(value, form).tobytes() for value in values for form in ("<f8", ">f8")]
    assert b"zyx" not in content and not any(form in content for form in forms)
    rows[:3].to_csv("new.csv", index=False)
    script = (
        f"import mlflow, pandas; model = mlflow.pyfunc.load_model({model.uri!r}); "
        "print(model.predict(pandas.read_csv('new.csv'), params={'output': 'range'}).to_json())"
    )
    output = subprocess.check_output(
        ["python", "-c", script], env=environment_without_mlsel(tmp_path / "env")
    )
    assert pd.DataFrame(json.loads(output)).to_numpy() == pytest.approx(
        fitted.predict_range(rows[:3]).to_numpy()
    )


def test_an_evaluation_checks_the_ranges_on_new_rows():
    model = trained("m", Ridge(), *table(1000), ranges=0.9, subgroups=["kind"])
    new, y = table(400, seed=1)
    found = judged([model], new, y)
    ranges, ends = found.answer.estimates[0].ranges, model.estimator.predict_range(new)
    assert ranges.coverage == pytest.approx(is_inside(y, ends).mean())
    assert ranges.width == pytest.approx((ends["high"] - ends["low"]).mean())
    assert [each.group for each in ranges.subgroups["kind"]] == list(SPREAD)
    assert "narrow_ranges" not in warnings_of(found) and "90% ranges hold" in as_text(found.answer)
    drifted = judged([model], new, y + 3)
    assert "narrow_ranges" in warnings_of(drifted) and 'flag">too narrow' in render(drifted.answer)


@pytest.mark.slow
def test_a_resumed_study_has_the_same_ranges_and_is_verified(client, monkeypatch):
    write_study(f"{SMALL}ranges: 0.8\n")
    whole = mlsel.load(call_json("run", "study.yaml", "--set=report=true")["run_id"])
    fits, fit = [], Ridge.fit

    def fit_until_stopped(*arguments, **keywords):
        fits.append(1)
        if len(fits) == 7:
            signal.raise_signal(signal.SIGINT)
        return fit(*arguments, **keywords)

    monkeypatch.setattr(Ridge, "fit", fit_until_stopped)
    run_id = call("run", "study.yaml", "--set=shortcuts=false", status=130).stderr.split()[-1]
    assert "ranges" in call("resume", run_id, "--set=ranges=0.5", status=2).stderr
    assert call_json("resume", run_id)["ranges"]["level"] == 0.8
    resumed, rows = mlsel.load(run_id), pd.read_csv("table.csv")
    assert resumed.ranges.width == pytest.approx(whole.ranges.width)
    pd.testing.assert_frame_equal(resumed.model.predict_range(rows), whole.model.predict_range(rows))
    assert call_json("verify", run_id, "--data", "study.yaml")["ok"]
    assert client.get_run(run_id).data.metrics["range_coverage"] == whole.ranges.coverage
    assert len(whole.table(of="ranges")) == 5


def test_a_few_periods_still_give_an_interval():
    years = np.arange(300) // 60
    found = studied(X, Y + 9 * (years == 4), time=years).record.conclusions
    assert "narrow_ranges" in codes(found)
    assert [each.too_narrow for each in RangesFeature().result(found).subgroups["time"]] == [False, True]


def test_the_range_of_a_count_begins_at_0_wherever_0_is_common():
    random = np.random.default_rng(0)
    means = np.exp(random.normal(-0.5, 0.7, 4000))
    means[:200] = 30
    y, rows = random.poisson(means), means[:, None]
    rule = learn_rule(Dataset(rows, y, "regression"), np.arange(len(y)), means, 0.9, 0)
    ends = rule.around(rows, means)
    chance_of_0 = np.exp(-means)
    assert (ends["low"][chance_of_0 > 0.2] == 0).all() and (ends["low"][:200] > 10).all()
    fifths = np.array_split(is_inside(random.poisson(means), ends)[np.argsort(means)], 5)
    assert min(map(np.mean, fifths)) > 0.88


def test_a_prediction_far_below_0_gets_a_range_that_can_hold_a_positive_target():
    y = np.random.default_rng(0).uniform(1, 2, 200)
    rows = np.zeros((200, 1))
    rule = learn_rule(Dataset(rows, y, "regression"), np.arange(200), np.ones(200), 0.9, 0)
    assert rule.around(rows[:1], np.array([-50]))["high"][0] > 0.5


def test_a_subgroup_that_is_tested_at_few_times_has_the_interval_of_its_rows():
    days, protocol = np.arange(300) // 5, mlsel.NestedCV(2, 2, horizon=5)
    found = studied(X, Y, time=days, subgroups={"all": np.zeros(300, int)}, protocol=protocol)
    ranges = RangesFeature().result(found.record.conclusions)
    (own,) = ranges.subgroups["all"]
    assert (own.rows, own.low, own.high) == (50, ranges.low, ranges.high)


def test_false_turns_ranges_off():
    assert study_of(X, Y, candidates={"m": RIDGE}, ranges=False).settings.ranges is None
