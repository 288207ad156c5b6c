"""Bootstrap samples of the rows of one split."""

from collections.abc import Iterator

import numpy as np

from mlsel_plugin.data.dataset import Rows
from mlsel_plugin.stats.influences import influences
from mlsel_plugin.stats.metrics.built_in import Metric
from mlsel_plugin.stats.metrics.held_out import HeldOut
from mlsel_plugin.stats.metrics.responses import Floats

RESAMPLES = 1000
FEW_RESAMPLES = 200
MANY_ROWS = 20_000


def bootstrap_samples(units: Rows, seed: int, count: int | None = None) -> Iterator[Rows]:
    """Yield samples of whole units, as positions. One seed gives every model the same ones, so they pair."""
    if not count:
        count = FEW_RESAMPLES if len(units) > MANY_ROWS else RESAMPLES
    distinct, unit_of_row = np.unique(units, return_inverse=True)
    n_units = len(distinct)
    random = np.random.default_rng(seed)
    for _ in range(count):
        times_drawn = np.bincount(random.integers(n_units, size=n_units), minlength=n_units)
        yield np.repeat(np.arange(len(units)), times_drawn[unit_of_row])


def bootstrap_scores(metric: Metric, held: HeldOut, seed: int) -> Floats:
    """Return the metric on each bootstrap sample of a single split. Nothing if the rows are not at hand."""
    if metric.scorer or not held.splits:
        return held.draws.get(metric.name, np.empty(0))
    (split,) = held.splits
    if (metric.name, seed) not in split.draws:
        samples = _samples_of(held, seed)
        scores = [metric.or_nan(split.truth.at(rows), split.responses.at(rows)) for rows in samples]
        split.draws[metric.name, seed] = np.array(scores)
    return split.draws[metric.name, seed]


def quick_bootstrap_scores(metric: Metric, held: HeldOut, seed: int) -> Floats:
    """Return `bootstrap_scores` to first order, from the rows' influences."""
    pulls = held.shares * influences(metric, held)
    score = held.scores[metric.name][0]
    return np.array([score + pulls[rows].sum() for rows in _samples_of(held, seed)])


def _samples_of(held: HeldOut, seed: int) -> Iterator[Rows]:
    """Return samples of the held-out groups, or else of the held-out rows."""
    units = np.arange(len(held.rows)) if held.groups is None else held.units
    return bootstrap_samples(units, seed)
