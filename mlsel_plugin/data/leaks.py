"""Warn, before any fit, of a feature that gives the target away."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mlsel_plugin.data.dataset import Dataset
from mlsel_plugin.data.suspects import is_hashable
from mlsel_plugin.models.preprocessing import kind_of

MOST_ROWS = 100_000


@dataclass(frozen=True)
class Finding:
    """A warning, with a code that docs/warnings.md explains."""

    code: str
    message: str


def target_leaks(data: Dataset, vouched_for: Collection[str]) -> Iterator[Finding]:
    """Warn of each other feature that alone predicts the target almost perfectly."""
    if data.frame is None or data.y.ndim > 1:
        return
    target = (data.y if data.codes is None else data.codes)[:MOST_ROWS].astype(float)
    classes = 0 if data.classes is None else len(data.classes)
    for name, column in data.frame.head(MOST_ROWS).items():
        known = column.notna().to_numpy()
        if known.mean() < 0.5 or known.sum() < 20 or not np.ptp(target[known]) or not is_hashable(column):
            continue
        if str(name) in vouched_for:
            continue
        if _follows(column[known], target[known]) or _names_classes(column[known], target[known], classes):
            yield Finding(
                "target_leak",
                f'The feature "{name}" all but equals the target. Drop it. If it is really known at the '
                f'time of prediction, make it the baseline to beat: {{"column": "{name}"}}, or a model with '
                "it as `features`.",
            )


def _follows(column: pd.Series, target: NDArray[np.float64]) -> bool:
    if kind_of(column) != "number" or column.dtype.kind == "m":
        return False
    x = column.to_numpy(dtype=float)
    return bool(np.isfinite(x).all() and np.ptp(x) and abs(np.corrcoef(x, target)[0, 1]) > 0.99)


def _names_classes(column: pd.Series, target: NDArray[np.float64], classes: int) -> bool:
    """Say whether a column of few values removes 98% of the errors that the commonest class makes."""
    if not classes:
        return False
    levels, values = pd.factorize(column)
    if len(values) > min(len(target) / 10, 4 * classes):
        return False
    table = np.zeros((len(values), classes))
    np.add.at(table, (levels, target.astype(int)), 1)
    errors = len(target) - table.max(axis=1).sum()
    return bool(errors <= 0.02 * (len(target) - table.sum(axis=0).max()))
