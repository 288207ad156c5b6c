"""Read a CSV, TSV, Parquet or xlsx file, whole or in chunks."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from zipfile import is_zipfile

import numpy as np
import pandas as pd

from mlsel_plugin.data.files.cells import Survey, as_text
from mlsel_plugin.data.files.headers import NO_HEADER, column_names, looks_like_data, tidy_name, unique_names
from mlsel_plugin.data.files.options import ReadOptions
from mlsel_plugin.data.files.parquet_files import read_frames
from mlsel_plugin.data.files.text_files import SEPARATORS, TextFile
from mlsel_plugin.data.files.workbooks import Sheet
from mlsel_plugin.errors import MlselError, suggest

PARQUET_SUFFIXES = (".parquet", ".pq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
SUFFIXES = (".csv", ".txt", ".tsv", ".tab", *PARQUET_SUFFIXES, *WORKBOOK_SUFFIXES)
UNREAD_SUFFIXES = (
    ".xls", ".xlsb", ".ods", ".json", ".jsonl", ".arff", ".feather", ".pkl", ".gz", ".bz2", ".xz", ".zip",
)  # fmt: skip
BLOCK_ROWS = 20_000


@dataclass(frozen=True)
class Table:
    """A file's columns. Each gets its type when it is asked for, so an unused one is never refused."""

    cells: pd.DataFrame  # indexed by the row numbers of the file
    options: ReadOptions
    has_types: bool  # if not, every cell is text
    hint: str = ""  # ends the message about a column that is not found
    # A chunk is read by what the whole file holds: by surveys of its text, or by types that allow its gaps.
    surveys: dict[str, Survey] = field(default_factory=dict)
    dtypes: Mapping[str, type] = field(default_factory=dict)
    unsaved_formulas: Mapping[str, str] = field(default_factory=dict)  # by column, a cell such as "B2"

    @cached_property
    def names(self) -> list[str]:
        """The names of the columns."""
        return list(self.cells.columns)

    def match(self, name: object) -> str | None:
        """Return the column that `name` means, whatever its case and padding, or None."""
        if (wanted := tidy_name(name)) in self.cells.columns:
            return wanted
        alike = [own for own in self.names if own.casefold() == wanted.casefold()]
        return alike[0] if len(alike) == 1 else None

    def find(self, name: object) -> str:
        """Return the column that `name` means, or refuse the name."""
        if (found := self.match(name)) is not None:
            return found
        raise MlselError(f'The table has no column "{name}". {self.remedy(name)}')

    def remedy(self, name: object) -> str:
        """Say what may be wrong when no column has this name."""
        remedy = suggest(name, self.names)
        if self.has_types:
            return remedy
        for row, cells in self.cells.head(30).iterrows():
            if name and (cells.str.casefold() == str(name).casefold()).any():
                return f"That name is in row {row}: set read.skip to {row - 1}.{self.hint}"
        if len(self.names) == 1 and name in self.names[0].split():
            remedy += ' If spaces separate the cells, set read.sep to " ".'
        for mark, spelling in SEPARATORS.items():
            if any(mark in own and str(name) in map(tidy_name, own.split(mark)) for own in self.names):
                remedy += f" If {spelling} separates the cells, set read.sep to it."
        if looks_like_data(" ".join(self.names).split() if len(self.names) == 1 else self.names):
            remedy += f" {NO_HEADER}"
        return remedy + self.hint

    def cells_of(self, name: str) -> pd.Series:
        """Return a column's cells. Refuse it if the file lacks the value of one of its formulas."""
        if cell := self.unsaved_formulas.get(name):
            raise MlselError(
                f'column "{name}": The formula in {cell} has no saved value. Open the workbook in a '
                "spreadsheet, and save it again."
            )
        return self.cells[name]

    def column(self, name: str, as_labels: bool = False) -> pd.Series:
        """Return a column with its type. With `as_labels`, text stays text even if it looks like numbers."""
        cells = self.cells_of(name)
        if self.has_types:
            gaps = cells.isin(self.options.missing)
            values = cells.mask(gaps) if gaps.any() else cells
            values = values.astype(self.dtypes.get(name, values.dtype))
        elif as_labels:
            values = as_text(cells, self.options)
        else:
            values = self._survey(name).read(cells)
        return values.reset_index(drop=True)

    def verbatim(self, name: str) -> pd.Series:
        """Return a column as the file has it, as is right for ids. Only an empty cell is a gap."""
        cells = self.cells_of(name)
        return (cells if self.has_types else cells.mask(cells == "")).reset_index(drop=True)

    def date_format(self, name: str) -> str | None:
        """Return the format of a column of dates, if the file writes them as text and not as 2024-01-31."""
        return None if self.has_types else self._survey(name).date_format(name)

    def _survey(self, name: str) -> Survey:
        if name not in self.surveys:
            self.surveys[name] = Survey(self.options)
            self.surveys[name].add(self.cells[name])
        return self.surveys[name]


