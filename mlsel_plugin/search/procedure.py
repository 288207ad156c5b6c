"""The one algorithm behind every protocol."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from mlsel_plugin.data.splitting.splits import FINAL, Fold
from mlsel_plugin.data.text import shorten
from mlsel_plugin.errors import Halted, StudyFailed
from mlsel_plugin.search.budget import Budget
from mlsel_plugin.search.cache import FitCache, StoredFits
from mlsel_plugin.search.engine import Executor, Observer, Routine, drive
from mlsel_plugin.search.plan.jobs import Evidence, Job, JobKind, Outcome, Search, Trial
from mlsel_plugin.search.plan.plan import Plan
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
    """Search every candidate in every fold, choose the winners, and score them.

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
    return Evidence(searches, assessed, winners, favourites, delivered, baseline, permutations)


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
    """Return the candidate with the best validation score.

    Raise if its refit in an outer fold failed, since skipping the fold would bias the estimate.
    """
    loss_of = {}
    for name in among:
        chosen = searches[name, fold].chosen
        if chosen:
            loss_of[name] = plan.metric.loss(chosen.validation[plan.metric.name])
    if not loss_of:
        raise StudyFailed(f"Every candidate failed in fold {fold}. {_distinct_errors(searches.values())}")
    winner = min(loss_of, key=lambda name: loss_of[name])
    if fold == FINAL:
        return winner
    refit = searches[winner, fold].refit
    if refit and refit.lost:
        raise Halted(
            f'"{winner}" won fold {fold}, but its refit there did not end: {refit.error} The other fits are '
            "kept. Resume with a higher fit_timeout, or with more memory."
        )
    error = searches[winner, fold].error
    if error:
        raise StudyFailed(
            f'"{winner}" won fold {fold}, but could not be refitted and scored there: {error} '
            "Leaving the fold out would bias the estimate, so fix or remove that candidate."
        )
    return winner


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
    errors = Counter(f"{s.candidate}: {trial.error}" for s in searches for trial in s.trials if trial.error)
    listed = "".join(f"\n  {times} x {shorten(error, 400)}" for error, times in errors.most_common(5))
    if "could not convert string" in listed or "contains NaN" in listed:
        listed += '\nFor text or gaps in the features, give the candidate preprocess="auto".'
    return listed
