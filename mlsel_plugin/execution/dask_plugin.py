"""A study's presence on a Dask worker, whose threads share NumPy's generator and BLAS."""

import pickle
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from distributed import WorkerPlugin, get_worker

from mlsel_plugin.execution.transport import pack_outcome
from mlsel_plugin.fitting.conditions import Conditions
from mlsel_plugin.fitting.worker import Worker
from mlsel_plugin.plan.jobs import Job, Outcome
from mlsel_plugin.seeding import seeded_numpy


class Gate:
    """Lets in any number of fits that ask for the same conditions, or one that must be alone."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.turn = threading.Lock()
        self.inside = 0
        self.company: object = None
        self.settings = ExitStack()

    @contextmanager
    def enter(self, conditions: Conditions, alone: bool) -> Iterator[None]:
        company = object() if alone else conditions.threads
        with self.turn, self.changed:
            self.changed.wait_for(lambda: not self.inside or self.company == company)
            if not self.inside:
                self.settings.enter_context(conditions.of_process())
            self.inside, self.company = self.inside + 1, company
        try:
            with conditions.of_thread():
                yield
        finally:
            with self.changed:
                self.inside -= 1
                if not self.inside:
                    self.settings.close()
                    self.changed.notify_all()


GATE = Gate()


class StudyPlugin(WorkerPlugin):
    def __init__(self, packed_plan: bytes) -> None:
        self.packed_plan = packed_plan

    def setup(self, worker: Any) -> None:
        self.plan = pickle.loads(self.packed_plan)
        self.conditions = Conditions(self.plan.threads, self.plan.sklearn_config)
        self.workers: dict[int, Worker] = {}
        self.draw_globally = {""}  # these candidates fit alone; the blank name is that of permutations

    def run(self, job: Job) -> Outcome:
        """Fit beside other threads. If the global generator moved meanwhile, fit again alone, seeded."""
        thread = threading.get_ident()
        worker = self.workers[thread] = self.workers.get(thread) or Worker(self.plan, self.conditions)
        if job.candidate not in self.draw_globally:
            with GATE.enter(self.conditions, alone=False):
                worker.fitter.stager.seeds_numpy, before = False, _generator_state()
                outcome = worker.run(job)
                if _generator_state() == before:
                    return outcome
            worker = self.workers[thread] = Worker(
                self.plan, self.conditions
            )  # its cache is not to be trusted
        with GATE.enter(self.conditions, alone=True), seeded_numpy(self.plan.seed):
            worker.fitter.stager.seeds_numpy, seeded = True, _generator_state()
            outcome = worker.run(job)
            if _generator_state() != seeded:
                self.draw_globally.add(job.candidate)
            return outcome


def run_chunk(study: str, jobs: bytes) -> list[bytes]:
    plugin: Any = get_worker().plugins[study]
    return [pack_outcome(plugin.run(job)) for job in pickle.loads(jobs)]


def _generator_state() -> bytes:
    return pickle.dumps(np.random.get_state())
