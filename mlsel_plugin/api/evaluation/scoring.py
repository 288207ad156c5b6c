"""Score models on the same new rows, with the intervals and paired tests that a study uses on one split."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.dummy import DummyClassifier, DummyRegressor

from mlsel_plugin.api.evaluation.answer import Score
from mlsel_plugin.api.evaluation.model import Model
from mlsel_plugin.api.evaluation.rows import GivenRows, LabelledRows
from mlsel_plugin.conclusions.estimates import Assessor
from mlsel_plugin.conclusions.measuring import measure_metric, method_for
from mlsel_plugin.data.dataset import Features, Rows, take
from mlsel_plugin.data.subgroups import Partition
from mlsel_plugin.errors import MlselError, at
from mlsel_plugin.features.calibration import Calibration, measure_calibration
from mlsel_plugin.features.ranges import Members, Ranges, measure_ranges
from mlsel_plugin.features.subgroups import Subgroups, judged, measure_subgroup
from mlsel_plugin.record.conclusions import Estimate
from mlsel_plugin.record.summary import MetricNote
from mlsel_plugin.stats.bootstrap import FEW_RESAMPLES, bootstrap_samples
from mlsel_plugin.stats.comparisons import Comparison
from mlsel_plugin.stats.metrics.built_in import Metric
from mlsel_plugin.stats.metrics.constants import MOST_CLASSES_TRIED, best_number, held_constant
from mlsel_plugin.stats.metrics.constraints import Constraint
from mlsel_plugin.stats.metrics.held_out import HeldOut, HeldSplit
from mlsel_plugin.stats.metrics.responses import Array, Responses, Truth
from mlsel_plugin.stats.metrics.scorers import identity_of
from mlsel_plugin.stats.subgroups import SubgroupMethod

SEED = 0
CONSTANT = "the best constant"
FAR_BETTER = 1 / 3  # of the study's error
ROOM_OF_OTHERS = 2  # beside the first metric, or each further one would add its own false alarms


class Scores:
    """The scores of some models and of the best constant, by one metric."""

    def __init__(self, metric: Metric, held: dict[str, HeldOut], rows: LabelledRows) -> None:
        self.metric, self.held, self.rows = metric, held, rows
        scores = {name: own.scores[metric.name] for name, own in held.items()}
        self.scored = {name: own for name, own in held.items() if math.isfinite(scores[name][0])}
        method = method_for(metric, held[CONSTANT], "auto", rows.is_in_time_order, SEED, of_fitted=True)
        sums = measure_metric(metric, method, self.scored, combinations(self.scored, 2))
        note = MetricNote.of(metric, rows.truth.classes)
        units = len(held[CONSTANT].held_units)
        self.assessor = Assessor(note, scores, sums, 0, units, approximate=rows.is_in_time_order)

    def of_model(self, model: Model) -> Score:
        """Return the model's score beside its study's estimate."""
        estimate = self.assessor.estimate(model.name)
        expected = _expected(model, self.metric, self.rows.truth)
        return Score(
            **dict(estimate),
            expected=expected,
            agrees=agrees(self.metric, estimate, expected),
            greater_is_better=self.metric.greater_is_better,
        )

    def compare(self, names: Sequence[str], lead: Model) -> list[Comparison]:
        """Test each pair of these. The margin of a practical tie is that of the leading model's study."""
        names = [name for name in self.scored if name in names]
        if not names:
            return []
        has_margin = lead.study and lead.study.metrics[0].name == self.metric.name
        margin = lead.study.margin if lead.study and has_margin else None
        anchor = lead.name if lead.name in names else names[0]
        return self.assessor.compare({name: name for name in names}, self.assessor.margin(anchor, margin))

    def subgroups(
        self, model: Model, columns: Mapping[str, pd.Series], groups_column: str | None
    ) -> Subgroups:
        """Return the model's score in each subgroup of these columns, beside the constant's."""
        if self.metric.scorer or not columns or not {model.name, CONSTANT} <= set(self.scored):
            return {}
        methods = [SubgroupMethod(self.metric, self.held[name], 1, SEED) for name in (model.name, CONSTANT)]
        measured, time = {}, None if self.rows.runs is None else self.rows.time
        for column, values in columns.items():
            groups = None if column == groups_column else self.rows.groups
            found = (
                measure_subgroup(methods[0], methods[1], label, own, groups, time)
                for label, own in _members(column, values, self.rows)
            )
            measured[column] = list(filter(None, found))
        return judged(measured, self.metric)


def _members(column: str, values: pd.Series, rows: LabelledRows) -> Members:
    with at(f"subgroups.{column}"):
        partition = Partition.of(values.iloc[rows.numbers - 1])
    return [(label, np.flatnonzero(partition.codes == k)) for k, label in enumerate(partition.labels)]


