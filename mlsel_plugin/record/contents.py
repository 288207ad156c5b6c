"""Describe all that decides a fit besides its rows and θ, so that fits of different code are never mixed.

A library's classes and functions are known by their names and the library's version. The user's own are known
by their source, which is enough to notice an edit but cannot prove that a fit would be the same: they may
read anything. So only `Candidate(version=...)` lets a later study reuse their fits.
"""

import hashlib
import inspect
import pickle
import sys
from contextlib import suppress
from dataclasses import fields
from importlib import metadata
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace

import pandas as pd

from mlsel_plugin.data.dataset import Dataset
from mlsel_plugin.data.fingerprints import fingerprint
from mlsel_plugin.data.libraries import ALWAYS, distribution_of, is_built_from_a_folder
from mlsel_plugin.record.summary import CandidateContent, Code, Contents
from mlsel_plugin.search.plan.jobs import Theta
from mlsel_plugin.search.plan.plan import Plan, Recipe

# The other fields of a recipe say how a θ is fitted.
SEARCH_FIELDS = ("space", "sampler", "trials", "most_trials", "complexity", "first", "is_default")
UNKNOWN = "unread"


def contents_of(plan: Plan) -> Contents:
    """Return the digests of a study's candidates, metrics and column types."""
    metrics = {each.name: code_of(each.identity if each.source else each) for each in plan.metrics}
    candidates = {name: _candidate(recipe) for name, recipe in plan.recipes.items()}
    others = [code_of(list(recipe.space.examples())) for recipe in plan.recipes.values()]
    if plan.baseline:
        others.append(_candidate(plan.baseline))
    own_code: dict[str, str] = {}
    for code in (*metrics.values(), *candidates.values(), *others):
        for name, digest in code.own.items():
            _note(own_code, name, digest)
    return Contents(
        types=fingerprint(_types(plan.data)),
        sklearn_config=fingerprint(plan.sklearn_config),
        postprocessors=fingerprint([repr(each) for each in plan.postprocessors]),
        metrics=metrics,
        candidates=candidates,
        own_code=own_code,
    )


def with_own_code(plan: Plan) -> list[str]:
    """Return the candidates whose scores rest on code of the user's own."""
    scorers = [metric for metric in plan.metrics if metric.source is None]
    return [
        name
        for name, recipe in plan.recipes.items()
        if code_of([recipe.model, recipe.fit_params, list(recipe.space.examples()), scorers]).own
    ]


def theta_digest(theta: Theta, recipe: Recipe) -> str:
    """Return a short text that is equal for equal θ. It starts with `UNKNOWN` if that proves nothing."""
    objects = {name: value for name, value in sorted(theta.values.items()) if not _is_plain(value)}
    if not objects:
        return fingerprint([theta.key])
    code = code_of(objects)
    if code.digest is None or (code.own and recipe.version is None):
        return f"{UNKNOWN} {fingerprint([theta.key])}"
    return fingerprint([theta.key, code.digest, code.libraries])


def code_of(value: object) -> Code:
    """Return the digest of a value, and the code that it refers to."""
    reader = _Reader()
    try:
        reader.dump(value)
    except Exception:  # a user's object can raise anything
        return Code(digest=None, libraries=reader.libraries, own=reader.own)
    return Code(digest=reader.hash.hexdigest()[:24], libraries=reader.libraries, own=reader.own)


