"""What scikit-learn declares about the numbers that a parameter takes."""

from numbers import Integral
from typing import Any

from sklearn.utils._param_validation import Interval


def default_of(model: Any, name: str) -> Any:
    return _params(model).get(name)


def is_bound(model: Any, name: str, value: Any) -> bool:
    """Whether the parameter can go no further. None, 0 and a count of 1 are taken to be such ends."""
    ends = [end for interval in _intervals(model, name) for end in (interval.left, interval.right)]
    return value is None or value in (0, *ends) or (value == 1 and is_count(model, name, 1))


def is_count(model: Any, name: str, least: float) -> bool:
    """Whether whole numbers from `least` up mean whole numbers alone, as they do not for C or gamma."""
    if intervals := _intervals(model, name):
        counts = [each for each in intervals if each.type is Integral]
        return len(counts) == len(intervals) or any(int(least) in each for each in counts)
    return not isinstance(default_of(model, name), float)


def _intervals(model: Any, name: str) -> list[Any]:
    path, _, own_name = name.rpartition("__")
    owner = _params(model).get(path) if path else model
    return [
        c for c in getattr(owner, "_parameter_constraints", {}).get(own_name, ()) if isinstance(c, Interval)
    ]


def _params(model: Any) -> dict[str, Any]:
    try:
        return dict(model.get_params())
    except (AttributeError, TypeError):  # planning refuses it, with the reason
        return {}
