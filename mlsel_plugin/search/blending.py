"""Blend one fold's candidates: learn weights from their inner predictions, and apply them to their refits."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mlsel_plugin.data.dataset import Rows
from mlsel_plugin.data.splitting.splits import Fold
from mlsel_plugin.models.blends import BlendClassifier, BlendRegressor, as_votes, log_odds, weighted_mean
from mlsel_plugin.models.decisions import DecidingClassifier, Decision
from mlsel_plugin.search.plan.jobs import PREDICTIONS, SAMPLE, Arrays, Blend, Member, Outcome, Theta, Trial
from mlsel_plugin.search.plan.plan import Plan
from mlsel_plugin.search.postprocessing import decision_for, responses_under
from mlsel_plugin.stats.logistic import platt_line
from mlsel_plugin.stats.metrics.built_in import Metric
from mlsel_plugin.stats.metrics.responses import Floats, Responses, Truth
from mlsel_plugin.stats.weights import greedy_weights


def pooled(samples: Sequence[Arrays]) -> Responses:
    """Return one model's responses to the rows of several splits, in one array for each kind."""
    kinds = [kind for kind in samples[0] if all(kind in sample for sample in samples)]
    return Responses({kind: np.concatenate([sample[kind] for sample in samples]) for kind in kinds})


def inner_rows(plan: Plan, fold: Fold) -> list[Rows]:
    """Return, for each of a fold's inner splits, the rows whose predictions are kept."""
    return [plan.prediction_sample.rows(fold, split) for split in range(len(plan.folding.inner[fold]))]


class Weighing:
    """Judges weights for some models by their responses to the same inner rows."""

    def __init__(
        self, truth: Truth, responses: Mapping[str, Responses], metric: Metric, has_decision: bool
    ) -> None:
        self.truth = truth
        self.sigmoids = {name: _sigmoid(truth, own) for name, own in responses.items()}
        self.shares = {name: share_of(truth, own, self.sigmoids[name]) for name, own in responses.items()}
        self.targets = truth.y.astype(float) if truth.classes is None else as_votes(truth.y, truth.classes)
        # A scorer needs the model itself, and labels are not settled until the decision is learned.
        can_judge = not metric.scorer and not (has_decision and "prediction" in metric.needs)
        self.metric = metric if can_judge else None

    def best_weights(self) -> dict[str, float]:
        """Return the weights that are not 0, the heaviest first."""
        return greedy_weights(self.shares, self._losses)

    def loss(self, weights: Mapping[str, float]) -> float:
        """Return the loss of the blend with these weights."""
        return self._losses(weighted_mean(map(self.shares.__getitem__, weights), weights.values()))[0]

    def _losses(self, mean: Floats) -> tuple[float, ...]:
        """The squared error breaks the metric's ties, and stands in where that cannot judge."""
        squared_error = self.truth.mean(((mean - self.targets) ** 2).reshape(len(mean), -1).sum(axis=1))
        if self.metric is None:
            return (squared_error,)
        is_proba = self.metric.needs == ("proba",)  # then the labels and the log-odds can be spared
        responses = Responses({"proba": mean}) if is_proba else _as_responses(self.truth, mean)
        loss = self.metric.loss(self.metric.or_nan(self.truth, responses))
        return loss if math.isfinite(loss) else math.inf, squared_error


def learn_blend(plan: Plan, fold: Fold, chosen: Mapping[str, Trial]) -> tuple[Blend, Trial]:
    """Return the blend of these candidates' chosen trials, and a trial that has its inner scores."""
    rows_by_split = inner_rows(plan, fold)
    truth = Truth.of(plan.data, np.concatenate(rows_by_split))
    responses = {name: pooled([fit.outputs[SAMPLE] for fit in own.fits]) for name, own in chosen.items()}
    weighing = Weighing(truth, responses, plan.metric, has_decision=bool(plan.postprocessors))
    weights = weighing.best_weights()
    members = tuple(Member(name, weight, weighing.sigmoids[name]) for name, weight in weights.items())
    blend = Blend(members)
    if plan.postprocessors:
        blend = Blend(members, decision_for(plan, truth, blended(truth, weighing.shares, weights)))

    fits = []
    for split, rows in enumerate(rows_by_split):
        samples = [chosen[name].fits[split].outputs[SAMPLE] for name in weights]
        fits.append(_outcome(plan, blend, rows, samples, SAMPLE))
    heaviest = chosen[members[0].candidate]
    validation = {}
    for name, fallback in heaviest.validation.items():
        mean = float(np.mean([fit.held[name] for fit in fits]))
        validation[name] = mean if math.isfinite(mean) else fallback  # a scorer needs the model itself
    return blend, Trial(0, Theta.of(weights), "complete", tuple(fits), {}, validation, {}, {})


