"""`judge` the models on the new rows, and `decide` which of them gets an alias. No store is needed."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np

from mlsel_plugin.api.evaluation import baseline as own_baseline
from mlsel_plugin.api.evaluation import checks
from mlsel_plugin.api.evaluation.answer import Answer, ModelScore
from mlsel_plugin.api.evaluation.checks import Marks, Overlap, find_overlap
from mlsel_plugin.api.evaluation.choices import Request, check_same_task, differences, metrics_of, task_of
from mlsel_plugin.api.evaluation.model import Model
from mlsel_plugin.api.evaluation.outputs import understood
from mlsel_plugin.api.evaluation.rows import GivenRows, LabelledRows, check_rows, check_sizes
from mlsel_plugin.api.evaluation.scoring import (
    CONSTANT,
    Scores,
    assess,
    calibration_on,
    far_better_than_study,
    ranges_on,
    responses_of,
    worse_than_study,
)
from mlsel_plugin.data.leaks import Finding
from mlsel_plugin.data.text import metric_name, number
from mlsel_plugin.errors import at
from mlsel_plugin.features import gate, ranges
from mlsel_plugin.features.subgroups import Subgroups
from mlsel_plugin.record.conclusions import Estimate
from mlsel_plugin.report.wording import verdict
from mlsel_plugin.stats.metrics.built_in import Metric
from mlsel_plugin.stats.metrics.constraints import Constraint
from mlsel_plugin.stats.metrics.responses import Responses
from mlsel_plugin.stats.subgroups import FEWEST_ROWS

UNSOUND = ("missing_role", "one_class")  # after these, no interval or test is to be trusted
FLATTERED = ("training_rows", "earlier_rows", "better_than_study")
UNMET = (*UNSOUND, "unknown_overlap", "earlier_rows", "target_leak", "unmet_constraint")


@dataclass(frozen=True)
class Judged:
    """One model's part of the answer, and what a promotion needs besides."""

    model: Model
    score: ModelScore
    overlap: Overlap | None
    warnings: list[Finding]


@dataclass(frozen=True)
class Judgement:
    """The answer, and what a promotion needs besides."""

    answer: Answer
    models: Mapping[str, Judged]
    rows: LabelledRows
    metric: Metric
    responses: Mapping[str, Responses]  # by model


def in_deciding_order(models: Sequence[Model], holder: str | None) -> list[Model]:
    """Return the models in the order in which their studies decide what the user leaves open."""
    return sorted(models, key=lambda model: (model.study is None, model.name != holder))


def judge(models: Sequence[Model], holder: str | None, given: GivenRows, request: Request) -> Judgement:
    """Score and compare the models. `holder` names the one that holds the alias, if any does."""
    check_sizes(given)
    models = _all_understood(models, given, request)
    ranked = in_deciding_order(models, holder)
    check_same_task(ranked)
    rows = check_rows(given, ranked, request)
    metrics, bounds = metrics_of(ranked, rows.truth, request)
    responses = responses_of(models, rows, metrics)
    scores = assess(models, responses, rows, metrics)
    findings = [*given.findings, *differences(ranked, request)]
    findings += checks.about_rows(rows)
    may_quote = all(model.may_quote_rows for model in models)
    baseline = scores[0].assessor.estimate(CONSTANT)
    require = None if request.require is None else bounds
    judged = {}
    for model in models:
        own = _judge_one(model, responses[model.name], scores, given, may_quote, request)
        warnings, constraint = [*findings, *own.warnings], model.constraint_for(rows.truth.positive)
        concluded = _with_verdict(own.score, metrics, baseline, warnings, require, constraint)
        judged[model.name] = Judged(model, concluded, own.overlap, own.warnings)
    estimates = [own.score for own in judged.values()]
    answer = Answer(
        name=given.name,
        rows=len(rows),
        dropped_rows=len(given.columns["y"]) - len(rows),
        groups=None if rows.groups is None or rows.has_copies else rows.units,
        copies=len(rows) - rows.units if rows.has_copies else 0,
        period=_period(given) if may_quote else None,
        metric=metrics[0].name,
        greater_is_better=metrics[0].greater_is_better,
        positive=rows.truth.positive,  # type: ignore[arg-type]
        estimates=estimates,
        comparisons=scores[0].compare(list(judged), ranked[0]),
        warnings=findings + [warning for own in judged.values() for warning in own.warnings],
        baseline=baseline,
        assumed_new=request.assume_new,
        require=require,
        passed=None if require is None else not estimates[0].unmet,
        unmet=estimates[0].unmet,
    )
    return Judgement(answer, judged, rows, metrics[0], responses)


