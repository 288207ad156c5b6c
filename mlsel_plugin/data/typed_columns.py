"""Check the columns that come with their own types, from Python or Parquet."""

import pandas as pd

from mlsel_plugin.data.cells import mostly_numbers
from mlsel_plugin.data.numbers import NUMBER
from mlsel_plugin.errors import MlselError
from mlsel_plugin.models.preprocessing import kind_of
from mlsel_plugin.text import shorten


def check_typed_column(column: pd.Series) -> None:
    """Refuse a column from Python or Parquet that automatic preprocessing would misread."""
    if column.dtype.kind != "O" or isinstance(column.dtype, pd.CategoricalDtype):
        return
    given = column.dropna()
    if column.dtype == object and not given.map(pd.api.types.is_hashable).all():
        raise MlselError(
            f'The column "{column.name}" holds lists or dicts. Drop it, or spread it over columns.'
        )
    if kind_of(column) == "category" and mostly_numbers(text := given.astype(str).str.strip()):
        odd = text[~text.str.fullmatch(NUMBER)]
        cell = f'the cell "{shorten(odd.iloc[0], 60)}" among its numbers' if len(odd) else "numbers as text"
        raise MlselError(
            f'The column "{column.name}" holds {cell}, so it would be read as categories. Convert it with '
            'pandas.to_numeric. If it holds labels, give it the dtype "category", or list it under '
            "data.categorical."
        )
