"""Check the columns that come with their own types, from Python or Parquet."""

import numpy as np
import pandas as pd

from mlsel_plugin.data.dataset import Dataset
from mlsel_plugin.data.files.cells import mostly_numbers
from mlsel_plugin.data.files.headers import tidy_name
from mlsel_plugin.data.text import shorten
from mlsel_plugin.errors import MlselError
from mlsel_plugin.models.parsing import NUMBER
from mlsel_plugin.models.preprocessing import MOST_CATEGORIES, kind_of

RESPELLED_SHARE = 0.05  # among many labels, fewer such rows than this hardly matter


def check_finite(data: Dataset) -> None:
    """Refuse an infinite value among the features, and name its column and row."""
    if data.frame is None:
        return
    for name, column in data.frame.items():
        if column.dtype.kind != "f" and column.dtype != object:
            continue
        infinite = column.isin([np.inf, -np.inf]).to_numpy(dtype=bool)
        if infinite.any():
            rows = np.delete(np.arange(len(data) + len(data.dropped)), list(data.dropped))
            first = infinite.argmax()
            raise MlselError(
                f'column "{name}", data row {rows[first] + 1}: "{column.iloc[first]}" is not a finite '
                "number. Correct it, or make it a gap: X.replace([np.inf, -np.inf], np.nan)."
            )


def check_typed_column(column: pd.Series) -> None:
    """Refuse a column from Python or Parquet that automatic preprocessing would misread."""
    if column.dtype.kind != "O" or isinstance(column.dtype, pd.CategoricalDtype):
        return
    given = column.dropna()
    if column.dtype == object and not given.map(pd.api.types.is_hashable).all():
        raise MlselError(
            f'The column "{column.name}" holds lists or dicts. Drop it, or spread it over columns.'
        )
    if kind_of(column) != "category":
        return
    text = given.astype(str).str.strip()
    if mostly_numbers(text):
        odd = text[~text.str.fullmatch(NUMBER)]
        cell = f'the cell "{shorten(odd.iloc[0], 60)}" among its numbers' if len(odd) else "numbers as text"
        raise MlselError(
            f'The column "{column.name}" holds {cell}, so it would be read as categories. Convert it with '
            'pandas.to_numeric. If it holds labels, give it the dtype "category", or list it under '
            "data.categorical."
        )


def check_spellings(column: pd.Series) -> None:
    """Refuse labels that differ only in case or spaces, as when two exports are joined.

    They may be one label, as "yes" and "Yes" are, or two, as the genotypes "Aa" and "aa" are.
    """
    if pd.api.types.infer_dtype(column) != "string" or kind_of(column) != "category":
        return
    counts = column.value_counts()
    words = pd.Index([tidy_name(label).casefold() for label in counts.index])
    is_respelled = words.duplicated()  # each spelling but the commonest
    if not is_respelled.any():
        return
    if len(counts) > MOST_CATEGORIES and counts[is_respelled].sum() < RESPELLED_SHARE * counts.sum():
        return
    spellings = " and ".join(
        f'"{shorten(label, 60)}"' for label in counts.index[words == words[is_respelled][0]]
    )
    raise MlselError(
        f'The column "{column.name}" holds {spellings}, which differ only in case or spaces.\n'
        "  If they mean the same:  spell them alike, as column.str.strip().str.lower() does in pandas.\n"
        '  If they differ:  list the column under data.categorical, or give it the dtype "category".'
    )
