"""Fits in the caller's own process."""

import time
from collections import deque
from collections.abc import Sequence

from mlsel_plugin.data.seeding import seeded_numpy
from mlsel_plugin.search.execution.transport import Backlog
from mlsel_plugin.search.fitting.worker import Worker
from mlsel_plugin.search.plan.jobs import Job, Outcome
from mlsel_plugin.search.plan.plan import Plan
from mlsel_plugin.search.stopping import raise_if_stopped

TURN_SECONDS = 0.02


class Inline:
    """The executor for n_jobs=1. It makes fits whenever the engine waits for some."""

    slots = 1

    def __init__(self, plan: Plan) -> None:
        self.worker = Worker(plan)
        self.backlog = Backlog(plan, chunk_seconds=0)
        self.chunk: deque[Job] = deque()

    def submit(self, jobs: Sequence[Job]) -> None:
        """Queue jobs. `collect` runs them."""
        self.backlog.add(jobs)

    def collect(self, wait: bool) -> list[tuple[Job, Outcome]]:
        """With `wait`, run jobs for one turn and return them. A job that has begun is always finished."""
        if not wait:
            return []
        ended: list[tuple[Job, Outcome]] = []
        conditions = self.worker.conditions
        deadline = time.monotonic() + TURN_SECONDS
        with conditions.of_process(), conditions.of_thread(), seeded_numpy(self.worker.plan.seed):
            while (self.chunk or self.backlog) and time.monotonic() < deadline:
                if not self.chunk:
                    self.chunk.extend(self.backlog.take(slots=1))
                job = self.chunk.popleft()
                ended.append((job, self.worker.run(job)))
                raise_if_stopped()  # an estimator may have caught Ctrl-C, and returned half trained
        return ended

    def close(self) -> None:
        """Do nothing, as there is no worker to stop."""
