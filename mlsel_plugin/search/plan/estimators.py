"""Configure an estimator for a fit, and read from it which values its parameters take."""

import importlib
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils._param_validation import Interval


def default_of(model: BaseEstimator, name: str) -> Any:
    """Return the value that the model has for a parameter, or None if it has no such parameter."""
    return _params(model).get(name)


def is_bound(model: BaseEstimator, name: str, value: object) -> bool:
    """Return whether `value` is at an end of the allowed range. None, 0 and a count of 1 are taken to be."""
    ends = [end for interval in _intervals(model, name) for end in (interval.left, interval.right)]
    return value is None or value in (0, *ends) or (value == 1 and is_count(model, name, 1))


def is_count(model: BaseEstimator, name: str, least: float) -> bool:
    """Return whether the parameter takes only whole numbers from `least` up, as max_depth does."""
    if intervals := _intervals(model, name):
        counts = [each for each in intervals if each.type is Integral]
        return len(counts) == len(intervals) or any(int(least) in each for each in counts)
    return not isinstance(default_of(model, name), float)


def _intervals(model: BaseEstimator, name: str) -> list[Interval]:
    path, _, own_name = name.rpartition("__")
    owner = _params(model).get(path) if path else model
    return [
        c for c in getattr(owner, "_parameter_constraints", {}).get(own_name, ()) if isinstance(c, Interval)
    ]


def _params(model: BaseEstimator) -> dict[str, Any]:
    try:
        return dict(model.get_params())
    except (AttributeError, TypeError):  # planning refuses it, with the reason
        return {}


@dataclass(frozen=True)
class EarlyStopping:
    """Hold out a `fraction` of the training rows, and stop after `rounds` rounds with no gain on them."""

    fraction: float = 0.1
    rounds: int = 20


def library(model: object) -> str | None:
    """Return "sklearn", "xgboost" or "lightgbm" for a booster, and None for anything else."""
    if isinstance(model, HistGradientBoostingClassifier | HistGradientBoostingRegressor):
        return "sklearn"
    packages = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    return next(iter(packages & {"xgboost", "lightgbm"}), None)


def stop_early(
    model: BaseEstimator, rounds: int, X: ArrayLike, y: ArrayLike, weights: ArrayLike | None
) -> dict[str, Any]:
    """Set the model to stop on these rows, and return the arguments that its fit needs."""
    listed_weights = None if weights is None else [weights]
    if library(model) == "sklearn":
        model.set_params(early_stopping=True, n_iter_no_change=rounds)
        return {"X_val": X, "y_val": y, "sample_weight_val": weights}
    if library(model) == "xgboost":
        model.set_params(early_stopping_rounds=model.early_stopping_rounds or rounds)
        return {"eval_set": [(X, y)], "sample_weight_eval_set": listed_weights, "verbose": False}
    callback = importlib.import_module("lightgbm").early_stopping(rounds, verbose=False)
    # Its newer eval_X and eval_y cannot take text labels.
    return {"eval_set": [(X, y)], "eval_sample_weight": listed_weights, "callbacks": [callback]}


def configured(model: BaseEstimator, values: dict[str, Any], seed: int, threads: int) -> BaseEstimator:
    """Return an unfitted copy of the model with θ, any missing seeds and a booster's threads set."""
    model = clone(model)
    if values:
        model.set_params(**clone(values, safe=False))
    params = model.get_params()
    unseeded = [name for name, value in params.items() if value is None and _own_name(name) == "random_state"]
    for name in unseeded:
        params.get(name.rpartition("__")[0], model).set_params(random_state=seed)
    for part in (model, *params.values()):
        if library(part) in ("xgboost", "lightgbm"):
            part.set_params(n_jobs=threads)
            if library(part) == "lightgbm" and not {"verbose", "verbosity"} & set(part.get_params()):
                part.set_params(verbose=-1)
        elif hasattr(part, "get_n_splits") and getattr(part, "random_state", 0) is None:
            part.random_state = seed if getattr(part, "shuffle", True) else None
    return model


def last_step(model: BaseEstimator) -> tuple[str, BaseEstimator]:
    """Return the prefix of the last step's parameters, and that step. Nested pipelines are followed."""
    prefix = ""
    while isinstance(model, Pipeline):
        name, model = model.steps[-1]
        prefix += f"{name}__"
    return prefix, model


def _own_name(parameter: str) -> str:
    return parameter.rpartition("__")[2]
