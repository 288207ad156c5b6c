"""Which inner predictions a study keeps."""

import math
from functools import cached_property

import numpy as np

from mlsel_plugin.data.dataset import Dataset, Rows
from mlsel_plugin.data.splitting.splits import Fold, Folding

MOST_FOLDS = 5
MOST_INNER_SPLITS = 30
MOST_VALUES, FEWEST_ROWS = 20_000, 2000
MOST_ROWS_TO_LEARN_FROM, MOST_VALUES_TO_LEARN_FROM = 100_000, 400_000
FEWEST_GROUPS = 200


def instability_folds(folding: Folding, has_time: bool) -> set[Fold]:
    """Return the outer folds whose inner predictions show how unstable a learner is.

    They are evenly spread. Those with very many inner splits are left out, as their models hardly differ.
    """
    if len(folding.outer) < 2 or has_time:
        return set()
    spread = np.linspace(0, len(folding.outer) - 1, MOST_FOLDS).round().astype(int).tolist()
    return {fold for fold in spread if len(folding.inner[fold]) <= MOST_INNER_SPLITS}


class PredictionSample:
    """A few outer folds and a sample of the rows, in whole groups.

    If something is learned from it, it has every fold and far more rows.
    """

    def __init__(self, data: Dataset, folding: Folding, is_learned_from: bool) -> None:
        self.data = data
        self.folding = folding
        self.is_learned_from = is_learned_from

    @cached_property
    def folds(self) -> set[Fold]:
        """The folds whose searches keep predictions."""
        if self.is_learned_from:
            return set(self.folding.folds)
        if self.data.y.ndim > 1:
            return set()
        return instability_folds(self.folding, self.data.time is not None)

    @cached_property
    def step(self) -> int:
        """One of so many rows or groups is in the sample."""
        columns = 1 if self.data.classes is None else len(self.data.classes)
        if not self.is_learned_from:
            return math.ceil(len(self.data) / max(FEWEST_ROWS, MOST_VALUES // columns))
        held = max(sum(len(split.held) for split in splits) for splits in self.folding.inner.values())
        most = min(MOST_ROWS_TO_LEARN_FROM, max(FEWEST_ROWS, MOST_VALUES_TO_LEARN_FROM // columns))
        return math.ceil(min(held, len(self.data)) / most)

    @cached_property
    def _units(self) -> Rows:
        units = self.data.clusters
        if not self.is_learned_from:
            return np.arange(len(self.data)) if units is None else units
        if units is None or units.max() < FEWEST_GROUPS * self.step:  # a few groups would not stand for all
            units = np.arange(len(self.data))
        # At random, since every other row of a table may be of one kind.
        return np.asarray(np.random.default_rng(0).permutation(units.max() + 1)[units])

    def among(self, rows: Rows) -> Rows | slice:
        """Return the positions in `rows` of those that are in the sample."""
        if self.step == 1:
            return slice(None)
        return np.flatnonzero(self._units[rows] % self.step == 0)

    def rows(self, fold: Fold, split: int) -> Rows:
        """Return those of an inner split's held-out rows that are in the sample."""
        held = self.folding.at(fold, split).held
        return held[self.among(held)]
