"""The baselines: the best constant, and estimators whose one feature is the prediction."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.dummy import DummyClassifier, DummyRegressor

from mlsel_plugin.search.plan.plan import Plan
from mlsel_plugin.stats.metrics.responses import Array, Responses, Truth, gives
from mlsel_plugin.stats.metrics.thresholds import label_metric

MOST_CLASSES_TRIED = 100


class _Constant(DummyClassifier):  # type: ignore[misc]
    """Predicts one class in every fold. Under leave-one-out, a fold's own choice could always be wrong."""

    def predict(self, X: Any) -> Any:
        return np.full(len(self.predict_proba(X)), self.constant[0])


def baseline_of(plan: Plan) -> Any:
    """Return the unfitted baseline that suits the task and the metric."""
    data = plan.data
    if data.task == "regression":
        return DummyRegressor(strategy="median" if plan.metric.name == "mae" else "mean")
    if data.classes is None:
        return DummyClassifier()
    return _Constant(constant=[_best_constant(plan)])


def baseline_decides(plan: Plan) -> bool:
    """Return whether the user's baseline gets the study's calibration and threshold. Labels get neither."""
    if not (plan.decides and plan.baseline):
        return False
    model, data = plan.baseline.model, plan.data
    takes_scores = plan.baseline.column is None and (
        plan.calibrate is not None or (plan.threshold == "tune" and data.is_binary)
    )
    return gives(model, "proba", data.classes) or (takes_scores and gives(model, "score", data.classes))


def _best_constant(plan: Plan) -> object:
    """Return the class that scores best as the answer for all rows. Ties go to the commonest."""
    data, metric = plan.data, label_metric(plan.metrics)
    assert data.classes is not None and data.codes is not None
    labels = data.classes[np.argsort(-np.bincount(data.codes, data.weights), kind="stable")]
    if metric is None:
        return labels[0]
    truth = Truth(data.y, data.weights, data.classes, data.positive)
    answers = (Responses({"prediction": np.full(len(data), label)}) for label in labels[:MOST_CLASSES_TRIED])
    losses = np.nan_to_num([metric.loss(metric.or_nan(truth, each)) for each in answers], nan=np.inf)
    return labels[np.isclose(losses, losses.min(), rtol=1e-9, atol=0).argmax()]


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
