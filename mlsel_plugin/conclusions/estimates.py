"""Estimates and paired tests of one metric, from the split scores and the sums."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from mlsel_plugin.record.conclusions import Estimate
from mlsel_plugin.record.summary import MetricNote, MetricSums
from mlsel_plugin.stats.comparisons import Comparison, paired_test, with_holm
from mlsel_plugin.stats.intervals import bounded

DEFAULT_MARGIN = 0.01


@dataclass(frozen=True)
class Assessor:
    """Gives the estimates and tests of one metric for models that share their held-out rows."""

    metric: MetricNote
    scores: Mapping[str, Sequence[float]]
    sums: MetricSums
    held_share: float
    units: int
    approximate: bool = False

    def counted(self, model: str) -> Sequence[float]:
        """Return the model's scores on the splits that count, or its one pooled score."""
        return self.sums.counted(model, self.scores[model])

    def value(self, model: str) -> float:
        """Return the model's mean score over those splits, which is NaN if one has none."""
        return float(np.mean(self.counted(model)))

    def margin(self, model: str, given: float | None) -> float:
        """Return the difference that counts as none: as given, or a share of this model's score."""
        return DEFAULT_MARGIN * abs(self.value(model)) if given is None else given

    def estimate(self, model: str, optimistic: bool = False) -> Estimate:
        """Return the model's mean score with its interval."""
        value = self.value(model)
        sums = self.sums.models.get(model)
        low = high = None
        if sums and math.isfinite(value):
            interval = sums.interval(self.counted(model), self.metric.scale, self.held_share)
            low, high = bounded(interval, self.metric.bounds, self.metric.needs_width)
        return Estimate(
            value=value if math.isfinite(value) else None,
            low=low,
            high=high,
            optimistic=optimistic,
            approximate=self.approximate and math.isfinite(value),
            method=self.sums.method,
            pooled=self.sums.pooled.get(model),
        )

    def compare(self, names: Mapping[str, str], margin: float) -> list[Comparison]:
        """Test each pair of the models that are the keys of `names`, with Holm's correction."""
        pairs = []
        for a, b in combinations(names, 2):
            sums = self.sums.pairs.get(a, {}).get(b)
            differences = np.subtract(self.counted(a), self.counted(b)).tolist()
            distributions = sums.difference(differences, self.held_share, self.units) if sums else None
            if distributions:
                pairs.append(
                    paired_test(
                        names[a],
                        names[b],
                        distributions,
                        margin=margin,
                        metric=self.metric.name,
                        greater_is_better=self.metric.greater_is_better,
                        method=self.sums.method,
                    )
                )
        return with_holm(pairs)
