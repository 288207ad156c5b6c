"""Whether the driver keeps 32 Dask slots busy, with fits that only sleep.

python -m benchmarks.cluster
"""

import time
from typing import Any

import numpy as np
from optuna.distributions import FloatDistribution
from sklearn.base import BaseEstimator, RegressorMixin

import mlsel_plugin as mlsel
import mlsel_plugin.api.runner.tracked
from benchmarks.common import header, new_store, row, scratch
from tests.servers import dask_cluster
from tests.support import linear_data

WORKERS, THREADS, FIT_SECONDS = 4, 8, 0.2


class Sleeper(RegressorMixin, BaseEstimator):
    def __init__(self, guess: float = 0.0) -> None:
        self.guess = guess

    def fit(self, X: Any, y: Any) -> "Sleeper":
        time.sleep(FIT_SECONDS)
        return self

    def predict(self, X: Any) -> Any:
        return np.full(len(X), self.guess)


def load_libraries() -> None:
    import mlsel_plugin.search.execution.cluster  # noqa: F401


def main() -> None:
    header("Trials", "Fits", "Ideal", "Measured", "Share of the ideal speed-up")
    candidates = {"sleeper": mlsel.Candidate(Sleeper(), {"guess": FloatDistribution(-1, 1)})}
    with scratch(), dask_cluster(WORKERS, THREADS) as (client, _):
        uri = new_store("mlflow")
        client.run(load_libraries)
        client.run_on_scheduler(load_libraries)
        for trials in (30, 100):
            started = time.perf_counter()
            result = mlsel.run(
                *linear_data(),
                candidates=candidates,
                trials=trials,
                scheduler=client.scheduler.address,
                tracking_uri=uri,
                log_model=False,
                report=False,
            )
            took, ideal = time.perf_counter() - started, len(result.fits) * FIT_SECONDS / (WORKERS * THREADS)
            row(trials, f"{len(result.fits):,}", f"{ideal:.1f} s", f"{took:.1f} s", f"{ideal / took:.0%}")


if __name__ == "__main__":
    main()
