"""Read the rows of one sheet of an Excel workbook."""

import re
from collections.abc import Iterator
from contextlib import closing
from datetime import time, timedelta
from itertools import islice, zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from mlsel_plugin.data.files.headers import TOP_ROWS, Row, find_header
from mlsel_plugin.data.files.options import ReadOptions
from mlsel_plugin.errors import MlselError, one_line, suggest

if TYPE_CHECKING:  # openpyxl is slow to import, and most tables do not need it
    from openpyxl.worksheet.cell_range import CellRange

MERGED_RANGE = rb'mergeCell ref="([A-Z0-9:]+)"'  # a sheet that openpyxl only reads does not list them


class Sheet:
    """The sheet that `read.sheet` names. Its cells are given as text, to be typed as those of a CSV file."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        import openpyxl
        from openpyxl.worksheet.cell_range import CellRange

        self.options = options
        try:
            with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
                self.sheet_names = [sheet.title for sheet in book.worksheets]
                shown = [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]
                self.name: str = shown[0] if options.sheet == 0 and shown else self._find(options.sheet)
                sheet = book[self.name]
                sheet.reset_dimensions()  # the size that a file states can be wrong
                rows = [list(map(self._as_text, row)) for row in sheet.iter_rows()]
                columns = dict(enumerate(zip_longest(*rows, fillvalue="")))
                self.padded = pd.DataFrame(columns, range(1, len(rows) + 1))
                with sheet._get_source() as source:
                    xml = source.read()
                merged = [CellRange(ref.decode()) for ref in re.findall(MERGED_RANGE, xml)]
                has_formulas = re.search(rb"[<:]f[ >]", xml)
                self.unsaved_formulas = self._find_unsaved_formulas(path, sheet) if has_formulas else {}
        except MlselError:
            raise
        except Exception as error:  # a damaged file raises errors of many types
            raise MlselError(f"It cannot be read as .xlsx ({one_line(error)}). Save it again.") from None
        below = self.padded.iloc[options.skip :].itertuples(name=None)
        stripped = (Row(number, list(map(str.strip, cells))) for number, *cells in below)
        self.top = list(islice((row for row in stripped if any(row.cells)), TOP_ROWS))
        try:
            self.header = find_header(self.top)
        except MlselError as error:
            raise MlselError(f"{error}{self.hint}") from None
        self._fill_merged(merged)
        self.cells = self.padded.map(str.strip)

    @property
    def hint(self) -> str:
        """A sentence to end a refusal with, since the table may be on another sheet."""
        others = ", ".join(f'"{name}"' for name in self.sheet_names if name != self.name)
        return f' This is the sheet "{self.name}". For another, set read.sheet: {others}.' if others else ""

    def blocks(self, size: int) -> Iterator[pd.DataFrame]:
        """Yield the rows under the header that are not empty, in frames whose columns are numbered."""
        below = self.cells.iloc[self.header.number :]
        below = below[(below != "").any(axis=1)]
        for start in range(0, len(below), size):
            yield below.iloc[start : start + size]

    def _fill_merged(self, ranges: list["CellRange"]) -> None:
        """Give each cell of a merged range under the header its value, which only the first one stores."""
        if not ranges:
            return
        cells = self.padded.to_numpy(dtype=object, copy=True)
        for each in ranges:
            area = cells[each.min_row - 1 : each.max_row, each.min_col - 1 : each.max_col]
            if area.size and each.min_row > self.header.number:
                area[:] = area[0, 0]
        self.padded = pd.DataFrame(cells, self.padded.index).astype(self.padded.dtypes)

    def _find(self, sheet: str | int) -> str:
        if isinstance(sheet, int) and -len(self.sheet_names) <= sheet < len(self.sheet_names):
            return str(self.sheet_names[sheet])
        if str(sheet) not in self.sheet_names:
            raise MlselError(f'read.sheet: There is no sheet "{sheet}". {suggest(sheet, self.sheet_names)}')
        return str(sheet)

    def _find_unsaved_formulas(self, path: Path, sheet: Any) -> dict[int, str]:
        """Return a cell, by its column's position, that has a formula but no value.

        Only a spreadsheet computes formulas, so a workbook that a script saved has no values for them.
        """
        import openpyxl

        unsaved = {}
        with closing(openpyxl.load_workbook(path, read_only=True)) as book:
            formulas = book[self.name]
            formulas.reset_dimensions()
            first = self.options.skip + 1
            for rows in zip(formulas.iter_rows(first), sheet.iter_rows(first), strict=True):
                for formula, cell in zip(*rows, strict=True):
                    # A formula whose result is empty text has another type than "n".
                    if formula.data_type == "f" and cell.value is None and cell.data_type == "n":
                        unsaved[formula.column - 1] = formula.coordinate
        return unsaved

    def _as_text(self, cell: Any) -> str:
        value = cell.value
        if value is None or cell.data_type == "e":  # an error, such as #DIV/0!
            return ""
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if isinstance(value, float):
            return repr(value).replace(".", self.options.decimal)
        if isinstance(value, int) and re.fullmatch("00+", cell.number_format):  # a code, shown as 0007
            return str(value).zfill(len(cell.number_format))
        if isinstance(value, time) and "h" not in cell.number_format.lower():  # a duration, shown as mm:ss
            return f"0 days {value}"
        if isinstance(value, timedelta):
            return str(pd.Timedelta(value))
        return str(value)
