"""Hash data, to tell whether two studies saw the same values, whatever container held them."""

import hashlib
import json
from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy import sparse

from mlsel_plugin.data.dataset import Dataset


def digest(columns: Iterable[Iterable[object]]) -> str:
    """Return one hash of the values of some columns."""
    total = hashlib.sha256()
    for column in columns:
        content = _as_bytes(column)
        total.update(len(content).to_bytes(8, "little") + content)
    return total.hexdigest()[:32]


def data_digests(data: Dataset) -> dict[str, str | None]:
    """Return a hash of the features, and one of each role. Ids change no result, so they have none."""
    roles = {"target": data.y, "groups": data.groups, "time": data.time, "weights": data.weights}
    return {"features": digest(_feature_columns(data))} | {
        role: None if values is None else digest([values.ravel()]) for role, values in roles.items()
    }


def _feature_columns(data: Dataset) -> Iterable[Iterable[object]]:
    if sparse.issparse(data.X):
        matrix = data.X.sorted_indices()
        return [np.array(matrix.shape), matrix.indptr, matrix.indices, matrix.data]
    if data.frame is not None:
        return (column for _, column in data.frame.items())
    return [row.ravel() if isinstance(row, np.ndarray) else [repr(row)] for row in data.X]


def _as_bytes(values: Iterable[object]) -> bytes:
    if isinstance(values, np.ndarray) and values.dtype.kind == "i":
        return values.astype("<f8").tobytes()  # the same bytes, without pandas: splits are many and short
    column = pd.Series(values, copy=False)
    if pd.api.types.is_numeric_dtype(column):
        numbers = column.to_numpy(dtype="<f8", na_value=np.nan)
        return np.where(np.isnan(numbers), np.nan, numbers + 0.0).tobytes()  # one NaN, and one zero
    return json.dumps(column.astype(object).where(column.notna(), None).tolist(), default=str).encode()
