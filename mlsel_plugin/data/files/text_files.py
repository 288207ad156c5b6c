"""Read the rows of a CSV or TSV file, in blocks."""

import csv
import mmap
import re
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute
from pyarrow import csv as arrow_csv

from mlsel_plugin.data.files.headers import TOP_ROWS, Row, find_header, usual_width
from mlsel_plugin.data.files.options import ReadOptions
from mlsel_plugin.data.text import count
from mlsel_plugin.errors import MlselError

SEPARATORS = {",": '","', ";": '";"', "\t": '"\\t"', "|": '"|"'}  # with their spelling in a study file
BLOCK_BYTES = 2**20
LONGEST_CELL = 2**24
END_OF_FILE = "\x1a"  # as old programs mark it


class TextFile:
    """A file of separated cells. Arrow reads them from `copy`, which gets the text from the header on."""

    def __init__(self, path: Path, options: ReadOptions, study_sep: str | None) -> None:
        folder = tempfile.mkdtemp(prefix="mlsel-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self.copy = Path(folder, "copy")
        with _open_text(path, options.encoding) as file:
            lines = _checked(list(islice(file, options.skip + TOP_ROWS)))
            declared = _pop_declared_separator(lines, options.skip)
            usual = "\t" if path.suffix.lower() in (".tsv", ".tab") else ","
            self.likely_sep = _likely_separator(lines, options.skip, study_sep or usual)
            self.sep = (options.sep or declared or self.likely_sep).replace("\\t", "\t")
            self.top = _rows(lines, options.skip, self.sep)
            self.header = find_header(self.top)
            self.longest_line = self._write_copy(lines[self.header.number - 1 :], file)

    def blocks(self, size: int) -> Iterator[pd.DataFrame]:
        """Yield the rows under the header that are not empty, in frames whose columns are numbered."""
        with self.copy.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
            for numbers, batch in self._numbered_batches(size):
                self._check_quotes(numbers, batch, text)
                stripped = [compute.utf8_trim_whitespace(cells.fill_null("")) for cells in batch.columns]
                first, *others = stripped
                is_kept = ~np.asarray(compute.is_in(first, pa.array(["", END_OF_FILE])))
                for cells in others:
                    is_kept |= compute.binary_length(cells).to_numpy() > 0
                if not others:  # pandas writes a row of one gap as ""
                    is_kept |= np.asarray(batch[0]) == ""
                is_kept &= numbers > self.header.number
                if is_kept.any():
                    block = pa.table(stripped, batch.schema.names).filter(is_kept).to_pandas()
                    yield block.set_axis(numbers[is_kept]).set_axis(range(len(stripped)), axis=1)

    def _write_copy(self, lines: list[str], rest: TextIO) -> int:
        """Write the lines and the rest of their file as Arrow takes them. Return the longest one's length."""
        sep = re.escape(self.sep)
        # Arrow takes a quote for text if a space stands before it.
        space_before_quote = re.compile(f'(?m)(?:^|(?<={sep})) +(?="[^"]|""(?:{sep}|$))')
        longest = 0
        with self.copy.open("w", encoding="utf-8", newline="") as copy:
            while lines:
                text = "".join(lines).removesuffix("\n") + "\n"
                if ' "' in text and self.sep != " ":
                    text = space_before_quote.sub("", text)
                copy.write(text)
                longest = max(longest, *map(len, lines))
                lines = _checked(rest.readlines(BLOCK_BYTES))
        return longest

    def _numbered_batches(self, size: int) -> Iterator[tuple[np.ndarray, pa.RecordBatch]]:
        """Yield at most `size` rows at a time, with their numbers. An empty cell without quotes is null."""
        empty_rows: list[int] = []  # those of another width, which Arrow leaves out
        start = self.header.number
        for table in self._tables(size, empty_rows):
            for batch in table.combine_chunks().to_batches(size):
                following = start + np.arange(len(batch) + len(empty_rows))
                numbers = np.setdiff1d(following, empty_rows)[: len(batch)]
                yield numbers, batch
                start = numbers[-1] + 1

    def _tables(self, size: int, empty_rows: list[int]) -> Iterator[pa.Table]:
        """Yield tables of about `size` rows. Refuse a row of another width, unless it is empty."""
        refusals = []

        def on_other_width(row: arrow_csv.InvalidRow) -> str:
            number = self.header.number + row.number - 1
            if row.text.strip(f' \t\u00a0"{self.sep}{END_OF_FILE}'):
                refusals.append(self._width_refusal(number, row))
                return "error"
            empty_rows.append(number)
            return "skip"

        names = [str(position) for position in range(len(self.header.cells))]
        block_size = BLOCK_BYTES + 4 * self.longest_line
        reading = arrow_csv.ReadOptions(column_names=names, block_size=block_size, use_threads=False)
        parsing = arrow_csv.ParseOptions(
            delimiter=self.sep,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=on_other_width,
        )
        converting = arrow_csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        )
        batches, rows_read = [], 0
        try:
            for batch in arrow_csv.open_csv(self.copy, reading, parsing, converting):
                batches.append(batch)
                rows_read += len(batch)
                if sum(map(len, batches)) >= size:
                    yield pa.Table.from_batches(batches)
                    batches = []
        except pa.ArrowInvalid:
            # If no row was refused, then one was longer than a block.
            refusals.append(_open_quote(self.header.number + rows_read + len(empty_rows)))
            raise refusals[0] from None
        if batches:
            yield pa.Table.from_batches(batches)

    def _width_refusal(self, number: int, row: arrow_csv.InvalidRow) -> MlselError:
        if "\n" in row.text and row.text.count('"') % 2:
            return _open_quote(number)
        agreeing = _agreeing(self.top)
        if self.sep != self.likely_sep:
            remedy = f"To mend it, set read.sep to {SEPARATORS[self.likely_sep]}."
        elif len(agreeing) > 1 and len(agreeing[0].cells) != len(self.header.cells):
            line = agreeing[0].number
            remedy = f"Mend the header, or, if it is on line {line}, set read.skip to {line - 1}."
        else:
            remedy = f'Mend that row: a cell that holds "{self.sep}" needs quotes.'
        cells = count(row.actual_columns, "cell")
        return MlselError(f"row {number} has {cells}, but the header has {row.expected_columns}. {remedy}")

    def _check_quotes(self, numbers: np.ndarray, batch: pa.RecordBatch, text: mmap.mmap) -> None:
        """Refuse a cell of several lines that a stray quote has made. Arrow says nothing of it."""
        breaks = [compute.match_substring(cells, "\n").fill_null(False) for cells in batch.columns]
        has_lines = np.any(list(map(np.asarray, breaks)), axis=0)
        for number, row in zip(numbers[has_lines], batch.filter(has_lines).to_pylist(), strict=True):
            cells = [cell or "" for cell in row.values()]
            lines = self.sep.join(cells).split("\n")
            widths = {line.count(self.sep) + 1 for line in lines if line.strip()}
            # Free text often holds a comma in each line, but hardly a tab.
            if self.sep == "\t" and len(cells) > 1 and widths == {len(cells)} and lines[-1]:
                raise _open_quote(number)
            for cell in cells:
                if "\n" in cell:
                    quoted = '"' + cell.replace('"', '""') + '"'
                    position = text.find(quoted.encode())
                    if position < 0:
                        raise _open_quote(number)
                    text.seek(position)


