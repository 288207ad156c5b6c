"""Signs, before any fit, that the estimate would be a lie."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mlsel_plugin.data.dataset import Dataset, Inputs, Rows
from mlsel_plugin.models.preprocessing import kind_of
from mlsel_plugin.text import count

ID_WORDS = {"id", "uuid", "guid", "key", "index", "idx", "row", "rownames", "unnamed", "serial"}
GROUP_WORDS = {
    "id", "account", "batch", "client", "customer", "device", "group", "hospital", "household", "participant",
    "patient", "person", "school", "session", "site", "speaker", "store", "student", "subject", "user",
}  # fmt: skip
MOST_ROWS = 100_000


@dataclass(frozen=True)
class Finding:
    """A warning, with a code that docs/warnings.md explains."""

    code: str
    message: str


def find_leaks(data: Dataset, unused: Any, splits: Sequence[tuple[Rows, Rows]]) -> Iterator[Finding]:
    if data.frame is None:
        return
    frame = data.frame.head(MOST_ROWS).reset_index(drop=True)
    frame = frame[[name for name, column in frame.items() if pd.api.types.is_hashable(column.iloc[0])]]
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
        others = () if unused is None else unused.head(MOST_ROWS).items()
        for column in likely_groups([column for _, column in (*frame.items(), *others)]):
            yield Finding(
                "undeclared_group",
                f'The column "{column.name}" looks like a group: {column.nunique():,} values, with several '
                "rows each. If the model is meant for new ones, declare it as groups, or the estimate is too "
                "good.",
            )


def misaligned(inputs: Inputs) -> Iterator[Finding]:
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


def is_id(column: Any) -> bool:
    if len(column) < 20 or column.hasnans or not (_is_whole(column) or kind_of(column) == "category"):
        return False
    if not column.is_unique:
        return False
    if not _is_whole(column) or _words(column) & ID_WORDS:
        return True
    return bool(column.max() - column.min() < 1.1 * len(column))


def likely_groups(columns: list[Any]) -> Iterator[Any]:
    """Those named like a group, those with very many labels, and those that settle other columns."""
    shortest = min(2000, *map(len, columns)) if columns else 0
    codes = np.array([pd.factorize(column.head(shortest))[0] for column in columns])
    for position, column in enumerate(columns):
        is_label = kind_of(column) == "category"
        if (
            not (is_label or _is_whole(column))
            or not 5 <= (values := column.nunique()) <= column.count() / 1.5
        ):
            continue
        has_many_labels = is_label and values >= max(20, len(column) / 25)
        if (
            _words(column) & GROUP_WORDS
            or has_many_labels
            or (values >= 20 and _settled(codes, position) >= 3)
        ):
            yield column


def _settled(codes: Any, position: int) -> int:
    """How many other columns agree wherever this one does, though they mostly differ from row to row."""
    order = np.argsort(codes[position], kind="stable")
    pairs = np.column_stack([order[:-1], order[1:]])[np.diff(codes[position][order]) == 0]
    if len(pairs) < 30:
        return 0
    first, second = pairs[:: 1 + len(pairs) // 200].T
    strangers = np.roll(first, len(first) // 2)
    always, by_chance = (
        (codes[:, first] == codes[:, second]).all(axis=1),
        codes[:, first] == codes[:, strangers],
    )
    return int((always & (by_chance.mean(axis=1) < 0.6)).sum()) - 1


def _words(column: Any) -> set[str]:
    return {word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", str(column.name))}


def _is_whole(column: Any) -> bool:
    if column.dtype.kind != "f":
        return bool(column.dtype.kind in "iu")
    values = column.to_numpy(dtype=float, na_value=np.nan)
    return bool(((values == values.round()) | np.isnan(values)).all())


def _gives_target_away(column: Any, data: Dataset) -> bool:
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


def _duplicates(frame: Any, y: Any, splits: Sequence[tuple[Rows, Rows]]) -> Iterator[Finding]:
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
