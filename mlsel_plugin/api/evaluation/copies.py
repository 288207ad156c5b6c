"""Find the new rows that are copies of one another, in all that the models see and in their target."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from mlsel_plugin.api.evaluation.model import Model
from mlsel_plugin.data.copies import find_copies
from mlsel_plugin.data.dataset import Dataset, Features, Rows
from mlsel_plugin.data.suspects import is_hashable
from mlsel_plugin.models.preprocessing import as_frame
from mlsel_plugin.stats.metrics.responses import Array


def copies_among(models: Sequence[Model], features: Mapping[str, Features], y: Array) -> Rows | None:
    """Return a number for each row, which its copies share. Return None unless rows repeat beyond chance."""
    data = Dataset(_all_features(models, features), y, str(models[0].task))
    copies = _of_measured_rows(data)
    return find_copies(data) if copies is None else copies


def _all_features(models: Sequence[Model], features: Mapping[str, Features]) -> Features:
    columns: dict[object, pd.Series] = {}
    for model in models:
        X = features[model.name]
        if not hasattr(X, "columns"):
            return X
        frame = as_frame(X).reset_index(drop=True)
        is_own = frame.columns.isin(model.feature_names or [])
        columns |= dict((frame.loc[:, is_own] if is_own.any() else frame).items())
    return pd.DataFrame(columns)


def _of_measured_rows(data: Dataset) -> Rows | None:
    """Where one column of fractions tells all distinct rows apart, no two are equal by chance.

    That also holds for a few rows that fill the table, which a study would take for common cases.
    """
    if data.frame is None:
        return None
    table = pd.concat([data.frame, pd.DataFrame(data.y)], axis=1, ignore_index=True)
    if not all(is_hashable(column) for _, column in table.items()):
        return None
    numbers: Rows = pd.factorize(pd.util.hash_pandas_object(table, index=False))[0]
    distinct = table.iloc[np.unique(numbers, return_index=True)[1]].select_dtypes("floating")
    is_measured = any(column.is_unique and (column % 1).any() for _, column in distinct.items())
    return numbers if is_measured and 1 < len(distinct) < len(table) else None
