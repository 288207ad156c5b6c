"""Choose where a study's fits run."""

import importlib.util
from typing import Protocol

import joblib

from mlsel_plugin.errors import MlselError
from mlsel_plugin.search.engine import Executor
from mlsel_plugin.search.execution.inline import Inline
from mlsel_plugin.search.execution.pool import Pool
from mlsel_plugin.search.plan.plan import Plan


class ClosableExecutor(Executor, Protocol):
    """An executor that runs `slots` fits at once, and must be closed after use."""

    slots: int

    def close(self) -> None: ...


def start(plan: Plan, n_jobs: int, scheduler: object, fit_timeout: float | None) -> ClosableExecutor:
    """Start the executor that the settings ask for: Dask, this process, or a pool of local workers."""
    if scheduler is not None:
        if fit_timeout is not None:
            raise MlselError("fit_timeout: Dask cannot stop a running fit. Remove fit_timeout or scheduler.")
        if importlib.util.find_spec("distributed") is None:
            raise MlselError('scheduler: Dask is not installed. Run: pip install "dask[distributed]"')
        from mlsel_plugin.search.execution.cluster import Cluster

        return Cluster(plan, scheduler)
    if n_jobs == 1 and fit_timeout is None:
        return Inline(plan)
    slots = n_jobs
    if n_jobs <= 0:  # -1 is all cores, and -2 all but one
        cores = joblib.cpu_count() + 1 + n_jobs
        slots = max(1, cores // plan.threads)
    return Pool(plan, min(slots, plan.n_fits), fit_timeout)
