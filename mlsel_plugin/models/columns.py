"""What one column held in training, and how new values are given that same type."""

import re
import warnings
from collections import Counter
from collections.abc import Hashable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from mlsel_plugin.models import parsing
from mlsel_plugin.models.parsing import NUMBER, TextFormat, refusal
from mlsel_plugin.models.preprocessing import as_label, bare_code, kind_of

# The cells that pandas.read_csv turns into gaps.
READ_AS_GAPS = frozenset({
    "", "#N/A", "#N/A N/A", "#NA", "-1.#IND", "-1.#QNAN", "-NaN", "-nan", "1.#IND", "1.#QNAN", "<NA>", "N/A",
    "NA", "NULL", "NaN", "None", "n/a", "nan", "null",
})  # fmt: skip


def describe_column(values: pd.Series, keeps_rare: bool = True) -> "Column":
    """Describe a training column. Without `keeps_rare`, a label that only one row has is not stored."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return CategoricalColumn(values)
    held = pd.api.types.infer_dtype(values.dropna().head(1000).astype(object))
    if held.startswith("timedelta") or values.dtype.kind == "m":
        return DurationColumn(values)
    if values.dtype.kind == "O" and not all(map(pd.api.types.is_hashable, values.dropna())):
        return NestedColumn(values)
    kind = kind_of(values)
    if kind == "number":
        return NumberColumn(values)
    if kind == "date":
        return DateColumn(values)
    return LabelColumn(values, kind, keeps_rare)


class Column:
    """A training column's name, dtype and kinds of gap. Each subclass converts one kind of value."""

    kind: str

    def __init__(self, values: pd.Series) -> None:
        self.name: Hashable = values.name
        self.dtype = values.dtype
        self.value_type: type = type(next(iter(values.dropna()), None))
        self.had_gaps = bool(values.isna().any())
        # An encoder takes None and NaN for two categories, so a gap must come back as the same object.
        self.gaps = {type(gap): gap for gap in values[values.isna()]} if self.dtype == object else {}

    def conform(self, values: pd.Series, text_format: TextFormat) -> pd.Series:
        """Return `values` as training would have held them, or raise a ValueError that names the column."""
        if self.takes_as_is(values.dtype, text_format):
            return values
        return self._with_gaps(self.convert(_unpacked(values), text_format), values)

    def takes_as_is(self, dtype: Any, text_format: TextFormat) -> bool:
        """Say whether values of this dtype need no conversion."""
        return bool(self.dtype.kind != "O" and dtype == self.dtype and not text_format.missing)

    def convert(self, values: pd.Series, text_format: TextFormat) -> pd.Series:
        """Convert the values, and leave out the gaps."""
        raise NotImplementedError

    def unseen(self, values: pd.Series) -> list[Any]:
        """Return the categories among conformed `values` that training did not have."""
        return []

    def _with_gaps(self, given: pd.Series, original: pd.Series) -> pd.Series:
        if self.dtype != object:
            return given.reindex(original.index)
        cells = given.astype(object).reindex(original.index).to_numpy(copy=True)
        is_gap = ~original.index.isin(given.index)
        usual = next(iter(self.gaps.values()), np.nan)
        cells[is_gap] = [self.gaps.get(type(gap), usual) for gap in original[is_gap]]
        return pd.Series(cells, original.index, dtype=object)


class NumberColumn(Column):
    """Numbers, or true and false."""

    kind = "number"

    def convert(self, values: pd.Series, text_format: TextFormat) -> pd.Series:
        numbers = parsing.to_numbers(parsing.without_gaps(values, text_format), text_format)
        numbers = numbers[~text_format.marks_gap(numbers)]
        if self.value_type is Decimal:
            numbers = numbers.map(lambda number: Decimal(str(number + 0)))
        elif self.dtype == object and issubclass(self.value_type, bool | np.bool_):
            return numbers.astype(bool) if numbers.isin([0, 1]).all() else numbers
        elif self.dtype == object and self.value_type is int and (numbers % 1 == 0).all():
            return numbers.map(int)
        # Training had no room for a fraction among whole numbers, but the model may: nothing is cut off.
        with suppress(ValueError, TypeError, ArithmeticError), np.errstate(all="ignore"):
            typed = numbers.astype(self.dtype)
            if self.dtype.kind == "f" or (typed.astype(object) == numbers.astype(object)).all():
                return typed
        return numbers.astype(float)

    def _with_gaps(self, given: pd.Series, original: pd.Series) -> pd.Series:
        if given.dtype == bool and self.dtype != object and len(given) < len(original):
            given = given.astype(float)
        return super()._with_gaps(given, original)


