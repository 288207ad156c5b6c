"""Act on a library that a fit uses, even if the fit is the first to import it."""

import importlib
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Action = Callable[[Any], object]


@contextmanager
def once_imported(package: str, action: Action) -> Iterator[None]:
    """Call `action` with the package: now if it is imported, or else as soon as the block imports it."""
    if sys.modules.get(package):
        action(importlib.import_module(package))  # which waits, if another thread is still importing it
        yield
        return
    finder = _Finder(package, action)
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


class _Finder(MetaPathFinder):
    """Finds one package as Python would, and adds an action to the end of its import."""

    def __init__(self, package: str, action: Action) -> None:
        self.package = package
        self.action = action

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self.package:
            return None
        finders = list(sys.meta_path)  # another thread may remove this one meanwhile
        others = finders[finders.index(self) + 1 :] if self in finders else []  # some may be waiting too
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_act(module: ModuleType) -> None:
                execute(module)
                self.action(module)

            spec.loader.exec_module = execute_and_act  # type: ignore[method-assign]
        return spec
