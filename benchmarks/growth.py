"""Time and memory as the fits and the rows grow tenfold. Each study runs in a process of its own, on Linux.

python -m benchmarks.growth
"""

import multiprocessing
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from optuna.distributions import FloatDistribution
from sklearn.linear_model import Ridge

import mlsel_plugin as mlsel
import mlsel_plugin.api.runner.tracked
from benchmarks.common import header, new_store, row, scratch, seconds
from tests.support import linear_data

STUDIES = [(200, 334), (200, 3334), (100_000, 5), (1_000_000, 5), (1_000_000, 0)]  # rows and trials


def study(rows: int, trials: int, results: Any) -> None:
    """Search a ridge regression's penalty. With no trials, run the default study."""
    X, y = linear_data(rows, features=20)
    candidates = {"ridge": mlsel.Candidate(Ridge(), {"alpha": FloatDistribution(1e-3, 1e3, log=True)})}
    settings = {"candidates": candidates, "trials": trials, "sampler": "random"} if trials else {}
    uri = new_store("mlflow")
    took = seconds(lambda: mlsel.run(X, y, n_jobs=2, tracking_uri=uri, progress=False, **settings))
    results.put((took, next(Path().rglob("splits.parquet")).stat().st_size))


def peak_memory(process: Any) -> tuple[int, int]:
    """The driver's resident memory, and that of all its processes with shared pages counted once."""
    driver, own, whole = psutil.Process(process.pid), 0, 0
    while process.is_alive():
        with suppress(psutil.Error):
            sizes = [each.memory_full_info() for each in (driver, *driver.children(recursive=True))]
            own, whole = max(own, sizes[0].rss), max(whole, sum(size.pss for size in sizes))
        time.sleep(0.2)
    return own, whole


def main() -> None:
    header("Rows", "Fits", "Time", "Driver's peak", "All processes' peak", "Stored splits")
    context = multiprocessing.get_context("spawn")
    for rows, trials in STUDIES:
        with scratch():
            results = context.SimpleQueue()
            (process := context.Process(target=study, args=(rows, trials, results))).start()
            peaks = [f"{peak / 1e9:.2f} GB" for peak in peak_memory(process)]
            assert process.exitcode == 0
            took, stored = results.get()
        fits = f"{30 * trials + 6:,}" if trials else "The default study"
        row(f"{rows:,}", fits, f"{took:.1f} s", *peaks, f"{stored / 1e6:.2f} MB")


if __name__ == "__main__":
    main()
