"""Models made of other models."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from sklearn.utils.metaestimators import available_if

from mlsel_plugin.models.preprocessing import Features


def aligned_proba(model: BaseEstimator, X: Features, classes: np.ndarray | None) -> np.ndarray:
    """Return probabilities with a column for every class, also for those that `model` never saw."""
    proba: np.ndarray = model.predict_proba(X)
    if classes is None or (len(model.classes_) == len(classes) and (model.classes_ == classes).all()):
        return proba
    aligned = np.zeros((len(proba), len(classes)), dtype=proba.dtype)
    aligned[:, np.searchsorted(classes, model.classes_)] = proba
    return aligned


class _Average(BaseEstimator):
    def __init__(self, models: list[BaseEstimator]) -> None:
        self.models = models

    def fit(self, X: Features, y: np.ndarray) -> Self:
        raise TypeError("An average of fold models is made by a study, and cannot be fitted again.")

    def __sklearn_is_fitted__(self) -> bool:
        return True


class AverageRegressor(RegressorMixin, _Average):
    """Predicts the mean of fitted models."""

    def predict(self, X: Features) -> np.ndarray:
        return np.asarray(np.mean([model.predict(X) for model in self.models], axis=0))


def _gives_only_scores(average: _Average) -> bool:
    first = average.models[0]
    return hasattr(first, "decision_function") and not hasattr(first, "predict_proba")


class AverageClassifier(ClassifierMixin, _Average):
    """Predicts by the mean probabilities of fitted models, or by their votes if they give none."""

    @property
    def classes_(self) -> np.ndarray:
        return np.unique(np.concatenate([model.classes_ for model in self.models]))

    def predict(self, X: Features) -> np.ndarray:
        classes = self.classes_
        if hasattr(self, "predict_proba"):
            return np.asarray(classes[self.predict_proba(X).argmax(axis=1)])
        votes = np.sum([model.predict(X)[:, None] == classes for model in self.models], axis=0)
        return np.asarray(classes[votes.argmax(axis=1)])

    @available_if(lambda self: hasattr(self.models[0], "predict_proba"))
    def predict_proba(self, X: Features) -> np.ndarray:
        return np.asarray(np.mean([aligned_proba(model, X, self.classes_) for model in self.models], axis=0))

    @available_if(_gives_only_scores)
    def decision_function(self, X: Features) -> np.ndarray:
        return np.asarray(np.mean([model.decision_function(X) for model in self.models], axis=0))


class NumberedClasses(ClassifierMixin, BaseEstimator):
    """Lets any labels be used with a classifier that, like XGBoost's, takes only 0, 1, 2, ..."""

    def __init__(self, model: BaseEstimator) -> None:
        self.model = model

    def fit(self, X: Features, y: np.ndarray, **params: Any) -> Self:
        self.classes_, codes = np.unique(y, return_inverse=True)
        if "eval_set" in params:
            params["eval_set"] = [(X, np.searchsorted(self.classes_, y)) for X, y in params["eval_set"]]
        self.model_ = clone(self.model).fit(X, codes, **params)
        return self

    def predict(self, X: Features) -> np.ndarray:
        return np.asarray(self.classes_[self.model_.predict(X)])

    def predict_proba(self, X: Features) -> np.ndarray:
        return np.asarray(self.model_.predict_proba(X))
