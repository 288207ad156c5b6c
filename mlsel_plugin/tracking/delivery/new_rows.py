"""Read a table file for a model, with each column as it was in training."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.io.parsers import TextParser

from mlsel_plugin.config.files.document import override
from mlsel_plugin.config.files.schema import StudyFile
from mlsel_plugin.config.files.sources import SKLEARN, open_table
from mlsel_plugin.config.settings import checked
from mlsel_plugin.data.files.headers import column_names
from mlsel_plugin.data.files.locations import local_file, shown_path
from mlsel_plugin.data.files.options import FileFormat
from mlsel_plugin.data.files.tables import BLOCK_ROWS, Table, read_chunks
from mlsel_plugin.data.files.text_files import TextFile
from mlsel_plugin.data.files.workbooks import Sheet
from mlsel_plugin.data.text import quoted
from mlsel_plugin.errors import MlselError, at
from mlsel_plugin.models import parsing
from mlsel_plugin.models.columns import Column
from mlsel_plugin.models.inputs import InputDescription
from mlsel_plugin.models.preprocessing import Features, as_frame
from mlsel_plugin.stats.metrics.responses import Array, agree

NAME_IN_ORDER = "--set 'data.features=[a, b]', or features= in Python"
TRIED_ROWS = 100


@dataclass(frozen=True)
class NewRows:
    """Some rows of a file. `table` has all of their columns, such as ids and the target."""

    features: pd.DataFrame
    table: Table


def open_tables(
    path: str, read: dict[str, Any], overrides: Iterable[str], rows: int | None
) -> Iterator[Table]:
    """Yield a file in tables of at most `rows` rows, or as one. `overrides` change the `read` settings.

    Under "found", `read` may hold what the study's file showed of its format.
    """
    read = dict(read)
    study = FileFormat(**read.pop("found", {}))
    section = checked(StudyFile, override({"data": {"path": path, "read": read}}, overrides)).data
    if rows is None or section.path.startswith(SKLEARN):
        yield open_table(section, Path.cwd(), study)
        return
    with at(shown_path(path)):
        try:
            yield from read_chunks(local_file(section.path, Path()), section.read, rows, study)
        except (OSError, RuntimeError) as error:
            raise MlselError(f"It cannot be read ({error}). Check the path.") from None


def listed_features(overrides: Iterable[str]) -> list[str] | None:
    """Return the columns that the override `data.features` lists, if there is one."""
    return checked(StudyFile, override({"data": {"path": "-"}}, overrides)).data.features


def only_columns(table: Table, names: Sequence[str]) -> Table:
    """Return the table with these columns alone, in this order."""
    with at("data.features"):
        return replace(table, cells=table.cells[list(dict.fromkeys(map(table.find, names)))])


def check_order(respond: Callable[[Features, str], Array | None], X: Features) -> None:
    """Ask for the order of a table's columns, unless a model that names none finds its own by name."""
    if not (hasattr(X, "columns") and len(X)):
        return
    rows = as_frame(X).head(TRIED_ROWS)
    names = list(map(str, rows.columns))
    if len(names) == 1 or names == list(map(str, range(len(names)))):
        return
    due = respond(rows, "prediction")

    def attempt(other: pd.DataFrame) -> Array | None:
        with suppress(Exception):  # each library has errors of its own
            return respond(other, "prediction")
        return None

    needs_names = attempt(rows.set_axis(range(len(names)), axis=1)) is None
    rotated = attempt(rows.iloc[:, np.roll(range(len(names)), 1)])
    if not needs_names or rotated is None or not agree(due, rotated):
        raise MlselError(
            f"It takes its columns by position, and does not say which is which. The table has "
            f"{quoted(names)}. List them in the order in which it was fitted ({NAME_IN_ORDER})."
        )


def with_pandas_cells(tables: Iterator[Table], path: str) -> Iterator[tuple[Table, Table]]:
    """Yield each table of a file, and the same with its text as `pandas.read_csv` or `read_excel` gives it.

    That keeps the padding of " Private", and takes words such as NA and None for gaps.
    """
    first = next(tables)
    tables = chain([first], tables)
    if first.has_types:
        yield from ((table, table) for table in tables)
    elif first.marks.sep is None:
        yield from _as_in_sheet(tables, Sheet(local_file(path, Path()), first.options))
    else:
        yield from _as_in_text(tables, TextFile(local_file(path, Path()), first.options, first.marks.sep))


def _as_in_sheet(tables: Iterator[Table], sheet: Sheet) -> Iterator[tuple[Table, Table]]:
    positions = column_names(sheet.header, sheet.blocks(BLOCK_ROWS))
    parser = TextParser(sheet.padded.to_numpy().tolist(), header=None, dtype=str, skip_blank_lines=False)
    rows = parser.read().set_axis(sheet.padded.index)
    return ((table, _with_cells(table, rows, positions)) for table in tables)


