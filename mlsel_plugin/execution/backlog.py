"""Jobs that wait for a worker, handed out in chunks."""

from collections import OrderedDict
from collections.abc import Hashable, Sequence

from mlsel_plugin.fitting.shortcuts import size_parameter
from mlsel_plugin.plan.jobs import Job, Outcome
from mlsel_plugin.plan.plan import Plan


class Backlog:
    """Quick jobs travel together, and so do ensembles that differ only in size, the largest first."""

    def __init__(self, plan: Plan, chunk_seconds: float) -> None:
        self.chunk_seconds = chunk_seconds
        self.sizes = {name: size_parameter(recipe) for name, recipe in plan.recipes.items() if plan.shortcuts}
        self.bundles: OrderedDict[Hashable, list[Job]] = OrderedDict()
        self.seconds: dict[tuple[str, str], float] = {}

    def __len__(self) -> int:
        return len(self.bundles)

    def add(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            size = self.sizes.get(job.candidate)
            if size and job.kind == "fit" and type(job.theta.values.get(size)) is int:
                key = (job.candidate, job.fold, job.split, job.theta.key_without(size))
                self.bundles.setdefault(key, []).append(job)
                self.bundles[key].sort(key=lambda job: -job.theta.values[size or ""])
            else:
                self.bundles[job] = [job]

    def take(self, slots: int) -> list[Job]:
        """The next chunk: at most a fair share, so that no worker is left without."""
        chunk: list[Job] = []
        seconds = 0.0
        for _ in range(max(1, len(self) // slots)):
            chunk += self.bundles.popitem(last=False)[1]
            seconds += self.expected(chunk[-1])
            if seconds >= self.chunk_seconds:
                break
        return chunk

    def expected(self, job: Job) -> float:
        return self.seconds.get((job.kind, job.candidate), 1.0)

    def learn(self, job: Job, outcome: Outcome) -> None:
        key = job.kind, job.candidate
        self.seconds[key] = 0.7 * self.seconds.get(key, outcome.seconds) + 0.3 * outcome.seconds