def ranges_on(
    model: Model, responses: Responses, rows: LabelledRows, given: GivenRows, groups_column: str | None
) -> Ranges | None:
    """Return how a model's ranges do on the new rows, if it gives any."""
    if model.ranges is None or model.inputs is None:
        return None
    ends = model.ranges.around(model.inputs.conform(rows.features[model.name]), responses["prediction"])
    known = responses.known | {end: values.to_numpy() for end, values in ends.items()}
    held = HeldOut([HeldSplit(np.arange(len(rows)), rows.truth, Responses(known))], rows.groups)
    columns = {column: _members(column, values, rows) for column, values in given.subgroups.items()}
    return measure_ranges(model.ranges.level, held, columns, rows.time, groups_column)


def calibration_on(responses: Responses, rows: LabelledRows) -> Calibration | None:
    """Return how well a model's probabilities hold on the new rows, if it gives any."""
    if not responses.has("proba"):
        return None
    return measure_calibration(rows.held_out(responses))


def responses_of(
    models: Sequence[Model], rows: LabelledRows, metrics: Sequence[Metric]
) -> dict[str, Responses]:
    """Ask each model about the rows, once."""
    responses = {}
    for model in models:
        with at(model.name):
            responses[model.name] = _responses(model, rows, metrics)
    return responses


def assess(
    models: Sequence[Model], responses: Mapping[str, Responses], rows: LabelledRows, metrics: Sequence[Metric]
) -> list[Scores]:
    """Return the scores by each metric."""
    held: list[dict[str, HeldOut]] = [{} for _ in metrics]
    for model in models:
        with at(model.name):
            metrics[0].check_predictions(responses[model.name])
        for metric, own in zip(metrics, held, strict=True):
            if metric.scorer:
                own[model.name] = _by_scorer(metric, model.estimator, *_as_model_has_them(model, rows), rows)
            else:
                own[model.name] = by_responses(metric, responses[model.name], rows)
    constraint = next(filter(None, (model.constraint_for(rows.truth.positive) for model in models)), None)
    for metric, own in zip(metrics, held, strict=True):
        own[CONSTANT] = _of_constant(metric, rows.features[models[0].name], rows, constraint)
    return [Scores(metric, own, rows) for metric, own in zip(metrics, held, strict=True)]


def agrees(metric: Metric, new: Estimate, expected: Estimate | None) -> bool | None:
    """Return whether the 95% interval of the difference holds 0, or None if that interval says nothing."""
    if expected is None or expected.value is None or None in (new.value, new.low, expected.low):
        return None
    gap, room = _gap_and_room(new, expected)
    if gap > room:
        return False
    # A score could vanish altogether, and chance would still explain it.
    is_empty = (metric.greater_is_better or metric.scale == "other") and room >= abs(expected.value)
    return None if is_empty else True


def worse_than_study(scores: Mapping[str, Score], metrics: Sequence[Metric]) -> list[Metric]:
    """Return the metrics by which a model is worse than its study said, by more than chance explains."""
    return [metric for metric, change in _changes(scores, metrics) if change > 0]


def far_better_than_study(scores: Mapping[str, Score], metrics: Sequence[Metric]) -> list[Metric]:
    """Return the metrics by which a model beats its study so clearly that it has likely seen the rows."""
    return [metric for metric, change in _changes(scores, metrics) if change < -FAR_BETTER]


def _changes(scores: Mapping[str, Score], metrics: Sequence[Metric]) -> Iterator[tuple[Metric, float]]:
    """Yield each change since the study that chance does not explain, as a share of the study's error."""
    factor = 1
    for metric in metrics:
        score, expected = scores[metric.name], scores[metric.name].expected
        if expected is None or expected.value is None or expected.low is None or score.value is None:
            continue
        gap, room = _gap_and_room(score, expected)
        if gap > factor * room:
            error = abs(metric.error(expected.value) or expected.value) or gap
            yield metric, metric.loss(score.value - expected.value) / error
        factor = ROOM_OF_OTHERS


def _gap_and_room(a: Estimate, b: Estimate) -> tuple[float, float]:
    """Return the distance between two estimates from different rows, and how much of it chance explains.

    Their errors add in squares. Each interval gives the arm that points at the other estimate.
    """
    assert a.value is not None and b.value is not None
    if a.value > b.value:
        return _gap_and_room(b, a)
    upward = 0 if a.high is None else a.high - a.value
    downward = 0 if b.low is None else b.value - b.low
    return b.value - a.value, math.hypot(upward, downward)


def _expected(model: Model, metric: Metric, truth: Truth) -> Estimate | None:
    """Return the study's estimate of this metric, unless its weights or positive class make it another."""
    if model.study is None or ("sample_weight" in model.roles) != (truth.weights is not None):
        return None
    if metric.needs_positive and not model.has_positive(truth.positive):
        return None
    for note in model.study.metrics:
        identity = identity_of(note.source) if note.source else note.identity
        if identity == metric.identity and note.greater_is_better == metric.greater_is_better:
            return model.study.estimates[note.name]
    return None


