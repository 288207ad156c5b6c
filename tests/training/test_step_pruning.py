"""Pruning by the steps that a function reports, and the curves on its runs."""

import signal
from functools import partial

import lightgbm
import numpy as np
import optuna
import pytest
import xgboost
from optuna.distributions import FloatDistribution
from optuna.pruners import HyperbandPruner, MedianPruner, PatientPruner, SuccessiveHalvingPruner
from optuna_integration import LightGBMPruningCallback, XGBoostPruningCallback
from sklearn.linear_model import Ridge

import mlsel_plugin as mlsel
from mlsel_plugin import Candidate, KFoldCV, NestedCV, StudyFailed
from mlsel_plugin.api.runner.core import run_study
from mlsel_plugin.config.files.studyfile import Origin, load_study
from mlsel_plugin.config.planning import study_of
from mlsel_plugin.search.fitting.curves import MOST_POINTS
from mlsel_plugin.search.step_pruning import directions
from mlsel_plugin.tracking.journal import Journal
from tests.commands import ROOT, call
from tests.servers import dask_cluster
from tests.support import codes, evidence_of, linear_data, numbers_of, record_of
from tests.training.functions import EPOCHS, descend, dot
from tests.trees import runs_of, tree_of

X, Y = linear_data(120)
RATES = {"rate": FloatDistribution(0.003, 1, log=True)}
DESCENT = {
    "candidates": {"m": Candidate(descend, RATES, dot, version="1")},
    "protocol": NestedCV(3, "shared"),
    "sampler": "random",
    "trials": 10,
    "pruner": "median",
}
QUICK = {"n_jobs": 1, "report": False, "log_model": False}


def statuses(record):
    return list(record.trials["status"])


@pytest.mark.parametrize(
    "pruner",
    [MedianPruner(2), SuccessiveHalvingPruner(reduction_factor=2), HyperbandPruner(max_resource=EPOCHS)],
    ids=lambda pruner: type(pruner).__name__,
)
def test_rounds_of_one_trial_prune_at_the_steps_at_which_optuna_does(pruner):
    settings = DESCENT | {"protocol": KFoldCV(2), "trials": 16, "batch": 1, "n_jobs": 1}
    whole, pruned = (
        evidence_of(study_of(X, Y, **settings | {"pruner": each})).searches["m", "final"].trials
        for each in (None, pruner)
    )
    steps = []

    def objective(trial):
        for step, value in whole[trial.number].fits[0].curve:
            trial.report(value, step)
            if trial.should_prune():
                steps.append((step, "pruned"))
                raise optuna.TrialPruned
        steps.append((step, "complete"))
        return value

    optuna.create_study(study_name="search", pruner=pruner).optimize(objective, 16)
    assert [(trial.fits[0].curve[-1][0], trial.status) for trial in pruned] == steps
    assert 0 < sum(len(trial.fits) == 1 for trial in pruned) < 16


@pytest.mark.filterwarnings("ignore:PatientPruner")
@pytest.mark.parametrize("name", ["median", "patient"])
def test_a_loss_and_a_score_prune_the_same_trials_under_any_metric(name):
    pruner = PatientPruner(None, 1) if name == "patient" else name
    found = []
    for metric, sign in [("mse", 1), ("mse", -1), ("r2", 1), ("r2", -1)]:
        candidate = Candidate(partial(descend, sign=sign), {"rate": FloatDistribution(0.003, 0.1)}, dot)
        settings = {"candidates": {"m": candidate}, "protocol": KFoldCV(2), "pruner": pruner}
        found.append(statuses(record_of(X, Y, metric=metric, **DESCENT | settings)))
    assert found == [found[0]] * 4
    assert ("pruned" in found[0]) == (name == "median")


def test_the_direction_is_the_metrics_unless_curves_and_scores_speak_against_it():
    falling = [([3.0, 2.0], 0.7), ([3.0, 1.0], 0.9)]
    assert directions(falling, metric_is_maximized=True) == (False,)
    overfitting = [([1.0, 2.0], 2.0), ([1.0, 3.0], 3.0)]
    assert directions(overfitting, metric_is_maximized=False) == (False, True)
    assert directions([([1.0], 0.5), ([1.0], 0.6)], metric_is_maximized=True) == (True,)


