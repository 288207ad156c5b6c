"""The baselines: the best constant, and estimators whose one feature is the prediction."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.dummy import DummyClassifier, DummyRegressor

from mlsel_plugin.search.plan.plan import Plan
from mlsel_plugin.stats.metrics.built_in import Metric
from mlsel_plugin.stats.metrics.constants import best_label, best_number
from mlsel_plugin.stats.metrics.held_out import ModelOnRows
from mlsel_plugin.stats.metrics.responses import Array, Truth, gives
from mlsel_plugin.stats.metrics.scorers import label_metric


class _Constant(DummyClassifier):  # type: ignore[misc]
    """Predicts one class in every fold. Under leave-one-out, a fold's own choice could always be wrong."""

    def predict(self, X: Any) -> Any:
        return np.full(len(self.predict_proba(X)), self.constant[0])


class _BestNumber(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Predicts the number that scores best on its training rows."""

    def __init__(self, metric: Metric) -> None:
        self.metric = metric

    def fit(self, X: Any, y: Array, sample_weight: Array | None = None) -> Self:
        index = getattr(X, "index", None) if hasattr(X, "iloc") else None
        truth = Truth(np.asarray(y), sample_weight, index=index)

        def score(number: float) -> float:
            self.number_ = number
            return ModelOnRows.of(self, lambda: X, truth).score_or_nan(self.metric)

        self.number_ = best_number(self.metric, truth, score if self.metric.scorer else None)
        return self

    def predict(self, X: Any) -> Array:
        return np.full(X.shape[0] if hasattr(X, "shape") else len(X), self.number_)


def baseline_of(plan: Plan) -> Any:
    """Return the unfitted constant model that suits the task and the metric."""
    data = plan.data
    metric = plan.metric
    if data.task == "regression":
        if isinstance(metric.best_constant, str):
            return DummyRegressor(strategy=metric.best_constant)
        if data.y.ndim == 1:
            return _BestNumber(metric)
        if metric.objective and metric.objective[0] == "quantile":
            return DummyRegressor(strategy="quantile", quantile=metric.objective[1])
        return DummyRegressor()
    if data.classes is None:
        return DummyClassifier()
    truth = Truth(data.y, data.weights, data.classes, data.positive)
    return _Constant(constant=[best_label(label_metric(plan.metrics), truth, plan.constraint)])


def baseline_decides(plan: Plan) -> bool:
    """Return whether the study's postprocessors follow the user's baseline. None follows one of labels."""
    if not (plan.postprocessors and plan.baseline):
        return False
    model = plan.baseline.model
    classes = plan.data.classes
    takes_scores = plan.baseline.column is None and plan.postprocessors[0].takes_scores
    return gives(model, "proba", classes) or (takes_scores and gives(model, "score", classes))


class _Copy(BaseEstimator):  # type: ignore[misc]
    def fit(self, X: Array, y: Array, sample_weight: Array | None = None) -> Self:
        return self


class CopiedNumber(RegressorMixin, _Copy):  # type: ignore[misc]
    """Predicts the number in its column."""

    def predict(self, X: Array) -> Array:
        return X[:, 0]


class _CopiedClass(ClassifierMixin, _Copy):  # type: ignore[misc]
    def __init__(self, classes: Array) -> None:
        self.classes = classes

    @property
    def classes_(self) -> Array:
        return self.classes


class CopiedLabel(_CopiedClass):
    """Predicts the class whose position is in its column."""

    def predict(self, X: Array) -> Array:
        labels: Array = self.classes[X[:, 0].astype(int)]
        return labels

    def decision_function(self, X: Array) -> Array:
        is_class: Array = (X[:, :1] == np.arange(len(self.classes))).astype(float)
        return is_class[:, 1] if len(self.classes) == 2 else is_class


class CopiedProbability(_CopiedClass):
    """Takes its column for the probability of the second of two classes."""

    def predict(self, X: Array) -> Array:
        labels: Array = self.classes[self.predict_proba(X).argmax(axis=1)]
        return labels

    def predict_proba(self, X: Array) -> Array:
        return np.column_stack([1 - X[:, 0], X[:, 0]])
