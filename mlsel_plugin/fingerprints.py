"""Readable labels and stable fingerprints for any value that a user may put in a study."""

import functools
import hashlib
import math
import re
from collections.abc import Mapping
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

_ADDRESS = re.compile(" at 0x[0-9a-fA-F]+")
_DEEPEST = 20
_EMPTY_CELL = CellType()


def label(value: Any) -> Any:
    """The value itself if JSON can hold it, or else words for it."""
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
    """Equal for equal settings in any process. A repr would not do: it is cut short, or holds an address."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or type(value) in (bool, int, float, str):
        return repr(value)
    return hashlib.sha256(_spell(value, ()).encode()).hexdigest()[:24]


def _spell(value: Any, above: tuple[int, ...]) -> str:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str | bytes):
        return repr(value)
    if isinstance(value, type | ModuleType):
        return f"{getattr(value, '__module__', '')}.{value.__name__}"
    parts = [] if id(value) in above or len(above) == _DEEPEST else _parts(value)
    return f"{type(value).__name__}({','.join(_spell(part, (*above, id(value))) for part in parts)})"


def _parts(value: Any) -> list[Any]:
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
