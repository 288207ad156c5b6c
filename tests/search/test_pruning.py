import copy

import numpy as np
import optuna
import pytest
from optuna import pruners
from optuna.distributions import FloatDistribution
from optuna.trial import FrozenTrial, TrialState
from sklearn.linear_model import Ridge

from mlsel_plugin import Candidate, KFoldCV
from mlsel_plugin.search.pruning import SearchPruner, can_prune
from mlsel_plugin.search.samplers import STUDY_NAME, quiet_optuna
from tests.support import linear_data, record_of

X, Y = linear_data(100, noise=2)
WIDE = {"ridge": Candidate(Ridge(), {"alpha": FloatDistribution(1e-3, 1e4, log=True)})}
SCORES = np.random.default_rng(0).normal(size=(40, 6)) + np.random.default_rng(1).normal(size=(40, 1))


@pytest.mark.parametrize("pruner", ["median", "wilcoxon"])
def test_a_pruned_trial_saves_fits_and_cannot_win(pruner):
    record = record_of(X, Y, candidates=WIDE, protocol=KFoldCV(10), trials=20, pruner=pruner)
    pruned = record.trials[record.trials["status"] == "pruned"]
    assert len(pruned) and not pruned["chosen"].any()
    assert (record.fits.groupby("trial").size()[pruned["trial"]] < 10).all()


def splits_scored(pruner, rows, batch):
    """For each row of scores, how many were seen before the pruner stopped its trial."""
    search, counts = SearchPruner(pruner, maximize=False), []
    for start in range(0, len(rows), batch):
        for scores, trial in [(list(row), search.start_trial()) for row in rows[start : start + batch]]:
            counts.append(next((n for n in range(1, 6) if trial.should_prune(scores[:n])), 6))
            if counts[-1] == 6:
                trial.should_prune(scores)
                trial.end(TrialState.COMPLETE, np.mean(scores))
            else:
                trial.end(TrialState.PRUNED, None)
        search.end_round()
    return counts


@pytest.mark.parametrize(
    "name", ["MedianPruner", "WilcoxonPruner", "SuccessiveHalvingPruner", "HyperbandPruner"]
)
def test_rounds_of_one_trial_prune_as_optuna_does(name):
    due = []

    def objective(trial):
        scores = SCORES[trial.number]
        for n in range(1, 7):
            trial.report(scores[n - 1] if name == "WilcoxonPruner" else scores[:n].mean(), n - 1)
            if trial.should_prune() and n < 6:
                due.append(n)
                raise optuna.TrialPruned
        due.append(6)
        return scores.mean()

    with quiet_optuna():
        optuna.create_study(study_name=STUDY_NAME, pruner=getattr(pruners, name)()).optimize(objective, 40)
        assert splits_scored(getattr(pruners, name)(), SCORES, batch=1) == due
    assert min(due) < 6


def test_each_trial_has_its_own_number_and_sees_only_earlier_rounds():
    seen = {}

    class Watcher(pruners.BasePruner):
        def prune(self, study, trial):
            seen[trial.number] = [each.number for each in study.trials]
            return False

    record_of(X, Y, candidates=WIDE, protocol=KFoldCV(2), trials=8, batch=4, pruner=Watcher())
    assert seen == {number: [*range(number // 4 * 4), number] for number in range(8)}


def test_earlier_trials_are_not_copied_for_each_new_one(monkeypatch):
    copies = []

    def counted(trial, memo):
        copies.append(trial.number)
        return copy.copy(trial)

    monkeypatch.setattr(FrozenTrial, "__deepcopy__", counted, raising=False)
    with quiet_optuna():
        splits_scored(pruners.MedianPruner(), SCORES, batch=4)
    assert 0 < len(copies) <= 3 * len(SCORES)


# A pruner, then the splits and trials with which it cannot fire, and the nearest with which it can.
LIMITS = {
    "wilcoxon": (pruners.WilcoxonPruner, (4, 12), (5, 12)),
    "warm-up": (lambda: pruners.MedianPruner(3, 10), (11, 12), (12, 12)),
    "start-up": (lambda: pruners.MedianPruner(5), (3, 8), (3, 9)),
    "one round": (lambda: pruners.MedianPruner(1), (3, 4), (3, 5)),
    "one split": (lambda: pruners.ThresholdPruner(lower=0.5), (1, 4), (2, 1)),
    "halving": (lambda: pruners.SuccessiveHalvingPruner(min_resource=3), (4, 12), (5, 12)),
    "hyperband": (lambda: pruners.HyperbandPruner(3, 9), (4, 30), (5, 30)),
    "patience": (lambda: pruners.PatientPruner(None, patience=2), (4, 4), (5, 4)),
}


@pytest.mark.parametrize("case", LIMITS)
def test_a_pruner_is_idle_just_where_it_can_never_fire(case):
    with quiet_optuna():
        make, never, enough = LIMITS[case]
        assert can_prune(make(), *enough, batch=4) and not can_prune(make(), *never, batch=4)


def test_a_pruner_that_is_meant_to_do_nothing_is_let_through():
    record = record_of(X, Y, candidates=WIDE, protocol=KFoldCV(2), trials=2, pruner=pruners.NopPruner())
    assert set(record.trials["status"]) == {"complete"}
