"""The release gate: beat the baseline, and have each whole interval on the good side of its bound."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pydantic import model_validator
from pydantic.json_schema import SkipJsonSchema

from mlsel_plugin.data.text import listed, metric_name, number
from mlsel_plugin.errors import MlselError, at, suggest
from mlsel_plugin.features.constraint import ConstraintFeature, unmet_constraint
from mlsel_plugin.features.feature import Feature, HeldRows, Options, Section, Values
from mlsel_plugin.record.conclusions import Conclusions, Estimate, Part
from mlsel_plugin.record.storage import RawRecord
from mlsel_plugin.record.summary import PROCEDURE, Summary
from mlsel_plugin.search.plan.plan import Plan
from mlsel_plugin.stats.comparisons import paired_test
from mlsel_plugin.stats.folds import FoldMethod
from mlsel_plugin.stats.metrics.built_in import NAMES, Metric
from mlsel_plugin.stats.metrics.constants import held_constant
from mlsel_plugin.stats.metrics.constraints import Constraint
from mlsel_plugin.stats.metrics.scorers import make_metric
from mlsel_plugin.stats.rows import PooledMethod, RowMethod

# Bounds by metric. A list holds those of several places, such as a file and a flag.
Required = dict[str, float | SkipJsonSchema[list[float]]]


def bounds_of(require: object) -> Required | None:
    """Return the bounds that the setting `require` gives: none for True, and None if nothing is required."""
    if require is None or require is False:
        return None
    if require is True:
        return {}
    if not isinstance(require, Mapping):
        raise MlselError("require: Give true, or a bound for each metric, such as {roc_auc: 0.8}.")
    bounds: dict[str, list[float]] = {}
    for name, bound in each_bound(require):
        if isinstance(bound, bool) or not isinstance(bound, Real) or not math.isfinite(bound):
            raise MlselError(f'require.{name}: "{bound}" is no bound. Give a number.')
        bounds.setdefault(name, []).append(float(bound))
    return {name: own[0] if len(own) == 1 else own for name, own in bounds.items()}


def each_bound(require: object) -> Iterator[tuple[str, Any]]:
    """Yield each bound of the setting `require`, after the name of its metric."""
    if isinstance(require, Mapping):
        for name, own in require.items():
            for bound in own if isinstance(own, list) and own else [own]:
                yield str(name), bound


def with_bounds(require: object, more: Sequence[tuple[str, float]]) -> Required:
    """Return the bounds of the setting `require`, and these too. None takes the place of another."""
    bounds: dict[str, list[float]] = {}
    for name, bound in dict.fromkeys([*each_bound(bounds_of(require)), *more]):
        bounds.setdefault(name, []).append(bound)
    return bounds_of(bounds) or {}


def check_bound(metric: Metric, bound: float) -> None:
    """Refuse a bound that the metric can never reach or never miss, such as an accuracy of 80."""
    least, most = metric.bounds
    if least is not None and bound < least:
        raise MlselError(f"require: {metric.name} is never below {least:g}, so {bound:g} is no bound for it.")
    if most is not None and bound > most:
        raise MlselError(f"require: {metric.name} is never above {most:g}, so {bound:g} is no bound for it.")


class Bound(Part):
    """The value that a metric's whole 95% interval must reach."""

    metric: str
    value: float
    greater_is_better: bool

    def __str__(self) -> str:
        return (
            f"{metric_name(self.metric)} {'at least' if self.greater_is_better else 'at most'} {self.value:g}"
        )

    def is_met(self, estimate: Estimate) -> bool:
        """Return whether the estimate has an interval, and all of it is on the good side."""
        if estimate.low is None or estimate.high is None:
            return False
        return estimate.low >= self.value if self.greater_is_better else estimate.high <= self.value


def unmet(
    bounds: Sequence[Bound],
    metric: str,
    estimates: Mapping[str, Estimate],
    baseline: Estimate | None,
    beats_baseline: bool,
    rival: str = "the baseline",
) -> list[str]:
    """Return a sentence for each requirement that a model fails. `baseline` is by the main `metric`."""
    sentences = []
    if estimates[metric].optimistic:
        sentences.append("The estimate is optimistic. It must come from rows that had no part in the model.")
    for bound in bounds:
        own = estimates[bound.metric]
        if not bound.is_met(own):
            span = "no interval" if own.low is None else f"{number(own.low)} to {number(own.high)}"
            sentences.append(
                f"It needs {bound} over the whole 95% interval, and has {number(own.value)} ({span})."
            )
    if not beats_baseline:
        rivals_score = baseline.value if baseline else None
        sentences.append(not_beaten(rival, metric, estimates[metric].value, rivals_score))
    return sentences


def not_beaten(rival: str, metric: str, score: float | None, rivals_score: float | None) -> str:
    """Say that a model is not shown to beat a rival, with both scores."""
    scores = f"{number(score)} against {number(rivals_score)}"
    return f"It is not shown to beat {rival}: {metric_name(metric)} {scores}."


def outcome(bounds: Sequence[Bound], failures: Sequence[str], rival: str = "the baseline") -> tuple[str, str]:
    """Return "Passed" or "Failed", and why."""
    if failures:
        return "Failed", " ".join(failures)
    if not bounds:
        return "Passed", f"It beats {rival}."
    return (
        "Passed",
        f"It beats {rival}, and has {listed(list(map(str, bounds)))} over the whole 95% interval.",
    )


