"""Make an estimator of a training function."""

import copy
import inspect
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import _safe_indexing

from mlsel_plugin.models.preprocessing import Features

SUM_TOLERANCE = 1e-2  # half-precision probabilities are off by about 1e-3
CLEAR_GAIN = 4  # in standard errors, for each class that changes its column
PROBABILITIES = (
    "Give the candidate a predict(model, X) that returns probabilities: a column for each class in sorted "
    "order, or one column for two classes."
)


class FunctionModel(BaseEstimator):
    """Fits by `train(X, y, params)`, and predicts by `respond(model, X)`. What `train` returned is `model_`.

    `set_params` takes any name, and puts it in `params`.
    """

    is_training_function = True  # a pickle holds a copy of this class, which isinstance would not know

    def __init__(
        self,
        train: Callable[..., Any],
        respond: Callable[[Any, Features], Any] | None = None,
        params: dict[str, Any] | None = None,
    ) -> None:
        self.train = train
        self.respond = respond
        self.params = params

    def set_params(self, /, **values: Any) -> Self:
        self.params = (self.params or {}) | values
        return self

    def takes(self, argument: str) -> bool:
        """Return whether the function names this argument."""
        return argument in inspect.signature(self.train).parameters

    def fit(self, X: Features, y: np.ndarray, **arguments: Any) -> Self:
        if not hasattr(self, "train"):
            raise TypeError("This model was saved without its training function. Call that function itself.")
        if self.takes("sample_weight"):
            arguments.setdefault("sample_weight", None)
        self.model_ = self.train(X, y, copy.deepcopy(self.params or {}), **arguments)
        if self.model_ is None or (self.respond is None and not self._method()):
            raise TypeError(
                f"The training function returned a {type(self.model_).__name__}, which cannot predict. "
                "Return the fitted model. If it has no predict method, give the candidate predict(model, X)."
            )
        return self

    def _method(self) -> Callable[[Features], Any] | None:
        return getattr(self.model_, "predict", None)

    def _by_method(self, X: Features) -> Any:
        method: Any = self._method()
        try:
            return method(X)
        except TypeError as error:  # as from XGBoost's Booster, which takes only its own kind of table
            raise TypeError(
                f"The {type(self.model_).__name__} could not predict ({error}). Give the candidate a "
                "predict(model, X) that converts the rows."
            ) from error

    def _output(self, X: Features) -> np.ndarray:
        values = np.asarray(self.respond(self.model_, X) if self.respond else self._by_method(X))
        rows = X.shape[0] if hasattr(X, "shape") else len(X)
        if values.shape[:1] != (rows,):
            raise ValueError(f"For {rows} rows, the model gave the shape {values.shape}. Give one for each.")
        return values[:, 0] if values.shape[1:] == (1,) else values

    def __getstate__(self) -> dict[str, Any]:
        """A fitted model leaves its function behind, and with it the packages and data that this names."""
        state = dict(super().__getstate__())
        if "model_" in state:
            state.pop("train", None)
        return state

    def __repr__(self) -> str:
        if not hasattr(self, "train"):
            return f"{type(self).__name__}({type(self.model_).__name__})"
        function = getattr(self.train, "func", self.train)  # of a partial
        name = getattr(function, "__name__", type(function).__name__)
        return f"{name}({', '.join(f'{key}={value!r}' for key, value in (self.params or {}).items())})"


class FunctionRegressor(RegressorMixin, FunctionModel):
    """A training function whose model gives numbers."""

    def predict(self, X: Features) -> np.ndarray:
        return self._output(X).astype(float)


