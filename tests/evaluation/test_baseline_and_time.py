"""An evaluation takes the same care as its study: of the baseline to beat, and of rows in time order."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, mean_absolute_error

import mlsel_plugin as mlsel
from mlsel_plugin.api.evaluation.wording import as_text
from tests.commands import call_json
from tests.evaluation.models import AB, NEW, OLD, QUICK, judged, trained, warnings_of


def guessing(table, noise):
    return table.assign(guess=table["y"] + np.random.default_rng(0).normal(0, noise, len(table)))


@pytest.fixture(scope="module")
def model():
    return with_baseline(Ridge(), guessing(OLD, 3)[[*AB, "guess"]], OLD["y"], metric="mae")


def with_baseline(estimator, X, y, **settings):
    candidates = {"m": mlsel.Candidate(estimator, features=AB)}
    return trained("m", None, X, y, candidates=candidates, baseline={"column": X.columns[-1]}, **settings)


@pytest.mark.parametrize(("noise", "passes"), [(3, True), (0.3, False)])
def test_the_gate_asks_to_beat_the_studys_column_too(model, noise, passes):
    rows = guessing(NEW, noise)
    found = judged([model], rows, require={})
    own = found.answer.estimates[0].own_baseline
    assert own.estimate.value == pytest.approx(mean_absolute_error(rows["y"], rows["guess"]))
    assert found.answer.passed is passes
    assert ("no_better_than_baseline" in warnings_of(found)) is not passes
    assert ('beats the best constant and the baseline "guess"' in as_text(found.answer)) is passes


def test_rows_without_that_column_or_with_a_gap_in_it_do_not_pass(model):
    for rows in (NEW, guessing(NEW, 3).assign(guess=lambda own: own["guess"].shift())):
        assert '"guess"' in warnings_of(judged([model], rows))["not_compared"]
        assert '"guess"' in judged([model], rows, require={}).answer.unmet[0]


def test_a_series_is_not_looked_up_by_the_name_that_it_inherited():
    model = trained("m", Ridge(), OLD[AB], OLD["y"], baseline={"column": OLD["y"].shift().fillna(0)})
    assert as_text(judged([model], NEW, require={}).answer).endswith("It beats the best constant.")


@pytest.mark.parametrize("positive", [None, 1])
def test_a_column_of_probabilities_is_that_of_the_studys_positive_class(positive):
    old, new = (each.assign(risk=stats.norm.cdf(-each["b"])) for each in (OLD, NEW))
    model = with_baseline(LogisticRegression(), old[[*AB, "risk"]], old["label"], positive=0)
    own = judged([model], new, positive=positive).answer.estimates[0].own_baseline
    assert own.estimate.value == pytest.approx(log_loss(new["label"] == 0, new["risk"]))


def drifting(table, first_day):
    """The errors stay alike for twenty days."""
    level = np.random.default_rng(first_day).normal(0, 3, 10).repeat(20)
    return table.assign(y=table["y"] + level, day=first_day + np.arange(200))


def test_the_units_of_a_paired_test_in_time_are_runs_of_time():
    old, new = OLD.assign(day=np.arange(200)), drifting(NEW, 200).sample(frac=1, random_state=0)
    models = [
        trained(str(k), Ridge(k), old[[*AB, "day"]], old["y"], time="day", metric="mse") for k in (1, 300)
    ]
    found = judged(models, new)
    first, second = ((each.predictor.respond(new, "prediction") - new["y"]) ** 2 for each in models)
    by_run = (first - second - (first - second).mean()).groupby((new["day"] - 200) * 15 // 200).sum() / 200
    (pair,) = found.answer.comparisons
    assert (pair.high - pair.low) / 2 >= stats.t.ppf(0.975, 14) * np.sqrt(by_run.var() * 15)
    shuffled = judged(models, new, time=False).answer.estimates[0]
    in_time = found.answer.estimates[0]
    assert in_time.value == shuffled.value and in_time.high - in_time.low > 2 * (shuffled.high - shuffled.low)


def test_dates_as_text_have_their_true_order_and_subgroups_have_the_runs_too():
    model = trained("m", Ridge(), OLD[AB], OLD["y"], subgroups={"all": pd.Series(["x"] * 200)})
    new, days = drifting(NEW, 200).assign(all="x"), pd.Series(pd.date_range("2020-01-01", periods=200))
    due, found = (
        judged([model], new, time=own).answer.estimates[0] for own in (days, days.dt.strftime("%d/%m/%Y"))
    )
    assert (found.low, found.high) == (due.low, due.high)
    assert found.subgroups["all"][0].low == pytest.approx(found.low, rel=0.05)


def test_runs_of_time_leave_a_small_log_loss_its_narrow_interval():
    model = trained("m", LogisticRegression(C=100), OLD[AB], OLD["a"] > 0)
    assert judged([model], NEW, NEW["a"] > 0, time=np.arange(200) // 8).answer.estimates[0].high < 0.15


def test_the_time_itself_is_no_column_that_moved():
    old, new = OLD.assign(day=np.arange(200)), NEW.assign(day=200 + np.arange(200))
    model = trained("m", Ridge(), old[[*AB, "day"]], old["y"], time=old["day"])
    assert "day" in model.feature_names
    assert "moved_columns" not in warnings_of(judged([model], new))


def test_a_study_with_one_split_in_time_has_the_same_units(uri):
    rows = pd.concat([OLD.assign(day=np.arange(200)), drifting(NEW, 200)], ignore_index=True)
    settings = QUICK | {"protocol": mlsel.Holdout(0.1, 0.5), "metric": "mse", "log_model": False}
    result = mlsel.run(rows[AB], rows["y"], time=rows["day"], candidates={"m": Ridge()}, **settings)
    losses = ((result.predictions["prediction"] - result.predictions["y"]) ** 2).to_numpy()
    by_run = np.bincount(np.arange(200) * 15 // 200, losses - losses.mean()) / 200
    spread = stats.t.ppf(0.975, 14) * np.sqrt(by_run.var(ddof=1) * 15) / losses.mean()
    assert result.estimate.low == pytest.approx(losses.mean() * np.exp(-spread), rel=0.01)
    assert call_json("verify", result.run_id)["ok"]