def _open_quote(number: int) -> MlselError:
    return MlselError(f"row {number} opens a quote that its cell does not close. Close or remove it.")


@contextmanager
def _open_text(path: Path, encoding: str) -> Iterator[TextIO]:
    try:
        with path.open(encoding=encoding) as file:
            yield file
    except (UnicodeError, LookupError) as error:
        cause = getattr(error, "reason", error)
        raise MlselError(
            f'It is not text in the encoding "{encoding}" ({cause}). '
            'Set read.encoding: Excel saves "cp1252" as CSV and "utf-16" as Unicode text.'
        ) from None
    except OSError as error:
        raise MlselError(f"It cannot be read: {error.strerror}.") from None


def _checked(lines: list[str]) -> list[str]:
    """Return the lines without byte-order marks. Refuse what is no text."""
    if "\0" in "".join(lines):
        raise UnicodeError("it holds a NUL character")
    return [line.lstrip("\ufeff") for line in lines]


def _pop_declared_separator(lines: list[str], skip: int) -> str | None:
    """Return the separator that a line such as Excel's "sep=;" names, and empty that line."""
    for position, line in enumerate(lines[skip:], skip):
        if re.fullmatch(r"sep=[\t -~]\n", line):
            lines[position] = "\n"
            return line[-2]
        if line.strip():
            break
    return None


def _likely_separator(lines: list[str], skip: int, usual: str) -> str:
    """Return the separator on whose number of cells most rows agree, the header among them."""

    def agreement(sep: str) -> int:
        rows = _rows(lines, skip, sep)
        if not rows or len(find_header(rows).cells) == 1:
            return 0
        return len(_agreeing(rows))

    return max([usual, *SEPARATORS], key=agreement)


def _rows(lines: list[str], skip: int, sep: str) -> list[Row]:
    """Split the first lines of a file, to find its layout. Each row has the number of its first line."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))
    reader = csv.reader(lines[skip:], delimiter=sep, skipinitialspace=sep != " ")
    rows, number = [], skip + 1
    with suppress(csv.Error):
        for cells in reader:
            rows.append(Row(number, [cell.strip() for cell in cells]))
            number = skip + reader.line_num + 1
    return [row for row in rows if any(row.cells)]


def _agreeing(rows: list[Row]) -> list[Row]:
    """Return the rows that have the usual number of cells, if that is more than one."""
    width = usual_width(rows)
    return [row for row in rows if len(row.cells) == width > 1]
