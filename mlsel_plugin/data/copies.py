"""Find the rows that are copies of one another: equal or nearly so, and not by chance."""

from collections.abc import Iterable, Iterator

import joblib
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from mlsel_plugin.data.dataset import Dataset, Rows
from mlsel_plugin.data.suspects import is_hashable, is_id, runs

Hashes = NDArray[np.uint64]

LEAST_SHARE = 0.02  # fewer rows with a copy hardly move an estimate
COMMON_SHARE = 0.1  # a row that fills more of the table is a common case, which new data will have too
TIMES_CHANCE = 4
MOST_CELLS, MOST_COLUMNS, FEWEST_COLUMNS = 2_000_000, 40, 4  # that are used to judge chance
SPARSE_BLOCKS = 16
# The search for near copies looks at so many rows. It goes by continuous columns, which have many values.
SEARCHED_ROWS, SAMPLED_ROWS, MANY_VALUES = 20_000, 500, 50
MOST_NEAR_COPIES = 4  # of a row, on average. More are a group, or the replicates of an experiment.
NEAR_TARGETS = 0.1  # the share of the target's variance that may lie within near copies


def find_copies(data: Dataset) -> Rows | None:
    """Return a number for each row, which its copies share. Return None unless rows repeat beyond chance."""
    target = pd.util.hash_pandas_object(pd.DataFrame(data.y), index=False).to_numpy()
    table = _features(data)
    found = [_equal_rows(_compared_columns(table), target), _near_copies(table, data)]
    return min((copies for copies in found if copies is not None), key=np.max, default=None)


