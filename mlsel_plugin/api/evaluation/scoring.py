"""Score models on the same new rows, with the intervals and paired tests that a study uses on one split."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from mlsel_plugin.api.evaluation.model import Model, positions
from mlsel_plugin.api.evaluation.rows import LabelledRows
from mlsel_plugin.conclusions.estimates import Assessor
from mlsel_plugin.conclusions.measuring import measure_metric, method_for
from mlsel_plugin.data.dataset import Rows, take
from mlsel_plugin.errors import MlselError, at
from mlsel_plugin.record.conclusions import Estimate
from mlsel_plugin.record.summary import MetricNote
from mlsel_plugin.stats.bootstrap import FEW_RESAMPLES, bootstrap_samples
from mlsel_plugin.stats.comparisons import Comparison
from mlsel_plugin.stats.metrics.built_in import Metric
from mlsel_plugin.stats.metrics.held_out import HeldOut, HeldSplit
from mlsel_plugin.stats.metrics.responses import METHODS, Array, Floats, Responses, Truth, gives
from mlsel_plugin.stats.metrics.scorers import identity_of

SEED = 0


def assess(models: Sequence[Model], rows: LabelledRows, metrics: Sequence[Metric]) -> dict[str, Assessor]:
    """Return, for each metric, the object that gives the models' estimates and paired tests."""
    held = {}
    for model in models:
        with at(model.name):
            held[model.name] = _held_out(model, rows, metrics)
    return {metric.name: _assessor(metric, held, rows) for metric in metrics}


def compare(assessor: Assessor, lead: Model) -> list[Comparison]:
    """Test each pair of models. The margin of a practical tie is that of the leading model's study."""
    setup = lead.summary.setup if lead.summary else None
    margin = setup.settings["margin"] if setup and setup.metrics[0].name == assessor.metric.name else None
    scored = [name for name in assessor.scores if math.isfinite(assessor.value(name))]
    if not scored:
        return []
    anchor = lead.name if lead.name in scored else scored[0]
    return assessor.compare({name: name for name in scored}, assessor.margin(anchor, margin))


def _assessor(metric: Metric, held: dict[str, HeldOut], rows: LabelledRows) -> Assessor:
    scores = {name: own.scores[metric.name] for name, own in held.items()}
    scored = {name: own for name, own in held.items() if math.isfinite(scores[name][0])}
    method = method_for(
        metric, next(iter(held.values())), "auto", rows.is_in_time_order, SEED, of_fitted=True
    )
    sums = measure_metric(metric, method, scored, combinations(scored, 2))
    note = MetricNote.of(metric, rows.truth.classes)
    return Assessor(note, scores, sums, held_share=0, units=rows.units, approximate=rows.is_in_time_order)


def _held_out(model: Model, rows: LabelledRows, metrics: Sequence[Metric]) -> HeldOut:
    split = HeldSplit(np.arange(len(rows)), rows.truth, _responses(model, rows, metrics))
    scores, draws = {}, {}
    for metric in metrics:
        if metric.scorer:
            score, draws[metric.name] = _by_scorer(metric, model, rows)
        else:
            score = metric.or_nan(split.truth, split.responses)
        scores[metric.name] = [score]
    return HeldOut([split], rows.groups, scores, draws=draws)


def _responses(model: Model, rows: LabelledRows, metrics: Sequence[Metric]) -> Responses:
    """Ask the model for what the metrics need, and put it in terms of the classes that all models share."""
    truth, prediction = rows.truth, _ask(model, rows, "prediction")
    if prediction.size != truth.y.size:
        raise MlselError("It predicts another number of targets than y has columns. Give y as in its study.")
    prediction = prediction.reshape(truth.y.shape)
    if rows.classes is None or model.classes is None:
        return Responses({"prediction": prediction})
    known = {"prediction": rows.classes.spell(prediction)}
    own, size = rows.classes.spell(model.classes), len(rows.classes.sorted)
    needed = {kind for metric in metrics for kind in metric.needs}
    available = {kind for kind in needed if gives(model.predictor.estimator, kind, model.classes)}
    if "proba" in available:
        proba = _ask(model, rows, "proba")
        known["proba"] = np.zeros((len(rows), size), proba.dtype)
        known["proba"][:, truth.column_of(own)] = proba
    if "score" in available and len(own) == 2 and truth.positive in own.tolist():
        known["score"] = _ask(model, rows, "score").reshape(len(rows)) * (
            1 if own[1] == truth.positive else -1
        )
    elif "score" in available and len(own) == size > 2 and truth.positive is None:
        known["score"] = _ask(model, rows, "score")[:, np.argsort(own)]
    return Responses(known)


def _ask(model: Model, rows: LabelledRows, kind: str) -> Array:
    values = model.predictor.respond(rows.features[model], METHODS[kind])
    if values.dtype.kind == "f" and not (is_finite := np.isfinite(values)).all():
        row = rows.numbers[is_finite.reshape(len(values), -1).all(axis=1).argmin()]
        raise MlselError(f"It predicts NaN or an infinite value for data row {row}. Mend that row.")
    return values


def _by_scorer(metric: Metric, model: Model, rows: LabelledRows) -> tuple[float, Floats]:
    """Return the score and the bootstrap scores of a scorer that needs the model itself."""
    X, truth = model.predictor.inputs.conform(rows.features[model]), rows.truth
    if model.classes is not None:  # the scorer compares with the labels as this model spells them
        own = rows.own_classes(model)
        if (own < 0).any() and (model.classes.dtype.kind == "U") != (truth.y.dtype.kind == "U"):
            return math.nan, np.empty(0)
        y = model.classes[own]
        truth = replace(truth, y=np.where(own < 0, truth.y, y) if (own < 0).any() else y)

    def score(sample: Rows) -> float:
        try:
            return metric.of_model(model.predictor.estimator, take(X, sample), truth.at(sample))
        except Exception:  # such as a sample that lacks a class
            return math.nan

    everything = np.arange(len(rows))
    samples = bootstrap_samples(everything if rows.groups is None else rows.groups, SEED, FEW_RESAMPLES)
    return score(everything), np.array([score(sample) for sample in samples])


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
