"""Learn a trial's postprocessors from its inner predictions, and score its fits with them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mlsel_plugin.models.decisions import Decision
from mlsel_plugin.search.plan.jobs import PREDICTIONS, SAMPLE, Job, Outcome
from mlsel_plugin.search.plan.plan import Plan
from mlsel_plugin.stats.metrics.responses import Array, Responses, Truth

Fit = tuple[Job, Outcome]
RAW_KINDS = ("proba", "score")


def decide(plan: Plan, fits: Sequence[Fit]) -> list[Outcome]:
    """Return a trial's outcomes, scored with the decision that all of them together give."""
    sound = [(job, fit) for job, fit in fits if not fit.error]
    if not sound:
        return [fit for _, fit in fits]
    decision = learn(plan, sound)
    return [decided(plan, job, fit, decision) for job, fit in fits]


def learn(plan: Plan, fits: Sequence[Fit]) -> Decision:
    """Fit the postprocessors, one after the other, to the held-out rows of these fits."""
    rows = np.concatenate([plan.folding.at(job.fold, job.split).held for job, _ in fits])
    pooled = {}
    for kind in RAW_KINDS:
        if all(f"held {kind}" in fit.raw_predictions for _, fit in fits):
            pooled[kind] = np.concatenate([fit.raw_predictions[f"held {kind}"] for _, fit in fits])
    truth, decision = Truth.of(plan.data, rows), None
    for postprocessor in plan.postprocessors:
        decision = postprocessor.fit(truth, Responses(pooled), decision)
    assert decision is not None
    return decision


def decided(plan: Plan, job: Job, fit: Outcome, decision: Decision) -> Outcome:
    """Return the outcome with its scores under this decision, and with the predictions that its job keeps."""
    if fit.error:
        return fit
    split = plan.folding.at(job.fold, job.split)
    trained = fit.raw_predictions.get("train rows", split.train)
    scores, responses = {}, {}
    for part, rows in (("train", trained), ("held", split.held)):
        truth = Truth.of(plan.data, rows)
        responses[part] = _responses(truth, fit, part, decision)
        scores[part] = {metric.name: metric.or_nan(truth, responses[part]) for metric in plan.metrics}
    score = scores["held"][plan.metric.name]
    if not np.isfinite(score):
        return Outcome(error=f"The {plan.metric.name} of the held-out rows is {score}.", started=fit.started)

    outputs = {}
    if PREDICTIONS in job.keep:
        outputs[PREDICTIONS] = responses["held"].known
    if SAMPLE in job.keep:
        outputs[SAMPLE] = responses["held"].at(plan.prediction_sample.among(split.held)).known
    return replace(
        fit,
        train=scores["train"],
        held=scores["held"],
        outputs=outputs,
        raw_predictions={},
        decision=decision,
    )


def _responses(truth: Truth, fit: Outcome, part: str, decision: Decision) -> Responses:
    """Return what the delivered form of the model would answer."""
    assert truth.classes is not None
    values = fit.raw_predictions[f"{part} {decision.source}"]
    known: dict[str, Array] = {"prediction": truth.classes[decision.choices(values, truth.positive_column)]}
    if decision.calibrates:
        return Responses(known | {"proba": decision.proba(values, truth.positive_column)})
    kinds = [kind for kind in RAW_KINDS if f"{part} {kind}" in fit.raw_predictions]
    return Responses(known | {kind: fit.raw_predictions[f"{part} {kind}"] for kind in kinds})
