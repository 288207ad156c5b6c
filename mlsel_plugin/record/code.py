"""Find the code that a value refers to, and tell a library's from the user's own.

A library's classes and functions are known by their names and the library's version. The user's own are known
by their source. That notices an edit, but cannot prove that a fit would be the same: they may read anything.
"""

import dis
import hashlib
import importlib
import importlib.util
import inspect
import os
import pickle
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace

from mlsel_plugin.data.fingerprints import fingerprint
from mlsel_plugin.data.libraries import ALWAYS, PACKAGE_FOLDERS, distribution_of, is_built_from_a_folder
from mlsel_plugin.record.summary import Code

Definition = type | FunctionType


def code_of(value: object) -> Code:
    """Return the digest of a value, and the code that it refers to."""
    reader = _Reader()
    digest = reader.digest(value)
    read = []
    while reader.unread:  # reading one value may show more code, which names more values
        read.append(reader.digest(reader.unread.pop()))
    return Code(
        digest=digest, libraries=reader.libraries, own=reader.own, values=fingerprint([digest, *read])
    )


def names_a_file(value: object) -> bool:
    """Return whether a value is the path of a file, which a model may read."""
    return isinstance(value, str | Path) and os.path.isfile(value)  # noqa: PTH113 (it takes any text)


class _Reader:
    """Pickles values into a hash, and notes each class and function that it meets."""

    def __init__(self) -> None:
        self.libraries: dict[str, str] = {}
        self.own: dict[str, str] = {}
        self.unread: list[object] = []  # the values that the user's code names
        self.seen: set[Definition] = set()

    def digest(self, value: object) -> str | None:
        """Return the digest of a value, or None if a part of it cannot be read."""
        total, stand_in = hashlib.sha256(), self._stand_in

        class Pickler(pickle.Pickler):
            def persistent_id(self, value: object) -> object:
                return stand_in(value)

        try:
            Pickler(SimpleNamespace(write=total.update), protocol=4).dump(value)
        except Exception:  # a user's object can raise anything
            return None
        return total.hexdigest()[:24]

    def _stand_in(self, value: object) -> object:
        """Return what to pickle in place of a value, or None for the value itself."""
        if isinstance(value, str | Path) and names_a_file(value):
            with Path(value).open("rb") as file:
                return [os.fsencode(value), hashlib.file_digest(file, "sha256").digest()]
        if type(value) is str:  # pickle writes an equal text in another way if it is the same object
            return value.encode(errors="surrogatepass")
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        if isinstance(value, ModuleType):
            if not self._is_of_library(value.__name__):
                self.own.setdefault(value.__name__, "")
            return value.__name__
        if isinstance(value, Definition):
            return self._definition(value)
        if callable(value) and hasattr(value, "__wrapped__"):  # pickle writes only a cached function's name
            return [type(value), value.__wrapped__]
        return None

    def _definition(self, code: Definition) -> list[object]:
        name, is_new = code.__qualname__, code not in self.seen
        is_own = not self._is_of_library(_module(code))
        parts: list[object] = [name, _source_digest(code) if is_own else _module(code)]
        self.seen.add(code)
        if is_new and is_own:
            self.own[name] = " ".join(sorted({*self.own.get(name, "").split(), _source_digest(code)})).strip()
            self.unread += self._named_by(code)
        if is_new and isinstance(code, FunctionType) and (is_own or "<locals>" in name):
            parts += [code.__defaults__, code.__kwdefaults__, vars(code), _closure(code)]
        return parts

    def _named_by(self, code: Definition) -> list[object]:
        """Return a class's bases and members, or the values that a function names, in its own modules too."""
        if isinstance(code, type):
            members = [value for name, value in vars(code).items() if _is_written(name, value)]
            return [*code.__bases__, *map(_unwrapped, members)]
        names = sorted({name for part in _parts(code.__code__) for name in part.co_names})
        found = [code.__globals__[name] for name in names if name in code.__globals__]
        found += _own_imports(code)
        opened = set()
        for value in found:  # it grows as modules are opened
            if (
                isinstance(value, ModuleType)
                and value not in opened
                and not self._is_of_library(value.__name__)
            ):
                opened.add(value)
                found += [vars(value)[name] for name in names if name in vars(value)]
        return found

    def _is_of_library(self, module: str) -> bool:
        package = module.partition(".")[0]
        if package in (*ALWAYS, "mlsel_plugin"):
            return True
        if package == "__main__" or package not in sys.modules:
            return False
        if package in sys.stdlib_module_names:  # the user's module may have such a name too
            return not _is_users_file(getattr(sys.modules[package], "__file__", None))
        distribution = distribution_of(package)
        if distribution is None or is_built_from_a_folder(distribution):
            return False
        self.libraries[distribution] = metadata.version(distribution)
        return True


def _module(code: Definition) -> str:
    if isinstance(code, FunctionType):  # a decorator may have copied another function's __module__
        return str(code.__globals__.get("__name__", "__main__"))
    return code.__module__


def _source_digest(code: Definition) -> str:
    """A function counts as compiled: a notebook keeps no file, and a lambda shares its line with a call."""
    if isinstance(code, FunctionType):
        return fingerprint([code.__code__])
    with suppress(OSError, TypeError, SyntaxError):
        return fingerprint([inspect.getsource(code)])
    return ""


def _is_written(name: str, member: object) -> bool:
    """Return whether a class's member is its author's. Python adds others, such as its line number."""
    return not name.startswith("__") or callable(member)


def _unwrapped(member: object) -> object:
    if isinstance(member, property):
        return member.fget
    return member.__func__ if isinstance(member, MethodType | staticmethod | classmethod) else member


def _parts(code: CodeType) -> Iterator[CodeType]:
    """Yield compiled code, and that of the functions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _parts(constant)


def _own_imports(function: FunctionType) -> Iterator[ModuleType]:
    """Yield the user's modules that a function imports when it runs."""
    steps = (step for part in _parts(function.__code__) for step in dis.get_instructions(part))
    for name in (step.argval for step in steps if step.opname == "IMPORT_NAME"):
        with suppress(Exception):  # the fit will report it
            spec = importlib.util.find_spec(name.partition(".")[0])
            if spec and spec.has_location and _is_users_file(spec.origin):
                yield importlib.import_module(name)


def _is_users_file(file: str | None) -> bool:
    if file is None or set(PACKAGE_FOLDERS) & set(Path(file).parts):
        return False
    return not Path(file).resolve().is_relative_to(Path(sysconfig.get_path("stdlib")).resolve())


def _closure(function: FunctionType) -> list[object]:
    values = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it is still empty
            values.append(cell.cell_contents)
    return values
