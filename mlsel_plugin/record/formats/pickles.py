"""Let pickles of release 0.1 find the modules that they name. Importing mlsel installs the finder."""

import importlib
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# For each module that is gone, today's modules that have its classes.
MOVED = {
    "code_digests": (),
    "config.built_in": ("config.recipes", "models.families"),
    "delivery": (),
    "delivery.portable": ("tracking.delivery.portable",),
    "fitting": (),
    "fitting.column_baseline": ("search.fitting.baseline",),
    "plan": (),
    "plan.distributions": ("search.plan.distributions",),
    "plan.spaces": ("search.plan.spaces",),
    "record.answer": ("record.conclusions",),
    "record.record": ("record.formats.pickles",),
    "record.sums": (),
    "splitting": (),
    "splitting.protocols": ("data.splitting.protocols",),
    "stats.calibration": (),
}


class Finder:
    """Makes the modules of `MOVED`. Python asks it only when it has found no such file."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name.startswith("mlsel_plugin.") and name.removeprefix("mlsel_plugin.") in MOVED:
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        homes = MOVED[module.__name__.removeprefix("mlsel_plugin.")]
        vars(module)["__getattr__"] = lambda name: _find(name, homes)


class Fields:
    """Stands for a part of the summary whose class is gone, until the record is upgraded."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state.get("__dict__", state))


def install() -> None:
    """Add the finder after Python's own."""
    sys.meta_path.append(Finder())


def Record(summary: object, table: Callable[[str], Any]) -> object:
    """Return today's record for the arguments with which release 0.1 pickled one."""
    from mlsel_plugin.record.storage import restored

    return restored(_plain(summary), table)


def _find(name: str, homes: tuple[str, ...]) -> object:
    for home in homes:
        module = importlib.import_module(f"mlsel_plugin.{home}")
        if name in vars(module) and not name.startswith("__"):
            return vars(module)[name]
    if not name[0].isupper():
        raise AttributeError(name)
    return Fields


def _plain(value: Any) -> Any:
    """Return a summary, or a part of one, as study.json would have it."""
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if not isinstance(value, dict) and not hasattr(value, "__dict__"):
        return value
    return {key: _plain(each) for key, each in (value if isinstance(value, dict) else vars(value)).items()}
