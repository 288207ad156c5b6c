"""Give a column of text cells its type, or refuse a column that could be read in two ways."""

import re
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from mlsel_plugin.data.options import ReadOptions
from mlsel_plugin.errors import MlselError
from mlsel_plugin.models.preprocessing import kind_of
from mlsel_plugin.text import shorten

# These are gaps among numbers and dates. In a text column they are ordinary categories.
GAP_WORDS = ["na", "n/a", "#n/a", "nan", "null", "none", "<na>", "nat"]
NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_SPACE = " \u00a0\u202f\u2009"
_CURRENCY = f"(?:[$€£¥₹]|USD|EUR|GBP|CHF)[{_SPACE}]?"
DRESSED_NUMBER = (
    f"[('=\"]*[+\u2212\u2013-]?(?:{_CURRENCY})?[+-]?[.,]?\\d[\\d.,'\u2019{_SPACE}]*(?:[eE][+-]?\\d+)?"
    f'(?:%|{_CURRENCY}|[{_SPACE}][a-zµ°]{{1,2}}|k?g|[ck]m)?[)"-]?'
)
ISO_DATE = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)? ?(?:Z|[+-]\d\d(?::?\d\d)?)?)?"
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\\.?"
OTHER_DATE = (
    rf"(?i)(?:\d{{1,4}}[./-]\d\d?[./-]\d{{1,4}}|\d\d?[ -]{_MONTH}[ -]\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})"
    r"(?:,?[T ]\d\d?:.*)?"
)


def as_text(cells: Any, options: ReadOptions) -> Any:
    return cells.mask(cells.isin(["", *map(str, options.missing)]))


def typed(cells: Any, options: ReadOptions) -> Any:
    """`cells` holds stripped text, and its index holds each row's number in the file."""
    text = as_text(cells, options)
    given = text.dropna()
    lower = given.str.lower()
    given, lower = given[~lower.isin(GAP_WORDS)], lower[~lower.isin(GAP_WORDS)]
    if given.empty:
        return text if text.notna().any() else pd.Series(np.nan, cells.index, name=cells.name)
    if lower.isin(["true", "false"]).all():
        flags = (lower == "true").reindex(cells.index)
        return flags.astype(float) if len(given) < len(cells) else flags
    plain = _with_decimal_point(given, options)
    is_number = plain.str.fullmatch(NUMBER)
    if is_number.all():
        numbers = _numbers(given, plain)
        gaps = pd.to_numeric(pd.Series(options.missing, dtype=object), errors="coerce")
        return numbers[~numbers.isin(gaps)].reindex(cells.index)  # -999 also stands for -999.0
    dates = _dates(given, options)
    if dates.notna().all():
        return dates.reindex(cells.index)
    if (dates.notna() | given.str.fullmatch(OTHER_DATE)).mean() >= 0.5:
        _refuse(
            given[dates.isna()], "a date as 2024-01-31", 'Set read.dates to its format, such as "%d/%m/%Y"'
        )
    if (is_number | given.str.fullmatch(DRESSED_NUMBER)).mean() >= 0.5 or _mostly_numbers(plain):
        _refuse(given[~is_number], "a number", _number_remedy(given[~is_number].iloc[0], options))
    return text


def check_typed_column(column: Any) -> None:
    """Refuse a column from Python or Parquet that automatic preprocessing would misread."""
    if column.dtype.kind != "O" or isinstance(column.dtype, pd.CategoricalDtype):
        return
    given = column.dropna()
    if column.dtype == object and not given.map(pd.api.types.is_hashable).all():
        raise MlselError(
            f'The column "{column.name}" holds lists or dicts. Drop it, or spread it over columns.'
        )
    if kind_of(column) == "category" and _mostly_numbers(text := given.astype("str").str.strip()):
        odd = text[~text.str.fullmatch(NUMBER)]
        cell = f'the cell "{shorten(odd.iloc[0], 60)}" among its numbers' if len(odd) else "numbers as text"
        raise MlselError(
            f'The column "{column.name}" holds {cell}, so it would be read as categories. Convert it with '
            'pandas.to_numeric. If it holds labels, give it the dtype "category", or list it under '
            "data.categorical."
        )


def _mostly_numbers(text: Any) -> bool:
    """Of its distinct values, so that a word for a gap counts once, however often it stands."""
    distinct = text.drop_duplicates()
    return bool(len(distinct) > 10 and distinct.str.fullmatch(NUMBER).mean() >= 0.8)


def _with_decimal_point(given: Any, options: ReadOptions) -> Any:
    if options.thousands:
        grouped = rf"[+-]?\d{{1,3}}(?:{re.escape(options.thousands)}\d\d\d)+(?:[{options.decimal}]\d*)?"
        given = given.mask(given.str.fullmatch(grouped), given.str.replace(options.thousands, ""))
    # Beside a decimal comma, "1.234" must not pass for a number.
    return given if options.decimal == "." else given.str.replace(".", "?").str.replace(",", ".")


def _numbers(given: Any, plain: Any) -> Any:
    plain = plain.str.removeprefix("+")
    numbers = plain.astype("float64[pyarrow]").astype(float)
    if not np.isfinite(numbers).all():
        _refuse(given[~np.isfinite(numbers)], "a finite number", "Correct it")
    whole = plain.str.fullmatch(r"-?\d{1,18}").all()
    return plain.astype("int64[pyarrow]").astype("int64") if whole else numbers


def _dates(given: Any, options: ReadOptions) -> Any:
    iso = given.where(given.str.fullmatch(ISO_DATE))
    dates = pd.to_datetime(iso, format="ISO8601", utc=True, errors="coerce")
    if options.dates and dates.hasnans:
        try:
            dates = pd.to_datetime(given, format=options.dates, utc=True, errors="coerce").fillna(dates)
        except (ValueError, re.error) as error:
            raise MlselError(f'read.dates: {error}. Give a format such as "%d/%m/%Y".') from None
    return dates.dt.tz_localize(None)


def _number_remedy(cell: str, options: ReadOptions) -> str:
    other = "," if options.decimal == "." else "."
    if other in cell and re.fullmatch(r"[+-]?[\d.,]+(?:[eE][+-]?\d+)?", cell):
        return (
            f'Set read.decimal to "{other}" if that is a decimal mark, or read.thousands if it groups digits'
        )
    if grouped := re.fullmatch(r"[+-]?\d{1,3}(\D)\d\d\d[\d.,\s']*", cell):
        return f'Set read.thousands to "{grouped[1]}"'
    if re.search(r"\d", cell):
        return "Write it as a bare number"
    return f'If it marks a gap, set read.missing to ["{cell}"]'


def _refuse(cells: Any, expected: str, remedy: str) -> NoReturn:
    raise MlselError(
        f'column "{cells.name}", row {cells.index[0]}: "{shorten(cells.iloc[0], 60)}" is not {expected}. '
        f"{remedy}. If the column holds labels, list it under data.categorical."
    )