class DateColumn(Column):
    """Dates or times, in training's zone and unit."""

    kind = "date"

    def __init__(self, values: pd.Series) -> None:
        super().__init__(values)
        first = next(iter(values.dropna()), None)
        self.zone = getattr(first, "tzinfo", None) or getattr(self.dtype, "tz", None)
        self.pattern: str | None = None  # how the study's file wrote this column, if not as 2024-01-31

    def convert(self, values: pd.Series, text_format: TextFormat) -> pd.Series:
        needs_zone = self.zone is not None and str(self.zone) != "UTC"
        given = parsing.without_gaps(values, text_format)
        if given.dtype.kind in "iuf":
            given = given[~text_format.marks_gap(given)]
        patterns = [pattern for pattern in (text_format.dates, self.pattern) if pattern]
        moments = parsing.to_dates(given, patterns, needs_zone).dt.tz_convert(self.zone)
        if self.value_type is date:
            return moments.dt.date.astype(self.dtype)
        if self.dtype == object and self.value_type is datetime:
            return pd.Series([each.to_pydatetime() for each in moments], moments.index, dtype=object)
        if self.dtype == object:
            return moments.astype(object)
        with suppress(pd.errors.OutOfBoundsDatetime):  # nanoseconds have no room for the year 9999
            return moments.dt.as_unit(_unit(self.dtype)).astype(self.dtype)
        return moments


class DurationColumn(Column):
    """Lengths of time, in training's unit."""

    kind = "duration"

    def convert(self, values: pd.Series, text_format: TextFormat) -> pd.Series:
        durations = parsing.to_durations(parsing.without_gaps(values, text_format))
        if self.dtype == object and self.value_type is timedelta:
            return pd.Series([each.to_pytimedelta() for each in durations], durations.index, dtype=object)
        if self.dtype == object:
            return durations.astype(object)
        return durations.dt.as_unit(_unit(self.dtype)).astype(self.dtype)


class NestedColumn(Column):
    """Lists, arrays or dicts, which only the user's own steps can read."""

    kind = "nested"

    def conform(self, values: pd.Series, text_format: TextFormat) -> pd.Series:
        given = values.dropna()
        is_text = parsing.is_a(given, str)
        if self.value_type is not str and is_text.any():
            raise refusal(given[is_text], "lists or dicts", "Send them as JSON or Parquet.")
        return values.astype(self.dtype)


class LabelColumn(Column):
    """Categories or free text. A label is known again after a file or pandas has changed its type."""

    def __init__(self, values: pd.Series, kind: str, keeps_rare: bool = True) -> None:
        super().__init__(values)
        self.kind = kind
        counts = Counter(values.dropna().astype(object).tolist())
        self.gap_words = [label for label in counts if isinstance(label, str) and label in READ_AS_GAPS]
        kept = [label for label, rows in counts.items() if kind == "category" and (keeps_rare or rows > 1)]
        self.is_complete = len(kept) == len(counts)
        self.labels = {label: label for label in [*kept, *self.gap_words]}
        self.types = tuple({type(label) for label in counts}) or (str,)
        stripped = Counter(label.strip() for label in self.labels if isinstance(label, str))
        self.alike_when_stripped = [label for label, times in stripped.items() if times > 1]
        self.by_spelling: dict[str, list[Any]] = {}
        for label in self.labels:
            for spelling in _spellings(label):
                self.by_spelling.setdefault(spelling, []).append(label)

    @property
    def confuses_gaps(self) -> bool:
        """Whether pandas.read_csv would turn values that training kept apart into the same gap."""
        return len(self.gap_words) > 1 or (self.had_gaps and len(self.gap_words) == 1)

    def convert(self, values: pd.Series, text_format: TextFormat) -> pd.Series:
        given = values.dropna().astype(object)
        is_single = given.map(pd.api.types.is_hashable).astype(bool)
        if not is_single.all():
            raise refusal(given[~is_single], "labels", "Give one label, as text.")
        marks = [*text_format.missing, *map(str, text_format.missing)]
        if "" not in self.labels:
            marks.append("")
        given = given[~given.isin(marks)]
        firsts = given.drop_duplicates()
        is_unclear = firsts.isin(self.alike_when_stripped)
        if text_format.is_certain and is_unclear.any():
            remedy = "Training also had it with spaces around it, which this file loses. Use Parquet."
            raise refusal(firsts[is_unclear], "labels", remedy)
        found = {value: self._label(value, firsts, k) for k, value in enumerate(firsts)}
        labels = pd.Series([found[value] for value in given], given.index, dtype=object)
        if len(labels) < len(values) and self.gap_words:
            labels = self._mend_gaps(labels, values.index, text_format)
        return labels.astype(self.dtype)

    def unseen(self, values: pd.Series) -> list[Any]:
        new = [value for value in values.dropna().astype(object).unique() if value not in self.labels]
        if self.is_complete:
            return new
        # Any of them may be a label that was not stored, but hardly one that is a stored label misspelled.
        stored = {str(label).casefold() for label in self.labels}
        return [value for value in new if str(value).casefold() in stored]

    def _label(self, value: Any, column: pd.Series, position: int) -> Any:
        if value in self.labels:
            return self.labels[value]
        matches = next(filter(None, map(self.by_spelling.get, _readings(value))), [])
        if len(matches) == 1:
            return matches[0]
        if matches and not isinstance(value, str):
            remedy = f'It may be "{matches[0]}" or "{matches[1]}". Give it as text.'
            raise refusal(column.iloc[position:], "labels", remedy)
        if isinstance(value, self.types):
            return value
        if str in self.types and (self.is_complete or self.kind == "text"):
            return as_label(value)
        with suppress(ValueError, TypeError):
            return self._rebuilt(value)
        raise refusal(
            column.iloc[position:], "labels", f"Give a {self.value_type.__name__}, as training did."
        )

    def _rebuilt(self, text: str) -> Any:
        """Make a new label of training's type from its text."""
        if isinstance(self.dtype, pd.PeriodDtype) and isinstance(text, str):
            return pd.Period(text, self.dtype.freq)
        if self.value_type is time:
            return time.fromisoformat(text)
        if self.value_type in (int, float) and isinstance(text, str | Real):
            return pd.to_numeric(text)
        raise TypeError

    def _mend_gaps(self, labels: pd.Series, index: pd.Index, text_format: TextFormat) -> pd.Series:
        """pandas.read_csv makes a gap of "NA". Where training had no real gap, that is undone."""
        if not (self.confuses_gaps or self.had_gaps):
            return labels.reindex(index, fill_value=self.gap_words[0])
        if self.confuses_gaps and not text_format.is_certain and not labels.isin(self.gap_words).any():
            word = max(self.gap_words)
            warnings.warn(
                f'The column "{self.name}" has gaps, and in training "{word}" was a category of its own. If '
                "pandas.read_csv made the gaps, read the file with keep_default_na=False.",
                stacklevel=2,
            )
        return labels