class GateOptions(Options):
    require: bool | Required | None = None
    """Register the model only if it beats the baseline (true), or also if its whole interval meets a bound
    such as {"roc_auc": 0.8}."""

    @model_validator(mode="before")
    @classmethod
    def _report_what_is_required(cls, values: Any) -> Any:
        required = values.get("require") if isinstance(values, dict) else None
        if not isinstance(required, Mapping):
            return values
        bounds = bounds_of(required) or {}
        named = [name for name in bounds if _built_in_name(name)]
        given = values.get("metrics") or []
        if isinstance(given, Mapping):
            metrics: Any = dict(given) | {name: name for name in named if name not in given}
        else:
            others = list(given) if isinstance(given, list | tuple) else [given]
            metrics = others + [name for name in named if name not in others]
        return values | {"require": bounds or True, "metrics": metrics}


class Requirements(Part):
    """A study's bounds. Whether they are met follows from its estimates."""

    bounds: list[Bound]
    unbeaten_constant: float | None = None
    """The best constant's score, if the study has a baseline of its own and is not shown to beat that too."""


class GateFeature(Feature[Requirements]):
    name = "require"
    result_type = Requirements
    options = GateOptions
    needs_rows = True

    def check(self, plan: Plan, settings: Values) -> None:
        metrics = {metric.name: metric for metric in plan.metrics}
        for name, value in each_bound(settings["require"]):
            check_bound(metrics[_reported(name, metrics)], value)

    def summarize(self, record: RawRecord, rows: HeldRows) -> Requirements:
        notes, bounds = {note.name: note for note in record.setup.metrics}, []
        for name, value in each_bound(record.setup.settings["require"]):
            note = notes[_reported(name, notes)]
            bounds.append(Bound(metric=note.name, value=value, greater_is_better=note.greater_is_better))
        return Requirements(bounds=bounds, unbeaten_constant=_unbeaten_constant(record, rows))

    def describe(self, result: Requirements, summary: Summary) -> Section:
        return Section("Requirements", answer=[outcome(result.bounds, unmet_by_study(summary.conclusions))])

    def frame(self, result: Requirements) -> pd.DataFrame:
        return pd.DataFrame(map(dict, result.bounds))


def _unbeaten_constant(record: RawRecord, rows: HeldRows) -> float | None:
    """Put the constant that is best on the held-out rows to the study's own paired test."""
    metric, held, sums = rows.metrics[0], rows.procedure, record.summary.sums
    if record.setup.baseline is None or metric.scorer or not held.splits or sums is None:
        return None
    settings, own = record.setup.settings, sums.metrics[metric.name]
    if PROCEDURE not in own.models:
        return None  # without a score, it beats no baseline either
    held = held if own.splits is None else held.only(own.splits)
    held = held.as_one_split(metric) if own.is_pooled else held
    constant = held_constant(metric, held, Constraint.of(settings["threshold"]))
    method: RowMethod | FoldMethod = PooledMethod(metric) if own.is_pooled else RowMethod(metric)
    if own.method != RowMethod.name:
        method = FoldMethod(metric, settings["seed"], has_floor=settings["interval"] == "auto")
    scores, assessment = constant.scores[metric.name], record.summary.assessment
    differences = np.subtract(held.scores[metric.name], scores).tolist()
    distributions = method.of_pair(held, constant).difference(
        differences, assessment.held_share, assessment.runs or assessment.units
    )
    if distributions:
        test = paired_test(
            PROCEDURE,
            "constant",
            distributions,
            margin=0,
            metric=metric.name,
            greater_is_better=metric.greater_is_better,
            method=own.method,
        )
        if test.winner == PROCEDURE:
            return None
    return float(np.mean(scores))


def unmet_by_study(found: Conclusions) -> list[str]:
    """Return a sentence for each requirement that a study fails."""
    required = GateFeature().result(found)
    if required is None:
        return []
    if found.baseline is None:
        return unmet(required.bounds, found.metric, found.estimates, None, beats_baseline=False)
    test = found.baseline.comparison
    beats_baseline = test is not None and test.winner == PROCEDURE
    sentences = unmet(required.bounds, found.metric, found.estimates, found.baseline.estimate, beats_baseline)
    if required.unbeaten_constant is not None:
        scores = found.estimate.value, required.unbeaten_constant
        sentences.append(not_beaten("the best constant", found.metric, *scores))
    return [*sentences, *unmet_constraint(ConstraintFeature().result(found))]


def has_passed(found: Conclusions) -> bool | None:
    """Return whether a study meets its requirements, or None if it has none."""
    return None if GateFeature().result(found) is None else not unmet_by_study(found)


def _built_in_name(name: str) -> str | None:
    with suppress(MlselError):
        return make_metric(name).name
    return None


def _reported(name: str, reported: Collection[str]) -> str:
    """Return the name under which the study reports a metric, which may be given by its scorer's name."""
    own = name if name in reported else _built_in_name(name)
    if own is None and "@" in name:
        with at("require"):
            make_metric(name)  # it says what is wrong with the argument
    if own is None or own not in reported:
        raise MlselError(f'require: There is no metric "{name}". {suggest(name, [*reported, *NAMES])}')
    return own
