"""Warn, before any fit, of data that would make the estimate too good."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mlsel_plugin.data.dataset import Dataset, Inputs, Rows
from mlsel_plugin.data.groups import is_whole, name_words
from mlsel_plugin.data.groups import likely_groups as likely_groups
from mlsel_plugin.data.text import count
from mlsel_plugin.data.time_order import ignored_order
from mlsel_plugin.models.preprocessing import kind_of

ID_WORDS = {"id", "uuid", "guid", "key", "index", "idx", "row", "rownames", "unnamed", "serial"}
MOST_ROWS = 100_000


@dataclass(frozen=True)
class Finding:
    """A warning, with a code that docs/warnings.md explains."""

    code: str
    message: str


def find_leaks(
    data: Dataset, unused: pd.DataFrame | None, splits: Sequence[tuple[Rows, Rows]]
) -> Iterator[Finding]:
    """Warn of copied rows, ids, features that reveal the target, and undeclared groups or time."""
    if data.frame is None:
        return
    frame = _comparable(data.frame)
    if data.y.ndim == 1:
        yield from _duplicates(frame, data.y[:MOST_ROWS], splits)
    for name, column in frame.items():
        if is_id(column):
            yield Finding(
                "id_feature",
                f'The feature "{name}" looks like an id or a row number. A model can learn the order of the '
                "file from it, which new data will not share. Drop it.",
            )
        elif data.y.ndim == 1 and _gives_target_away(column, data):
            yield Finding(
                "target_leak",
                f'The feature "{name}" all but equals the target. Drop it, unless it is really known at the '
                "time of prediction.",
            )
    if data.groups is None and data.time is None:
        columns = _all_columns(data, frame, unused)
        yield from _undeclared_time(data, columns, splits)
        for column in _undeclared_groups(data, columns):
            yield Finding(
                "undeclared_group",
                f'The column "{column.name}" looks like a group: {column.nunique():,} values, with several '
                "rows each. If the model is meant for new ones, declare it as groups, or the estimate is too "
                "good.",
            )


def _comparable(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the first rows, without the columns that hold lists or dicts."""
    frame = frame.head(MOST_ROWS).reset_index(drop=True)
    kept = [column.dtype.kind != "O" or _is_hashable(column) for _, column in frame.items()]
    return frame.loc[:, kept]


def _is_hashable(column: pd.Series) -> bool:
    return bool(column.dropna().head(100).astype(object).map(pd.api.types.is_hashable).all())


def _all_columns(data: Dataset, features: pd.DataFrame, unused: pd.DataFrame | None) -> list[pd.Series]:
    columns = [column for _, column in features.items()]
    if unused is not None and not unused.empty:
        kept = unused.reset_index(drop=True).drop(index=list(data.dropped))
        columns += [column for _, column in _comparable(kept).items()]
    return columns


def _undeclared_time(
    data: Dataset, columns: list[pd.Series], splits: Sequence[tuple[Rows, Rows]]
) -> Iterator[Finding]:
    index = data.frame.index[:MOST_ROWS]
    levels = [pd.Series(index.get_level_values(level)) for level in range(index.nlevels)]
    ids = [] if data.ids is None else [pd.Series(data.ids[:MOST_ROWS], name=data.names["id"])]
    if (column := ignored_order([*columns, *ids, *levels], splits)) is not None:
        source = "its index" if any(column is level for level in levels) else f'"{column.name}"'
        yield Finding(
            "undeclared_time",
            f"The table is in time order by {source}, but the splits train on later rows than they test. If "
            "the model is meant for the future, declare that as time, or the estimate is too good.",
        )


def _undeclared_groups(data: Dataset, columns: list[pd.Series]) -> Iterator[pd.Series]:
    target = (data.y if data.codes is None else data.codes)[:MOST_ROWS]
    yield from likely_groups(columns, target.astype(float) if target.ndim == 1 else None)
    if data.ids is not None:
        ids = pd.Series(data.ids, name=data.names["id"])
        if _is_hashable(ids) and 1 < ids.nunique() <= ids.count() / 1.5:
            yield ids


def misaligned(inputs: Inputs) -> Iterator[Finding]:
    """Yield a warning for each input whose pandas index is that of X in another order."""
    for role, values in inputs.roles.items():
        pair = inputs.X, values
        if all(isinstance(each, pd.Series | pd.DataFrame) for each in pair):
            own, other = (each.index for each in pair)
            if own.is_unique and not own.equals(other) and own.symmetric_difference(other, sort=False).empty:
                yield Finding(
                    "misaligned_index",
                    f"X and {role} have the same index in another order, and rows are paired by position. If "
                    f"the index should pair them, give {role}.loc[X.index].",
                )


def is_id(column: pd.Series) -> bool:
    """Say whether a column looks like an id or a row number: every row has a value of its own."""
    if len(column) < 20 or column.hasnans or not (is_whole(column) or kind_of(column) == "category"):
        return False
    if not column.is_unique:
        return False
    if not is_whole(column) or ID_WORDS.intersection(name_words(column)):
        return True
    return bool(column.max() - column.min() < 1.1 * len(column))


def _gives_target_away(column: pd.Series, data: Dataset) -> bool:
    """Say whether this feature alone predicts the target almost perfectly."""
    known = column.notna().to_numpy()
    if known.mean() < 0.5 or known.sum() < 20:
        return False
    y = (data.y if data.codes is None else data.codes)[:MOST_ROWS][known].astype(float)
    if not np.ptp(y):
        return False
    if kind_of(column) == "number" and column.dtype.kind != "m":
        x = column[known].to_numpy(dtype=float)
        if np.isfinite(x).all() and np.ptp(x) and abs(np.corrcoef(x, y)[0, 1]) > 0.99:
            return True
    if data.classes is None:
        return False
    levels, values = pd.factorize(column[known])
    if len(values) > min(len(y) / 10, 4 * len(data.classes)):
        return False
    table = np.zeros((len(values), len(data.classes)))
    np.add.at(table, (levels, y.astype(int)), 1)
    return bool(len(y) - table.max(axis=1).sum() <= 0.02 * (len(y) - table.sum(axis=0).max()))


def _duplicates(
    frame: pd.DataFrame, y: NDArray[Any], splits: Sequence[tuple[Rows, Rows]]
) -> Iterator[Finding]:
    """Yield a warning if more held-out rows have a copy in training than chance explains."""
    identity, chance = np.zeros(len(y), dtype=np.int64), 1.0
    for column in [y, *(column for _, column in frame.items() if not is_id(column))]:
        codes = pd.factorize(column, use_na_sentinel=False)[0]
        sizes = np.bincount(codes)
        chance *= float(sizes @ (sizes - 1)) / (len(y) * (len(y) - 1))
        identity, distinct = pd.factorize(identity * len(sizes) + codes)
        if len(distinct) == len(y):
            return
    sizes = np.bincount(identity)
    # Where columns have few values, rows repeat by chance, as they will in new data.
    if sizes @ (sizes - 1) < 10 * chance * len(y) * (len(y) - 1) and chance * len(y) > 0.02:
        return
    seen = tested = 0
    for train, test in splits:
        held = identity[test[test < len(y)]]
        seen += int(np.isin(held, identity[train[train < len(y)]]).sum())
        tested += len(held)
    if seen and seen >= 0.02 * tested:
        yield Finding(
            "duplicate_rows",
            f"{count(len(y) - len(sizes), 'row')} repeat another row, and {seen / tested:.0%} of the "
            "held-out rows have a copy among the training rows. Remove the copies, or declare them as "
            "groups.",
        )
