"""From the evidence to the answer."""

from collections.abc import Sequence

import numpy as np

from mlsel_plugin.conclusions.diagnostics import cautions
from mlsel_plugin.conclusions.estimates import DEFAULT_MARGIN, Assessor
from mlsel_plugin.config.planning import Study
from mlsel_plugin.metrics.built_in import BUILT_IN
from mlsel_plugin.plan.jobs import Evidence, Outcome, Search, Trial
from mlsel_plugin.plan.plan import Plan
from mlsel_plugin.record.summary import (
    Assessment,
    Baseline,
    CandidateResult,
    Conclusions,
    FoldResult,
    Optimism,
    Oracle,
    OracleFold,
    Permutation,
    SearchNote,
    Selected,
    Setup,
    Stability,
    Summary,
)
from mlsel_plugin.search.procedure import mean_score
from mlsel_plugin.text import discreet


def summarise(study: Study, setup: Setup, evidence: Evidence) -> Summary:
    assessor, outcomes = Assessor(study.plan), evidence.procedure
    return Summary(
        conclusions=conclude(study, evidence),
        setup=setup,
        searches=[
            SearchNote(
                candidate=s.candidate, fold=s.fold, sampler=s.sampler, trials=len(s.trials), stopped=s.stopped
            )
            for s in evidence.searches.values()
        ],
        assessment=Assessment(
            winners=evidence.winners,
            scores={m.name: [outcome.held[m.name] for outcome in outcomes] for m in study.plan.metrics},
            draws={name: draws.tolist() for name, draws in outcomes[0].draws.items()},
            held_share=assessor.held_share,
            units=assessor.units,
        ),
    )


def conclude(study: Study, evidence: Evidence) -> Conclusions:
    plan, assessor = study.plan, Assessor(study.plan)
    metric, tested = plan.metric, bool(plan.folding.outer)
    had_rival = plan.selects_by_test and len(evidence.assessed) > 1
    optimistic = had_rival if tested else sum(map(_thetas_tried, evidence.searches.values())) > 1
    estimates = assessor.estimates(evidence.procedure, optimistic)
    value = mean_score(plan, evidence.procedure)
    margin = DEFAULT_MARGIN * abs(value) if study.settings.margin is None else study.settings.margin
    chosen = chosen_trial(plan, evidence)
    conclusions = Conclusions(
        name=study.name,
        task=plan.data.task,
        metric=metric.name,
        greater_is_better=metric.greater_is_better,
        tested=tested,
        estimate=estimates[metric.name],
        estimates=estimates,
        selected=Selected(
            candidate=evidence.delivered, params=chosen.theta.plain, validation=chosen.validation[metric.name]
        ),
        candidates={name: _candidate(study, assessor, evidence, name) for name in plan.recipes},
        comparisons=assessor.compare(evidence.assessed, margin),
        baseline=_baseline(assessor, evidence, margin),
        optimism=_optimism(plan, evidence, value) if tested else None,
        stability=_stability(evidence, chosen) if len(plan.folding.outer) > 1 else None,
        oracle=_oracle(plan, evidence) if plan.oracle else None,
        permutation=_permutation(plan, evidence, value) if plan.permutations else None,
        warnings=[],
    )
    found = [*study.findings, *cautions(assessor, evidence, conclusions, study.settings.log_rows)]
    return conclusions.model_copy(update={"warnings": found})


def chosen_trial(plan: Plan, evidence: Evidence) -> Trial:
    chosen = evidence.searches[evidence.delivered, plan.folding.delivering].chosen
    assert chosen is not None
    return chosen


def _thetas_tried(search: Search) -> int:
    return len({trial.theta.key for trial in search.trials})


def _fold(plan: Plan, search: Search) -> FoldResult:
    chosen, refit, metric = search.chosen, search.refit or Outcome(), plan.metric.name
    return FoldResult(
        fold=search.fold,
        params=chosen.theta.plain if chosen else None,
        trial=chosen.number if chosen else None,
        train=refit.train.get(metric),
        validation=chosen.validation[metric] if chosen else None,
        test=refit.held.get(metric),
    )


