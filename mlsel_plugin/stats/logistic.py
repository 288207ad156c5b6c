"""Logistic regression on one value: it calibrates a model, and it measures how well one is calibrated."""

import numpy as np
from pydantic import BaseModel, ConfigDict
from scipy.special import expit, log_expit

from mlsel_plugin.data.dataset import Rows
from mlsel_plugin.stats.intervals import t_quantile
from mlsel_plugin.stats.metrics.responses import Floats

MOST_STEPS = 50
STEEPEST = 100


class Coefficient(BaseModel):
    """A coefficient with its 95% interval."""

    model_config = ConfigDict(frozen=True)

    value: float
    low: float
    high: float


def platt_line(values: Floats, is_positive: Floats, weights: Floats) -> list[float]:
    """Return the slope and intercept of Platt's sigmoid, whose softened targets keep them finite."""
    weights = weights / weights[weights > 0].mean()  # so that their unit does not change the softening
    positives, negatives = weights @ is_positive, weights @ (1 - is_positive)
    targets = np.where(is_positive, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    centre, scale = values.mean(), values.std() or 1
    design = np.column_stack([(values - centre) / scale, np.ones(len(values))])
    slope, intercept = _logistic(design, targets, weights)
    return [float(slope / scale), float(intercept - slope * centre / scale)]


def first_coefficient(
    design: Floats, targets: Floats, weights: Floats, units: Rows, offset: Floats | float
) -> Coefficient | None:
    """Return the first coefficient, unless the classes are apart. Its interval allows for groups."""
    coefficients = _logistic(design, targets, weights, offset)
    fitted = expit(design @ coefficients + offset)
    information = design.T @ (design * (weights * fitted * (1 - fitted))[:, None])
    units = np.unique(units, return_inverse=True)[1]
    is_apart = np.abs(targets - fitted)[weights > 0].max() < 1e-3 or abs(coefficients[0]) > STEEPEST
    if is_apart or not units.max() or np.linalg.cond(information) > 1e10:
        return None
    influences = np.bincount(units, design @ np.linalg.inv(information)[0] * weights * (targets - fitted))
    count, value = len(influences), float(coefficients[0])
    half = t_quantile(count - 1) * float(np.sqrt(influences @ influences * count / (count - 1)))
    return Coefficient(value=value, low=value - half, high=value + half)


def _logistic(design: Floats, targets: Floats, weights: Floats, offset: Floats | float = 0) -> Floats:
    """Fit by Newton's method. scikit-learn's estimator takes neither soft targets nor an offset."""

    def loss(coefficients: Floats) -> float:
        logits = design @ coefficients + offset
        return float(weights @ ((1 - targets) * logits - log_expit(logits)))

    coefficients = np.zeros(design.shape[1])
    before = loss(coefficients)
    for _ in range(MOST_STEPS):
        fitted = expit(design @ coefficients + offset)
        information = design.T @ (design * (weights * fitted * (1 - fitted))[:, None])
        step = np.linalg.lstsq(information, design.T @ (weights * (targets - fitted)))[0]
        if np.abs(step).max() < 1e-7:
            return np.asarray(coefficients + step)
        after = loss(coefficients + step)
        while after > before and np.abs(step).max() > 1e-7:
            step /= 2
            after = loss(coefficients + step)
        coefficients, before = coefficients + step, after
    return coefficients
