"""Digest the code behind a value, so that fits made by different code are never taken for equal.

An installed library counts by its version. The user's own classes and functions count by what they are in
memory, with all that they refer to, so it does not matter where they were defined or what stands beside them.
"""

import dis
import functools
import hashlib
import importlib
import io
import logging
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from importlib import metadata
from importlib.machinery import EXTENSION_SUFFIXES
from itertools import pairwise
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType

import joblib

from mlsel_plugin.data.libraries import ALWAYS, distribution_of

# What Python and scikit-learn add to a class. It tells where the class stands, or is filled in by its use.
CLASS_NOISE = {
    "__module__", "__doc__", "__dict__", "__weakref__", "__firstlineno__", "__annotations__", "__slotnames__",
    "__annotate_func__", "__annotations_cache__", "__dataclass_fields__", "__dataclass_params__", "_abc_impl",
}  # fmt: skip
ANY_MEMBER, ANY_NAME = {"getattr", "vars", "__dict__"}, {"globals", "eval", "exec", "__import__"}


@dataclass
class Code:
    """The digest of a value, and the versions of its libraries, but for those that every study has."""

    digest: str = ""
    libraries: dict[str, str] = field(default_factory=dict)


def code_of(value: object) -> Code | None:
    """Return the code and content of a value, or None if a part of it cannot be read."""
    reader = _Reader()
    try:
        reader.read(value)
    except Exception:  # a user's object can raise anything
        return None
    return Code(reader.total.hexdigest()[:24], dict(sorted(reader.libraries.items())))


class _Reader:
    def __init__(self) -> None:
        self.total = hashlib.sha256()
        self.libraries: dict[str, str] = {}
        self.seen: dict[int, tuple[int, object]] = {}  # keeps each object alive, so that its id stays its own

    def read(self, value: object) -> None:
        if value is None or isinstance(value, bool | int | float | complex | str | bytes):
            self.total.update(f"{value!r};".encode())
        elif id(value) in self.seen:
            self.read(f"again {self.seen[id(value)][0]}")
        else:
            if not isinstance(value, tuple | frozenset):  # whether equal ones are one object is by chance
                self.seen[id(value)] = len(self.seen), value
            self.read("(")
            for part in self._parts(value):
                self.read(part)
            self.read(")")

    def _parts(self, value: object) -> list[object]:
        match value:
            case ModuleType():
                if self._is_installed(value.__name__):
                    return [value.__name__]
                return [{name: own for name, own in vars(value).items() if not name.startswith("__")}]
            case type():
                if self._is_installed(value.__module__):
                    return [value.__module__, value.__qualname__]
                return [value.__name__, value.__bases__, _members(value)]
            case FunctionType():
                held = [cell.cell_contents for cell in value.__closure__ or () if cell != CellType()]
                if self._is_installed(value.__globals__.get("__name__", "")):
                    return [value.__module__, value.__qualname__, held]
                used = list(self._referred_to(value))
                return [value.__code__, value.__defaults__, value.__kwdefaults__, held, *used]
            case CodeType():
                return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
            case MethodType():
                return [value.__func__, value.__self__]
            case functools.partial():
                return [value.func, value.args, value.keywords]
            case staticmethod() | classmethod():
                return [value.__func__]
            case property():
                return [value.fget, value.fset]
            case logging.Logger() | io.IOBase():
                return []
            case list() | tuple():
                return [type(value), *value]
            case set() | frozenset():
                return sorted(value, key=repr)
            case Mapping():
                return [type(value), *value.items()]
        if hasattr(value, "__dict__") and not hasattr(value, "__array__"):
            return [type(value), dict(sorted(vars(value).items()))]
        return [type(value), joblib.hash(value)]

    def _referred_to(self, function: FunctionType) -> Iterator[object]:
        """Yield the globals and imports that a function names, and what it names in the user's modules."""
        steps = list(_instructions(function.__code__))
        names = {step.argval for step in steps if step.opcode in dis.hasname}
        loaded = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        if loaded & ANY_NAME or "import_module" in names:
            raise ValueError("The code may reach anything.")
        found = list(_untallied(function.__globals__, loaded, steps).values())
        for level, step in zip(steps, steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                name = "." * level.argval + step.argval
                found.append(importlib.import_module(name, function.__globals__.get("__package__")))
        opened = []
        for value in found:  # it grows as modules are opened
            if not isinstance(value, ModuleType) or self._is_installed(value.__name__):
                yield value
            elif names & ANY_MEMBER or _is_passed_on(value, function, steps):
                yield value  # all of it
            elif value not in opened:
                yield value.__name__
                opened.append(value)
                found += _untallied(vars(value), names, steps).values()

    def _is_installed(self, module: str) -> bool:
        """Return whether a module is a library's, and note that library's version."""
        package = module.partition(".")[0]
        if package in ALWAYS or package in sys.stdlib_module_names or package == "mlsel_plugin":
            return True
        if package == "__main__" or package not in sys.modules:
            return False
        if name := distribution_of(package):
            self.libraries[name] = metadata.version(name)
        elif (file := str(getattr(sys.modules.get(module), "__file__", ""))).endswith(
            tuple(EXTENSION_SUFFIXES)
        ):
            self.total.update(Path(file).read_bytes())  # the user's own compiled code
            return True
        return name is not None


def _members(kind: type) -> dict[str, object]:
    functions = [member for member in vars(kind).values() if isinstance(member, FunctionType)]
    steps = [step for each in functions for step in _instructions(each.__code__)]
    return _untallied(vars(kind), vars(kind).keys() - CLASS_NOISE, steps)


def _is_passed_on(module: ModuleType, function: FunctionType, steps: list[dis.Instruction]) -> bool:
    """Return whether the function uses a module as a value, and not just names that are in it."""
    return any(
        step.opname == "LOAD_GLOBAL"
        and function.__globals__.get(step.argval) is module
        and then.opname not in ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR", "COPY")
        for step, then in pairwise(steps)
    )


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _untallied(
    values: Mapping[str, object], names: set[str], steps: list[dis.Instruction]
) -> dict[str, object]:
    """Return the named values, but no list or count that the code only adds to, as each fit changes it."""
    tallies, loads = Counter[tuple[str, type]](), Counter[str]()
    for step, then in pairwise(step for step in steps if step.opname != "SWAP"):
        if step.opname in ("LOAD_GLOBAL", "LOAD_ATTR"):
            loads[step.argval] += 1
            tallies[step.argval, list] += then.argval == "append"
        elif step.argrepr == "+=" and then.opname in ("STORE_GLOBAL", "STORE_ATTR"):
            tallies[then.argval, int] += 1
    return {
        name: values[name]
        for name in sorted(names & values.keys())
        if not 0 < loads[name] <= tallies[name, type(values[name])]
    }
