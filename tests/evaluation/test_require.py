"""`require` in a study, and what stands in its way in an evaluation."""

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor

import mlsel_plugin as mlsel
from mlsel_plugin.features.gate import has_passed, unmet_by_study
from tests.commands import SMALL, call, call_json, write_study
from tests.evaluation.models import AB, NEW, OLD, QUICK, decision, judged, trained
from tests.support import conclusions_of


def study(require, y=OLD["y"], **settings):
    usual = {"candidates": {"m": Ridge()}, "protocol": mlsel.Holdout()}
    return conclusions_of(OLD[AB], y, require=require, **usual | settings)


def test_the_whole_interval_must_be_on_the_good_side():
    plain = study(None, metrics=["r2"])
    rmse, r2 = plain.estimates["rmse"], plain.estimates["r2"]
    assert has_passed(plain) is None and unmet_by_study(plain) == []
    assert has_passed(study({"rmse": rmse.high, "r2": r2.low})) and has_passed(study({}))
    missed = study({"neg_root_mean_squared_error": rmse.value, "r2": r2.value})
    assert has_passed(missed) is False
    assert ["RMSE at most" in each for each in unmet_by_study(missed)] == [True, False]


def test_a_required_metric_is_reported():
    found = study({"roc_auc": 0.6}, OLD["label"], candidates={"m": LogisticRegression()}, metrics={"f": "f1"})
    assert list(found.estimates) == ["log_loss", "f", "roc_auc"] and has_passed(found)


def test_noise_and_an_optimistic_estimate_never_pass():
    (sentence,) = unmet_by_study(study({"rmse": 100}, OLD["y"].to_numpy()[::-1]))
    assert "baseline" in sentence
    tuned = {"m": mlsel.Candidate(Ridge(), {"alpha": [1, 2]})}
    (sentence,) = unmet_by_study(study(True, candidates=tuned, protocol=mlsel.KFoldCV(3)))
    assert "optimistic" in sentence


@pytest.mark.parametrize("protocol", [mlsel.Holdout(0.5), mlsel.NestedCV(3, 2)])
def test_a_weak_baseline_of_ones_own_does_not_let_noise_pass(protocol):
    settings = {
        "baseline": DummyRegressor(strategy="constant", constant=9),
        "protocol": protocol,
        "log_rows": False,
    }
    assert has_passed(study(True, **settings))
    assert "best constant" in unmet_by_study(study(True, OLD["y"].to_numpy()[::-1], **settings))[-1]
    settings |= {"baseline": DummyClassifier(), "candidates": {"m": LogisticRegression()}}
    for metric in ("roc_auc", "log_loss", "f1"):
        noise = study(True, OLD["label"].to_numpy()[::-1], metric=metric, **settings)
        assert "best constant" in unmet_by_study(noise)[-1]
    assert has_passed(study(True, OLD["label"], metric="roc_auc", **settings))


@pytest.mark.parametrize(
    ("require", "message"),
    [
        ({"rsme": 1}, 'Did you mean "rmse"'),
        ({"r2": 80}, "never above 1"),
        ({"rmse": "low"}, "no bound"),
        ({"roc_auc": 0.8}, "roc_auc"),
        (0.8, "require"),
    ],
)
def test_a_requirement_that_means_nothing_is_refused(require, message):
    with pytest.raises(mlsel.MlselError, match=message):
        study(require)


def test_a_leak_passes_only_as_the_baseline_to_beat():
    old, new = (each[AB].assign(quote=each["y"] + each["a"] / 5) for each in (OLD, NEW))
    settings = {"candidates": {"m": Ridge(0.01)}, "protocol": mlsel.Holdout(), "require": True}
    with pytest.raises(mlsel.MlselError, match='"quote" all but equals the target'):
        conclusions_of(old, OLD["y"], **settings)
    for baseline in ({"column": "quote"}, mlsel.Candidate(Ridge(), features=["quote"])):
        assert has_passed(conclusions_of(old, OLD["y"], baseline=baseline, **settings))
    for baseline, passed in ((None, False), ({"column": "quote"}, True)):
        model = trained("m", Ridge(), old, OLD["y"], baseline=baseline)
        assert judged([model], new, NEW["y"], require={}).answer.passed is passed


@pytest.mark.parametrize(
    "times",
    [np.arange(400), pd.date_range("2020", periods=400), pd.date_range("2020", periods=400, tz="CET")],
)
def test_rows_from_before_the_end_of_training_do_not_pass(times):
    model = trained("m", Ridge(), OLD[AB], OLD["y"], time=pd.Series(times[:200]))

    def unmet(time):
        return " ".join(judged([model], NEW, "y", time=time, require={}).answer.unmet)

    assert unmet(pd.Series(times[200:])) == unmet(pd.Series(times[199:399])) == unmet(False) == ""
    assert "are older" in unmet(pd.Series(times[150:350])) and "have no time" in unmet(None)
    assert decision(None, [model], NEW, y="y", time=pd.Series(times[:200])).winner is None


@pytest.mark.slow
def test_a_study_that_fails_is_logged_whole_but_not_registered(client):
    write_study(f"{SMALL}register: prices\nrequire: {{rmse: 0.01}}\n")
    found = call_json("run", "study.yaml", "--set", "report=true", status=4)
    assert found["passed"] is False and found["model_uri"] and not client.search_registered_models()
    run = client.get_run(found["run_id"])
    assert (run.info.status, run.data.tags["mlsel.passed"]) == ("FINISHED", "false")
    assert mlsel.load(found["run_id"]).unmet == found["unmet"] and call_json("verify", found["run_id"])["ok"]
    assert found["unmet"][0] in call("resume", found["run_id"], status=4).stdout

    assert "models:/prices/1" in call("run", "study.yaml", "--set", "require.rmse=2").stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "bounds"),
    [([""], [0.01]), (["true"], [0.01]), (["rmse=2", "mae=3", "rmse=4"], [0.01, 2, 4, 3])],
)
def test_the_flag_never_removes_a_bound(client, flags, bounds):
    write_study(f"{SMALL}require: {{rmse: 0.01}}\nlog_model: false\n")
    found = call_json("run", "study.yaml", *(f"--require={each}" for each in flags), status=4)
    assert [each.value for each in mlsel.load(found["run_id"]).require.bounds] == bounds


@pytest.mark.slow
@pytest.mark.parametrize("log_rows", [True, False])
def test_the_test_against_the_constant_is_stored_and_verified(client, log_rows):
    settings = QUICK | {"candidates": {"m": Ridge()}, "baseline": KNeighborsRegressor(1), "log_model": False}
    result = mlsel.run(OLD[AB], OLD["y"].to_numpy()[::-1], require=True, log_rows=log_rows, **settings)
    assert "best constant" in mlsel.load(result.run_id).unmet[-1] and call_json("verify", result.run_id)["ok"]
