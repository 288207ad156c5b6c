"""Local worker processes, any one of which may die or be stopped without harm to the others."""

import multiprocessing
import os
import pickle
import signal
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing import connection
from typing import Any

from joblib.externals.loky.backend import get_context

from mlsel_plugin.errors import Halted, MlselError, one_line
from mlsel_plugin.execution.backlog import Backlog
from mlsel_plugin.execution.child import READY, serve
from mlsel_plugin.execution.forking import may_fork
from mlsel_plugin.execution.transport import pack
from mlsel_plugin.plan.jobs import Job, Outcome
from mlsel_plugin.plan.plan import Plan

CHUNK_SECONDS = 0.025
POLL_SECONDS = 0.002
NAP_SECONDS = 0.012


@dataclass(eq=False)
class _WorkerProcess:
    process: Any
    pipe: Any
    forked: bool
    jobs: deque[Job] = field(default_factory=deque)
    chunks: deque[Job] = field(default_factory=deque)  # the last job of each chunk that it holds
    ready: bool = False
    since: float = 0.0  # when it began the first of its jobs
    parcel: threading.Thread | None = None


class Pool:
    def __init__(self, plan: Plan, slots: int, fit_timeout: float | None) -> None:
        self.plan, self.slots, self.fit_timeout = plan, slots, fit_timeout
        self.backlog = Backlog(plan, CHUNK_SECONDS)
        self.died_once: set[Job] = set()
        self.stillborn = 0
        self.polled = 0.0
        self.workers: list[_WorkerProcess] = []
        fork = may_fork(plan)
        try:
            for _ in range(slots):
                self._hire(fork)
        except BaseException:
            self.close()
            raise

    def submit(self, jobs: Sequence[Job]) -> None:
        self.backlog.add(jobs)

    def collect(self, wait: bool) -> list[tuple[Job, Outcome]]:
        if not wait and time.monotonic() - self.polled < POLL_SECONDS:
            return []
        self._deal()
        if wait and all(len(worker.chunks) > 1 for worker in self.workers):
            time.sleep(NAP_SECONDS)  # all are busy, and waking for each quick fit costs them a core
        ended: list[tuple[Job, Outcome]] = []
        readable = connection.wait([worker.pipe for worker in self.workers], 0.1 if wait else 0)
        for worker in list(self.workers):
            if worker.pipe in readable:
                self._read(worker, ended)
            elif self._is_overdue(worker) and not worker.pipe.poll():
                self._replace(
                    worker, ended, f"The fit took longer than fit_timeout ({self.fit_timeout:g} s)."
                )
        self._deal()
        self.polled = time.monotonic()
        return ended

    def close(self) -> None:
        for worker in self.workers:
            _kill(worker.process)
        for worker in self.workers:
            _bury(worker)
        self.workers.clear()

    def _hire(self, fork: bool) -> None:
        # Unlike multiprocessing's spawn, loky's does not import the user's script again.
        context = multiprocessing.get_context("fork") if fork else get_context("loky")
        try:
            packed = b"" if fork else pack(self.plan, by_name=False)
        except Exception as error:
            raise MlselError(
                f"The study cannot be sent to worker processes ({one_line(error)}). Set n_jobs to 1."
            ) from None
        ours, theirs = context.Pipe()
        inherited = [ours, *(worker.pipe for worker in self.workers)] if fork else []
        process = context.Process(target=serve, args=(theirs, self.plan if fork else None, inherited))
        process.start()
        theirs.close()
        self.workers.append(worker := _WorkerProcess(process, ours, fork))
        if not fork:
            # The worker takes seconds to start reading, and other set-up should not wait for that.
            worker.parcel = threading.Thread(target=_send, args=(worker, packed), daemon=True)
            worker.parcel.start()

    def _deal(self) -> None:
        """Give idle workers a chunk, and busy ones a second where that cannot leave another idle."""
        for held in (0, 1):
            for worker in self.workers:
                if not self.backlog:
                    return
                if not worker.ready or len(worker.chunks) != held:
                    continue
                if (
                    held
                    and len(self.backlog) <= self.slots
                    and self.backlog.expected(worker.jobs[0]) > CHUNK_SECONDS
                ):
                    continue
                chunk = self.backlog.take(self.slots)
                if not held:
                    worker.since = time.monotonic()
                worker.jobs.extend(chunk)
                worker.chunks.append(chunk[-1])
                _send(worker, pack(chunk, by_name=worker.forked))

    def _read(self, worker: _WorkerProcess, ended: list[tuple[Job, Outcome]]) -> None:
        while True:
            try:
                message = worker.pipe.recv_bytes()
            except (EOFError, OSError):
                self._replace(worker, ended, None)
                return
            if message == READY:
                worker.ready, self.stillborn = True, 0
            else:
                job, outcome = worker.jobs.popleft(), pickle.loads(message)
                if job is worker.chunks[0]:
                    worker.chunks.popleft()
                self.backlog.learn(job, outcome)
                ended.append((job, outcome))
            worker.since = time.monotonic()
            if not (worker.jobs and worker.pipe.poll()):
                return

    def _is_overdue(self, worker: _WorkerProcess) -> bool:
        if self.fit_timeout is None or not (worker.jobs and worker.ready):
            return False
        return time.monotonic() - worker.since > self.fit_timeout * self.plan.fits_in(worker.jobs[0])

    def _replace(self, worker: _WorkerProcess, ended: list[tuple[Job, Outcome]], verdict: str | None) -> None:
        self.workers.remove(worker)
        _kill(worker.process)
        _bury(worker)
        self.stillborn += not worker.ready
        if self.stillborn > self.slots + 1:
            raise Halted("Worker processes die as they start. See their messages above, or set n_jobs to 1.")
        retry = []
        if worker.jobs:
            job = worker.jobs.popleft()
            if verdict or job in self.died_once:
                verdict = (
                    verdict or f"The worker died twice in this fit (exit code {worker.process.exitcode})."
                )
                ended.append((job, Outcome(error=verdict, lost=True, started=time.time())))
            else:
                self.died_once.add(job)
                retry = [job]
        self.backlog.add(list(worker.jobs))
        self._hire(fork=False)  # by now this process has threads, and a fork could inherit a held lock
        if retry:
            self._reserve(self.workers[-1], retry)

    def _reserve(self, worker: _WorkerProcess, jobs: list[Job]) -> None:
        """Make these a new worker's first jobs."""
        assert worker.parcel is not None
        worker.parcel.join()
        worker.jobs.extend(jobs)
        worker.chunks.append(jobs[-1])
        _send(worker, pack(jobs, by_name=False))


def _send(worker: _WorkerProcess, message: bytes) -> None:
    with suppress(OSError):  # a dead worker is noticed when its pipe is read
        worker.pipe.send_bytes(message)


def _kill(process: Any) -> None:
    if process.is_alive():
        os.kill(process.pid, getattr(signal, "SIGKILL", signal.SIGTERM))


def _bury(worker: _WorkerProcess) -> None:
    worker.process.join()
    if worker.parcel:
        worker.parcel.join()
    worker.pipe.close()
