"""Paired comparisons of models that were scored on the same rows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from pydantic import BaseModel, ConfigDict
from scipy.special import stdtr

from mlsel_plugin.stats.intervals import corrected_se, t_quantile


class Comparison(BaseModel):
    """`difference` is a - b. The last three are the probabilities that a is better, as good, or worse."""

    model_config = ConfigDict(frozen=True)

    a: str
    b: str
    difference: float
    low: float
    high: float
    p_value: float
    p_holm: float
    margin: float
    p_better: float
    p_equal: float
    p_worse: float


@dataclass(frozen=True)
class Pairing:
    """How scores on shared splits are compared."""

    held_share: float
    greater_is_better: bool
    margin: float
    units: int = 0  # the rows or groups of a lone split

    def compare_all(
        self, scores: Mapping[str, Sequence[float]], draws: Mapping[str, Sequence[float | None]]
    ) -> list[Comparison]:
        """Every pair, with Holm's correction. `draws` has each model's bootstrap scores on a lone split."""
        pairs = []
        for a, b in combinations(scores, 2):
            differences = np.subtract(scores[a], scores[b])
            if len(differences) > 1:
                se, degrees = corrected_se(differences.tolist(), self.held_share), len(differences) - 1
            else:
                resampled = np.array(draws[a], dtype=float) - np.array(draws[b], dtype=float)
                resampled = resampled[np.isfinite(resampled)]
                if self.units < 2 or len(resampled) < 2:
                    continue
                degrees = self.units - 1
                se = float(np.std(resampled, ddof=1)) * math.sqrt(self.units / degrees)
            pairs.append(self._compare(a, b, float(differences.mean()), se, degrees))
        adjusted = holm([pair.p_value for pair in pairs])
        return [pair.model_copy(update={"p_holm": p}) for pair, p in zip(pairs, adjusted, strict=True)]

    def _compare(self, a: str, b: str, difference: float, se: float, degrees: int) -> Comparison:
        def chance_below(value: float, bound: float) -> float:
            return float(stdtr(degrees, (bound - value) / se)) if se else float(value < bound)

        gain = difference if self.greater_is_better else -difference
        better, worse = chance_below(-gain, -self.margin), chance_below(gain, -self.margin)
        p_value = 2 * chance_below(abs(difference), 0) if difference else 1.0
        half = t_quantile(degrees) * se
        return Comparison(
            a=a, b=b, difference=difference, low=difference - half, high=difference + half,
            p_value=p_value, p_holm=p_value, margin=self.margin,
            p_better=better, p_equal=max(0.0, 1 - better - worse), p_worse=worse,
        )  # fmt: skip


def holm(p_values: Sequence[float]) -> list[float]:
    adjusted, floor = list(p_values), 0.0
    for rank, index in enumerate(np.argsort(p_values)):
        adjusted[index] = floor = min(1.0, max(floor, (len(p_values) - rank) * p_values[index]))
    return adjusted
