"""Time a few fits, to tell how long a study will take or which trials its `time_budget` allows."""

import json
import math
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from itertools import islice
from statistics import fmean

import optuna
from optuna.samplers import RandomSampler

from mlsel_plugin.config.planning import Study
from mlsel_plugin.data.splitting.splits import InnerSplitId
from mlsel_plugin.data.text import duration
from mlsel_plugin.errors import MlselError
from mlsel_plugin.models.decisions import Decision
from mlsel_plugin.search.budget import Budget, Pace
from mlsel_plugin.search.execution import executors
from mlsel_plugin.search.execution.executors import ClosableExecutor
from mlsel_plugin.search.fitting.shortcuts import size_parameter
from mlsel_plugin.search.plan.jobs import Job, Theta
from mlsel_plugin.search.plan.plan import Plan, Recipe
from mlsel_plugin.search.samplers import GridWalk, quiet_optuna
from mlsel_plugin.search.stopping import interruptible, raise_if_stopped
from mlsel_plugin.tracking.facts import Facts

SAMPLES = 5
MOST_POINTS = 200
DRY_RUN_SECONDS = 2
DRY_RUN_LIMIT = 15
TIMING_SHARE = 0.02
GRID_SHARE = 0.7  # a grid is walked to its end, so it is begun only with time to spare
PORTFOLIO_SHARE = 0.9
TOLERANCE_SECONDS = 3
WORKER_START_SECONDS = 5
# What follows the last fit, measured on the machine that docs/benchmarks.md describes.
RECORD_SECONDS = 0.5
REPORT_SECONDS = 2
MODEL_SECONDS = 2.5
ROW_SECONDS = 3e-6
STORE_SECONDS = 3


def time_fits(plan: Plan, executor: ClosableExecutor, enough: float, limit: float) -> tuple[Pace, list[str]]:
    """Fit each candidate once, and on more θ while less than `enough` seconds have passed.

    Return the pace, and the candidates whose first fit had not ended after `limit` seconds.
    """
    started = time.monotonic()
    fold, split = _typical_split(plan)
    seconds: dict[str, list[float]] = defaultdict(list)
    with quiet_optuna():
        samples = {name: _sample(recipe) for name, recipe in plan.recipes.items()}
    for wave in range(max(map(len, samples.values()))):
        thetas = {name: own[wave] for name, own in samples.items() if wave < len(own)}
        jobs = [Job("fit", name, fold, split, 0, theta) for name, own in thetas.items() for theta in own]
        ended = _seconds_of(jobs, executor, math.inf if seconds else limit)
        for name, own in thetas.items():
            own_times = [each for job, each in ended.items() if job.candidate == name]
            if len(own_times) == len(own):
                seconds[name].append(fmean(own_times))
        if len(ended) < len(jobs) or time.monotonic() - started > enough:
            break
    # A first fit also pays for imports and for the steps that later fits share.
    means = {name: fmean(seconds[name][1:] or seconds[name] or [limit]) for name in plan.recipes}
    slow = [name for name, own in samples.items() if own and not seconds[name]]
    analysing = {}
    if plan.analyses and not slow:
        jobs = [_outer_refit(plan, name, own[0][0]) for name, own in samples.items() if own]
        times = _seconds_of(jobs, executor, limit)
        slow = [job.candidate for job in jobs if job not in times]
        analysing = {job.candidate: max(times.get(job, limit) - means[job.candidate], 0) for job in jobs}
    return Pace(plan, executor.slots, means, analysis_seconds=analysing), slow


def _seconds_of(jobs: list[Job], executor: ClosableExecutor, limit: float) -> dict[Job, float]:
    """Run the jobs, and return the time of each that has ended within `limit` seconds."""
    deadline = time.monotonic() + limit
    times: dict[Job, float] = {}
    executor.submit(jobs)
    while len(times) < len(jobs) and time.monotonic() < deadline:
        times |= {job: outcome.seconds for job, outcome in executor.collect(wait=True)}
        raise_if_stopped()
    return times


def _outer_refit(plan: Plan, candidate: str, theta: Theta) -> Job:
    """Return a refit that does nothing but the analyses."""
    split = 0 if plan.final == "best_fold" else None
    decision = Decision("proba", threshold=0.5) if plan.postprocessors else None
    keep = frozenset(analysis.name for analysis in plan.analyses)
    return Job("refit", candidate, 0, split, 0, theta, keep, decision=decision)


