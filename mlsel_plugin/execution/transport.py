"""Values on their way to and from a worker."""

import pickle
from dataclasses import replace
from typing import Any

import cloudpickle

from mlsel_plugin.errors import one_line
from mlsel_plugin.plan.jobs import Outcome


def pack(value: Any, by_name: bool) -> bytes:
    """With `by_name` the other side has this side's modules, __main__ too, so classes stay themselves."""
    if by_name:
        try:
            return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        except (pickle.PicklingError, AttributeError):
            pass
    packed: bytes = cloudpickle.dumps(value)
    return packed


def pack_outcome(outcome: Outcome) -> bytes:
    try:
        return pack(outcome, by_name=True)
    except Exception as error:
        reason = f"The fitted model cannot be pickled ({one_line(error)})."
        return pack(replace(outcome, model=None, error=reason), by_name=True)
