"""The one algorithm behind every protocol."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from mlsel_plugin.data.splitting.splits import FINAL, Fold
from mlsel_plugin.data.text import shorten
from mlsel_plugin.errors import Halted, StudyFailed
from mlsel_plugin.models.decisions import DecidingClassifier
from mlsel_plugin.search.blending import assess_blend, blend_model, learn_blend
from mlsel_plugin.search.budget import Budget
from mlsel_plugin.search.cache import FitCache, StoredFits
from mlsel_plugin.search.engine import Executor, Observer, Routine, drive
from mlsel_plugin.search.plan.jobs import (
    BLEND,
    DRAWS,
    MODEL,
    Blend,
    Evidence,
    Job,
    JobKind,
    Outcome,
    Search,
    Trial,
)
from mlsel_plugin.search.plan.plan import Plan
from mlsel_plugin.search.ranging import with_ranges
from mlsel_plugin.search.searcher import Searcher, losses

Searches = dict[tuple[str, Fold], Search]


def gather_evidence(
    plan: Plan,
    executor: Executor,
    observer: Observer | None = None,
    earlier: StoredFits | None = None,
    budget: Budget | None = None,
) -> Evidence:
    """Run the study's routine, with the cache of fits in front of the executor."""
    observer = observer or Observer()
    return drive(study(plan, observer, budget), FitCache(plan, executor, observer, earlier))


def study(plan: Plan, observer: Observer, budget: Budget | None = None) -> Routine[Evidence]:
    """Search every candidate in every fold, choose the winners or blend them, and score them.

    If only the last fit on all rows fails, the estimate still stands, and the evidence has no model.
    """
    folding = plan.folding
    searchers = [Searcher(plan, name, fold, observer) for fold in folding.folds for name in plan.recipes]
    if budget:
        yield from budget.spend(searchers, observer)
    done = yield [_search_and_refit(plan, searcher, observer) for searcher in searchers]
    searches = {(search.candidate, search.fold): search for search in done}
    winners = favourites = [_winner(plan, searches, fold, plan.recipes) for fold, _ in folding.assessed]
    assessed = yield from _assess(plan, searches, winners)
    if plan.selects_by_test:
        delivered = min(assessed, key=lambda name: plan.metric.loss(mean_score(plan, assessed[name])))
        winners = [delivered] * len(winners)
    else:
        delivered = winners[0] if len(folding.folds) == 1 else _final_winner(plan, searches, assessed)
    blends: dict[Fold, Search] = {}
    blended: list[Outcome] = []
    if plan.blend:
        done = yield [_blend(plan, searches, assessed, fold) for fold in folding.folds]
        blends = {search.fold: search for search, _ in done}
        blended = [outcome for _, outcomes in done for outcome in outcomes]
        winners = [BLEND] * len(winners)
        delivered = next(iter(blends[folding.delivering].trials[0].theta.values))
    last = searches[delivered, folding.delivering]
    if not last.chosen:
        raise StudyFailed(
            f'"{delivered}" was selected, but each trial of its last search failed: {last.error}'
        )
    baseline = yield [
        Job("baseline", fold=fold, split=split, keep=plan.outputs_of("baseline", fold))
        for fold, split in folding.assessed
    ]
    permutations = yield [Job("permutation", trial=number) for number in range(plan.permutations)]
    evidence = Evidence(
        searches, assessed, winners, favourites, delivered, baseline, permutations, blends, blended
    )
    return with_ranges(plan, evidence, plan.ranges) if plan.ranges else evidence


def mean_score(plan: Plan, outcomes: Iterable[Outcome]) -> float:
    """Return the mean held-out score, in the metric that chooses."""
    return float(np.mean([outcome.held[plan.metric.name] for outcome in outcomes]))


def _refit_job(plan: Plan, kind: JobKind, search: Search, trial: Trial) -> Job:
    split = int(np.argmin(losses(plan, trial))) if plan.final == "best_fold" else None
    keep = plan.outputs_of(kind, search.fold)
    return Job(
        kind, search.candidate, search.fold, split, trial.number, trial.theta, keep, decision=trial.decision
    )


def _search_and_refit(plan: Plan, searcher: Searcher, observer: Observer) -> Routine[Search]:
    search = yield from searcher.finish()
    if search.chosen:
        (refit,) = yield [_refit_job(plan, "refit", search, search.chosen)]
        search = replace(search, refit=refit)
    if plan.oracle and search.fold != FINAL:
        trials = [
            trial for trial in search.trials if trial.status == "complete" and trial.duplicate_of is None
        ]
        tested = yield [_refit_job(plan, "oracle", search, trial) for trial in trials]
        search = replace(search, oracle={trial.number: t for trial, t in zip(trials, tested, strict=True)})
    observer.search_ended(search)
    return search


def _winner(plan: Plan, searches: Searches, fold: Fold, among: Iterable[str]) -> str:
    """Return the candidate with the best validation score. Raise if its refit in an outer fold failed."""
    loss_of = {}
    for name in among:
        chosen = searches[name, fold].chosen
        if chosen:
            loss_of[name] = chosen.shortfall, plan.metric.loss(chosen.validation[plan.metric.name])
    if not loss_of:
        raise StudyFailed(f"Every candidate failed in fold {fold}. {_distinct_errors(searches.values())}")
    winner = min(loss_of, key=lambda name: loss_of[name])
    _check_refit(searches[winner, fold], f'"{winner}" won fold {fold}')
    return winner