def _all_understood(models: Sequence[Model], given: GivenRows, request: Request) -> list[Model]:
    task, known = task_of(models, request), []
    for model in models:
        if model.is_foreign:
            with at(model.name):
                model = understood(model, given.features[model.name], given.columns["y"], task, request)
        task = task or model.task
        known.append(model)
    return known


def _judge_one(
    model: Model,
    responses: Responses,
    scores: Sequence[Scores],
    given: GivenRows,
    may_quote: bool,
    request: Request,
) -> Judged:
    main, rows = scores[0], scores[0].rows
    distances = {}
    if model.profile and model.inputs:
        distances = model.profile.distances(model.inputs, rows.features[model.name])
    groups = given.columns["groups"].iloc[:, 0] if "groups" in given.columns else None
    overlap = find_overlap(model, rows, distances, groups)
    distances.pop(model.roles.get("time", ""), None)  # it moves by its nature
    by_metric = {each.metric.name: each.of_model(model) for each in scores}
    groups_column = None if groups is None else groups.name
    subgroups = main.subgroups(model, given.subgroups, groups_column)
    coverage = ranges_on(model, responses, rows, given, groups_column)
    if coverage and not may_quote:
        coverage = ranges.without_private(coverage, model.roles)
    score = ModelScore(
        **dict(by_metric[main.metric.name]),
        model=model.name,
        study=None,
        about=f'{model.study.candidate} of the study "{model.study.name}"' if model.study else None,
        version=None,
        metrics=by_metric,
        matched_rows=overlap.rows if overlap else None,
        moved=dict(islice(distances.items(), checks.MOST_NAMED)),
        by_position=_by_position(model, rows),
        against_baseline=next(iter(main.compare([model.name, CONSTANT], model)), None),
        own_baseline=own_baseline.against_column(model, given.baselines, main),
        subgroups=subgroups if may_quote else _without_private(subgroups, model),
        ranges=coverage,
        calibration=calibration_on(responses, rows),
    )
    warnings = list(checks.about_leaks(model))
    if overlap or not request.assume_new:
        warnings += checks.about_overlap(model, overlap, rows)
    if request.roles.get("time") is not False:
        times = given.columns["time"].iloc[rows.numbers - 1, 0] if "time" in given.columns else None
        warnings += checks.about_time(model, times, is_gate=request.require is not None)
    warnings += checks.about_scores(model, score, [each.metric for each in scores])
    warnings += own_baseline.warnings_of(model, score, given.baselines, main, request.require is not None)
    warnings += checks.about_constraint(score, model.constraint_for(rows.truth.positive))
    warnings += checks.about_subgroups(score)
    if coverage:
        warnings += ranges.warnings_of(coverage, f"{model.name}: Its")
    warnings += checks.about_novelties(model, rows, may_quote)
    warnings += checks.about_moves(model, distances, rows)
    return Judged(model, score, overlap, warnings)


def _by_position(model: Model, rows: LabelledRows) -> list[str]:
    X = rows.features[model.name]
    if not model.is_foreign or model.feature_names is not None:
        return []
    return [str(name) for name in getattr(X, "column_names", getattr(X, "columns", []))]


