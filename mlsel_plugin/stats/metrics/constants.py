"""The constant prediction that scores best under a metric: what a model has to beat."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mlsel_plugin.stats.metrics.built_in import Metric
from mlsel_plugin.stats.metrics.constraints import Constraint
from mlsel_plugin.stats.metrics.held_out import HeldOut
from mlsel_plugin.stats.metrics.losses import quantile_of
from mlsel_plugin.stats.metrics.responses import Array, Responses, Truth

MOST_CLASSES_TRIED = 100
MOST_ROWS = 20_000
POINTS = 21
ROUNDS = 3


def best_constant(metric: Metric, truth: Truth, constraint: Constraint | None = None) -> Responses:
    """Return the responses, the same for each row, that score best on these rows."""
    size = len(truth.y)
    if truth.classes is None:
        return Responses({"prediction": np.full(size, best_number(metric, truth))})
    totals = np.bincount(truth.column_of(truth.y), truth.weights, len(truth.classes))
    return Responses({
        "prediction": np.full(size, best_label(metric, truth, constraint)),
        "proba": np.tile(totals / totals.sum(), (size, 1)),
    })  # fmt: skip


def held_constant(metric: Metric, held: HeldOut, constraint: Constraint | None) -> HeldOut:
    """Return the constant that is best on these held-out rows, as a model on the same splits."""
    responses = best_constant(metric, held.truth, constraint)
    if metric.needs == ("score",):
        responses.known["score"] = np.zeros(len(held.rows))
    splits = [replace(split, responses=responses.at(np.arange(len(split.rows)))) for split in held.splits]
    scores = [metric.or_nan(split.truth, split.responses) for split in splits]
    return replace(held, splits=splits, scores={metric.name: scores}, inner=[], draws={})


def best_label(metric: Metric | None, truth: Truth, constraint: Constraint | None = None) -> object:
    """Return the class that scores best as the answer for all rows. Ties go to the commonest."""
    assert truth.classes is not None
    if constraint:  # or calling every row positive would have a recall that no model can beat
        return constraint.constant_label(truth)
    totals = np.bincount(truth.column_of(truth.y), truth.weights, len(truth.classes))
    labels = truth.classes[np.argsort(-totals, kind="stable")][:MOST_CLASSES_TRIED]
    if metric is None or metric.needs != ("prediction",):
        return labels[0]
    scores = [metric.or_nan(truth, Responses({"prediction": np.full(len(truth.y), each)})) for each in labels]
    return labels[_first_best(metric, scores)]


def best_number(metric: Metric, truth: Truth, score: Callable[[float], float] | None = None) -> float:
    """Return the number that scores best as the answer for all rows. Ties go to the mean.

    `score` gives the score of a number, for a metric that needs more than the predictions.
    """
    if callable(metric.best_constant):
        return metric.best_constant(truth)
    if metric.best_constant == "mean":
        return truth.mean(truth.y)
    if metric.best_constant == "median":
        return quantile_of(0.5, truth)
    sample = truth.at(np.random.default_rng(0).permutation(len(truth.y))[:MOST_ROWS])

    def score_on_sample(number: float) -> float:
        return metric.or_nan(sample, Responses({"prediction": np.full(len(sample.y), number)}))

    def best_of(numbers: Array) -> int:
        return _first_best(metric, list(map(score or score_on_sample, numbers)))

    # First among the target's quantiles, and then ever more finely around the best.
    numbers = np.unique(np.quantile(sample.y, np.linspace(0, 1, POINTS)))
    finalists = [truth.mean(truth.y)]
    for _ in range(ROUNDS):
        best = best_of(numbers)
        finalists.append(numbers[best])
        numbers = np.linspace(numbers[max(best - 1, 0)], numbers[min(best + 1, len(numbers) - 1)], POINTS)
    return float(finalists[best_of(np.array(finalists))])


def _first_best(metric: Metric, scores: list[float]) -> int:
    losses = np.nan_to_num([metric.loss(score) for score in scores], nan=np.inf)
    return int(np.isclose(losses, losses.min(), rtol=1e-9, atol=0).argmax())
