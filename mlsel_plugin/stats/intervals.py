"""The shapes of 95% interval that the methods share."""

import math

from scipy.special import betaincinv, ndtri, stdtrit

Interval = tuple[float | None, float | None]


def t_quantile(degrees: float) -> float:
    """Return the 0.975 quantile of Student's t."""
    return float(stdtrit(degrees, 0.975))


def wilson(proportion: float, count: float, q: float) -> tuple[float, float]:
    """Return Wilson's interval for a proportion of `count` trials, with the quantile `q`."""
    pull = q * q / count
    middle = (proportion + pull / 2) / (1 + pull)
    half = math.sqrt(pull * max(proportion * (1 - proportion), 0) + pull * pull / 4) / (1 + pull)
    # Rounding must not put the proportion outside its own interval.
    low = min(middle - half, proportion)
    high = max(middle + half, proportion)
    return max(0.0, low), min(1.0, high)


def clopper_pearson(proportion: float, count: float, q: float) -> tuple[float, float]:
    """Return the exact binomial interval, which also holds near 0 and 1.

    As Korn and Graubard do, it counts fewer trials where the quantile `q` is above the normal one. Where the
    hits or the misses among those round to none, it reaches that end of the scale.
    """
    count *= (ndtri(0.975) / q) ** 2
    hits = min(max(proportion, 0), 1) * count
    misses = count - hits
    low = float(betaincinv(hits, misses + 1, 0.025)) if hits >= 0.5 else 0.0
    high = float(betaincinv(hits + 1, misses, 0.975)) if misses >= 0.5 else 1.0
    return low, high


def on_log_scale(mean: float, half_width: float) -> tuple[float, float]:
    """Return an interval of a positive mean that is symmetric about its logarithm."""
    factor = math.exp(half_width / mean)
    return mean / factor, mean * factor


def bounded(interval: Interval, bounds: Interval, needs_width: bool = True) -> Interval:
    """Return the interval within a metric's bounds. One of no width would claim certainty, so it is none."""
    low, high = interval
    if low is None or high is None:
        return None, None
    least, most = bounds
    if least is not None:
        low = max(low, least)
    if most is not None:
        high = min(high, most)
    if needs_width and high - low <= 1e-12 * abs(high):
        return None, None
    return low, high
