"""Divide a study's rows into subgroups by a column: one for each value, range or period."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mlsel_plugin.errors import MlselError

Label = bool | int | float | str | None
MOST_PERIODS, RANGES, MOST_FRACTIONS = 24, 4, 20
CALENDAR_UNITS = ("s", "min", "h", "D", "W", "M", "Q", "Y")


@dataclass(frozen=True, eq=False)
class Partition:
    """Each row's subgroup, as a position in `labels`. The label None stands for the gaps."""

    codes: NDArray[np.integer[Any]]
    labels: list[Label]

    @classmethod
    def of_values(cls, column: pd.Series) -> Self:
        """Return one subgroup for each value, in the order of the values."""
        try:
            codes, values = pd.factorize(column, sort=True)
        except TypeError:
            raise MlselError("It holds values such as lists, which name no subgroup. Give labels.") from None
        return cls._with_gaps(codes, [_plain(value) for value in values])

    @classmethod
    def of(cls, column: pd.Series) -> Self:
        """Return periods for dates, quarters of the rows for fractions, and else each value."""
        kind = pd.api.types.infer_dtype(column, skipna=True)
        if kind in ("datetime64", "datetime", "date"):
            return cls.of_times(column)
        is_fraction = kind == "floating" and (column.dropna() % 1 != 0).any()
        if is_fraction and column.nunique() > MOST_FRACTIONS:
            return cls._of_ranges(column, RANGES)
        return cls.of_values(column)

    @classmethod
    def of_times(cls, column: pd.Series) -> Self:
        """Return periods: each time if they are few, or else units of the calendar, or runs of times."""
        if isinstance(column.dtype, pd.CategoricalDtype) and not column.dtype.ordered:
            column = column.astype(column.dtype.categories.dtype)
        if pd.api.types.infer_dtype(column) in ("string", "mixed", "mixed-integer", "datetime", "date"):
            column = pd.to_datetime(column.astype(str), format="ISO8601", utc=True, errors="coerce")
        elif isinstance(column.dtype, pd.PeriodDtype) and column.nunique() > MOST_PERIODS:
            column = column.dt.to_timestamp()
        if column.nunique() <= MOST_PERIODS:
            return cls.of_values(column.dt.tz_localize(None) if column.dtype.kind == "M" else column)
        if column.dtype.kind != "M":
            return cls._of_ranges(column, MOST_PERIODS // 2)
        moments = pd.DatetimeIndex(column).tz_localize(None)
        for unit in CALENDAR_UNITS:
            periods = moments.to_period(unit)
            if periods.nunique() <= MOST_PERIODS:
                break
        return cls.of_values(pd.Series(periods))

    @classmethod
    def _of_ranges(cls, column: pd.Series, count: int) -> Self:
        """Cut the ordered values into runs with about as many rows. Equal values stay together."""
        ranks, values = pd.factorize(column, sort=True)
        ordered = np.sort(ranks[ranks >= 0])
        starts = np.unique(ordered[np.arange(count) * len(ordered) // count])
        labels: list[Label] = [
            " to ".join(dict.fromkeys([_brief(values[start]), _brief(values[end - 1])]))
            for start, end in pairwise([*starts, len(values)])
        ]
        return cls._with_gaps(np.searchsorted(starts, ranks, side="right") - 1, labels)

    @classmethod
    def _with_gaps(cls, codes: NDArray[np.integer[Any]], labels: list[Label]) -> Self:
        if (codes >= 0).all():
            return cls(codes, labels)
        return cls(np.where(codes < 0, len(labels), codes), [*labels, None])


def _plain(value: object) -> Label:
    """Return a value as JSON holds it. A whole number is one even in a column that has gaps."""
    if isinstance(value, pd.Timestamp):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and np.isfinite(value):
        return int(value) if value.is_integer() else value
    return value if isinstance(value, bool | int) else str(value)


def _brief(value: object) -> str:
    plain = _plain(value)
    return f"{plain:.6g}" if isinstance(plain, float) else str(plain)
