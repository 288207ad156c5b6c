"""What a model says about some rows, asked for at most once however many metrics use it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mlsel_plugin.data.dataset import Dataset, Rows
from mlsel_plugin.models.wrappers import aligned_proba

METHODS = {"prediction": "predict", "proba": "predict_proba", "score": "decision_function"}


@dataclass(frozen=True, eq=False)
class Truth:
    y: NDArray[Any]
    weights: NDArray[np.float64] | None = None
    classes: NDArray[Any] | None = None
    positive: Any = None

    @classmethod
    def of(cls, data: Dataset, rows: Rows) -> Self:
        return cls(data.y[rows], data.weights_of(rows), data.classes, data.positive)

    def at(self, rows: Rows) -> "Truth":
        return Truth(
            self.y[rows], None if self.weights is None else self.weights[rows], self.classes, self.positive
        )

    def mean(self, values: NDArray[Any]) -> float:
        if self.weights is None:
            return float(np.add.reduce(values, dtype=float) / len(values))
        return float((values * self.weights).sum() / self.weights.sum())

    def column_of(self, labels: Any) -> Any:
        assert self.classes is not None
        return np.searchsorted(self.classes, labels)


class Responses:
    """ "prediction", "proba" (a column for every class) and "score" (high for the positive class)."""

    def __init__(self, known: dict[str, NDArray[Any]]) -> None:
        self.known = known

    def has(self, kind: str) -> bool:
        return kind in self.known

    def __getitem__(self, kind: str) -> NDArray[Any]:
        return self.known[kind]

    def at(self, rows: Rows) -> "Responses":
        return Responses({kind: values[rows] for kind, values in self.known.items()})


class ModelResponses(Responses):
    def __init__(self, model: Any, features: Callable[[], Any], truth: Truth) -> None:
        super().__init__({})
        self.model, self.features, self.truth = model, features, truth

    def has(self, kind: str) -> bool:
        classes = self.truth.classes
        return (kind == "prediction" or classes is not None) and gives(self.model, kind, classes)

    def __getitem__(self, kind: str) -> NDArray[Any]:
        if kind not in self.known:
            self.known[kind] = finite(self._ask(kind))
        return self.known[kind]

    def _ask(self, kind: str) -> NDArray[Any]:
        truth = self.truth
        if kind == "proba":
            return np.asarray(aligned_proba(self.model, self.features(), truth.classes))
        values = np.asarray(getattr(self.model, METHODS[kind])(self.features()))
        if kind == "prediction":
            return (values.astype(str) if truth.y.dtype.kind == "U" else values).reshape(truth.y.shape)
        assert truth.classes is not None
        if len(truth.classes) == 2:
            scores = values.reshape(len(truth.y))
            return scores if truth.column_of(truth.positive) else -scores
        return values.reshape(len(truth.y), len(truth.classes))


def gives(model: Any, kind: str, classes: Any) -> bool:
    if kind == "score" and classes is not None and len(classes) > 2:
        shapes = [v for name, v in model.get_params().items() if name.endswith("decision_function_shape")]
        if "ovo" in shapes:  # its columns are pairs of classes, of which three classes happen to have three
            return False
    return hasattr(model, METHODS[kind])


def finite(values: NDArray[Any]) -> NDArray[Any]:
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise ValueError("The model predicted NaN or an infinite value.")
    return values
