"""The method "folds": intervals and paired tests from the spread of the fold scores.

On a single split it uses the rows, or the bootstrap. docs/statistics.md gives the formulas.
"""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np
from pydantic import BaseModel, ConfigDict
from scipy.special import ndtri

from mlsel_plugin.data.dataset import Rows
from mlsel_plugin.stats.bootstrap import bootstrap_scores
from mlsel_plugin.stats.comparisons import StudentT
from mlsel_plugin.stats.intervals import Interval, clopper_pearson, on_log_scale, t_quantile, wilson
from mlsel_plugin.stats.metrics.built_in import Metric
from mlsel_plugin.stats.metrics.held_out import HeldOut
from mlsel_plugin.stats.metrics.responses import METHODS, Floats

FEWEST_DRAWS = 40


class FoldSums(BaseModel):
    """What the method needs beside the fold scores."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    count: int | None = None
    """The most independent trials that a proportion can rest on. None if the rows were not at hand."""
    is_exact: bool = False
    """Whether a proportion has Clopper and Pearson's interval, and not Wilson's."""
    se: float | None = None
    """Over several splits, the least standard error. For a pair on a single split, the bootstrap's."""
    single: Interval = (None, None)
    """The interval of one model on a single split."""

    def interval(self, scores: Sequence[float], scale: str, held_share: float) -> Interval:
        """Return the interval of the scores' mean. `held_share` is held-out rows per training row."""
        if len(scores) == 1 or self.count is None:
            return self.single
        mean = float(np.mean(scores))
        se = corrected_se(scores, held_share)
        q = t_quantile(len(scores) - 1)
        if scale == "proportion":
            trials = mean * (1 - mean) / se**2 if se > 1e-15 else math.inf
            shape = clopper_pearson if self.is_exact else wilson
            return shape(mean, min(self.count, trials), q)
        if scale == "loss" and mean > 0:
            return on_log_scale(mean, q * max(se, self.se or 0))
        highest = 1.0 if scale == "r2" else math.inf
        return mean - q * se, min(mean + q * se, highest)

    def difference(self, differences: Sequence[float], held_share: float, units: int) -> list[StudentT]:
        """Return the distribution of the mean difference, or nothing where it has no standard error."""
        mean = float(np.mean(differences))
        if len(differences) > 1:
            se = max(corrected_se(differences, held_share), self.se or 0)
            return [StudentT(mean, se, len(differences) - 1)]
        return [] if self.se is None else [StudentT(mean, self.se, units - 1)]


class FoldMethod:
    """Measures the sums of one metric. With `has_floor`, a few rows that differ cannot prove a difference."""

    name = "folds"

    def __init__(self, metric: Metric, seed: int, has_floor: bool) -> None:
        self.metric = metric
        self.has_floor = has_floor
        self.draws = cache(lambda held: bootstrap_scores(metric, held, seed))

    def of_model(self, held: HeldOut) -> FoldSums:
        """Return what one model's interval needs."""
        if not held.splits:
            return FoldSums()
        if len(held.splits) == 1:
            return FoldSums(single=self._on_one_split(held))
        metric = self.metric
        truth = held.truth
        se = None
        if metric.scale == "loss" and metric.by_row is not None and truth.classes is not None:
            losses = held.row_values(metric)
            classes = truth.column_of(truth.y)
            se = class_share_se(losses, truth.row_weights, classes, len(np.unique(held.rows)))
        is_exact = self.has_floor and metric.among is not None
        return FoldSums(count=self._count(held) or None, is_exact=is_exact, se=se)

    def of_pair(self, a: HeldOut, b: HeldOut) -> FoldSums:
        """Return what the paired test of two models needs."""
        metric = self.metric
        scores = a.scores[metric.name]
        if len(scores) == 1:
            units = len(a.held_units) if a.splits else 0
            return paired_draws(self.draws(a), self.draws(b), units)
        if not (self.has_floor and a.splits and b.splits):
            return FoldSums()
        difference = float(abs(np.mean(scores) - np.mean(b.scores[metric.name])))
        if metric.scale != "proportion" or "prediction" not in metric.needs:
            return FoldSums(se=difference * _least_relative_se(metric, a, b))
        # One row moves the score by about `step`, so the difference takes at least `difference / step` rows.
        step = 1 / max(self._count(a), 1)
        return FoldSums(se=step * math.sqrt(difference / step))

    def _count(self, held: HeldOut) -> int:
        """Return the number of held-out rows that a proportion is of, or else that of the rarest class."""
        _, first = np.unique(held.rows, return_index=True)
        if self.metric.among:
            among = np.concatenate([self.metric.among(s.truth, s.responses) for s in held.splits])
            sizes = among.sum(axis=0) * len(first) / len(among)  # with repeats, a row is there several times
            return math.ceil(min(sizes[sizes > 0], default=0))
        if self.metric.by_row is not None or held.truth.classes is None:
            return len(first)
        _, class_sizes = np.unique(held.truth.y[first], return_counts=True)
        return int(class_sizes.min())

    def _on_one_split(self, held: HeldOut) -> Interval:
        """Return the interval from the rows if they are independent, or else from the bootstrap."""
        metric = self.metric
        if metric.by_row is not None and held.groups is None:
            low, high = over_one_split(held.row_values(metric), held.truth.row_weights, metric.scale)
            if metric.root and low is not None and high is not None:
                return math.sqrt(low), math.sqrt(high)
            return low, high
        draws = self.draws(held)
        if len(draws) == 0:
            return None, None
        units = len(held.held_units)
        low, high = over_resamples(draws) if units > 1 else (None, None)
        if metric.scale == "proportion" and low == high and self._count(held):
            # Resampling a perfect score gives only perfect scores, which is no proof of one.
            return wilson(held.scores[metric.name][0], min(units, self._count(held)), 1.96)
        return low, high


