"""Paired comparisons of models that were scored on the same rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel, ConfigDict
from scipy.special import stdtr

from mlsel_plugin.stats.intervals import t_quantile

SIGNIFICANT = 0.05


class Comparison(BaseModel):
    """A paired test of two models.

    `difference` is a's score minus b's, and `low` and `high` are its 95% interval. `p_holm` is `p_value` with
    Holm's correction over all the pairs that were tested together. `p_better`, `p_equal` and `p_worse` are
    the probabilities that a is better by more than `margin`, within it, or worse by more.
    """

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
    metric: str
    greater_is_better: bool
    method: str

    @property
    def winner(self) -> str | None:
        """The model that the test shows to be better, if there is one."""
        if self.p_holm >= SIGNIFICANT:
            return None
        a_is_greater = self.difference > 0
        return self.a if a_is_greater == self.greater_is_better else self.b

    @property
    def practically_equal(self) -> bool:
        """Whether the whole interval lies within the margin."""
        return -self.margin <= self.low and self.high <= self.margin

    def turned(self) -> "Comparison":
        """Return the same comparison with a and b swapped."""
        # Subtracting from 0 never gives -0.
        negated = {"difference": 0 - self.difference, "low": 0 - self.high, "high": 0 - self.low}
        swapped = {"a": self.b, "b": self.a, "p_better": self.p_worse, "p_worse": self.p_better}
        return self.model_copy(update=negated | swapped)


@dataclass(frozen=True)
class StudentT:
    """Student's t distribution of a difference, given the data."""

    centre: float
    se: float
    degrees: float

    @property
    def half_width(self) -> float:
        """Half the width of the 95% interval."""
        return t_quantile(self.degrees) * self.se

    def chance_below(self, bound: float) -> float:
        """Return the probability that the difference is below the bound."""
        if not self.se:
            return float(self.centre < bound)
        return float(stdtr(self.degrees, (bound - self.centre) / self.se))

    def chance_above(self, bound: float) -> float:
        """Return the probability that the difference is above the bound."""
        return StudentT(-self.centre, self.se, self.degrees).chance_below(-bound)


def paired_test(
    a: str,
    b: str,
    distributions: Sequence[StudentT],
    *,
    margin: float,
    metric: str,
    greater_is_better: bool,
    method: str,
) -> Comparison:
    """Test a difference against 0 and against the margin.

    The first distribution is the difference's. Any other is of a quantity that lies between 0 and the
    difference: where that is known better, it gives the end of the interval that is nearer to 0.
    """
    difference = distributions[0]
    sign = -1 if difference.centre < 0 else 1
    sizes = [StudentT(abs(each.centre), each.se, each.degrees) for each in distributions]
    near_end = max(size.centre - size.half_width for size in sizes)
    far_end = sizes[0].centre + sizes[0].half_width
    low, high = sorted([sign * near_end, sign * far_end])

    p_value = 2 * min(size.chance_below(0) for size in sizes) if difference.centre else 1.0
    same_side = max(size.chance_above(margin) for size in sizes)
    other_side = min(size.chance_below(-margin) for size in sizes)
    a_leads = (sign > 0) == greater_is_better
    better = same_side if a_leads else other_side
    worse = other_side if a_leads else same_side
    return Comparison(
        a=a,
        b=b,
        difference=difference.centre,
        low=low,
        high=high,
        p_value=p_value,
        p_holm=p_value,
        margin=margin,
        p_better=better,
        p_equal=max(0.0, 1 - better - worse),
        p_worse=worse,
        metric=metric,
        greater_is_better=greater_is_better,
        method=method,
    )


def with_holm(pairs: Sequence[Comparison]) -> list[Comparison]:
    """Return the comparisons with Holm's correction over all of them."""
    adjusted = holm([pair.p_value for pair in pairs])
    return [pair.model_copy(update={"p_holm": p}) for pair, p in zip(pairs, adjusted, strict=True)]


def holm(p_values: Sequence[float]) -> list[float]:
    """Return Holm's step-down correction of the p-values."""
    adjusted = list(p_values)
    largest = 0.0
    for rank, index in enumerate(np.argsort(p_values)):
        largest = max(largest, (len(p_values) - rank) * p_values[index])
        adjusted[index] = min(1.0, largest)
    return adjusted


def contenders(names: Sequence[str], pairs: Sequence[Comparison]) -> list[str]:
    """Return the names that no other is shown to beat."""
    beaten = {pair.b if pair.winner == pair.a else pair.a for pair in pairs if pair.winner is not None}
    return [name for name in names if name not in beaten]
