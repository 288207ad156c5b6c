"""Read the rows of one sheet of an Excel workbook."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import openpyxl
import pandas as pd
from openpyxl.utils import get_column_letter

from mlsel_plugin.data.files.options import ReadOptions
from mlsel_plugin.data.files.text_files import Row
from mlsel_plugin.errors import MlselError, one_line, suggest


class Sheet:
    """The sheet that `read.sheet` names. Its cells are given as text, to be typed as those of a CSV file."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.options = options
        try:
            with pd.ExcelFile(path, engine="openpyxl") as book:
                self.sheet_names: list[str] = book.sheet_names
                self.name = self._find(options.sheet)
                self.values = pd.read_excel(book, self.name, header=None, dtype=object, na_filter=False)
                self.unsaved_formulas = self._find_unsaved_formulas(path, book.book)
        except MlselError:
            raise
        except Exception as error:  # a damaged file raises errors of many types
            raise MlselError(f"It cannot be read as .xlsx ({one_line(error)}). Save it again.") from None

    @property
    def hint(self) -> str:
        """A sentence to end a refusal with, since the table may be on another sheet."""
        others = ", ".join(f'"{name}"' for name in self.sheet_names if name != self.name)
        return f' This is the sheet "{self.name}". For another, set read.sheet: {others}.' if others else ""

    def rows(self) -> Iterator[Row]:
        """Yield the header and then each row, but for the empty ones."""
        for position, *values in self.values.iloc[self.options.skip :].itertuples(name=None):
            if any(cells := list(map(self._as_cell, values))):
                yield position + 1, cells

    def _find(self, sheet: str | int) -> str:
        if isinstance(sheet, int) and -len(self.sheet_names) <= sheet < len(self.sheet_names):
            return self.sheet_names[sheet]
        if str(sheet) not in self.sheet_names:
            raise MlselError(f'read.sheet: There is no sheet "{sheet}". {suggest(sheet, self.sheet_names)}')
        return str(sheet)

    def _find_unsaved_formulas(self, path: Path, book: openpyxl.Workbook) -> dict[int, str]:
        """Return a cell, by its column's position, that has a formula but no value.

        Only a spreadsheet computes formulas, so a workbook that a script saved has no values for them.
        """
        if not (self.values.iloc[self.options.skip :] == "").any(axis=None):
            return {}
        with closing(openpyxl.load_workbook(path, read_only=True)) as source:
            sheet = source[self.name]
            sheet.reset_dimensions()  # the size that a file states can be wrong
            rows = sheet.iter_rows(min_row=self.options.skip + 1)
            formulas = {(cell.row, cell.column) for row in rows for cell in row if cell.data_type == "f"}
        if not formulas:
            return {}
        return {
            column - 1: f"{get_column_letter(column)}{number}"
            for number, row in enumerate(book[self.name].iter_rows(), 1)
            for column, cell in enumerate(row, 1)
            # A formula whose result is empty text has another type.
            if (number, column) in formulas and cell.value is None and cell.data_type == "n"
        }

    def _as_cell(self, value: object) -> str:
        if pd.isna(value):
            return ""
        if isinstance(value, float):
            return repr(value).replace(".", self.options.decimal)
        return str(value).strip()
