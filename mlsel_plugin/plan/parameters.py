"""Read from scikit-learn which numbers a parameter takes."""

from numbers import Integral
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.utils._param_validation import Interval


def default_of(model: BaseEstimator, name: str) -> Any:
    """Return the value that the model has for a parameter, or None if it has no such parameter."""
    return _params(model).get(name)


def is_bound(model: BaseEstimator, name: str, value: object) -> bool:
    """Return whether `value` is at an end of the allowed range. None, 0 and a count of 1 are taken to be."""
    ends = [end for interval in _intervals(model, name) for end in (interval.left, interval.right)]
    return value is None or value in (0, *ends) or (value == 1 and is_count(model, name, 1))


def is_count(model: BaseEstimator, name: str, least: float) -> bool:
    """Return whether the parameter takes only whole numbers from `least` up, as max_depth does."""
    if intervals := _intervals(model, name):
        counts = [each for each in intervals if each.type is Integral]
        return len(counts) == len(intervals) or any(int(least) in each for each in counts)
    return not isinstance(default_of(model, name), float)


def _intervals(model: BaseEstimator, name: str) -> list[Interval]:
    path, _, own_name = name.rpartition("__")
    owner = _params(model).get(path) if path else model
    return [
        c for c in getattr(owner, "_parameter_constraints", {}).get(own_name, ()) if isinstance(c, Interval)
    ]


def _params(model: BaseEstimator) -> dict[str, Any]:
    try:
        return dict(model.get_params())
    except (AttributeError, TypeError):  # planning refuses it, with the reason
        return {}
