"""Estimates with their intervals, from the outcomes on the assessed splits."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mlsel_plugin.metrics.built_in import Metric
from mlsel_plugin.metrics.responses import Responses, Truth
from mlsel_plugin.plan.jobs import Outcome
from mlsel_plugin.plan.plan import Plan
from mlsel_plugin.record.summary import Estimate
from mlsel_plugin.stats import intervals
from mlsel_plugin.stats.comparisons import Comparison, Pairing

DEFAULT_MARGIN = 0.01


@dataclass(frozen=True)
class Assessor:
    plan: Plan

    @cached_property
    def rows(self) -> np.ndarray:
        """Every row that is held out at least once."""
        return np.flatnonzero(
            np.bincount(np.concatenate([s.held for s in self.plan.folding.assessed_splits]))
        )

    @cached_property
    def units(self) -> int:
        groups = self.plan.data.groups
        return len(self.rows if groups is None else np.unique(groups[self.rows]))

    @cached_property
    def held_share(self) -> float:
        splits = self.plan.folding.assessed_splits
        return sum(len(split.held) for split in splits) / sum(split.n_train for split in splits)

    def estimates(self, outcomes: Sequence[Outcome], optimistic: bool) -> dict[str, Estimate]:
        return {metric.name: self.estimate(metric, outcomes, optimistic) for metric in self.plan.metrics}

    def estimate(self, metric: Metric, outcomes: Sequence[Outcome], optimistic: bool = False) -> Estimate:
        scores = [outcome.held[metric.name] for outcome in outcomes]
        if not math.isfinite(value := float(np.mean(scores))):
            return Estimate(value=None, low=None, high=None, optimistic=optimistic)
        if len(scores) > 1:
            limits = self._count(metric), self._least_se(metric, outcomes)
            low, high = intervals.over_folds(scores, self.held_share, metric.scale, *limits)
        else:
            low, high = self._on_one_split(metric, outcomes[0])
        approximate = self.plan.data.time is not None
        return Estimate(value=value, low=low, high=high, optimistic=optimistic, approximate=approximate)

    def compare(self, models: Mapping[str, Sequence[Outcome]], margin: float) -> list[Comparison]:
        metric = self.plan.metric
        return Pairing(self.held_share, metric.greater_is_better, margin, self.units).compare_all(
            {name: [outcome.held[metric.name] for outcome in own] for name, own in models.items()},
            {name: list(own[0].draws.get(metric.name, ())) for name, own in models.items()},
        )

    def row_values(self, metric: Metric, outcomes: Sequence[Outcome]) -> list[np.ndarray]:
        assert metric.by_row is not None
        return [
            metric.by_row(Truth.of(self.plan.data, split.held), Responses(outcome.responses)).astype(float)
            for split, outcome in zip(self.plan.folding.assessed_splits, outcomes, strict=True)
        ]

    def _count(self, metric: Metric) -> int:
        """The most independent trials that a proportion can rest on."""
        codes = self.plan.data.codes
        if metric.by_row is not None or codes is None:
            return len(self.rows)
        return int(np.unique(codes[self.rows], return_counts=True)[1].min())

    def _least_se(self, metric: Metric, outcomes: Sequence[Outcome]) -> float:
        data = self.plan.data
        if metric.scale != "loss" or metric.by_row is None or data.codes is None:
            return 0
        rows = np.concatenate([split.held for split in self.plan.folding.assessed_splits])
        losses = np.concatenate(self.row_values(metric, outcomes))
        return intervals.class_share_se(losses, data.weights_of(rows), data.codes[rows], len(self.rows))

    def _on_one_split(self, metric: Metric, outcome: Outcome) -> intervals.Interval:
        data = self.plan.data
        if metric.by_row is not None and data.groups is None:
            weights = data.weights_of(self.plan.folding.assessed_splits[0].held)
            low, high = intervals.over_rows(self.row_values(metric, [outcome])[0], weights, metric.scale)
            if metric.root and low is not None and high is not None:
                return math.sqrt(low), math.sqrt(high)
            return low, high
        low, high = intervals.over_resamples(outcome.draws[metric.name]) if self.units > 1 else (None, None)
        if metric.scale == "proportion" and low == high:
            # Resampling a perfect score gives only perfect scores, which is no proof of one.
            return intervals.wilson(outcome.held[metric.name], min(self.units, self._count(metric)), 1.96)
        return low, high
