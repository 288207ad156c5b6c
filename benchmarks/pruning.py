"""What a pruner saves, and what it does to the test error.

python -m benchmarks.pruning [splits | steps]
"""

import sys
import time

import numpy as np
from optuna.pruners import MedianPruner, SuccessiveHalvingPruner

from benchmarks.common import header, row
from benchmarks.workloads import WORKLOADS
from mlsel_plugin import Candidate, KFoldCV
from mlsel_plugin.config.files.objects import Builder
from mlsel_plugin.config.files.studyfile import Origin
from tests.commands import ROOT
from tests.support import record_of

SEEDS, TRIALS = range(3), 40


def between_splits() -> None:
    header("Data", "Metric", "Pruner", "Fits", "Saved", "Test score", "Change")
    for name in ("auto", "breast-cancer", "credit"):
        work, unpruned = WORKLOADS[name](), None
        study = {
            "candidates": {"model": work.candidate},
            "metric": work.scoring,
            "trials": TRIALS,
            "n_jobs": -1,
        }
        for pruner in (None, "median", "wilcoxon"):
            records = [record_of(work.X, work.y, pruner=pruner, seed=seed, **study) for seed in SEEDS]
            fits, score = np.mean(
                [(len(each.fits), each.conclusions.estimate.value) for each in records], axis=0
            )
            unpruned = unpruned or (fits, score)
            saved, change = f"{1 - fits / unpruned[0]:.0%}", f"{score - unpruned[1]:+.4f}"
            row(
                name,
                records[0].conclusions.metric,
                pruner or "none",
                f"{fits:,.0f}",
                saved,
                f"{score:.4f}",
                change,
            )


def own_training() -> dict[str, Candidate]:
    """The candidates of the example project, with its spaces."""
    origin = Origin("study.yaml", str(ROOT / "projects/own_training"))
    return {name: Builder(origin.folder).candidate(each) for name, each in origin.read().candidates.items()}


def by_step() -> None:
    """Training functions on the credit table, in this process."""
    header("Function", "Pruner", "Pruned", "Processor time", "Saved", "Test log loss", "Change by seed")
    work = WORKLOADS["credit"]()
    y = (work.y == "bad").astype(int)
    pruners = {
        "none": None,
        "median": "median",
        "median after 10 steps": MedianPruner(4, 10),
        "successive halving": SuccessiveHalvingPruner(),
    }
    for name, candidate in own_training().items():
        study = {"candidates": {name: candidate}, "trials": TRIALS, "protocol": KFoldCV(3, test=0.3)}
        unpruned = None
        for label, pruner in pruners.items():
            started = time.process_time()
            records = [record_of(work.X, y, pruner=pruner, seed=seed, **study) for seed in SEEDS]
            seconds = (time.process_time() - started) / len(SEEDS)
            scores = np.array([each.conclusions.estimate.value for each in records])
            share = np.mean([(each.trials["status"] == "pruned").mean() for each in records])
            unpruned = unpruned or (seconds, scores)
            saved = f"{1 - seconds / unpruned[0]:.0%}"
            changes = ", ".join(f"{change:+.4f}" for change in scores - unpruned[1])
            row(name, label, f"{share:.0%}", f"{seconds:.1f} s", saved, f"{scores.mean():.4f}", changes)


if __name__ == "__main__":
    parts = {"splits": between_splits, "steps": by_step}
    for part in sys.argv[1:] or parts:
        parts[part]()
