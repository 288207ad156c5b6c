"""Find a table's header, name its columns, and refuse rows that are no data."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import pandas as pd

from mlsel_plugin.data.files.dates import possible_formats
from mlsel_plugin.data.text import shorten
from mlsel_plugin.errors import MlselError
from mlsel_plugin.models.parsing import NUMBER

TOP_ROWS = 200  # the header is looked for among these
NO_HEADER = "The header may be missing: if the first row is data, add a row of names above it."
TOTAL = r"(?i)(?:grand |sub)?(?:totals?|sum):?"


class Row(NamedTuple):
    """A row's number as a spreadsheet shows it, and its stripped cells."""

    number: int
    cells: list[str]


def usual_width(rows: Sequence[Row]) -> int:
    """Return the number of cells that most rows have. The upper half does not count: it may be notes."""
    widths = Counter(len(row.cells) for row in rows[len(rows) // 2 :])
    return max(widths, key=widths.__getitem__, default=0)


def find_header(top: Sequence[Row]) -> Row:
    """Return the header among the first rows that are not empty. A title or notes may stand above it."""
    if not top:
        raise MlselError("It holds no table. Check the file and read.skip.")
    width = usual_width(top)
    wide_enough = [row for row in top if len(row.cells) == width]
    used = sum(map(any, zip(*(row.cells for row in wide_enough), strict=True)))
    for row in wide_enough:
        filled = list(filter(None, row.cells))
        may_be_full = len(filled) >= max(used - 1, min(used, 2))  # pandas gives its index no name
        if may_be_full and not any(map(_is_value, filled)):
            return row
        if len(filled) == used:
            break  # the data has begun
    return top[0]


def _is_value(cell: str) -> bool:
    """Say whether a cell is a number or a date. A year may well be a name."""
    if re.fullmatch(r"(?:19|20)\d\d", cell):
        return False
    return looks_like_data([cell]) or bool(possible_formats(cell))


def column_names(header: Row, blocks: Iterable[pd.DataFrame]) -> dict[str, int]:
    """Check the rows under a header, and return the position of each column that is not empty, by name."""
    used = {position for position, cell in enumerate(header.cells) if cell}
    top = last = None
    totals: Counter[str] = Counter()
    for block in blocks:
        used |= {position for position in block.columns.difference(used) if (block[position] != "").any()}
        _check_no_second_header(header, block)
        if top is None:
            top = block.head(30)
        last = block.iloc[-1]
        cells = all_cells(block)
        totals.update(cells[cells.str.fullmatch(TOTAL)])
    if top is None or last is None:
        raise MlselError("It has no rows under a header. Check the file and read.skip.")
    positions = sorted(used)
    names = [header.cells[position] for position in positions]
    is_full = (top[positions] != "").all(axis=1)
    if names.count("") > 1 and is_full.any():
        raise MlselError(
            f"row {header.number} is not a full header. Name every column, or, if the header is in row "
            f"{is_full.idxmax()}, set read.skip to {is_full.idxmax() - 1}."
        )
    if all(re.fullmatch(NUMBER, name) for name in names) and not all(map(str.isdigit, names)):
        raise MlselError(f"row {header.number} holds numbers, not names. {NO_HEADER}")
    for cell, times in Counter(last).items():
        if totals[cell] == times:  # no other row has that word
            raise MlselError(f'row {last.name} is a "{cell}" row, not data. Remove it.')
    return dict(zip(unique_names(names), positions, strict=True))


def all_cells(block: pd.DataFrame) -> pd.Series:
    """Return the cells of one column after another, to search them in one call."""
    return pd.concat([cells for _, cells in block.items()], ignore_index=True)


def _check_no_second_header(header: Row, block: pd.DataFrame) -> None:
    alike = block[block.iloc[:, -1] == header.cells[-1]]
    if alike.empty:
        return
    is_header = (alike == header.cells).all(axis=1)
    if is_header.any():
        remedy = NO_HEADER if looks_like_data(header.cells) else f"Remove it. {NO_HEADER}"
        raise MlselError(f"row {is_header.idxmax()} repeats the header. {remedy}")


def looks_like_data(names: Iterable[str]) -> bool:
    """Say whether a header holds a number, as a row of data would."""
    return any(re.fullmatch(NUMBER, name.replace(",", ".")) for name in names)


def tidy_name(name: object) -> str:
    """Return a column's name without padding, and with one spelling for each accent."""
    return " ".join(unicodedata.normalize("NFC", str(name)).split())


def unique_names(header: Sequence[object]) -> list[str]:
    """Return the tidy name of each column. Refuse a name that stands twice."""
    names = [tidy_name(name) or f"Unnamed: {position}" for position, name in enumerate(header)]
    for name, times in Counter(names).items():
        if times > 1:
            remedy = "Rename them, or set read.skip if that is not the header."
            if looks_like_data(names):
                remedy = NO_HEADER
            raise MlselError(f'{times} columns are named "{shorten(name, 60)}". {remedy}')
    return names