class FunctionClassifier(ClassifierMixin, FunctionModel):
    """A training function whose model gives probabilities, or else labels.

    `classes` are those of the whole study, of which a fit's rows may lack some.
    """

    def __init__(
        self,
        train: Callable[..., Any],
        respond: Callable[[Any, Features], Any] | None = None,
        params: dict[str, Any] | None = None,
        classes: list[Any] | None = None,
    ) -> None:
        super().__init__(train, respond, params)
        self.classes = classes

    def fit(self, X: Features, y: np.ndarray, **arguments: Any) -> Self:
        super().fit(copy.copy(X), np.array(y), **arguments)  # the function may write into them
        self.seen_ = np.unique(y)
        self.classes_ = self.seen_ if self.classes is None else np.array(self.classes)
        self.gives_labels_ = self._are_labels(self._output(_safe_indexing(X, np.arange(min(len(y), 10)))))
        self.column_order_ = self._column_order(X, np.asarray(y))
        return self

    def _column_order(self, X: Features, y: np.ndarray) -> np.ndarray | slice:
        """Return the model's column for each class. A function may have coded the labels in any order."""
        if self.gives_labels_ or self.classes_.tolist() == list(range(len(self.classes_))):
            return slice(None)
        output = self._output(X)
        proba = _as_columns(output)
        own = np.asarray(getattr(self.model_, "classes_", [])).tolist()
        if output.shape[1:] == (len(own),) and set(own) == set(self.seen_.tolist()):
            return np.argsort(own)
        return _best_order(proba, y[:, None] == self._classes_of(proba))

    def predict(self, X: Features) -> np.ndarray:
        output = self._output(X)
        if self._are_labels(output):
            return output.astype(self.classes_.dtype)
        return np.asarray(self.classes_[self._as_proba(output).argmax(axis=1)])

    @property
    def predict_proba(self) -> Callable[[Features], np.ndarray]:
        """A fitted model that gives labels lacks this method, as such an estimator would."""
        if getattr(self, "gives_labels_", False):
            raise AttributeError(f'The model gives labels, as for the metric "accuracy". {PROBABILITIES}')
        return self._probabilities

    def _probabilities(self, X: Features) -> np.ndarray:
        return self._as_proba(self._output(X))

    def _method(self) -> Callable[[Features], Any] | None:
        return getattr(self.model_, "predict_proba", None) or super()._method()

    def _are_labels(self, output: np.ndarray) -> bool:
        may_be_probabilities = output.dtype.kind == "f" and len(self.classes_) == 2
        if output.ndim > 1 or may_be_probabilities:
            return False
        return set(output.tolist()) <= set(self.classes_.tolist())

    def _as_proba(self, output: np.ndarray) -> np.ndarray:
        """Return a column for each of the study's classes."""
        proba = _as_columns(output)[:, self.column_order_]
        aligned = np.zeros((len(proba), len(self.classes_)))
        aligned[:, np.searchsorted(self.classes_, self._classes_of(proba))] = proba
        return aligned

    def _classes_of(self, proba: np.ndarray) -> np.ndarray:
        for classes in (self.classes_, self.seen_):
            if proba.shape[1:] == classes.shape:
                return classes
        raise ValueError(f"The model's columns do not match the {len(self.seen_)} classes. {PROBABILITIES}")


def _as_columns(output: np.ndarray) -> np.ndarray:
    """Return probabilities with a column for each class, or raise if these are none."""
    if output.dtype.kind != "f":
        raise ValueError(f"The model gives neither the target's labels nor fractions. {PROBABILITIES}")
    proba = output.astype(float)
    if proba.ndim == 1:
        proba = np.column_stack([1 - proba, proba])
    if (proba < 0).any() or (np.abs(proba.sum(axis=1) - 1) > SUM_TOLERANCE).any():
        raise ValueError(f"The model gives numbers that are no probabilities. {PROBABILITIES}")
    return proba


def _best_order(proba: np.ndarray, is_class: np.ndarray) -> np.ndarray | slice:
    """Return the sorted order of the columns, unless another ranks the training rows better.

    It must do so clearly, or else fit the size of the probabilities better too. Their size alone cannot
    tell: a model that weighs a rare class up gives it high probabilities in every row.
    """
    ranks = _standardized(rankdata(np.nan_to_num(proba), axis=0))
    z_scores = _standardized(is_class).T @ ranks / np.sqrt(len(ranks))
    _, order = linear_sum_assignment(z_scores, maximize=True)
    moved = np.flatnonzero(order != np.arange(len(order)))
    gain = (z_scores[moved, order[moved]] - z_scores[moved, moved]).sum()
    _, by_size = linear_sum_assignment(is_class.T @ np.nan_to_num(proba), maximize=True)
    least = 0 if (by_size == order).all() else CLEAR_GAIN * len(moved)
    return np.asarray(order) if gain > least else slice(None)


def _standardized(columns: np.ndarray) -> np.ndarray:
    spread = columns.std(axis=0)
    return np.asarray((columns - columns.mean(axis=0)) / np.where(spread > 0, spread, 1))


def is_function(model: object) -> bool:
    """Return whether an estimator stands for a training function."""
    return hasattr(model, "is_training_function")
