"""Choose which inner predictions are kept. They measure how unstable a learner is, so a sample will do."""

import math
from functools import cached_property

import numpy as np

from mlsel_plugin.data.dataset import Dataset, Rows
from mlsel_plugin.splitting.splits import Fold, Folding

MOST_FOLDS, MOST_INNER_SPLITS = 5, 30
MOST_VALUES, FEWEST_ROWS = 20_000, 2000


class Probe:
    """A few outer folds, and a sample of the rows in whole groups."""

    def __init__(self, data: Dataset, folding: Folding) -> None:
        self.data, self.folding = data, folding

    @cached_property
    def folds(self) -> set[Fold]:
        """Evenly spread outer folds. Not those with very many inner splits, whose models hardly differ."""
        outer, inner = self.folding.outer, self.folding.inner
        if len(outer) < 2 or self.data.time is not None or self.data.y.ndim > 1:
            return set()
        spread = np.linspace(0, len(outer) - 1, MOST_FOLDS).round().astype(int).tolist()
        return {fold for fold in spread if len(inner[fold]) <= MOST_INNER_SPLITS}

    @cached_property
    def step(self) -> int:
        """One of so many rows or groups is in the sample."""
        columns = 1 if self.data.classes is None else len(self.data.classes)
        return math.ceil(len(self.data) / max(FEWEST_ROWS, MOST_VALUES // columns))

    def among(self, rows: Rows) -> Rows | slice:
        """Return the positions in `rows` of those that are in the sample."""
        if self.step == 1:
            return slice(None)
        return np.flatnonzero((rows if self.data.groups is None else self.data.groups[rows]) % self.step == 0)