def assess_blend(plan: Plan, blend: Blend, fold: Fold, split: int | None, own: Sequence[Outcome]) -> Outcome:
    """Return the blend's outcome on an assessed split, from its members' outcomes there."""
    rows = plan.folding.at(fold, split).held
    outcome = _outcome(plan, blend, rows, [each.outputs[PREDICTIONS] for each in own], PREDICTIONS)
    return replace(outcome, n_train=own[0].n_train)


def blend_model(plan: Plan, blend: Blend, models: Sequence[Any]) -> Any:
    """Return the fitted members as one model, without its decision. It takes all columns that any uses."""
    classes = plan.data.classes
    features = plan.features_of(list(blend.weights))
    members, columns = {}, {}
    for member, model in zip(blend.members, models, strict=True):
        if member.sigmoid:
            assert classes is not None
            model = DecidingClassifier(model, member.sigmoid, classes, plan.data.positive)
        members[member.candidate] = model
        own = plan.recipes[member.candidate].features
        if own is not None and own != features:
            columns[member.candidate] = own if features is None else tuple(map(features.index, own))
    if classes is None:
        return BlendRegressor(members, blend.weights, dict(columns))
    return BlendClassifier(members, blend.weights, dict(columns), classes)


def blended(
    truth: Truth, shares: Mapping[str, Floats], weights: Mapping[str, float], decision: Decision | None = None
) -> Responses:
    """Return what the delivered form of a blend would answer, given its members' shares."""
    responses = _as_responses(truth, weighted_mean(map(shares.__getitem__, weights), weights.values()))
    return responses_under(decision, truth, responses) if decision else responses


def share_of(truth: Truth, responses: Responses, sigmoid: Decision | None = None) -> Floats:
    """Return what a member puts into the mean: its prediction of a number, or its probabilities."""
    if truth.classes is None:
        return responses["prediction"].astype(float)
    if sigmoid:
        return sigmoid.proba(responses["score"], truth.positive_column)
    if responses.has("proba"):
        return responses["proba"].astype(float)
    return as_votes(responses["prediction"], truth.classes)


def _outcome(plan: Plan, blend: Blend, rows: Rows, predictions: Sequence[Arrays], keep: str) -> Outcome:
    truth = Truth.of(plan.data, rows)
    shares = {
        member.candidate: share_of(truth, Responses(own), member.sigmoid)
        for member, own in zip(blend.members, predictions, strict=True)
    }
    responses = blended(truth, shares, blend.weights, blend.decision)
    held = {each.name: math.nan if each.scorer else each.or_nan(truth, responses) for each in plan.metrics}
    return Outcome(held=held, n_held=len(rows), outputs={keep: responses.known}, decision=blend.decision)


def _as_responses(truth: Truth, mean: Floats) -> Responses:
    if truth.classes is None:
        return Responses({"prediction": mean})
    score = log_odds(mean)
    if truth.positive_column is not None:
        score = score[:, 1] if truth.positive_column else -score[:, 1]
    return Responses({"prediction": truth.classes[mean.argmax(axis=1)], "proba": mean, "score": score})


def _sigmoid(truth: Truth, responses: Responses) -> Decision | None:
    """Return what turns a classifier's scores into probabilities, if scores are all that it gives."""
    if truth.classes is None or responses.has("proba") or not responses.has("score"):
        return None
    columns = Decision("score").columns(responses["score"], truth.positive_column).T
    labels = truth.classes if truth.positive is None else [truth.positive]
    lines = [
        platt_line(column, (truth.y == label).astype(float), truth.row_weights)
        for column, label in zip(columns, labels, strict=True)
    ]
    return Decision("score", lines=lines)
