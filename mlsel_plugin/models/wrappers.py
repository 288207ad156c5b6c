"""Models made of other models."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from sklearn.utils.metaestimators import available_if


def aligned_proba(model: Any, X: Any, classes: Any) -> Any:
    """Probabilities with a column for every class, also for those that `model` never saw."""
    proba = model.predict_proba(X)
    if len(model.classes_) == len(classes) and (model.classes_ == classes).all():
        return proba
    aligned = np.zeros((len(proba), len(classes)), dtype=proba.dtype)
    aligned[:, np.searchsorted(classes, model.classes_)] = proba
    return aligned


class _Average(BaseEstimator):
    def __init__(self, models: list[Any]) -> None:
        self.models = models

    def fit(self, X: Any, y: Any) -> Self:
        raise TypeError("An average of fold models is made by a study, and cannot be fitted again.")

    def __sklearn_is_fitted__(self) -> bool:
        return True


class AverageRegressor(RegressorMixin, _Average):
    """The mean prediction of fitted models."""

    def predict(self, X: Any) -> Any:
        return np.mean([model.predict(X) for model in self.models], axis=0)


class AverageClassifier(ClassifierMixin, _Average):
    """The mean probabilities of fitted models, or their votes if they give none."""

    @property
    def classes_(self) -> Any:
        return np.unique(np.concatenate([model.classes_ for model in self.models]))

    def predict(self, X: Any) -> Any:
        classes = self.classes_
        if hasattr(self, "predict_proba"):
            return classes[self.predict_proba(X).argmax(axis=1)]
        votes = np.sum([model.predict(X)[:, None] == classes for model in self.models], axis=0)
        return classes[votes.argmax(axis=1)]

    @available_if(lambda self: hasattr(self.models[0], "predict_proba"))
    def predict_proba(self, X: Any) -> Any:
        return np.mean([aligned_proba(model, X, self.classes_) for model in self.models], axis=0)

    @available_if(
        lambda self: (
            not hasattr(self.models[0], "predict_proba") and hasattr(self.models[0], "decision_function")
        )
    )
    def decision_function(self, X: Any) -> Any:
        return np.mean([model.decision_function(X) for model in self.models], axis=0)


class NumberedClasses(ClassifierMixin, BaseEstimator):
    """Any labels for a classifier that, like XGBoost's, takes only 0, 1, 2, ..."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def fit(self, X: Any, y: Any, **params: Any) -> Self:
        self.classes_, codes = np.unique(y, return_inverse=True)
        if "eval_set" in params:
            params["eval_set"] = [(X, np.searchsorted(self.classes_, y)) for X, y in params["eval_set"]]
        self.model_ = clone(self.model).fit(X, codes, **params)
        return self

    def predict(self, X: Any) -> Any:
        return self.classes_[self.model_.predict(X)]

    def predict_proba(self, X: Any) -> Any:
        return self.model_.predict_proba(X)