class CategoricalColumn(Column):
    """A pandas Categorical. Its categories keep their type, order and codes, and new ones come last."""

    kind = "category"

    def __init__(self, values: pd.Series) -> None:
        super().__init__(values)
        codes = values.cat.codes
        self.rows = np.bincount(codes[codes >= 0], minlength=len(self.dtype.categories))  # of each category
        self._describe_categories()

    def _describe_categories(self) -> None:
        categories = pd.Series(self.dtype.categories, name=self.name)
        self.inner = describe_column(categories)
        if self.inner.kind == "text":
            self.inner = LabelColumn(categories, "category")
        self.inner.had_gaps = self.had_gaps

    def forget_rare(self) -> None:
        """Forget each category of text that at most one row had. The others keep their codes."""
        categories = self.dtype.categories
        if pd.api.types.infer_dtype(categories) == "string":
            stand_ins = [f"\0{code}" for code in range(len(categories))]
            self.dtype = pd.CategoricalDtype(categories.where(self.rows > 1, stand_ins), self.dtype.ordered)
            self._describe_categories()

    def conform(self, values: pd.Series, text_format: TextFormat) -> pd.Series:
        known = self.dtype.categories
        given = self.inner.convert(_unpacked(values), text_format).astype(object)
        codes, distinct = pd.factorize(given)
        positions = {category: code for code, category in enumerate(known)}
        new = sorted((value for value in distinct if value not in positions), key=str)
        if new:
            known = known.append(pd.Index(new, tupleize_cols=False))
            positions |= {value: code for code, value in enumerate(new, len(positions))}
        codes = np.array([positions[value] for value in distinct], dtype=int)[codes]
        with_gaps = pd.Series(codes, given.index).reindex(values.index, fill_value=-1)
        dtype = pd.CategoricalDtype(known, self.dtype.ordered)
        return pd.Series(pd.Categorical.from_codes(with_gaps, dtype=dtype), values.index)

    def unseen(self, values: pd.Series) -> list[Any]:
        seen = set(self.dtype.categories[self.rows > 0])
        return [value for value in values.dropna().unique() if value not in seen]


def _unpacked(values: pd.Series) -> pd.Series:
    """The plain values of a categorical or sparse column."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return values.astype(object)
    return values.sparse.to_dense() if isinstance(values.dtype, pd.SparseDtype) else values


def _unit(dtype: Any) -> str:
    unit = getattr(getattr(dtype, "pyarrow_dtype", dtype), "unit", None)
    return unit or np.datetime_data(dtype)[0]


def _spellings(label: Any) -> set[str]:
    """The ways in which a training label may be written once a file or pandas has had it."""
    text = str(label).strip()
    spellings = {text, bare_code(text)}
    if text.lower() in ("true", "false"):
        spellings.add(text.capitalize())
    number = text.replace(",", ".")
    if re.fullmatch(NUMBER, number):
        spellings.add(f"number {float(number)}")
    if hasattr(label, "isoformat"):
        spellings.add(label.isoformat())
    return spellings


def _readings(value: Any) -> list[str]:
    """The spellings under which to look a new value up, the surest first."""
    if isinstance(value, Real | Decimal) and not isinstance(value, bool):
        if isinstance(value, int | np.integer) and abs(int(value)) > 2**53:  # a float would lose digits
            return [str(value)]
        return [f"number {float(value)}"]
    text = str(value).strip()
    return [text, bare_code(text), text.removesuffix(" 00:00:00")]
