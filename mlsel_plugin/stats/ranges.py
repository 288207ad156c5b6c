"""Learn ranges from a model's errors on held-out rows.

The rule is normalised conformal prediction, with each tail apart. docs/benchmarks.md has its coverage.
"""

import math

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from sklearn.isotonic import IsotonicRegression
from sklearn.tree import ExtraTreeRegressor

from mlsel_plugin.data.dataset import Dataset, Rows, take
from mlsel_plugin.data.suspects import is_hashable
from mlsel_plugin.models.preprocessing import kind_of
from mlsel_plugin.models.ranges import Encoding, RangeRule, labels_of
from mlsel_plugin.stats.metrics.responses import Array, Floats, Truth
from mlsel_plugin.stats.subgroups import FEWEST_ROWS
from mlsel_plugin.stats.units import units_of

HALVINGS = 25
MOST_ROWS, MOST_COLUMNS_TRIED = 20_000, 100
SMALLEST_LEAF, MOST_LEAVES = 5, 500
LEAST_SCALE = 0.05  # of the usual error, so that no range shrinks to nothing


def fewest_rows(level: float) -> int:
    """Return the number of errors of which one can be expected in each tail."""
    return math.ceil(round(2 / (1 - level), 6))


def learn_rule(data: Dataset, rows: Rows, prediction: Array, level: float, seed: int) -> RangeRule:
    """Return the rule that a model's predictions of these held-out rows give. No other row is read."""
    random = np.random.default_rng(seed)
    distinct = np.unique(rows, return_index=True)[1]  # repeats hold a row out several times
    weights = Truth.of(data, rows).row_weights
    kept = random.permutation(distinct[weights[distinct] > 0])[:MOST_ROWS]
    rows, prediction, weights = rows[kept], prediction[kept].astype(float), weights[kept]

    errors = data.y[rows] - prediction
    usual_error = float(np.average(abs(errors), weights=weights))
    errors = errors / (usual_error or 1)
    encoding = _encoding(data, rows, prediction)
    units = _units(data, rows)
    numbers = encoding.apply(data.features(rows), prediction)
    trees, scale = _scale_trees(numbers, abs(errors) + LEAST_SCALE, weights, units, random)
    below, above = _tails(errors / scale, weights, units, level)
    least = 0 if data.y[rows].min() >= 0 else -math.inf
    zero_up_to = _zero_up_to(data.y[rows], prediction, weights, level)
    return RangeRule(level, encoding, trees, usual_error, below, above, least, zero_up_to)


def _zero_up_to(y: Array, prediction: Floats, weights: Floats, level: float) -> float:
    """Return the greatest prediction at which more targets are 0 than the ranges may miss.

    The quantile of the errors would put all its misses there, since a 0 is a larger error there than below.
    """
    if y.min() < 0 or np.count_nonzero(y == 0) < FEWEST_ROWS:
        return -math.inf
    shares = IsotonicRegression(increasing=False).fit_transform(prediction, y == 0, sample_weight=weights)
    return float(prediction[shares > 1 - level].max(initial=-math.inf))


def _encoding(data: Dataset, rows: Rows, prediction: Floats) -> Encoding:
    """Categories are ordered by their mean prediction, which gives no row's error away."""
    is_kernel = len(data.feature_names) == len(data)  # its columns are the rows that a model is fitted on
    if data.frame is None or isinstance(data.X, list) or is_kernel:
        return Encoding({}, {})
    kinds, codes = {}, {}
    for position, (_, column) in enumerate(take(data.frame, rows).items()):
        kind = kind_of(column) if is_hashable(column) and column.notna().any() else None
        if kind in ("number", "date", "category"):
            kinds[position] = kind
        if kind == "category":
            found = pd.Series(prediction).groupby(labels_of(column).to_numpy()).agg(["mean", "size"])
            codes[position] = found["mean"][found["size"] >= FEWEST_ROWS].rank().to_dict()
    return Encoding(kinds, codes)


def _units(data: Dataset, rows: Rows) -> Rows:
    units = units_of(rows, data.clusters, data.time)
    return units if units is not None and units.any() else np.arange(len(rows))


def _scale_trees(
    numbers: Array, sizes: Floats, weights: Floats, units: Rows, random: np.random.Generator
) -> tuple[list[ExtraTreeRegressor], Floats]:
    """Return trees that predict the size of an error, and each row's scale by those that never saw its unit.

    Their cuts are drawn at random, so they hold no row's values.
    """
    leaf = max(SMALLEST_LEAF, len(sizes) // MOST_LEAVES)
    tried = min(numbers.shape[1], MOST_COLUMNS_TRIED)
    trees, scale = [], np.zeros(len(sizes))
    for _ in range(HALVINGS):
        is_first = random.permutation(units.max() + 1)[units] % 2 == 0
        for half in (is_first, ~is_first):
            seed = int(random.integers(2**32))
            tree = ExtraTreeRegressor(min_samples_leaf=leaf, max_features=tried, random_state=seed)
            trees.append(tree.fit(numbers[half], sizes[half], weights[half]))
            scale[~half] += tree.predict(numbers[~half]) / HALVINGS
    return trees, scale


def _tails(scores: Floats, weights: Floats, units: Rows, level: float) -> tuple[float, float]:
    """Return the two quantiles between which a new score falls with this probability.

    Of n scores, they lie further out than the plain quantiles by a factor of (n + 1) / n.
    """
    shares = weights / weights.sum()
    order = np.argsort(scores)
    places = shares[order].cumsum() - shares[order] / 2
    reach = level / 2 * (1 + 1 / _effective_rows(scores, shares, units))
    below, above = np.interp([0.5 - reach, 0.5 + reach], places, scores[order])
    return float(below), float(above)


def _effective_rows(scores: Floats, shares: Floats, units: Rows) -> float:
    """Return the number of equal and independent rows that would say as much of the scores' ranks."""
    ranks = rankdata(scores)
    ranks = ranks - shares @ ranks
    by_unit = np.bincount(units, shares * ranks)
    by_weight = float(1 / (shares @ shares))
    return min(by_weight, float(shares @ ranks**2 / (by_unit @ by_unit))) if by_unit.any() else by_weight
