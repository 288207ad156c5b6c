"""Turn a classifier's responses into calibrated probabilities and into labels."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if

from mlsel_plugin.models.preprocessing import Features
from mlsel_plugin.models.wrappers import aligned_proba


@dataclass(frozen=True)
class Decision:
    """A calibration, a threshold or both. They read the response `source`: "proba" or "score".

    With two classes, they are about the positive one alone. With more, each class has its own curve.
    """

    source: str
    lines: list[list[float]] | None = None
    """The slope and the intercept of each sigmoid."""
    knots: list[list[list[float]]] | None = None
    """The x and the y of each isotonic curve."""
    threshold: float | None = None
    """From this value on, a row is positive."""
    costs: list[list[float]] | None = None
    """With more than two classes, by true and predicted class. A row gets that of least expected cost."""
    is_tied: bool = False
    """Whether every threshold scored the same, so that the usual one was taken."""
    shortfall: float = 0
    """Under a constraint that no threshold met, by how much the best one missed it."""

    @property
    def calibrates(self) -> bool:
        return bool(self.lines or self.knots)

    @property
    def labels_rows(self) -> bool:
        """Whether a threshold or the costs give each row its class."""
        return self.threshold is not None or self.costs is not None

    def columns(self, values: np.ndarray, positive: int | None) -> np.ndarray:
        """Return the source with a column for each curve. `positive` is that class's position, if any."""
        if positive is not None and values.ndim == 2:
            values = values[:, positive]
        return values.astype(float).reshape(len(values), -1)

    def proba(self, values: np.ndarray, positive: int | None) -> np.ndarray:
        """Return the calibrated probability of each class."""
        columns = self.columns(values, positive)
        if self.lines:
            slopes, intercepts = np.transpose(self.lines)
            chances = expit(columns * slopes + intercepts)
        else:
            curves = zip(columns.T, self.knots or [], strict=True)
            chances = np.column_stack([np.interp(column, x, y) for column, (x, y) in curves])
        if positive is not None:
            return np.hstack([1 - chances, chances] if positive else [chances, 1 - chances])
        chances[chances.sum(axis=1) == 0] = 1
        return np.asarray(chances / chances.sum(axis=1, keepdims=True))

    def compared(self, values: np.ndarray, positive: int) -> np.ndarray:
        """Return the values that the threshold is compared with."""
        return self.columns(self.proba(values, positive) if self.calibrates else values, positive)[:, 0]

    def choices(self, values: np.ndarray, positive: int | None) -> np.ndarray:
        """Return the position of the class that each row is given."""
        if self.costs:
            proba = self.proba(values, positive) if self.calibrates else values.astype(float)
            return np.asarray((proba @ np.array(self.costs)).argmin(axis=1))
        if self.threshold is None or positive is None:
            return np.asarray(self.proba(values, positive).argmax(axis=1))
        return np.where(self.compared(values, positive) >= self.threshold, positive, 1 - positive)


class DecidingClassifier(ClassifierMixin, BaseEstimator):
    """A fitted classifier, `model`, followed by the calibration and the threshold that a study learned."""

    def __init__(self, model: BaseEstimator, decision: Decision, classes: np.ndarray, positive: Any) -> None:
        self.model, self.decision, self.classes, self.positive = model, decision, classes, positive

    @property
    def classes_(self) -> np.ndarray:
        return self.classes

    @property
    def n_features_in_(self) -> int:
        return int(self.model.n_features_in_)

    @property
    def feature_names_in_(self) -> np.ndarray:
        return np.asarray(self.model.feature_names_in_)

    @property
    def members(self) -> dict[str, BaseEstimator]:
        """The members of the model, if that is a blend."""
        return dict(self.model.members)

    def __getitem__(self, steps: int | str | slice) -> Any:
        """Return steps of the model, if that is a pipeline."""
        return self.model[steps]

    def fit(self, X: Features, y: np.ndarray) -> Self:
        raise TypeError("A threshold or a calibration is learned by a study, and cannot be fitted again.")

    def predict(self, X: Features) -> np.ndarray:
        return np.asarray(self.classes[self.decision.choices(self._source(X), self._position)])

    @available_if(lambda self: self.decision.calibrates or hasattr(self.model, "predict_proba"))
    def predict_proba(self, X: Features) -> np.ndarray:
        if self.decision.calibrates:
            return self.decision.proba(self._source(X), self._position)
        return aligned_proba(self.model, X, self.classes)

    @available_if(lambda self: not self.decision.calibrates and hasattr(self.model, "decision_function"))
    def decision_function(self, X: Features) -> np.ndarray:
        return np.asarray(self.model.decision_function(X))

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if hasattr(self.model, "__sklearn_tags__"):
            tags.input_tags = get_tags(self.model).input_tags
        return tags

    @property
    def _position(self) -> int | None:
        return self.classes.tolist().index(self.positive) if len(self.classes) == 2 else None

    def _source(self, X: Features) -> np.ndarray:
        if self.decision.source == "proba":
            values = aligned_proba(self.model, X, self.classes)
        else:
            values = np.asarray(self.model.decision_function(X))
            if self._position is not None:
                values = values.ravel() if self._position else -values.ravel()
        if not np.isfinite(values).all():  # a comparison would silently make such a row negative
            raise ValueError("The model predicted NaN or an infinite value.")
        return values