def _without_private(subgroups: Subgroups, model: Model) -> Subgroups:
    """As in a study, private rows keep back the groups, the ids and any small subgroup."""
    return {
        column: [each for each in own if each.rows >= FEWEST_ROWS]
        for column, own in subgroups.items()
        if column not in (model.roles.get("groups"), model.roles.get("id"))
    }


def _with_verdict(
    score: ModelScore,
    metrics: Sequence[Metric],
    baseline: Estimate,
    warnings: Sequence[Finding],
    bounds: list[gate.Bound] | None,
    constraint: Constraint | None,
) -> ModelScore:
    codes = {warning.code for warning in warnings}
    optimistic = {"optimistic": not codes.isdisjoint(FLATTERED)}
    by_metric = {name: each.model_copy(update=optimistic) for name, each in score.metrics.items()}
    unmet = []
    if bounds is not None:
        unmet = gate.unmet(bounds, metrics[0].name, by_metric, baseline, score.beats_baseline, CONSTANT)
        unmet += own_baseline.unbeaten(score, metrics[0].name)
        unmet += [warning.message for warning in warnings if warning.code in UNMET]
    standing, evidence = _standing(score, metrics, baseline, "training_rows" in codes, constraint)
    words = {"standing": standing, "verdict": f"{score.model} is {standing}: {evidence}."}
    return score.model_copy(update=optimistic | words | {"metrics": by_metric, "unmet": unmet})


def _standing(
    score: ModelScore,
    metrics: Sequence[Metric],
    baseline: Estimate,
    has_seen_rows: bool,
    constraint: Constraint | None,
) -> tuple[str, str]:
    """Say in a few words whether the model is still good, and give the numbers that show it."""
    own = f"{metric_name(metrics[0].name)} {number(score.value)}"
    beside_constant = f"{own} against {number(baseline.value)}"
    if score.value is None:
        return "without a score", f"it has no {metric_name(metrics[0].name)} on these rows"
    if has_seen_rows:
        return "flattered by rows that it knows", own
    if not score.beats_baseline:
        is_beaten = score.against_baseline is not None and score.against_baseline.winner == CONSTANT
        if is_beaten:
            return "worse than a constant", beside_constant
        return "no better than a constant", f"{beside_constant}, which these rows cannot tell apart"
    shortfall = checks.shortfall(score, constraint)
    if shortfall:
        return "short of its constraint", shortfall
    worse = worse_than_study(score.metrics, metrics)
    if worse:
        return "worse than its study said", checks.beside_study(score, worse[0])
    better = far_better_than_study(score.metrics, metrics)
    if better:
        return "too good to be true", f"{checks.beside_study(score, better[0])} in its study"
    for metric in metrics:
        if score.metrics[metric.name].agrees is not None:
            return "as good as its study said", checks.beside_study(score, metric)
    return "better than a constant", beside_constant


def _period(given: GivenRows) -> tuple[str, str] | None:
    if "time" not in given.columns:
        return None
    times = given.columns["time"].iloc[:, 0].dropna()
    if len(times):
        with suppress(TypeError):  # such as categories that have no order
            return str(times.min()).removesuffix(" 00:00:00"), str(times.max()).removesuffix(" 00:00:00")
    return None


@dataclass(frozen=True)
class Decision:
    """The name of the model that should get the alias, or None, and why."""

    winner: str | None
    reason: str


def decide(judgement: Judgement, holder: str | None, challengers: list[str]) -> Decision:
    """Return the best of the challengers that beat the holder, if there is one, and the best constant."""
    if not challengers:
        return Decision(None, "The model holds the alias already.")
    for warning in judgement.answer.warnings:
        if warning.code in UNSOUND:
            return Decision(None, warning.message)
    misreading = _misreading(judgement.models[holder], judgement) if holder else None
    if misreading:
        return Decision(None, misreading)

    def loss(name: str) -> float:
        value = judgement.models[name].score.value
        return np.inf if value is None else judgement.metric.loss(value)

    refusals = []
    for name in sorted(challengers, key=loss):
        decision = _challenge(judgement, judgement.models[holder] if holder else None, judgement.models[name])
        if decision.winner:
            return decision
        refusals.append(decision.reason)
    return Decision(None, " ".join(dict.fromkeys(refusals)))


