"""Ask an Optuna pruner whether a trial should stop early.

The trials of one round run side by side, and which one is ahead depends on the workers. So a pruner is
shown only its own trial and the trials of earlier rounds.
"""

import copy
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import optuna
from optuna.pruners import BasePruner, NopPruner, WilcoxonPruner
from optuna.samplers import RandomSampler
from optuna.storages import InMemoryStorage
from optuna.trial import FrozenTrial, TrialState

from mlsel_plugin.search.samplers import STUDY_NAME, direction, quiet_optuna

MOST_QUESTIONS = 600  # after so many, `can_prune` gives the pruner the benefit of the doubt


def can_prune(pruner: BasePruner, n_splits: int, trials: int, batch: int) -> bool:
    """Return whether the pruner would stop a trial that is bad enough, before its last inner split.

    A pruner of the user's own is taken to, as it may go by θ or by the clock.
    """
    is_optunas = type(pruner).prune.__module__.startswith("optuna.")
    if not is_optunas or isinstance(pruner, NopPruner):
        return True
    with quiet_optuna():
        return any(_may_prune(pruner, maximize, n_splits, trials, batch) for maximize in (False, True))


def _may_prune(pruner: BasePruner, maximize: bool, n_splits: int, trials: int, batch: int) -> bool:
    """Run a made-up search in which each trial is far worse than the last, and worsens with each split."""
    search = SearchPruner(pruner, maximize)
    worse = -1e15 if maximize else 1e15
    for number in range(trials):
        if number % batch == 0:
            search.end_round()
        trial, scores = search.start_trial(), []
        for split in range(1, n_splits + 1):
            scores.append(worse * (number + 1) * (1 + 1e-8 * split))
            if trial.should_prune(scores) and split < n_splits:
                return True
            if number * n_splits + split > MOST_QUESTIONS:
                return True
        trial.end(TrialState.COMPLETE, float(np.mean(scores)))
    return False


class SearchPruner:
    """The pruner of one search, with the trials of the rounds that have ended."""

    def __init__(self, pruner: BasePruner, maximize: bool) -> None:
        self.pruner = pruner
        self.maximize = maximize
        self.earlier: list[FrozenTrial] = []
        self.round: list[PrunerAdapter] = []

    def start_trial(self) -> "PrunerAdapter":
        """Add a trial to this round. Call it in the order of the trials: that order gives their numbers."""
        number = len(self.earlier) + len(self.round)
        self.round.append(PrunerAdapter(self.pruner, self.earlier, self.maximize, number))
        return self.round[-1]

    def end_round(self) -> None:
        """Make this round's trials visible to later ones."""
        self.earlier += [adapter.frozen_trial for adapter in self.round]
        self.round.clear()


class PrunerAdapter:
    """Asks the pruner about one trial, between its inner splits."""

    frozen_trial: FrozenTrial  # set by `end`

    def __init__(
        self, pruner: BasePruner, earlier: Sequence[FrozenTrial], maximize: bool, number: int
    ) -> None:
        self.trial = _new_trial(pruner, earlier, maximize, number)
        self.is_paired = isinstance(pruner, WilcoxonPruner)

    def should_prune(self, scores: list[float]) -> bool:
        """Return whether the trial should stop, given its score on each inner split so far."""
        self.trial.report(scores[-1] if self.is_paired else float(np.mean(scores)), len(scores) - 1)
        return self.trial.should_prune()

    def end(self, state: TrialState, value: float | None) -> None:
        """Record how the trial ended."""
        self.frozen_trial = self.trial.study.tell(self.trial, value, state)


@dataclass(frozen=True, eq=False)
class Rivals:
    """All that a worker needs to judge a trial by the steps of one fit."""

    pruner: BasePruner
    earlier: tuple[FrozenTrial, ...]
    maximize: tuple[bool, ...]
    """Whether greater reported values are better. With both answers, a trial must be bad under both."""
    number: int


class StepJudge:
    """Asks the pruner about one trial, between the steps of a fit."""

    def __init__(self, rivals: Rivals) -> None:
        self.trials = [
            _new_trial(rivals.pruner, rivals.earlier, maximize, rivals.number) for maximize in rivals.maximize
        ]

    def report(self, value: float, step: int) -> None:
        """Note the value at a step."""
        for trial in self.trials:
            trial.report(value, step)

    def should_prune(self) -> bool:
        """Return whether the trial should stop."""
        answers = [trial.should_prune() for trial in self.trials]  # each is asked, as it may take notes
        return all(answers)

    def notes(self) -> dict[str, Any]:
        """Return what the pruner has written on the trial, such as the rungs that it has reached."""
        own = [trial.study.get_trials(deepcopy=False)[-1] for trial in self.trials]
        return {key: value for trial in own for key, value in trial.system_attrs.items()}


def _new_trial(
    pruner: BasePruner, earlier: Sequence[FrozenTrial], maximize: bool, number: int
) -> optuna.Trial:
    """Return a trial in a study of its own, with its own copy of the pruner, as some pruners keep state."""
    study = optuna.create_study(
        storage=_TrialStorage(earlier, maximize, number),
        study_name=STUDY_NAME,  # Hyperband picks a bracket by this name and the trial's number
        direction=direction(maximize),
        pruner=copy.deepcopy(pruner),
        sampler=RandomSampler(0),
    )
    return study.ask()


class _TrialStorage(InMemoryStorage):
    """Holds one trial, and shows the earlier ones beside it. Copying them would take quadratic time."""

    def __init__(self, earlier: Sequence[FrozenTrial], maximize: bool, number: int) -> None:
        super().__init__()
        self.earlier, self.maximize, self.number = earlier, maximize, number

    def create_new_trial(self, study_id: int, template_trial: FrozenTrial | None = None) -> int:
        trial_id = super().create_new_trial(study_id, template_trial)
        self.get_trial(trial_id).number = self.number
        return trial_id

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        earlier = [trial for trial in self.earlier if states is None or trial.state in states]
        own = super().get_all_trials(study_id, deepcopy, states)
        return (copy.deepcopy(earlier) if deepcopy else earlier) + own

    def get_best_trial(self, study_id: int) -> FrozenTrial:
        complete = [trial for trial in self.earlier if trial.state == TrialState.COMPLETE]
        best = max if self.maximize else min
        return best(complete, key=lambda trial: trial.values[0])  # with none, Optuna too raises ValueError
