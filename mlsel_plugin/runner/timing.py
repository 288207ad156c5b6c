"""Time a few fits, to tell how long a study will take."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import islice, zip_longest
from statistics import fmean

import optuna
from optuna.samplers import RandomSampler

from mlsel_plugin.config.planning import Study
from mlsel_plugin.execution import executors
from mlsel_plugin.execution.executors import ClosableExecutor
from mlsel_plugin.fitting.shortcuts import size_parameter
from mlsel_plugin.plan.jobs import Job, Outcome, Theta
from mlsel_plugin.plan.plan import Plan, Recipe
from mlsel_plugin.search.budget import Pace
from mlsel_plugin.search.samplers import GridWalk, quiet_optuna
from mlsel_plugin.splitting.splits import InnerPlace
from mlsel_plugin.stopping import interruptible, raise_if_stopped

SAMPLES, MOST_POINTS = 5, 200
DRY_RUN_SECONDS, DRY_RUN_LIMIT = 2, 15
# What follows the last fit, measured on the machine that docs/scaling.md describes.
RECORD_SECONDS, REPORT_SECONDS, MODEL_SECONDS, ROW_SECONDS = 0.5, 2, 2.5, 3e-6
STORE_SECONDS = 3


def time_fits(plan: Plan, executor: ClosableExecutor, enough: float, limit: float) -> tuple[Pace, list[str]]:
    """Fit each candidate once, and on more θ while less than `enough` seconds have passed.

    Return the pace, and the candidates whose first fit had not ended after `limit` seconds.
    """
    started, (fold, split) = time.monotonic(), _typical_split(plan)
    seconds: dict[str, list[float]] = defaultdict(list)
    with quiet_optuna():
        samples = [[(name, own) for own in _sample(recipe)] for name, recipe in plan.recipes.items()]
    for wave in zip_longest(*samples):
        thetas = dict(filter(None, wave))
        jobs = [Job("fit", name, fold, split, 0, theta) for name, own in thetas.items() for theta in own]
        executor.submit(jobs)
        ended: list[tuple[Job, Outcome]] = []
        while len(ended) < len(jobs) and (seconds or time.monotonic() - started < limit):
            ended += executor.collect(wait=True)
            raise_if_stopped()
        for name, own in thetas.items():
            if len(times := [fit.seconds for job, fit in ended if job.candidate == name]) == len(own):
                seconds[name].append(fmean(times))
        if len(ended) < len(jobs) or time.monotonic() - started > enough:
            break
    # A first fit also pays for imports and for the steps that later fits share.
    means = {name: fmean(seconds[name][1:] or seconds[name] or [limit]) for name in plan.recipes}
    slow = [name for name, own in zip(plan.recipes, samples, strict=True) if own and not seconds[name]]
    return Pace(plan, executor.slots, means), slow


def finishing_seconds(study: Study) -> float:
    """Return the time that the record, the report and the model take after the last fit."""
    settings, plan = study.settings, study.plan
    seconds = RECORD_SECONDS + ROW_SECONDS * len(plan.data) * len(plan.recipes) * len(plan.metrics)
    return seconds + (REPORT_SECONDS if settings.report else 0) + (MODEL_SECONDS if settings.log_model else 0)


def expected_seconds(study: Study) -> tuple[float, bool]:
    """Return the time that a study would take on this machine, and whether that is only a lower bound."""
    plan, settings = study.plan, study.settings
    workers = executors.start(plan, settings.n_jobs, None, DRY_RUN_LIMIT)  # in processes that can be stopped
    with interruptible(), closing(workers):
        pace, slow = time_fits(plan, workers, DRY_RUN_SECONDS, DRY_RUN_LIMIT - 1)
    fitting = sum(pace.seconds(name, recipe.trials) for name, recipe in plan.recipes.items())
    return STORE_SECONDS + fitting * (1 + plan.permutations) + finishing_seconds(study), bool(slow)


def _typical_split(plan: Plan) -> InnerPlace:
    """Return the inner split whose size is nearest to the mean."""
    sizes = {
        (fold, k): each.n_train for fold, own in plan.folding.inner.items() for k, each in enumerate(own)
    }
    mean = fmean(sizes.values())
    return min(sizes, key=lambda place: abs(sizes[place] - mean))


def _sample(recipe: Recipe) -> list[list[Theta]]:
    """Return a few θ from all over the search. Those that one ensemble serves are timed together."""
    bundles, size = defaultdict(list), size_parameter(recipe)
    for theta in islice(
        _thetas(recipe), MOST_POINTS if recipe.sampler == "grid" or recipe.first else SAMPLES
    ):
        bundles[theta.key_without(size)].append(theta)
    own = list(bundles.values())
    return own[:: max(1, len(own) // SAMPLES)][:SAMPLES]


def _thetas(recipe: Recipe) -> Iterator[Theta]:
    if recipe.first:
        yield from map(Theta.of, recipe.first)
        return
    is_grid = recipe.sampler == "grid"
    study = optuna.create_study(sampler=GridWalk(recipe.space) if is_grid else RandomSampler(0))
    for _ in range(recipe.most_trials or recipe.trials if is_grid else SAMPLES):
        with suppress(Exception):  # the search reports a space that fails
            yield Theta.of(recipe.space.propose(study.ask()))
