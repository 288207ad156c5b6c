"""The columns with which a linear model becomes a kernel machine."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.utils.validation import check_is_fitted, validate_data

from mlsel_plugin.models.enriching import target_columns

MOST_SAMPLED_ROWS = 3000
QUANTILES = 33


class KernelFeatures(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Nyström's approximation of a Matérn kernel, in which a column counts as much as it tells of the target.

    Distances are between ranks, and a few extra trees weigh the columns.

    Args:
        n_centers: The most training rows that each row is compared with.
        gamma: How fast likeness falls with distance.
        has_classes: Whether the targets are classes.
        random_state: The seed that picks the centers.
    """

    def __init__(
        self,
        n_centers: int = 500,
        gamma: float = 1.0,
        has_classes: bool = False,
        random_state: int | None = None,
    ) -> None:
        self.n_centers = n_centers
        self.gamma = gamma
        self.has_classes = has_classes
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        rows = validate_data(self, X, dtype=np.float64)
        sample = np.random.RandomState(self.random_state).permutation(len(rows))[:MOST_SAMPLED_ROWS]
        rows = rows[sample]
        levels = np.linspace(0, 1, QUANTILES)
        self.grids_ = [np.unique(own) for own in np.quantile(rows, levels, axis=0, method="lower").T]
        ranks = self._ranks(rows)

        targets = target_columns(np.asarray(y)[sample], self.has_classes).squeeze()
        trees = ExtraTreesRegressor(10, max_features=0.5, min_samples_leaf=3, random_state=self.random_state)
        importances = trees.fit(ranks, targets).feature_importances_
        spread = ranks.std(axis=0)
        self.scales_ = self.gamma * np.sqrt(importances) / np.where(spread > 0, spread, 1)

        self.centers_ = ranks[: self.n_centers] * self.scales_
        self._n_features_out = len(self.centers_)
        kernel = self._kernel(self.centers_)
        root = linalg.cholesky(kernel + 1e-6 * np.eye(len(kernel)))
        self.whitening_ = linalg.solve_triangular(root, np.eye(len(kernel)))
        self.mean_ = kernel.mean(axis=0)
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        rows = validate_data(self, X, dtype=np.float64, reset=False)
        return np.asarray((self._kernel(self._ranks(rows) * self.scales_) - self.mean_) @ self.whitening_)

    def _ranks(self, rows: np.ndarray) -> np.ndarray:
        columns = zip(rows.T, self.grids_, strict=True)
        return np.array([np.interp(column, grid, np.linspace(0, 1, len(grid))) for column, grid in columns]).T

    def _kernel(self, rows: np.ndarray) -> np.ndarray:
        distances = euclidean_distances(rows, self.centers_)
        return np.asarray((1 + distances) * np.exp(-distances))
