"""Read a table for a delivered model, with its columns as they were in training."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from mlsel_plugin.config.document import override
from mlsel_plugin.config.schema import StudyFile
from mlsel_plugin.config.settings import checked
from mlsel_plugin.config.sources import open_table
from mlsel_plugin.data.tables import Table
from mlsel_plugin.errors import MlselError, at
from mlsel_plugin.models.preprocessing import kind_of
from mlsel_plugin.record.summary import Summary


def read_rows(summary: Summary, path: str, overrides: Iterable[str]) -> Any:
    note, source = summary.setup.data, summary.source or {}
    document = {"data": {"path": path, "read": source.get("read", {})}}
    table = open_table(checked(StudyFile, override(document, overrides)).data, Path.cwd())
    with at(path):
        if not note.columns:
            if len(table.names) != (note.features or 1):
                raise MlselError(
                    f"The model was fitted on {note.features or 1} unnamed columns, and this table has "
                    f"{len(table.names)}. Give those columns alone, in the same order."
                )
            return pd.DataFrame({name: table.column(name) for name in table.names})
        if missing := [column["name"] for column in note.columns if table.match(column["name"]) is None]:
            names = ", ".join(f'"{name}"' for name in missing)
            used = {table.match(column["name"]) for column in note.columns}
            spare = replace(table, cells=table.cells.drop(columns=used - {None}))
            remedy = spare.remedy(missing[0]) if spare.names else "Add them."
            raise MlselError(f"The model needs columns that the table lacks: {names}. {remedy}")
        return pd.DataFrame({column["name"]: _read(table, column) for column in note.columns})


def _read(table: Table, column: dict[str, Any]) -> Any:
    name, kind = table.find(column["name"]), column["kind"]
    values = table.column(name, as_labels=kind in ("category", "text"))
    if kind in ("number", "date") and values.notna().any() and kind_of(values) != kind:
        raise MlselError(
            f'The column "{name}" held {kind}s in training, and now holds "{values.dropna().iloc[0]}". Mend '
            "it, or set data.read.missing, data.read.decimal or data.read.dates."
        )
    return values
