"""The built-in families: linear models on a polynomial or radial basis."""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from math import comb
from numbers import Integral, Real
from typing import Self

import numpy as np
from numpy.polynomial.legendre import legvander
from numpy.polynomial.polynomial import polyvander
from numpy.typing import ArrayLike, NDArray
from scipy import linalg
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.cluster import KMeans
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, check_scalar, validate_data

Floats = NDArray[np.float64]


class RidgePath:
    """One decomposition of a design, which then solves for any penalty. The intercept is not penalised."""

    def __init__(self, design: Floats, y: Floats, weights: Floats) -> None:
        self.design_mean = weights @ design / weights.sum()
        self.y_mean = weights @ y / weights.sum()
        root = np.sqrt(weights)
        self.singular, self.projected, self.directions = np.empty(0), np.empty(0), np.empty((0, 0))
        self.noise = np.finfo(float).eps * max(design.shape)
        if design.shape[1]:
            # Pivoting first keeps the small singular values accurate when columns differ hugely in scale.
            q, r, order = linalg.qr(
                (design - self.design_mean) * root[:, None], mode="economic", pivoting=True
            )
            u, self.singular, vt = linalg.svd(r, full_matrices=False, lapack_driver="gesvd")
            self.projected = u.T @ (q.T @ ((y - self.y_mean) * root))
            self.directions = vt.T[np.argsort(order)]

    def solve(self, alpha: float) -> tuple[Floats, float]:
        """Return the coefficients and the intercept for the penalty `alpha`."""
        s = self.singular
        smallest = 0 if alpha else self.noise * s.max(initial=0)
        usable = s > smallest
        gain = np.divide(s, s * s + alpha, out=np.zeros_like(s), where=usable)
        coef = self.directions @ (gain * self.projected)
        return coef, float(self.y_mean - self.design_mean @ coef)


