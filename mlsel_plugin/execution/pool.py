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
from mlsel_plugin.selection.plan import Plan
from mlsel_plugin.selection.records import Job, Outcome

CHUNK_SECONDS = 0.025
POLL_SECONDS = 0.002
NAP_SECONDS = 0.012


@dataclass(eq=False)
class _Hand:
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
        self.hands: list[_Hand] = []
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
        if wait and all(len(hand.chunks) > 1 for hand in self.hands):
            time.sleep(NAP_SECONDS)  # all have work in hand, and waking for each quick fit costs them a core
        ended: list[tuple[Job, Outcome]] = []
        readable = connection.wait([hand.pipe for hand in self.hands], 0.1 if wait else 0)
        for hand in list(self.hands):
            if hand.pipe in readable:
                self._read(hand, ended)
            elif self._is_overdue(hand) and not hand.pipe.poll():
                self._replace(hand, ended, f"The fit took longer than fit_timeout ({self.fit_timeout:g} s).")
        self._deal()
        self.polled = time.monotonic()
        return ended

    def close(self) -> None:
        for hand in self.hands:
            _kill(hand.process)
        for hand in self.hands:
            _bury(hand)
        self.hands.clear()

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
        inherited = [ours, *(hand.pipe for hand in self.hands)] if fork else []
        process = context.Process(target=serve, args=(theirs, self.plan if fork else None, inherited))
        process.start()
        theirs.close()
        self.hands.append(hand := _Hand(process, ours, fork))
        if not fork:
            # The worker takes seconds to start reading, and other set-up should not wait for that.
            hand.parcel = threading.Thread(target=_send, args=(hand, packed), daemon=True)
            hand.parcel.start()

    def _deal(self) -> None:
        """Give idle workers a chunk, and busy ones a second where that cannot leave another idle."""
        for held in (0, 1):
            for hand in self.hands:
                if not self.backlog:
                    return
                if not hand.ready or len(hand.chunks) != held:
                    continue
                if (
                    held
                    and len(self.backlog) <= self.slots
                    and self.backlog.expected(hand.jobs[0]) > CHUNK_SECONDS
                ):
                    continue
                chunk = self.backlog.take(self.slots)
                if not held:
                    hand.since = time.monotonic()
                hand.jobs.extend(chunk)
                hand.chunks.append(chunk[-1])
                _send(hand, pack(chunk, by_name=hand.forked))

    def _read(self, hand: _Hand, ended: list[tuple[Job, Outcome]]) -> None:
        while True:
            try:
                message = hand.pipe.recv_bytes()
            except (EOFError, OSError):
                self._replace(hand, ended, None)
                return
            if message == READY:
                hand.ready, self.stillborn = True, 0
            else:
                job, outcome = hand.jobs.popleft(), pickle.loads(message)
                if job is hand.chunks[0]:
                    hand.chunks.popleft()
                self.backlog.learn(job, outcome)
                ended.append((job, outcome))
            hand.since = time.monotonic()
            if not (hand.jobs and hand.pipe.poll()):
                return

    def _is_overdue(self, hand: _Hand) -> bool:
        if self.fit_timeout is None or not (hand.jobs and hand.ready):
            return False
        return time.monotonic() - hand.since > self.fit_timeout * self.plan.fits_in(hand.jobs[0])

    def _replace(self, hand: _Hand, ended: list[tuple[Job, Outcome]], verdict: str | None) -> None:
        self.hands.remove(hand)
        _kill(hand.process)
        _bury(hand)
        self.stillborn += not hand.ready
        if self.stillborn > self.slots + 1:
            raise Halted("Worker processes die as they start. See their messages above, or set n_jobs to 1.")
        retry = []
        if hand.jobs:
            job = hand.jobs.popleft()
            if verdict or job in self.died_once:
                verdict = verdict or f"The worker died twice in this fit (exit code {hand.process.exitcode})."
                ended.append((job, Outcome(error=verdict, lost=True, started=time.time())))
            else:
                self.died_once.add(job)
                retry = [job]
        self.backlog.add(list(hand.jobs))
        self._hire(fork=False)  # by now this process has threads, and a fork could inherit a held lock
        if retry:
            self._reserve(self.hands[-1], retry)

    def _reserve(self, hand: _Hand, jobs: list[Job]) -> None:
        """Make these a new worker's first jobs."""
        assert hand.parcel is not None
        hand.parcel.join()
        hand.jobs.extend(jobs)
        hand.chunks.append(jobs[-1])
        _send(hand, pack(jobs, by_name=False))


def _send(hand: _Hand, message: bytes) -> None:
    with suppress(OSError):  # a dead worker is noticed when its pipe is read
        hand.pipe.send_bytes(message)


def _kill(process: Any) -> None:
    if process.is_alive():
        os.kill(process.pid, getattr(signal, "SIGKILL", signal.SIGTERM))


def _bury(hand: _Hand) -> None:
    hand.process.join()
    if hand.parcel:
        hand.parcel.join()
    hand.pipe.close()
