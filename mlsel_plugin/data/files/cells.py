"""Give a column of text cells its type, or refuse a column that could be read in two ways.

Cells are stripped text, indexed by their row numbers in the file.
"""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from mlsel_plugin.data.files import codes, dates
from mlsel_plugin.data.files.headers import all_cells
from mlsel_plugin.data.files.options import FileFormat, ReadOptions
from mlsel_plugin.data.text import shorten
from mlsel_plugin.errors import MlselError
from mlsel_plugin.models import parsing
from mlsel_plugin.models.parsing import NUMBER, SPACERS, TextFormat

SAMPLE_ROWS = 2000
IF_LABELS = "If the column holds labels, list it under data.categorical"
_CURRENCY = f"(?:[$€£¥₹]|USD|EUR|GBP|CHF)[{SPACERS}]?"
# Such as "$12", "(3.5)", "40%" or "3 kg": meant as a number, though it cannot be read as one.
MEANT_AS_NUMBER = (
    f"[('=\"]*[+\u2212\u2013-]?(?:{_CURRENCY})?[+-]?[.,]?[0-9][0-9.,{SPACERS}]*"
    f'(?:[eE][+-]?\\d+)?(?:%|{_CURRENCY}|[{SPACERS}][a-zµ°]{{1,2}}|k?g|[ck]m)?[)"-]?'
)
# What the points and commas in a number can show. One that is "unsure" shows no decimal mark.
MARKED_NUMBERS = {
    "thousands ,": r"[+-]?[1-9]\d?\d?(?:,\d\d\d)+(?:,\d\d\d|\.\d+)",
    "thousands .": r"[+-]?[1-9]\d?\d?(?:\.\d\d\d)+(?:\.\d\d\d|,\d+)",
    "unsure": r"[+-]?[1-9]\d?\d?(?:(?:,\d\d\d)+|(?:\.\d\d\d)+)",
    "decimal .": rf"[+-]?(?:\d*|\d{{1,3}}(?:[,{SPACERS}]\d\d\d)+)\.\d+(?:[eE][+-]?\d+)?",
    "decimal ,": rf"[+-]?(?:\d*|\d{{1,3}}(?:[.{SPACERS}]\d\d\d)+),\d+(?:[eE][+-]?\d+)?",
}
DURATION = r"(?:-?\d+ days?,? \+?)?\d+:\d\d:\d\d(?:\.\d+)?"
CLOCK = r"(?:[01]?\d|2[0-4])[:.][0-5]\d[:.][0-5]\d(?:\.\d+)?"
SEASON = r"\d{4}[/-]\d\d"  # as 2011/12 and 2012/13, of which only some look like a month
VERSION = r"\d+\.(?:\d\d?|\d{4,})(?:\.\d+)+|\d+(?:\.\d+)+\.(?:\d\d?|\d{4,})(?:\.\d+)*"  # no grouped digits
CODE = "(?s)(?:[^#].*)?[0-9].*"  # such as PC 17599, but not #DIV/0!


def find_marks(
    blocks: Iterable[pd.DataFrame], options: ReadOptions, sep: str | None, study: FileFormat
) -> FileFormat:
    """Return the marks that a file's numbers show. Where they leave one open, that of the `study` holds."""
    has_semicolons = sep == ";"
    shown: dict[str, tuple[int, str]] = {}  # a row and its cell, for each kind of number
    telling = "[.,]" if has_semicolons else re.escape(_other_mark(options.decimal))
    for block in blocks:
        cells = all_cells(block)
        cells = cells[cells.str.contains(telling)]
        for kind, pattern in MARKED_NUMBERS.items():
            matches = cells[cells.str.fullmatch(pattern)]
            if len(matches):
                shown.setdefault(kind, (block.index[matches.index[0] % len(block)], matches.iloc[0]))
                if kind == "unsure":
                    cells = cells.drop(matches.index)
    decimal = thousands = None
    # Only a file with semicolons is commonly saved with either decimal mark.
    if has_semicolons and "decimal" not in options.model_fields_set and options.thousands != ",":
        if "decimal ." in shown:
            decimal = "."  # any decimal comma beside it is refused with its column
        elif "decimal ," in shown:
            decimal = ","
        elif study.decimal:
            decimal = study.decimal
        elif "unsure" in shown and not (options.sep or options.thousands):
            row, cell = shown["unsure"]
            raise MlselError(
                f'row {row}: "{cell}" may have a decimal mark or grouped digits. Set read.decimal to "." or '
                '",", and read.thousands if digits are grouped.'
            )
    mark = _other_mark(decimal or options.decimal)
    if not options.thousands and (f"thousands {mark}" in shown or study.thousands == mark):
        thousands = mark
    return FileFormat(sep, decimal, thousands)


