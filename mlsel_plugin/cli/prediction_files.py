"""Write predictions, a chunk at a time, in the format that a file's name says."""

import io
import json
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeAlias

import click
import openpyxl
import pandas as pd
import pyarrow as pa
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell
from pyarrow import parquet

from mlsel_plugin.errors import MlselError
from mlsel_plugin.record.spreadsheet import write_csv

Writer: TypeAlias = Callable[[Iterable[pd.DataFrame], IO[bytes]], None]
UNWRITTEN_SUFFIXES = (
    ".feather", ".arrow", ".xlsm", ".xls", ".xlsb", ".ods", ".pkl", ".gz", ".bz2", ".xz", ".zst", ".zip",
)  # fmt: skip
MOST_SHEET_ROWS = 2**20 - 1
MOST_SHEET_DIGITS = 15


def writer_for(output: Path | None, as_json: bool) -> Writer:
    """Return the writer that the file's name asks for. Without one, that is CSV, or JSON with `as_json`."""
    suffix = output.suffix.lower() if output else ""
    if suffix in UNWRITTEN_SUFFIXES:
        raise MlselError(f'--output: Predictions are not written as "{suffix}". Use {", ".join(WRITERS)}.')
    if as_json and suffix in WRITERS and suffix not in (".json", ".jsonl"):
        raise MlselError(f'--output: "{suffix}" is not JSON. Leave --json out, or name the file .json.')
    return WRITERS.get(suffix, _write_json if as_json else _write_text)


def _write_text(chunks: Iterable[pd.DataFrame], stream: IO[bytes], sep: str = ",") -> None:
    def as_text(frame: pd.DataFrame) -> str:
        buffer = io.StringIO()
        write_csv(frame, buffer)
        if sep == ",":
            return buffer.getvalue()
        cells = pd.read_csv(io.StringIO(buffer.getvalue()), header=None, dtype=object, na_filter=False)
        return str(cells.to_csv(sep=sep, header=False, index=False))

    for number, chunk in enumerate(chunks):
        text = as_text(_with_objects_as_text(chunk))
        if number > 0:
            text = text.removeprefix(as_text(chunk.head(0)))
        stream.write(text.encode(errors="backslashreplace"))


def _with_objects_as_text(chunk: pd.DataFrame) -> pd.DataFrame:
    """As objects, long whole numbers beside a gap would be rounded."""
    chunk = chunk.copy()
    for name, dtype in chunk.dtypes.items():
        if dtype.kind == "O":
            chunk[name] = chunk[name].astype(object).map(str, na_action="ignore")
    return chunk


def _records(chunks: Iterable[pd.DataFrame]) -> Iterator[str]:
    for chunk in chunks:
        for record in chunk.astype(object).where(chunk.notna(), None).to_dict("records"):
            yield json.dumps(record, default=str)


def _write_json(chunks: Iterable[pd.DataFrame], stream: IO[bytes]) -> None:
    stream.write(b"[")
    for number, record in enumerate(_records(chunks)):
        if number > 0:
            stream.write(b", ")
        stream.write(record.encode())
    stream.write(b"]")


def _write_json_lines(chunks: Iterable[pd.DataFrame], stream: IO[bytes]) -> None:
    for record in _records(chunks):
        stream.write(f"{record}\n".encode())


def _write_parquet(chunks: Iterable[pd.DataFrame], stream: IO[bytes]) -> None:
    """A chunk of only gaps does not show its column's type, so the chunks wait on disk until all are made."""
    with tempfile.TemporaryDirectory(prefix="mlsel-") as folder:
        parts = []
        for number, chunk in enumerate(chunks):
            parts.append(Path(folder, str(number)))
            table = pa.Table.from_pandas(chunk, preserve_index=False).replace_schema_metadata()
            parquet.write_table(table, parts[-1])
        schema = pa.unify_schemas(list(map(parquet.read_schema, parts)), promote_options="permissive")
        with parquet.ParquetWriter(stream, schema) as writer:
            for part in parts:
                writer.write_table(parquet.read_table(part).cast(schema))


def _write_workbook(chunks: Iterable[pd.DataFrame], stream: IO[bytes]) -> None:
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("predictions")
    rows = 0
    for number, chunk in enumerate(chunks):
        rows += len(chunk)
        if rows > MOST_SHEET_ROWS:
            raise MlselError(f"--output: A sheet holds {MOST_SHEET_ROWS:,} rows. Use .csv or .parquet.")
        if number == 0:
            sheet.append([_sheet_cell(sheet, name) for name in chunk.columns])
        for row in chunk.astype(object).where(chunk.notna(), None).itertuples(index=False):
            sheet.append([_sheet_cell(sheet, value) for value in row])
    book.save(stream)


def _sheet_cell(sheet: Any, value: object) -> object:
    """Return a number as it is, if a spreadsheet keeps its digits, and any other value as text."""
    is_short_whole = isinstance(value, int) and abs(value) < 10**MOST_SHEET_DIGITS
    if value is None or is_short_whole or isinstance(value, float):
        return value
    cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", str(value)))
    cell.data_type = "s"  # never a formula
    return cell


WRITERS: dict[str, Writer] = {
    ".csv": _write_text,
    ".tsv": partial(_write_text, sep="\t"),
    ".tab": partial(_write_text, sep="\t"),
    ".json": _write_json,
    ".jsonl": _write_json_lines,
    ".parquet": _write_parquet,
    ".pq": _write_parquet,
    ".xlsx": _write_workbook,
}


@contextmanager
def written_whole(output: Path | None) -> Iterator[IO[bytes]]:
    """Yield a stream whose content reaches the file or stdout only if all of it was written."""
    if output is None or (output.exists() and not output.is_file()):  # a pipe cannot be replaced
        with tempfile.TemporaryFile() as draft:
            yield draft
            draft.seek(0)
            with click.open_file(str(output or "-"), "wb") as target:
                shutil.copyfileobj(draft, target)
        return
    output = output.resolve()
    with tempfile.TemporaryDirectory(prefix=".mlsel-", dir=output.parent) as folder:
        file = Path(folder, "unfinished")
        with file.open("wb") as stream:
            yield stream
        if output.exists():
            shutil.copymode(output, file)
        file.replace(output)