class _Reader(pickle.Pickler):
    """Pickles a value into a hash, and notes each class, function and module that it meets."""

    def __init__(self) -> None:
        self.hash = hashlib.sha256()
        super().__init__(SimpleNamespace(write=self.hash.update), protocol=4)
        self.libraries: dict[str, str] = {}
        self.own: dict[str, str] = {}
        self.seen: set[object] = set()

    def persistent_id(self, value: object) -> object:
        if type(value) is str:  # pickle writes an equal text in another way if it is the same object
            return value.encode(errors="surrogatepass")
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        if not isinstance(value, type | FunctionType | ModuleType):
            # Pickle would write only the name of a cached function.
            return (
                [type(value), value.__wrapped__]
                if callable(value) and hasattr(value, "__wrapped__")
                else None
            )
        is_new = value not in self.seen
        self._meet(value)
        name = _name(value)
        parts: list[object] = [name, self.own.get(name, _module(value))]
        if is_new and isinstance(value, FunctionType) and (name in self.own or "<locals>" in name):
            parts += [value.__defaults__, value.__kwdefaults__, vars(value), _closure(value)]
        return parts

    def _meet(self, code: type | FunctionType | ModuleType) -> None:
        if code in self.seen:
            return
        self.seen.add(code)
        if self._is_of_library(_module(code)):
            return
        _note(self.own, _name(code), _source_digest(code))
        for other in _referred_to(code):
            if isinstance(other, type | FunctionType | ModuleType):
                self._meet(other)

    def _is_of_library(self, module: str) -> bool:
        package = module.partition(".")[0]
        if package in (*ALWAYS, "mlsel_plugin") or package in sys.stdlib_module_names:
            return True
        distribution = distribution_of(package) if package in sys.modules else None
        if distribution is None or is_built_from_a_folder(distribution):
            return False
        self.libraries[distribution] = metadata.version(distribution)
        return True


def _name(code: type | FunctionType | ModuleType) -> str:
    return getattr(code, "__qualname__", code.__name__)


def _module(code: type | FunctionType | ModuleType) -> str:
    if isinstance(code, FunctionType):  # a decorator may have copied another function's __module__
        return str(code.__globals__.get("__name__", "__main__"))
    return code.__name__ if isinstance(code, ModuleType) else code.__module__


def _source_digest(code: type | FunctionType | ModuleType) -> str:
    """A function counts as compiled: a notebook keeps no file, and a lambda shares its line with a call."""
    if isinstance(code, FunctionType):
        return fingerprint([code.__code__])
    with suppress(OSError, TypeError, SyntaxError):
        return fingerprint([inspect.getsource(code)])
    return ""


def _referred_to(code: type | FunctionType | ModuleType) -> list[object]:
    """Return a class's bases and methods, or the values that a function names."""
    if isinstance(code, FunctionType):
        named = [code.__globals__.get(name) for name in sorted(_names(code.__code__))]
        found = [*named, *_closure(code)]
    elif isinstance(code, type):
        found = [*code.__bases__, *vars(code).values()]
    else:
        found = []
    return [each.fget if isinstance(each, property) else _unwrapped(each) for each in found]


def _unwrapped(value: object) -> object:
    if isinstance(value, MethodType):
        return value.__func__
    return inspect.unwrap(value) if hasattr(value, "__wrapped__") else value  # type: ignore[arg-type]


def _names(code: CodeType) -> set[str]:
    inner = (_names(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*inner)


def _closure(function: FunctionType) -> list[object]:
    values = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it is still empty
            values.append(cell.cell_contents)
    return values


def _note(own: dict[str, str], name: str, digest: str) -> None:
    """Several things may have one name, as all lambdas do."""
    own[name] = " ".join(sorted({*own.get(name, "").split(), *digest.split()}))


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, bool | int | float | str)


def _candidate(recipe: Recipe) -> CandidateContent:
    parts = [getattr(recipe, each.name) for each in fields(recipe) if each.name not in SEARCH_FIELDS]
    return CandidateContent(**dict(code_of(parts)), version=recipe.version)


def _types(data: Dataset) -> list[object]:
    """The digests of the data hold its values alone, but a model may see names and types too."""
    types = []
    for name, kind in [] if data.frame is None else data.frame.dtypes.items():
        is_categorical = isinstance(kind, pd.CategoricalDtype)
        types.append((name, [*kind.categories, kind.ordered] if is_categorical else str(kind)))
    return [type(data.X), str(getattr(data.X, "dtype", "")), types, data.y.dtype.kind, data.y.shape]
