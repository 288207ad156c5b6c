"""Read a CSV, TSV, Parquet or xlsx file, whole or in chunks."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from mlsel_plugin.data.files import codes, dates
from mlsel_plugin.data.files.cells import as_text, common_dtype, find_marks, read_cells, read_times
from mlsel_plugin.data.files.headers import NO_HEADER, column_names, looks_like_data, tidy_name, unique_names
from mlsel_plugin.data.files.options import FileFormat, ReadOptions
from mlsel_plugin.data.files.text_files import SEPARATORS, TextFile
from mlsel_plugin.data.files.workbooks import Sheet
from mlsel_plugin.errors import MlselError, one_line, suggest
from mlsel_plugin.models.parsing import TextFormat, without_gaps

PARQUET_SUFFIXES = (".parquet", ".pq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
SUFFIXES = (".csv", ".txt", ".tsv", ".tab", *PARQUET_SUFFIXES, *WORKBOOK_SUFFIXES)
UNREAD_SUFFIXES = (
    ".xls", ".xlsb", ".ods", ".json", ".jsonl", ".arff", ".feather", ".pkl", ".gz", ".bz2", ".xz", ".zip",
)  # fmt: skip
BLOCK_ROWS = 20_000
NO_STUDY = FileFormat()


@dataclass(frozen=True)
class Table:
    """A file's columns. Each gets its type when it is asked for, so an unused one is never refused."""

    cells: pd.DataFrame  # indexed by the row numbers of the file
    options: ReadOptions
    has_types: bool  # if not, every cell is text
    hint: str = ""  # ends the message about a column that is not found
    unsaved_formulas: Mapping[str, str] = field(default_factory=dict)  # by column, a cell such as "B2"
    date_formats: dict[str, str | None] = field(default_factory=dict)  # by column, once they are found
    whole_column: Callable[[str], Iterable[pd.Series]] | None = None  # if these cells are only a chunk
    marks: FileFormat = NO_STUDY  # the separator and the marks in numbers that were found
    study: FileFormat = NO_STUDY  # if these are new rows for a model, what its study's file showed
    dtypes: dict[str, Any] = field(default_factory=dict)  # of a chunk's columns in the whole file

    @cached_property
    def text_format(self) -> TextFormat:
        """How the file writes its values."""
        return TextFormat(
            self.marks.decimal or self.options.decimal,
            self.marks.thousands or self.options.thousands,
            tuple(self.options.missing),
            self.options.dates,
            is_certain=not self.has_types,
        )

    @property
    def file_format(self) -> FileFormat:
        """What the file has shown of its format, in the columns that were read so far."""
        return replace(self.marks, dates={name: each for name, each in self.date_formats.items() if each})

    @cached_property
    def names(self) -> list[str]:
        """The names of the columns."""
        return list(self.cells.columns)

    def match(self, name: object) -> str | None:
        """Return the column that `name` means, whatever its case and padding, or None."""
        wanted = tidy_name(name)
        if wanted in self.cells.columns:
            return wanted
        alike = [own for own in self.names if own.casefold() == wanted.casefold()]
        return alike[0] if len(alike) == 1 else None

    def find(self, name: object) -> str:
        """Return the column that `name` means, or refuse the name."""
        found = self.match(name)
        if found is None:
            raise MlselError(f'The table has no column "{name}". {self.remedy(name)}')
        return found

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
        if name in self.unsaved_formulas:
            raise MlselError(
                f'column "{name}": The formula in {self.unsaved_formulas[name]} has no saved value. Open the '
                "workbook in a spreadsheet, and save it again."
            )
        return self.cells[name]

    def column(self, name: str, as_labels: bool = False) -> pd.Series:
        """Return a column with its type. With `as_labels`, text stays text even if it looks like numbers."""
        cells = self.cells_of(name)
        if self.has_types:
            values = _with_gaps(cells, self.options)
        elif as_labels:
            values = as_text(cells, self.text_format)
        elif self.whole_column:
            values = self._chunk_column(name, self.whole_column)
        else:
            values, self.date_formats[name] = read_cells(cells, self.text_format, self._known_formats(name))
        return values.reset_index(drop=True)

    def times(self, name: str) -> pd.Series:
        """Return a column of times, so that they sort in their true order."""
        cells = self.column(name).set_axis(self.cells.index) if self.has_types else self.cells_of(name)
        values, self.date_formats[name] = read_times(cells, self.text_format, self._known_formats(name))
        return values.reset_index(drop=True)

    def merged_codes(self, name: str, values: pd.Series) -> list[str]:
        """Return two cells that may be two codes, though the column's `values` have one number for both."""
        if self.has_types or values.dtype.kind not in "if":
            return []
        return codes.merged_codes(self.cells[name], values.set_axis(self.cells.index).dropna())

    def verbatim(self, name: str) -> pd.Series:
        """Return a column as the file has it, as is right for ids. Only an empty cell is a gap."""
        cells = self.cells_of(name)
        if not self.has_types:
            cells = cells.mask(cells == "")
        return cells.reset_index(drop=True)

    def date_format(self, name: str, known: Sequence[str] = ()) -> str | None:
        """Return the format of a column of dates in the whole file. Where a `known` one fits, it is meant."""
        if name not in self.date_formats:
            parts = self.whole_column(name) if self.whole_column else [self.cells[name]]
            given = (without_gaps(cells, self.text_format) for cells in parts)
            self.date_formats[name] = dates.find_format(given, [*self._known_formats(name), *known])
        return self.date_formats[name]

    def _chunk_column(self, name: str, whole_column: Callable[[str], Iterable[pd.Series]]) -> pd.Series:
        """Return this chunk of a column, with the type that all of its chunks have."""
        date_format = self.date_format(name)
        known = [date_format] if date_format else []
        if name not in self.dtypes:
            self.dtypes[name] = common_dtype(whole_column(name), self.text_format, known)
        cells = self.cells[name]
        if self.dtypes[name] is None:
            return as_text(cells, self.text_format)
        if without_gaps(cells, self.text_format).empty:
            return pd.Series(index=cells.index, name=name, dtype=self.dtypes[name])
        return read_cells(cells, self.text_format, known)[0].astype(self.dtypes[name])

    def _known_formats(self, name: str) -> list[str]:
        in_study = [each for own, each in self.study.dates.items() if self.match(own) == name]
        return [*self.text_format.date_formats, *in_study]


