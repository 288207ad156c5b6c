"""The threshold from which a row is called positive: fixed, or learned by each trial."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Annotated, Literal

import numpy as np
from pydantic import BeforeValidator

from mlsel_plugin.data.leaks import Finding
from mlsel_plugin.data.splitting.splits import FINAL
from mlsel_plugin.data.text import listed, metric_name, number
from mlsel_plugin.errors import MlselError, at
from mlsel_plugin.features.feature import Curve, Feature, HeldRows, Line, Options, Section, Untruth, Values
from mlsel_plugin.models.decisions import Decision
from mlsel_plugin.record.conclusions import Part
from mlsel_plugin.record.held_out import read_splits
from mlsel_plugin.record.searches import Searches, fold_of, read_decisions
from mlsel_plugin.record.storage import RawRecord, Record
from mlsel_plugin.record.summary import Summary
from mlsel_plugin.search.plan.plan import Plan, Postprocessor
from mlsel_plugin.stats.metrics.built_in import Metric
from mlsel_plugin.stats.metrics.constraints import TRADED, Constraint
from mlsel_plugin.stats.metrics.costs import COST, Costs, cost_matrix
from mlsel_plugin.stats.metrics.held_out import HeldSplit
from mlsel_plugin.stats.metrics.responses import Responses, Truth, ranking
from mlsel_plugin.stats.metrics.scorers import label_metric
from mlsel_plugin.stats.metrics.thresholds import (
    ABOVE_ONE,
    NEVER,
    best_threshold,
    has_counted_form,
    scores_at,
)

TUNE = "tune"
THRESHOLDS = np.arange(101) / 100


def _is_share(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) <= 1


def _checked_setting(value: object) -> object:
    if not isinstance(value, Mapping):
        if not (_is_share(value) or value == TUNE):
            raise ValueError(
                'Give "tune", a probability from 0 to 1, or a constraint such as {precision: 0.9}'
            )
    elif len(value) != 1 or not value.keys() <= TRADED.keys():
        raise ValueError("Give the least precision, recall or specificity, such as {precision: 0.9}")
    elif not all(_is_share(bound) and bound > 0 for bound in value.values()):
        raise ValueError("Give a share above 0 and up to 1, such as 0.9")
    return value


def _is_learned(setting: object) -> bool:
    return setting == TUNE or isinstance(setting, Mapping)


Setting = Literal["tune"] | float | dict[Literal["precision", "recall", "specificity"], float]


class ThresholdOptions(Options):
    threshold: Annotated[Setting, BeforeValidator(_checked_setting)] | None = None
    """The probability from which a row is called positive. "tune" learns it, and a constraint such as
    {"precision": 0.9} learns the best one that meets it."""


class ThresholdCurve(Part):
    """A metric's held-out value at each threshold. Choosing one from it would flatter that value."""

    metric: str
    thresholds: list[float]
    values: list[float]


@dataclass(frozen=True)
class Thresholder(Postprocessor):
    """Gives each row a class: by a threshold or, among more than two classes, by least expected cost."""

    threshold: Setting
    is_binary: bool
    metric: Metric | None = field(repr=False)
    costs: Costs | None = field(repr=False)

    @property
    def takes_scores(self) -> bool:
        return self.is_learned

    @property
    def is_learned(self) -> bool:
        return _is_learned(self.threshold) and self.is_binary

    @property
    def constraint(self) -> Constraint | None:
        return Constraint.of(self.threshold)

    def fit(self, truth: Truth, responses: Responses, earlier: Decision | None) -> Decision:
        decision = earlier or Decision("proba" if responses.has("proba") else "score")
        if isinstance(self.threshold, float | int):
            return replace(decision, threshold=float(self.threshold))
        if truth.positive_column is None:
            assert self.costs is not None and truth.classes is not None
            return replace(decision, costs=cost_matrix(self.costs, truth.classes))
        values = decision.compared(responses[decision.source], truth.positive_column)
        are_probabilities = decision.calibrates or decision.source == "proba"
        if self.constraint:
            metric = self.metric or self.constraint.traded
            threshold, shortfall = self.constraint.best_threshold(metric, truth, values, are_probabilities)
            return replace(decision, threshold=threshold, shortfall=shortfall)
        assert self.metric is not None
        best = best_threshold(self.metric, truth, values, are_probabilities)
        if best is None:
            return replace(decision, threshold=0.5 if are_probabilities else 0.0, is_tied=True)
        return replace(decision, threshold=best)


