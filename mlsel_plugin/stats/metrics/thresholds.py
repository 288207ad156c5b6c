"""Score a metric of labels at many thresholds, and find the best one."""

import math

import numpy as np

from mlsel_plugin.stats.metrics.built_in import Metric
from mlsel_plugin.stats.metrics.responses import Floats, Responses, Truth

ABOVE_ONE = float(np.nextafter(1, 2))  # no probability reaches it
NEVER = 1e300  # no score reaches it
TRIED_AT_ONCE = 17  # thresholds, for a metric that has to be called for each


def has_counted_form(metric: Metric) -> bool:
    """Return whether the metric can be scored at all thresholds at once."""
    return metric.by_row is not None or metric.of_counts is not None


def scores_at(metric: Metric, truth: Truth, values: Floats, thresholds: Floats) -> Floats:
    """Return the metric when each row whose value reaches the threshold is called positive."""
    assert truth.classes is not None
    positive = int(truth.column_of(truth.positive))
    labels = truth.classes[[1 - positive, positive]]
    if not has_counted_form(metric):
        predictions = (labels[(values >= threshold).astype(int)] for threshold in thresholds)
        return np.array([metric.or_nan(truth, Responses({"prediction": each})) for each in predictions])
    order = np.argsort(values)
    by_class = (truth.row_weights * (truth.y == labels[:, None]))[:, order]
    below = np.pad(by_class.cumsum(axis=1), ((0, 0), (1, 0)))
    tn, fn = below[:, np.searchsorted(values[order], thresholds)]
    negatives, positives = below[:, -1]
    fp, tp = negatives - tn, positives - fn
    if metric.by_row is not None:
        cells = Truth(labels[[0, 0, 1, 1]], None, truth.classes, truth.positive)
        each = metric.by_row(cells, Responses({"prediction": labels[[0, 1, 0, 1]]})).astype(float)
        return np.asarray(each @ np.array([tn, fp, fn, tp]) / (negatives + positives))
    assert metric.of_counts is not None
    return metric.of_counts(tn, fp, fn, tp)


def best_threshold(metric: Metric, truth: Truth, values: Floats, are_probabilities: bool) -> float | None:
    """Return the best of all thresholds, or None if all of them score the same."""
    return best_of(all_thresholds(truth, values, are_probabilities), metric, truth, values)


def all_thresholds(truth: Truth, values: Floats, are_probabilities: bool) -> Floats:
    """Return a threshold halfway between each two values, and one beyond each end, in rising order."""
    distinct = np.unique(values[truth.row_weights > 0])
    every_row, no_row = (0, ABOVE_ONE) if are_probabilities else (-NEVER, NEVER)
    halfway = np.maximum((distinct[:-1] + distinct[1:]) / 2, np.nextafter(distinct[:-1], np.inf))
    return np.concatenate([[every_row], halfway, [no_row]])


def best_of(
    cuts: Floats, metric: Metric, truth: Truth, values: Floats, tie_breaks: Floats | None = None
) -> float | None:
    """Return the best of these thresholds, or None if all score the same and nothing breaks the tie.

    Of several that are equally good, it is the one that is highest in `tie_breaks`, and then the middle one.
    """
    places = everywhere = np.arange(len(cuts))
    while True:
        step = 1 if has_counted_form(metric) else math.ceil(len(places) / TRIED_AT_ONCE)
        tried = np.unique(np.append(places[::step], places[-1]))
        scores = scores_at(metric, truth, values, cuts[tried])
        losses = np.nan_to_num(-scores if metric.greater_is_better else scores, nan=np.inf)
        ties = tried[np.isclose(losses, losses.min(), rtol=1e-12, atol=0)]
        if tie_breaks is not None:
            ties = ties[np.isclose(tie_breaks[ties], tie_breaks[ties].max(), rtol=1e-12, atol=0)]
        elif places is everywhere and len(ties) == len(tried):
            return None
        best = ties[len(ties) // 2]
        if step == 1:
            return float(cuts[best])
        places = places[abs(places - best) <= step]
