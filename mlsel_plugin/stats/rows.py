"""The method "rows": intervals and paired tests from the spread of the held-out rows.

docs/statistics.md gives the formulas and their measured coverage. Stored studies rest on these constants, so
other constants make another method.
"""

import math
from collections.abc import Sequence
from functools import cache, partial
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from mlsel_plugin.data.dataset import Rows
from mlsel_plugin.metrics.built_in import BUILT_IN, Metric
from mlsel_plugin.metrics.held_out import HeldOut
from mlsel_plugin.metrics.responses import Array, Floats
from mlsel_plugin.stats.comparisons import StudentT
from mlsel_plugin.stats.influences import Contributions
from mlsel_plugin.stats.intervals import Interval, on_log_scale, t_quantile, wilson

LEAST_INFLATION, PER_INSTABILITY, MOST_INFLATION, UNMEASURED_INFLATION = 1.15, 3.0, 2.5, 2.0
FEWEST_DEGREES = 3
CAP_QUANTILE = 0.8


class Spread(BaseModel):
    """The variance of a sum of independent contributions, and the degrees of freedom of that variance."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    variance: float
    degrees: float

    @classmethod
    def of(cls, contributions: Floats) -> Self:
        """Heavy tails leave few degrees, by Satterthwaite's rule."""
        units, largest = len(contributions), abs(contributions).max()
        if units < 2 or not largest:
            return cls(variance=0, degrees=units - 1)
        squares = (contributions / largest) ** 2
        kurtosis = units * (squares @ squares) / squares.sum() ** 2
        degrees = min(units - 1, max(FEWEST_DEGREES, 2 * units / max(kurtosis - 1, 2)))
        return cls(variance=largest**2 * squares.sum() * units / (units - 1), degrees=degrees)


class RowSums(Spread):
    """What the method needs beside the split scores, for one model or for the difference of two."""

    instability: float | None
    trials: float = 0
    """For a proportion, the number of independent trials that would give its variance."""
    shift: float = 0
    """The pooled score minus the mean over splits, for a metric that small splits bias."""
    capped: tuple[float, Spread] | None = None
    """The difference with its few largest contributions capped: its share of the whole, and its spread."""

    def inflation(self, splits: int) -> float:
        """Return the factor by which the rows' variance falls short, because the model varies too."""
        if splits == 1:  # the tested model is the delivered one
            return 1
        if self.instability is None:
            return UNMEASURED_INFLATION
        return min(LEAST_INFLATION + PER_INSTABILITY * self.instability, MOST_INFLATION)

    def interval(self, scores: Sequence[float], scale: str, held_share: float) -> Interval:
        """Return the interval of the scores' mean."""
        if self.degrees < 1:
            return None, None
        mean = float(np.mean(scores))
        ends = [
            self._around(centre, scale, self.inflation(len(scores))) for centre in (mean, mean + self.shift)
        ]
        return min(low for low, _ in ends), max(high for _, high in ends)

    def difference(self, differences: Sequence[float], held_share: float, units: int) -> list[StudentT]:
        """Return the distribution of the mean difference, and then that of the capped one."""
        if self.degrees < 1:
            return []
        mean, inflation = float(np.mean(differences)), self.inflation(len(differences))
        distributions = [StudentT(mean, math.sqrt(inflation * self.variance), self.degrees)]
        if self.capped:
            share, spread = self.capped
            se = abs(mean) * math.sqrt(inflation * spread.variance)
            distributions.append(StudentT(mean * share, se, spread.degrees))
        return distributions

    def _around(self, centre: float, scale: str, inflation: float) -> tuple[float, float]:
        q = t_quantile(self.degrees)
        if scale == "proportion":
            return wilson(centre, self.trials / inflation, q)
        loss = 1 - centre if scale == "r2" else centre
        low, high = on_log_scale(loss, q * math.sqrt(inflation * self.variance)) if loss > 0 else (0, 0)
        return (1 - high, 1 - low) if scale == "r2" else (low, high)


