"""Run fits on a Dask cluster."""

import pickle
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue

from distributed import Client, Future, KilledWorker

from mlsel_plugin.errors import Halted, MlselError, one_line
from mlsel_plugin.search.execution.backlog import Backlog
from mlsel_plugin.search.execution.dask_plugin import StudyPlugin, run_chunk
from mlsel_plugin.search.execution.transport import pack
from mlsel_plugin.search.plan.jobs import Job, Outcome
from mlsel_plugin.search.plan.plan import Plan

CHUNK_SECONDS = 0.1


class Cluster:
    """An executor that sends chunks of jobs to Dask. `scheduler` is an address, a cluster or a Client."""

    def __init__(self, plan: Plan, scheduler: object) -> None:
        self.owns_client = not isinstance(scheduler, Client)
        try:
            if not isinstance(scheduler, Client):
                scheduler = Client(scheduler, timeout=10, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise MlselError(
                f"scheduler: no Dask scheduler answers there ({one_line(error)}). Check the address."
            ) from None
        self.client: Client = scheduler
        self.name = f"mlsel-{uuid.uuid4().hex}"
        self.backlog = Backlog(plan, CHUNK_SECONDS)
        self.running: dict[Future[list[bytes]], list[Job]] = {}
        self.done: SimpleQueue[Future[list[bytes]]] = SimpleQueue()
        self.chunks_sent = 0
        self.slots, self.slots_counted_at = 1, 0.0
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
        ended: list[tuple[Job, Outcome]] = []
        with suppress(Empty):
            finished = [self.done.get(wait, timeout=0.1)]
            finished += [self.done.get() for _ in range(self.done.qsize())]
            succeeded = [future for future in finished if future.status == "finished"]
            results = (
                dict(zip(succeeded, self.client.gather(succeeded), strict=True)) if len(succeeded) > 1 else {}
            )
            for future in finished:
                ended += self._outcomes(future, results.get(future))
        return ended

    def close(self) -> None:
        """Cancel the waiting jobs, and remove the study from the workers."""
        with suppress(Exception):  # the cluster may be gone, or this may be a second call
            self.client.cancel(list(self.running))
            self.client.unregister_worker_plugin(self.name)
        if self.owns_client:
            self.client.close()

    def _count_slots(self) -> None:
        if time.monotonic() - self.slots_counted_at > 2:
            self.slots, self.slots_counted_at = max(1, sum(self.client.nthreads().values())), time.monotonic()

    def _send(self, jobs: list[Job]) -> None:
        self.chunks_sent += 1
        future = self.client.submit(
            run_chunk, self.name, pack(jobs, by_name=False), key=(self.name, self.chunks_sent)
        )
        self.running[future] = jobs
        future.add_done_callback(self.done.put)

    def _outcomes(self, future: Future[list[bytes]], packed: list[bytes] | None) -> list[tuple[Job, Outcome]]:
        """Return a chunk's outcomes. If it killed its workers, send its jobs again one by one."""
        jobs = self.running.pop(future)
        try:
            outcomes = [pickle.loads(each) for each in packed or future.result()]
        except KilledWorker:
            if len(jobs) == 1:
                return [
                    (jobs[0], Outcome(error="This fit's workers kept dying.", lost=True, started=time.time()))
                ]
            for job in jobs:
                self._send([job])
            return []
        except Exception as error:
            raise Halted(f"The Dask cluster failed ({one_line(error)}).") from None
        for job, outcome in zip(jobs, outcomes, strict=True):
            self.backlog.record_time(job, outcome)
        return list(zip(jobs, outcomes, strict=True))