def _misreading(holder: Judged, judgement: Judgement) -> str | None:
    """A holder that ranks the rows backwards has likely been misread, and anything would beat it."""
    remedies = []
    if holder.model.has_assumed_classes:
        remedies.append("If its numbers stand for other labels, list those in its order (--classes).")
    if holder.model.is_foreign and holder.model.feature_names is None:
        remedies.append("If it was fitted on columns in another order, give them in that order.")
    responses = judgement.responses[holder.model.name]
    if not remedies or not checks.ranks_backwards(holder.model, responses, judgement.rows):
        return None
    return (
        f"{holder.model.name} ranks these rows clearly worse than a constant does, so it may be misread. "
        f"{' '.join(remedies)} If it is that bad, move the alias in MLflow."
    )


def _challenge(judgement: Judgement, holder: Judged | None, challenger: Judged) -> Decision:
    """Rows that a model was trained on can only flatter it, so only the challenger's stand in the way."""
    name = challenger.model.name
    for each in filter(None, (holder, challenger)):
        if each.score.value is None:
            missing = f"{each.model.name} has no {judgement.metric.name} on these rows."
            return Decision(None, f"{missing} Name another metric (--metric).")
    obstacle = _obstacle(challenger)
    if obstacle:
        return Decision(None, obstacle)
    reason = f"The alias had no holder, and {name} beats the best constant."
    if holder:
        pairs = [
            each for each in judgement.answer.comparisons if {each.a, each.b} == {holder.model.name, name}
        ]
        if not pairs:
            return Decision(None, "There are too few rows or groups for a paired test. Give more.")
        reason = verdict(pairs[0])
        if pairs[0].winner != name:
            return Decision(None, reason)
        doubt = _doubt(judgement, holder, challenger)
        if doubt:
            return Decision(None, f"{name} is not shown to be better {doubt}. Give more new rows.")
    for warning in challenger.warnings:
        if warning.code == "unknown_overlap":
            return Decision(None, warning.message)
    if challenger.overlap is None:
        reason += f" The rows were assumed to be new to {name}, whose training rows are unknown."
    return Decision(name, reason)


def _obstacle(challenger: Judged) -> str | None:
    """Say why the model may have no alias, whoever holds it."""
    for warning in challenger.warnings:
        if warning.code in FLATTERED:
            return warning.message
    if not challenger.score.beats_baseline:
        return f"{challenger.model.name} does not beat the best constant."
    if challenger.score.unmet:
        return f"{challenger.model.name} does not meet what was required. {' '.join(challenger.score.unmet)}"
    return None


def _doubt(judgement: Judgement, holder: Judged, challenger: Judged) -> str | None:
    """Repeat the test without the rows that may be real copies, and say without which the win is gone."""
    overlap = challenger.overlap
    suspects = [overlap.is_match, overlap.has_same_features] if overlap else []
    for is_match in suspects:
        if is_match is None or not 0 < is_match.mean() <= 0.5:
            continue  # where most rows match, the others are no fair sample
        if not _wins_on(~is_match, judgement, holder, challenger):
            return "without the rows that equal a training row"
    return None


def _wins_on(is_kept: Marks, judgement: Judgement, holder: Judged, challenger: Judged) -> bool:
    """Say whether the paired test on some of the rows shows the challenger to be better."""
    models, kept = [holder.model, challenger.model], np.flatnonzero(is_kept)
    responses = {name: own.at(kept) for name, own in judgement.responses.items()}
    (scores,) = assess(models, responses, judgement.rows.at(kept), [judgement.metric])
    pairs = scores.compare([model.name for model in models], holder.model)
    return any(pair.winner == challenger.model.name for pair in pairs)
