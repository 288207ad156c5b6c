"""Read a table file for a delivered model, with each column as it was in training."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from mlsel_plugin.config.files.document import override
from mlsel_plugin.config.files.schema import StudyFile
from mlsel_plugin.config.files.sources import SKLEARN, open_table
from mlsel_plugin.config.settings import checked
from mlsel_plugin.data.files.tables import Table, read_chunks
from mlsel_plugin.errors import MlselError, at
from mlsel_plugin.models.columns import Column
from mlsel_plugin.models.inputs import InputDescription
from mlsel_plugin.tracking.delivery.shipping import text_format_of


@dataclass(frozen=True)
class NewRows:
    """Some rows of a file. `table` has all of their columns, such as ids and the target."""

    features: pd.DataFrame
    table: Table


def open_tables(
    path: str, read: dict[str, Any], overrides: Iterable[str], rows: int | None
) -> Iterator[Table]:
    """Yield a file in tables of at most `rows` rows, or as one. `overrides` change the `read` settings."""
    section = checked(StudyFile, override({"data": {"path": path, "read": read}}, overrides)).data
    if rows is None or section.path.startswith(SKLEARN):
        yield open_table(section, Path.cwd())
        return
    with at(path):
        try:
            yield from read_chunks(Path(section.path).expanduser(), section.read, rows)
        except (OSError, RuntimeError) as error:
            raise MlselError(f"It cannot be read ({error}). Check the path.") from None


def features_of(table: Table, inputs: InputDescription, others: Sequence[str] = ()) -> pd.DataFrame:
    """Return the model's columns with training's types. A model without names skips the columns `others`."""
    names = _by_name(table, inputs) if inputs.has_names else _by_position(table, inputs, others)
    columns = inputs.each_column(len(names))
    typed = [_read(table, name, column) for name, column in zip(names, columns, strict=True)]
    frame = pd.DataFrame(dict(enumerate(typed))).reset_index(drop=True)
    return frame.set_axis(pd.Index([column.name for column in columns]), axis=1)


def _by_name(table: Table, inputs: InputDescription) -> list[str]:
    found = {column.name: table.match(column.name) for column in inputs.columns}
    if missing := [name for name, match in found.items() if match is None]:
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
    skipped = {table.match(name) for name in others}
    names = table.names if len(table.names) == inputs.width else [n for n in table.names if n not in skipped]
    if len(names) == inputs.study_width:
        return [names[position] for position in inputs.positions]
    if inputs.width not in (None, len(names)):
        raise MlselError(
            f"The model was fitted on {inputs.width} unnamed columns, and this table has {len(names)}. Give "
            "those columns in the same order. To predict, name any other with --keep."
        )
    return names


def _read(table: Table, name: str, column: Column) -> pd.Series:
    """Numbers and dates are read by what the whole file holds, so that every chunk is read alike."""
    values = table.cells_of(name)
    text_format = replace(text_format_of(table.options.model_dump()), decimal=table.options.decimal)
    if not table.has_types:
        text_format = replace(text_format, is_certain=True)
        if column.kind == "number":
            values = table.column(name).set_axis(values.index)
        elif column.kind == "date":
            with suppress(MlselError):  # where two formats fit, training's is meant
                text_format = replace(text_format, dates=table.date_format(name) or text_format.dates)
    try:
        return column.conform(values.rename(name), text_format)
    except ValueError as error:
        can_be_set = column.kind in ("number", "date") and not table.has_types
        remedy = " Or set data.read.missing, data.read.decimal or data.read.dates." if can_be_set else ""
        raise MlselError(f"{error}{remedy}") from None
