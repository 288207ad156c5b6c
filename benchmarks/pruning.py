"""The fits that a pruner saves, and what it does to the test error.

python -m benchmarks.pruning
"""

import numpy as np

from benchmarks.common import header, row
from benchmarks.workloads import WORKLOADS
from tests.support import record_of

SEEDS, TRIALS = range(3), 40


def main() -> None:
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


if __name__ == "__main__":
    main()
