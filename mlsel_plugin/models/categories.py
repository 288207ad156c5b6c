"""What the built-in boosters need around them: preprocessing that leaves them the categories."""

import copy
from collections import Counter
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin

from mlsel_plugin.models.preprocessing import CategoryEncoder, Features, Preprocessor

STYLE = "categories"


class CategoryPreprocessor(Preprocessor, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Makes a DataFrame in which each column of categories is one Categorical of codes.

    Rare and unseen categories share the last code. The columns are numbered, as boosters refuse many names.
    """

    def transform(self, X: Features) -> Features:
        values = super().transform(X)
        if not isinstance(values, np.ndarray):  # a sparse matrix
            return values
        table = pd.DataFrame(values)
        for position, size in self.category_sizes().items():
            table[position] = pd.Categorical(values[:, position].astype(int), range(size))
        return table.add_prefix("x")

    def category_sizes(self) -> dict[int, int]:
        """Return the number of codes of each Categorical, by its position in the result."""
        if not hasattr(self, "kinds_"):
            return {}
        encoders: dict[Any, Any] = self.encoders_
        return {
            position: encoders[name].unseen + 1
            for position, name in enumerate(self.sources().values())
            if self.kinds_[name] == "category"
        }

    def _encoder(self, labels: np.ndarray, places: np.ndarray, kind: str) -> CategoryEncoder:
        if kind != "category":
            return super()._encoder(labels, places, kind)
        counts = Counter(labels[places])
        encoder = CategoryEncoder(counts, as_number=True)
        encoder.unseen = sum(count > 1 for count in counts.values())
        return encoder


class FlatLabels(ClassifierMixin, BaseEstimator):
    """Gives a plain array of labels. Of several classes, CatBoost gives a table with one column."""

    def __init__(self, model: BaseEstimator) -> None:
        self.model = model

    def fit(self, X: Features, y: np.ndarray, **params: Any) -> Self:
        self.model_ = copy.copy(self.model)
        self.classes_ = self.model_.fit(X, y, **params).classes_
        return self

    def predict(self, X: Features) -> np.ndarray:
        return np.ravel(self.model_.predict(X))

    def predict_proba(self, X: Features) -> np.ndarray:
        return np.asarray(self.model_.predict_proba(X))