def finishing_seconds(study: Study) -> float:
    """Return the time that the record, the report and the model take after the last fit."""
    settings = study.settings
    plan = study.plan
    seconds = RECORD_SECONDS + ROW_SECONDS * len(plan.data) * len(plan.recipes) * len(plan.metrics)
    if settings.report:
        seconds += REPORT_SECONDS
    if settings.log_model:
        seconds += MODEL_SECONDS
    return seconds


def expected_seconds(study: Study) -> tuple[float, bool]:
    """Return the time that a study would take on this machine, and whether that is only a lower bound."""
    plan = study.plan
    settings = study.settings
    workers = executors.start(plan, settings.n_jobs, None, DRY_RUN_LIMIT)  # in processes that can be stopped
    with interruptible(), closing(workers):
        pace, slow = time_fits(plan, workers, DRY_RUN_SECONDS, DRY_RUN_LIMIT - 1)
    return STORE_SECONDS + _needed(pace) * (1 + plan.permutations) + finishing_seconds(study), bool(slow)


def _typical_split(plan: Plan) -> InnerSplitId:
    """Return the inner split whose size is nearest to the mean."""
    sizes = {
        (fold, k): each.n_train for fold, own in plan.folding.inner.items() for k, each in enumerate(own)
    }
    mean = fmean(sizes.values())
    return min(sizes, key=lambda place: abs(sizes[place] - mean))


