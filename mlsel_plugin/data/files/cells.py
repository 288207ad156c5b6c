"""Give a column of text cells its type, or refuse a column that could be read in two ways.

The type depends on the whole column, and a file may come in chunks. So a `Survey` first counts the kinds of
cell in all chunks, and then reads each chunk by those counts.
"""

from collections import Counter
from typing import NoReturn

import numpy as np
import pandas as pd

from mlsel_plugin.data.files import numbers
from mlsel_plugin.data.files.dates import OTHER_DATE, parse_dates, possible_formats
from mlsel_plugin.data.files.options import ReadOptions
from mlsel_plugin.data.text import shorten
from mlsel_plugin.errors import MlselError

# These are gaps among numbers and dates. In a text column they are ordinary categories.
GAP_WORDS = ["na", "n/a", "#n/a", "nan", "null", "none", "<na>", "nat"]
MOST_DISTINCT = 10_000
IF_LABELS = "If the column holds labels, list it under data.categorical"

# The kinds of cell that go together.
NUMBERS = {"whole", "number", "infinite", "spaced", "grouped"}
DATES = {"date", "other date"}


def as_text(cells: pd.Series, options: ReadOptions) -> pd.Series:
    """Return the cells as labels. Only empty cells and the words of `read.missing` are gaps."""
    return cells.mask(cells.isin(["", *map(str, options.missing)]))


def mostly_numbers(text: pd.Series) -> bool:
    """Say whether most distinct values are numbers. A word for a gap counts once, however often it stands."""
    distinct = text.drop_duplicates()
    return bool(len(distinct) > 10 and distinct.str.fullmatch(numbers.NUMBER).mean() >= 0.8)


