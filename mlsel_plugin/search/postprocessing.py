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
    """Return the decision that the held-out rows of these fits give."""
    rows = np.concatenate([plan.folding.at(job.fold, job.split).held for job, _ in fits])
    pooled = {}
    for kind in RAW_KINDS:
        if all(f"held {kind}" in fit.raw_predictions for _, fit in fits):
            pooled[kind] = np.concatenate([fit.raw_predictions[f"held {kind}"] for _, fit in fits])
    return decision_for(plan, Truth.of(plan.data, rows), Responses(pooled))


def decision_for(plan: Plan, truth: Truth, responses: Responses) -> Decision:
    """Fit the postprocessors, one after the other, to a model's responses to held-out rows."""
    decision = None
    for postprocessor in plan.postprocessors:
        decision = postprocessor.fit(truth, responses, decision)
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
        kinds = [kind for kind in RAW_KINDS if f"{part} {kind}" in fit.raw_predictions]
        raw = Responses({kind: fit.raw_predictions[f"{part} {kind}"] for kind in kinds})
        responses[part] = responses_under(decision, truth, raw)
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


def responses_under(decision: Decision, truth: Truth, raw: Responses) -> Responses:
    """Return what the delivered form of the model would answer."""
    assert truth.classes is not None
    values = raw[decision.source]
    known: dict[str, Array] = {"prediction": truth.classes[decision.choices(values, truth.positive_column)]}
    if decision.calibrates:
        return Responses(known | {"proba": decision.proba(values, truth.positive_column)})
    return Responses(known | {kind: raw[kind] for kind in RAW_KINDS if raw.has(kind)})