def _candidate(study: Study, assessor: Assessor, evidence: Evidence, name: str) -> CandidateResult:
    plan = study.plan
    searches = [evidence.searches[name, fold] for fold in plan.folding.folds]
    estimates = {}
    if name in evidence.assessed:
        optimistic = not plan.folding.outer and _thetas_tried(searches[0]) > 1
        estimates = assessor.estimates(evidence.assessed[name], optimistic)
    folds = [_fold(plan, search) for search in searches]
    error = next((search.error for search in searches if search.error), None)
    return CandidateResult(
        estimate=estimates.get(plan.metric.name),
        estimates=estimates,
        params=folds[-1].params,
        validation=folds[-1].validation,
        folds=folds[: len(plan.folding.outer)] or folds,
        wins=evidence.favourites[: len(plan.folding.outer) or 1].count(name),
        error=error and discreet(error, study.settings.log_rows),
    )


def _baseline(assessor: Assessor, evidence: Evidence, margin: float) -> Baseline | None:
    plan, metric = assessor.plan, assessor.plan.metric
    if any(outcome.error for outcome in evidence.baseline):
        return None

    def error_of(outcomes: Sequence[Outcome]) -> float:
        if metric.scale == "r2" and plan.data.y.ndim == 1:
            splits, errors = plan.folding.assessed_splits, assessor.row_values(BUILT_IN["mse"], outcomes)
            weights = [plan.data.weights_of(split.held) for split in splits]
            return float(np.mean([np.average(e, weights=w) for e, w in zip(errors, weights, strict=True)]))
        return float(metric.greater_is_better) + metric.loss(mean_score(plan, outcomes))

    has_floor = metric.scale != "other" and error_of(evidence.baseline) > 0
    pairs = assessor.compare({"procedure": evidence.procedure, "baseline": evidence.baseline}, margin)
    return Baseline(
        estimate=assessor.estimate(metric, evidence.baseline),
        skill=1 - error_of(evidence.procedure) / error_of(evidence.baseline) if has_floor else None,
        comparison=pairs[0] if pairs else None,
    )


def _winning_trials(evidence: Evidence) -> list[Trial]:
    return [
        trial for fold, name in enumerate(evidence.winners) if (trial := evidence.searches[name, fold].chosen)
    ]


def _optimism(plan: Plan, evidence: Evidence, test: float) -> Optimism:
    validation = float(np.mean([trial.validation[plan.metric.name] for trial in _winning_trials(evidence)]))
    return Optimism(validation=validation, test=test, gap=plan.metric.loss(test - validation))


def _stability(evidence: Evidence, chosen: Trial) -> Stability:
    same_candidate = np.array(evidence.favourites) == evidence.delivered
    same_theta = np.array([trial.theta.key == chosen.theta.key for trial in _winning_trials(evidence)])
    return Stability(candidate=same_candidate.mean(), params=(same_candidate & same_theta).mean())


def _oracle(plan: Plan, evidence: Evidence) -> Oracle:
    metric, folds = plan.metric, []
    for fold, outcome in enumerate(evidence.procedure):
        tested = [
            (search.candidate, search.trials[number], scored.held[metric.name])
            for search in (evidence.searches[name, fold] for name in plan.recipes)
            for number, scored in search.oracle.items()
            if not scored.error
        ]
        name, trial, best = min(tested, key=lambda entry: metric.loss(entry[2]))
        regret = abs(outcome.held[metric.name] - best)
        folds.append(
            OracleFold(fold=fold, candidate=name, params=trial.theta.plain, test=best, regret=regret)
        )
    test, regret = np.mean([(fold.test, fold.regret) for fold in folds], axis=0)
    return Oracle(test=test, regret=regret, folds=folds)


def _permutation(plan: Plan, evidence: Evidence, value: float) -> Permutation:
    """A permutation that failed counts as one that did as well, which can only raise the p-value."""
    scores = [outcome.held.get(plan.metric.name) for outcome in evidence.permutations]
    as_good = sum(score is None or plan.metric.loss(score - value) <= 1e-12 * abs(value) for score in scores)
    return Permutation(p_value=(1 + as_good) / (1 + len(scores)), scores=scores)
