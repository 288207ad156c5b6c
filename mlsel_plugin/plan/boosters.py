"""Recognise XGBoost, LightGBM and histogram boosting, and set up early stopping for each."""

import importlib
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor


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