def as_text(cells: pd.Series, text_format: TextFormat) -> pd.Series:
    """Return the cells as labels. Only empty cells and the words of `read.missing` are gaps."""
    return cells.mask(cells.isin(["", *map(str, text_format.missing)]))


def read_cells(
    cells: pd.Series, text_format: TextFormat, known: Sequence[str] = ()
) -> tuple[pd.Series, str | None]:
    """Return a whole column as flags, numbers, dates, durations or text, and the format of its dates.

    Where one of the `known` formats of dates fits, that one is meant.
    """
    given = parsing.without_gaps(cells, text_format)
    if given.empty:
        text = as_text(cells, text_format)
        return text.astype(float) if text.isna().all() else text, None
    if given.str.fullmatch("(?i)(?:true|false)").all():
        return _with_gaps(given.str.lower() == "true", cells.index), None
    numbers = parsing.parse_numbers(given, text_format)
    if len(numbers) == len(given):
        return _with_gaps(numbers[~text_format.marks_gap(numbers)], cells.index), None
    date_format = dates.find_format([given], known)
    moments = dates.parse_dates(given, date_format)
    if not moments.hasnans:
        return moments.reindex(cells.index), date_format
    if given.str.fullmatch(DURATION).all() and not given.str.fullmatch(CLOCK).all():
        return parsing.to_durations(given).reindex(cells.index), None
    _check_not_dates(given, text_format)
    _check_not_numbers(given, given.drop(numbers.index), text_format)
    return as_text(cells, text_format), None


def common_dtype(
    parts: Iterable[pd.Series], text_format: TextFormat, known: Sequence[str]
) -> np.dtype | None:
    """Return the dtype of a column that comes in parts, or None if it is text."""
    dtypes, has_gaps = set(), False
    for cells in parts:
        values, _ = read_cells(cells, text_format, known)
        if parsing.without_gaps(cells, text_format).empty:
            has_gaps = True
        else:
            dtypes.add(values.dtype)
    kinds = {dtype.kind for dtype in dtypes}
    if kinds <= set("bif") and (has_gaps or len(kinds) > 1):
        return np.dtype(float)
    if len(kinds) == 1 and kinds != {"O"}:
        return np.result_type(*dtypes)
    return None


def read_times(
    column: pd.Series, text_format: TextFormat, known: Sequence[str] = ()
) -> tuple[pd.Series, str | None]:
    """Return text or numbers as times that sort in their true order, and the format of their dates."""
    is_text = pd.api.types.infer_dtype(column) == "string"
    if not is_text and column.dtype.kind not in "iuf":
        return column, None
    text = column.dropna().astype(str).str.strip()
    if column.dtype.kind == "f" and text.str.endswith(".0").all():
        text = text.str.removesuffix(".0")
    given = parsing.without_gaps(text, text_format)
    found = codes.read_digits_as_times(given, known) if len(given) else None
    if found:
        times, date_format = found
        return times.reindex(column.index), date_format
    if is_text:
        return read_cells(text.reindex(column.index, fill_value=""), text_format, known)
    return column, None


