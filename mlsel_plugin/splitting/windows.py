"""Rolling windows: every fit of a study trains on the latest times of the past that it was given."""

from dataclasses import replace

import numpy as np

from mlsel_plugin.data.dataset import Rows
from mlsel_plugin.splitting.splits import FINAL, Folding, Split


def windowed(folding: Folding, time: Rows, window: int) -> Folding:
    """Return the same splits, each training on only its last `window` distinct times.

    The inner splits were drawn from the whole past of their outer split. So the fits that choose θ, the one
    that is tested and the one that is delivered all train on a window of the same length.
    """

    def cut(split: Split, parent: Split | None = None) -> Split:
        train = split.train
        first = np.unique(time[train])[-window:][0]
        return Split(split.held, train[time[train] >= first], split.size, parent)

    outer = [cut(split) for split in folding.outer]
    inner = {
        fold: [cut(split, outer[fold] if isinstance(fold, int) else None) for split in splits]
        for fold, splits in folding.inner.items()
    }
    final = cut(folding.at(FINAL, None)) if FINAL in inner else None
    return replace(folding, outer=outer, inner=inner, final=final)
