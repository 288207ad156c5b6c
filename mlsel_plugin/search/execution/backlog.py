"""Queue the jobs that wait for a worker, and hand them out in chunks."""

from collections import OrderedDict
from collections.abc import Hashable, Sequence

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
                key = (job.candidate, job.fold, job.split, job.theta.key_without(size))
                self.bundles.setdefault(key, []).append(job)
                self.bundles[key].sort(key=lambda job: -job.theta.values[size or ""])
            else:
                self.bundles[job] = [job]

    def take(self, slots: int) -> list[Job]:
        """Remove and return the next chunk. It has at most one worker's share of the queue."""
        chunk: list[Job] = []
        seconds = 0.0
        for _ in range(max(1, len(self) // slots)):
            chunk += self.bundles.popitem(last=False)[1]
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
        self.seconds[key] = 0.7 * self.seconds.get(key, outcome.seconds) + 0.3 * outcome.seconds
