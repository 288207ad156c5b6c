"""Turn the setting `time_budget` into a budget of trials, for a new study or for one that is resumed."""

import json
import math
import time
from dataclasses import replace

from mlsel_plugin.config.planning import Study
from mlsel_plugin.errors import MlselError
from mlsel_plugin.execution.executors import ClosableExecutor
from mlsel_plugin.journal.facts import Facts
from mlsel_plugin.plan.plan import Recipe
from mlsel_plugin.runner.timing import finishing_seconds, time_fits
from mlsel_plugin.search.budget import Budget, Pace
from mlsel_plugin.text import duration

TIMING_SHARE = 0.02
GRID_SHARE = 0.7  # a grid is walked to its end, so it is begun only with time to spare
TOLERANCE_SECONDS, WORKER_START_SECONDS = 3, 5


def budgeted(
    study: Study, executor: ClosableExecutor, began: float, resumed: Facts | None
) -> tuple[Study, Budget | None]:
    """Return the study with its first trials and its samplers settled, and its budget if it has one."""
    if (seconds := study.settings.time_budget) is None:
        return study, None
    deadline, recipes = began + seconds - finishing_seconds(study), study.plan.recipes
    if resumed:
        if resumed.budget_left is not None:
            deadline = began + resumed.budget_left
        pace = Pace(study.plan, executor.slots, dict.fromkeys(recipes, 0))
        notes = resumed.setup.candidates
        recipes = {
            name: replace(_settled(recipe, notes[name].sampler == "grid"), trials=notes[name].trials)
            for name, recipe in recipes.items()
            if name in notes
        } | {name: recipe for name, recipe in recipes.items() if name not in notes}
    else:
        pace = _first_pace(study, executor, seconds, deadline)
        trials, most = _trials(recipes)
        affordable = pace.afford(trials, most, GRID_SHARE * (deadline - time.monotonic()) - _needed(pace))
        recipes = {name: _settled(recipe, affordable[name] == most[name]) for name, recipe in recipes.items()}
        recipes = _with_whole_lists(recipes, pace, deadline - time.monotonic())
    study = replace(study, plan=replace(study.plan, recipes=recipes))
    trials, most = _trials(recipes)
    limit = study.settings.max_fits // (len(recipes) * sum(map(len, study.plan.folding.inner.values())))
    most = {name: max(trials[name], min(most[name], limit)) for name in recipes}
    return study, Budget(replace(pace, plan=study.plan), deadline, most, trials)


def _first_pace(study: Study, executor: ClosableExecutor, seconds: float, deadline: float) -> Pace:
    """Time a few fits. Refuse a budget that one trial of each candidate would overrun."""
    plan = study.plan
    fewest = min(map(plan.fits_of, plan.recipes.values()))
    limit = min(seconds, seconds * len(plan.recipes) / fewest) + WORKER_START_SECONDS
    pace, slow = time_fits(
        plan, executor, TIMING_SHARE * seconds, limit if executor.slots < fewest else seconds
    )
    overrun = time.monotonic() + _needed(pace) - deadline
    if slow or _needed(pace) > seconds or overrun > max(TOLERANCE_SECONDS, seconds / 10):
        slowest = max(plan.recipes, key=lambda name: pace.seconds(name, plan.recipes[name].trials))
        needed = f"{'more than' if slow else 'about'} {duration(math.ceil(seconds + overrun))}"
        raise MlselError(
            f"time_budget: {seconds:g} s is too little. With the fewest trials of each candidate the study "
            f'takes {needed}, and "{slowest}" takes longest. Raise the budget, use fewer folds, or leave a '
            "candidate out."
        )
    return pace


def _needed(pace: Pace) -> float:
    return sum(pace.seconds(name, recipe.trials) for name, recipe in pace.plan.recipes.items())


def _trials(recipes: dict[str, Recipe]) -> tuple[dict[str, int], dict[str, int]]:
    """Return the fewest trials of each candidate, and the most."""
    fewest = {name: recipe.trials for name, recipe in recipes.items()}
    return fewest, {name: recipe.most_trials or recipe.trials for name, recipe in recipes.items()}


def _with_whole_lists(recipes: dict[str, Recipe], pace: Pace, seconds: float) -> dict[str, Recipe]:
    """Begin with all of a preset's own θ if there is time, since one fit scores several of them at once."""
    _, most = _trials(recipes)
    listed = {
        name: replace(recipe, trials=max(recipe.trials, min(len(recipe.first), most[name])))
        for name, recipe in recipes.items()
    }
    needed = sum(pace.seconds(name, recipe.trials) for name, recipe in listed.items())
    return listed if needed < seconds else recipes


def _settled(recipe: Recipe, walks_grid: bool) -> Recipe:
    """Do as the sampler "auto" does: walk a whole grid, or else search fewer points with TPE."""
    most = recipe.most_trials or recipe.trials
    if recipe.sampler != "grid" or recipe.trials == most or recipe.first:
        return recipe
    return (
        replace(recipe, trials=most) if walks_grid else replace(recipe, sampler="tpe", most_trials=most - 1)
    )


def describe_budget(budget: Budget) -> str:
    """Say which trials a budget granted, in the form that repeats the study."""
    trials = json.dumps(budget.trials, ensure_ascii=False)
    ending = (
        "The searches ended within the time budget"
        if budget.trials == budget.most
        else "The time budget is spent"
    )
    return f"{ending}. To repeat the study, replace time_budget with trials: {trials}"
