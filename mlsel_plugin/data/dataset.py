"""Check the data of a study once, and hold it so that rows are addressed by position."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import _safe_indexing

from mlsel_plugin.data.files.cells import read_times
from mlsel_plugin.data.files.options import FileFormat
from mlsel_plugin.data.subgroups import Partition
from mlsel_plugin.data.text import count
from mlsel_plugin.errors import MlselError, suggest
from mlsel_plugin.models.parsing import TextFormat
from mlsel_plugin.models.preprocessing import as_frame

Rows = NDArray[np.integer[Any]]
Features: TypeAlias = Any  # a DataFrame, an array, a sparse matrix or a list
Column: TypeAlias = Any  # one value for each row, or the name of a column of the features
MOST_INFERRED_CLASSES = 10
ROW_ORDER = "row_order"  # as `time`, it says that the rows run from the oldest to the newest
POSITIVE_LABELS = {"1", "1.0", "true", "yes"}


@dataclass(frozen=True)
class Inputs:
    """The data as the user gave it."""

    X: Features
    y: Column
    groups: Column = None  # False here or in `time` says that shuffled rows are wanted
    time: Column = None
    sample_weight: Column = None
    name: str = "data"
    unused: pd.DataFrame | None = None  # a table's other columns, searched for undeclared groups
    ids: Column = None  # never a feature, and given back with the predictions
    file_format: FileFormat = field(default_factory=FileFormat)  # if the data came from a file
    side: dict[str, pd.Series] = field(default_factory=dict)  # a table's columns for subgroups and a baseline

    @property
    def is_from_file(self) -> bool:
        """Whether a study file or the command line named the columns, and not a Python call."""
        return self.unused is not None

    @property
    def roles(self) -> dict[str, Column]:
        """The inputs that are no features, by their keywords in `mlsel.run`."""
        return {
            "y": self.y,
            "groups": None if self.groups is False else self.groups,
            "time": self._times,
            "sample_weight": self.sample_weight,
            "id": self.ids,
        }

    @property
    def _times(self) -> Column:
        is_row_order = isinstance(self.time, str) and self.time == ROW_ORDER
        if is_row_order and ROW_ORDER not in getattr(self.X, "columns", []):
            return pd.RangeIndex(_size(self.X), name=ROW_ORDER)
        return None if self.time is False else self.time


@dataclass(frozen=True, eq=False)
class Dataset:
    """The checked data of a study. Rows without a target have been left out."""

    X: Features
    y: NDArray[Any]
    task: str
    groups: Rows | None = None  # numbered from 0
    time: Rows | None = None  # the rank of each row's time; equal times have one rank
    weights: NDArray[np.float64] | None = None
    classes: NDArray[Any] | None = None  # None unless there is one column of labels
    positive: Any = None
    names: dict[str, str] = field(default_factory=dict)  # of the table, and of the columns with a role
    dropped: tuple[int, ...] = ()  # the positions of the rows that had no target
    ids: NDArray[Any] | None = None  # as the user gave them; they may repeat or be missing
    index: pd.Index | None = None  # of the target, where a scorer of the user's own may read it
    group_labels: NDArray[Any] | None = None  # the user's label for each number in `groups`
    file_format: FileFormat = field(default_factory=FileFormat)  # if the data came from a file
    subgroups: tuple[str, ...] = ()  # the declared columns
    partitions: dict[str, Partition] = field(default_factory=dict)  # by those, the groups and the time
    positive_is_assumed: bool = False  # neither the user nor the labels say which class is positive
    copies: Rows | None = None  # numbered from 0; a row and its copies have one number
    last_time: float | str | None = None  # as `time_span` gives it

    def __len__(self) -> int:
        return len(self.y)

    @cached_property
    def frame(self) -> Features:
        """The features as a DataFrame, or None if they are not a dense table."""
        if isinstance(self.X, list):
            return pd.DataFrame(self.X) if isinstance(self.X[0], str | list | tuple) else None
        if isinstance(self.X, np.ndarray):
            return pd.DataFrame(self.X, copy=False) if self.X.ndim <= 2 else None
        return None if sparse.issparse(self.X) else as_frame(self.X)

    @cached_property
    def feature_names(self) -> list[Hashable]:
        """The features' names, or else their positions. Empty unless the features are a table or a matrix."""
        if hasattr(self.X, "columns"):
            return list(self.frame.columns)
        shape: tuple[int, ...] = getattr(self.X, "shape", ())
        return list(range(shape[1])) if len(shape) == 2 else []

    def only(self, features: tuple[int, ...] | None) -> Self:
        """Return the data with only the features at these positions. None stands for all."""
        return self if features is None else replace(self, X=take(self.X, np.array(features), axis=1))

    @cached_property
    def codes(self) -> Rows | None:
        """Each row's class, as its position in `classes`."""
        return None if self.classes is None else np.searchsorted(self.classes, self.y)

    @property
    def clusters(self) -> Rows | None:
        """A number for each set of rows that are not independent: a group, or a row and its copies."""
        return self.copies if self.groups is None else self.groups

    @property
    def n_copies(self) -> int:
        """The number of rows that are kept with an earlier row, which they repeat."""
        return 0 if self.copies is None else len(self) - int(self.copies.max()) - 1

    @property
    def is_binary(self) -> bool:
        """Whether the target has exactly two classes."""
        return self.classes is not None and len(self.classes) == 2

    def features(self, rows: Rows, columns: Rows | None = None) -> Features:
        """Return the features of `rows`. A precomputed kernel also needs the `columns` it was fitted on."""
        return take(self.X, rows) if columns is None else take(take(self.X, rows), columns, axis=1)

    def weights_of(self, rows: Rows) -> NDArray[np.float64] | None:
        """Return the weights of `rows`, or None if the data has no weights."""
        return None if self.weights is None else self.weights[rows]

    def permuted(self, random: np.random.Generator) -> Self:
        """Return a copy with shuffled targets: between clusters if each has one target, else within them."""
        clusters = self.clusters
        if clusters is None:
            return replace(self, y=self.y[random.permutation(len(self))])
        _, first = np.unique(clusters, return_index=True)
        if (self.y == self.y[first][clusters]).all():
            return replace(self, y=self.y[random.permutation(first)][clusters])
        in_order = np.argsort(clusters, kind="stable")
        shuffled = np.lexsort((random.random(len(self)), clusters))
        y = np.empty_like(self.y)
        y[in_order] = self.y[shuffled]
        return replace(self, y=y)


