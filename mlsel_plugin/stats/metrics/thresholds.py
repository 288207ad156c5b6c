"""Score a metric of labels at many thresholds, and find the best one."""

from collections.abc import Sequence

import numpy as np

from mlsel_plugin.stats.metrics.built_in import BUILT_IN, Metric
from mlsel_plugin.stats.metrics.costs import COST
from mlsel_plugin.stats.metrics.responses import Floats, Responses, Truth

ABOVE_ONE, NEVER = float(np.nextafter(1, 2)), 1e300  # no probability, and no score, reaches these
TRIED_AT_ONCE = 17  # thresholds, for a metric that has to be called for each


def label_metric(metrics: Sequence[Metric]) -> Metric | None:
    """Return the metric that decisions serve: the one that chooses if it is of labels, or else the cost."""
    if metrics[0].needs == ("prediction",):
        return metrics[0]
    return next((metric for metric in metrics if metric.name == COST and metric.by_row), None)


def has_counted_form(metric: Metric) -> bool:
    """Return whether the metric can be scored at all thresholds at once."""
    counted = BUILT_IN["f1"].whole, BUILT_IN["balanced_accuracy"].whole
    return metric.by_row is not None or metric.whole in counted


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
    if metric.whole is BUILT_IN["f1"].whole:
        return np.asarray(2 * tp / np.where(tp > 0, 2 * tp + fp + fn, 1))
    return np.asarray(
        np.mean([hits / total for hits, total in ((tn, negatives), (tp, positives)) if total], axis=0)
    )


def best_threshold(metric: Metric, truth: Truth, values: Floats, are_probabilities: bool) -> float:
    """Return the best threshold, halfway between two values. Of equally good ones, it is the middle one."""
    distinct = np.unique(values[truth.row_weights > 0])
    ends = (0, ABOVE_ONE) if are_probabilities else (-NEVER, NEVER)  # all rows positive, and none
    halfway = np.maximum((distinct[:-1] + distinct[1:]) / 2, np.nextafter(distinct[:-1], np.inf))
    cuts = np.concatenate([ends[:1], halfway, ends[1:]])
    while True:
        step = 1 if has_counted_form(metric) else -(-len(cuts) // TRIED_AT_ONCE)
        tried = np.unique(np.append(np.arange(0, len(cuts), step), len(cuts) - 1))
        scores = scores_at(metric, truth, values, cuts[tried])
        losses = np.nan_to_num(-scores if metric.greater_is_better else scores, nan=np.inf)
        ties = tried[np.isclose(losses, losses.min(), rtol=1e-12, atol=0)]
        best = ties[len(ties) // 2]
        if step == 1:
            return float(cuts[best])
        cuts = cuts[max(0, best - step) : best + step + 1]
