"""The metrics that are no mean over rows, written as sums of ratios of means.

In that form the delta method gives each row's influence on the metric. Each function returns the numerators
and the denominators: a row for each row, and a column for each ratio.
"""

import numpy as np

from mlsel_plugin.stats.metrics.responses import Array, Floats, Responses, Truth, ranking

Ratios = tuple[Floats, Floats]


def r2(truth: Truth, responses: Responses) -> Ratios:
    """R² is 1 plus this ratio."""
    errors = np.subtract(truth.y, responses["prediction"], dtype=float)
    return -(errors[:, None] ** 2), (truth.y - truth.mean(truth.y))[:, None] ** 2


def balanced_accuracy(truth: Truth, responses: Responses) -> Ratios:
    """Each class's recall."""
    actual, predicted = _indicators(truth, truth.y), _indicators(truth, responses["prediction"])
    return actual * predicted / actual.any(axis=0).sum(), actual


def f1(truth: Truth, responses: Responses) -> Ratios:
    """Each class's F1, or that of the positive class alone."""
    actual, predicted = _indicators(truth, truth.y), _indicators(truth, responses["prediction"])
    if truth.positive is not None:
        actual, predicted = (each[:, [truth.column_of(truth.positive)]] for each in (actual, predicted))
    sizes = actual + predicted
    return 2 * actual * predicted / max(sizes.any(axis=0).sum(), 1), sizes


def roc_auc(truth: Truth, responses: Responses) -> Ratios:
    """DeLong's placements. Their mean is the AUC among the positive rows, and again among the others."""
    if truth.positive is None:
        is_class = _indicators(truth, truth.y)
        scores = ranking(truth, responses, ("proba", "score"))
    else:
        is_class = (truth.y == truth.positive)[:, None].astype(float)
        scores = ranking(truth, responses)[:, None]
    weights = truth.row_weights
    numerators = []
    denominators = []
    for positive, score in zip(is_class.T, scores.T, strict=True):
        negative = 1 - positive
        numerators += [
            positive * _share_below(score, weights * negative),
            negative * (1 - _share_below(score, weights * positive)),
        ]
        denominators += [positive, negative]
    return np.column_stack(numerators) / is_class.shape[1], np.column_stack(denominators)


def _indicators(truth: Truth, labels: Array) -> Floats:
    is_class: Floats = (labels[:, None] == truth.classes).astype(float)
    return is_class


def _share_below(scores: Array, weights: Floats) -> Floats:
    """For each row, the share of the weight that has a lower score. A tie counts half."""
    ranks = np.unique(scores, return_inverse=True)[1]
    at_rank = np.bincount(ranks, weights)
    shares: Floats = (at_rank.cumsum() - at_rank / 2)[ranks] / (weights.sum() or 1)
    return shares
