"""Shared folds: an outer split's inner splits are made of the other outer splits, so that fits coincide."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from mlsel_plugin.data.fingerprints import digest
from mlsel_plugin.data.splitting.divider import Divider
from mlsel_plugin.data.splitting.splits import FINAL, Fold, Folding, InnerSplitId, Split
from mlsel_plugin.errors import MlselError

SHARED = "shared"
FIRST_PERIOD_SHARE = 0.25


def shared_inner_splits(outer: list[Split], repeats: int, divider: Divider) -> dict[Fold, list[Split]]:
    """Return every search's inner splits. The final search takes the outer splits of the first repeat."""
    size = len(outer) // repeats
    inner: dict[Fold, list[Split]] = {}
    for fold, parent in enumerate(outer):
        first = fold - fold % size
        inner[fold] = list(_within(parent, outer[first : first + size]))
        if not inner[fold] and divider.data.time is not None:  # no outer split is earlier than this one
            inner[fold] = list(divider.splits(FIRST_PERIOD_SHARE, parent))
        if not inner[fold] and size > 2:
            raise MlselError(
                f'"shared" finds no other split within the training rows of outer split {fold}. If the rows '
                "are in time order, declare time. Or give a number here."
            )
        if not inner[fold] or size < 2:
            raise MlselError('"shared" needs three or more outer folds. Use more, or give a number here.')
    return inner | {FINAL: outer[:size]}


def _within(parent: Split, others: list[Split]) -> Iterator[Split]:
    """Yield the parts of the other splits that lie in the parent's training rows."""
    is_inside = np.zeros(parent.size, dtype=bool)
    is_inside[parent.train] = True
    for other in others:
        train, held = (rows[is_inside[rows]] for rows in (other.train, other.held))
        if len(train) and len(held):
            yield Split.of(train, held, parent.size, parent)


def rows_key(split: Split) -> tuple[str, str]:
    """Return digests of a split's training rows and of its held-out rows."""
    return digest([split.train]), digest([split.held])


class SharedFits:
    """Which of a study's inner splits train on the same rows."""

    def __init__(self, folding: Folding) -> None:
        by_train: dict[str, dict[str, InnerSplitId]] = defaultdict(dict)
        self.original: dict[InnerSplitId, InnerSplitId] = {}
        """For each split, the one that stands for all that equal it. The final search's come first."""
        for fold in reversed(folding.folds):
            for number, split in enumerate(folding.inner[fold]):
                train, held = rows_key(split)
                self.original[fold, number] = by_train[train].setdefault(held, (fold, number))
        pairs = [list(places.values()) for places in by_train.values() if len(places) == 2]
        self.twins = {place: (a, b) for a, b in pairs if FINAL not in (a[0], b[0]) for place in (a, b)}
        """The pairs of splits that differ only in their held-out rows, by each of the two."""
        self.n_fits = len(set(self.original.values())) - len(self.twins) // 2
        """The fits that a θ needs, if every search tries it."""
