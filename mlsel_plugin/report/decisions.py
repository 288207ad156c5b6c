"""What the report says and draws of costs, the threshold and the calibration."""

from collections.abc import Iterator

from mlsel_plugin.record.summary import Summary
from mlsel_plugin.report import drawing, wording
from mlsel_plugin.report.drawing import TEST, TRAINING, VALIDATION, Chart

CALIBRATIONS = {"sigmoid": "a sigmoid", "isotonic": "isotonic regression"}


def threshold_chart(summary: Summary) -> Chart | None:
    """Draw the held-out score at each threshold, with the delivered threshold and the baseline."""
    found = summary.conclusions
    if (curve := found.threshold_curve) is None:
        return None
    axes, metric = drawing.new_axes(), wording.metric_name(curve.metric)
    axes.plot(curve.thresholds, curve.values, color=VALIDATION)
    axes.set_xlim(-0.02, 1.02)
    key = [("━", VALIDATION, f"held-out {metric}")]
    threshold = found.selected.threshold
    if threshold is not None and not summary.assessment.thresholds_scores:
        axes.axvline(min(max(threshold, 0), 1), color=TEST, linewidth=1.2)
        key.append(("│", TEST, "the delivered threshold"))
    if found.baseline and found.baseline.estimate.value is not None and curve.metric == found.metric:
        axes.axhline(found.baseline.estimate.value, color=TRAINING, linewidth=1, linestyle="--")
        key.append(("╌", TRAINING, "the baseline"))
    note = "Do not pick a threshold here: the same rows would choose it and judge it."
    if threshold is None:
        note += " To learn one in each search, set threshold to tune."
    x_label = f'"{summary.setup.data.positive}" from this probability on'
    return Chart("Each threshold", drawing.to_svg(axes, "threshold"), note, key, x_label, metric)


def decision_methods(summary: Summary) -> Iterator[str]:
    """Yield the methods paragraph's sentences on how predictions became decisions."""
    settings, found = summary.setup.settings, summary.conclusions
    positive, pooled = f'"{summary.setup.data.positive}"', "each trial's pooled validation predictions"
    if costs := settings.get("costs"):
        charged = [
            f'{cost:g} for a true "{true}" called "{predicted}"'
            for true, row in costs.items()
            for predicted, cost in row.items()
            if cost
        ]
        yield f"The cost was {wording.listed(charged)}."
    if kind := settings.get("calibrate"):
        yield f"Probabilities were calibrated by {CALIBRATIONS[kind]}, fitted to {pooled}."
    if wording.decides_by_cost(summary.setup):
        yield "Each row was given the class of least expected cost."
    elif settings.get("threshold") == "tune":
        yield f"The threshold for calling a row {positive} was tuned on {pooled}."
    elif settings.get("threshold") is not None:
        yield f"A row was called {positive} at a probability of {settings['threshold']:g} or more."
    if found.calibration and (parts := wording.coefficients(found.calibration)):
        yield f"The held-out probabilities had a calibration {' and '.join(parts)}."
    if settings.get("threshold") == "tune" and found.selected.threshold is not None:
        yield f"With the delivered threshold, {wording.threshold_rule(summary)}."
