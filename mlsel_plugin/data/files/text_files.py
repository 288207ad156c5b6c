"""Read the rows of a CSV or TSV file, one at a time."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, dropwhile, islice, tee
from pathlib import Path

from mlsel_plugin.data.files.options import ReadOptions
from mlsel_plugin.data.text import count
from mlsel_plugin.errors import MlselError

Row = tuple[int, list[str]]  # its number as a spreadsheet shows it, and its stripped cells

SEPARATORS = {",": '","', ";": '";"', "\t": '"\\t"', "|": '"|"'}  # with their spelling in a study file
LONGEST_CELL = 2**24
_END = "\0"  # a line after the last one: it ends up inside a cell if a quote is left open


class TextFile:
    """A file of separated cells. Its `options` hold the decimal mark that it is read with."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path, self.options = path, options
        csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))
        below = islice(enumerate(self._lines()), options.skip, None)
        top = list(islice(dropwhile(lambda line: not line[1].strip(), below), 40))
        sep = options.sep
        if top and (declared := re.fullmatch(r"sep=(.)\n", top[0][1])):  # Excel's way to name it
            sep, top = sep or declared[1], top[1:]
        if not top:
            raise MlselError("It holds no table. Check the file and read.skip.")
        self.skipped, self.top = top[0][0], [line for _, line in top]
        self.sep = sep.replace("\\t", "\t") if sep else self._sniff_separator()
        if self.sep == ";" and "decimal" not in options.model_fields_set and options.thousands != ",":
            self.options = options.model_copy(update={"decimal": self._decimal_mark()})

    def rows(self) -> Iterator[Row]:
        """Yield the header and then each row, but for the empty ones. Refuse a row of another width."""
        lines, copies = tee(chain(islice(self._lines(), self.skipped, None), [_END]))
        reader = csv.reader(lines, delimiter=self.sep, skipinitialspace=self.sep != " ")
        number, width, lines_read = self.skipped, 0, 0
        try:
            for number, row in enumerate(reader, self.skipped + 1):
                own_lines, lines_read = list(islice(copies, reader.line_num - lines_read)), reader.line_num
                cells = list(map(str.strip, row))
                is_lone_gap = width == 1 and own_lines == ['""\n']  # as pandas writes a row of one gap
                if row == [_END] or not (any(cells) or is_lone_gap) or cells == ["\x1a"]:
                    continue
                if cells[-1].endswith(_END):
                    raise MlselError(f"row {number} opens a quote that is never closed. Close or remove it.")
                if len(own_lines) > 1 and self._are_joined_rows(own_lines, width):
                    raise MlselError(
                        f"row {number} opens a quote that joins {len(own_lines)} lines, though each looks "
                        "like a row. Close or remove it. If they are one row, save the table as Parquet."
                    )
                if not width and len(cells) == 1 and (remedy := self._layout_remedy()):
                    raise MlselError(f"row {number} has only one cell, unlike the rows below it. {remedy}")
                if len(cells) != (width := width or len(cells)):
                    remedy = self._layout_remedy() or (
                        f'Mend that row: a cell that holds "{self.sep}" needs quotes.'
                    )
                    raise MlselError(
                        f"row {number} has {count(len(cells), 'cell')}, but the header has {width}. {remedy}"
                    )
                yield number, cells
        except csv.Error as error:
            raise MlselError(f"row {number + 1} cannot be read ({error}). Look for an open quote.") from None

    def _are_joined_rows(self, lines: list[str], width: int) -> bool:
        """Say whether the lines of one row may be rows of their own, which two stray quotes have joined."""
        if width < 2 or any(line.count(self.sep) != width - 1 for line in lines if line.strip()):
            return False
        try:
            list(csv.reader(lines, delimiter=self.sep, skipinitialspace=self.sep != " ", strict=True))
        except csv.Error:  # the second quote does not end its cell
            return True
        return self.sep == "\t"  # free text often holds a comma in each line, but hardly a tab

    def _lines(self) -> Iterator[str]:
        try:
            with self.path.open(encoding=self.options.encoding) as file:
                for line in file:
                    if "\0" in line:
                        raise UnicodeError("it holds a NUL character")
                    yield line.lstrip("\ufeff").removesuffix("\n") + "\n"
        except (UnicodeError, LookupError) as error:
            cause = getattr(error, "reason", error)
            raise MlselError(
                f'It is not text in the encoding "{self.options.encoding}" ({cause}). '
                'Set read.encoding: Excel saves "cp1252" as CSV and "utf-16" as Unicode text.'
            ) from None
        except OSError as error:
            raise MlselError(f"It cannot be read: {error.strerror}.") from None

    def _sniff_separator(self) -> str:
        """Keep the separator that the file's name promises if it fits, and otherwise ask `csv.Sniffer`."""
        usual = "\t" if self.path.suffix.lower() in (".tsv", ".tab") else ","
        lines = [line for line in self.top if line.strip()]
        with suppress(csv.Error):
            widths = {len(row) for row in islice(csv.reader(lines, delimiter=usual), 10)}
            if len(widths) > 1 or widths == {1}:
                # Sniffer is slow on a long sample, and a wide header says enough.
                sample = "".join(lines[:10])
                sample = sample if len(sample) < 5000 else lines[0][:5000]
                sniffed = csv.Sniffer().sniff(sample, "".join(SEPARATORS)).delimiter
                return sniffed if sniffed in lines[0] else usual
        return usual

    def _decimal_mark(self) -> str:
        """Return the decimal mark of a file with semicolons, which is saved with either."""
        has_comma, unsure = False, None
        fraction = re.compile(r"[+-]?(?:\d*|\d{1,3}(?:[.,\s]\d\d\d)+)([.,])\d+(?:[eE][+-]?\d+)?")
        maybe_grouped = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d\d\d(?:\1\d\d\d)*")
        for number, cells in islice(self.rows(), 1, None):
            for match in filter(None, map(fraction.fullmatch, cells)):
                if maybe_grouped.fullmatch(match[0]):
                    unsure = unsure or (number, match[0])
                elif match[1] == ".":
                    return "."  # any decimal comma beside it is refused with its column
                else:
                    has_comma = True
        if not has_comma and unsure and not (self.options.sep or self.options.thousands):
            raise MlselError(
                f'row {unsure[0]}: "{unsure[1]}" may have a decimal mark or grouped digits. Set read.decimal '
                'to "." or ",", and read.thousands if digits are grouped.'
            )
        return "," if has_comma else "."

    def _layout_remedy(self) -> str | None:
        """Suggest `read.sep` and `read.skip` from the top of a file that did not parse."""
        lines = [re.sub(r'"[^"]*"', "", line) for line in self.top]

        def agreement(mark: str) -> tuple[int, int]:
            """Return how many lines hold the same number of these marks, and that number."""
            tally = Counter(line.count(mark) for line in lines if mark in line).most_common(1)
            return (tally[0][1], tally[0][0]) if tally else (0, 0)

        likely = max([self.sep, *SEPARATORS], key=agreement)
        agreeing, marks = agreement(likely)
        if agreeing < sum(bool(line.strip()) for line in lines) / 2:
            return None
        above = self.skipped + next(k for k, line in enumerate(lines) if line.count(likely) == marks)
        remedies = [f"set read.sep to {SEPARATORS[likely]}"] if likely != self.sep else []
        if above > self.skipped:
            remedies.append(f"if the header is on line {above + 1}, set read.skip to {above}")
        return f"To mend it, {' and, '.join(remedies)}." if remedies else None
