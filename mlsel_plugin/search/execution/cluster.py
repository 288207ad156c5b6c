"""Run fits on a Dask cluster: `Cluster` in the driver, and `StudyPlugin` in each worker."""

import pickle
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import cast

import numpy as np
from distributed import Client, Future, KilledWorker, WorkerPlugin, get_worker

from mlsel_plugin.data.seeding import seeded_numpy
from mlsel_plugin.errors import Halted, MlselError, one_line
from mlsel_plugin.models.functions import is_function
from mlsel_plugin.search.execution.transport import Backlog, pack, pack_outcome
from mlsel_plugin.search.fitting.conditions import Conditions
from mlsel_plugin.search.fitting.worker import Worker
from mlsel_plugin.search.plan.estimators import last_step
from mlsel_plugin.search.plan.jobs import Job, Outcome
from mlsel_plugin.search.plan.plan import Plan

CHUNK_SECONDS = 0.1
WAIT_SECONDS = 0.1
RECOUNT_SECONDS = 2


class Cluster:
    """An executor that sends chunks of jobs to Dask. `scheduler` is an address, a cluster or a Client."""

    def __init__(self, plan: Plan, scheduler: object) -> None:
        self.owns_client = not isinstance(scheduler, Client)
        self.client = scheduler if isinstance(scheduler, Client) else _connect(scheduler)
        self.name = f"mlsel-{uuid.uuid4().hex}"
        self.backlog = Backlog(plan, CHUNK_SECONDS)
        self.running: dict[Future[list[bytes]], list[Job]] = {}
        self.done: SimpleQueue[Future[list[bytes]]] = SimpleQueue()
        self.chunks_sent = 0
        self.is_closed = False
        self.slots = 1
        self.slots_counted_at = 0.0
        try:
            # A plugin brings the data to each worker once, also to those that join later.
            self.client.register_plugin(StudyPlugin(pack(plan, by_name=False)), name=self.name)
        except Exception as error:
            self.close()
            raise MlselError(
                f"scheduler: the workers cannot load the study ({one_line(error)}). Install mlsel and the "
                "candidates' modules on the scheduler and on every worker."
            ) from None
        self._count_slots()

    def submit(self, jobs: Sequence[Job]) -> None:
        """Queue jobs. `collect` sends them to the cluster."""
        self.backlog.add(jobs)

    def collect(self, wait: bool) -> list[tuple[Job, Outcome]]:
        """Return the jobs that have ended since the last call. With `wait`, it may block for a moment."""
        self._count_slots()
        while self.backlog and len(self.running) < 2 * self.slots:
            self._send(self.backlog.take(self.slots))
        try:
            finished = [self.done.get(wait, timeout=WAIT_SECONDS)]
        except Empty:
            return []
        finished += [self.done.get() for _ in range(self.done.qsize())]
        succeeded = [future for future in finished if future.status == "finished"]
        results = {}
        if len(succeeded) > 1:  # one request for all is quicker than one for each
            results = dict(zip(succeeded, self.client.gather(succeeded), strict=True))
        ended: list[tuple[Job, Outcome]] = []
        for future in finished:
            ended += self._outcomes(future, results.get(future))
        return ended

    def close(self) -> None:
        """Cancel the waiting jobs, and remove the study from the workers."""
        if self.is_closed:
            return
        self.is_closed = True
        with suppress(Exception):  # the cluster may be gone
            self.client.cancel(list(self.running))
            self.client.unregister_worker_plugin(self.name)
        if self.owns_client:
            self.client.close()

    def _count_slots(self) -> None:
        """Count the cluster's threads now and then, since workers may join and leave."""
        if time.monotonic() - self.slots_counted_at > RECOUNT_SECONDS:
            self.slots = max(1, sum(self.client.nthreads().values()))
            self.slots_counted_at = time.monotonic()

    def _send(self, jobs: list[Job]) -> None:
        self.chunks_sent += 1
        packed = pack(jobs, by_name=False)
        future = self.client.submit(run_chunk, self.name, packed, key=(self.name, self.chunks_sent))
        self.running[future] = jobs
        future.add_done_callback(self.done.put)

    def _outcomes(self, future: Future[list[bytes]], packed: list[bytes] | None) -> list[tuple[Job, Outcome]]:
        """Return a chunk's outcomes. If it killed its workers, send its jobs again one by one."""
        jobs = self.running.pop(future)
        try:
            outcomes = [pickle.loads(each) for each in packed or future.result()]
        except KilledWorker:
            if len(jobs) == 1:
                lost = Outcome(error="This fit's workers kept dying.", lost=True, started=time.time())
                return [(jobs[0], lost)]
            for job in jobs:
                self._send([job])
            return []
        except Exception as error:
            raise Halted(f"The Dask cluster failed ({one_line(error)}).") from None
        for job, outcome in zip(jobs, outcomes, strict=True):
            self.backlog.record_time(job, outcome)
        return list(zip(jobs, outcomes, strict=True))


def _connect(scheduler: object) -> Client:
    try:
        return Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise MlselError(
            f"scheduler: no Dask scheduler answers there ({one_line(error)}). Check the address."
        ) from None


class FitLock:
    """A lock that is shared by fits with the same thread limit, or held by one fit alone.

    A worker's threads share NumPy's global generator and the BLAS thread limit, so not all fits can run
    together.
    """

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
            self.holders += 1
            self.sharing_key = sharing_key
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
        for name, recipe in self.plan.recipes.items():
            if is_function(last_step(recipe.model)[1]):  # it may use generators that cannot be watched
                self.must_fit_alone.add(name)

    def run(self, job: Job) -> Outcome:
        """Run a job beside other threads. If the global generator was used, run it again alone, seeded."""
        thread = threading.get_ident()
        if thread not in self.workers:
            self.workers[thread] = Worker(self.plan, self.conditions)
        worker = self.workers[thread]
        if self.must_fit_alone.isdisjoint([job.candidate, *job.candidates]):
            with FIT_LOCK.hold(self.conditions, alone=False):
                worker.fitter.stager.seeds_numpy = False
                before = _generator_state()
                outcome = worker.run(job)
                if _generator_state() == before:
                    return outcome
            # The old worker's cache may hold steps that were fitted without the seed.
            worker = Worker(self.plan, self.conditions)
            self.workers[thread] = worker
        with FIT_LOCK.hold(self.conditions, alone=True), seeded_numpy(self.plan.seed):
            worker.fitter.stager.seeds_numpy = True
            before = _generator_state()
            outcome = worker.run(job)
            if _generator_state() != before:
                self.must_fit_alone.add(job.candidate)
            return outcome


def run_chunk(study: str, jobs: bytes) -> list[bytes]:
    """Run pickled jobs with the plugin named `study`, and return their pickled outcomes."""
    plugin = cast(StudyPlugin, get_worker().plugins[study])
    return [pack_outcome(plugin.run(job)) for job in pickle.loads(jobs)]


def _generator_state() -> bytes:
    return pickle.dumps(np.random.get_state())