def _check_refit(search: Search, role: str) -> None:
    """Raise if a refit that the estimate needs has failed: skipping its fold would bias the estimate."""
    if search.fold == FINAL:
        return
    if search.refit and search.refit.lost:
        raise Halted(
            f"{role}, but its refit there did not end: {search.error} The other fits are kept. Resume with a "
            "higher fit_timeout, or with more memory."
        )
    if search.error:
        raise StudyFailed(
            f"{role}, but could not be refitted and scored there: {search.error} "
            "Leaving the fold out would bias the estimate, so fix or remove that candidate."
        )


def _blend(
    plan: Plan, searches: Searches, assessed: dict[str, list[Outcome]], fold: Fold
) -> Routine[tuple[Search, list[Outcome]]]:
    """Return a fold's blend, and its outcomes on the assessed splits that are that fold's."""
    own = {name: searches[name, fold] for name in (assessed if fold == FINAL else plan.recipes)}
    blend, trial = learn_blend(plan, fold, {name: each.chosen for name, each in own.items() if each.chosen})
    members = [own[name] for name in blend.weights]
    for member in members:
        _check_refit(member, f'"{member.candidate}" is in the blend of fold {fold}')
    refits = [member.refit for member in members if member.refit]
    parts: dict[int | None, list[Outcome]]
    if plan.folding.outer:
        parts = {} if fold == FINAL else {None: refits}
    else:
        by_split = zip(*(assessed[name] for name in blend.weights), strict=True)
        parts = dict(enumerate(map(list, by_split)))
    outcomes = yield [_assess_blend(plan, blend, members, split, each) for split, each in parts.items()]
    refit = outcomes[0] if fold != FINAL else Outcome()
    if all(MODEL in each.outputs for each in refits):
        model = blend_model(plan, blend, [each.outputs[MODEL] for each in refits])
        if blend.decision and plan.data.classes is not None:
            model = DecidingClassifier(model, blend.decision, plan.data.classes, plan.data.positive)
        refit = replace(refit, outputs=refit.outputs | {MODEL: model})
    return Search(BLEND, fold, "greedy", "", (trial,), trial, trial, refit), outcomes


def _assess_blend(
    plan: Plan, blend: Blend, members: list[Search], split: int | None, outcomes: list[Outcome]
) -> Routine[Outcome]:
    """Score a blend from its members' predictions. Only what needs the model itself takes new fits."""
    fold = members[0].fold
    outcome = assess_blend(plan, blend, fold, split, outcomes)
    scorers = [metric.name for metric in plan.metrics if metric.scorer]
    if scorers or plan.analyses:
        keep = frozenset(each.name for each in plan.analyses) | plan.outputs_of("replay", fold) & {DRAWS}
        (measured,) = yield [blend_job(plan, blend, members, split, keep)]
        if measured.error:
            kind = Halted if measured.lost else StudyFailed
            raise kind(f"The blend of fold {fold} could not be scored: {measured.error}")
        scores = {name: measured.held[name] for name in scorers}
        outcome = replace(outcome, held=outcome.held | scores, outputs=outcome.outputs | measured.outputs)
    if not np.isfinite(outcome.held[plan.metric.name]):
        raise StudyFailed(f"The blend of fold {fold} has no {plan.metric.name}. Set blend to false.")
    return outcome


def blend_job(
    plan: Plan, blend: Blend, members: list[Search], split: int | None, keep: frozenset[str]
) -> Job:
    """Return the job that fits a blend's members again in one worker."""
    parts = []
    for search in members:
        assert search.chosen is not None
        job = replace(_refit_job(plan, "refit", search, search.chosen), keep=frozenset([MODEL]))
        parts.append(job if split is None else replace(job, kind="replay", split=split))
    fold = members[0].fold
    return Job(
        "blend", BLEND, fold, split, keep=keep, decision=blend.decision, blend=blend, parts=tuple(parts)
    )


def _final_winner(plan: Plan, searches: Searches, assessed: Iterable[str]) -> str:
    return _winner(plan, searches, FINAL, assessed) if FINAL in plan.folding.folds else next(iter(assessed))


def _assess(plan: Plan, searches: Searches, winners: list[str]) -> Routine[dict[str, list[Outcome]]]:
    """Return each candidate's outcomes on the assessed splits, if it has them all."""
    assessed = {}
    for name in plan.recipes:
        own = [searches[name, fold] for fold, _ in plan.folding.assessed]
        # With no test rows, the winner's scores come from its trials and do not need its last fit.
        if any(search.error for search in own) and (plan.folding.outer or name not in winners):
            continue
        if plan.folding.outer:
            outcomes = [search.refit for search in own if search.refit]
        else:
            chosen = own[0].chosen
            assert chosen is not None
            keep = plan.outputs_of("replay", FINAL)
            outcomes = yield [
                Job("replay", name, FINAL, k, chosen.number, chosen.theta, keep, decision=chosen.decision)
                for k in range(len(own))
            ]
        error = next((outcome.error for outcome in outcomes if outcome.error), None)
        if not error:
            assessed[name] = outcomes
        elif name in winners:
            raise StudyFailed(f'"{name}" won, but failed when it was asked for its predictions: {error}')
    if not assessed:
        raise StudyFailed(f"No candidate worked in every fold. {_distinct_errors(searches.values())}")
    return assessed


def _distinct_errors(searches: Iterable[Search]) -> str:
    unscored = [(s.candidate, trial) for s in searches for trial in s.trials if trial.status != "complete"]
    errors = Counter(f"{name}: {trial.error or 'The trial was pruned.'}" for name, trial in unscored)
    listed = "".join(f"\n  {times} x {shorten(error, 400)}" for error, times in errors.most_common(5))
    if "could not convert string" in listed or "contains NaN" in listed:
        listed += '\nFor text or gaps in the features, give the candidate preprocess="auto".'
    return listed
