"""One local worker process: the driver's handle on it, and `serve`, which runs inside it."""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue

from joblib.externals.loky.backend import get_context

from mlsel_plugin.errors import MlselError, one_line
from mlsel_plugin.search.execution.transport import pack, pack_outcome
from mlsel_plugin.search.execution.watchdog import kill_tree
from mlsel_plugin.search.fitting.worker import Worker
from mlsel_plugin.search.plan.jobs import Job, Outcome
from mlsel_plugin.search.plan.plan import Plan

READY = b"ready"
NICENESS = 5  # every worker waits for the driver's proposals, so the driver should not wait for a core


class WorkerProcess:
    """The driver's handle on a worker process, with the jobs that the worker has not finished."""

    def __init__(self, plan: Plan, fork: bool, other_pipes: Sequence[Connection]) -> None:
        self.forked = fork
        self.ready = False  # whether it has loaded the plan
        self.jobs: deque[Job] = deque()
        self.chunk_ends: deque[Job] = deque()  # the last job of each chunk in `jobs`
        self.job_started = 0.0  # when it began the first of `jobs`
        self.plan_sender: threading.Thread | None = None

        packed_plan = b"" if fork else _pack_plan(plan)
        # Unlike multiprocessing's spawn, loky's does not import the user's script again.
        context = multiprocessing.get_context("fork") if fork else get_context("loky")
        own_pipe, child_pipe = context.Pipe()
        self.pipe: Connection = own_pipe
        arguments = (child_pipe, plan, [self.pipe, *other_pipes]) if fork else (child_pipe,)
        with _children_allowed():
            self.process = context.Process(target=serve, args=arguments)
            self.process.start()
        assert self.process.pid is not None
        self.pid: int = self.process.pid
        child_pipe.close()
        if not fork:
            # The worker takes seconds to start reading, and other set-up should not wait for that.
            self.plan_sender = threading.Thread(target=self._send, args=(packed_plan,), daemon=True)
            self.plan_sender.start()

    def assign(self, chunk: list[Job]) -> None:
        """Send the worker a chunk of jobs, to run after those that it has."""
        if self.plan_sender:
            self.plan_sender.join()
        if not self.jobs:
            self.job_started = time.monotonic()
        self.jobs.extend(chunk)
        self.chunk_ends.append(chunk[-1])
        self._send(pack(chunk, by_name=self.forked))

    def receive(self) -> tuple[Job, Outcome] | None:
        """Read one message: a finished job, or None for "ready". Raise EOFError if the worker has died."""
        try:
            message = self.pipe.recv_bytes()
        except OSError as error:
            raise EOFError from error
        self.job_started = time.monotonic()
        if message == READY:
            self.ready = True
            return None
        job = self.jobs.popleft()
        if job is self.chunk_ends[0]:
            self.chunk_ends.popleft()
        return job, pickle.loads(message)

    def kill(self) -> None:
        """Kill the worker and the processes that its fits started. Do not wait for them."""
        kill_tree(self.pid)

    def join(self) -> None:
        """Wait for a killed worker to end, and close its pipe."""
        self.process.join()
        if self.plan_sender:
            self.plan_sender.join()
        self.pipe.close()

    def _send(self, message: bytes) -> None:
        with suppress(OSError):  # a dead worker is noticed when its pipe is read
            self.pipe.send_bytes(message)


def _pack_plan(plan: Plan) -> bytes:
    try:
        return pack(plan, by_name=False)
    except Exception as error:
        raise MlselError(
            f"The study cannot be sent to worker processes ({one_line(error)}). Set n_jobs to 1."
        ) from None


@contextmanager
def _children_allowed() -> Iterator[None]:
    """Let a daemon process, such as a worker of multiprocessing.Pool, start a child.

    multiprocessing forbids that because the child could be left running. Here the watchdog prevents it.
    """
    current = multiprocessing.current_process()
    was_daemon = current.daemon
    current.daemon = False
    try:
        yield
    finally:
        current.daemon = was_daemon


def serve(pipe: Connection, plan: Plan | None = None, inherited: Sequence[Connection] = ()) -> None:
    """Run the jobs that come through `pipe` until it closes, and send back their outcomes.

    A forked worker gets the `plan`, and closes the driver's pipes that it `inherited`. A spawned worker reads
    the plan as its first message.
    """
    _separate_from_driver(pipe)
    for other in inherited:
        other.close()
    inbox: SimpleQueue[bytes] = SimpleQueue()
    # A new thread gets a new OpenMP pool. A forked process's first thread would wait for its parent's.
    threading.Thread(target=_run_jobs, args=(pipe, plan, inbox), daemon=True).start()
    try:
        while True:
            inbox.put(pipe.recv_bytes())
    finally:
        kill_tree(os.getpid())


def _separate_from_driver(pipe: Connection) -> None:
    """Give this process its own signal handlers and process group, and keep the pipe from its children."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the driver decides how a study stops
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if sys.platform != "win32":
        os.nice(NICENESS)
        os.setpgid(0, 0)  # so that the processes that a fit starts can be killed with this one
        for number in (signal.SIGTTIN, signal.SIGTTOU):
            signal.signal(number, signal.SIG_IGN)  # a terminal would suspend a background group that uses it
        # If a fit's child kept the pipe open, the driver could wait for ever for the rest of a message.
        os.set_inheritable(pipe.fileno(), False)
        os.register_at_fork(after_in_child=pipe.close)


def _run_jobs(pipe: Connection, plan: Plan | None, inbox: SimpleQueue[bytes]) -> None:
    """Say that this worker is ready, and then answer each job of each chunk in `inbox`."""
    try:
        worker = Worker(plan or pickle.loads(inbox.get()))
        with worker.conditions.of_process(), worker.conditions.of_thread():
            pipe.send_bytes(READY)
            while True:
                for job in pickle.loads(inbox.get()):
                    pipe.send_bytes(pack_outcome(worker.run(job)))
    except ConnectionError:  # the driver is gone
        kill_tree(os.getpid())
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(1)
