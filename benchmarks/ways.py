"""One nested study four ways: tracked by hand, untracked, and by mlsel with and without shared folds."""

import time
import warnings
from typing import Any

import joblib
import mlflow
import numpy as np
import optuna
from optuna_integration import OptunaSearchCV
from sklearn.base import clone
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV, KFold, ParameterGrid, cross_validate
from sklearn.utils import _safe_indexing as take

import mlsel_plugin as mlsel
import mlsel_plugin.api.runner.tracked
from benchmarks.common import CORES, cpu_seconds, new_store, scratch, seconds
from benchmarks.workloads import WORKLOADS, Workload
from mlsel_plugin.search.plan.spaces import Space

FOLDS = KFold(5, shuffle=True, random_state=0)


def by_hand(work: Workload, uri: str) -> None:
    scorer = get_scorer(work.scoring)

    def fit(params: dict[str, Any], train: Any, held: Any) -> float:
        with mlflow.start_run(nested=True):
            parts = {"train": train} | ({"held": held} if len(held) else {})
            data = {name: (take(work.X, rows), take(work.y, rows)) for name, rows in parts.items()}
            model = clone(work.model).set_params(**params).fit(*data["train"])
            mlflow.log_params(params)
            mlflow.log_metrics(scores := {name: scorer(model, *part) for name, part in data.items()})
        return scores.get("held", np.nan)

    def validate(params: dict[str, Any], rows: Any) -> float:
        with mlflow.start_run(nested=True):
            score = np.mean([fit(params, rows[a], rows[b]) for a, b in FOLDS.split(rows)])
            mlflow.log_params(params)
            mlflow.log_metric("validation", score)
        return score

    def search(rows: Any) -> dict[str, Any]:
        if work.trials is None:
            return max(ParameterGrid(work.space), key=lambda params: validate(params, rows))
        study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
        for _ in range(work.trials):
            trial = study.ask(work.space)
            study.tell(trial, validate(trial.params, rows))
        return study.best_params

    mlflow.set_tracking_uri(uri)
    with mlflow.start_run():
        for rows, test in [*FOLDS.split(work.y), (np.arange(len(work.y)), [])]:
            with mlflow.start_run(nested=True):
                fit(search(rows), rows, test)


class QuietSearch(OptunaSearchCV):
    def fit(self, X: Any, y: Any) -> Any:
        quieten()
        return super().fit(X, y)


def untracked(work: Workload, uri: str) -> None:
    common = {"cv": FOLDS, "scoring": work.scoring, "return_train_score": True}
    if work.trials is None:
        search = GridSearchCV(work.model, work.space, **common)
    else:
        search = QuietSearch(work.model, work.space, n_trials=work.trials, random_state=0, **common)
    cross_validate(search, work.X, work.y, cv=FOLDS, return_train_score=True, n_jobs=CORES)
    search.fit(work.X, work.y)


def with_mlsel(work: Workload, uri: str, inner: Any = FOLDS) -> mlsel.Result:
    return mlsel.run(
        work.X,
        work.y,
        candidates={"model": work.candidate},
        protocol=mlsel.NestedCV(FOLDS, inner),
        metric=work.scoring,
        trials=work.trials,
        sampler="tpe" if work.trials else "grid",
        n_jobs=CORES,
        tracking_uri=uri,
        log_model=False,
        report=False,
        progress=False,
    )


def shared(work: Workload, uri: str) -> mlsel.Result:
    return with_mlsel(work, uri, "shared")


def quieten() -> None:
    warnings.simplefilter("ignore")
    optuna.logging.set_verbosity(optuna.logging.ERROR)


def print_seconds(way: str, name: str) -> None:
    """The time, then the processor's time for fitting, proposing, the rest of the driver, and uploading."""
    quieten()
    work, call, propose, proposing = WORKLOADS[name](), globals()[way], Space.propose, []

    def timed_propose(space: Space, trial: optuna.Trial) -> dict[str, Any]:
        started, values = time.thread_time(), propose(space, trial)
        proposing.append(time.thread_time() - started)
        return values

    Space.propose = timed_propose
    if call is untracked:  # its workers do their imports before the clock starts
        joblib.Parallel(CORES)(joblib.delayed(quieten)() for _ in range(4 * CORES))
    with scratch():
        uri, before = new_store("mlflow"), cpu_seconds()
        took = seconds(lambda: call(work, uri))
        fitting, driving, uploading = cpu_seconds() - before
    print(took, fitting, sum(proposing), driving - sum(proposing), uploading)