def _with_gaps(cells: pd.Series, options: ReadOptions) -> pd.Series:
    """Return a typed column with the gaps that `read.missing` marks. Whole numbers then become floats."""
    is_gap = cells.isin(options.missing)
    if is_gap.any():
        cells = cells.mask(is_gap)
    if (
        cells.dtype == object
        and cells.hasnans
        and pd.api.types.infer_dtype(cells) in ("integer", "integer-na")
    ):
        return cells.astype(float)
    return cells


def read_table(path: Path, options: ReadOptions, study: FileFormat = NO_STUDY) -> Table:
    """Read a whole file. One with an unknown suffix, such as heart.data, is read as CSV."""
    (table,) = _read(path, options, study, None)
    return table


def read_chunks(path: Path, options: ReadOptions, rows: int, study: FileFormat = NO_STUDY) -> Iterator[Table]:
    """Yield a file as tables of at most `rows` rows. A column has the same type in each.

    The whole file is checked before the first chunk. Only a workbook is ever held in memory whole.
    """
    return _read(path, options, study, rows)


def _read(path: Path, options: ReadOptions, study: FileFormat, rows: int | None) -> Iterator[Table]:
    suffix = path.suffix.lower()
    if suffix in UNREAD_SUFFIXES:
        raise MlselError(
            f'"{suffix}" is not a known kind of table. Save it as .csv, .tsv, .parquet or .xlsx.'
        )
    if path.is_dir():
        raise MlselError("It is a folder, and a table must be one file. Join its parts, or name one of them.")
    if not path.is_file():
        siblings = [file.name for file in path.parent.glob("*") if file.suffix.lower() in SUFFIXES]
        remedy = suggest(path.name, siblings) if siblings else "Check the path."
        raise MlselError(f"There is no such file. {remedy}")
    if suffix in PARQUET_SUFFIXES:
        for frame in _parquet_frames(path, rows):
            yield Table(frame.set_axis(unique_names(frame.columns), axis=1), options, True, study=study)
    elif suffix in WORKBOOK_SUFFIXES:
        yield from _text_tables(Sheet(path, options), options, study, rows)
    elif is_zipfile(path):
        raise MlselError("It is a workbook or a zip file, not text. Rename it to .xlsx, or unpack it.")
    else:
        yield from _text_tables(TextFile(path, options, study.sep), options, study, rows)


