"""`preprocess: targets`, `splines` and `trend`: automatic preprocessing with more columns."""

from collections.abc import Hashable, Sequence
from typing import Self, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.preprocessing import SplineTransformer, StandardScaler

from mlsel_plugin.models.preprocessing import MOST_CATEGORIES_FOR_TREES, Features, Labels, Preprocessor

EXTRAS = ("targets", "splines", "trend")
FOLDS = 10
FEWEST_ORDERED_CATEGORIES = 5
PRIOR_ROWS = 8  # a category with so many rows is shrunk half way to the mean of all
MOST_ENCODED_CLASSES, MOST_TREND_CLASSES = 8, 50
KNOTS, QUANTILES = 6, 33
SPLINES = KNOTS + 2  # of one column
MOST_SPLINED_COLUMNS, MOST_SPLINE_VALUES = 100, 20_000_000
LEAST_ROWS_PER_COLUMN = 3  # with fewer, a linear model learns its training rows by heart
MOST_SAMPLED_ROWS = 50_000

Masks: TypeAlias = Sequence[tuple[np.ndarray, np.ndarray]]  # rows to learn from, and rows to encode


def shuffled_folds(units: np.ndarray, folds: int = FOLDS) -> Masks:
    """Return folds that keep the rows of each unit together."""
    distinct, codes = np.unique(units, return_inverse=True)
    fold = np.random.RandomState(0).permutation(len(distinct))[codes] % folds
    return [(fold != k, fold == k) for k in range(folds)]


def target_columns(y: np.ndarray, has_classes: bool) -> np.ndarray:
    """Return the targets as columns of variance 1. Each class has one, and the commonest comes first."""
    columns = []
    for target in np.asarray(y).reshape(len(y), -1).T:
        if has_classes:
            codes = pd.factorize(target, sort=True)[0]
            commonest = np.argsort(-np.bincount(codes), kind="stable")
            kept = 1 if len(commonest) == 2 else MOST_TREND_CLASSES
            columns += [codes == code for code in commonest[:kept]]
        else:
            columns.append(target)
    numbers = np.array(columns, dtype=float).T
    spread = numbers.std(axis=0)
    return np.asarray((numbers - numbers.mean(axis=0)) / np.where(spread > 0, spread, 1))


def _sample(rows: int) -> np.ndarray:
    return np.random.RandomState(0).permutation(rows)[:MOST_SAMPLED_ROWS]


class CategoryMeans:
    """Target encoding: how far each category's mean target lies from that of all rows, and how common it is.

    scikit-learn's `TargetEncoder` takes no weights, and no folds that train on the past alone.
    """

    def __init__(self, has_counts: bool) -> None:
        self.has_counts = has_counts

    def fit_transform(
        self, labelled: Labels, targets: np.ndarray, weights: np.ndarray, folds: Masks
    ) -> np.ndarray:
        """Learn from all rows. Return each row's encoding by the other folds, which lack its own target."""
        labels, places = labelled
        distinct, codes = np.unique(labels, return_inverse=True)
        codes = codes[places]

        def learned(rows: np.ndarray) -> np.ndarray:
            own, weight = codes[rows], weights[rows]
            deviations = targets[rows] - np.average(targets[rows], axis=0, weights=weight)
            shrunk_size = np.bincount(own, weight, len(distinct)) + PRIOR_ROWS
            means = [np.bincount(own, weight * each, len(distinct)) / shrunk_size for each in deviations.T]
            if not self.has_counts:
                return np.column_stack(means)
            counts = np.bincount(own, minlength=len(distinct)) * len(codes) / len(own)
            return np.column_stack([*means, np.log1p(counts) / np.log1p(len(codes))])

        self.labels = pd.Index(distinct, dtype=object)
        self.values = learned(np.arange(len(codes)))
        self.is_rare = np.bincount(codes) < 2
        encoded = np.zeros((len(codes), self.values.shape[1]))
        for source, held in folds:
            if weights[source].any():
                encoded[held] = learned(np.flatnonzero(source))[codes[held]]
        return encoded

    def transform(self, labelled: Labels) -> np.ndarray:
        """Return the encoding of new rows. An unseen category gets zeros."""
        labels, places = labelled
        with_unseen = np.vstack([self.values, np.zeros(self.values.shape[1])])
        return np.asarray(with_unseen[self.labels.get_indexer(labels)[places]])

    def forget_rare(self) -> None:
        """Forget each category that only one row had."""
        is_kept = ~self.is_rare
        self.labels = self.labels[is_kept]
        self.values = self.values[is_kept]
        self.is_rare = self.is_rare[is_kept]


class Splines:
    """Cubic splines of each number's rank, with which a linear model can bend."""

    def __init__(self, numbers: np.ndarray) -> None:
        quantiles = np.quantile(
            numbers[_sample(len(numbers))], np.linspace(0, 1, QUANTILES), 0, method="lower"
        )
        grids = {position: np.unique(own) for position, own in enumerate(quantiles.T)}
        self.grids = {position: grid for position, grid in grids.items() if len(grid) > 2}
        too_many = len(numbers) * len(self.grids) * SPLINES > MOST_SPLINE_VALUES
        if too_many or len(self.grids) > MOST_SPLINED_COLUMNS:
            self.grids = {}
        self.basis = SplineTransformer(KNOTS).set_output(transform="default").fit([[0], [1]])

    def transform(self, numbers: np.ndarray) -> np.ndarray:
        """Return the splines of one column after the other."""
        if not self.grids:
            return numbers[:, :0]
        ranks = [
            np.interp(numbers[:, k], grid, np.linspace(0, 1, len(grid))) for k, grid in self.grids.items()
        ]
        return np.asarray(self.basis.transform(np.array(ranks).T.reshape(-1, 1))).reshape(len(numbers), -1)


