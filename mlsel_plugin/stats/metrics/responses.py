"""The targets of some rows, and what a model says about those rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator

from mlsel_plugin.data.dataset import Dataset, Rows
from mlsel_plugin.models.preprocessing import Features
from mlsel_plugin.models.wrappers import aligned_proba

METHODS = {"prediction": "predict", "proba": "predict_proba", "score": "decision_function"}
Array = NDArray[Any]
Floats = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Truth:
    """The targets and weights of some rows, and the classes of the whole study."""

    y: Array
    weights: Floats | None = None
    classes: Array | None = None
    positive: object = None
    index: pd.Index | None = None  # of the user's Series, where a scorer may read it

    @classmethod
    def of(cls, data: Dataset, rows: Rows) -> Self:
        """Return the truth of these rows of the table."""
        index = None if data.index is None else data.index[rows]
        return cls(data.y[rows], data.weights_of(rows), data.classes, data.positive, index)

    def at(self, rows: Rows | slice) -> "Truth":
        """Return the truth at these positions."""
        weights = None if self.weights is None else self.weights[rows]
        index = None if self.index is None else self.index[rows]
        return Truth(self.y[rows], weights, self.classes, self.positive, index)

    @property
    def as_given(self) -> Array | pd.Series:
        """The targets as a scorer gets them in scikit-learn."""
        return self.y if self.index is None else pd.Series(self.y, self.index)

    @property
    def row_weights(self) -> Floats:
        """The weights, which are all 1 if none were given."""
        return np.ones(len(self.y)) if self.weights is None else self.weights

    @property
    def positive_column(self) -> int | None:
        """The position of the positive one of two classes."""
        return None if self.positive is None else int(self.column_of(self.positive))

    def mean(self, values: Array) -> float:
        """Return the weighted mean of one value for each row."""
        if self.weights is None:
            return float(np.add.reduce(values, dtype=float) / len(values))
        return float((values * self.weights).sum() / self.weights.sum())

    def column_of(self, labels: Any) -> Rows:
        """Return the position of each label among the classes."""
        assert self.classes is not None
        columns: Rows = np.searchsorted(self.classes, labels)
        return columns


class Responses:
    """A model's "prediction", "proba" (a column for each class) and "score" (high for the positive class)."""

    def __init__(self, known: dict[str, Array]) -> None:
        self.known = known

    def has(self, kind: str) -> bool:
        """Return whether the model gives this kind of response."""
        return kind in self.known

    def __getitem__(self, kind: str) -> Array:
        return self.known[kind]

    def at(self, rows: Rows | slice) -> "Responses":
        """Return the responses that are known so far, at these positions."""
        return Responses({kind: values[rows] for kind, values in self.known.items()})


class ModelResponses(Responses):
    """Asks a fitted model for each kind of response once, when a metric first needs it."""

    def __init__(self, model: BaseEstimator, features: Callable[[], object], truth: Truth) -> None:
        super().__init__({})
        self.model = model
        self.features = features
        self.truth = truth

    def has(self, kind: str) -> bool:
        classes = self.truth.classes
        return (kind == "prediction" or classes is not None) and gives(self.model, kind, classes)

    def __getitem__(self, kind: str) -> Array:
        if kind not in self.known:
            self.known[kind] = finite(self._ask(kind))
        return self.known[kind]

    def _ask(self, kind: str) -> Array:
        truth = self.truth
        if kind == "proba":
            values = np.asarray(aligned_proba(self.model, self.features(), truth.classes))
        else:
            values = np.asarray(getattr(self.model, METHODS[kind])(self.features()))
        if values.ndim and len(values) != len(truth.y) and values.size != truth.y.size:
            raise ValueError(
                f"{len(truth.y):,} rows gave {len(values):,} predictions. A step must not drop or add rows "
                "when it predicts."
            )
        if kind == "proba":
            return values
        if kind == "prediction":
            if truth.y.dtype.kind == "U":
                values = values.astype(str)
            return values.reshape(truth.y.shape)
        assert truth.classes is not None
        if len(truth.classes) == 2:
            scores = values.reshape(len(truth.y))
            return scores if truth.positive_column else -scores
        return values.reshape(len(truth.y), len(truth.classes))


def gives(model: BaseEstimator, kind: str, classes: Array | None) -> bool:
    """Return whether the model can give this kind of response."""
    if kind == "score" and classes is not None and len(classes) > 2:
        shapes = [v for name, v in model.get_params().items() if name.endswith("decision_function_shape")]
        if "ovo" in shapes:  # its columns are pairs of classes, of which three classes happen to have three
            return False
    return hasattr(model, METHODS[kind])


def ranking(truth: Truth, responses: Responses, kinds: tuple[str, ...] = ("score", "proba")) -> Array:
    """Return the first of these responses that the model gives. Of two classes, only the positive one's."""
    kind = next(filter(responses.has, kinds), "proba")  # asking for one that it lacks gives the reason
    if kind == "proba" and truth.positive is not None:
        return responses[kind][:, truth.column_of(truth.positive)]
    return responses[kind]


def finite(values: Array) -> Array:
    """Return the values, or raise if one is NaN or infinite."""
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise ValueError("The model predicted NaN or an infinite value.")
    return values


def agree(due: Features, found: Features) -> bool:
    """Say whether two sets of predictions are equal, rounding aside."""
    due, found = np.asarray(due), np.asarray(found)
    if due.dtype.kind != "f" or due.shape != found.shape:
        return np.array_equal(due, found)
    return np.allclose(due, found, rtol=0, atol=1e-6 * np.abs(due).max(), equal_nan=True)
