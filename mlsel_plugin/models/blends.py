"""A weighted mean of fitted models."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from scipy.special import logit
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import _safe_indexing

from mlsel_plugin.models.preprocessing import Features
from mlsel_plugin.models.wrappers import aligned_proba

LEAST_PROBABILITY = 1e-15  # 0 and 1 have no log-odds


def weighted_mean(values: Iterable[np.ndarray], weights: Iterable[float]) -> np.ndarray:
    """Return the mean of some models' responses, under weights that add up to 1."""
    return np.asarray(sum(weight * own.astype(float) for own, weight in zip(values, weights, strict=True)))


def log_odds(proba: np.ndarray) -> np.ndarray:
    """Return the log-odds of each probability."""
    return np.asarray(logit(proba.clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)))


def as_votes(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return a probability of 1 for each row's label, and of 0 for the other classes."""
    return np.asarray(np.reshape(labels, (-1, 1)) == classes, dtype=float)


class _Blend(BaseEstimator):
    members: dict[str, Any]
    weights: dict[str, float]
    columns: dict[str, Sequence[int]]
    """The positions of its columns, for each member that takes only some."""

    def fit(self, X: Features, y: np.ndarray) -> Self:
        raise TypeError("A blend is made by a study, and cannot be fitted again. Its members can.")

    def __getitem__(self, steps: int | str | slice) -> Any:
        heaviest = next(iter(self.members))
        raise TypeError(
            f"A blend has no steps. Take one of its members, as in model.members[{heaviest!r}], "
            "or run the study with blend=False."
        )

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def _own(self, X: Features, name: str) -> Features:
        """Return a copy of the columns that a member takes, since it may write into them."""
        if name in self.columns:
            X = _safe_indexing(X, list(self.columns[name]), axis=1)
        return X.copy() if hasattr(X, "copy") else X


class BlendRegressor(RegressorMixin, _Blend):
    """Predicts the weighted mean of its `members`."""

    def __init__(
        self, members: dict[str, Any], weights: dict[str, float], columns: dict[str, Sequence[int]]
    ) -> None:
        self.members, self.weights, self.columns = members, weights, columns

    def predict(self, X: Features) -> np.ndarray:
        each = [np.asarray(model.predict(self._own(X, name))) for name, model in self.members.items()]
        # A column and a vector would be broadcast against each other.
        each = [values[:, 0] if values.shape[1:] == (1,) else values for values in each]
        return weighted_mean(each, map(self.weights.__getitem__, self.members))


class BlendClassifier(ClassifierMixin, _Blend):
    """Predicts by the weighted mean of its members' probabilities. A member that gives none votes."""

    def __init__(
        self,
        members: dict[str, Any],
        weights: dict[str, float],
        columns: dict[str, Sequence[int]],
        classes: np.ndarray,
    ) -> None:
        self.members, self.weights, self.columns, self.classes = members, weights, columns, classes

    @property
    def classes_(self) -> np.ndarray:
        return self.classes

    def predict(self, X: Features) -> np.ndarray:
        return np.asarray(self.classes[self.predict_proba(X).argmax(axis=1)])

    def predict_proba(self, X: Features) -> np.ndarray:
        each = [self._proba(model, self._own(X, name)) for name, model in self.members.items()]
        return weighted_mean(each, map(self.weights.__getitem__, self.members))

    def decision_function(self, X: Features) -> np.ndarray:
        """Return the log-odds, on which a sigmoid can leave good probabilities as they are."""
        scores = log_odds(self.predict_proba(X))
        return scores[:, 1] if len(self.classes) == 2 else scores

    def _proba(self, model: Any, X: Features) -> np.ndarray:
        if hasattr(model, "predict_proba"):
            return np.asarray(aligned_proba(model, X, self.classes))
        return as_votes(np.asarray(model.predict(X)), self.classes)
