"""Prune a training function by the steps that it reports, such as epochs.

A trial is judged in its fit on the first inner split, against the fits of earlier rounds on that same split.
Those travel with the job, so the answer does not depend on the workers. Its other fits are ordinary ones.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import optuna
from optuna.pruners import BasePruner, WilcoxonPruner
from optuna.trial import FrozenTrial, TrialState

from mlsel_plugin.models.functions import is_function
from mlsel_plugin.search.engine import Routine
from mlsel_plugin.search.plan.estimators import last_step
from mlsel_plugin.search.plan.jobs import Job, Outcome
from mlsel_plugin.search.plan.plan import Plan, Recipe
from mlsel_plugin.search.pruning import Rivals, SearchPruner

Scored = tuple[list[float], float]  # what a complete trial reported, and its validation score


def prunes_by_step(plan: Plan, recipe: Recipe) -> bool:
    """Return whether the pruner's steps are those that the candidate reports. Wilcoxon's needs splits."""
    model = last_step(recipe.model)[1]
    if plan.pruner is None or isinstance(plan.pruner, WilcoxonPruner):
        return False
    return is_function(model) and bool(model.takes("trial"))


def pruner_of(plan: Plan, recipe: Recipe) -> "SearchPruner | StepPruner | None":
    """Return a new pruner for one search of this candidate."""
    if plan.pruner is None:
        return None
    kind = StepPruner if prunes_by_step(plan, recipe) else SearchPruner
    return kind(plan.pruner, plan.metric.greater_is_better)


class StepPruner:
    """The pruner of one search, with the curves of the rounds that have ended."""

    def __init__(self, pruner: BasePruner, maximize: bool) -> None:
        self.maximize = maximize
        self.rivals = Rivals(pruner, (), directions([], maximize), 0)
        self.scored: list[Scored] = []
        self.round: list[StepTrial] = []

    def start_trial(self) -> "StepTrial":
        """Add a trial to this round. Call it in the order of the trials: that order gives their numbers."""
        number = len(self.rivals.earlier) + len(self.round)
        self.round.append(StepTrial(replace(self.rivals, number=number)))
        return self.round[-1]

    def end_round(self) -> None:
        """Make this round's trials visible to later ones."""
        for trial in self.round:
            values = [value for _, value in trial.first.curve if math.isfinite(value)]
            if values and trial.score is not None:
                self.scored.append((values, trial.score))
        earlier = (*self.rivals.earlier, *(trial.frozen() for trial in self.round))
        self.rivals = replace(self.rivals, earlier=earlier, maximize=directions(self.scored, self.maximize))
        self.round.clear()


class StepTrial:
    """One trial of a `StepPruner`."""

    first: Outcome  # set by `fits`

    def __init__(self, rivals: Rivals) -> None:
        self.rivals = rivals

    def fits(self, jobs: list[Job]) -> Routine[list[Outcome]]:
        """Make the first fit, and the others unless that one is pruned or fails."""
        (self.first,) = yield [replace(jobs[0], rivals=self.rivals)]
        others = yield [] if self.first.error else jobs[1:]
        return [self.first, *others]

    def end(self, state: TrialState, score: float | None) -> None:
        """Record how the trial ended."""
        self.state = state
        self.score = score

    def frozen(self) -> FrozenTrial:
        """Return the trial as Optuna's pruners read it. Its value is the last that it reported."""
        values = dict(self.first.curve)
        last = next(filter(math.isfinite, reversed(values.values())), self.score)
        trial = optuna.trial.create_trial(
            state=self.state,
            value=last if self.state == TrialState.COMPLETE else None,
            intermediate_values=values,
            system_attrs=self.first.pruner_notes,
        )
        trial.number = self.rivals.number
        return trial


def directions(scored: Sequence[Scored], metric_is_maximized: bool) -> tuple[bool, ...]:
    """Return whether greater reported values are better, or both answers if that is not known.

    Optuna takes them to run as the metric does, but many report a loss and choose by a score. Two things
    tell: the way that the curves move early in training, and which curves end in good validation scores.
    """
    if not scored:
        return False, True
    usual = 1 if metric_is_maximized else -1
    trend = np.sign(sum(np.sign(_early_change(values)) for values, _ in scored))
    ends = np.array([values[-1] for values, _ in scored])
    merits = usual * np.array([score for _, score in scored])
    ranking = np.sign(np.sum(np.sign(ends - ends[:, None]) * np.sign(merits - merits[:, None])))
    signs = {trend, ranking} - {0}
    if trend == usual or not signs:
        return (metric_is_maximized,)
    return tuple(bool(sign > 0) for sign in sorted(signs))


def _early_change(values: list[float]) -> float:
    """Return how far the first quarter of a curve lies above its start. Later on, it may overfit."""
    early = values[1 : 2 + len(values) // 4]
    return float(np.median(early)) - values[0] if early else 0.0
