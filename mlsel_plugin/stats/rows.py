"""The method "rows": intervals and paired tests from the spread of the held-out rows.

docs/statistics.md gives the formulas and their measured coverage. Stored studies rest on these constants, so
other constants make another method.
"""

import math
from collections.abc import Sequence
from functools import cache, partial

import numpy as np
from pydantic import BaseModel, ConfigDict

from mlsel_plugin.data.dataset import Rows
from mlsel_plugin.stats.comparisons import StudentT
from mlsel_plugin.stats.influences import Contributions
from mlsel_plugin.stats.intervals import Interval, t_quantile, wilson
from mlsel_plugin.stats.metrics.built_in import BUILT_IN, Metric
from mlsel_plugin.stats.metrics.held_out import HeldOut
from mlsel_plugin.stats.metrics.responses import Array, Floats

LEAST_INFLATION, PER_INSTABILITY, PER_MODEL_VARIANCE = 1.15, 2.5, 2
MOST_INFLATION, MOST_PAIR_INFLATION, UNMEASURED_INFLATION = 2.5, 2.0, 2.0
SINGLE_SPLIT_PAIR_INFLATION = 1.3
LIGHT_KURTOSIS, TAIL_PER_KURTOSIS, LONGEST_TAIL = 7, 35, 2.5
UNSEEN_ERRORS = 3
FEWEST_DEGREES = 3
CAP_QUANTILE = 0.8


class RowSums(BaseModel):
    """What the method needs beside the split scores, for one model or for the difference of two."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    variance: float
    """Of the score or the difference, with the inflation."""
    degrees: float
    inflation: float
    """The factor by which the rows' own variance was raised, because the model varies too."""
    trials: float = 0
    """For a proportion, the number of independent trials that would give this variance."""
    tail: float = 0
    """For a loss, how much higher it may be because of rows worse than any in the sample."""
    shift: float = 0
    """The pooled score minus the mean over splits, for a metric that small splits bias."""
    capped: StudentT | None = None
    """The difference with its few largest contributions capped, as a share of the whole difference."""

    def interval(self, scores: Sequence[float], scale: str, held_share: float) -> Interval:
        """Return the interval of the scores' mean."""
        if self.degrees < 1:
            return None, None
        mean = float(np.mean(scores))
        ends = [*self._around(mean, scale), *self._around(mean + self.shift, scale)]
        return min(ends), max(ends)

    def difference(self, differences: Sequence[float], held_share: float, units: int) -> list[StudentT]:
        """Return the distribution of the mean difference, and that of the capped one if it is clear of 0."""
        if self.degrees < 1:
            return []
        mean = float(np.mean(differences))
        distributions = [StudentT(mean, math.sqrt(self.variance), self.degrees)]
        if (capped := self.capped) and capped.centre > capped.half_width:
            distributions.append(StudentT(mean * capped.centre, abs(mean) * capped.se, capped.degrees))
        return distributions

    def _around(self, centre: float, scale: str) -> tuple[float, float]:
        q = t_quantile(self.degrees)
        if scale == "proportion":
            return wilson(centre, self.trials, q)
        loss = 1 - centre if scale == "r2" else centre
        spread = q * math.sqrt(self.variance) / loss if loss > 0 else 0
        low, high = loss * math.exp(-spread), loss * (1 + spread / 2) ** 2 + self.tail
        return (1 - high, 1 - low) if scale == "r2" else (low, high)