def take(X: Features, rows: Rows, axis: int = 0) -> Features:
    """Return some rows of the features, or with `axis=1` some columns."""
    if isinstance(X, np.ndarray | pd.DataFrame):
        return X.take(rows, axis=axis)
    return _safe_indexing(X, rows, axis=axis)


def make_dataset(inputs: Inputs, task: str | None, positive: Any, drop_missing_target: bool) -> Dataset:
    """Check the inputs, and return them as a `Dataset`. With `task=None`, the target decides the task."""
    X, columns = _split_roles(inputs)
    size = _size(X)
    for role, column in columns.items():
        if len(column) != size:
            raise MlselError(
                f"X has {count(size, 'row')}, but {role} has {len(column):,}. Give one for each row."
            )
        check_index(inputs.X, inputs.roles[role], role)
    names = {"table": inputs.name}
    for role, column in columns.items():
        names[role] = role if column.columns[0] == 0 else str(column.columns[0])
    missing = columns["y"].isna().any(axis=1).to_numpy()
    if missing.any():
        if not drop_missing_target:
            raise MlselError(
                f'The target "{names["y"]}" is missing in {count(int(missing.sum()), "row")}, first in data '
                f"row {missing.argmax() + 1}. Fill them in, or set drop_missing_target to leave them out."
            )
        X = take(X, np.flatnonzero(~missing))
        columns = {role: column[~missing] for role, column in columns.items()}
    if len(columns["y"]) < 2:
        raise MlselError(f"The data has {count(len(columns['y']), 'row')}. A study needs more.")
    for role, column in columns.items():
        gaps = column.isna().any(axis=1).to_numpy()
        if role != "id" and gaps.any():
            row = np.flatnonzero(~missing)[gaps.argmax()] + 1
            raise MlselError(f'{role}: "{names[role]}" is missing in data row {row}. Fill it in.')
    single = {role: column.iloc[:, 0] for role, column in columns.items()}
    y, task, classes = _target(columns["y"], task, names["y"])
    groups, labels = pd.factorize(single["groups"], sort=True) if "groups" in single else (None, None)
    is_binary = classes is not None and len(classes) == 2
    return Dataset(
        X,
        y,
        task,
        groups=groups,
        time=time_ranks(single["time"]) if "time" in single else None,
        last_time=time_span(single["time"])[1] if "time" in single else None,
        weights=checked_weights(single["sample_weight"]) if "sample_weight" in single else None,
        classes=classes,
        positive=_positive(classes, positive),
        positive_is_assumed=is_binary and positive is None and evident_positive(classes) is None,
        names=names,
        dropped=tuple(np.flatnonzero(missing).tolist()),
        ids=_unchanged(single["id"]) if "id" in single else None,
        group_labels=None if labels is None else _unchanged(labels),
        file_format=inputs.file_format,
    )


