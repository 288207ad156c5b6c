"""Configure an estimator and the arguments of its fit, and read from it which values its parameters take."""

import copy
import importlib
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.base import BaseEstimator, clone
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.pipeline import Pipeline
from sklearn.utils._param_validation import Interval
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, get_routing_for_object

from mlsel_plugin.models.categories import FlatLabels
from mlsel_plugin.models.functions import is_function
from mlsel_plugin.models.wrappers import NumberedClasses

Params = dict[str, Any]
SKIPPED = (None, "passthrough")  # what a pipeline may hold in place of a step


def default_of(model: BaseEstimator, name: str) -> Any:
    """Return the value that the model has for a parameter, or None if it has no such parameter."""
    return _params(model).get(name)


def is_bound(model: BaseEstimator, name: str, value: object) -> bool:
    """Return whether `value` is at an end of the allowed range. None, 0 and a count of 1 are taken to be."""
    ends = [end for interval in _intervals(model, name) for end in (interval.left, interval.right)]
    if value is None or value in (0, *ends):
        return True
    return value == 1 and is_count(model, name, 1)


def is_count(model: BaseEstimator, name: str, least: float) -> bool:
    """Return whether the parameter takes only whole numbers from `least` up, as max_depth does."""
    intervals = _intervals(model, name)
    if intervals:
        counts = [each for each in intervals if each.type is Integral]
        return len(counts) == len(intervals) or any(int(least) in each for each in counts)
    return not isinstance(default_of(model, name), float)


def _intervals(model: BaseEstimator, name: str) -> list[Interval]:
    path, _, own_name = name.rpartition("__")
    owner = _params(model).get(path) if path else model
    constraints = getattr(owner, "_parameter_constraints", {}).get(own_name, ())
    return [constraint for constraint in constraints if isinstance(constraint, Interval)]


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
    return next(iter(_packages(model) & {"xgboost", "lightgbm"}), None)


def _packages(model: object) -> set[str]:
    return {kind.__module__.partition(".")[0] for kind in type(model).__mro__}


def is_catboost(model: object) -> bool:
    """Return whether the model is one of CatBoost's."""
    return "catboost" in _packages(model)


def can_stop_early(model: object) -> bool:
    """Return whether the model can be given rows to stop on."""
    return bool(library(model)) or is_function(model) or is_catboost(model)


def stop_early(
    model: BaseEstimator, rounds: int, X: ArrayLike, y: ArrayLike, weights: ArrayLike | None
) -> dict[str, Any]:
    """Set the model to stop on these rows, and return the arguments that its fit needs."""
    if is_function(model):
        offered = {"X_val": X, "y_val": copy.copy(y), "sample_weight_val": copy.copy(weights)}
        return {name: value for name, value in offered.items() if model.takes(name)}
    if is_catboost(model):
        categories = model.get_params().get("cat_features")
        rows = importlib.import_module("catboost").Pool(X, y, cat_features=categories, weight=weights)
        return {"eval_set": rows, "early_stopping_rounds": rounds}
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


def stopping_curve(model: BaseEstimator) -> list[float]:
    """Return a fitted booster's own metric on its stopping rows, after each round."""
    if isinstance(model, NumberedClasses | FlatLabels):
        model = model.model_
    if library(model) == "sklearn":  # it starts before the first round, and negates its loss
        sign = -1 if model.scoring == "loss" else 1
        return list(sign * model.validation_score_[1:])
    by_rows = model.evals_result_ or {"": {}}
    by_metric = list(by_rows.values())[-1]
    curves = list(by_metric.values()) or [[]]
    return list(curves[-1 if library(model) == "xgboost" else 0])  # the one that it stops by


def configured(model: BaseEstimator, values: dict[str, Any], seed: int, threads: int) -> BaseEstimator:
    """Return an unfitted copy of the model with θ, any missing seeds and a booster's threads set."""
    model = clone(model)
    if values:
        model.set_params(**clone(values, safe=False))
    params = model.get_params()
    for name, value in params.items():
        path, _, own_name = name.rpartition("__")
        if own_name == "random_state" and value is None:
            params.get(path, model).set_params(random_state=seed)
    for part in (model, *params.values()):
        if library(part) in ("xgboost", "lightgbm"):
            part.set_params(n_jobs=threads)
            if library(part) == "lightgbm" and not {"verbose", "verbosity"} & set(part.get_params()):
                part.set_params(verbose=-1)
        elif is_catboost(part):
            _quiet_catboost(part, threads)
        elif hasattr(part, "get_n_splits") and getattr(part, "random_state", 0) is None:
            part.random_state = seed if getattr(part, "shuffle", True) else None
    return model