def _with_gaps(numbers: pd.Series, rows: pd.Index) -> pd.Series:
    if len(numbers) == len(rows) and numbers.dtype in (bool, "int64"):
        return numbers
    return numbers.astype(float).reindex(rows)


def mostly_numbers(text: pd.Series) -> bool:
    """Say whether most distinct values are numbers. A word for a gap counts once, however often it stands."""
    distinct = text.drop_duplicates()
    return bool(len(distinct) > 10 and distinct.str.fullmatch(NUMBER).mean() >= 0.8)


def _check_not_dates(cells: pd.Series, text_format: TextFormat) -> None:
    """Refuse a column that is mostly dates: as categories it would be misread."""
    sample = cells.iloc[:: len(cells) // SAMPLE_ROWS + 1]
    if sample.str.contains(r"\d").mean() < 0.5 or sample.str.fullmatch(SEASON).all():
        return
    days = sample.str.replace(r",?[T ]\d\d?:.*", "", regex=True)  # whatever the time of day looks like
    as_given = parsing.parse_dates(sample, text_format.date_formats)
    as_guessed = parsing.parse_dates(days, dates.likely_formats(days))
    if len(as_given.index.union(as_guessed.index)) < len(sample) / 2:
        return
    read = {each: parsing.parse_dates(cells, [each]) for each in dates.likely_formats(sample)}
    fitting = [each for each, moments in read.items() if len(moments) == len(cells)]
    if fitting:
        raise dates.which_format(cells, "has a year of two digits", fitting)
    if sample.str.fullmatch(CLOCK).all():  # such as 10.11.12, and no format of dates fits them all
        return
    most_read = max([dates.parse_dates(cells, text_format.dates).dropna(), *read.values()], key=len)
    remedy = 'Correct it, or set read.dates to the format of the column, such as "%d/%m/%Y"'
    raise _refusal(cells.drop(most_read.index), "cannot be read as a date", remedy, IF_LABELS)


def _check_not_numbers(cells: pd.Series, others: pd.Series, text_format: TextFormat) -> None:
    """Refuse a column that is mostly numbers. `others` are its cells that are none."""
    is_meant = others.str.fullmatch(MEANT_AS_NUMBER) & ~others.str.fullmatch(f"(?:{VERSION})")
    if (~is_meant).sum() > len(cells) / 2 and not mostly_numbers(text_format.plain(cells)):
        return
    labels = others[~is_meant & others.str.fullmatch(CODE)]
    if len(labels):
        raise _refusal(labels, "is not a number", IF_LABELS, "Otherwise correct the cell")
    if text_format.plain(others.head(1)).str.fullmatch(NUMBER).item():
        raise _refusal(others, "is not a finite number", "Correct it", IF_LABELS)
    cell = others.iloc[0]
    if is_meant.iloc[0]:
        remedy = _number_remedy(cell, text_format.decimal)
    else:
        remedy = f'Correct or remove that row, or, if the cell marks a gap, set read.missing to ["{cell}"]'
    raise _refusal(others, "is not a number", remedy, IF_LABELS)


def _other_mark(decimal: str) -> str:
    return "," if decimal == "." else "."


def _number_remedy(cell: str, decimal: str) -> str:
    mark = _other_mark(decimal)
    if mark in cell and re.fullmatch(r"[+-]?[\d.,]+(?:[eE][+-]?\d+)?", cell):
        return (
            f'Set read.decimal to "{mark}" if that is a decimal mark, or read.thousands if it groups digits'
        )
    return "Write it as a bare number, such as -1234.5"


def _refusal(cells: pd.Series, problem: str, *remedies: str) -> MlselError:
    place = f'column "{cells.name}", row {cells.index[0]}'
    return MlselError(f'{place}: "{shorten(cells.iloc[0], 60)}" {problem}. {". ".join(remedies)}.')