def _size(X: Features) -> int:
    return int(X.shape[0]) if hasattr(X, "shape") else len(X)


def check_index(X: Features, values: Column, name: str) -> None:
    """Refuse pandas values whose index pairs them with other rows of X than their positions do."""
    if not all(isinstance(each, pd.Series | pd.DataFrame) for each in (X, values)):
        return
    own, other = X.index.to_flat_index(), values.index.to_flat_index()
    if not own.equals(other) and own.isin(other).any():
        raise MlselError(
            f"X and {name} have different indexes, so it is not clear which rows belong together. Give "
            f"{name}.loc[X.index] to pair them by index, or {name}.to_numpy() to pair them by position."
        )


def _unchanged(values: pd.Series | pd.Index) -> NDArray[Any]:
    """Return the values as an array. Whole numbers stay whole, even beside a missing value."""
    array: NDArray[Any] = (values if isinstance(values.dtype, np.dtype) else values.astype(object)).to_numpy()
    return array


def _split_roles(inputs: Inputs) -> tuple[Features, dict[str, pd.DataFrame]]:
    """Return the features, and a frame for each other role. A column named for a role is no feature."""
    X = inputs.X
    if sparse.issparse(X):
        X = X.tocsr()
    elif isinstance(X, tuple | range):
        X = list(X)
    elif not (isinstance(X, list) or len(getattr(X, "shape", ()))):
        raise MlselError(f"X is a {type(X).__name__}. Give a DataFrame, an array, a sparse matrix or a list.")
    if inputs.y is None:
        raise MlselError("y is None. Give the target of each row.")
    columns, named = {}, set()
    for role, value in inputs.roles.items():
        if isinstance(value, str):
            known = list(getattr(X, "columns", []))
            if value not in known:
                raise MlselError(f'{role}: X has no column "{value}". {suggest(value, known)}')
            named.add(value)
            value = X[value]
        if value is not None:
            columns[role] = as_columns(role, value)
    if isinstance(inputs.time, str) and named.issuperset(getattr(X, "columns", [])):
        named.discard(inputs.time)  # a bare series is predicted from its time
    if named:
        X = X[[name for name in X.columns if name not in named]]
    if getattr(X, "shape", ())[1:2] == (0,):
        raise MlselError("There is no feature column. Give at least one besides the target.")
    if isinstance(X, pd.DataFrame) and X.columns.has_duplicates:
        raise MlselError(f'Two columns are named "{X.columns[X.columns.duplicated()][0]}". Rename one.')
    return X, columns


def as_columns(role: str, value: Column) -> pd.DataFrame:
    """Return the values of a role as a frame. Only the target may have several columns."""
    try:
        frame = pd.DataFrame(value.to_pandas() if hasattr(value, "to_pandas") else value)
    except (ValueError, TypeError):
        raise MlselError(f"{role} is a {type(value).__name__}. Give one value for each row.") from None
    if frame.shape[1] != 1 and role != "y":
        raise MlselError(f"{role} has {frame.shape[1]} columns. Give one value for each row.")
    return frame


