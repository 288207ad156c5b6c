"""Make one stored fit of each candidate again, to learn whether it would still come out the same.

No digest can see all that a model reads, such as a file or a global variable.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from mlsel_plugin.search.cache import StoredFits
from mlsel_plugin.search.engine import Executor, Observer, run_jobs
from mlsel_plugin.search.plan.jobs import Job, Outcome
from mlsel_plugin.search.plan.plan import Plan
from mlsel_plugin.search.samplers import quiet_optuna
from mlsel_plugin.search.searcher import Searcher

MOST_LOOKED_UP = 5000
TOLERANCE = 1e-6  # another machine's BLAS rounds differently
MORE_TRIES, CHANCE_FACTOR = 2, 30


def stored_examples(
    plan: Plan, stored: StoredFits, candidates: Iterable[str], each: int = 1
) -> dict[Job, Outcome]:
    """Return a stored fit of so many θ of each of these candidates, under the job that repeats it."""
    with quiet_optuna():
        return {job: fit for name in candidates for job, fit in islice(_examples(plan, stored, name), each)}


def changed_fits(examples: dict[Job, Outcome], executor: Executor, allows_chance: bool = False) -> list[Job]:
    """Make the fits again, and return those that differ.

    With `allows_chance`, a score must differ by far more than it does between new fits, so that a model or a
    scorer that never repeats itself is not taken for changed.
    """
    changed = []
    for job, outcome in zip(examples, run_jobs(list(examples), executor), strict=True):
        outcomes = [outcome]
        if allows_chance and _differs(examples[job], outcomes):
            outcomes += run_jobs([replace(job) for _ in range(MORE_TRIES)], executor)
        if _differs(examples[job], outcomes):
            changed.append(job)
    return changed


def _examples(plan: Plan, stored: StoredFits, candidate: str) -> Iterator[tuple[Job, Outcome]]:
    thetas = set()
    for fold in dict.fromkeys([plan.folding.folds[0], plan.folding.delivering]):
        for job in islice(Searcher(plan, candidate, fold, Observer()).first_jobs(), MOST_LOOKED_UP):
            outcome = None if job.theta.key in thetas else stored(job)
            if outcome and not outcome.error:
                thetas.add(job.theta.key)
                yield replace(job, decision=outcome.decision), outcome


def _differs(stored: Outcome, outcomes: list[Outcome]) -> bool:
    due, found = _numbers(stored), list(map(_numbers, outcomes))
    if any(own.keys() != due.keys() for own in found):
        return True
    for key, value in due.items():
        spread = np.ptp([np.nan_to_num(own[key]) for own in found], axis=0).max()
        if not np.allclose(value, found[0][key], TOLERANCE, 1e-12 + CHANCE_FACTOR * spread, equal_nan=True):
            return True
    return False


def _numbers(fit: Outcome) -> dict[tuple[str, str], Any]:
    parts: dict[str, Mapping[str, Any]] = {"train": fit.train, "held": fit.held, "raw": fit.raw_predictions}
    return {(part, name): value for part, values in parts.items() for name, value in values.items()}
