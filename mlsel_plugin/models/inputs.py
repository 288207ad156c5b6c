"""The description of a model's input. It is learned in training, and every prediction goes through it."""

import importlib
from collections import Counter
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from scipy import sparse

from mlsel_plugin.models.columns import Column, NumberColumn, describe_column
from mlsel_plugin.models.parsing import TextFormat
from mlsel_plugin.models.preprocessing import Features, as_frame

# "frame", "polars" and "arrow" have named columns. "matrix" has columns by position, "list" and "series" have
# one value for each row, "dicts" is a list of dicts, and "other", such as images, is passed on as it comes.
Form = Literal["frame", "polars", "arrow", "matrix", "list", "series", "dicts", "other"]


@dataclass(frozen=True, eq=False)
class InputDescription:
    """The container, columns and types that a model was trained on."""

    form: Form
    columns: Sequence[Column] = ()  # empty for a matrix of numbers, which is converted whole
    width: int | None = None
    dtype: Any = None  # of an array; of a polars or Arrow table, its schema
    text_format: TextFormat = field(default_factory=TextFormat)
    is_sparse: bool = False
    # A model that uses only some of its study's columns also takes all of them, and picks its own.
    positions: tuple[int, ...] = ()
    study_width: int | None = None

    @classmethod
    def learn(cls, X: Features, keeps_rare: bool = True) -> Self:
        """Describe the training features `X`."""
        form = _form_of(X)
        if form in ("dicts", "other"):
            return cls(form)
        if _is_numeric_array(X):
            width = X.shape[1] if X.ndim == 2 else 1
            return cls(form, width=width, dtype=X.dtype, is_sparse=sparse.issparse(X))
        frame = as_frame(X)
        columns = [describe_column(values, keeps_rare) for _, values in frame.items()]
        dtype = None
        if form in ("polars", "arrow"):
            dtype = X.schema
        elif isinstance(X, np.ndarray):
            dtype = X.dtype
        return cls(form, columns, len(columns), dtype)

    @property
    def has_names(self) -> bool:
        return self.form in ("frame", "polars", "arrow")

    def conform(self, X: Features) -> Features:
        """Return new rows with training's container, column order and types."""
        if self.form in ("dicts", "other"):
            if isinstance(X, pd.DataFrame):
                return X.to_dict("records") if self.form == "dicts" else X.to_numpy()
            return X
        if self._is_as_trained(X):
            return X
        if self.columns:
            return self._in_container(self.typed_frame(X))
        numbers = self._own_columns(X) if _is_numeric_array(X) else self._in_container(self.typed_frame(X))
        # XGBoost takes a sparse matrix's zeros for gaps, so dense rows would get other predictions.
        if self.is_sparse and not sparse.issparse(numbers):
            return sparse.csr_matrix(numbers)
        return numbers

    def typed_frame(self, X: Features, text_format: TextFormat | None = None) -> pd.DataFrame:
        """Return new rows as a DataFrame of training's columns, each with training's type."""
        frame = as_frame(X)
        columns = self.each_column(self.width or frame.shape[1])
        if self.has_names and hasattr(X, "columns") and not self._is_unnamed(frame):
            positions = self._positions(frame.columns)
        else:
            width = frame.shape[1]
            self._check_width(width)
            positions = list(self.positions if width == self.study_width else range(width))
        rows = frame if frame.index.is_unique else frame.reset_index(drop=True)
        typed = [
            column.conform(rows.iloc[:, position].rename(column.name), text_format or self.text_format)
            for column, position in zip(columns, positions, strict=True)
        ]
        names = pd.Index([column.name for column in columns])
        return pd.DataFrame(dict(enumerate(typed)), rows.index).set_axis(names, axis=1).set_axis(frame.index)

    def each_column(self, width: int) -> Sequence[Column]:
        """Return the columns. A matrix of numbers stores none, so `width` of them are made."""
        dtype = float if self.dtype is None else self.dtype
        return self.columns or [NumberColumn(pd.Series([], dtype=dtype, name=k)) for k in range(width)]

    def unseen(self, rows: pd.DataFrame) -> dict[Hashable, list[Any]]:
        """Return, by column of a typed frame, the categories that training never saw."""
        if self.form in ("list", "series") and self.width == 1 and self.columns[0].value_type is str:
            return {}  # documents, however short, which are expected to be new
        found = {column.name: column.unseen(rows.iloc[:, k]) for k, column in enumerate(self.columns)}
        return {name: values for name, values in found.items() if values}

    def novelties(self, X: Features) -> list[str]:
        """Say what the rows hold that training did not. It may be why a model refuses them."""
        if not self.columns:
            return []
        rows = self.typed_frame(X)
        found = [f'"{name}" has the new category "{new[0]}"' for name, new in self.unseen(rows).items()]
        for column, (_, values) in zip(self.columns, rows.items(), strict=True):
            if values.isna().any() and not column.had_gaps:
                found.append(f'"{column.name}" has a gap')
            if values.dtype.kind == "f" and np.isinf(values.dropna().to_numpy(dtype=float)).any():
                found.append(f'"{column.name}" has an infinite value')
        return found

    def _own_columns(self, numbers: Features) -> Features:
        if numbers.shape[1:] != (self.study_width,):
            return numbers
        if sparse.issparse(numbers):
            numbers = numbers.tocsr()
        return numbers[:, list(self.positions)]

    def _is_as_trained(self, X: Features) -> bool:
        """Whether the rows are a DataFrame that needs no work, which saves time on a wide one."""
        if self.form != "frame" or not isinstance(X, pd.DataFrame) or X.shape[1] != self.width:
            return False
        pairs = zip(self.columns, X.dtypes.items(), strict=True)
        return all(name == c.name and c.takes_as_is(dtype, self.text_format) for c, (name, dtype) in pairs)

    def _is_unnamed(self, frame: pd.DataFrame) -> bool:
        """Whether the frame was made of an array. A model whose own names are numbers takes it by name."""
        names = [column.name for column in self.columns]
        has_numbers = any(str(name).isdigit() for name in names)
        return isinstance(frame.columns, pd.RangeIndex) and not has_numbers and frame.shape[1] > 0

    def _positions(self, given: pd.Index) -> list[int]:
        """Find each column by its name. JSON and CSV turn the name 7 into "7", so that matches too."""
        known = {str(name): k for k, name in enumerate(given)} | {name: k for k, name in enumerate(given)}
        names = [column.name for column in self.columns]
        missing = [f'"{name}"' for name in names if name not in known and str(name) not in known]
        if missing:
            raise ValueError(f"The rows lack these columns, which the model needs: {', '.join(missing)}.")
        positions = [known[name if name in known else str(name)] for name in names]
        times = Counter(given)
        twice = [given[position] for position in positions if times[given[position]] > 1]
        if twice:
            raise ValueError(f'Two columns are named "{twice[0]}". Drop one.')
        return positions

    def _check_width(self, width: int) -> None:
        if width == self.width == self.study_width and self.positions != tuple(range(width)):
            raise ValueError(
                "The model has its study's columns in another order, so rows without names could be in "
                "either. Give them as a DataFrame with names."
            )
        if self.width not in (None, width) and width != self.study_width:
            raise ValueError(
                f"The model was fitted on {self.width} columns, and these rows have {width} without names "
                "that it knows. Give those columns alone, in the same order."
            )

    def _in_container(self, frame: pd.DataFrame) -> Features:
        if self.form == "frame":
            return frame
        if self.form == "polars":
            table = importlib.import_module("polars").from_pandas(frame)
            return table.with_columns(_cast(table[name], dtype) for name, dtype in self.dtype.items())
        if self.form == "arrow":
            return importlib.import_module("pyarrow").Table.from_pandas(frame, preserve_index=False)
        if self.form == "series":
            return frame.iloc[:, 0]
        is_numeric = self.dtype is not None and self.dtype.kind in "biuf"
        values = frame.to_numpy(dtype=None if is_numeric else object)
        if self.dtype is not None and self.dtype.kind in "UMm":
            values = values.astype(str if self.dtype.kind == "U" else self.dtype)
        elif values.dtype == object and not self.columns:  # true and false beside numbers
            values = values.astype(float)
        if self.form == "list":
            values = values[:, 0]
        return values.tolist() if self.dtype is None else values


