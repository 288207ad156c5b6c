"""Pickle the values that go to and from a worker."""

import pickle
from dataclasses import replace

import cloudpickle

from mlsel_plugin.errors import one_line
from mlsel_plugin.search.plan.jobs import Outcome


def pack(value: object, by_name: bool) -> bytes:
    """Pickle a value. Without `by_name`, classes and functions of `__main__` are sent with their code.

    Use `by_name` when the receiver has the same modules, as after a fork. It then gets its own classes, and
    not copies of them.
    """
    if by_name:
        try:
            return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        except (pickle.PicklingError, AttributeError):
            pass
    packed: bytes = cloudpickle.dumps(value)
    return packed


def pack_outcome(outcome: Outcome) -> bytes:
    """Pickle an outcome. If its model cannot be pickled, the outcome becomes a failure that says so."""
    try:
        return pack(outcome, by_name=True)
    except Exception as error:
        reason = f"The fitted model cannot be pickled ({one_line(error)})."
        return pack(replace(outcome, model=None, error=reason), by_name=True)