def _least_relative_se(metric: Metric, a: HeldOut, b: HeldOut) -> float:
    """Return the least standard error of a difference, as a share of it.

    Only the rows on which the models answer differently can make the difference. It is surest if each of
    them adds the same.
    """
    differing: set[int] = set()
    for ours, theirs in zip(a.splits, b.splits, strict=True):
        for kind in metric.needs or METHODS:
            if ours.responses.has(kind) and theirs.responses.has(kind):
                differs = (ours.responses[kind] != theirs.responses[kind]).reshape(len(ours.rows), -1)
                differing.update(ours.rows[differs.any(axis=1)].tolist())
                if metric.needs:  # the metric reads only the first kind that a model gives
                    break
    if not differing:
        return 0.0
    return math.sqrt(1 / len(differing) - 1 / len(np.unique(a.rows)))


def paired_draws(a: Floats, b: Floats, units: int) -> FoldSums:
    """Return the sums of a pair from their scores on the same bootstrap samples of so many rows or groups."""
    differences = a - b if len(a) == len(b) else np.empty(0)
    differences = differences[np.isfinite(differences)]
    if units < 2 or len(differences) < 2:
        return FoldSums()
    return FoldSums(se=float(np.std(differences, ddof=1)) * math.sqrt(units / (units - 1)))


def corrected_se(scores: Sequence[float], held_share: float) -> float:
    """Return Nadeau and Bengio's standard error of a mean over folds that share training rows."""
    return float(np.std(scores, ddof=1)) * math.sqrt(1 / len(scores) + held_share)


def class_share_se(losses: Floats, weights: Floats, classes: Rows, rows: int) -> float:
    """Return the part of a mean loss's standard error that is due to the sample's class shares.

    Stratified folds all have the same shares, so their spread cannot show this part.
    """
    totals = np.bincount(classes, weights)
    present = totals > 0
    means = np.bincount(classes, weights * losses)[present] / totals[present]
    return math.sqrt(np.cov(means, aweights=totals[present], ddof=0) / rows)


def over_one_split(values: Floats, weights: Floats, scale: str) -> Interval:
    """Return the interval of a mean over the independent rows of a single split."""
    shares = weights / weights.sum()
    mean = float(shares @ values)
    count = float(1 / (shares @ shares))
    if scale == "proportion":
        return wilson(mean, count, float(ndtri(0.975)))
    if count < 2 - 1e-9:
        return None, None
    if mean <= 0:
        return 0.0, 0.0
    se = math.sqrt(shares**2 @ (values - mean) ** 2 * count / (count - 1))
    return on_log_scale(mean, t_quantile(count - 1) * se)


def over_resamples(draws: Floats) -> Interval:
    """Return the percentile interval of bootstrap scores."""
    draws = draws[np.isfinite(draws)]
    if len(draws) < FEWEST_DRAWS:
        return None, None
    low, high = np.quantile(draws, [0.025, 0.975])
    return float(low), float(high)
