"""Reduce a record's held-out rows to the sums that its intervals and tests need."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations

import numpy as np

from mlsel_plugin.conclusions.decisions import measure_decisions
from mlsel_plugin.conclusions.subgroups import measure_declared
from mlsel_plugin.record.held_out import held_out_models
from mlsel_plugin.record.searches import Searches
from mlsel_plugin.record.storage import RawRecord
from mlsel_plugin.record.summary import BASELINE, PROCEDURE, MetricNote, MetricSums, Sums, model_key
from mlsel_plugin.stats.bootstrap import bootstrap_scores, quick_bootstrap_scores
from mlsel_plugin.stats.folds import FoldMethod
from mlsel_plugin.stats.metrics.built_in import BUILT_IN, Metric
from mlsel_plugin.stats.metrics.held_out import HeldOut
from mlsel_plugin.stats.metrics.scorers import make_metric
from mlsel_plugin.stats.rows import RowMethod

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
    return held.groups is not None and len(np.unique(held.units[held.shares > 0])) < FEWEST_GROUPS


def method_of(record: RawRecord, metric: Metric, held: HeldOut) -> Method:
    """Return the method that a study uses for a metric."""
    setup = record.setup
    return method_for(metric, held, record.method, "time" in setup.data.roles, setup.settings["seed"])


def measure_metric(
    metric: Metric, method: Method, models: Mapping[str, HeldOut], pairs: Iterable[tuple[str, str]]
) -> MetricSums:
    """Return the sums of each model and pair. A model that lacks a usable score on some split gets none."""
    scored = {
        name: held
        for name, held in models.items()
        if (np.abs(held.scores[metric.name]) < LARGEST_SCORE).all()
    }
    pooled = {name: held.pooled(metric) if held.splits else math.nan for name, held in models.items()}
    sums = MetricSums(
        method=method.name,
        pooled={name: value if math.isfinite(value) else None for name, value in pooled.items()},
        models={name: method.of_model(held) for name, held in scored.items()},
    )
    for a, b in pairs:
        if a in scored and b in scored:
            sums.pairs.setdefault(a, {})[b] = method.of_pair(scored[a], scored[b])
    return sums


def measure(record: RawRecord, metrics: Sequence[Metric]) -> Sums:
    """Return the sums of a study."""
    return _measure(record, metrics, held_out_models(record, Searches(record)))


def measured(record: RawRecord, metrics: Sequence[Metric]) -> RawRecord:
    """Return the record with its sums, and with what it needs to be compared without its rows."""
    models, summary, draws = held_out_models(record, Searches(record)), record.summary, {}
    if len(summary.assessment.winners) == 1:
        held, seed = models[PROCEDURE], record.setup.settings["seed"]
        for metric in metrics:
            if not metric.has_row_values or record.method != "auto":
                draws[metric.name] = bootstrap_scores(metric, held, seed).tolist()
            elif not record.setup.settings["log_rows"]:
                draws[metric.name] = quick_bootstrap_scores(metric, held, seed).tolist()
    assessment = summary.assessment.model_copy(update={"draws": draws})
    update = {"sums": _measure(record, metrics, models), "assessment": assessment}
    return RawRecord(summary.model_copy(update=update), record.table)


def logged_metric(record: RawRecord, note: MetricNote) -> Metric:
    """Make a metric again from its note. That of the user's own scorer can score nothing."""
    if note.source is None:
        return Metric(note.name, note.greater_is_better, "other", needs=())
    predictions = record.table("predictions")
    return make_metric(
        note.source, note.name, predictions is not None and "y" not in predictions.column_names
    )


def reported_name(record: RawRecord, metric: str) -> str:
    """Return the name under which a study reports a metric, which may have been given as a scorer's name."""
    notes = record.setup.metrics
    names = {note.source: note.name for note in notes} | {note.name: note.name for note in notes}
    return names.get(metric, metric)


def _measure(record: RawRecord, metrics: Sequence[Metric], models: dict[str, HeldOut]) -> Sums:
    pairs = [*combinations(map(model_key, record.summary.assessment.assessed), 2), (PROCEDURE, BASELINE)]
    held = models[PROCEDURE]
    by_metric = {m.name: measure_metric(m, method_of(record, m, held), models, pairs) for m in metrics}
    if not held.splits:
        return Sums(metrics=by_metric)
    is_r2 = metrics[0].scale == "r2" and held.truth.y.ndim == 1
    calibration, threshold_curve = measure_decisions(record.setup, metrics, held, bool(record.folding.outer))
    return Sums(
        metrics=by_metric,
        calibration=calibration,
        threshold_curve=threshold_curve,
        effective_rows=_effective_rows(held),
        dominating_rows=_dominating_rows(BUILT_IN["mse"] if is_r2 else metrics[0], held),
        squared_errors={
            name: float(own.shares @ own.row_values(BUILT_IN["mse"]))
            for name, own in models.items()
            if is_r2 and name in (PROCEDURE, BASELINE) and own.splits
        },
        subgroups=measure_declared(record, metrics[0], held, by_metric[metrics[0].name]),
    )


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
