"""Find the rows that are copies of one another: equal in features and target, and not by chance."""

from collections.abc import Iterator

import joblib
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from mlsel_plugin.data.dataset import Dataset, Rows
from mlsel_plugin.data.suspects import is_hashable, is_id

Hashes = NDArray[np.uint64]

LEAST_SHARE = 0.02  # fewer rows with a copy hardly move an estimate
COMMON_SHARE = 0.1  # a row that fills more of the table is a common case, which new data will have too
TIMES_CHANCE = 4
MOST_CELLS, MOST_COLUMNS, FEWEST_COLUMNS = 2_000_000, 40, 4  # that are used to judge chance
SPARSE_BLOCKS = 16


def find_copies(data: Dataset) -> Rows | None:
    """Return a number for each row, which its copies share. Return None unless rows repeat beyond chance."""
    target = pd.util.hash_pandas_object(pd.DataFrame(data.y), index=False).to_numpy()
    features = np.zeros(len(data), dtype=np.uint64)
    columns: list[pd.Series] = []
    for column in _compared_columns(data):
        features += _hashes(column, len(columns))
        columns.append(column)
        # Most tables are cleared by their first few columns.
        if len(columns) in (1, 4, 16, 64) and (_equals(features + target) > 0).mean() < LEAST_SHARE:
            return None
    numbers = pd.factorize(features + target)[0]
    sizes = np.bincount(numbers)
    is_copied = (sizes > 1) & (sizes <= COMMON_SHARE * len(data))
    if not columns or sizes[is_copied].sum() < LEAST_SHARE * len(data):
        return None
    distinct = np.flatnonzero(~pd.Series(numbers).duplicated())
    by_chance = _repeats_by_chance(features[distinct], target[distinct])
    tried = np.clip(MOST_CELLS // len(distinct), FEWEST_COLUMNS, MOST_COLUMNS)
    for position in np.unique(np.linspace(0, len(columns) - 1, tried).astype(int)):
        own = _hashes(columns[position].iloc[distinct], position)
        by_chance = max(by_chance, _repeats_by_chance(features[distinct] - own, own))
    if is_copied.sum() <= TIMES_CHANCE * (by_chance + 0.5):
        return None
    copies: Rows = pd.factorize(np.where(is_copied[numbers], numbers, -1 - np.arange(len(data))))[0]
    return copies


def _repeats_by_chance(rest: Hashes, column: Hashes) -> float:
    """Estimate how many distinct rows would repeat by chance, from those that differ in only this column.

    Where rows are equal by chance, others miss being equal by one column. Those near misses, and how often
    that column agrees, give an estimate that holds even if the `rest` of the columns depend on one another.
    """
    agreeing = _equals(column)
    odds = agreeing / (len(column) - 1 - agreeing).clip(min=1)
    return float((_equals(rest) * odds).clip(max=1).sum())


def _equals(hashes: Hashes) -> Rows:
    """Count, for each value, the others that equal it."""
    numbers = pd.factorize(hashes)[0]
    counts: Rows = np.bincount(numbers)[numbers] - 1
    return counts


def _hashes(column: pd.Series, position: int) -> Hashes:
    """Hash each value, differently for each column, so that the sum over a row stands for the row."""
    hashes: Hashes = pd.util.hash_array(
        pd.util.hash_pandas_object(column, index=False).to_numpy() + np.uint64(position)
    )
    return hashes


def _compared_columns(data: Dataset) -> Iterator[pd.Series]:
    """Yield the features in which copies agree. They may differ in an id."""
    for _, column in _features(data).items():
        if not is_hashable(column):
            yield column.map(joblib.hash)
        elif not is_id(column):
            yield column


def _features(data: Dataset) -> pd.DataFrame:
    if data.frame is not None:
        return data.frame
    if sparse.issparse(data.X):
        width = data.X.shape[1]
        blocks = np.arange(width) * SPARSE_BLOCKS // width
        mixer = sparse.csr_array((np.random.RandomState(0).rand(width), (np.arange(width), blocks)))
        return pd.DataFrame((data.X.sorted_indices() @ mixer).toarray())
    if isinstance(data.X, np.ndarray):
        return pd.DataFrame(data.X.reshape(len(data), -1), copy=False)
    return pd.DataFrame({"row": list(data.X)})