def read_table(path: Path, options: ReadOptions) -> Table:
    """Read a whole file. One with an unknown suffix, such as heart.data, is read as CSV."""
    (table,) = _read(path, options, None)
    return table


def read_chunks(path: Path, options: ReadOptions, rows: int) -> Iterator[Table]:
    """Yield a file as tables of at most `rows` rows, whose columns are read as `read_table` reads them.

    The whole file is checked before the first chunk. Only a workbook is ever held in memory whole.
    """
    return _read(path, options, rows)


def _read(path: Path, options: ReadOptions, rows: int | None) -> Iterator[Table]:
    suffix = path.suffix.lower()
    if suffix in UNREAD_SUFFIXES:
        raise MlselError(
            f'"{suffix}" is not a known kind of table. Save it as .csv, .tsv, .parquet or .xlsx.'
        )
    if path.is_dir():
        raise MlselError("It is a folder, and a table must be one file. Join its parts, or name one of them.")
    if not path.is_file():
        siblings = [file.name for file in path.parent.glob("*") if file.suffix.lower() in SUFFIXES]
        raise MlselError(
            f"There is no such file. {suggest(path.name, siblings) if siblings else 'Check the path.'}"
        )
    if suffix in PARQUET_SUFFIXES:
        yield from _typed_tables(path, options, rows)
    elif suffix in WORKBOOK_SUFFIXES:
        sheet = Sheet(path, options)
        with _ending_with(sheet.hint):
            yield from _text_tables(sheet, rows, sheet.hint)
    elif is_zipfile(path):
        raise MlselError("It is a workbook or a zip file, not text. Rename it to .xlsx, or unpack it.")
    else:
        yield from _text_tables(TextFile(path, options), rows)


def _text_tables(source: TextFile | Sheet, rows: int | None, hint: str = "") -> Iterator[Table]:
    if (header := next(source.rows(), None)) is None:
        raise MlselError("It holds no table. Check the file and read.skip.")

    def unsaved(names: dict[int, str]) -> dict[str, str]:
        cells = source.unsaved_formulas if isinstance(source, Sheet) else {}
        return {name: cells[position] for position, name in names.items() if position in cells}

    if rows is None:
        kept = list(_blocks(source, BLOCK_ROWS))
        names = column_names(header, lambda: iter(kept))
        yield Table(
            _named(pd.concat(kept), names), source.options, False, hint, unsaved_formulas=unsaved(names)
        )
        return
    names = column_names(header, partial(_blocks, source, rows))
    surveys = {name: Survey(source.options) for name in names.values()}
    for block in _blocks(source, rows):
        for position, name in names.items():
            surveys[name].add(block[position])
    for block in _blocks(source, rows):
        yield Table(
            _named(block, names), source.options, False, hint, surveys, unsaved_formulas=unsaved(names)
        )


def _blocks(source: TextFile | Sheet, size: int) -> Iterator[pd.DataFrame]:
    """Yield the rows under the header, in frames whose columns are numbered."""
    rows = islice(source.rows(), 1, None)
    while block := dict(islice(rows, size)):
        yield pd.DataFrame(list(block.values()), list(block))


def _named(block: pd.DataFrame, names: dict[int, str]) -> pd.DataFrame:
    return block[list(names)].set_axis(list(names.values()), axis=1)


def _typed_tables(path: Path, options: ReadOptions, rows: int | None) -> Iterator[Table]:
    def frames() -> Iterator[pd.DataFrame]:
        return (frame.set_axis(unique_names(frame.columns), axis=1) for frame in read_frames(path, rows))

    kept = list(frames()) if rows is None else None
    dtypes = _dtypes_for_gaps(kept or frames(), options)
    for frame in kept or frames():
        yield Table(frame, options, has_types=True, dtypes=dtypes)


def _dtypes_for_gaps(frames: Iterable[pd.DataFrame], options: ReadOptions) -> dict[str, type]:
    """Return a type for each column of whole numbers or flags with a gap, which NumPy's own cannot hold."""
    dtypes: dict[str, type] = {}
    with_gaps = set()
    for frame in frames:
        for name, cells in frame.items():
            if isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "iubO":
                if (held := pd.api.types.infer_dtype(cells)) in ("integer", "boolean"):
                    dtypes[name] = float if held == "integer" else object
                if cells.hasnans or cells.isin(options.missing).any():
                    with_gaps.add(name)
    return {name: dtype for name, dtype in dtypes.items() if name in with_gaps}


@contextmanager
def _ending_with(hint: str) -> Iterator[None]:
    try:
        yield
    except MlselError as error:
        raise MlselError(f"{error}{hint}") from None