class RowMethod:
    """Measures the sums of one metric."""

    name = "rows"

    def __init__(self, metric: Metric) -> None:
        self.metric = metric
        self.contributions = cache(partial(Contributions.of, metric))

    def of_model(self, held: HeldOut) -> RowSums:
        metric, contributions = self.metric, self.contributions(held)
        spread, score = self._spread(contributions, held), float(np.mean(held.scores[metric.name]))
        trials = shift = 0.0
        if metric.scale == "proportion":
            # A perfect score says nothing of how alike a group's rows are, so then each group is one trial.
            is_flat = spread.variance < 1e-24 or not 0 < score < 1
            most = self._most_trials(held, held.units if is_flat else held.rows)
            trials = most if is_flat else min(most, score * (1 - score) / spread.variance)
        # Pooling the scores of different models biases an AUC, where the mean over splits does not.
        if not metric.needs_classes and math.isfinite(pooled := held.pooled(metric)):
            shift = pooled - score if metric.root or metric.as_ratios else 0
        return RowSums(**dict(spread), instability=contributions.instability, trials=trials, shift=shift)

    def of_pair(self, a: HeldOut, b: HeldOut) -> RowSums:
        contributions = self.contributions(a) - self.contributions(b)
        spread, floor = self._spread(contributions, a), 0.0
        if self.metric.scale == "proportion":
            # As if two more rows had been seen on which the models differ, one in favour of each.
            floor = 2 * (self._step(a) ** 2)
        return RowSums(
            variance=spread.variance + floor,
            degrees=spread.degrees,
            instability=contributions.instability,
            capped=self._capped(a, b) if self.metric.scale != "proportion" else None,
        )

    def _spread(self, contributions: Contributions, held: HeldOut) -> Spread:
        spread, remainders = Spread.of(contributions.by_unit), contributions.remainders
        most = _effective_count(held.sum_by_unit(held.shares)) - 1
        # Wilson's interval and the floor allow for the tails of rows that are just right or wrong.
        has_two_values = self.metric.scale == "proportion" and "prediction" in self.metric.needs
        degrees = most if has_two_values and held.groups is None else min(spread.degrees, most)
        between = np.var(remainders, ddof=1) / len(remainders) if len(remainders) > 1 else 0
        return Spread(variance=spread.variance + between, degrees=round(degrees, 6))

    def _most_trials(self, held: HeldOut, units: Rows) -> float:
        """Return the effective number of units: of all, or for a metric of classes, of the rarest class."""
        if self.metric.by_row is not None:
            return _effective_count(np.bincount(units, held.shares))
        y = held.truth.y
        counts = [_effective_count(np.bincount(units, held.shares * (y == label))) for label in np.unique(y)]
        return len(counts) ** 2 / sum(1 / count for count in counts if count)

    def _step(self, held: HeldOut) -> float:
        """Return about how far one row can move a proportion."""
        return (0.5 if self.metric.needs_classes else 1) / self._most_trials(held, held.rows)

    def _capped(self, a: HeldOut, b: HeldOut) -> tuple[float, Spread] | None:
        """Cap the few units that carry most of a difference in loss. That can only make it smaller."""
        loss = self.metric if self.metric.by_row else BUILT_IN["mse"]
        sizes, totals = (
            a.sum_by_unit(a.shares),
            a.sum_by_unit(a.shares * (a.row_values(loss) - b.row_values(loss))),
        )
        a_score, b_score = (float(np.mean(each.scores[self.metric.name])) for each in (a, b))
        difference = self.metric.loss(a_score - b_score)
        if (whole := totals.sum()) * difference <= 0:
            return None
        shares = totals / whole
        capped = np.minimum(shares, max(-shares.min(), np.quantile(shares, CAP_QUANTILE)))
        if not 0 < (share := capped.sum()) < 0.5:
            return None
        return share, Spread.of(capped - share * sizes)


def _effective_count(shares: Array) -> float:
    """Return Kish's number of equal units that would say as much as these unequal ones."""
    return float(shares.sum() ** 2 / (shares @ shares)) if shares.any() else 0.0
