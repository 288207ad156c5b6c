"""The score of one subgroup of the held-out rows, and the test of whether it is worse than the others.

docs/statistics.md gives the method, and docs/benchmarks.md its coverage.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from pydantic import BaseModel, ConfigDict

from mlsel_plugin.data.dataset import Rows
from mlsel_plugin.data.subgroups import Label
from mlsel_plugin.stats.bootstrap import FEW_RESAMPLES, bootstrap_samples
from mlsel_plugin.stats.comparisons import StudentT
from mlsel_plugin.stats.folds import FEWEST_DRAWS
from mlsel_plugin.stats.intervals import bounded, t_quantile, wilson
from mlsel_plugin.stats.metrics.built_in import Metric
from mlsel_plugin.stats.metrics.held_out import HeldOut, HeldSplit
from mlsel_plugin.stats.metrics.responses import Responses
from mlsel_plugin.stats.rows import RowMethod
from mlsel_plugin.stats.units import units_of

FEWEST_ROWS = 10
ROW_VALUES = "row values"


class SubgroupSums(BaseModel):
    """What stands in for one subgroup's held-out rows."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    group: Label
    rows: int
    weight: float
    """Its share of the held-out rows' weight."""
    value: float | None = None
    low: float | None = None
    high: float | None = None
    variance: float | None = None
    degrees: float = 0

    @property
    def can_be_tested(self) -> bool:
        return self.variance is not None and self.rows >= FEWEST_ROWS


class SubgroupMethod:
    """Measures subgroups of one model's held-out rows. Those of all splits are scored at once."""

    def __init__(self, metric: Metric, held: HeldOut, inflation: float, seed: int) -> None:
        self.held = held
        self.inflation = inflation
        self.seed = seed
        self.order = np.argsort(held.rows, kind="stable")
        self.sorted_rows = held.rows[self.order]
        self.total_weight = held.truth.row_weights.sum()
        if metric.by_row is None:
            self.metric = metric
            self.responses = held.pooled_responses(metric)
        else:  # each split's own model gave these, in its own precision
            self.metric = replace(metric, by_row=lambda _, responses: responses[ROW_VALUES], domain=None)
            self.responses = Responses({ROW_VALUES: held.row_values(metric)})

    def of_rows(
        self, group: Label, rows: Rows, groups: Rows | None, time: Rows | None
    ) -> SubgroupSums | None:
        """Return the sums of these rows of the table, or None if none was held out.

        The independent units are the `groups`, or else runs of `time`, or else the rows.
        """
        held = self._held_out(rows, groups, time)
        if held is None:
            return None
        weight = float(held.truth.row_weights.sum() / self.total_weight)
        sums = SubgroupSums(group=group, rows=int(held.rows.max()) + 1, weight=weight)
        (value,) = held.scores[self.metric.name]
        if not math.isfinite(value):
            return sums
        spread = self._from_rows(held, value) if self.metric.has_row_values else self._resampled(held, value)
        return sums.model_copy(update={"value": value} | spread)

    def paired_variance(
        self, other: "SubgroupMethod", rows: Rows, groups: Rows | None, time: Rows | None
    ) -> float:
        """Return the variance of this model's score minus another's, for a metric with row values."""
        ours, theirs = self._held_out(rows, groups, time), other._held_out(rows, groups, time)
        assert ours and theirs
        return self.inflation * RowMethod(self.metric, of_fitted=True).of_pair(ours, theirs).variance

    def _held_out(self, rows: Rows, groups: Rows | None, time: Rows | None) -> HeldOut | None:
        """Return the predictions of these rows as those of one split."""
        starts = np.searchsorted(self.sorted_rows, rows, "left")
        times_held = np.searchsorted(self.sorted_rows, rows, "right") - starts  # more than once with repeats
        is_held = times_held > 0
        if not is_held.any():
            return None
        rows, starts, times_held = rows[is_held], starts[is_held], times_held[is_held]
        own = np.repeat(np.arange(len(rows)), times_held)
        repeat = np.arange(len(own)) - (times_held.cumsum() - times_held)[own]
        places = self.order[starts[own] + repeat]
        split = HeldSplit(own, self.held.truth.at(places), self.responses.at(places))
        value = self._value(split) if split.truth.row_weights.any() else math.nan
        return HeldOut([split], units_of(rows, groups, time), {self.metric.name: [value]})

    def _value(self, split: HeldSplit) -> float:
        """A metric such as F1 or R² says nothing of rows that all have the same target."""
        y = split.truth.y
        if self.metric.by_row is None and self.metric.needs_rows and (y == y[0]).all():
            return math.nan
        if self.metric.among and not self.metric.among(split.truth, split.responses).any():
            return math.nan
        return self.metric.or_nan(split.truth, split.responses)

    def _from_rows(self, held: HeldOut, value: float) -> dict[str, float | None]:
        if len(held.held_units) < 2:
            return {}
        sums = RowMethod(self.metric).of_model(held)
        raised = {"variance": sums.variance * self.inflation, "trials": sums.trials / self.inflation}
        low, high = sums.model_copy(update=raised).interval([value], self.metric.scale, 0)
        if low is None or high is None:
            return {}
        low, high = bounded((low, high), self.metric.bounds)
        return {"low": low, "high": high, "variance": raised["variance"], "degrees": sums.degrees}

    def _resampled(self, held: HeldOut, value: float) -> dict[str, float | None]:
        (split,) = held.splits
        units = len(held.held_units)
        samples = bootstrap_samples(held.units, self.seed, FEW_RESAMPLES) if units > 1 else ()
        draws = np.array([self.metric.or_nan(split.truth.at(at), split.responses.at(at)) for at in samples])
        draws = draws[np.isfinite(draws)]
        if len(draws) < FEWEST_DRAWS:
            return {}
        variance = self.inflation * float(draws.var()) * units / (units - 1)
        q = t_quantile(units - 1)
        low, high = value - q * math.sqrt(variance), value + q * math.sqrt(variance)
        if self.metric.scale == "proportion":
            is_flat = variance < 1e-24 or not 0 < value < 1
            rarest = np.unique(split.truth.y, return_counts=True)[1].min()
            trials = min(units, rarest) if is_flat else value * (1 - value) / variance
            low, high = wilson(value, trials, q)
        if self.metric.scale == "loss":
            low = max(low, 0.0)
        least, most = bounded((low, high), self.metric.bounds)
        return {"low": least, "high": most, "variance": variance, "degrees": units - 1}


def against_others(subgroups: Sequence[SubgroupSums]) -> dict[int, StudentT]:
    """Return, by position, each subgroup's score minus the weighted mean of the others' scores.

    A few rows may happen to agree, so each variance is at least what the column's rows give for that size.
    """
    tested = {place: each for place, each in enumerate(subgroups) if each.can_be_tested}
    if len(tested) < 2:
        return {}
    values, weights, variances, rows, degrees = np.array(
        [[each.value, each.weight, each.variance, each.rows, each.degrees] for each in tested.values()]
    ).T
    variances = np.maximum(variances, (weights @ (variances * rows)) / weights.sum() / rows)
    found = {}
    for index, place in enumerate(tested):
        shares = np.where(np.arange(len(tested)) == index, 0, weights)
        shares /= shares.sum()
        parts = shares**2 * variances
        parts[index] = variances[index]
        # Welch's degrees of freedom.
        freedom = 1 / ((parts / parts.sum()) ** 2 / degrees).sum() if parts.any() else degrees[index]
        found[place] = StudentT(
            float(values[index] - shares @ values), math.sqrt(parts.sum()), float(freedom)
        )
    return found