def _text_tables(
    source: TextFile | Sheet, options: ReadOptions, study: FileFormat, rows: int | None
) -> Iterator[Table]:
    kept = [] if rows else list(source.blocks(BLOCK_ROWS))

    def blocks() -> Iterable[pd.DataFrame]:
        return source.blocks(rows) if rows else kept

    if isinstance(source, Sheet):
        sep, hint, formulas = None, source.hint, source.unsaved_formulas
    else:
        sep, hint, formulas = source.sep, "", {}
    if source.header != source.top[0]:
        hint = f" Row {source.header.number} was taken for the header. For another, set read.skip.{hint}"
    try:
        positions = column_names(source.header, blocks())
    except MlselError as error:
        raise MlselError(f"{error}{hint}") from None
    marks = find_marks(blocks(), options, sep, study)
    unsaved = {name: formulas[position] for name, position in positions.items() if position in formulas}

    def whole_column(name: str) -> Iterator[pd.Series]:
        return (block[positions[name]].rename(name) for block in blocks())

    table = Table(pd.DataFrame(), options, False, hint, unsaved, marks=marks, study=study)
    if rows:
        table = replace(table, whole_column=whole_column)
    # The chunks share what is found about their columns.
    for block in blocks() if rows else [pd.concat(kept)]:
        yield replace(table, cells=block[list(positions.values())].set_axis(list(positions), axis=1))


def _parquet_frames(path: Path, rows: int | None) -> Iterator[pd.DataFrame]:
    """Yield frames of at most `rows` rows, or one of all rows. Each is indexed by row number, from 1."""
    try:
        # In nanoseconds, the times that Spark and Impala write would wrap around after the year 2262.
        with parquet.ParquetFile(
            path, buffer_size=2**20, pre_buffer=False, coerce_int96_timestamp_unit="us"
        ) as file:
            total = file.metadata.num_rows
            if rows is None or not total:
                yield _as_frame(file.read(), 0, total)
                return
            start = 0
            for batch in file.iter_batches(rows, use_threads=False):
                yield _as_frame(pa.Table.from_batches([batch], file.schema_arrow), start, total)
                start += len(batch)
    except Exception as error:  # a damaged file raises errors of many types
        raise MlselError(f"It cannot be read as .parquet ({one_line(error)}). Save it again.") from None


def _as_frame(table: pa.Table, start: int, total: int) -> pd.DataFrame:
    frame = table.to_pandas(integer_object_nulls=True)  # as floats, long ids would lose digits
    for index in (table.schema.pandas_metadata or {}).get("index_columns", []):
        # pandas stores an evenly spaced index as its ends, which Arrow restores only for a whole file.
        if isinstance(index, dict):
            whole = pd.RangeIndex(index["start"], index["stop"], index["step"], name=index["name"])
            if len(whole) == total:
                frame.index = whole[start : start + len(frame)]
    is_new = any(name and name not in frame.columns for name in frame.index.names)
    frame = frame.reset_index(drop=not is_new)
    frame.index += start + 1
    return frame