def test_a_search_is_pruned_by_its_own_rows_alone_and_a_refit_never():
    study = study_of(X, Y, **DESCENT, n_jobs=1)
    changed = Y.copy()
    changed[study.plan.folding.outer[0].held] *= -3
    first, second = evidence_of(study), evidence_of(study_of(X, changed, **DESCENT, n_jobs=1))

    def course(evidence, fold):
        trials = evidence.searches["m", fold].trials
        return [(trial.status, trial.validation, trial.fits[0].curve) for trial in trials]

    assert course(first, 0) == course(second, 0) and course(first, 1) != course(second, 1)
    assert "pruned" in [status for status, _, _ in course(first, 0)]
    assert all(len(search.refit.curve) == EPOCHS for search in first.searches.values())


def test_shared_folds_prune_as_the_same_splits_do_unshared(monkeypatch):
    shared = record_of(X, Y, **DESCENT)
    monkeypatch.setattr("mlsel_plugin.search.cache.FitCache._key", lambda *_: None)
    assert numbers_of(shared) == numbers_of(record_of(X, Y, **DESCENT))
    assert not codes(shared.conclusions) & {"idle_pruner", "failed_fits"}
    assert set(shared.fits["status"]) == {"complete", "pruned"} and shared.fits["error"].isna().all()


def test_a_function_that_returns_when_told_to_stop_is_pruned_too():
    class Breaking:
        def __init__(self, trial):
            self.report, self.trial = trial.report, trial

        def should_prune(self):
            self.trial.should_prune()
            return False

    def train(X, y, params, X_val, y_val, trial):
        return descend(X, y, params, X_val, y_val, Breaking(trial))

    record = record_of(X, Y, **DESCENT | {"candidates": {"m": Candidate(train, RATES, dot)}})
    assert statuses(record) == statuses(record_of(X, Y, **DESCENT))


@pytest.mark.parametrize("protocol", [NestedCV(2, 2), NestedCV(3, "shared")], ids=["own", "shared"])
def test_a_function_may_prune_itself_without_a_pruner(protocol):
    def train(X, y, params):
        if params["alpha"] < 1:
            raise optuna.TrialPruned
        return Ridge(**params).fit(X, y)

    record = record_of(X, Y, candidates={"m": Candidate(train, {"alpha": [0.1, 5]})}, protocol=protocol)
    assert set(zip(record.trials["trial"], statuses(record), strict=True)) == {(0, "pruned"), (1, "complete")}
    with pytest.raises(StudyFailed, match="was pruned"):
        record_of(X, Y, candidates={"m": Candidate(train, {"alpha": [0.1]})}, protocol=protocol)


def with_lightgbm(X, y, params, X_val, y_val, trial):
    params |= {"objective": "binary", "verbose": -1, "min_data_in_leaf": 5}
    stop = lightgbm.Dataset(X_val, y_val)
    callback = LightGBMPruningCallback(trial, "binary_logloss")
    return lightgbm.train(params, lightgbm.Dataset(X, y), 6, [stop], callbacks=[callback])


def with_xgboost(X, y, params, X_val, y_val, trial):
    callback = XGBoostPruningCallback(trial, "validation_0-logloss")
    model = xgboost.XGBClassifier(n_estimators=6, callbacks=[callback], **params)
    return model.fit(X, y, eval_set=[(X_val, y_val)], verbose=False)


@pytest.mark.parametrize("train", [with_lightgbm, with_xgboost])
def test_optunas_own_callbacks_prune_by_a_loss_while_a_score_chooses(train):
    candidate = Candidate(train, {"learning_rate": [0.1, 0.2, 0.3, 0.25, 0.001]})
    settings = {"protocol": KFoldCV(2), "pruner": "median", "metric": "neg_log_loss"}
    record = record_of(X, Y > 0, candidates={"m": candidate}, **settings)
    assert statuses(record) == [*["complete"] * 4, "pruned"]


