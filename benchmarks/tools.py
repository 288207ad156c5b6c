"""Train one tool on one table for `benchmarks.presets`, in the folder that holds the table.

It is a script that imports only the tool that it runs, so each tool can have its own environment.
"""

import json
import os
import resource
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

TARGET = "the_target"
Predict = Callable[[pd.DataFrame], pd.DataFrame]  # a column for each class, or one of numbers
Trained = tuple[Predict, float, str]  # with the tool's own claim of its loss, and its model's name
Train = Callable[[pd.DataFrame, pd.Series], Trained]


def mlsel(cores: int, **settings: Any) -> Train:
    from mlflow import MlflowClient

    from mlsel_plugin import run

    os.environ["MLSEL_HOME"] = str(Path("journals").absolute())
    uri = f"sqlite:///{Path('mlflow.db').absolute()}"
    MlflowClient(uri).search_experiments()  # creates the store

    def train(X: pd.DataFrame, y: pd.Series) -> Trained:
        task = "classification" if _has_classes(y) else "regression"
        result = run(X, y, task=task, n_jobs=cores, tracking_uri=uri, progress=False, **settings)
        members = getattr(result.selected, "weights", result.selected.candidate)
        return _predicting(result.model, y), result.estimate.value, str(members)

    return train


def flaml(cores: int, seconds: float) -> Train:
    from flaml import AutoML

    def train(X: pd.DataFrame, y: pd.Series) -> Trained:
        task, metric = ("classification", "log_loss") if _has_classes(y) else ("regression", "rmse")
        model = AutoML()
        model.fit(X, y.to_numpy(), task=task, metric=metric, time_budget=seconds, n_jobs=cores, verbose=0)
        return _predicting(model, y), model.best_loss, model.best_estimator

    return train


def autogluon(cores: int, seconds: float) -> Train:
    import catboost  # noqa: F401  AutoGluon would go on without a booster that is missing
    import lightgbm  # noqa: F401
    import xgboost  # noqa: F401
    from autogluon.tabular import TabularPredictor

    def train(X: pd.DataFrame, y: pd.Series) -> Trained:
        problem, metric = "regression", "root_mean_squared_error"
        if _has_classes(y):
            problem, metric = "binary" if y.nunique() == 2 else "multiclass", "log_loss"
        model = TabularPredictor(TARGET, problem, metric, path="autogluon", verbosity=0)
        model.fit(
            X.assign(**{TARGET: y}),
            time_limit=seconds,
            num_cpus=cores,
            excluded_model_types=["NN_TORCH", "FASTAI"],
            refit_full="best",
            set_best_to_refit_full=True,
        )
        claim = -model.leaderboard()["score_val"].max()
        if _has_classes(y):
            return model.predict_proba, claim, model.model_best
        return lambda rows: model.predict(rows).to_frame(), claim, model.model_best

    return train


def _has_classes(y: pd.Series) -> bool:
    return not pd.api.types.is_numeric_dtype(y)


def _predicting(model: Any, y: pd.Series) -> Predict:
    if _has_classes(y):
        return lambda rows: pd.DataFrame(model.predict_proba(rows), columns=model.classes_)
    return lambda rows: pd.DataFrame({TARGET: model.predict(rows)})


def _read(name: str) -> pd.DataFrame:
    """Text gets the type in which every tool looks for categories."""
    rows = pd.read_parquet(name)
    return rows.astype(dict.fromkeys(rows.select_dtypes(exclude=["number", "bool"]), object))


def _cpu_seconds() -> float:
    workers = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + workers.ru_utime + workers.ru_stime


def main() -> None:
    warnings.simplefilter("ignore")
    tool = {"mlsel": mlsel, "flaml": flaml, "autogluon": autogluon}[sys.argv[1]]
    train = tool(**json.loads(sys.argv[2]))
    X = _read("train.parquet")
    y = X.pop(TARGET)
    clock, cpu = time.perf_counter(), _cpu_seconds()
    predict, claim, model = train(X, y)
    times = {"seconds": time.perf_counter() - clock, "cpu_seconds": _cpu_seconds() - cpu}
    predict(_read("held.parquet")).to_parquet("predictions.parquet")
    Path("run.json").write_text(json.dumps(times | {"claim": float(claim), "model": model}))


if __name__ == "__main__":
    main()
