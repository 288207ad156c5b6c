"""Split a score's error into the contributions of independent rows or groups."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from mlsel_plugin.stats.metrics.built_in import Metric
from mlsel_plugin.stats.metrics.held_out import HeldOut
from mlsel_plugin.stats.metrics.responses import Floats


@dataclass(frozen=True, eq=False)
class Contributions:
    """To first order, a mean score's error is the sum of `by_unit`. Those of two models can be subtracted."""

    by_unit: Floats
    remainders: Floats
    """For each split, the part of its score that the first order misses."""
    by_model: list[pd.Series]
    """For each of several models, the values of some units that it did not see."""

    @classmethod
    def of(cls, metric: Metric, held: HeldOut) -> Self:
        """Return the contributions to one model's score."""
        scores = np.array(held.scores[metric.name])
        values = influences(metric, held)
        linear = np.bincount(held.split_numbers, held.shares * values) * len(scores)
        remainders = scores - scores.mean() - linear
        by_unit = held.sum_by_unit(held.shares * (values + remainders[held.split_numbers]))
        if metric.needs_classes:  # an AUC is a mean over pairs of rows, so it has no remainder
            remainders = np.zeros(len(scores))
        return cls(by_unit, remainders, [_unit_values(metric, each, held) for each in held.inner])

    def __sub__(self, other: "Contributions") -> "Contributions":
        if other.by_model:
            by_model = [a - b for a, b in zip(self.by_model, other.by_model, strict=False)]
        else:  # the baseline has no inner predictions, and is taken to be stable
            by_model = self.by_model
        return Contributions(self.by_unit - other.by_unit, self.remainders - other.remainders, by_model)

    @property
    def variance(self) -> float:
        """The variance of the score, if the model were fixed."""
        units = len(self.by_unit)
        splits = len(self.remainders)
        between_splits = np.var(self.remainders, ddof=1) / splits if splits > 1 else 0
        return float(self.by_unit @ self.by_unit * units / max(units - 1, 1) + between_splits)

    def between_models(self) -> tuple[float, float] | None:
        """Return how much the models differ, or None if no unit has a value under two of them.

        The first number is the instability: the variance of one unit's value between models, as a share of
        the variance of all values. The second is the variance between the models' scores on the same units,
        beyond what that instability explains.
        """
        if not self.by_model:
            return None
        values = pd.concat(self.by_model, axis=1, sort=False).to_numpy(dtype=float).T  # a row for each model
        values = values[:, np.isfinite(values).sum(axis=0) > 1]
        values = values[np.isfinite(values).any(axis=1)]
        if not values.size:
            return None
        within_unit = np.nanvar(values, axis=0, ddof=1).mean()
        total = np.nanvar(values)
        values_vary = total > 1e-20 * np.nanmean(values**2)
        instability = min(1, within_unit / total) if values_vary else 0

        model_levels = np.nanmean(values - np.nanmean(values, axis=0), axis=1)
        units_per_model = np.isfinite(values).sum(axis=1).mean()
        model_variance = np.var(model_levels, ddof=1) - within_unit / units_per_model
        return float(instability), float(max(0, model_variance))


def influences(metric: Metric, held: HeldOut) -> Floats:
    """Return how far each held-out row pulls the metric, by the delta method. Their mean is 0."""
    shares = held.shares / held.shares.sum()
    if metric.as_ratios is None:
        values = held.row_values(metric)
        mean = shares @ values
        centred: Floats = values - mean
        if metric.root and mean > 0:
            centred /= 2 * np.sqrt(mean)
        return centred
    parts = [metric.as_ratios(split.truth, split.responses) for split in held.splits]
    numerators = np.concatenate([above for above, _ in parts])
    denominators = np.concatenate([below for _, below in parts])
    sizes = shares @ denominators
    sizes[sizes == 0] = np.inf
    ratios = shares @ numerators / sizes
    pulls: Floats = (numerators - denominators * ratios) @ (1 / sizes)
    return pulls


def _unit_values(metric: Metric, inner: HeldOut, outer: HeldOut) -> pd.Series:
    """Return a value for each unit that both hold out. The mean of `inner`'s values is its score."""
    if not inner.shares.any():
        return pd.Series(dtype=float)
    weights = inner.truth.row_weights / np.bincount(inner.rows)[inner.rows]
    sums = inner.sum_by_unit(weights * influences(metric, inner))
    values = pd.Series(inner.pooled(metric) + sums * len(sums) / weights.sum(), inner.held_units)
    return values[np.isin(inner.held_units, outer.held_units)]
