"""Learn a trial's calibration and threshold from its inner predictions, and score its fits with them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from sklearn.isotonic import IsotonicRegression

from mlsel_plugin.models.decisions import Decision
from mlsel_plugin.search.plan.jobs import Job, Outcome
from mlsel_plugin.search.plan.plan import Plan
from mlsel_plugin.stats.calibration import platt_line
from mlsel_plugin.stats.metrics.costs import cost_matrix
from mlsel_plugin.stats.metrics.responses import Array, Floats, Responses, Truth
from mlsel_plugin.stats.metrics.thresholds import best_threshold, label_metric

Fit = tuple[Job, Outcome]


def decide(plan: Plan, fits: Sequence[Fit]) -> list[Outcome]:
    """Return a trial's outcomes, scored with the decision that all of them together give."""
    if not (sound := [(job, fit) for job, fit in fits if not fit.error]):
        return [fit for _, fit in fits]
    decision = learn(plan, sound)
    return [decided(plan, job, fit, decision) for job, fit in fits]


def learn(plan: Plan, fits: Sequence[Fit]) -> Decision:
    """Return the calibration, and then the threshold, that suit the held-out rows of these fits."""
    rows = np.concatenate([plan.folding.at(job.fold, job.split).held for job, _ in fits])
    truth, positive = Truth.of(plan.data, rows), _positive(plan)
    # A calibration reads scores where there are some, as scikit-learn's does. An average of models has none.
    sources = ("score", "proba") if plan.calibrate and plan.final != "average" else ("proba", "score")
    decision = Decision(
        next(kind for kind in sources if all(f"held {kind}" in fit.undecided for _, fit in fits))
    )
    values = np.concatenate([fit.undecided[f"held {decision.source}"] for _, fit in fits])
    if plan.calibrate:
        decision = _calibrated(decision, plan.calibrate, decision.columns(values, positive), truth)
    if plan.threshold != "tune":
        return replace(decision, threshold=None if plan.threshold is None else float(plan.threshold))
    if positive is None:
        assert plan.costs is not None and truth.classes is not None
        return replace(decision, costs=cost_matrix(plan.costs, truth.classes))
    metric, are_probabilities = label_metric(plan.metrics), decision.calibrates or decision.source == "proba"
    assert metric is not None
    return replace(
        decision,
        threshold=best_threshold(metric, truth, decision.compared(values, positive), are_probabilities),
    )


def decided(plan: Plan, job: Job, fit: Outcome, decision: Decision) -> Outcome:
    """Return the outcome with its scores under this decision, and with the predictions that its job keeps."""
    if fit.error:
        return fit
    split, scores, responses = plan.folding.at(job.fold, job.split), {}, {}
    trained = fit.undecided.get("train rows", split.train)
    for part, rows in (("train", trained), ("held", split.held)):
        truth, responses[part] = Truth.of(plan.data, rows), _responses(plan, fit, part, decision)
        scores[part] = {metric.name: metric.or_nan(truth, responses[part]) for metric in plan.metrics}
    if not np.isfinite(score := scores["held"][plan.metric.name]):
        return Outcome(error=f"The {plan.metric.name} of the held-out rows is {score}.", started=fit.started)
    kept = responses["held"].known if job.kind == "refit" else {}
    if job.kind == "fit" and job.fold in plan.prediction_sample.folds:
        kept = responses["held"].at(plan.prediction_sample.among(split.held)).known
    return replace(
        fit, train=scores["train"], held=scores["held"], responses=kept, undecided={}, decision=decision
    )


def _responses(plan: Plan, fit: Outcome, part: str, decision: Decision) -> Responses:
    """Return what the delivered form of the model would answer."""
    assert plan.data.classes is not None
    values, positive = fit.undecided[f"{part} {decision.source}"], _positive(plan)
    known: dict[str, Array] = {"prediction": plan.data.classes[decision.choices(values, positive)]}
    if decision.calibrates:
        return Responses(known | {"proba": decision.proba(values, positive)})
    kinds = [kind for kind in ("proba", "score") if f"{part} {kind}" in fit.undecided]
    return Responses(known | {kind: fit.undecided[f"{part} {kind}"] for kind in kinds})


def _calibrated(decision: Decision, method: str, columns: Floats, truth: Truth) -> Decision:
    assert truth.classes is not None
    labels = [truth.positive] if len(truth.classes) == 2 else truth.classes
    pairs = [
        (column, (truth.y == label).astype(float)) for column, label in zip(columns.T, labels, strict=True)
    ]
    if method == "sigmoid":
        return replace(decision, lines=[platt_line(*pair, truth.row_weights) for pair in pairs])
    curves = [IsotonicRegression().fit(*pair, truth.weights) for pair in pairs]
    return replace(
        decision, knots=[[each.X_thresholds_.tolist(), each.y_thresholds_.tolist()] for each in curves]
    )


def _positive(plan: Plan) -> int | None:
    data = plan.data
    return data.classes.tolist().index(data.positive) if data.classes is not None and data.is_binary else None
