"""The cache of fits. It stands in front of an executor, which gets only the fits that no one has made yet."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from cachetools import LRUCache

from mlsel_plugin.data.splitting.splits import FINAL, InnerSplitId
from mlsel_plugin.search.engine import Executor, Observer
from mlsel_plugin.search.plan.jobs import PREDICTIONS, Job, Outcome
from mlsel_plugin.search.plan.plan import Plan
from mlsel_plugin.search.postprocessing import decided

MOST_BYTES, BYTES_OF_SCORES = 128 * 2**20, 2000
# A candidate, a θ, and the split that stands for all with the same rows: in one study, a fit's content.
Key = tuple[str, str, InnerSplitId]
StoredFits = Callable[[Job], Outcome | None]


class FitCache:
    """Answers a job from the journal, from an earlier study, or from an equal fit of another search.

    A search gets only what it asks for, so no θ and no score passes from one search to another.
    """

    def __init__(
        self, plan: Plan, executor: Executor, observer: Observer, earlier: StoredFits | None = None
    ) -> None:
        self.plan, self.executor, self.observer, self.earlier = plan, executor, observer, earlier
        self.known: LRUCache[Key, Outcome] = LRUCache(MOST_BYTES, getsizeof=_size)
        self.waiting: dict[Key, list[Job]] = {}
        self.running: dict[Job, list[Key]] = {}
        self.recalled: list[tuple[Job, Outcome]] = []  # the observer has these already
        self.answered: list[tuple[Job, Outcome]] = []

    def submit(self, jobs: Sequence[Job]) -> None:
        """Answer the jobs that are known, and queue a fit for the others unless an equal one is running."""
        fits = []
        for job in jobs:
            if self._answer_from(self.observer.recall, job, self.recalled):
                continue
            if job.rivals:  # whether it is pruned depends on its search, so no other fit is equal to it
                fits.append(job)
                continue
            if self.earlier and self._answer_from(self.earlier, job, self.answered):
                continue
            key = self._key(job)
            if key is None:
                fits.append(job)
            elif key in self.known:
                self._answer([job], key, replace(self.known[key], started=time.time()))
            elif key in self.waiting:
                self.waiting[key].append(job)
            else:
                fits.append(self._start(job, key))
        self.executor.submit(fits)

    def collect(self, wait: bool) -> list[tuple[Job, Outcome]]:
        """Return the jobs that have been answered since the last call, and tell the observer of new ones."""
        for job, outcome in self.executor.collect(wait and not (self.recalled or self.answered)):
            if job in self.running:
                self._spread(self.running.pop(job), outcome)
            else:
                self.answered.append((job, outcome))
        self.observer.jobs_ended(self.answered)
        ended, self.recalled, self.answered = self.recalled + self.answered, [], []
        return ended

    def _answer_from(self, stored: StoredFits, job: Job, answers: list[tuple[Job, Outcome]]) -> bool:
        """Add the job's stored outcome to the answers if it has all that the job keeps, and say if it has."""
        outcome = stored(job)
        if outcome is None or not job.is_answered_by(outcome):
            return False
        answers.append((job, outcome))
        return True

    def _key(self, job: Job) -> Key | None:
        """Return the content of a job that another search may have too."""
        shared = self.plan.shared_fits
        if not shared:
            return None
        if job.kind == "fit" and job.split is not None:
            return job.candidate, job.theta.key, shared.original[job.fold, job.split]
        if job.kind in ("refit", "oracle") and self.plan.refits_are_final_fits and isinstance(job.fold, int):
            split = shared.original.get((FINAL, job.fold))  # the final search has only the first repeat
            return split and (job.candidate, job.theta.key, split)
        return None

    def _start(self, job: Job, key: Key) -> Job:
        """Return the fit that answers a job. It is the same whichever search asks first."""
        assert self.plan.shared_fits
        own, twin, keys = key[2], None, [key]
        pair = self.plan.shared_fits.twins.get(own)
        if pair and job.is_data_independent:
            both = [(job.candidate, job.theta.key, split) for split in pair]
            if not any(each in self.waiting for each in both):
                own, twin = pair
                keys = both
        fold, split = own
        # A fit of the final search may stand for an outer refit, which needs the predictions.
        keep = self.plan.outputs_of("fit", fold) | ({PREDICTIONS} if fold == FINAL else set())
        fit = Job("fit", job.candidate, fold, split, job.trial, job.theta, keep, twin=twin)
        self.running[fit] = keys
        self.waiting |= {each: [] for each in keys}
        self.waiting[key].append(job)
        return fit

    def _spread(self, keys: list[Key], outcome: Outcome) -> None:
        """Hand a fit's outcome, and its twin's, to all that wait for them."""
        for key, own in zip(keys, (replace(outcome, twin=None), outcome.twin or outcome), strict=False):
            self._answer(self.waiting.pop(key), key, own)

    def _answer(self, jobs: list[Job], key: Key, outcome: Outcome) -> None:
        """Give each job its own copy of an outcome, with the outputs that it keeps."""
        for job in jobs:
            own = replace(
                outcome, outputs={name: outcome.outputs[name] for name in job.keep & set(outcome.outputs)}
            )
            if job.decision:
                own = decided(self.plan, job, own, job.decision)
            self.answered.append((job, own))
            outcome = replace(outcome, seconds=0)  # its time counts once
        if not outcome.lost and _size(outcome) <= MOST_BYTES:
            self.known[key] = outcome


def _size(outcome: Outcome) -> int:
    parts = [*outcome.outputs.values(), outcome.raw_predictions]
    return BYTES_OF_SCORES + sum(values.nbytes for arrays in parts for values in arrays.values())
