"""Each row's loss under the metrics for amounts, counts and quantiles, and their best constants."""

import numpy as np
from scipy.special import xlogy

from mlsel_plugin.stats.metrics.responses import Floats, Responses, Truth


def percentage_errors(truth: Truth, responses: Responses) -> Floats:
    """Return each row's absolute error as a share of its target."""
    errors = np.subtract(truth.y, responses["prediction"], dtype=float)
    return np.asarray(abs(errors) / _sizes(truth))


def pinball_losses(quantile: float, truth: Truth, responses: Responses) -> Floats:
    """Return each row's error, times `quantile` if the prediction is too low, and else times the rest."""
    errors = np.subtract(truth.y, responses["prediction"], dtype=float)
    return np.asarray(np.maximum(quantile * errors, (quantile - 1) * errors))


def deviances(power: float, truth: Truth, responses: Responses) -> Floats:
    """Return each row's Tweedie deviance, for a power of 1 or more. A prediction of 0 or less has NaN."""
    y = truth.y.astype(float)
    mean = responses["prediction"].astype(float)
    mean[mean <= 0] = np.nan
    if power == 1:
        halves = xlogy(y, y / mean) - y + mean
    elif power == 2:
        halves = np.log(mean / y) + y / mean - 1
    else:
        a, b = 1 - power, 2 - power
        halves = y**b / (a * b) - y * mean**a / a + mean**b / b
    return np.asarray(2 * np.maximum(halves, 0))  # rounding can leave a perfect prediction just below 0


def quantile_of(quantile: float, truth: Truth) -> float:
    """Return the constant with the least pinball loss."""
    return float(
        np.quantile(truth.y.astype(float), quantile, weights=truth.row_weights, method="inverted_cdf")
    )


def relative_median(truth: Truth) -> float:
    """Return the constant with the least percentage error: a median in which small targets weigh more."""
    return quantile_of(0.5, Truth(truth.y, truth.row_weights / _sizes(truth)))


def _sizes(truth: Truth) -> Floats:
    return np.asarray(np.maximum(abs(truth.y.astype(float)), np.finfo(float).eps))
