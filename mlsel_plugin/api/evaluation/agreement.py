"""Tell whether a score on new rows agrees with the estimate of the model's study."""

import math

from mlsel_plugin.api.evaluation.labels import positions
from mlsel_plugin.api.evaluation.model import Model
from mlsel_plugin.record.conclusions import Estimate
from mlsel_plugin.record.summary import MetricNote
from mlsel_plugin.stats.metrics.built_in import Metric
from mlsel_plugin.stats.metrics.responses import Truth
from mlsel_plugin.stats.metrics.scorers import identity_of

SAME_FOR_EITHER_CLASS = ("accuracy", "error_rate", "balanced_accuracy", "log_loss", "brier", "roc_auc")


def expected_score(model: Model, metric: Metric, truth: Truth) -> Estimate | None:
    """Return the study's estimate of this metric, unless its weights or positive class make it another."""
    if model.summary is None or ("sample_weight" in model.roles) != (truth.weights is not None):
        return None
    ours, theirs = truth.positive, model.summary.setup.data.positive
    has_same_positive = ours == theirs or (theirs is not None and positions([str(ours)], [theirs])[0] == 0)
    if not has_same_positive and _identity(metric) not in SAME_FOR_EITHER_CLASS:
        return None
    for note in model.summary.setup.metrics:
        if _identity(note) == _identity(metric) and note.greater_is_better == metric.greater_is_better:
            return model.summary.conclusions.estimates[note.name]
    return None


def agrees(new: Estimate, expected: Estimate | None) -> bool | None:
    """Return whether the 95% interval of the difference holds 0, or None if there is no such interval.

    The two estimates come from different rows, so their errors add in squares. Each interval gives the arm
    that points at the other estimate, since intervals need not be symmetric.
    """
    if expected is None or expected.value is None or new.value is None:
        return None
    lower, upper = (new, expected) if new.value < expected.value else (expected, new)
    if lower.value is None or upper.value is None or lower.high is None or upper.low is None:
        return None
    room = math.hypot(lower.high - lower.value, upper.value - upper.low)
    return upper.value - lower.value <= room


def _identity(metric: Metric | MetricNote) -> str:
    """Return the metric's own name, whatever a study called it."""
    return identity_of(metric.source) if metric.source else f"own scorer {metric.name}"
