"""What the analyses share: changing one column of some rows, and the interval of a change in the score."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from mlsel_plugin.data.dataset import Dataset, Features, Rows
from mlsel_plugin.errors import MlselError
from mlsel_plugin.search.plan.plan import Plan
from mlsel_plugin.stats.folds import corrected_se
from mlsel_plugin.stats.intervals import t_quantile
from mlsel_plugin.stats.metrics.responses import Floats

BLOCKS = 10


def check_columns(name: str, data: Dataset, most: int) -> None:
    """Refuse features whose columns the analysis `name` cannot change one by one."""
    columns = len(data.feature_names)
    if not columns or data.frame is None:
        raise MlselError(
            f"{name}: It changes the columns of a DataFrame or a dense 2-D array of features. Give X as one "
            f"of those, or remove {name}."
        )
    if columns > most:
        raise MlselError(
            f"{name}: It predicts the test rows again for each of {columns:,} columns, and the limit is "
            f"{most:,}. Use fewer columns, or remove {name}."
        )


def with_column(X: Features, position: int, column: Features) -> Features:
    """Return a copy of `X` with another column at one position. `column` is a table of the same kind."""
    if isinstance(X, np.ndarray):
        X = X.copy()
        X[:, position] = column[:, 0]
    elif isinstance(X, pd.DataFrame):
        X = X.copy()
        X.isetitem(position, column.iloc[:, 0].set_axis(X.index))
    elif hasattr(X, "with_columns"):
        X = X.with_columns(column)
    else:
        X = X.set_column(position, column.field(0), column.column(0))
    return X


def scored_samples(plan: Plan, held: Rows) -> list[Rows]:
    """Return the sets of positions in `held` to score: all and, in a lone split, all but each block."""
    samples: list[Rows] = [np.arange(len(held))]
    if len(plan.folding.outer) == 1:
        samples += _without_each_block(plan.data, held)
    return samples


def _without_each_block(data: Dataset, held: Rows) -> Iterator[Rows]:
    """Yield the positions in `held` without each block. A block is whole groups, or a run of times."""
    labels = data.time if data.time is not None else data.clusters
    units = np.unique(held if labels is None else labels[held], return_inverse=True)[1]
    count = min(BLOCKS, units.max() + 1)
    blocks = units % count if data.time is None else units * count // (units.max() + 1)
    if count > 1:
        yield from (np.flatnonzero(blocks != block) for block in range(count))


def half_width(by_fold: Floats, by_block: Floats, held_share: float) -> float | None:
    """Return half the 95% interval of a mean over folds. A lone split has the jackknife over its blocks."""
    if len(by_fold) > 1:
        return t_quantile(len(by_fold) - 1) * corrected_se(by_fold.tolist(), held_share)
    if len(by_block) > 1 and np.isfinite(by_block).all():
        return t_quantile(len(by_block) - 1) * math.sqrt((len(by_block) - 1) * by_block.var())
    return None