@pytest.mark.slow
def test_reuse_changes_no_result_whichever_study_was_pruned(uri):
    settings = DESCENT | QUICK | {"detail": "fold"}
    whole, pruned = (mlsel.run(X, Y, **settings | {"pruner": each}) for each in (None, "median"))
    for earlier, due, pruner in [(whole, pruned, "median"), (pruned, whole, None)]:
        again = mlsel.run(X, Y, **settings | {"pruner": pruner}, reuse=earlier.run_id)
        assert again._record.summary.reuse.fits
        assert numbers_of(again._record)[1] == numbers_of(due._record)[1]


@pytest.mark.slow
def test_a_resumed_study_prunes_as_an_unbroken_one(client):
    def train(X, y, params, X_val, y_val, trial):
        Counter.fits += 1
        if Counter.fits == Counter.fatal:
            signal.raise_signal(signal.SIGINT)
        return descend(X, y, params, X_val, y_val, trial)

    pruner = SuccessiveHalvingPruner(reduction_factor=2)
    settings = DESCENT | QUICK | {"candidates": {"m": Candidate(train, RATES, dot)}, "pruner": pruner}
    unbroken = mlsel.run(X, Y, **settings)
    needed = Counter.fits
    Counter.fits, Counter.fatal = 0, needed * 3 // 4
    with pytest.raises(KeyboardInterrupt):
        mlsel.run(X, Y, **settings)
    (journal,) = Journal.all()
    resumed = mlsel.resume(journal.run_id, X, Y, **settings)
    assert numbers_of(resumed._record) == numbers_of(unbroken._record)
    assert tree_of(client, resumed.run_id) == tree_of(client, unbroken.run_id)
    assert Counter.fits < 1.6 * needed


class Counter:
    fits = fatal = 0


@pytest.mark.slow
def test_workers_and_dask_prune_the_same_trials():
    due = numbers_of(record_of(X, Y, **DESCENT))
    assert numbers_of(record_of(X, Y, n_jobs=2, **DESCENT)) == due
    with dask_cluster(workers=1, threads=2) as (cluster, _):
        assert numbers_of(record_of(X, Y, scheduler=cluster, **DESCENT)) == due


def curves_of(client, result):
    """By its key, each run's curve and status."""
    return {
        run.data.tags["mlsel.key"]: (
            {point.step: point.value for point in client.get_metric_history(run.info.run_id, "curve")},
            run.info.status,
            run.data.tags.get("mlsel.status"),
        )
        for run in runs_of(client, result.run_id)
        if run.data.tags["mlsel.level"] == "fit"
    }


def test_each_fit_has_its_curve_on_its_run_and_a_long_one_is_thinned(client):
    def train(X, y, params, trial):
        for step in range(params["steps"]):
            trial.report(np.nan if step == 1 else np.float32(step), np.int64(step))
        if params["steps"] == 4:
            raise optuna.TrialPruned
        return Ridge().fit(X, y)

    candidate = Candidate(train, {"steps": [3, 4, 5000]})
    result = mlsel.run(X, Y, candidates={"m": candidate}, protocol=KFoldCV(2), **QUICK)
    curves = curves_of(client, result)
    assert curves["/m/fold-final/trial-0/split-1"] == ({0: 0, 2: 2}, "FINISHED", None)
    assert curves["/m/fold-final/refit"][0] == {0: 0, 2: 2}
    assert curves["/m/fold-final/trial-1/split-0"] == ({0: 0, 2: 2, 3: 3}, "FINISHED", "pruned")
    long = curves["/m/fold-final/trial-2/split-0"][0]
    assert (len(long), long[0], long[4999]) == (MOST_POINTS, 0, 4999)
    call("verify", result.run_id)


@pytest.mark.slow
def test_the_example_project_prunes_a_booster_and_a_network():
    overrides = ["n_jobs=1", "trials=8", "protocol={outer: 2, inner: 2}"]
    record = run_study(
        load_study(Origin("study.yaml", str(ROOT / "projects/own_training"), None, overrides))
    ).record
    trials = record.trials
    assert set(trials["candidate"][trials["status"] == "pruned"]) == {"booster", "network"}
    assert "failed" not in statuses(record) and record.conclusions.estimates["roc_auc"].value > 0.98