def _form_of(X: Features) -> Form:
    if isinstance(X, pd.DataFrame):
        return "frame"
    if hasattr(X, "columns") and hasattr(X, "to_pandas"):
        return "polars" if type(X).__module__.startswith("polars") else "arrow"
    if isinstance(X, pd.Series):
        return "series"
    if sparse.issparse(X) or (isinstance(X, np.ndarray) and X.ndim <= 2):
        return "matrix" if X.ndim == 2 else "list"
    if isinstance(X, list) and isinstance(X[0], str | dict):
        return "list" if isinstance(X[0], str) else "dicts"
    is_table = isinstance(X, list) and all(
        isinstance(row, list | tuple) and len(row) == len(X[0]) for row in X
    )
    # Lists of words alone may be documents that happen to be of one length.
    return "matrix" if is_table and as_frame(X).select_dtypes("number").size else "other"


def _is_numeric_array(X: Features) -> bool:
    return sparse.issparse(X) or (isinstance(X, np.ndarray) and X.dtype.kind in "biuf")


def _cast(column: Any, dtype: Any) -> Any:
    """Give a polars column training's type, unless that would lose a fraction or a new category."""
    with suppress(Exception):
        cast = column.cast(dtype)
        if not column.dtype.is_float() or dtype.is_float() or cast.cast(column.dtype).equals(column):
            return cast
    return column
