"""How jobs reach a worker: queued in chunks, and pickled. Their outcomes come back pickled too."""

import pickle
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace

import cloudpickle

from mlsel_plugin.errors import one_line
from mlsel_plugin.search.fitting.shortcuts import size_parameter
from mlsel_plugin.search.plan.jobs import Job, Outcome
from mlsel_plugin.search.plan.plan import Plan


class Backlog:
    """A queue of jobs. Quick jobs are handed out together, in chunks of about `chunk_seconds`.

    Ensembles that differ only in size form one bundle, with the largest first. A bundle goes to one worker,
    which fits the largest and scores the others from its first members.
    """

    def __init__(self, plan: Plan, chunk_seconds: float) -> None:
        self.chunk_seconds = chunk_seconds
        self.size_parameters = {
            name: size_parameter(recipe) for name, recipe in plan.recipes.items() if plan.shortcuts
        }
        self.bundles: OrderedDict[Hashable, list[Job]] = OrderedDict()
        self.seconds: dict[tuple[str, str], float] = {}

    def __len__(self) -> int:
        return len(self.bundles)

    def add(self, jobs: Sequence[Job]) -> None:
        """Put jobs at the end of the queue."""
        for job in jobs:
            size = self.size_parameters.get(job.candidate)
            if size and job.kind in ("fit", "replay") and type(job.theta.values.get(size)) is int:
                self._add_to_bundle(job, size)
            else:
                self.bundles[job] = [job]

    def take(self, slots: int) -> list[Job]:
        """Remove and return the next chunk. It has at most one worker's share of the queue."""
        chunk: list[Job] = []
        seconds = 0.0
        for _ in range(max(1, len(self) // slots)):
            _, bundle = self.bundles.popitem(last=False)
            chunk += bundle
            seconds += self.expected_seconds(chunk[-1])
            if seconds >= self.chunk_seconds:
                break
        return chunk

    def expected_seconds(self, job: Job) -> float:
        """Return how long such jobs have taken lately, or 1 second if none has ended."""
        return self.seconds.get((job.kind, job.candidate), 1.0)

    def record_time(self, job: Job, outcome: Outcome) -> None:
        """Update the moving average of the time that such jobs take."""
        key = job.kind, job.candidate
        so_far = self.seconds.get(key, outcome.seconds)
        self.seconds[key] = 0.7 * so_far + 0.3 * outcome.seconds

    def _add_to_bundle(self, job: Job, size: str) -> None:
        """Put a job with those that differ from it only in the parameter named `size`."""
        key = (job.candidate, job.fold, job.split, job.theta.key_without(size))
        bundle = self.bundles.setdefault(key, [])
        bundle.append(job)
        bundle.sort(key=lambda each: each.theta.values[size], reverse=True)


def pack(value: object, by_name: bool) -> bytes:
    """Pickle a value. Without `by_name`, classes and functions of `__main__` are sent with their code.

    Use `by_name` when the receiver has the same modules, as after a fork. It then gets its own classes, and
    not copies of them.
    """
    if by_name:
        with suppress(pickle.PicklingError, AttributeError):  # a lambda or a local class has no name
            return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    packed: bytes = cloudpickle.dumps(value)
    return packed


def pack_outcome(outcome: Outcome) -> bytes:
    """Pickle an outcome. If its model cannot be pickled, the outcome becomes a failure that says so."""
    try:
        return pack(outcome, by_name=True)
    except Exception as error:
        reason = f"The fitted model cannot be pickled ({one_line(error)})."
        return pack(replace(outcome, outputs={}, error=reason), by_name=True)
