"""The protocols. Each is only a pair of splitting schemes for the one algorithm in procedure.py."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, fields
from numbers import Integral, Real
from typing import Any, ClassVar

from mlsel_plugin.data.dataset import Dataset
from mlsel_plugin.errors import MlselError, at
from mlsel_plugin.fingerprints import label
from mlsel_plugin.splitting.divider import Divider
from mlsel_plugin.splitting.splits import FINAL, Fold, Folding, Split


@dataclass(frozen=True)
class Loop:
    setting: str
    scheme: Any
    repeats: int = 1


@dataclass(frozen=True)
class Protocol:
    _: KW_ONLY
    gap: int = 0
    """With `time`, the number of distinct times left out between training rows and held-out rows."""

    kind: ClassVar[str]

    def __post_init__(self) -> None:
        for name, value in list(vars(self).items()):
            with at(f"protocol.{name}"):
                object.__setattr__(self, name, _CHECKS[name](value))

    def _loops(self) -> tuple[Loop | None, Loop]:
        raise NotImplementedError


@dataclass(frozen=True)
class NestedCV(Protocol):
    """Outer folds assess the whole search, which runs on inner folds of each one's training rows."""

    outer: Any = 5
    inner: Any = 5
    repeats: int = 1
    select: str = "inner"
    kind: ClassVar[str] = "nested"

    def _loops(self) -> tuple[Loop | None, Loop]:
        return Loop("outer", self.outer, self.repeats), Loop("inner", self.inner)


@dataclass(frozen=True)
class Holdout(Protocol):
    """One split into training, validation and test rows. The fractions are of all rows."""

    validation: float = 0.2
    test: float = 0.2
    kind: ClassVar[str] = "holdout"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.validation or self.validation + self.test >= 1:
            raise MlselError("protocol: validation must be above 0, and validation + test below 1.")

    def _loops(self) -> tuple[Loop | None, Loop]:
        return Loop("test", self.test) if self.test else None, Loop(
            "validation", self.validation / (1 - self.test)
        )


@dataclass(frozen=True)
class KFoldCV(Protocol):
    """Select by the mean score over folds, and assess on a `test` fraction of the rows if there is one."""

    folds: Any = 5
    repeats: int = 1
    test: float = 0
    kind: ClassVar[str] = "kfold"

    def _loops(self) -> tuple[Loop | None, Loop]:
        return Loop("test", self.test) if self.test else None, Loop("folds", self.folds, self.repeats)


PROTOCOLS: dict[str, Any] = {protocol.kind: protocol for protocol in (NestedCV, Holdout, KFoldCV)}


def settings_of(protocol: Protocol) -> dict[str, Any]:
    values = {field.name: getattr(protocol, field.name) for field in fields(protocol)}
    return {"kind": protocol.kind} | {
        name: f"{len(value)} listed splits" if isinstance(value, list) else label(value)
        for name, value in values.items()
    }


def least_splits(protocol: Protocol, data: Dataset) -> int:
    """A lower bound on the number of inner splits, known without drawing them."""
    units = len(data) if data.groups is None else int(data.groups.max()) + 1

    def size(loop: Loop | None) -> int:
        if loop is not None and isinstance(loop.scheme, str):
            return units // 2 if loop.setting == "inner" else units * 9 // 10
        return min(loop.scheme, units) * loop.repeats if loop and isinstance(loop.scheme, int) else 1

    outer, inner = protocol._loops()
    return size(outer) * size(inner)


def draw(protocol: Protocol, data: Dataset, seed: int) -> Folding:
    if protocol.gap and data.time is None:
        raise MlselError("protocol.gap: a gap is counted in times. Declare time, or remove the gap.")
    divider = Divider(data, seed, protocol.gap)

    def divide(loop: Loop, parent: Split | None = None) -> list[Split]:
        with at(f"protocol.{loop.setting}"):
            return divider.divide(loop.scheme, parent, loop.repeats)

    outer_loop, inner_loop = protocol._loops()
    outer = divide(outer_loop) if outer_loop else []
    inner: dict[Fold, list[Split]] = {fold: divide(inner_loop, split) for fold, split in enumerate(outer)}
    if len(outer) != 1:
        inner[FINAL] = divide(inner_loop)
    return Folding(outer, inner, inner_loop.repeats * getattr(inner_loop.scheme, "n_repeats", 1))


def _whole(least: int) -> Any:
    def check(value: Any) -> int:
        if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
            raise MlselError(f"{value!r} cannot be used. Give a whole number, {least} or more.")
        return int(value)

    return check


def _fraction(value: Any) -> float:
    if not (isinstance(value, Real) and 0 <= float(value) < 1):
        raise MlselError(f"{value!r} is not a fraction of the rows. Give a number such as 0.2.")
    return float(value)


def _scheme(value: Any) -> Any:
    if isinstance(value, Real):
        return _whole(2)(value)
    if value == "loo" if isinstance(value, str) else hasattr(value, "split"):
        return value
    if isinstance(value, Iterable) and not isinstance(value, str):
        return list(value)
    raise MlselError(
        f'{value!r} cannot split rows. Give a number of folds, "loo" or a scikit-learn splitter.'
    )


def _select(value: Any) -> Any:
    if value not in ("inner", "outer"):
        raise MlselError(f'{value!r} is not a loop. Give "inner" or "outer".')
    return value


_CHECKS = {
    "outer": _scheme, "inner": _scheme, "folds": _scheme, "validation": _fraction, "test": _fraction,
    "repeats": _whole(1), "gap": _whole(0), "select": _select,
}  # fmt: skip