def _target(
    frame: pd.DataFrame, task: str | None, name: str
) -> tuple[NDArray[Any], str, NDArray[Any] | None]:
    """Return the target's values, the task and the classes."""
    y = frame.to_numpy() if frame.shape[1] > 1 else frame.iloc[:, 0].to_numpy()
    if y.dtype.kind == "O":
        y = np.array(y.tolist())
    if y.dtype.kind not in "biufU":
        raise MlselError(f'The target "{name}" holds {y.dtype} values. Give numbers or labels.')
    if y.dtype.kind == "f" and not np.isfinite(y).all():
        raise MlselError(f'The target "{name}" holds an infinite value. Correct or remove that row.')
    values = np.unique(y)
    if len(values) == 1:
        raise MlselError(f'The target "{name}" is the same in every row, so there is nothing to predict.')
    whole = y.dtype.kind != "f" or bool((values == values.round()).all())
    if task is None:
        few = whole and len(values) <= min(MOST_INFERRED_CLASSES, max(2, len(y) // 5))
        task = "classification" if y.dtype.kind in "bU" or few else "regression"
    if task == "regression":
        if y.dtype.kind == "U":
            raise MlselError(
                f'The target "{name}" holds text, such as "{y.flat[0]}". Use classifiers for it.'
            )
        return y.astype(float) if y.dtype.kind in "bu" else y, task, None
    if not whole:
        raise MlselError(f'The target "{name}" holds fractions, not classes. Use regressors for it.')
    return y, task, values if y.ndim == 1 else None


def _positive(classes: NDArray[Any] | None, positive: Any) -> Any:
    """Return the positive one of two classes: the one named, or the evident one, 1 or the last."""
    if classes is None or len(classes) != 2:
        if positive is not None:
            raise MlselError("positive: it names one of two classes, and this target has not two. Remove it.")
        return None
    labels = classes.tolist()
    if positive is None:
        evident = evident_positive(classes)
        if evident is not None:
            return evident
        return labels[labels.index(1)] if 1 in labels else labels[-1]
    for label in labels:
        if label == positive or str(label) == str(positive):
            return label
    remedy = suggest(positive, labels)
    if pd.to_numeric(str(positive), errors="coerce") in labels:
        remedy += " The target was read as numbers. To keep its spelling, list it in data.categorical."
    raise MlselError(f'positive: the target has no class "{positive}". {remedy}')


def evident_positive(classes: NDArray[Any] | None) -> Any:
    """Return the class whose label says that it is positive, if one does. Beside 2, 1 is only a code."""
    labels = [] if classes is None else classes.tolist()
    if any(pd.to_numeric(str(label), errors="coerce") > 1 for label in labels):
        return None
    evident = [label for label in labels if str(label).lower() in POSITIVE_LABELS]
    return evident[0] if len(evident) == 1 else None


def time_span(column: pd.Series) -> tuple[Any, Any]:
    """Return the first and the last time, as numbers or as ISO text in UTC. Other kinds of time give None."""
    times = _sortable_times(column)
    if isinstance(times.dtype, pd.PeriodDtype):
        times = times.dt.start_time
    if times.dtype.kind in "iuf" and column.name != ROW_ORDER:
        return float(times.min()), float(times.max())
    if pd.api.types.infer_dtype(times) in ("date", "datetime", "datetime64"):
        first, last = pd.to_datetime([times.min(), times.max()], utc=True).tz_convert(None)
        return str(first), str(last)
    return None, None


def time_ranks(column: pd.Series) -> Rows:
    """Number the distinct times in their order."""
    ranks: Rows = pd.factorize(_sortable_times(column), sort=True)[0]
    return ranks


def _sortable_times(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.CategoricalDtype) and not column.dtype.ordered:
        column = column.astype(column.dtype.categories.dtype)
    column, _ = read_times(column.reset_index(drop=True).rename("time"), TextFormat())
    if column.hasnans:
        raise MlselError("time: It has a word for a gap, such as NA. Fill it in.")
    if pd.api.types.infer_dtype(column) in ("string", "mixed", "mixed-integer"):
        parsed = pd.to_datetime(column.astype(str), format="ISO8601", utc=True, errors="coerce")
        if parsed.hasnans:
            raise MlselError(
                f'time: "{column[parsed.isna()].iloc[0]}" has no certain order. '
                "Give numbers, or dates written as 2024-01-31."
            )
        column = parsed
    return column


def checked_weights(column: pd.Series) -> NDArray[np.float64]:
    """Return the weights as numbers, or refuse them."""
    weights: NDArray[np.float64] = pd.to_numeric(column, errors="coerce").to_numpy(dtype=float)
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
        raise MlselError("sample_weight: give finite numbers, none below 0 and not all 0.")
    return weights
