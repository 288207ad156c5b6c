"""Run routines against an executor.

A routine is a generator. It yields a list of jobs or of other routines, and is sent their results in
that order, so its course cannot depend on which job ends first.
"""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from mlsel_plugin.data.splitting.splits import Fold
from mlsel_plugin.search.plan.jobs import Job, Outcome, Search, Trial

T = TypeVar("T")
Routine = Generator[Sequence[Any], list[Any], T]


class Executor(Protocol):
    """Runs jobs, in any order."""

    def submit(self, jobs: Sequence[Job]) -> None:
        """Queue jobs, without waiting for them."""

    def collect(self, wait: bool) -> list[tuple[Job, Outcome]]:
        """Return the jobs that have ended since the last call. With `wait`, it may block for a moment."""


class Observer:
    """Is told of a study's progress, and may know a job's outcome already."""

    def recall(self, job: Job) -> Outcome | None:
        """Return the job's outcome if it is known, so that the job is not run."""
        return None

    def jobs_ended(self, ended: list[tuple[Job, Outcome]]) -> None:
        """These jobs have their outcomes."""

    def fits_decided(self, fits: list[tuple[Job, Outcome]]) -> None:
        """These outcomes, of one trial, replace those that waited for its decision."""

    def predictions_dropped(self, jobs: list[Job]) -> None:
        """The predictions in these jobs' outcomes are needed no more."""

    def trials_granted(self, trials: dict[str, int], seconds_left: float) -> None:
        """A time budget has granted these trials in all. With no time left, they are final."""

    def seconds_to_upload(self) -> float:
        """Return how long it will take to store what has been observed so far."""
        return 0

    def search_started(self, candidate: str, fold: Fold) -> None:
        """A search is about to propose its first θ."""

    def trial_ended(self, candidate: str, fold: Fold, trial: Trial) -> None:
        """A trial is complete, failed or pruned."""

    def search_ended(self, search: Search) -> None:
        """A search has made its choice and its refit."""


class Serial:
    """The simplest executor: one job at a time, in the caller's thread."""

    def __init__(self, run: Callable[[Job], Outcome]) -> None:
        self.run = run
        self.queue: deque[Job] = deque()

    def submit(self, jobs: Sequence[Job]) -> None:
        self.queue.extend(jobs)

    def collect(self, wait: bool) -> list[tuple[Job, Outcome]]:
        if not wait:
            return []
        job = self.queue.popleft()
        return [(job, self.run(job))]


@dataclass(eq=False)
class _Task:
    routine: Routine[Any]
    waiter: "tuple[_Task, int] | None"
    results: Any = None
    missing: int = 0


@dataclass
class _Driver:
    executor: Executor
    ready: deque[_Task] = field(default_factory=deque)
    waiters: dict[Job, tuple[_Task, int]] = field(default_factory=dict)

    def run(self, routine: Routine[T]) -> T:
        self.ready.append(_Task(routine, None))
        while True:
            if self.ready:
                task = self.ready.popleft()
                try:
                    self._start(task, task.routine.send(task.results))
                except StopIteration as stop:
                    if task.waiter is None:
                        result: T = stop.value
                        return result
                    self._answer(*task.waiter, stop.value)
            if self.waiters:
                for job, outcome in self.executor.collect(wait=not self.ready):
                    self._answer(*self.waiters.pop(job), outcome)

    def _start(self, task: _Task, wanted: Sequence[Any]) -> None:
        task.results = [None] * len(wanted)
        task.missing = len(wanted)
        if not wanted:
            self.ready.append(task)
        jobs, routines = [], []
        for slot, item in enumerate(wanted):
            if not isinstance(item, Job):
                routines.append(_Task(item, (task, slot)))
            else:
                self.waiters[item] = task, slot
                jobs.append(item)
        self.ready.extendleft(reversed(routines))  # depth first, so that workers get jobs early
        self.executor.submit(jobs)

    def _answer(self, task: _Task, slot: int, result: Any) -> None:
        task.results[slot] = result
        task.missing -= 1
        if not task.missing:
            self.ready.append(task)


def drive(routine: Routine[T], executor: Executor) -> T:
    """Run the routine to its end, and return its result."""
    return _Driver(executor).run(routine)


def run_jobs(jobs: Sequence[Job], executor: Executor) -> list[Outcome]:
    """Run some jobs, and return their outcomes in the same order."""

    def routine() -> Routine[list[Outcome]]:
        return (yield jobs)

    return drive(routine(), executor)
