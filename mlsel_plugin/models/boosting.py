"""The gradient boosting of the quick preset: the mean of two of scikit-learn's histogram boosters."""

from collections.abc import Iterator
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

Floats = NDArray[np.float64]
LEAST_ROWS_PER_COLUMN = 3  # with fewer, a linear model learns its training rows by heart


class Boosting(BaseEstimator):
    """The mean of two boosters that err in different ways.

    One sees the features in coarse bins. The other learns at half the rate, looks at few features for each
    split, and also sees a ridge regression's predictions, which give it the trends that trees learn slowly.
    Neither stops early, since the rows for that would be drawn without regard to groups and time.

    Args:
        max_iter: The number of rounds of each booster.
        learning_rate: The share of each tree's values that the first booster keeps.
        max_leaf_nodes: The most leaves of a tree.
        min_samples_leaf: The fewest rows in a leaf.
        l2_regularization: The penalty on the leaves' values.
        random_state: The seed that picks the features for each split.
    """

    _raw_method: str  # the boosters' method that gives their sums of trees

    def __init__(
        self,
        max_iter: int = 100,
        learning_rate: float = 0.12,
        max_leaf_nodes: int = 10,
        min_samples_leaf: int = 3,
        l2_regularization: float = 3.0,
        random_state: int | None = None,
    ) -> None:
        self.max_iter = max_iter
        self.learning_rate = learning_rate
        self.max_leaf_nodes = max_leaf_nodes
        self.min_samples_leaf = min_samples_leaf
        self.l2_regularization = l2_regularization
        self.random_state = random_state

    def raw_predict(self, X: ArrayLike) -> Floats:
        """Return the mean of the boosters' sums of trees: predictions, or the logits of the classes."""
        first, second = self._call_boosters(self._raw_method, X)
        return (first + second) / 2

    def staged_raw_predict(self, X: ArrayLike) -> Iterator[Floats]:
        """Yield what `raw_predict` would return after each round."""
        for first, second in zip(*self._call_boosters(f"staged_{self._raw_method}", X), strict=True):
            mean = (first + second) / 2
            yield mean.ravel() if mean.size == len(mean) else mean  # two classes have one column

    def _fit(self, kind: type, X: Floats, y: np.ndarray, numbers: Floats, weights: ArrayLike | None) -> Self:
        """Fit two boosters of this kind on `y`, and the ridge regression on `numbers`."""
        if weights is not None:
            checked = _check_sample_weight(weights, X, dtype=np.float64, ensure_non_negative=True)
            weights = checked / checked.mean()  # so that their unit does not change the penalties
        self.ridge_ = None
        if len(X) >= LEAST_ROWS_PER_COLUMN * X.shape[1]:
            self.scaler_ = StandardScaler().set_output(transform="default").fit(X, sample_weight=weights)
            self.ridge_ = Ridge(0.3 * X.shape[1]).fit(self.scaler_.transform(X), numbers, weights)
        coarse = kind(**self.get_params(), early_stopping=False, max_features=0.7, max_bins=63)
        slow = kind(**self.get_params(), early_stopping=False, max_features=0.3)
        slow.set_params(learning_rate=self.learning_rate / 2)
        self.boosters_ = [coarse.fit(X, y, weights), slow.fit(self._with_trend(X), y, weights)]
        self.n_iter_ = self.max_iter
        return self

    def _with_trend(self, X: Floats) -> Floats:
        """Return the features, and beside them the ridge regression's predictions if there is one."""
        if self.ridge_ is None:
            return X
        trend = self.ridge_.predict(self.scaler_.transform(X))
        return np.column_stack([X, trend])

    def _call_boosters(self, method: str, X: ArrayLike) -> list[Floats]:
        """Call a method of each booster, on the columns that it was fitted on."""
        check_is_fitted(self)
        rows = validate_data(self, X, dtype=np.float64, reset=False)
        coarse, slow = self.boosters_
        return [getattr(coarse, method)(rows), getattr(slow, method)(self._with_trend(rows))]


class BoostingRegressor(RegressorMixin, Boosting):
    """`Boosting` for one numeric target.

    >>> X = np.arange(60.0)[:, None]
    >>> BoostingRegressor().fit(X, X[:, 0] > 30).predict([[5], [55]]).round(1)
    array([0., 1.])
    """

    _raw_method = "predict"

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        rows, targets = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        return self._fit(HistGradientBoostingRegressor, rows, targets, targets, sample_weight)

    def predict(self, X: ArrayLike) -> Floats:
        return self.raw_predict(X)


class BoostingClassifier(ClassifierMixin, Boosting):
    """`Boosting` for two or more classes.

    >>> X = np.arange(60.0)[:, None]
    >>> BoostingClassifier().fit(X, X[:, 0] > 30).predict([[5], [55]])
    array([False,  True])
    """

    _raw_method = "decision_function"

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        rows, labels = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(labels)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("The training rows have only one class, and boosting needs two.")
        is_class = np.eye(len(self.classes_))[codes]
        numbers = is_class[:, 1] if len(self.classes_) == 2 else is_class
        return self._fit(HistGradientBoostingClassifier, rows, codes, numbers, sample_weight)

    def decision_function(self, X: ArrayLike) -> Floats:
        return self.raw_predict(X)

    def predict_proba(self, X: ArrayLike) -> Floats:
        logits = self.raw_predict(X)
        proba: Floats = softmax(logits, axis=1) if logits.ndim > 1 else expit(np.c_[-logits, logits])
        return proba

    def predict(self, X: ArrayLike) -> np.ndarray:
        best = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[best])
