"""Estimators that learn nothing: their one feature is the prediction."""

from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from mlsel_plugin.metrics.responses import Array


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