def _equal_rows(compared: Iterable[pd.Series], target: Hashes) -> Rows | None:
    """Number the rows by these columns and the target, if more of them are equal than chance explains."""
    size = len(target)
    features = np.zeros(size, dtype=np.uint64)
    columns: list[pd.Series] = []
    for column in compared:
        features += _hashes(column, len(columns))
        columns.append(column)
        # Most tables are cleared by their first few columns.
        if len(columns) in (1, 4, 16, 64) and (_equals(features + target) > 0).mean() < LEAST_SHARE:
            return None
    numbers = pd.factorize(features + target)[0]
    sizes = np.bincount(numbers)
    is_copied = (sizes > 1) & (sizes <= COMMON_SHARE * size)
    if not columns or sizes[is_copied].sum() < LEAST_SHARE * size:
        return None
    distinct = np.flatnonzero(~pd.Series(numbers).duplicated())
    by_chance = _repeats_by_chance(features[distinct], target[distinct])
    tried = np.clip(MOST_CELLS // len(distinct), FEWEST_COLUMNS, MOST_COLUMNS)
    for position in np.unique(np.linspace(0, len(columns) - 1, tried).astype(int)):
        own = _hashes(columns[position].iloc[distinct], position)
        by_chance = max(by_chance, _repeats_by_chance(features[distinct] - own, own))
    if is_copied.sum() <= TIMES_CHANCE * (by_chance + 0.5):
        return None
    copies: Rows = pd.factorize(np.where(is_copied[numbers], numbers, -1 - np.arange(size)))[0]
    return copies


def _near_copies(table: pd.DataFrame, data: Dataset) -> Rows | None:
    """Find the rows that agree in continuous columns, but for rounding.

    They may also differ in a few columns, such as a stamp of their export, or else a little in the target.
    """
    spread = np.unique(np.linspace(0, table.shape[1] - 1, MOST_COLUMNS).astype(int))
    target = pd.Series(data.y.reshape(len(data), -1)[:, 0])
    if data.task != "regression":
        target = pd.Series(pd.factorize(target)[0])
    columns = [*_compared_columns(table.iloc[:, spread]), target]
    continuous = [k for k, column in enumerate(columns) if _is_continuous(column)]
    if len(continuous) < 2:
        return None
    # Rows that are near in one column bring their copies along.
    rows = np.sort(np.argsort(_numbers(columns[continuous[0]]))[:SEARCHED_ROWS])
    hashes = [_hashes(_as_rounded(column.iloc[rows]), k) for k, column in enumerate(columns)]
    first = _first_alike([hashes[k] for k in continuous])
    if first is None:
        return None
    is_repeat = first != np.arange(len(rows))
    agreeing = [k for k, own in enumerate(hashes) if (own == own[first])[is_repeat].mean() > 0.75]
    if len(columns) - len(agreeing) >= len(set(agreeing).intersection(continuous)):
        return None
    if len(columns) - 1 in agreeing:
        *features, last = (_as_rounded(columns[k]) for k in agreeing)
        return _equal_rows(features, _hashes(last, len(columns)))
    values = _numbers(target.iloc[rows])
    within = np.square(values - values[first])[is_repeat].mean() / 2
    if len(agreeing) < len(columns) - 1 or within > NEAR_TARGETS * _numbers(target).var():
        return None
    return _equal_rows([_as_rounded(columns[k]) for k in agreeing], np.zeros(len(data), dtype=np.uint64))


def _first_alike(columns: list[Hashes]) -> Rows | None:
    """Return each row's first equal, by the columns that have ties or all but one. None if few have one."""
    tied = [column for column in columns if (_equals(column) > 0).mean() >= LEAST_SHARE]
    if len(tied) < 2:
        return None
    total = np.sum(tied, axis=0)
    keys = [total, *(total - column for column in tied)] if len(tied) > 2 else [total]
    for key in keys:
        numbers = pd.factorize(key)[0]
        sizes = np.bincount(numbers)
        repeated = sizes[sizes > 1]
        if repeated.sum() >= LEAST_SHARE * len(key) and repeated.mean() <= MOST_NEAR_COPIES:
            first: Rows = np.unique(numbers, return_index=True)[1][numbers]
            return first
    return None


def _is_continuous(column: pd.Series) -> bool:
    sample = column.iloc[runs(len(column), SAMPLED_ROWS)]
    return column.dtype.kind in "iuf" and sample.nunique() >= np.clip(len(sample) / 3, 10, MANY_VALUES)


def _numbers(column: pd.Series) -> NDArray[np.float64]:
    numbers: NDArray[np.float64] = column.to_numpy(dtype=float, na_value=np.nan)
    return numbers


def _as_rounded(column: pd.Series) -> pd.Series:
    """Round all fractions as a part of them was: to some decimals or digits, or else to 32 bits."""
    if column.dtype.kind != "f":
        return column
    values = _numbers(column)
    sample = np.unique(values[:: len(values) // SEARCHED_ROWS + 1])
    sample = sample[np.isfinite(sample)]
    if (sample == sample.round()).all():
        return column
    with np.errstate(all="ignore"):
        readings = [values, *_roundings(values, sample[:: len(sample) // SAMPLED_ROWS + 1])]
        rounded = [pd.Series(reading.astype(np.float32) + 0) for reading in readings]  # -0 becomes 0
    return rounded[0] if len(rounded) == 1 else min(rounded, key=pd.Series.nunique)


def _roundings(values: NDArray[np.float64], sample: NDArray[np.float64]) -> Iterator[NDArray[np.float64]]:
    """Yield the values rounded to the decimals, and to the digits, at which many of the sample end."""
    for scale, places in ((np.ones_like, np.arange(8)), (_first_digit, np.arange(4, 8))):
        scaled = sample / scale(sample) * 10.0 ** places[:, None]
        ending = np.count_nonzero(np.abs(scaled - scaled.round()) < 1e-6, axis=1)
        # Of the values that end by one place, chance lets a tenth end by the place before.
        is_heaped = (ending[:-1] >= 5) & (ending[:-1] > 0.7 * ending[1:]) & (ending[:-1] < len(sample))
        if is_heaped.any():
            yield np.round(values / scale(values), places[is_heaped.argmax()]) * scale(values)


def _first_digit(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the power of ten at which each value begins."""
    powers: NDArray[np.float64] = 10 ** np.floor(np.log10(np.where(values == 0, 1, np.abs(values))))
    return powers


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


def _compared_columns(table: pd.DataFrame) -> Iterator[pd.Series]:
    """Yield the features in which copies agree. They may differ in an id."""
    for _, column in table.items():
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
