"""The columns that a study reads without giving them a role: subgroups, and a baseline's predictions.

Naming such a column changes no fit. It stays a feature if it is one.
"""

from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from mlsel_plugin.data.dataset import Column, Dataset, Inputs, as_columns, check_index
from mlsel_plugin.data.subgroups import Partition
from mlsel_plugin.errors import MlselError, at, suggest

MOST_SUBGROUPS = 1000


def side_column(given: Column, inputs: Inputs, data: Dataset) -> pd.Series:
    """Return a value for each of the study's rows, from a column's name or from the values themselves."""
    values = _named(given, inputs, data) if pd.api.types.is_scalar(given) else given
    column = _study_rows(values, data)
    check_index(inputs.X, values, "values")
    return column


def _study_rows(values: Column, data: Dataset) -> pd.Series:
    column = as_columns("It", values).iloc[:, 0].reset_index(drop=True)
    size = len(data) + len(data.dropped)
    if len(column) != size:
        raise MlselError(f"It has {len(column):,} values, and X has {size:,} rows. Give one for each row.")
    return column.drop(index=list(data.dropped)).reset_index(drop=True)


def with_subgroups(data: Dataset, inputs: Inputs, given: object) -> Dataset:
    """Return the data with its declared subgroups, and with those that its groups and times give."""
    found: dict[str, Partition] = {}
    for role, divide in (("groups", Partition.of_values), ("time", Partition.of_times)):
        values = inputs.roles[role]
        if values is not None:
            column = _study_rows(inputs.X[values] if isinstance(values, str) else values, data)
            found[data.names[role]] = divide(column)
    # A file's columns are found whatever their case, and then go by their own names.
    declared = {
        str(inputs.side[name].name) if name in inputs.side else name: values
        for name, values in declared_columns(given).items()
    }
    for name, values in declared.items():
        with at(f"subgroups.{name}"):
            if name in found and not pd.api.types.is_scalar(values):
                raise MlselError(
                    "The groups or the time have this name. Give the name alone, or another one."
                )
            found[name] = found.get(name) or Partition.of(side_column(values, inputs, data))
            size = len(found[name].labels)
            if size > MOST_SUBGROUPS:
                raise MlselError(
                    f"It has {size:,} values, and the limit is {MOST_SUBGROUPS:,}. Give a coarser column."
                )
    return replace(data, subgroups=tuple(declared), partitions=found)


def declared_columns(given: object) -> dict[str, Column]:
    """Return the setting `subgroups` by name. Each value is a column's name, or one value for each row."""
    if given is None:
        return {}
    if hasattr(given, "to_pandas"):
        given = given.to_pandas()
    if isinstance(given, pd.Series) and given.name is not None:
        given = given.to_frame()
    if isinstance(given, Mapping | pd.DataFrame):
        return {str(name): values for name, values in given.items()}
    names = [given] if isinstance(given, str) else given
    if isinstance(names, list | tuple | pd.Index) and all(map(pd.api.types.is_scalar, names)):
        return {str(name): name for name in names}
    raise MlselError(
        'subgroups: Give the names of columns, as in ["site"], or their values, as in {"site": values}.'
    )


def _named(name: Column, inputs: Inputs, data: Dataset) -> Column:
    """Look among a table's other columns, the columns of X, and the named values of the roles."""
    if name in inputs.side:
        return inputs.side[name]
    columns = list(getattr(inputs.X, "column_names", getattr(inputs.X, "columns", [])))
    if name in columns:
        return inputs.X[name]
    roles = {data.names[role]: values for role, values in inputs.roles.items() if role in data.names}
    if name in roles:
        return roles[name]
    if inputs.unused is not None:
        columns += list(inputs.unused)
    remedy = suggest(name, columns) if columns else "Give its values, one for each row, in place of a name."
    raise MlselError(f'There is no column "{name}". {remedy}')