def _sample(recipe: Recipe) -> list[list[Theta]]:
    """Return a few θ from all over the search. Those that one ensemble serves are timed together."""
    bundles = defaultdict(list)
    size = size_parameter(recipe)
    points = MOST_POINTS if recipe.sampler == "grid" or recipe.first else SAMPLES
    for theta in islice(_thetas(recipe), points):
        bundles[theta.key_without(size)].append(theta)
    own = list(bundles.values())
    return own[:: max(1, len(own) // SAMPLES)][:SAMPLES]


def _thetas(recipe: Recipe) -> Iterator[Theta]:
    if recipe.first:
        yield from map(Theta.of, recipe.first)
        return
    is_grid = recipe.sampler == "grid"
    study = optuna.create_study(sampler=GridWalk(recipe.space) if is_grid else RandomSampler(0))
    most = recipe.most_trials or recipe.trials
    for _ in range(most if is_grid else SAMPLES):
        with suppress(Exception):  # the search reports a space that fails
            yield Theta.of(recipe.space.propose(study.ask()))


def budgeted(
    study: Study, executor: ClosableExecutor, began: float, resumed: Facts | None
) -> tuple[Study, Budget | None]:
    """Return the study with its first trials and its samplers settled, and its budget if it has one."""
    seconds = study.settings.time_budget
    if seconds is None:
        return study, None
    deadline = began + seconds - finishing_seconds(study)
    recipes = study.plan.recipes
    if resumed:
        if resumed.budget_left is not None:
            deadline = began + resumed.budget_left
        pace = Pace(study.plan, executor.slots, dict.fromkeys(recipes, 0))
        recipes = _as_granted(recipes, resumed)
    else:
        pace = _first_pace(study, executor, seconds, deadline)
        pace = _with_portfolio(study, pace, executor, deadline)
        recipes = pace.plan.recipes
        trials, most = _trials(recipes)
        affordable = pace.afford(trials, most, GRID_SHARE * (deadline - time.monotonic()) - _needed(pace))
        recipes = {name: _settled(recipe, affordable[name] == most[name]) for name, recipe in recipes.items()}
        recipes = _with_whole_lists(recipes, pace, deadline - time.monotonic())
    study = study.with_recipes(recipes)
    trials, most = _trials(recipes)
    limit = study.settings.max_fits // (len(recipes) * sum(map(len, study.plan.folding.inner.values())))
    most = {name: max(trials[name], min(most[name], limit)) for name in recipes}
    return study, Budget(replace(pace, plan=study.plan), deadline, most, trials)


def _as_granted(recipes: dict[str, Recipe], resumed: Facts) -> dict[str, Recipe]:
    """Return the recipes with the samplers and the trials that the study had when it stopped."""
    notes = resumed.setup.candidates
    granted = {
        name: replace(_settled(recipe, notes[name].sampler == "grid"), trials=notes[name].trials)
        for name, recipe in recipes.items()
        if name in notes
    }
    return granted | {name: recipe for name, recipe in recipes.items() if name not in notes}


def _first_pace(study: Study, executor: ClosableExecutor, seconds: float, deadline: float) -> Pace:
    """Time a few fits. Refuse a budget that one trial of each candidate would overrun."""
    needed = {name: recipe for name, recipe in study.plan.recipes.items() if name not in study.optional}
    plan = replace(study.plan, recipes=needed)
    fewest = min(map(plan.fits_of, plan.recipes.values()))
    limit = seconds
    if executor.slots < fewest:
        limit = min(seconds, seconds * len(plan.recipes) / fewest) + WORKER_START_SECONDS
    pace, slow = time_fits(plan, executor, TIMING_SHARE * seconds, limit)
    overrun = time.monotonic() + _needed(pace) - deadline
    if slow or _needed(pace) > seconds or overrun > max(TOLERANCE_SECONDS, seconds / 10):
        slowest = max(plan.recipes, key=lambda name: pace.seconds(name, plan.recipes[name].trials))
        bound = "more than" if slow else "about"
        least = f"{bound} {duration(math.ceil(seconds + overrun))}"
        raise MlselError(
            f"time_budget: {seconds:g} s is too little. With the fewest trials of each candidate the study "
            f'takes {least}, and "{slowest}" takes longest. Raise the budget, use fewer folds, or leave a '
            "candidate out."
        )
    return pace


def _with_portfolio(study: Study, pace: Pace, executor: ClosableExecutor, deadline: float) -> Pace:
    """Take the preset's further candidates in their order, as long as there is time for their own θ."""

    def spare(pace: Pace) -> float:
        listed = _listed(pace.plan.recipes)
        needed = sum(pace.seconds(name, recipe.trials) for name, recipe in listed.items())
        return PORTFOLIO_SHARE * (deadline - time.monotonic()) - needed

    for name in study.optional:
        if spare(pace) < _needed(pace) / 4:  # it is not worth the fit that would time it
            break
        recipes = study.plan.recipes
        own, _ = time_fits(replace(study.plan, recipes={name: recipes[name]}), executor, 0, math.inf)
        taken = {
            each: recipe for each, recipe in recipes.items() if each == name or each in pace.plan.recipes
        }
        larger = replace(
            pace,
            plan=replace(study.plan, recipes=taken),
            fit_seconds=pace.fit_seconds | own.fit_seconds,
            analysis_seconds=pace.analysis_seconds | own.analysis_seconds,
        )
        if spare(larger) < 0:
            break
        pace = larger
    return pace


def _needed(pace: Pace) -> float:
    return sum(pace.seconds(name, recipe.trials) for name, recipe in pace.plan.recipes.items())


def _trials(recipes: dict[str, Recipe]) -> tuple[dict[str, int], dict[str, int]]:
    """Return the fewest trials of each candidate, and the most."""
    fewest = {name: recipe.trials for name, recipe in recipes.items()}
    return fewest, {name: recipe.most_trials or recipe.trials for name, recipe in recipes.items()}


def _with_whole_lists(recipes: dict[str, Recipe], pace: Pace, seconds: float) -> dict[str, Recipe]:
    """Begin with all of a preset's own θ if there is time, since one fit scores several of them at once."""
    listed = _listed(recipes)
    needed = sum(pace.seconds(name, recipe.trials) for name, recipe in listed.items())
    return listed if needed < seconds else recipes


def _listed(recipes: dict[str, Recipe]) -> dict[str, Recipe]:
    _, most = _trials(recipes)
    return {
        name: replace(recipe, trials=max(recipe.trials, min(len(recipe.first), most[name])))
        for name, recipe in recipes.items()
    }


def _settled(recipe: Recipe, walks_grid: bool) -> Recipe:
    """Do as the sampler "auto" does: walk a whole grid, or else search fewer points with TPE."""
    most = recipe.most_trials or recipe.trials
    if recipe.sampler != "grid" or recipe.trials == most or recipe.first:
        return recipe
    if walks_grid:
        return replace(recipe, trials=most)
    return replace(recipe, sampler="tpe", most_trials=most - 1)


def describe_budget(budget: Budget, preset: str | None) -> str:
    """Say which trials a budget granted, in the form that repeats the study."""
    trials = json.dumps(budget.trials, ensure_ascii=False)
    ending = "The time budget is spent"
    if budget.trials == budget.most:
        ending = "The searches ended within the time budget"
    # The trials name the candidates that the budget took, and "thorough" would add the others.
    also = 'set preset to "quick", and ' if preset == "thorough" else ""
    return f"{ending}. To repeat the study, {also}replace time_budget with trials: {trials}"