class BasisRegressor(RegressorMixin, BaseEstimator):
    """Penalised least squares on basis functions of the standardised inputs."""

    max_design_mb: float

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        self.coef_, self.intercept_ = self.decompose(X, y, sample_weight).solve(self.penalty())
        return self

    def predict(self, X: ArrayLike) -> Floats:
        check_is_fitted(self)
        prediction: Floats = self.design(X) @ self.coef_ + self.intercept_
        return prediction

    def decompose(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> RidgePath:
        """Do the part of fitting that is the same for every positive penalty."""
        standard, targets, weights = self.fit_basis(X, y, sample_weight)
        return RidgePath(self._expand(standard), targets, weights)

    def fit_basis(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> tuple[Floats, Floats, Floats]:
        """Learn the basis, and return the standardised inputs, targets and weights of the rows that weigh."""
        rows, targets = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        weights = _check_sample_weight(sample_weight, rows, dtype=np.float64, ensure_non_negative=True)
        self.check_size(*rows.shape)
        weighs = weights > 0
        rows, targets, weights = rows[weighs], targets[weighs].astype(float), weights[weighs]
        self.mean_ = np.average(rows, axis=0, weights=weights)
        spread = np.sqrt(np.average((rows - self.mean_) ** 2, axis=0, weights=weights))
        self.scale_ = np.where(np.ptp(rows, axis=0) > 0, spread, 1.0)
        standard = (rows - self.mean_) / self.scale_
        self._place_basis(standard, weights)
        return standard, targets, weights

    def design(self, X: ArrayLike) -> Floats:
        """Return the value of each basis function for each row."""
        rows = validate_data(self, X, dtype=np.float64, reset=False)
        return self._expand((rows - self.mean_) / self.scale_)

    def penalty(self) -> float:
        """Return `alpha`, or 0 for a family without it."""
        alpha = getattr(self, "alpha", 0.0)
        if not (isinstance(alpha, Real) and 0 <= float(alpha) < np.inf):
            raise ValueError(f"alpha must be a finite number, 0 or more, not {alpha!r}.")
        return float(alpha)

    def check_size(self, rows: int, features: int) -> None:
        """Raise if the design would be larger than `max_design_mb`."""
        columns = self.n_terms(features)
        if rows * columns * 8 > self.max_design_mb * 2**20:
            raise ValueError(
                f"The design would have {rows:,} rows and {columns:,} columns "
                f"({rows * columns // 2**17:,} MB), above max_design_mb={self.max_design_mb:g}. "
                "Use a simpler model or fewer features, or raise max_design_mb."
            )

    def n_terms(self, features: int) -> int:
        """Return the number of basis functions."""
        raise NotImplementedError

    def _place_basis(self, standard: Floats, weights: Floats) -> None:
        raise NotImplementedError

    def _expand(self, standard: Floats) -> Floats:
        raise NotImplementedError


class _Polynomial(BasisRegressor):
    degree: int

    def n_terms(self, features: int) -> int:
        check_scalar(self.degree, "degree", Integral, min_val=0)
        return comb(features + self.degree, features) - 1

    def _place_basis(self, standard: Floats, weights: Floats) -> None:
        low, high = standard.min(axis=0), standard.max(axis=0)
        self.middle_ = (low + high) / 2
        self.radius_ = np.where(high > low, (high - low) / 2, 1.0)
        self.varies_ = high > low

    def _expand(self, standard: Floats) -> Floats:
        if self.penalty():
            powers = polyvander(standard, self.degree)
        else:
            # Without a penalty only the span matters, and Legendre's basis of it is far better conditioned.
            powers = legvander((standard - self.middle_) / self.radius_ * self.varies_, self.degree)
        features = standard.shape[1]
        design = np.ones((len(standard), self.n_terms(features)), order="F")
        terms = (
            term
            for degree in range(1, self.degree + 1)
            for term in combinations_with_replacement(range(features), degree)
        )
        for column, term in enumerate(terms):
            for feature in sorted(set(term)):
                design[:, column] *= powers[:, feature, term.count(feature)]
        return design


class PolynomialRegressor(_Polynomial):
    """Least squares on all monomials up to `degree`.

    Args:
        degree: The highest total power of a monomial.
        max_design_mb: A fit whose design matrix would be larger is refused.

    >>> PolynomialRegressor(degree=2).fit([[0], [1], [2]], [0, 1, 4]).predict([[3]]).round(6)
    array([9.])
    """

    def __init__(self, degree: int = 2, max_design_mb: float = 1024) -> None:
        self.degree = degree
        self.max_design_mb = max_design_mb


class RidgePolynomialRegressor(_Polynomial):
    """Least squares on all monomials of the standardised inputs up to `degree`, plus `alpha` * |w|^2.

    Args:
        degree: The highest total power of a monomial.
        alpha: The strength of the penalty. The intercept is not penalised.
        max_design_mb: A fit whose design matrix would be larger is refused.

    >>> RidgePolynomialRegressor(degree=1, alpha=3).fit([[0], [1], [2]], [0, 2, 4]).predict([[2]]).round(6)
    array([3.])
    """

    def __init__(self, degree: int = 2, alpha: float = 1.0, max_design_mb: float = 1024) -> None:
        self.degree = degree
        self.alpha = alpha
        self.max_design_mb = max_design_mb


class RBFRegressor(BasisRegressor):
    """Radial basis functions on standardised inputs: w0 + sum of w_j * exp(-|x - centre_j|^2 / width_j).

    Args:
        n_centers: The number of centres that k-means finds.
        width: The width that all centres share.
        alpha: The strength of the penalty on w.
        centers: The centres themselves, in place of k-means.
        widths: One width for each centre, in place of `width`.
        random_state: The seed of k-means.
        max_design_mb: A fit whose design matrix would be larger is refused.

    >>> RBFRegressor(3, width=1, alpha=0).fit([[0], [1], [2]], [1, 5, 2]).predict([[1]]).round(6)
    array([5.])
    """

    def __init__(
        self,
        n_centers: int = 20,
        width: float = 10.0,
        alpha: float = 1e-3,
        centers: Sequence[ArrayLike] | None = None,
        widths: ArrayLike | None = None,
        random_state: int | np.random.RandomState | None = None,
        max_design_mb: float = 1024,
    ) -> None:
        self.n_centers = n_centers
        self.width = width
        self.alpha = alpha
        self.centers = centers
        self.widths = widths
        self.random_state = random_state
        self.max_design_mb = max_design_mb

    def n_terms(self, features: int) -> int:
        check_scalar(self.n_centers, "n_centers", Integral, min_val=1)
        return self.n_centers if self.centers is None else len(self.centers)

    def _place_basis(self, standard: Floats, weights: Floats) -> None:
        if self.centers is None:
            # Merging equal rows makes a weight of 2 the same as a repeated row.
            points, which = np.unique(standard, axis=0, return_inverse=True)
            means = KMeans(min(self.n_centers, len(points)), n_init=1, random_state=self.random_state)
            self.centers_ = means.fit(points, sample_weight=np.bincount(which, weights)).cluster_centers_
        else:
            self.centers_ = np.asarray(self.centers, dtype=float).reshape(len(self.centers), -1)
        widths = np.asarray(self.width if self.widths is None else self.widths, dtype=float)
        if self.centers_.shape[1] != standard.shape[1] or widths.size not in (1, len(self.centers_)):
            raise ValueError("Give each centre one coordinate per feature, and one width.")
        if not (widths > 0).all():
            raise ValueError("Every width must be above 0.")
        self.widths_ = np.broadcast_to(widths, len(self.centers_)).copy()

    def _expand(self, standard: Floats) -> Floats:
        design: Floats = np.exp(-cdist(standard, self.centers_, "sqeuclidean") / self.widths_)
        return design
