"""The method "rows": intervals and paired tests from the spread of the held-out rows.

docs/statistics.md gives the formulas. Stored studies rest on these constants, so other constants make
another method.
"""

import math
from collections.abc import Sequence
from functools import cache, partial

import numpy as np
from pydantic import BaseModel, ConfigDict

from mlsel_plugin.data.dataset import Rows
from mlsel_plugin.stats.comparisons import StudentT
from mlsel_plugin.stats.influences import Contributions
from mlsel_plugin.stats.intervals import Interval, clopper_pearson, t_quantile, wilson
from mlsel_plugin.stats.metrics.built_in import BUILT_IN, Metric
from mlsel_plugin.stats.metrics.held_out import HeldOut
from mlsel_plugin.stats.metrics.responses import Array, Floats

# The factor on the rows' variance, for the model's own variation.
LEAST_INFLATION = 1.15
PER_INSTABILITY = 2.5
PER_MODEL_VARIANCE = 2
MOST_INFLATION = 2.5
MOST_PAIR_INFLATION = 2.0
UNMEASURED_INFLATION = 2.0
SINGLE_SPLIT_PAIR_INFLATION = 1.3

# The room above a loss, for rows worse than any in the sample.
LIGHT_KURTOSIS = 7
TAIL_PER_KURTOSIS = 35
LONGEST_TAIL = 2.5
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
    is_exact: bool = False
    """Whether a proportion has Clopper and Pearson's interval, and not Wilson's. Its trials may be few."""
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
        capped = self.capped
        if capped and capped.centre > capped.half_width:
            distributions.append(StudentT(mean * capped.centre, abs(mean) * capped.se, capped.degrees))
        return distributions

    def _around(self, centre: float, scale: str) -> tuple[float, float]:
        """Return the interval that a score of `centre` would have."""
        q = t_quantile(self.degrees)
        if scale == "proportion":
            shape = clopper_pearson if self.is_exact else wilson
            return shape(centre, self.trials, q)
        loss = 1 - centre if scale == "r2" else centre
        spread = q * math.sqrt(self.variance) / loss if loss > 0 else 0
        low = loss * math.exp(-spread)
        high = loss * (1 + spread / 2) ** 2 + self.tail
        return (1 - high, 1 - low) if scale == "r2" else (low, high)


