"""Ask an Optuna pruner whether a trial should stop early.

The trials of one round run side by side, and which one is ahead depends on the workers. So a pruner is
shown only its own trial and the trials of earlier rounds.
"""

import copy
from collections.abc import Container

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
        self.history = optuna.create_study(direction=direction(maximize), sampler=RandomSampler(0))
        self.round: list[PrunerAdapter] = []
        self.started = 0

    def start_trial(self) -> "PrunerAdapter":
        """Add a trial to this round. Call it in the order of the trials: that order gives their numbers."""
        self.round.append(PrunerAdapter(self.pruner, self.history, self.started))
        self.started += 1
        return self.round[-1]

    def end_round(self) -> None:
        """Make this round's trials visible to later ones."""
        self.history.add_trials(adapter.frozen_trial for adapter in self.round)
        self.round.clear()


class PrunerAdapter:
    """Asks the pruner about one trial. It has its own copy of the pruner, as some pruners keep state."""

    frozen_trial: FrozenTrial  # set by `end`

    def __init__(self, pruner: BasePruner, history: optuna.Study, number: int) -> None:
        self.study = optuna.create_study(
            storage=_TrialStorage(history, number),
            study_name=STUDY_NAME,  # Hyperband picks a bracket by this name and the trial's number
            direction=history.direction,
            pruner=copy.deepcopy(pruner),
            sampler=history.sampler,
        )
        self.trial = self.study.ask()
        self.is_paired = isinstance(pruner, WilcoxonPruner)

    def should_prune(self, scores: list[float]) -> bool:
        """Return whether the trial should stop, given its score on each inner split so far."""
        self.trial.report(scores[-1] if self.is_paired else float(np.mean(scores)), len(scores) - 1)
        return self.trial.should_prune()

    def end(self, state: TrialState, value: float | None) -> None:
        """Record how the trial ended."""
        self.frozen_trial = self.study.tell(self.trial, value, state)


class _TrialStorage(InMemoryStorage):
    """Holds one trial, and reads the earlier ones from `history`. Copying them would take quadratic time."""

    def __init__(self, history: optuna.Study, number: int) -> None:
        super().__init__()
        self.history, self.number = history, number

    def create_new_trial(self, study_id: int, template_trial: FrozenTrial | None = None) -> int:
        trial_id = super().create_new_trial(study_id, template_trial)
        self.get_trial(trial_id).number = self.number
        return trial_id

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        return self.history.get_trials(deepcopy, states) + super().get_all_trials(study_id, deepcopy, states)

    def get_best_trial(self, study_id: int) -> FrozenTrial:
        return self.history.best_trial
