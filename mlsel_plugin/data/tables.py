"""Read a CSV, TSV, Parquet or xlsx file."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow import csv

from mlsel_plugin.data.cells import NUMBER, as_text, typed
from mlsel_plugin.data.options import ReadOptions
from mlsel_plugin.errors import MlselError, one_line, suggest
from mlsel_plugin.text import count, shorten

SEPARATORS = {",": '","', ";": '";"', "\t": '"\\t"', "|": '"|"'}
TEXT_SUFFIXES = {".csv": ",", ".txt": ",", ".tsv": "\t", ".tab": "\t"}
SUFFIXES = (*TEXT_SUFFIXES, ".parquet", ".pq", ".xlsx")


@dataclass(frozen=True)
class Table:
    """A file's columns. Each gets its type when it is asked for, so an unused one cannot be a nuisance."""

    cells: Any
    options: ReadOptions
    has_types: bool

    @property
    def names(self) -> list[str]:
        return list(self.cells.columns)

    def match(self, name: object) -> str | None:
        """The column that `name` means, whatever its case and padding."""
        wanted = _tidy_name(name)
        alike = [own for own in self.names if own.casefold() == wanted.casefold()]
        return wanted if wanted in alike else alike[0] if len(alike) == 1 else None

    def find(self, name: object) -> str:
        if (found := self.match(name)) is not None:
            return found
        raise MlselError(f'The table has no column "{name}". {self.remedy(name)}')

    def remedy(self, name: object) -> str:
        for row, cells in self.cells.head(30).iterrows():
            if not self.has_types and (cells.str.casefold() == str(name).casefold()).any():
                return f"That name is in row {row}: set read.skip to {row - 1}."
        return suggest(name, self.names)

    def column(self, name: str, as_labels: bool = False) -> Any:
        cells = self.cells[name]
        if self.has_types:
            gaps = cells.isin(self.options.missing)
            return (cells.mask(gaps) if gaps.any() else cells).reset_index(drop=True)
        return (as_text if as_labels else typed)(cells, self.options).reset_index(drop=True)


def read_table(path: Path, options: ReadOptions) -> Table:
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise MlselError(
            f'"{suffix}" is not a known kind of table. Save it as .csv, .tsv, .parquet or .xlsx.'
        )
    if not path.is_file():
        siblings = [file.name for file in path.parent.glob("*") if file.suffix.lower() in SUFFIXES]
        raise MlselError(
            f"There is no such file. {suggest(path.name, siblings) if siblings else 'Check the path.'}"
        )
    if suffix in TEXT_SUFFIXES:
        return _under_header(_read_text(path, options, TEXT_SUFFIXES[suffix]), options)
    try:
        if suffix == ".xlsx":
            return _under_header(_read_sheet(path, options), options)
        frame = pd.read_parquet(path)
    except MlselError:
        raise
    except Exception as error:  # each library has its own errors for a damaged file
        raise MlselError(
            f"It cannot be read as {suffix} ({one_line(error)}). Check read.sheet, or save the file again."
        ) from None
    frame = frame.reset_index(drop=not any(frame.index.names))
    return Table(frame.set_axis(_unique_names(frame.columns), axis=1), options, has_types=True)


def _read_text(path: Path, options: ReadOptions, default_sep: str) -> Any:
    sep = (options.sep or default_sep).replace("\\t", "\t")
    ragged: list[Any] = []

    def on_ragged(row: Any) -> str:
        ragged[:] = [row] if row.text.strip(f" \t\x1a{sep}") else []
        return "error" if ragged else "skip"

    try:
        text = path.read_text(encoding=options.encoding).lstrip("\ufeff")
        if "\0" in text:
            raise UnicodeError
    except (UnicodeError, LookupError):
        raise MlselError(
            f'It is not text in the encoding "{options.encoding}". Set read.encoding: Excel saves "cp1252" '
            'as CSV and "utf-16" as Unicode text.'
        ) from None
    except OSError as error:
        raise MlselError(f"It cannot be read: {error.strerror}.") from None
    above = re.match(rf"(?:.*\n){{0,{options.skip}}}(?:[ \t]*\n)*", text)
    skipped, top = above[0].count("\n") if above else 0, text[:20_000].split("\n")
    content = text.encode() + b"\n"
    del text
    try:
        table = csv.read_csv(
            pa.BufferReader(content),
            csv.ReadOptions(
                use_threads=False, skip_rows=skipped, autogenerate_column_names=True, block_size=2**24
            ),
            csv.ParseOptions(
                delimiter=sep,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_ragged,
            ),
            csv.ConvertOptions(default_column_type=pa.string(), strings_can_be_null=False),
        )
    except pa.ArrowInvalid as error:
        if not ragged:
            raise MlselError(f"It holds no table ({error}). Check the file and read.skip.") from None
        row = ragged[0]
        remedy = (
            _layout_remedy(top, skipped, sep) or f'Mend that row: a cell that holds "{sep}" needs quotes.'
        )
        raise MlselError(
            f"row {row.number} has {count(row.actual_columns, 'cell')}, but the header has "
            f"{row.expected_columns}. {remedy}"
        ) from None
    if table.num_columns == 1 and (hint := _layout_remedy(top, skipped, sep)):
        raise MlselError(f"All of it reads as one column. {hint}")
    cells = table.to_pandas()
    cells.index += skipped + 1
    if len(cells) and cells.iloc[-1, -1].endswith("\n") and content.count(b'"') % 2:
        raise MlselError(f"row {cells.index[-1]} opens a quote that is never closed. Close or remove it.")
    return cells


