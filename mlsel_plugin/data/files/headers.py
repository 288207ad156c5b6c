"""Name a table's columns from its header, and refuse rows that are no data."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

import pandas as pd

from mlsel_plugin.data.files.numbers import NUMBER
from mlsel_plugin.data.files.text_files import Row
from mlsel_plugin.data.text import shorten
from mlsel_plugin.errors import MlselError

NO_HEADER = "The header may be missing: if the first row is data, add a row of names above it."
TOTAL = r"(?i)(grand |sub)?(totals?|sum):?"


def column_names(header: Row, blocks: Callable[[], Iterator[pd.DataFrame]]) -> dict[int, str]:
    """Check the rows under a header, and return the name of each column that is not empty, by position.

    Each call of `blocks` yields all those rows, in frames whose columns are numbered.
    """
    number, cells = header
    used = {position for position, cell in enumerate(cells) if cell}
    top = last = None
    for block in blocks():
        used |= {position for position in block.columns.difference(used) if (block[position] != "").any()}
        alike = block[block[len(cells) - 1] == cells[-1]]
        if len(alike) and (again := (alike == cells).all(axis=1)).any():
            remedy = NO_HEADER if looks_like_data(cells) else f"Remove it. {NO_HEADER}"
            raise MlselError(f"row {again.idxmax()} repeats the header. {remedy}")
        if top is None or len(top) < 30:
            top = pd.concat([top, block.head(30)]).head(30)
        last = block.iloc[-1]
    if top is None or last is None:
        raise MlselError("It has no rows under a header. Check the file and read.skip.")
    positions = sorted(used)
    names = [cells[position] for position in positions]
    if names.count("") > 1 and (full := (top[positions] != "").all(axis=1)).any():
        raise MlselError(
            f"row {number} is not a full header. Name every column, or, if the header is in row "
            f"{full.idxmax()}, set read.skip to {full.idxmax() - 1}."
        )
    if all(re.fullmatch(NUMBER, name) for name in names) and not all(map(str.isdigit, names)):
        raise MlselError(f"row {number} holds numbers, not names. {NO_HEADER}")
    for position, cell in last.items():
        if re.fullmatch(TOTAL, cell) and sum((block[position] == cell).sum() for block in blocks()) == 1:
            raise MlselError(f'row {last.name} is a "{cell}" row, not data. Remove it.')
    return dict(zip(positions, unique_names(names), strict=True))


def looks_like_data(names: Iterable[str]) -> bool:
    """Say whether a header holds a number, as a row of data would."""
    return any(re.fullmatch(NUMBER, name.replace(",", ".")) for name in names)


def tidy_name(name: object) -> str:
    """Return a column's name without padding, and with one spelling for each accent."""
    return " ".join(unicodedata.normalize("NFC", str(name)).split())


def unique_names(header: Sequence[object]) -> list[str]:
    """Return the tidy name of each column. Refuse a name that stands twice."""
    names = [tidy_name(name) or f"Unnamed: {position}" for position, name in enumerate(header)]
    for name, times in Counter(names).most_common(1):
        if times > 1:
            remedy = "Rename them, or set read.skip if that is not the header."
            raise MlselError(
                f'{times} columns are named "{shorten(name, 60)}". '
                f"{NO_HEADER if looks_like_data(names) else remedy}"
            )
    return names
