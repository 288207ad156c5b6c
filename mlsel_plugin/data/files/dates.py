"""Find the format in which a column writes its dates."""

import re
from collections.abc import Iterable, Sequence
from itertools import product

import pandas as pd

from mlsel_plugin.errors import MlselError
from mlsel_plugin.models import parsing
from mlsel_plugin.models.parsing import ISO

ISO_DATE = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)? ?(?:Z|[+-]\d\d(?::?\d\d)?)?)?"
# Replacing these in turn makes a format of a date, but for the short numbers, whose order is open.
PARTS = (
    (r"(:\d\d[\d.APM ]*)(?:Z|[+-]\d\d:?\d*)$", r"\1%z"),
    (r"^\d{8}(?=[T _]\d)", "%Y%m%d"),
    (r"(?<=%d[T _])\d{6}", "%H%M%S"),
    (r"(?<=%d[T _])\d{4}", "%H%M"),
    (r"(?<=%[MS])(?:Z|[+-]\d\d:?\d*)$", "%z"),
    (r"\d\d?:\d\d:\d\d", "%H:%M:%S"),
    (r"(?<=\d{4} )\d\d?\.\d\d\.\d\d$", "%H.%M.%S"),
    (r"\d\d?:\d\d", "%H:%M"),
    (r"%S\.\d+", "%S.%f"),
    (r"%H(.*)[AP]M", r"%I\1%p"),
    (r"(?:UTC|GMT)$", "%Z"),
    (r"^(?:mon|tue|wed|thu|fri|sat|sun)\b", "%a"),
    (r"^[a-z]+day\b", "%A"),
    (r"Q[1-4]", "Q%q"),
    (r"W\d\d?$", "W%V"),
    (r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*", "%b"),
    (r"\d{4}", "%Y"),
)
ORDERS = (
    "dmY", "mdY", "Ymd", "dbY", "bdY", "Ybd",  # days
    "mY", "Ym", "bY", "Yb", "Yq", "qY", "YV",  # months, quarters and weeks
    "dmy", "mdy", "ymd", "dby", "bdy", "by",  # with a year of two digits
)  # fmt: skip


def parse_dates(cells: pd.Series, date_format: str | None) -> pd.Series:
    """Return each cell's time in UTC, or NaT where it is neither in `date_format` nor as 2024-01-31."""
    text = cells.reset_index(drop=True).dropna()
    by_format = _parse(text, date_format) if date_format else parsing.parse_dates(text, [])
    others = text.drop(by_format.index)
    by_iso = _parse(others[others.str.fullmatch(ISO_DATE)], ISO)
    parts = [part for part in (by_format, by_iso) if len(part)] or [by_format]
    return pd.concat(parts).reindex(range(len(cells))).set_axis(cells.index)


def _parse(cells: pd.Series, date_format: str) -> pd.Series:
    try:
        return parsing.parse_dates(cells, [date_format])
    except (ValueError, re.error) as error:
        raise MlselError(f'read.dates: {error}. Give a format such as "%d/%m/%Y".') from None


def find_format(parts: Iterable[pd.Series], known: Sequence[str]) -> str | None:
    """Return the format that fits a whole column, which comes in parts and without gaps.

    That is None for 2024-01-31, or else the first of the `known` formats, or else the only one that fits.
    It is also None if no format fits.
    """
    given: list[str | None] = [None, *known]
    guessed: list[str] = []
    first, readings_differ = None, False
    for part in parts:
        # The first few cells rule most formats out, which saves time on a long column.
        for cells in (part.head(20), part.iloc[20:].drop_duplicates()):
            if cells.empty:
                continue
            if first is None:
                first = cells.head(1)
                # A year of two digits names no century, so such a format must be given.
                guessed = [each for each in possible_formats(first.item()) if "%y" not in each]
            given = [each for each in given if not parse_dates(cells, each).hasnans]
            readings = {each: _parse(cells, each) for each in guessed}
            guessed = [each for each in guessed if len(readings[each]) == len(cells)]
            readings_differ |= any(not readings[each].equals(readings[guessed[0]]) for each in guessed)
            if not given and not guessed:
                return None
    if given or first is None:
        return given[0]
    if readings_differ and len(guessed) > 1:
        raise which_format(first, "may have the day or the month first, as may every date in it", guessed)
    return guessed[0]


def which_format(cells: pd.Series, problem: str, formats: Sequence[str]) -> MlselError:
    """Return a question about the first of `cells`, with one line for each format."""
    lines = [f'column "{cells.name}", row {cells.index[0]}: "{cells.iloc[0]}" {problem}. Say how to read it:']
    for each in formats:
        moment = _parse(cells.head(1), each).item()
        lines.append(f'  as {moment.day} {moment:%B %Y}:  --set "data.read.dates={each}"')
    return MlselError("\n".join(lines))


def possible_formats(cell: str) -> list[str]:
    """Return the formats that one date may have, those with the day first at the front."""
    if len(cell) > 60 or re.search("[%{}]", cell):
        return []
    if re.fullmatch(r"\d\d?\D\d{4}|\d{4}\D\d\d?", cell) and not re.search(r"(?:18|19|20|21)\d\d", cell):
        return []  # a code such as 4711-03
    shape = cell
    for part, code in PARTS:
        shape = re.sub(part, code, shape, count=1, flags=re.IGNORECASE)
    shape = re.sub(r"\d\d?", "%{}", shape)
    has_only_parts = re.fullmatch(r"(?:%\{\}|%[A-Za-z]|, |[ ./_TQW年月日-]|:%[MS])+", shape)
    numbers_touch = re.search(r"[}Y]%[{Y]", shape)
    if not has_only_parts or numbers_touch or shape.count("{}") > 3 or shape.count("%M") > 1:
        return []
    filled = [shape.format(*codes) for codes in product("dmy", repeat=shape.count("{}"))]
    by_order = {"".join(re.findall("%([dmbqVYy])", each)): each for each in filled}
    formats = [by_order[order] for order in ORDERS if order in by_order]
    return formats + [each.replace("%b", "%B") for each in formats if "%b" in each]


def likely_formats(cells: pd.Series) -> list[str]:
    """Return the formats that the commonest shapes of cell may have."""
    shapes = cells.str.replace(r"\d+", "0", regex=True).str.replace("[A-Za-z]+", "a", regex=True)
    examples = [cells[shapes == shape].iloc[0] for shape in shapes.value_counts().index[:5]]
    return list(dict.fromkeys(each for example in examples for each in possible_formats(example)))