class Survey:
    """What one column holds. Its cells are stripped text, indexed by their row numbers in the file."""

    def __init__(self, options: ReadOptions) -> None:
        self.options = options
        self.counts: Counter[str] = Counter()  # of each kind of cell, gaps aside
        self.first: dict[str, tuple[int, str]] = {}  # the first row and cell of each kind
        self.distinct: list[str] = []
        self.has_gaps = self.has_gap_words = False
        self.date_formats: list[str] = []  # those that fit every "other date" so far
        self.date_formats_differ = False
        self.first_unfit_date: tuple[int, str] | None = None

    def add(self, cells: pd.Series) -> None:
        """Count the next cells of the column."""
        text = as_text(cells, self.options).dropna()
        rest = text[~text.str.lower().isin(GAP_WORDS)]
        self.has_gaps |= len(rest) < len(cells)
        self.has_gap_words |= len(rest) < len(text)
        plain = numbers.in_plain_notation(rest, self.options)
        if len(self.distinct) < MOST_DISTINCT:
            new = plain.drop_duplicates().head(MOST_DISTINCT).tolist()
            self.distinct = list(dict.fromkeys(self.distinct + new))[:MOST_DISTINCT]
        if (is_number := plain.str.fullmatch(numbers.NUMBER)).any():
            self._add_numbers(rest[is_number], plain[is_number])
        if not is_number.all():
            self._add_others(rest[~is_number])

    def read(self, cells: pd.Series) -> pd.Series:
        """Return some of the column's cells as flags, numbers, dates or text."""
        text, kinds = as_text(cells, self.options), set(self.counts)
        if not kinds:
            return text if self.has_gap_words else pd.Series(np.nan, cells.index, name=cells.name)
        given = text.dropna()
        given = given[~given.str.lower().isin(GAP_WORDS)]
        if kinds == {"flag"}:
            flags = (given.str.lower() == "true").reindex(cells.index)
            return flags.astype(float) if self.has_gaps else flags
        if kinds <= self._number_kinds():
            return self._read_numbers(given).reindex(cells.index)
        if (date_format := self.date_format(cells.name)) or kinds == {"date"}:
            return parse_dates(given, date_format).reindex(cells.index)
        self._refuse_unless_text(cells.name)
        return text

    def date_format(self, name: str) -> str | None:
        """Return the format of a column of dates: `read.dates`, or the only one that fits every cell."""
        if set(self.counts) == {"date"}:
            return self.options.dates
        if set(self.counts) != {"other date"} or not self.date_formats:
            return None
        if len(self.date_formats) > 1 and self.date_formats_differ:
            choices = " or ".join(f'"{each}"' for each in self.date_formats)
            problem = "may have the day or the month first, as may every date in the column"
            _refuse(name, self.first["other date"], problem, f"Set read.dates to {choices}")
        return self.date_formats[0]

    def _count(self, kind: str, cells: pd.Series) -> None:
        if len(cells):
            self.counts[kind] += len(cells)
            self.first.setdefault(kind, (cells.index[0], cells.iloc[0]))

    def _add_numbers(self, cells: pd.Series, plain: pd.Series) -> None:
        values = numbers.parse_numbers(plain, "float64")
        is_whole, is_finite = plain.str.fullmatch(numbers.WHOLE_NUMBER), np.isfinite(values)
        self._count("whole", cells[is_whole])
        self._count("number", cells[is_finite & ~is_whole])
        self._count("infinite", cells[~is_finite])
        self.has_gaps |= bool(self._marks_gap(values).any())

    def _add_others(self, cells: pd.Series) -> None:
        is_date = parse_dates(cells, self.options.dates).notna()
        self._count("date", cells[is_date])
        cells = cells[~is_date]
        patterns = {
            "flag": "(?i)(?:true|false)",
            "other date": OTHER_DATE,
            **numbers.grouped_patterns(self.options),
            "decorated": numbers.DECORATED_NUMBER,
            "code": "(?s)(?:[^#].*)?[0-9].*",  # such as PC 17599, but not #DIV/0!
        }
        for kind, pattern in patterns.items():
            if (matches := cells.str.fullmatch(pattern)).any():
                if kind == "other date" and not self.options.dates:
                    self._try_date_formats(cells[matches])
                self._count(kind, cells[matches])
                cells = cells[~matches]
        self._count("word", cells)

    def _try_date_formats(self, cells: pd.Series) -> None:
        if "other date" not in self.counts:
            self.date_formats = possible_formats(cells.iloc[0])
        readings = {each: parse_dates(cells, each) for each in self.date_formats}
        fitting = {each: dates for each, dates in readings.items() if not dates.hasnans}
        if readings and not fitting:
            row = max(dates.isna().idxmax() for dates in readings.values())
            self.first_unfit_date = row, cells[row]
        self.date_formats, dates = list(fitting), list(fitting.values())
        self.date_formats_differ |= any(not dates[0].equals(other) for other in dates[1:])

    def _marks_gap(self, values: pd.Series) -> pd.Series:
        """Compare by value, so that -999 also stands for -999.0."""
        return values.isin(pd.to_numeric(pd.Series(self.options.missing, dtype=object), errors="coerce"))

    def _read_numbers(self, cells: pd.Series) -> pd.Series:
        if "infinite" in self.counts:
            _refuse(cells.name, self.first["infinite"], "is not a finite number", "Correct it", IF_LABELS)
        if "grouped" in self.counts or "spaced" in self.counts:
            cells = numbers.without_groups(cells, self.options)
        dtype = "int64" if set(self.counts) == {"whole"} else "float64"
        values = numbers.parse_numbers(numbers.in_plain_notation(cells, self.options), dtype)
        return values[~self._marks_gap(values)].astype(float) if self.has_gaps else values

    def _refuse_unless_text(self, name: str) -> None:
        """Refuse a column that is mostly dates or numbers: as categories it would be misread."""
        if self._share(DATES) >= 0.5:
            remedy = 'Correct it, or set read.dates to the format of the column, such as "%d/%m/%Y"'
            is_mended_by_format = self.date_formats and "date" not in self.counts
            readable = DATES if is_mended_by_format else {"date"}
            odd = self.first_unfit_date or self._first_outside(readable)
            _refuse(name, odd, "cannot be read as a date", remedy, IF_LABELS)
        meant_as_numbers = NUMBERS | {"maybe grouped", "decorated"}
        if self._share(meant_as_numbers) < 0.5 and not mostly_numbers(pd.Series(self.distinct)):
            return
        if "code" in self.counts:
            _refuse(name, self.first["code"], "is not a number", IF_LABELS, "Otherwise correct the cell")
        row, cell = self._first_outside(self._number_kinds())
        if (row, cell) in (self.first.get("maybe grouped"), self.first.get("decorated")):
            remedy = numbers.number_remedy(cell, self.options)
        else:
            remedy = (
                f'Correct or remove that row, or, if the cell marks a gap, set read.missing to ["{cell}"]'
            )
        _refuse(name, (row, cell), "is not a number", remedy, IF_LABELS)

    def _number_kinds(self) -> set[str]:
        """Return the kinds that are numbers here. A cell such as 1,234.5 shows what 1,234 means."""
        return NUMBERS | {"maybe grouped"} if "grouped" in self.counts else NUMBERS

    def _share(self, kinds: set[str]) -> float:
        return sum(self.counts[kind] for kind in kinds) / self.counts.total()

    def _first_outside(self, kinds: set[str]) -> tuple[int, str]:
        return min(first for kind, first in self.first.items() if kind not in kinds)


def _refuse(name: str, cell: tuple[int, str], problem: str, *remedies: str) -> NoReturn:
    row, text = cell
    raise MlselError(f'column "{name}", row {row}: "{shorten(text, 60)}" {problem}. {". ".join(remedies)}.')