def _layout_remedy(lines: list[str], skipped: int, sep: str) -> str | None:
    """What the top of a file that did not parse suggests."""
    bare = [re.sub(r'"[^"]*"', "", line) for line in lines[skipped : skipped + 40]]

    def usual(mark: str) -> tuple[int, int]:
        """How many lines agree on a number of these marks, and that number."""
        tally = Counter(line.count(mark) for line in bare if mark in line).most_common(1)
        return (tally[0][1], tally[0][0]) if tally else (0, 0)

    likely = max([sep, *SEPARATORS], key=usual)
    if not (marks := usual(likely)[1]):
        return None
    header = next(number for number, line in enumerate(bare) if line.count(likely) == marks)
    remedies = [f"set read.sep to {SEPARATORS[likely]}"] if likely != sep else []
    if header:
        remedies.append(
            f"if the header is on line {skipped + header + 1}, set read.skip to {skipped + header}"
        )
    return f"To mend it, {' and, '.join(remedies)}." if remedies else None


def _read_sheet(path: Path, options: ReadOptions) -> Any:
    def as_cell(value: Any) -> str:
        if pd.isna(value):
            return ""
        return repr(value).replace(".", options.decimal) if isinstance(value, float) else str(value)

    sheet = pd.read_excel(path, options.sheet, header=None, dtype=object, na_filter=False)
    sheet.index += 1
    return sheet.iloc[options.skip :].map(as_cell).astype("str")


def _under_header(cells: Any, options: ReadOptions) -> Table:
    for name in cells.columns:
        cells[name] = cells[name].str.strip()
    filled = cells != ""
    if not (rows := filled.any(axis=1)).all():
        cells = cells[rows]
    cells = cells.loc[:, filled.any(axis=0)]
    if len(cells) < 2:
        raise MlselError("It has no rows under a header. Check the file, read.skip and read.sheet.")
    header, body = cells.iloc[0], cells.iloc[1:]
    if (header == "").sum() > 1 and (full := (body.head(30) != "").all(axis=1)).any():
        raise MlselError(
            f"row {header.name} is not a full header. Name every column, or, if the header is in row "
            f"{full.idxmax()}, set read.skip to {full.idxmax() - 1}."
        )
    if header.str.fullmatch(NUMBER).all() and not header.str.isdigit().all():
        raise MlselError(f"row {header.name} holds numbers, not names. Add a header row.")
    if (again := body[body.iloc[:, -1] == header.iloc[-1]].eq(header).all(axis=1)).any():
        raise MlselError(f"row {again.idxmax()} repeats the header. Remove it.")
    last = body.iloc[-1]
    if (totals := last.str.fullmatch(r"(?i)(grand |sub)?(totals?|sum):?")).any():
        column = body[totals.idxmax()]
        if (column == column.iloc[-1]).sum() == 1:
            raise MlselError(f'row {last.name} is a "{column.iloc[-1]}" row, not data. Remove it.')
    return Table(body.set_axis(_unique_names(header), axis=1), options, has_types=False)


def _tidy_name(name: object) -> str:
    return " ".join(unicodedata.normalize("NFC", str(name)).split())


def _unique_names(header: Sequence[object]) -> list[str]:
    names = [_tidy_name(name) or f"Unnamed: {position}" for position, name in enumerate(header)]
    name, times = Counter(names).most_common(1)[0]
    if times > 1:
        raise MlselError(
            f'{times} columns are named "{shorten(name, 60)}". Rename them, or set read.skip if that is not '
            "the header."
        )
    return names
