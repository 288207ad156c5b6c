"""Make one stored fit of each candidate again, to learn whether it would still come out the same.

No digest can see all that a model reads, such as a file or a global variable.
"""

from collections.abc import Iterable
from dataclasses import replace
from itertools import islice

import numpy as np

from mlsel_plugin.search.cache import StoredFits
from mlsel_plugin.search.engine import Executor, Observer, run_jobs
from mlsel_plugin.search.plan.jobs import Job, Outcome
from mlsel_plugin.search.plan.plan import Plan
from mlsel_plugin.search.samplers import quiet_optuna
from mlsel_plugin.search.searcher import Searcher

MOST_LOOKED_UP = 5000
TOLERANCE = 1e-6  # another machine's BLAS rounds differently


def stored_examples(plan: Plan, stored: StoredFits, candidates: Iterable[str]) -> dict[Job, Outcome]:
    """Return one stored fit of each of these candidates that has any, under the job that repeats it."""
    with quiet_optuna():
        examples = [_example(plan, stored, name) for name in candidates]
    return dict(filter(None, examples))


def changed_fits(examples: dict[Job, Outcome], executor: Executor) -> dict[Job, Outcome]:
    """Make the fits again, and return the new outcomes of those that differ."""
    outcomes = run_jobs(list(examples), executor)
    return {job: new for job, new in zip(examples, outcomes, strict=True) if not _agree(examples[job], new)}


def _example(plan: Plan, stored: StoredFits, candidate: str) -> tuple[Job, Outcome] | None:
    for fold in dict.fromkeys([plan.folding.folds[0], plan.folding.delivering]):
        for job in islice(Searcher(plan, candidate, fold, Observer()).first_jobs(), MOST_LOOKED_UP):
            outcome = stored(job)
            if outcome and not outcome.error:
                return replace(job, decision=outcome.decision), outcome
    return None


def _agree(a: Outcome, b: Outcome) -> bool:
    for ours, theirs in ((a.train, b.train), (a.held, b.held), (a.raw_predictions, b.raw_predictions)):
        if ours.keys() != theirs.keys():
            return False
        if not all(np.allclose(ours[key], theirs[key], TOLERANCE, 1e-12, equal_nan=True) for key in ours):
            return False
    return True
