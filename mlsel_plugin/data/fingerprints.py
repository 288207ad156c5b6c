"""Readable labels, and hashes that are equal for equal values in any process."""

import functools
import hashlib
import json
import math
import re
from collections.abc import Iterable, Mapping
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import cloudpickle
import joblib
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator

from mlsel_plugin.data.dataset import Dataset

_ADDRESS = re.compile(" at 0x[0-9a-fA-F]+")
_NOT_CLONED = (FunctionType, MethodType, functools.partial)  # the estimators inside these stay fitted
_DEEPEST = 20
_EMPTY_CELL = CellType()


def label(value: Any) -> Any:
    """Return the value itself if JSON can hold it, or else its name or repr."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, list):
        return [label(item) for item in value]
    return getattr(value, "__name__", None) or " ".join(_ADDRESS.sub("", repr(value)).split())


def fingerprint(value: Any) -> str:
    """Return a short text that is equal for equal values, in any process.

    A repr would not do, as it may be cut short or hold an address. What an estimator keeps through `clone`
    besides its parameters, such as the fitted state of a FrozenEstimator, is added after a "+". So is the
    layout of an array.
    """
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or type(value) in (bool, int, float, str):
        return repr(value)
    states: list[str] = []
    parameters = _hash(_spell(value, (), states))
    return f"{parameters}+{_hash(','.join(states))}" if states else parameters


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def _spell(value: Any, above: tuple[object, ...], states: list[str]) -> str:
    """Write a value out in full. `above` holds the objects around it, and `states` gathers their state."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str | bytes):
        return repr(value)
    if isinstance(value, type | ModuleType):
        return f"{getattr(value, '__module__', '')}.{value.__name__}"
    parts = []
    if len(above) < _DEEPEST and not any(value is each for each in above):
        parts = _parts(value)
        if hasattr(value, "get_params"):
            states += _kept_state(value, above)
        elif hasattr(value, "__array__"):
            states += _layout(value)
    return f"{type(value).__name__}({','.join(_spell(part, (*above, value), states) for part in parts)})"


def _kept_state(estimator: Any, above: tuple[object, ...]) -> list[str]:
    """Return digests of what an estimator still has, besides its parameters, when it is used in a fit."""
    state = []
    attributes = getattr(estimator, "__dict__", {})
    request = attributes.get("_metadata_request")
    if request:  # set_fit_request and its like
        state.append(str(request))
    is_fitted = any(name.endswith("_") and not name.startswith("__") for name in attributes)
    if _clones_itself(estimator) or (is_fitted and any(isinstance(each, _NOT_CLONED) for each in above)):
        try:
            state.append(joblib.hash(estimator))
        except Exception:  # plain pickle cannot write a lambda or a local class
            state.append(hashlib.sha256(cloudpickle.dumps(estimator)).hexdigest())
    return state


def _layout(array: Any) -> list[str]:
    """Return what an array's bytes leave out: its shape, and the labels of its rows and columns."""
    found = [str(np.shape(array))] if np.ndim(array) > 1 else []
    for labels in (getattr(array, "index", None), getattr(array, "columns", None)):
        if isinstance(labels, list | pd.Index) and not pd.Index(labels).equals(pd.RangeIndex(len(labels))):
            found.append(repr(list(labels)))
    return found


def _clones_itself(estimator: object) -> bool:
    """Return whether `clone` gives back this very object, as it does for a FrozenEstimator."""
    method = getattr(type(estimator), "__sklearn_clone__", BaseEstimator.__sklearn_clone__)
    return method is not BaseEstimator.__sklearn_clone__ and method(estimator) is estimator


def _parts(value: Any) -> list[Any]:
    """Return the values that make up this one."""
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, Mapping):
        return sorted(value.items(), key=lambda item: str(item[0]))
    if isinstance(value, set | frozenset):
        return sorted(map(fingerprint, value))
    if isinstance(value, FunctionType):
        held = [cell.cell_contents for cell in value.__closure__ or () if cell != _EMPTY_CELL]
        return [
            value.__module__,
            value.__name__,
            value.__code__,
            value.__defaults__,
            value.__kwdefaults__,
            held,
        ]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, CodeType):
        return [value.co_name, value.co_code, value.co_consts, value.co_names]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, np.random.RandomState):
        return list(value.get_state())
    if hasattr(value, "get_params"):
        return [value.get_params(deep=False)]
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        return [array.tolist() if array.dtype.kind == "O" else hashlib.sha256(array.tobytes()).hexdigest()]
    state = getattr(value, "__dict__", None)
    return [state, getattr(value, "__name__", None)] if state else [label(value)]


def digest(columns: Iterable[Iterable[object]]) -> str:
    """Return one hash of the values of some columns."""
    total = hashlib.sha256()
    for column in columns:
        content = _as_bytes(column)
        total.update(len(content).to_bytes(8, "little") + content)
    return total.hexdigest()[:32]


def data_digests(data: Dataset) -> dict[str, str | None]:
    """Return a hash of the features, and one of each role. Ids change no result, so they have none."""
    roles = {"target": data.y, "groups": data.clusters, "time": data.time, "weights": data.weights}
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