def _as_in_text(tables: Iterator[Table], file: TextFile) -> Iterator[tuple[Table, Table]]:
    positions = column_names(file.header, file.blocks(BLOCK_ROWS))
    columns = range(len(file.header.cells))
    start = file.header.number
    with pd.read_csv(
        file.copy,
        sep=file.sep,
        names=columns,
        usecols=columns,
        dtype=str,
        skip_blank_lines=False,
        iterator=True,
    ) as reader:
        for table in tables:
            numbers = range(start, table.cells.index[-1] + 1)
            start = numbers.stop
            rows = reader.get_chunk(len(numbers)).set_axis(numbers)
            yield table, _with_cells(table, rows, positions)


def _with_cells(table: Table, rows: pd.DataFrame, positions: dict[str, int]) -> Table:
    cells = rows.loc[table.cells.index, list(positions.values())].set_axis(list(positions), axis=1)
    is_gap = cells.isna() | table.cells.isin(list(map(str, table.options.missing)))
    return replace(table, cells=cells.mask(is_gap, ""))


def features_of(table: Table, inputs: InputDescription, others: Sequence[str] = ()) -> pd.DataFrame:
    """Return the model's columns with training's types. A model without names skips the columns `others`."""
    names = _by_name(table, inputs) if inputs.has_names else _by_position(table, inputs, others)
    columns = inputs.each_column(len(names))
    typed = [_read(table, name, column, inputs) for name, column in zip(names, columns, strict=True)]
    frame = pd.DataFrame(dict(enumerate(typed))).reset_index(drop=True)
    return frame.set_axis(pd.Index([column.name for column in columns]), axis=1)


def _by_name(table: Table, inputs: InputDescription) -> list[str]:
    found = {column.name: table.match(column.name) for column in inputs.columns}
    missing = [name for name, match in found.items() if match is None]
    if missing:
        listed = ", ".join(f'"{name}"' for name in missing)
        spare = replace(table, cells=table.cells.drop(columns=set(found.values()) - {None}))
        remedy = spare.remedy(missing[0]) if spare.names else "Add them."
        raise MlselError(f"The model needs columns that the table lacks: {listed}. {remedy}")
    owners: dict[str, object] = {}
    for name, match in found.items():
        if owners.setdefault(str(match), name) != name:
            raise MlselError(
                f'The model needs both "{owners[str(match)]}" and "{name}", and the table has only "{match}".'
            )
    return list(owners)


def _by_position(table: Table, inputs: InputDescription, others: Sequence[str]) -> list[str]:
    if inputs.form == "dicts":
        raise MlselError("The model was fitted on dicts, which a table cannot hold. Predict from Python.")
    names = table.names
    if len(names) != inputs.width:
        skipped = {table.match(name) for name in others}
        names = [name for name in names if name not in skipped]
    if len(names) == inputs.study_width:
        return [names[position] for position in inputs.positions]
    if inputs.width not in (None, len(names)):
        raise MlselError(
            f"The model was fitted on {inputs.width} unnamed columns, and this table has {len(names)}. Give "
            "those columns in the same order. To predict, name any other with --keep."
        )
    return names


def _read(table: Table, name: str, column: Column, inputs: InputDescription) -> pd.Series:
    values = table.cells_of(name).rename(name)
    # A model carries the code that it was saved with, and that code takes its own class of format.
    text_format = replace(inputs.text_format, **asdict(table.text_format))
    remedy = ""
    if not table.has_types and column.kind == "number":
        values = _with_numbers_read(values, table.text_format)
        remedy = " Or set data.read.missing or data.read.decimal."
    if not table.has_types and column.kind == "date":
        in_training = getattr(column, "pattern", None)
        found = table.date_format(name, [in_training] if in_training else [])
        text_format = replace(text_format, dates=found or text_format.dates)
        remedy = " Or set data.read.missing or data.read.dates."
    try:
        return column.conform(values, text_format)
    except ValueError as error:
        raise MlselError(f"{error}{remedy}") from None


def _with_numbers_read(cells: pd.Series, text_format: parsing.TextFormat) -> pd.Series:
    """Return the cells as numbers and gaps. Any other cell stays text, for the model to take or refuse."""
    given = parsing.without_gaps(cells, text_format)
    numbers = parsing.parse_numbers(given, text_format)
    others = given.drop(numbers.index)
    values = numbers[~text_format.marks_gap(numbers)]
    if len(others):
        values = pd.concat([values.astype(object), others.astype(object)])
    return values.reindex(cells.index)