class ThresholdFeature(Feature[ThresholdCurve | None]):
    """Its curve is drawn wherever probabilities lead to decisions, with or without a threshold."""

    name = "threshold_curve"
    result_type = ThresholdCurve
    options = ThresholdOptions
    warning_codes = ("tied_thresholds",)
    needs_rows = True

    def is_on(self, settings: Values) -> bool:
        return any(settings.get(name) is not None for name in ("calibrate", "costs", "threshold"))

    def check(self, plan: Plan, settings: Values) -> None:
        if settings["threshold"] is not None:
            with at("threshold"):
                _check(plan, is_tuned=settings["threshold"] == TUNE)
                _check_constraint(plan, Constraint.of(settings["threshold"]))

    def step(self, plan: Plan, settings: Values) -> Thresholder | None:
        if settings["threshold"] is None:
            return None
        return Thresholder(settings["threshold"], plan.data.is_binary, label_metric(plan.metrics), plan.costs)

    def learns(self, settings: Values) -> bool:
        return _is_learned(settings["threshold"])

    def summarize(self, record: RawRecord, rows: HeldRows) -> ThresholdCurve | None:
        counted = list(filter(has_counted_form, rows.metrics))
        metric = label_metric(counted) if counted else None
        if metric is None or not rows.procedure.has_binary_probabilities:
            return None
        curves = []
        for split in rows.procedure.splits:
            proba = ranking(split.truth, split.responses, ("proba",)).astype(float)
            curves.append(scores_at(metric, split.truth, proba, THRESHOLDS))
        values = np.mean(curves, axis=0).tolist()
        return ThresholdCurve(metric=metric.name, thresholds=THRESHOLDS.tolist(), values=values)

    def describe(self, result: ThresholdCurve | None, summary: Summary) -> Section:
        section = Section("The decision", methods=list(_methods(summary)))
        if summary.conclusions.selected.threshold is not None:
            section.answer.append(("Threshold", _rule(summary) + _of_outer_folds(summary)))
        if _decides_by_cost(summary):
            section.answer.append(("Decision", "each row gets the class of least expected cost"))
        if result:
            section = replace(section, note=_own_score(result, summary))
            section.charts.append(_chart(result, summary))
        if summary.assessment.thresholds_tie:
            message = (
                "Every threshold scores the same on the validation rows, so none was learned, and "
                f"{_rule(summary)}. Tune it for a metric that it changes, such as a cost."
            )
            section.warnings.append(Finding("tied_thresholds", message))
        return section

    def verify(self, record: Record) -> Iterator[Untruth]:
        """Each predicted label must follow from the decision of its fold's chosen trial."""
        setting = record.setup.settings["threshold"]
        searches = Searches(record)
        if setting is None:
            return
        for (name, fold, trial), decision in read_decisions(record).items():  # a later study may reuse these
            trials = searches[name, fold_of(fold)].trials
            logged = [
                (each["threshold"], each.get("shortfall", 0)) for each in trials if each["trial"] == trial
            ]
            if logged != [(decision.threshold, decision.shortfall)]:
                yield Untruth("The table of decisions has another threshold.", name, fold, trial)
        for (candidate, fold, _), split in read_splits(record, "predictions").items():
            threshold = searches[str(candidate), fold_of(fold)].chosen.get("threshold")
            is_as_set = _is_learned(setting) or setting == threshold
            if split.truth.positive is None:
                if not _has_least_cost(split, record.setup.settings["costs"]):
                    yield Untruth("The predictions are not those of least expected cost.", candidate, fold)
            elif threshold is None or not is_as_set or not _follows(split, threshold):
                yield Untruth(
                    f"The predictions do not follow from the threshold {threshold}.", candidate, fold
                )


def _check(plan: Plan, is_tuned: bool) -> None:
    classes = plan.data.classes
    metric = label_metric(plan.metrics)
    if classes is None:
        raise MlselError("It is for classification with one target. Remove it.")
    is_tuned_for_cost = is_tuned and plan.costs and metric and metric.name == COST
    if not plan.data.is_binary and not is_tuned_for_cost:
        raise MlselError(
            f"It parts two classes, and this target has {len(classes)}. Remove it. Or set it "
            'to "tune" and choose by costs: each row then gets the class of least expected cost.'
        )
    if is_tuned and metric is None:
        raise MlselError(
            f'"{plan.metric.name}" does not depend on a threshold, so there is nothing to tune it for. '
            'Give costs, or choose by a metric of labels such as "f1".'
        )


