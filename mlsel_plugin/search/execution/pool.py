"""Run fits in local worker processes. One worker may die or time out without harm to the others."""

import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing import connection
from pathlib import Path

from mlsel_plugin.errors import Halted
from mlsel_plugin.search.execution.process import WorkerProcess
from mlsel_plugin.search.execution.transport import Backlog
from mlsel_plugin.search.execution.watchdog import Watchdog
from mlsel_plugin.search.plan.jobs import Job, Outcome
from mlsel_plugin.search.plan.plan import Plan

CHUNK_SECONDS = 0.025
POLL_SECONDS = 0.002
BUSY_SLEEP_SECONDS = 0.012
WAIT_SECONDS = 0.1
PIPES_PER_WAIT = 60 if sys.platform == "win32" else sys.maxsize  # Windows limits the handles in one call
UNSAFE_TO_FORK = ("torch", "jax", "tensorflow")  # they keep threads that Python cannot see


class Pool:
    """An executor with `slots` worker processes. A worker that dies or times out is replaced."""

    def __init__(self, plan: Plan, slots: int, fit_timeout: float | None) -> None:
        self.plan = plan
        self.slots = slots
        self.fit_timeout = fit_timeout
        self.backlog = Backlog(plan, CHUNK_SECONDS)
        self.ended: list[tuple[Job, Outcome]] = []
        self.retried: set[Job] = set()
        self.failed_starts = 0  # since the last worker that became ready
        self.last_poll = 0.0
        self.workers: list[WorkerProcess] = []
        self.watchdog: Watchdog | None = None
        try:
            self._start_workers(slots, may_fork(plan))
        except BaseException:
            self.close()
            raise

    def submit(self, jobs: Sequence[Job]) -> None:
        """Queue jobs. `collect` sends them to the workers."""
        self.backlog.add(jobs)

    def collect(self, wait: bool) -> list[tuple[Job, Outcome]]:
        """Return the jobs that have ended since the last call. With `wait`, it may block for a moment."""
        if not wait and time.monotonic() - self.last_poll < POLL_SECONDS:
            return []
        self._assign_jobs()
        if wait and all(len(worker.chunk_ends) > 1 for worker in self.workers):
            time.sleep(BUSY_SLEEP_SECONDS)  # waking for each quick fit would take a core from the workers
        readable = self._readable_workers(WAIT_SECONDS if wait else 0)
        for worker in list(self.workers):
            if worker in readable:
                self._read(worker)
            elif not worker.process.is_alive() and not worker.pipe.poll():
                self._replace(worker)  # a child of its fit keeps the pipe open
            elif self._is_overdue(worker) and not worker.pipe.poll():
                self._replace(worker, f"The fit took longer than fit_timeout ({self.fit_timeout:g} s).")
        self._assign_jobs()
        self.last_poll = time.monotonic()
        ended = self.ended
        self.ended = []
        return ended

    def close(self) -> None:
        """Kill the workers, and the processes that their fits started."""
        for worker in self.workers:
            worker.kill()
        if self.watchdog:
            self.watchdog.close()
        for worker in self.workers:
            worker.join()
        self.workers = []
        self.watchdog = None

    def _start_workers(self, count: int, fork: bool) -> None:
        for _ in range(count):
            other_pipes = [worker.pipe for worker in self.workers]
            self.workers.append(WorkerProcess(self.plan, fork, other_pipes))
        # The watchdog starts after the forks, so that no worker inherits its pipe and keeps it open.
        if self.watchdog is None:
            self.watchdog = Watchdog()
        self.watchdog.watch(worker.pid for worker in self.workers)

    def _assign_jobs(self) -> None:
        """Give each idle worker a chunk. Then give busy workers a second, so that they need not wait."""
        for chunks_held in (0, 1):
            for worker in self.workers:
                if not self.backlog:
                    return
                if worker.ready and len(worker.chunk_ends) == chunks_held and self._may_take_more(worker):
                    worker.assign(self.backlog.take(self.slots))

    def _may_take_more(self, worker: WorkerProcess) -> bool:
        """Return False if few jobs are left and this worker is in a slow fit: another may be free first."""
        if not worker.jobs or len(self.backlog) > self.slots:
            return True
        return self.backlog.expected_seconds(worker.jobs[0]) <= CHUNK_SECONDS

    def _readable_workers(self, seconds: float) -> list[WorkerProcess]:
        """Return the workers that have sent a message or closed their pipe. Wait up to `seconds` for one."""
        pipes = [worker.pipe for worker in self.workers]
        groups = [pipes[start : start + PIPES_PER_WAIT] for start in range(0, len(pipes), PIPES_PER_WAIT)]
        if len(groups) > 1:
            seconds = min(seconds, POLL_SECONDS)  # a long wait for one group would delay the others
        readable = {pipe for group in groups for pipe in connection.wait(group, seconds)}
        return [worker for worker in self.workers if worker.pipe in readable]

    def _read(self, worker: WorkerProcess) -> None:
        """Take all the messages that a worker has sent."""
        while True:
            try:
                finished = worker.receive()
            except EOFError:
                self._replace(worker)
                return
            if finished is None:
                self.failed_starts = 0
            else:
                self.backlog.record_time(*finished)
                self.ended.append(finished)
            if not (worker.jobs and worker.pipe.poll()):
                return

    def _is_overdue(self, worker: WorkerProcess) -> bool:
        if self.fit_timeout is None or not (worker.jobs and worker.ready):
            return False
        allowed = self.fit_timeout * self.plan.fits_in(worker.jobs[0])
        return time.monotonic() - worker.job_started > allowed

    def _replace(self, worker: WorkerProcess, error: str | None = None) -> None:
        """Kill a worker and start another. Its running job fails with `error`, or else is tried once more."""
        worker.kill()
        worker.join()
        self.workers.remove(worker)
        if not worker.ready:
            self.failed_starts += 1
        if self.failed_starts > self.slots + 1:
            raise Halted("Worker processes die as they start. See their messages above, or set n_jobs to 1.")
        self._start_workers(1, fork=False)  # by now this process has threads, so a fork is not safe
        if not worker.jobs:
            return
        running, *waiting = worker.jobs
        self.backlog.add(waiting)
        if error is None and running in self.retried:
            error = f"The worker died twice in this fit (exit code {worker.process.exitcode})."
        if error:
            self.ended.append((running, Outcome(error=error, lost=True, started=time.time())))
        else:
            self.retried.add(running)
            self.workers[-1].assign([running])


def may_fork(plan: Plan) -> bool:
    """Return whether a fork is safe: on Linux, with no other thread that could hold a lock."""
    if sys.platform != "linux" or threading.active_count() > 1:
        return False
    if any(name in sys.modules for name in UNSAFE_TO_FORK):
        return False
    uses_polars = type(plan.data.X).__module__.startswith("polars") or _polars_has_threads()
    return not uses_polars


def _polars_has_threads() -> bool:
    """Return whether polars has started its threads. Its import, which MLflow causes, starts none."""
    for name in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):  # that thread has just ended
            if name.read_bytes().startswith((b"polars-0", b"tokio", b"async-executor")):
                return True
    return False
