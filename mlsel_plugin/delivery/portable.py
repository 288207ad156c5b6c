"""Pickle a value so that it loads where neither mlsel nor the user's own modules are installed."""

import io
import sys
from functools import cache
from importlib import metadata
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

ALWAYS = {
    "cloudpickle": "cloudpickle",
    "numpy": "numpy",
    "pandas": "pandas",
    "scipy": "scipy",
    "sklearn": "scikit-learn",
}


class _Listening(cloudpickle.Pickler):  # type: ignore[misc]
    packages: set[str]

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType | ModuleType):
            module = value.__name__ if isinstance(value, ModuleType) else value.__module__
            self.packages.add(str(module).partition(".")[0])
        return super().reducer_override(value)


def dumps(value: Any) -> tuple[bytes, list[str]]:
    """The pickle, and its exact requirements. Code that pip cannot install travels by value."""
    carried: set[str] = set()
    users_own = set(cloudpickle.list_registry_pickle_by_value())
    try:
        while True:
            buffer = io.BytesIO()
            pickler = _Listening(buffer)
            pickler.packages = set(ALWAYS)
            pickler.dump(value)
            packages = (pickler.packages & set(sys.modules)) - sys.stdlib_module_names - {"__main__"}
            loose = {name for name in packages if not _distribution(name)} - carried
            if not loose:
                names = {name for package in packages if (name := _distribution(package))}
                return buffer.getvalue(), sorted(f"{name}=={metadata.version(name)}" for name in names)
            carried |= loose
            for name in loose:
                cloudpickle.register_pickle_by_value(sys.modules[name])
    finally:
        for name in carried - users_own:
            cloudpickle.unregister_pickle_by_value(sys.modules[name])


def _distribution(package: str) -> str | None:
    if package in ALWAYS or package == "mlsel_plugin":
        return ALWAYS.get(package)
    # A user's own module may share its name with an installed one, or be installed only as a link.
    module = sys.modules[package]
    source = Path(getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), ""))
    for name in _installed().get(package, ()):
        if source.resolve().is_relative_to(Path(str(metadata.distribution(name).locate_file(""))).resolve()):
            return str(name)
    return None


@cache
def _installed() -> Any:
    return metadata.packages_distributions()