def _check_constraint(plan: Plan, constraint: Constraint | None) -> None:
    """Refuse the ways of choosing that a model could win by ignoring the constraint."""
    if constraint is None:
        return
    if plan.metric.identity == constraint.metric:
        raise MlselError(
            f"Every model gets {constraint}, so that metric cannot also choose among them. Leave metric "
            f'out, or set it to "{constraint.traded.name}".'
        )
    if plan.selects_by_test:
        raise MlselError('With select="outer" a candidate could win without meeting it. Use select="inner".')
    if plan.pruner and "prediction" in plan.metric.needs:
        raise MlselError(
            f"A pruner would favour the trials that gain {plan.metric.name} by missing it. Remove the "
            "pruner, or leave metric out."
        )


def _decides_by_cost(summary: Summary) -> bool:
    return summary.setup.settings["threshold"] == TUNE and summary.setup.data.positive is None


def _rule(summary: Summary) -> str:
    """Say which rows the delivered model calls positive."""
    value = summary.conclusions.selected.threshold or 0
    positive = f'"{summary.setup.data.positive}"'
    of_scores = summary.assessment.thresholds_scores
    if abs(value) >= NEVER or (value in (0, ABOVE_ONE) and not of_scores):
        which = "no" if value > 0 else "every"
        return f"{which} row is called {positive}"
    response = "raw score" if of_scores else "probability"
    return f"a row is called {positive} from a {response} of {number(value)}"


def _of_outer_folds(summary: Summary) -> str:
    found = summary.conclusions
    folds = (found.blend or found.candidates[found.selected.candidate]).folds
    thresholds = {fold.threshold for fold in folds if fold.fold != FINAL}
    chosen = {each for each in thresholds if each is not None and abs(each) < NEVER}
    if len(chosen) < 2:
        return ""
    return f"; the outer folds chose {number(min(chosen))} to {number(max(chosen))}"


def _own_score(curve: ThresholdCurve, summary: Summary) -> str:
    estimate = summary.conclusions.estimates.get(curve.metric)
    if estimate is None:
        return ""
    metric = metric_name(curve.metric)
    return f"With the model's own decisions, the held-out {metric} is {number(estimate.value)}."


def _chart(curve: ThresholdCurve, summary: Summary) -> Curve:
    found = summary.conclusions
    metric = metric_name(curve.metric)
    lines = []
    threshold = found.selected.threshold
    if threshold is not None and not summary.assessment.thresholds_scores:
        lines.append(Line("the delivered threshold", x=min(max(threshold, 0), 1)))
    if found.baseline and found.baseline.estimate.value is not None and curve.metric == found.metric:
        lines.append(Line("the baseline", y=found.baseline.estimate.value))
    constraint = Constraint.of(summary.setup.settings["threshold"])
    if constraint and constraint.metric == curve.metric:
        lines.append(Line("the constraint", y=constraint.bound))
    note = "Do not pick a threshold here: the same rows would choose it and judge it."
    if threshold is None:
        note += " To learn one in each search, set threshold to tune."
    x_label = f'"{summary.setup.data.positive}" from this probability on'
    return Curve(
        "Each threshold", curve.thresholds, curve.values, x_label, metric, f"held-out {metric}", lines, note
    )


def _methods(summary: Summary) -> Iterator[str]:
    settings = summary.setup.settings
    positive = f'"{summary.setup.data.positive}"'
    if settings["costs"]:
        charged = [
            f'{cost:g} for a true "{true}" called "{predicted}"'
            for true, row in settings["costs"].items()
            for predicted, cost in row.items()
            if cost
        ]
        yield f"The cost was {listed(charged)}."
    if _decides_by_cost(summary):
        yield "Each row was given the class of least expected cost."
    elif _is_learned(settings["threshold"]):
        yield (
            f"The threshold for calling a row {positive} was tuned on each trial's pooled validation "
            "predictions."
        )
        yield f"With the delivered threshold, {_rule(summary)}."
    elif settings["threshold"] is not None:
        yield f"A row was called {positive} at a probability of {settings['threshold']:g} or more."


def _follows(split: HeldSplit, threshold: float) -> bool:
    values = ranking(split.truth, split.responses, ("proba", "score")).astype(float)
    return np.array_equal(split.responses["prediction"] == split.truth.positive, values >= threshold)


def _has_least_cost(split: HeldSplit, costs: Costs) -> bool:
    assert split.truth.classes is not None
    expected = split.responses["proba"] @ np.array(cost_matrix(costs, split.truth.classes))
    given = expected[np.arange(len(expected)), split.truth.column_of(split.responses["prediction"])]
    return np.allclose(given, expected.min(axis=1), rtol=1e-6, atol=0)
