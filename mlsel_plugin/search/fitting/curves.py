"""Take what a fit reports by step, and tell it when the pruner would stop it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from operator import index
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np
import optuna

from mlsel_plugin.search.plan.jobs import Curve, Job, Outcome
from mlsel_plugin.search.pruning import StepJudge
from mlsel_plugin.search.samplers import quiet_optuna

MOST_POINTS = 100


class _Running(threading.local):
    job: Job | None = None
    trial: "FitTrial | None" = None  # of the job's first fit


_running = _Running()


class _EitherDirection:
    """Optuna's callback for LightGBM refuses a metric unless it runs the study's way. Here both ways do."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, optuna.study.StudyDirection)


class FitTrial:
    """What a training function gets as `trial`.

    It has no number and suggests nothing, since a fit may stand for several trials with its θ and rows.
    """

    study = SimpleNamespace(direction=_EitherDirection())

    def __init__(self, judge: StepJudge | None = None) -> None:
        self.judge = judge
        self.values: dict[int, float] = {}
        self.is_pruned = False

    def report(self, value: float, step: int) -> None:
        """Note a loss or a score at a step, such as an epoch. As in Optuna, a step's first value counts."""
        value, step = float(value), index(step)
        if step < 0:
            raise ValueError(f"trial.report got the step {step}. Count the steps from 0.")
        if step not in self.values:
            self.values[step] = value
            if self.judge:
                self.judge.report(value, step)

    def should_prune(self) -> bool:
        """Return whether to give up. After a yes the trial is pruned, however the function ends."""
        if self.judge and not self.is_pruned:
            self.is_pruned = self.judge.should_prune()
        return self.is_pruned

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f'The trial of a training function has report and should_prune, but no "{name}". Suggest θ in '
            "the candidate's space, which may be a function of Optuna's own trial."
        )

    def __deepcopy__(self, memo: object) -> "FitTrial":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # a fitted model may still hold a callback, and must load without mlsel


@contextmanager
def fit_trial() -> Iterator[FitTrial]:
    """Give the trial of a fit that is about to begin. A job's first fit gives its outcome the curve."""
    job = _running.job
    trial = FitTrial()
    if job and _running.trial is None:
        _running.trial = trial
        if job.rivals:
            with quiet_optuna():
                trial.judge = StepJudge(job.rivals)
    try:
        yield trial
    except optuna.TrialPruned:
        trial.is_pruned = True
        raise
    if trial.is_pruned:
        raise optuna.TrialPruned


def run_with_curve(run: Callable[[Job], Outcome], job: Job) -> Outcome:
    """Run a job, and add to its outcome what its fit reported."""
    _running.job = job
    try:
        outcome = run(job)
        trial = _running.trial
    finally:
        _running.job = _running.trial = None
    return outcome if trial is None else _with_curve(outcome, job, trial)


def _with_curve(outcome: Outcome, job: Job, trial: FitTrial) -> Outcome:
    curve: Curve = sorted(trial.values.items())
    if trial.judge:  # later trials are compared with every step
        outcome = replace(outcome, curve=curve, pruner_notes=trial.judge.notes())
    else:
        outcome = replace(outcome, curve=thinned(curve))
    if trial.is_pruned:
        error = (
            "The function raised TrialPruned. A refit needs a model: raise it only if should_prune() says so."
        )
        outcome = replace(outcome, pruned=job.kind == "fit", error=error, traceback=None)
    return replace(outcome, twin=outcome.twin and _with_curve(outcome.twin, job, trial))


def thinned(curve: Curve) -> Curve:
    """Return evenly spaced points of a long curve, with both ends."""
    if len(curve) <= MOST_POINTS:
        return curve
    return [curve[k] for k in np.linspace(0, len(curve) - 1, MOST_POINTS).round().astype(int)]