def _quiet_catboost(model: BaseEstimator, threads: int) -> None:
    """By default it takes every core, prints each round, and has all workers write into one folder."""
    given = set(model.get_params())
    model.set_params(thread_count=threads)
    if not given & {"verbose", "verbose_eval", "silent", "logging_level"}:
        model.set_params(verbose=False)
    if not given & {"allow_writing_files", "train_dir", "save_snapshot"}:
        model.set_params(allow_writing_files=False)


def is_plain_pipeline(model: BaseEstimator) -> bool:
    """Return whether fitting the steps one after the other is all that the model's own `fit` does."""
    if type(model) is not Pipeline:
        return False
    options = model.get_params(deep=False)
    return all(options[name] is None for name in options.keys() - {"steps", "memory", "verbose"})


def last_step(model: BaseEstimator) -> tuple[str, BaseEstimator]:
    """Return the prefix of the last step's parameters, and that step. Nested pipelines are followed."""
    prefix = ""
    while isinstance(model, Pipeline):
        name, model = model.steps[-1]
        prefix += f"{name}__"
    return prefix, model


def has_requests(step: BaseEstimator) -> bool:
    """Say whether a `set_..._request` method was called on this very step."""
    return "_metadata_request" in getattr(step, "__dict__", ())


def requested_by(step: BaseEstimator, params: Params, weights: np.ndarray | None) -> Params:
    """Return the arguments for the step's `fit`: those that it, or a step inside it, asks for."""
    if not _is_routed(step):
        return {}
    offered = dict(params)
    if weights is not None:
        offered["sample_weight"] = weights.copy()
    wanted = {name: offered[name] for name in _consumed(step, list(offered))}
    if not has_requests(step) or isinstance(get_routing_for_object(step), MetadataRouter):
        return wanted  # it routes them on to its own steps
    return _routed(step, wanted)


def for_last_step(
    model: BaseEstimator, params: Params, weights: np.ndarray | None, earlier: list[BaseEstimator]
) -> Params:
    """Return the arguments for the last step's `fit`. It gets the weights unless it has declined them."""
    routed = [step for step in (*earlier, model) if _is_routed(step)]
    requested = {name for step in routed for name in _consumed(step, list(params))}
    arguments = {name: value for name, value in params.items() if name not in requested}
    arguments |= requested_by(model, params, weights)
    prefix, final = last_step(model)
    if weights is not None and _gets_weights(final):
        is_enabled = get_config()["enable_metadata_routing"]  # scikit-learn then takes no prefixes
        arguments["sample_weight" if is_enabled else f"{prefix}sample_weight"] = weights.copy()
    return arguments


def _is_routed(step: BaseEstimator) -> bool:
    return hasattr(step, "get_metadata_routing") and (
        has_requests(step) or get_config()["enable_metadata_routing"]
    )


def _consumed(step: BaseEstimator, names: list[str]) -> set[str]:
    routing = get_routing_for_object(step)
    methods = ["fit", "fit_transform"] if isinstance(routing, MetadataRouter) else ["fit"]
    return {name for method in methods for name in routing.consumes(method, names)}


def _routed(step: BaseEstimator, params: Params) -> Params:
    """Return what scikit-learn's routing gives the step's `fit` of these arguments."""
    router = MetadataRouter(owner="mlsel")
    router.add(step=step, method_mapping=MethodMapping().add(caller="fit", callee="fit"))
    return dict(router.route_params(caller="fit", params=params)["step"]["fit"])


def _gets_weights(step: BaseEstimator) -> bool:
    if not _is_routed(step):
        return True
    try:
        return "sample_weight" in _routed(step, {"sample_weight": [1.0]})
    except UnsetMetadataPassedError:  # it has not said whether it wants them
        return True