class RowMethod:
    """Measures the sums of one metric. With `of_fitted`, a pair is two fitted models, not two candidates."""

    name = "rows"

    def __init__(self, metric: Metric, of_fitted: bool = False) -> None:
        self.metric, self.of_fitted = metric, of_fitted
        self.contributions = cache(partial(Contributions.of, metric))
        self.counts_labels = metric.scale == "proportion" and "prediction" in metric.needs

    def of_model(self, held: HeldOut) -> RowSums:
        metric, contributions, score = self.metric, self.contributions(held), self._score(held)
        variance, degrees = contributions.variance, _effective_count(held.sum_by_unit(held.shares)) - 1
        inflation = _inflation(contributions, variance, 2 if self.counts_labels else 1, MOST_INFLATION)
        trials = tail = shift = 0.0
        if metric.scale == "proportion":
            # A perfect score says nothing of how alike a group's rows are, so then each group is one trial.
            is_flat = variance < 1e-24 or not 0 < score < 1
            most = self._most_trials(held, held.units if is_flat else held.rows)
            trials = (most if is_flat else min(most, score * (1 - score) / variance)) / inflation
            degrees = self._degrees(contributions, held)
        elif metric.task == "regression":
            excess = max(_kurtosis(contributions.by_unit) - LIGHT_KURTOSIS, 0) / len(held.held_units)
            tail = math.sqrt(variance) * min(TAIL_PER_KURTOSIS * excess, LONGEST_TAIL)
        else:  # a sample may happen to lack the rows that a sure model gets wrong
            tail = max(UNSEEN_ERRORS * metric.worst / (degrees + 1) - score, 0)
        # Pooling the scores of different models biases an AUC, where the mean over splits does not.
        if (metric.root or metric.as_ratios) and not metric.needs_classes:
            shift = np.nan_to_num(held.pooled(metric) - score)
        return RowSums(
            variance=inflation * variance,
            degrees=round(degrees, 6),
            inflation=inflation,
            trials=trials,
            tail=tail,
            shift=shift,
        )

    def of_pair(self, a: HeldOut, b: HeldOut) -> RowSums:
        contributions = self.contributions(a) - self.contributions(b)
        variance = contributions.variance
        if self.metric.scale == "proportion":
            # As if the models had differed on two more rows, one in favour of each.
            variance += 2 * ((1 if self.counts_labels else 0.5) / self._most_trials(a, a.rows)) ** 2
        inflation = _inflation(contributions, variance, 2, MOST_PAIR_INFLATION)
        if len(a.splits) == 1 and not self.of_fitted:  # other training rows would give other models
            inflation = SINGLE_SPLIT_PAIR_INFLATION
        return RowSums(
            variance=inflation * variance,
            degrees=round(self._degrees(contributions, a), 6),
            inflation=inflation,
            capped=None
            if self.metric.scale == "proportion"
            else self._capped(a, b, min(inflation, MOST_PAIR_INFLATION)),
        )

    def _score(self, held: HeldOut) -> float:
        return float(np.mean(held.scores[self.metric.name]))

    def _degrees(self, contributions: Contributions, held: HeldOut) -> float:
        most = _effective_count(held.sum_by_unit(held.shares)) - 1
        if self.counts_labels and held.groups is None:  # Wilson's interval and the floor allow for the tails
            return most
        return min(most, _satterthwaite(contributions.by_unit))

    def _most_trials(self, held: HeldOut, units: Rows) -> float:
        """Return the effective number of units. A metric that counts each class the same has fewer."""
        if self.metric.by_row is not None:
            return _effective_count(np.bincount(units, held.shares))
        y = held.truth.y
        counts = [_effective_count(np.bincount(units, held.shares * (y == label))) for label in np.unique(y)]
        return len(counts) ** 2 / sum(1 / count for count in counts if count)

    def _capped(self, a: HeldOut, b: HeldOut, inflation: float) -> StudentT | None:
        """Cap the few units that carry most of a difference in loss. That can only make it smaller."""
        loss = self.metric if self.metric.by_row else BUILT_IN["mse"]
        totals = a.sum_by_unit(a.shares * (a.row_values(loss) - b.row_values(loss)))
        if totals.sum() * self.metric.loss(self._score(a) - self._score(b)) <= 0:
            return None
        shares = totals / totals.sum()
        capped = np.minimum(shares, max(-shares.min(), np.quantile(shares, CAP_QUANTILE)))
        if not 0 < (share := float(capped.sum())) < 0.5:
            return None
        centred = capped - share * a.sum_by_unit(a.shares)
        variance = inflation * (centred @ centred) * len(centred) / (len(centred) - 1)
        return StudentT(share, math.sqrt(variance), min(len(centred) - 1, _satterthwaite(centred)))


def _inflation(contributions: Contributions, variance: float, power: int, most: float) -> float:
    """Return the factor by which the rows' variance falls short, because the model varies too."""
    if len(contributions.remainders) == 1:  # the tested model is the delivered one
        return 1
    if (between := contributions.between_models()) is None:
        return UNMEASURED_INFLATION
    instability, model_variance = between
    factor = min(LEAST_INFLATION + PER_INSTABILITY * instability**power, most)
    return (
        factor + PER_MODEL_VARIANCE * model_variance / variance
        if variance > 1e-20 * model_variance
        else factor
    )


def _kurtosis(contributions: Floats) -> float:
    if not (largest := abs(contributions).max()):
        return 1
    squares = (contributions / largest) ** 2
    return float(len(squares) * (squares @ squares) / squares.sum() ** 2)


def _satterthwaite(contributions: Floats) -> float:
    """Return the degrees of freedom of a variance. Heavy tails leave few."""
    return max(FEWEST_DEGREES, 2 * len(contributions) / max(_kurtosis(contributions) - 1, 2))


def _effective_count(shares: Array) -> float:
    """Return Kish's number of equal units that would say as much as these unequal ones."""
    return float(shares.sum() ** 2 / (shares @ shares)) if shares.any() else 0.0
