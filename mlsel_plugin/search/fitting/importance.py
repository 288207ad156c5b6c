"""Permutation importance of one fitted model, on the test rows of its split."""

import math
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from mlsel_plugin.data.dataset import Dataset, Features, Rows, take
from mlsel_plugin.data.splitting.splits import Split
from mlsel_plugin.search.plan.plan import Plan, Recipe
from mlsel_plugin.search.stopping import raise_if_stopped
from mlsel_plugin.stats.metrics.responses import Floats, Truth

MOST_SHUFFLES, ENOUGH_ROWS = 5, 20_000
BLOCKS = 10
# Given features and their targets, it returns the model's score on each of some samples of those rows.
Score = Callable[[Features, Truth, list[Rows]], list[float]]


def importance(plan: Plan, recipe: Recipe, split: Split, score: Score) -> dict[str, Floats]:
    """Return, for each feature of the study, the "value" by which shuffling it makes the score worse.

    The shuffled values come from the training rows too. Among the test rows alone, a column that is constant
    within one group or one period would not change. Where this is the only split, "blocks" has the values
    with each block of test rows left out in turn.
    """
    data, held = plan.data, split.held
    shuffles = min(MOST_SHUFFLES, math.ceil(ENOUGH_ROWS / len(held)))
    samples = [
        np.arange(len(held)),
        *(_without_each_block(data, held) if len(plan.folding.outer) == 1 else ()),
    ]
    random, pool = np.random.default_rng([plan.seed, int(held[0])]), np.concatenate([split.train, held])
    donors = np.concatenate([random.choice(pool, len(held), replace=False) for _ in range(shuffles)])
    own, rows = data.only(recipe.features), np.tile(held, shuffles)
    X, others, truth = own.features(rows), own.features(donors), Truth.of(data, rows)
    stacked = [sample + shuffle * len(held) for shuffle in range(shuffles) for sample in samples]

    def scores(features: Features) -> Floats:
        raise_if_stopped()
        found: Floats = np.reshape(score(features, truth, stacked), (shuffles, -1)).mean(axis=0)
        return found

    before = scores(own.features(rows))
    sign = -1 if plan.metric.greater_is_better else 1
    changes = np.zeros((len(data.feature_names), len(samples)))
    for place, position in enumerate(recipe.features or range(len(changes))):
        changes[position] = 0 + sign * (scores(_with_column(X, others, place)) - before)  # never -0
    return {"value": changes[:, 0], "blocks": changes[:, 1:]}


def _without_each_block(data: Dataset, held: Rows) -> Iterator[Rows]:
    """Yield the positions in `held` without each block. A block is whole groups, or a run of times."""
    labels = data.time if data.time is not None else data.groups
    units = np.unique(held if labels is None else labels[held], return_inverse=True)[1]
    count = min(BLOCKS, units.max() + 1)
    blocks = units % count if data.time is None else units * count // (units.max() + 1)
    if count > 1:
        yield from (np.flatnonzero(blocks != block) for block in range(count))


def _with_column(X: Features, others: Features, position: int) -> Features:
    """Return a copy of `X` with one column from `others`."""
    if isinstance(X, np.ndarray):
        X = X.copy()
        X[:, position] = others[:, position]
    elif isinstance(X, pd.DataFrame):
        X = X.copy()
        X.isetitem(position, others.iloc[:, position].set_axis(X.index))
    elif hasattr(X, "with_columns"):
        X = X.with_columns(take(others, np.array([position]), axis=1))
    else:
        X = X.set_column(position, X.field(position), others.column(position))
    return X
