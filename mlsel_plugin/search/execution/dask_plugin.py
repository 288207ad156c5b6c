"""The code that runs inside a Dask worker.

A worker's threads share NumPy's global generator and the BLAS thread limit, so not all fits can run together.
"""

import pickle
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import cast

import numpy as np
from distributed import WorkerPlugin, get_worker

from mlsel_plugin.data.seeding import seeded_numpy
from mlsel_plugin.search.execution.transport import pack_outcome
from mlsel_plugin.search.fitting.conditions import Conditions
from mlsel_plugin.search.fitting.worker import Worker
from mlsel_plugin.search.plan.jobs import Job, Outcome


class FitLock:
    """A lock that is shared by fits with the same thread limit, or held by one fit alone."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.queue = threading.Lock()  # keeps later fits from passing one that waits
        self.holders = 0
        self.sharing_key: object = None
        self.settings = ExitStack()

    @contextmanager
    def hold(self, conditions: Conditions, alone: bool) -> Iterator[None]:
        """Wait for the lock, and apply `conditions` while it is held."""
        sharing_key = object() if alone else conditions.threads
        with self.queue, self.changed:
            self.changed.wait_for(lambda: not self.holders or self.sharing_key == sharing_key)
            if not self.holders:
                self.settings.enter_context(conditions.of_process())
            self.holders, self.sharing_key = self.holders + 1, sharing_key
        try:
            with conditions.of_thread():
                yield
        finally:
            with self.changed:
                self.holders -= 1
                if not self.holders:
                    self.settings.close()
                    self.changed.notify_all()


FIT_LOCK = FitLock()


class StudyPlugin(WorkerPlugin):
    """Keeps a study's plan on a Dask worker, and runs its jobs there."""

    def __init__(self, packed_plan: bytes) -> None:
        self.packed_plan = packed_plan

    def setup(self, worker: object) -> None:
        """Load the plan. Dask calls this once on each worker."""
        self.plan = pickle.loads(self.packed_plan)
        self.conditions = Conditions(self.plan.threads, self.plan.sklearn_config)
        self.workers: dict[int, Worker] = {}
        # The candidates that draw from NumPy's global generator. Permutation jobs have the blank name.
        self.must_fit_alone = {""}

    def run(self, job: Job) -> Outcome:
        """Run a job beside other threads. If the global generator was used, run it again alone, seeded."""
        thread = threading.get_ident()
        worker = self.workers[thread] = self.workers.get(thread) or Worker(self.plan, self.conditions)
        if job.candidate not in self.must_fit_alone:
            with FIT_LOCK.hold(self.conditions, alone=False):
                worker.fitter.stager.seeds_numpy, before = False, _generator_state()
                outcome = worker.run(job)
                if _generator_state() == before:
                    return outcome
            # The old worker's cache may hold steps that were fitted without the seed.
            worker = self.workers[thread] = Worker(self.plan, self.conditions)
        with FIT_LOCK.hold(self.conditions, alone=True), seeded_numpy(self.plan.seed):
            worker.fitter.stager.seeds_numpy, seeded = True, _generator_state()
            outcome = worker.run(job)
            if _generator_state() != seeded:
                self.must_fit_alone.add(job.candidate)
            return outcome


def run_chunk(study: str, jobs: bytes) -> list[bytes]:
    """Run pickled jobs with the plugin named `study`, and return their pickled outcomes."""
    plugin = cast(StudyPlugin, get_worker().plugins[study])
    return [pack_outcome(plugin.run(job)) for job in pickle.loads(jobs)]


def _generator_state() -> bytes:
    return pickle.dumps(np.random.get_state())