class Trend:
    """A ridge regression's predictions, with which trees can split across many columns at once."""

    def __init__(self, X: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> None:
        rows = np.flatnonzero(weights)
        rows = rows[_sample(len(rows))]
        self.slopes = np.zeros((X.shape[1], 0))
        scaler = StandardScaler().set_output(transform="default")
        scaled = scaler.fit_transform(X[rows], sample_weight=weights[rows])
        self.center = scaler.mean_
        if len(rows) >= LEAST_ROWS_PER_COLUMN * X.shape[1]:
            ridge = Ridge(0.3 * X.shape[1]).fit(scaled, targets[rows], weights[rows])
            self.slopes = (ridge.coef_.reshape(-1, X.shape[1]) / scaler.scale_).T

    def transform(self, X: np.ndarray) -> np.ndarray:
        """Return a column for each target."""
        return np.asarray(X @ self.slopes - self.center @ self.slopes)


class RichPreprocessor(Preprocessor, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Impute, scale and encode, and add the target encoding of each column that has many categories.

    With the `extra` "splines" or "trend" it adds those too. A sparse matrix is only scaled.
    """

    most_categories = 30

    def __init__(self, style: str = "standard", extra: str = "targets", has_classes: bool = False) -> None:
        self.style = style
        self.extra = extra
        self.has_classes = has_classes

    def fit(self, X: Features, y: np.ndarray | None = None, sample_weight: np.ndarray | None = None) -> Self:
        self.fit_transform(X, y, sample_weight)
        return self

    def fit_transform(
        self,
        X: Features,
        y: np.ndarray | None = None,
        sample_weight: np.ndarray | None = None,
        folds: Masks | None = None,
    ) -> Features:
        """Fit, and encode the categories of each of the `folds` by the targets of other rows."""
        super().fit(X)
        if sparse.issparse(X):
            return self.transform(X)
        if y is None:
            raise ValueError("This preprocessing learns from the targets. Give y.")
        blocks, labelled = self._blocks(X)
        targets = target_columns(y, self.has_classes)
        weights = (
            np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight) / np.mean(sample_weight)
        )
        fewest = MOST_CATEGORIES_FOR_TREES + 1
        if self.style == "trees" and targets.shape[1] == 1:  # one split can then part them into two sets
            fewest = FEWEST_ORDERED_CATEGORIES
        self.means_ = {
            name: CategoryMeans(has_counts=len(labels) > MOST_CATEGORIES_FOR_TREES)
            for name, (labels, _) in labelled.items()
            if self.kinds_[name] == "category" and len(labels) >= fewest
        }
        if self.means_ and folds is None:
            folds = shuffled_folds(np.arange(len(y)))
        for name, means in self.means_.items():
            blocks.append(
                means.fit_transform(labelled[name], targets[:, :MOST_ENCODED_CLASSES], weights, folds or ())
            )
        self.splines_ = Splines(blocks[0]) if self.extra == "splines" and self.number_steps_ else None
        self.trend_ = Trend(_joined(blocks), targets, weights) if self.extra == "trend" else None
        return self._with_extra(blocks)

    def transform(self, X: Features) -> Features:
        if hasattr(self, "sparse_scaler_"):
            return super().transform(X)
        blocks, labelled = self._blocks(X)
        blocks += [means.transform(labelled[name]) for name, means in self.means_.items()]
        return self._with_extra(blocks)

    def forget_rare(self) -> None:
        spellings = dict(getattr(self, "spellings_", {}))
        super().forget_rare()  # which also forgets the common categories that have no column of their own
        for name, means in getattr(self, "means_", {}).items():
            means.forget_rare()
            self.spellings_[name] = {
                own: label for own, label in spellings[name].items() if label in means.labels
            }

    def _with_extra(self, blocks: list[np.ndarray]) -> np.ndarray:
        if self.splines_:
            blocks.append(self.splines_.transform(blocks[0]))
        if self.trend_:
            blocks.append(self.trend_.transform(_joined(blocks)))
        return _joined(blocks)

    def _made(self) -> list[tuple[str, Hashable]]:
        made = super()._made()
        for name, means in self.means_.items():
            made += [
                (own, name) for own in _numbered(f"{name}_mean", means.values.shape[1] - means.has_counts)
            ]
            if means.has_counts:
                made.append((f"{name}_count", name))
        for position in self.splines_.grids if self.splines_ else ():
            number, source = made[position]
            made += [(own, source) for own in _numbered(f"{number}_spline", SPLINES)]
        if self.trend_:
            made += [(own, None) for own in _numbered("trend", self.trend_.slopes.shape[1])]
        return made


def _joined(blocks: list[np.ndarray]) -> np.ndarray:
    filled = [block for block in blocks if block.shape[1]]
    return filled[0] if len(filled) == 1 else np.hstack(blocks)


def _numbered(name: str, count: int) -> list[str]:
    return [name] if count == 1 else [f"{name}_{number}" for number in range(1, count + 1)]
