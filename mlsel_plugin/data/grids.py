"""Choose a few values that span one feature. They are round or common, and so no single row's."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mlsel_plugin.data.dataset import Dataset, Features, take
from mlsel_plugin.data.subgroups import Label, Partition
from mlsel_plugin.models.columns import describe_column
from mlsel_plugin.models.inputs import InputDescription

MOST_STEPS = 16  # along a number or a date
MOST_CATEGORIES = 30
TIME_UNITS: tuple[Literal["D", "h", "m", "s"], ...] = ("D", "h", "m", "s")

Kind = Literal["number", "date", "category"]
Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Grid:
    """Some values of one feature, in their order."""

    kind: Kind
    at: list[Label]
    shares: Floats  # of the rows, at or near each value
    column: Features  # the values as the model takes them


def grid_of(data: Dataset, position: int, fewest_units: int) -> Grid | None:
    """Return a feature's grid. Free text, durations and lists have none.

    A value of the data itself is taken only if so many rows have it, or so many groups if there are groups.
    """
    values = data.frame.iloc[:, position]
    table = data.only((position,)).X
    kind = describe_column(values).kind
    if kind == "date":
        return _dates(values, table)
    if kind == "number" and values.nunique() > min(MOST_STEPS, values.count() / 2):
        steps, shares = _round_steps(values.dropna().to_numpy(dtype=float))
        at: list[Label] = [int(each) if each.is_integer() else each for each in steps.tolist()]
        return Grid("number", at, shares, _typed(table, pd.Series(at, name=values.name)))
    if kind in ("number", "category"):
        is_ordered = kind == "number" and values.nunique() > 2
        return _common_values(data, position, is_ordered, fewest_units)
    return None


def _dates(values: pd.Series, table: Features) -> Grid:
    """Return whole days or, within a short span, whole hours, minutes or seconds, on the column's clock."""
    zone = getattr(values.dtype, "tz", "UTC")
    moments = pd.DatetimeIndex(pd.to_datetime(values.dropna(), utc=True)).tz_convert(zone).tz_localize(None)
    for unit in TIME_UNITS:
        numbers = (moments.to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, unit)
        if (numbers % 1 == 0).all() or np.ptp(numbers) >= MOST_STEPS / 2:
            break
    steps, shares = _round_steps(numbers.round())
    clock = pd.to_datetime(steps.astype(int), unit=unit)
    at: list[Label] = [str(each).removesuffix(" 00:00:00") for each in clock]
    zoned = clock.tz_localize(zone, ambiguous=False, nonexistent="shift_forward")
    return Grid("date", at, shares, _typed(table, pd.Series(zoned, name=values.name)))


def _common_values(data: Dataset, position: int, is_ordered: bool, fewest_units: int) -> Grid:
    partition = Partition.of_values(data.frame.iloc[:, position])
    sizes = np.bincount(partition.codes)
    units = np.arange(len(data)) if data.clusters is None else data.clusters
    is_kept = (sizes > 1) & (pd.Series(units).groupby(partition.codes).nunique().to_numpy() >= fewest_units)
    if is_ordered:  # a gap has no place among numbers
        is_kept &= [isinstance(label, int | float) for label in partition.labels]
    commonest = np.argsort(-sizes, kind="stable")
    codes = np.sort(commonest[is_kept[commonest]][:MOST_CATEGORIES])
    examples = np.unique(partition.codes, return_index=True)[1][codes]
    at = [partition.labels[code] for code in codes]
    column = take(data.only((position,)).X, examples)
    return Grid("number" if is_ordered else "category", at, sizes[codes] / len(data), column)


def _round_steps(numbers: Floats) -> tuple[Floats, Floats]:
    """Return round, even steps through the middle 90% of the numbers, and the share that is nearest each."""
    numbers = numbers[np.isfinite(numbers)]
    distinct = np.unique(numbers)
    if len(distinct) < 2:
        return np.empty(0), np.empty(0)
    low, high = np.quantile(numbers, [0.05, 0.95])
    if low == high:  # nearly all rows have one value
        low, high = np.quantile(distinct, [0, 0.95])
    power = math.floor(math.log10((high - low) / MOST_STEPS))
    step = next(size * 10.0**power for size in (1, 2, 5, 10) if size * 10.0**power * MOST_STEPS >= high - low)
    if (distinct % 1 == 0).all():
        step = max(step, 1)
    steps = (np.arange(math.ceil(low / step), math.floor(high / step) + 1) * step).round(-power)
    nearest = np.searchsorted(steps[:-1] + step / 2, numbers)
    return steps, np.bincount(nearest, minlength=len(steps)) / len(numbers)


def _typed(table: Features, values: pd.Series) -> Features:
    """Return the values with the type and the container of a table of one column."""
    return InputDescription.learn(table).conform(values.to_frame())
