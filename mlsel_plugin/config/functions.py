"""Take a training function as a candidate's model, and refuse one that could not be called."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeGuard

from mlsel_plugin.data.dataset import Dataset
from mlsel_plugin.errors import MlselError
from mlsel_plugin.models.functions import FunctionClassifier, FunctionModel, FunctionRegressor
from mlsel_plugin.search.plan.estimators import EarlyStopping

STOPPING_ROWS = ("X_val", "y_val", "sample_weight_val")
FORM = (
    "Write it as train(X, y, params), and return the fitted model. It may also name sample_weight, X_val, "
    "y_val, sample_weight_val and trial."
)


def is_training_function(given: object) -> TypeGuard[Callable[..., Any]]:
    """Return whether this is something to call, and neither a class nor a model."""
    return callable(given) and not isinstance(given, type) and not hasattr(given, "fit")


def can_call(function: Callable[..., Any], *arguments: object, **keywords: object) -> bool:
    """Return whether the function's signature takes these arguments, and needs no others."""
    try:
        inspect.signature(function).bind(*arguments, **keywords)
    except (TypeError, ValueError):
        return False
    return True


def for_task(model: FunctionModel, predict: Any, data: Dataset) -> FunctionModel:
    """Return the regressor or the classifier that calls the function."""
    if predict is not None and not (callable(predict) and can_call(predict, "model", "X")):
        raise MlselError("predict: Give a function predict(model, X) that returns numbers or probabilities.")
    if data.task == "regression":
        return FunctionRegressor(model.train, predict, model.params)
    if data.classes is None:
        raise MlselError("model: A training function cannot predict several labels. Give an estimator.")
    return FunctionClassifier(model.train, predict, model.params, data.classes.tolist())


def check_call(
    model: FunctionModel, fit_params: Mapping[str, Any], stopping: EarlyStopping | None, data: Dataset
) -> None:
    """Refuse a function that cannot take what each fit would give it."""
    if stopping and not (model.takes("X_val") and model.takes("y_val")):
        raise MlselError("model: To get stopping rows, the function must name both X_val and y_val.")
    if data.weights is not None and not model.takes("sample_weight"):
        raise MlselError("model: The rows have weights. Give the function the argument sample_weight.")
    offered = ["sample_weight", "trial", *(STOPPING_ROWS if stopping else ())]
    keywords = dict.fromkeys([*filter(model.takes, offered), *fit_params])
    try:
        inspect.signature(model.train).bind("X", "y", "params", **keywords)
    except TypeError as error:
        raise MlselError(f"model: The function cannot be called ({error}). {FORM}") from None
