"""Reduce a record's held-out rows to the sums that its intervals and tests need."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from mlsel_plugin.record.held_out import held_out_models
from mlsel_plugin.record.searches import Searches
from mlsel_plugin.record.storage import RawRecord
from mlsel_plugin.record.summary import (
    BASELINE,
    PROCEDURE,
    UNBLENDED,
    IntervalStatistics,
    MetricSums,
    model_key,
)
from mlsel_plugin.stats.bootstrap import bootstrap_scores, quick_bootstrap_scores
from mlsel_plugin.stats.folds import FoldMethod
from mlsel_plugin.stats.metrics.built_in import BUILT_IN, Metric
from mlsel_plugin.stats.metrics.held_out import HeldOut
from mlsel_plugin.stats.rows import PooledMethod, RowMethod

FEWEST_GROUPS = 20
LARGEST_SCORE = 1e140  # beyond it, the squares of the rows' losses overflow
Method = RowMethod | FoldMethod


def method_for(
    metric: Metric, held: HeldOut, setting: str | None, has_time: bool, seed: int, of_fitted: bool = False
) -> Method:
    """Choose the method that the setting `interval` means for this metric on these rows.

    `of_fitted` says that the question is about fitted models, and not about the learners that made them.
    """
    if setting != "auto":
        return FoldMethod(metric, seed, has_floor=False)
    can_use_rows = metric.has_row_values and bool(held.splits)
    if len(held.splits) > 1 and (has_time or _has_few_groups(held)):
        can_use_rows = False
    return RowMethod(metric, of_fitted) if can_use_rows else FoldMethod(metric, seed, has_floor=True)


def _has_few_groups(held: HeldOut) -> bool:
    """A group of weight 0 says nothing, so it does not count."""
    if held.groups is None or held.has_copies:
        return False
    return len(np.unique(held.units[held.shares > 0])) < FEWEST_GROUPS


def method_of(record: RawRecord, metric: Metric, held: HeldOut) -> Method:
    """Return the method that the record names for a metric, or else choose one."""
    setup = record.setup
    sums = record.summary.sums
    setting = setup.settings["interval"]
    seed = setup.settings["seed"]
    if sums is None:
        return method_for(metric, held, setting, "time" in setup.data.roles, seed)
    if sums.metrics[metric.name].method == RowMethod.name:
        return RowMethod(metric)
    return FoldMethod(metric, seed, has_floor=setting == "auto")


def counted_splits(record: RawRecord, metric: Metric, held: HeldOut) -> list[int] | None:
    """Return the splits in which a metric has a value, if there are several and it has none in the others."""
    sums = record.summary.sums
    if sums and sums.metrics[metric.name].splits is None:
        return None
    if metric.by_row and metric.domain:  # the model is at fault there, so the other splits would flatter it
        return None
    splits = np.flatnonzero(np.isfinite(held.scores[metric.name])).tolist()
    return splits if 1 < len(splits) < len(held.scores[metric.name]) else None


def needs_pooling(metric: Metric, models: Mapping[str, HeldOut]) -> bool:
    """Return whether the metric is 0/0 in some of a model's splits, so that their mean would mislead.

    To count such a split as 0 punishes a perfect model, and to leave it out hides a rival's false alarms.
    """
    for held in (own for name, own in models.items() if name != BASELINE):
        scored = zip(held.splits, held.scores[metric.name], strict=False)
        is_empty = [metric.counts_no_row(s.truth, s.responses) for s, score in scored if math.isfinite(score)]
        if any(is_empty) and not all(is_empty):
            return True
    return False


def measure_metric(
    metric: Metric, method: Method, models: Mapping[str, HeldOut], pairs: Iterable[tuple[str, str]]
) -> MetricSums:
    """Return the sums of each model and pair. A model that lacks a usable score on some split gets none."""
    scored = {
        name: held
        for name, held in models.items()
        if (np.abs(held.scores[metric.name]) < LARGEST_SCORE).all()
    }
    sums = MetricSums(
        method=method.name,
        pooled=_pooled(metric, models),
        models={name: method.of_model(held) for name, held in scored.items()},
    )
    for a, b in pairs:
        if a in scored and b in scored:
            sums.pairs.setdefault(a, {})[b] = method.of_pair(scored[a], scored[b])
    return sums


def measure(
    record: RawRecord, metrics: Sequence[Metric], models: dict[str, HeldOut] | None = None
) -> IntervalStatistics:
    """Return the sums of a study. If the record has some already, use the methods that they name."""
    models = models or held_out_models(record, Searches(record))
    held = models[PROCEDURE]
    by_metric = {metric.name: _measure_metric(record, metric, models) for metric in metrics}
    if not held.splits:
        return IntervalStatistics(metrics=by_metric)
    loss = metrics[0]
    squared_errors = {}
    if loss.scale == "r2" and held.truth.y.ndim == 1:
        loss = BUILT_IN["mse"]
        for name in (PROCEDURE, BASELINE):
            if name in models and models[name].splits:
                squared_errors[name] = float(models[name].shares @ models[name].row_values(loss))
    return IntervalStatistics(
        metrics=by_metric,
        effective_rows=_effective_rows(held),
        dominating_rows=_dominating_rows(loss, held),
        squared_errors=squared_errors,
    )


def measured(record: RawRecord, metrics: Sequence[Metric], models: dict[str, HeldOut]) -> RawRecord:
    """Return the record with its sums, and with what it needs to be compared without its rows."""
    summary = record.summary
    settings = record.setup.settings
    draws = {}
    if len(summary.assessment.winners) == 1:
        held = models[PROCEDURE]
        for metric in metrics:
            if not metric.has_row_values or settings["interval"] != "auto":
                draws[metric.name] = bootstrap_scores(metric, held, settings["seed"]).tolist()
            elif not settings["log_rows"]:
                draws[metric.name] = quick_bootstrap_scores(metric, held, settings["seed"]).tolist()
    assessment = summary.assessment.model_copy(update={"draws": draws})
    update = {"sums": measure(record, metrics, models), "assessment": assessment}
    return replace(record, summary=summary.model_copy(update=update))


def _measure_metric(record: RawRecord, metric: Metric, models: dict[str, HeldOut]) -> MetricSums:
    pairs = [*combinations(map(model_key, record.summary.assessment.assessed), 2), (PROCEDURE, BASELINE)]
    pairs.append((PROCEDURE, UNBLENDED))
    stored = record.summary.sums
    is_pooled = stored.metrics[metric.name].is_pooled if stored else needs_pooling(metric, models)
    if is_pooled:
        whole = {name: held.as_one_split(metric) for name, held in models.items() if held.splits}
        return measure_metric(metric, PooledMethod(metric), whole, pairs).model_copy(
            update={"is_pooled": True}
        )
    splits = counted_splits(record, metric, models[PROCEDURE])
    counted = models if splits is None else {name: held.only(splits) for name, held in models.items()}
    sums = measure_metric(metric, method_of(record, metric, counted[PROCEDURE]), counted, pairs)
    if splits is None:
        return sums
    return sums.model_copy(update={"splits": splits, "pooled": _pooled(metric, models)})


def _pooled(metric: Metric, models: Mapping[str, HeldOut]) -> dict[str, float | None]:
    values = {name: held.pooled(metric) if held.splits else math.nan for name, held in models.items()}
    return {name: value if math.isfinite(value) else None for name, value in values.items()}


def _effective_rows(held: HeldOut) -> int | None:
    if held.truth.weights is None:
        return None
    weights = held.truth.weights[np.unique(held.rows, return_index=True)[1]]
    weights = weights / weights.max()  # or their squares may leave the range of floats
    return round(float(weights.sum() ** 2 / (weights @ weights)))


def _dominating_rows(metric: Metric, held: HeldOut) -> int | None:
    if metric.scale != "loss" or metric.by_row is None:
        return None
    totals = np.sort(np.bincount(held.rows, held.row_values(metric) * held.truth.row_weights))[::-1]
    return int(np.searchsorted(totals.cumsum(), totals.sum() / 2)) + 1 if totals.sum() > 0 else None
