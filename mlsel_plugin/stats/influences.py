"""Split a score's error into the contributions of independent rows or groups."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mlsel_plugin.data.dataset import Rows
from mlsel_plugin.metrics.built_in import Metric
from mlsel_plugin.metrics.held_out import HeldOut
from mlsel_plugin.metrics.responses import Floats


@dataclass(frozen=True, eq=False)
class Contributions:
    """To first order, a mean score's error is the sum of `by_unit`. Those of two models can be subtracted."""

    by_unit: Floats
    remainders: Floats
    """For each split, the part of its score that the first order misses."""
    by_model: list[Floats]
    """Each unit's value under each of several models that did not see it, or NaN where one did."""

    @classmethod
    def of(cls, metric: Metric, held: HeldOut) -> Self:
        scores, values = np.array(held.scores[metric.name]), influences(metric, held)
        linear = np.bincount(held.split_numbers, held.shares * values) * len(scores)
        remainders = scores - scores.mean() - linear
        by_unit = held.sum_by_unit(held.shares * (values + remainders[held.split_numbers]))
        return cls(by_unit, remainders, [_unit_values(metric, each, held.held_units) for each in held.inner])

    def __sub__(self, other: "Contributions") -> "Contributions":
        # The baseline has no inner predictions, and is taken to be stable.
        by_model = [a - b for a, b in zip(self.by_model, other.by_model, strict=False)] or self.by_model
        return Contributions(self.by_unit - other.by_unit, self.remainders - other.remainders, by_model)

    @property
    def instability(self) -> float | None:
        """The variance of one unit's value between models, over the variance between units."""
        if len(self.by_model) < 2:
            return None
        values = np.array(self.by_model)
        values = values[:, np.isfinite(values).sum(axis=0) > 1]
        if not values.size:
            return None
        total = np.nanvar(values)
        return float(min(1, np.nanvar(values, axis=0, ddof=1).mean() / total)) if total > 0 else 0.0


def influences(metric: Metric, held: HeldOut) -> Floats:
    """Return how far each held-out row pulls the metric, by the delta method. Their mean is 0."""
    shares = held.shares / held.shares.sum()
    if metric.as_ratios is None:
        values = held.row_values(metric)
        mean = shares @ values
        centred: Floats = values - mean
        return centred / (2 * np.sqrt(mean)) if metric.root and mean > 0 else centred
    parts = [metric.as_ratios(split.truth, split.responses) for split in held.splits]
    numerators, denominators = (np.concatenate(each) for each in zip(*parts, strict=True))
    sizes = shares @ denominators
    sizes[sizes == 0] = np.inf
    pulls: Floats = (numerators - denominators * (shares @ numerators / sizes)) @ (1 / sizes)
    return pulls


def _unit_values(metric: Metric, held: HeldOut, units: Rows) -> Floats:
    """Return the sum of the influences within each of `units`, or NaN for a unit that is not held out."""
    values = np.full(max(units[-1], held.held_units[-1]) + 1, np.nan)
    if held.shares.any():
        times = np.bincount(held.rows)[held.rows]
        values[held.held_units] = held.sum_by_unit(held.truth.row_weights * influences(metric, held) / times)
    return values[units]
