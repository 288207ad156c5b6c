"""What XGBoost, LightGBM and histogram boosting each need to be told."""

import importlib
from dataclasses import dataclass
from typing import Any

from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor


@dataclass(frozen=True)
class EarlyStopping:
    fraction: float = 0.1
    rounds: int = 20


def library(model: Any) -> str | None:
    if isinstance(model, HistGradientBoostingClassifier | HistGradientBoostingRegressor):
        return "sklearn"
    packages = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    return next(iter(packages & {"xgboost", "lightgbm"}), None)


def stop_early(model: Any, rounds: int, X: Any, y: Any, weights: Any) -> dict[str, Any]:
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
