"""Measure how well the held-out probabilities are calibrated, and what each threshold would have given."""

from collections.abc import Sequence

import numpy as np

from mlsel_plugin.record.conclusions import Calibration, ThresholdCurve
from mlsel_plugin.record.summary import Setup
from mlsel_plugin.stats.calibration import slope_and_intercept
from mlsel_plugin.stats.metrics.built_in import Metric
from mlsel_plugin.stats.metrics.held_out import HeldOut
from mlsel_plugin.stats.metrics.responses import ranking
from mlsel_plugin.stats.metrics.thresholds import has_counted_form, label_metric, scores_at

THRESHOLDS = np.arange(101) / 100


def measure_decisions(
    setup: Setup, metrics: Sequence[Metric], held: HeldOut, is_tested: bool
) -> tuple[Calibration | None, ThresholdCurve | None]:
    """Measure the probabilities of two classes, in a study with costs, a threshold or a calibration."""
    is_asked = any(setup.settings.get(name) is not None for name in ("costs", "threshold", "calibrate"))
    truth = held.truth
    if (
        not is_asked
        or truth.positive is None
        or not all(split.responses.has("proba") for split in held.splits)
    ):
        return None, None
    proba = [ranking(split.truth, split.responses, ("proba",)).astype(float) for split in held.splits]
    is_positive = (truth.y == truth.positive).astype(float)
    slope, intercept = slope_and_intercept(np.concatenate(proba), is_positive, truth.row_weights, held.units)
    calibration: Calibration | None = Calibration(slope=slope, intercept=intercept)
    if setup.settings.get("calibrate") and not is_tested:  # it was fitted to these very rows
        calibration = None
    counted = [metric for metric in metrics if has_counted_form(metric)]
    if not counted or (metric := label_metric(counted)) is None:
        return calibration, None
    curves = [scores_at(metric, s.truth, own, THRESHOLDS) for s, own in zip(held.splits, proba, strict=True)]
    values = np.mean(curves, axis=0).tolist()
    return calibration, ThresholdCurve(metric=metric.name, thresholds=THRESHOLDS.tolist(), values=values)
