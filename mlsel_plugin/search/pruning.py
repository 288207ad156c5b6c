"""Ask an Optuna pruner about one trial, showing it only the trials of earlier rounds."""

import copy
from typing import Any

import numpy as np
import optuna
from optuna.trial import FrozenTrial, TrialState

from mlsel_plugin.search.samplers import direction


class PrunerAdapter:
    """It has a study of its own, since some pruners look at running trials, whose progress is a race."""

    def __init__(self, pruner: Any, earlier: list[FrozenTrial], maximize: bool) -> None:
        self.study = optuna.create_study(
            study_name="search",
            direction=direction(maximize),
            pruner=copy.deepcopy(pruner),
            sampler=optuna.samplers.RandomSampler(0),
        )
        self.study.add_trials(earlier)
        self.trial = self.study.ask()
        self.is_paired = isinstance(pruner, optuna.pruners.WilcoxonPruner)

    def is_hopeless(self, scores: list[float]) -> bool:
        self.trial.report(scores[-1] if self.is_paired else float(np.mean(scores)), len(scores) - 1)
        return self.trial.should_prune()

    def close(self, state: TrialState, value: float | None) -> FrozenTrial:
        return self.study.tell(self.trial, value, state)
