"""95% intervals. docs/statistics.md gives the formulas and their measured coverage."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import ndtri, stdtrit

Interval = tuple[float | None, float | None]


def corrected_se(scores: Sequence[float], held_share: float) -> float:
    """Nadeau and Bengio's standard error of a mean over folds that share training rows."""
    return float(np.std(scores, ddof=1)) * math.sqrt(1 / len(scores) + held_share)


def t_quantile(degrees: float) -> float:
    return float(stdtrit(degrees, 0.975))


def class_share_se(losses: Any, weights: Any, classes: Any, rows: int) -> float:
    """What a mean loss owes to the class shares of the sample, which stratified folds all repeat."""
    weights = np.ones(len(losses)) if weights is None else weights
    totals = np.bincount(classes, weights)
    means = np.bincount(classes, weights * losses)[totals > 0] / totals[totals > 0]
    return math.sqrt(np.cov(means, aweights=totals[totals > 0], ddof=0) / rows)


def over_folds(
    scores: Sequence[float], held_share: float, scale: str, count: float, least_se: float = 0
) -> Interval:
    """`held_share` is held-out rows per training row. A proportion rests on at most `count` trials."""
    mean, se, q = float(np.mean(scores)), corrected_se(scores, held_share), t_quantile(len(scores) - 1)
    if scale == "proportion":
        return wilson(mean, min(count, mean * (1 - mean) / se**2) if se > 1e-15 else count, q)
    if scale == "loss" and mean > 0:
        return _on_log_scale(mean, q * max(se, least_se))
    return mean - q * se, min(mean + q * se, 1.0 if scale == "r2" else math.inf)


def over_rows(values: Any, weights: Any, scale: str) -> Interval:
    """For a mean over the independent rows of one split."""
    weights = np.ones(len(values)) if weights is None else weights
    shares = weights / weights.sum()
    mean, count = float(shares @ values), float(1 / (shares @ shares))
    if scale == "proportion":
        return wilson(mean, count, float(ndtri(0.975)))
    if count < 2 - 1e-9:
        return None, None
    if mean <= 0:
        return 0.0, 0.0
    se = math.sqrt(shares**2 @ (values - mean) ** 2 * count / (count - 1))
    return _on_log_scale(mean, t_quantile(count - 1) * se)


def over_resamples(draws: Any) -> Interval:
    draws = draws[np.isfinite(draws)]
    if len(draws) < 40:
        return None, None
    low, high = np.quantile(draws, [0.025, 0.975])
    return float(low), float(high)


def wilson(proportion: float, count: float, q: float) -> tuple[float, float]:
    pull = q * q / count
    middle = (proportion + pull / 2) / (1 + pull)
    half = math.sqrt(pull * max(proportion * (1 - proportion), 0) + pull * pull / 4) / (1 + pull)
    return max(0.0, min(middle - half, proportion)), min(1.0, max(middle + half, proportion))


def _on_log_scale(mean: float, half_width: float) -> Interval:
    factor = math.exp(half_width / mean)
    return mean / factor, mean * factor