class RowMethod:
    """Measures the sums of one metric. With `of_fitted`, a pair is two fitted models, not two candidates."""

    name = "rows"

    def __init__(self, metric: Metric, of_fitted: bool = False) -> None:
        self.metric = metric
        self.of_fitted = of_fitted
        self.contributions = cache(partial(Contributions.of, metric))
        self.counts_labels = metric.scale == "proportion" and "prediction" in metric.needs

    def of_model(self, held: HeldOut) -> RowSums:
        """Return what one model's interval needs."""
        contributions = self.contributions(held)
        variance = contributions.variance
        power = 2 if self.counts_labels else 1
        inflation = _inflation(contributions, variance, power, MOST_INFLATION)
        if self.metric.scale == "proportion":
            degrees = self._degrees(contributions, held)
            trials = self._trials(held, variance) / inflation
            tail = 0.0
            if not trials:  # such as the precision of a model that calls no row positive
                degrees = 0
        else:
            degrees = _most_degrees(held)
            trials = 0.0
            tail = self._tail(contributions, held, degrees)
        return RowSums(
            variance=inflation * variance,
            degrees=round(degrees, 6),
            inflation=inflation,
            trials=trials,
            is_exact=self.metric.among is not None,
            tail=tail,
            shift=self._shift(held),
        )

    def of_pair(self, a: HeldOut, b: HeldOut) -> RowSums:
        """Return what the paired test of two models needs."""
        is_proportion = self.metric.scale == "proportion"
        contributions = self.contributions(a) - self.contributions(b)
        variance = contributions.variance
        if is_proportion:
            # As if the models had differed on two more rows, one in favour of each.
            step = 1 if self.counts_labels else 0.5
            trials = self._most_trials(a, a.rows)
            if self.metric.among:  # each model may count its own rows
                trials = min(filter(None, [trials, self._most_trials(b, b.rows)]), default=1)
            variance += 2 * (step / trials) ** 2
        if len(a.splits) == 1 and not self.of_fitted:  # other training rows would give other models
            inflation = SINGLE_SPLIT_PAIR_INFLATION
        else:
            inflation = _inflation(contributions, variance, power=2, most=MOST_PAIR_INFLATION)
        return RowSums(
            variance=inflation * variance,
            degrees=round(self._degrees(contributions, a), 6),
            inflation=inflation,
            capped=None if is_proportion else self._capped(a, b, min(inflation, MOST_PAIR_INFLATION)),
        )

    def _trials(self, held: HeldOut, variance: float) -> float:
        """Return the number of independent trials that would give a proportion this variance."""
        score = self._score(held)
        if variance < 1e-24 or not 0 < score < 1:
            # A perfect score says nothing of how alike a group's rows are, so then each group is one trial.
            return self._most_trials(held, held.rows if held.has_runs else held.units)
        return min(self._most_trials(held, held.rows), score * (1 - score) / variance)

    def _tail(self, contributions: Contributions, held: HeldOut, degrees: float) -> float:
        """Return how much higher a loss may be because of rows worse than any in the sample."""
        if self.metric.task == "regression":
            excess = max(_kurtosis(contributions.by_unit) - LIGHT_KURTOSIS, 0) / len(held.held_units)
            return math.sqrt(contributions.variance) * min(TAIL_PER_KURTOSIS * excess, LONGEST_TAIL)
        # A sample may happen to lack the rows that a sure model gets wrong.
        units = _effective_count(held.shares) if held.has_runs else degrees + 1
        return max(UNSEEN_ERRORS * self.metric.worst / units - self._score(held), 0)

    def _shift(self, held: HeldOut) -> float:
        """Return the pooled score minus the mean over splits, for a metric that small splits bias."""
        metric = self.metric
        # Pooling the scores of different models biases an AUC, where the mean over splits does not.
        if metric.among or ((metric.root or metric.as_ratios) and not metric.needs_classes):
            return float(np.nan_to_num(held.pooled(metric) - self._score(held)))
        return 0.0

    def _score(self, held: HeldOut) -> float:
        """Return the mean score over the splits."""
        return float(np.mean(held.scores[self.metric.name]))

    def _degrees(self, contributions: Contributions, held: HeldOut) -> float:
        """Return the degrees of freedom of a proportion or a difference."""
        most = _most_degrees(held)
        if self.counts_labels and held.groups is None:  # Wilson's interval and the floor allow for the tails
            return most
        return min(most, _satterthwaite(contributions.by_unit))

    def _most_trials(self, held: HeldOut, units: Rows) -> float:
        """Return the effective number of units. A metric that counts each class the same has fewer."""
        if self.metric.by_row is not None:
            return _effective_count(np.bincount(units, held.shares))
        if self.metric.among:
            among = np.concatenate([self.metric.among(s.truth, s.responses) for s in held.splits])
            parts = [part for part in among.T if held.shares @ part]
        else:
            parts = [held.truth.y == label for label in np.unique(held.truth.y)]
        counts = [_effective_count(np.bincount(units, held.shares * part)) for part in parts]
        return len(counts) ** 2 / sum(1 / count for count in counts if count) if counts else 0.0

    def _capped(self, a: HeldOut, b: HeldOut, inflation: float) -> StudentT | None:
        """Cap the few units that carry most of a difference in loss. That can only make it smaller."""
        loss = self.metric if self.metric.by_row else BUILT_IN["mse"]
        totals = a.sum_by_unit(a.shares * (a.row_values(loss) - b.row_values(loss)))
        difference = self.metric.loss(self._score(a) - self._score(b))
        if totals.sum() * difference <= 0:  # the rows do not favour the model that the scores do
            return None
        shares = totals / totals.sum()
        cap = max(-shares.min(), np.quantile(shares, CAP_QUANTILE))
        capped = np.minimum(shares, cap)
        share = float(capped.sum())
        if not 0 < share < 0.5:
            return None
        centred = capped - share * a.sum_by_unit(a.shares)
        variance = inflation * (centred @ centred) * len(centred) / (len(centred) - 1)
        degrees = min(len(centred) - 1, _satterthwaite(centred))
        return StudentT(share, math.sqrt(variance), degrees)


class PooledMethod(RowMethod):
    """Measures a proportion on the rows of several splits as one. That hides how the models vary."""

    def __init__(self, metric: Metric) -> None:
        super().__init__(metric, of_fitted=True)

    def of_model(self, held: HeldOut) -> RowSums:
        return _inflated(super().of_model(held))

    def of_pair(self, a: HeldOut, b: HeldOut) -> RowSums:
        return _inflated(super().of_pair(a, b))


def _inflated(sums: RowSums) -> RowSums:
    factor = UNMEASURED_INFLATION
    update = {"variance": sums.variance * factor, "trials": sums.trials / factor, "inflation": factor}
    return sums.model_copy(update=update)


def _inflation(contributions: Contributions, variance: float, power: int, most: float) -> float:
    """Return the factor by which the rows' variance falls short, because the model varies too."""
    if len(contributions.remainders) == 1:  # the tested model is the delivered one
        return 1
    between = contributions.between_models()
    if between is None:
        return UNMEASURED_INFLATION
    instability, model_variance = between
    factor = min(LEAST_INFLATION + PER_INSTABILITY * instability**power, most)
    if variance > 1e-20 * model_variance:
        factor += PER_MODEL_VARIANCE * model_variance / variance
    return factor


def _kurtosis(contributions: Floats) -> float:
    """Return the kurtosis of values whose mean is 0."""
    largest = abs(contributions).max()
    if largest == 0:
        return 1
    squares = (contributions / largest) ** 2
    return float(len(squares) * (squares @ squares) / squares.sum() ** 2)


def _satterthwaite(contributions: Floats) -> float:
    """Return the degrees of freedom of a variance. Heavy tails leave few."""
    return max(FEWEST_DEGREES, 2 * len(contributions) / max(_kurtosis(contributions) - 1, 2))


def _most_degrees(held: HeldOut) -> float:
    """Return the degrees of freedom that the units would give if tails were light."""
    return _effective_count(held.sum_by_unit(held.shares)) - 1


def _effective_count(shares: Array) -> float:
    """Return Kish's number of equal units that would say as much as these unequal ones."""
    return float(shares.sum() ** 2 / (shares @ shares)) if shares.any() else 0.0