def by_responses(metric: Metric, responses: Responses, rows: LabelledRows) -> HeldOut:
    """Return these responses with their score."""
    return replace(rows.held_out(responses), scores={metric.name: [metric.or_nan(rows.truth, responses)]})


def _responses(model: Model, rows: LabelledRows, metrics: Sequence[Metric]) -> Responses:
    """Ask the model for what the metrics need, and put it in terms of the classes that all models share."""
    truth, prediction = rows.truth, _ask(model, rows, "prediction")
    if prediction is None or prediction.size != truth.y.size:
        raise MlselError("It predicts another number of targets than y has columns. Give y as in training.")
    prediction = prediction.reshape(truth.y.shape)
    if rows.classes is None or model.classes is None:
        if model.task == "regression" and prediction.dtype.kind not in "fiub":
            raise MlselError("It predicts text, and the target holds numbers. Check the target.")
        return Responses({"prediction": prediction})
    known = {"prediction": rows.classes.spell(prediction)}
    own, size = rows.classes.spell(model.classes), len(rows.classes.sorted)
    proba = _ask(model, rows, "proba")
    if proba is not None:
        known["proba"] = np.zeros((len(rows), size), proba.dtype)
        known["proba"][:, truth.column_of(own)] = proba
    score = _ask(model, rows, "score") if any("score" in metric.needs for metric in metrics) else None
    if score is not None and len(own) == 2 and truth.positive in own.tolist():
        known["score"] = score.ravel() if own[1] == truth.positive else -score.ravel()
    elif score is not None and len(own) == size > 2 and truth.positive is None:
        known["score"] = score[:, np.argsort(own)]
    return Responses(known)


def _ask(model: Model, rows: LabelledRows, kind: str) -> Array | None:
    values = model.predictor.respond(rows.features[model.name], kind)
    if values is not None and values.dtype.kind == "f" and not np.isfinite(values).all():
        row = rows.numbers[np.isfinite(values).reshape(len(values), -1).all(axis=1).argmin()]
        raise MlselError(f"It predicts NaN or an infinite value for data row {row}. Mend that row.")
    return values


def _of_constant(metric: Metric, X: Features, rows: LabelledRows, constraint: Constraint | None) -> HeldOut:
    """Score the constant that is best for these very rows, which no model of constants can beat."""
    truth = rows.truth
    if not metric.scorer:
        return held_constant(metric, rows.held_out(Responses({})), constraint)

    def score(constant: BaseEstimator) -> float:
        return _score_or_nan(metric, constant.fit(np.zeros(len(rows)), truth.y), X, truth)

    if truth.classes is not None:
        labels = np.unique(truth.y)[:MOST_CLASSES_TRIED]
        constants = [DummyClassifier(), *(DummyClassifier(strategy="constant", constant=[c]) for c in labels)]
    elif truth.y.ndim == 1:
        best = best_number(metric, truth, lambda c: score(DummyRegressor(strategy="constant", constant=c)))
        constants = [DummyRegressor(strategy="constant", constant=best)]
    elif truth.y.dtype.kind == "f":
        constants = [DummyRegressor(), DummyRegressor(strategy="median")]
    else:
        constants = [DummyClassifier()]
    losses = np.nan_to_num([metric.loss(score(constant)) for constant in constants], nan=np.inf)
    return _by_scorer(metric, constants[int(losses.argmin())], X, truth, rows)


def _as_model_has_them(model: Model, rows: LabelledRows) -> tuple[Features, Truth | None]:
    """Return the rows, and the labels as this model spells them, or None if that cannot be done."""
    X, truth = rows.features[model.name], rows.truth
    if model.inputs:
        X = model.inputs.conform(X)
    if model.classes is None:
        return X, truth
    own = rows.own_classes(model)
    if (own >= 0).all():
        return X, replace(truth, y=model.classes[own])
    if (model.classes.dtype.kind == "U") != (truth.y.dtype.kind == "U"):
        return X, None
    return X, replace(truth, y=np.where(own < 0, truth.y, model.classes[own]))


def _by_scorer(
    metric: Metric, estimator: BaseEstimator, X: Features, truth: Truth | None, rows: LabelledRows
) -> HeldOut:
    """Return the score and the bootstrap scores of a scorer that needs the model itself."""

    def score(sample: Rows) -> float:
        return _score_or_nan(metric, estimator, take(X, sample), truth.at(sample)) if truth else math.nan

    held = rows.held_out(Responses({}))
    draws = np.array(list(map(score, bootstrap_samples(held.units, SEED, FEW_RESAMPLES))))
    return replace(held, scores={metric.name: [score(held.rows)]}, draws={metric.name: draws})


def _score_or_nan(metric: Metric, estimator: BaseEstimator, X: Features, truth: Truth) -> float:
    try:
        return metric.of_model(estimator, X, truth)
    except Exception:  # such as a sample that lacks a class
        return math.nan
