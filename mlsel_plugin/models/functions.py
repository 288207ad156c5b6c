"""Make an estimator of a training function."""

import copy
import inspect
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from mlsel_plugin.models.preprocessing import Features

SUM_TOLERANCE = 1e-2  # half-precision probabilities are off by about 1e-3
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

    def _output(self, X: Features) -> np.ndarray:
        method: Any = self._method()
        values = np.asarray(self.respond(self.model_, X) if self.respond else method(X))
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
        self.gives_first_class_ = False
        if len(self.classes_) == 2 and self.classes_.tolist() != [0, 1]:
            # The function has coded the labels itself. Only its training rows show which one became 1.
            output = self._output(X)
            if output.ndim == 1 and output.dtype.kind == "f":
                is_second = np.asarray(y) == self.classes_[1]
                self.gives_first_class_ = _is_of_other_class(output, is_second)
        return self

    def predict(self, X: Features) -> np.ndarray:
        output = self._output(X)
        if self._are_labels(output):
            return output.astype(self.classes_.dtype)
        return np.asarray(self.classes_[self._as_proba(output).argmax(axis=1)])

    def predict_proba(self, X: Features) -> np.ndarray:
        output = self._output(X)
        if self._are_labels(output):
            raise ValueError(f"The model gives labels. {PROBABILITIES}")
        return self._as_proba(output)

    def _method(self) -> Callable[[Features], Any] | None:
        return getattr(self.model_, "predict_proba", None) or super()._method()

    def _are_labels(self, output: np.ndarray) -> bool:
        may_be_probabilities = output.dtype.kind == "f" and len(self.classes_) == 2
        if output.ndim > 1 or may_be_probabilities:
            return False
        return set(output.tolist()) <= set(self.classes_.tolist())

    def _as_proba(self, output: np.ndarray) -> np.ndarray:
        """Return a column for each of the study's classes."""
        if output.dtype.kind != "f":
            raise ValueError(f"The model gives neither the target's labels nor fractions. {PROBABILITIES}")
        proba = output.astype(float)
        if proba.ndim == 1:
            second = 1 - proba if self.gives_first_class_ else proba
            proba = np.column_stack([1 - second, second])
        if (proba < 0).any() or (np.abs(proba.sum(axis=1) - 1) > SUM_TOLERANCE).any():
            raise ValueError(f"The model gives numbers that are no probabilities. {PROBABILITIES}")
        if proba.shape[1:] == self.classes_.shape:
            return proba
        if proba.shape[1:] != self.seen_.shape:
            raise ValueError(
                f"The model's columns do not match the {len(self.seen_)} classes. {PROBABILITIES}"
            )
        aligned = np.zeros((len(proba), len(self.classes_)))
        aligned[:, np.searchsorted(self.classes_, self.seen_)] = proba
        return aligned


def _is_of_other_class(chances: np.ndarray, is_class: np.ndarray) -> bool:
    """Return whether these probabilities fit the rows better as those of not being the class."""
    return bool(np.square(chances - ~is_class).sum() < np.square(chances - is_class).sum())


def is_function(model: object) -> bool:
    """Return whether an estimator stands for a training function."""
    return hasattr(model, "is_training_function")
