"""Pickle a value so that it loads where neither mlsel nor the user's own modules are installed."""

import io
import sys
from collections.abc import Callable
from functools import partial
from importlib import metadata
from importlib.machinery import EXTENSION_SUFFIXES
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from mlsel_plugin.data.libraries import ALWAYS, distribution_of

WITH_STATE_SETTER = 6  # the length of a reduce tuple whose last item is a function that sets the state


class _PackageRecorder(cloudpickle.Pickler):  # type: ignore[misc]
    """A pickler that notes each package whose code the value uses."""

    packages: set[str]

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType | ModuleType):
            module = value.__name__ if isinstance(value, ModuleType) else value.__module__
            self.packages.add(str(module).partition(".")[0])
        reduced = super().reducer_override(value)
        if isinstance(value, type) and isinstance(reduced, tuple) and len(reduced) == WITH_STATE_SETTER:
            return (*reduced[:-1], partial(_fill_new_class, reduced[-1]))
        return reduced


def _fill_new_class(fill: Callable[[type, Any], None], made: type, state: Any) -> None:
    """In the process that pickled a class, cloudpickle finds that class again. Do not overwrite it there."""
    if getattr(sys.modules.get(made.__module__), made.__name__, None) is not made:
        fill(made, state)


def dumps(value: Any) -> tuple[bytes, list[str]]:
    """Return the pickle and its exact requirements. Code that pip cannot install is put in the pickle."""
    carried: set[str] = set()
    users_own = set(cloudpickle.list_registry_pickle_by_value())
    try:
        while True:
            buffer = io.BytesIO()
            pickler = _PackageRecorder(buffer)
            pickler.packages = set(ALWAYS)
            pickler.dump(value)
            packages = (pickler.packages & set(sys.modules)) - sys.stdlib_module_names - {"__main__"}
            loose = {name for name in packages - carried if not (distribution_of(name) or _is_compiled(name))}
            if not loose:
                names = set(filter(None, map(distribution_of, packages)))
                return buffer.getvalue(), sorted(map(_pinned, names))
            carried |= loose
            for name in loose:
                cloudpickle.register_pickle_by_value(sys.modules[name])
    finally:
        for name in carried - users_own:
            cloudpickle.unregister_pickle_by_value(sys.modules[name])


def to_bytes(value: Any) -> bytes:
    """Return the pickle alone."""
    return dumps(value)[0]


def _pinned(distribution: str) -> str:
    """PyPI has no version with a local label, such as PyTorch's "+cpu"."""
    return f"{distribution}=={metadata.version(distribution).partition('+')[0]}"


def _is_compiled(package: str) -> bool:
    """Compiled code cannot be put in a pickle. Cython may name such a module without its package."""
    return str(getattr(sys.modules[package], "__file__", "")).endswith(tuple(EXTENSION_SUFFIXES))
