"""The protocols, and the drawing of their splits.

A protocol only says how to split: an outer loop for testing, if any, and an inner loop for choosing. They all
run the same algorithm, which is in search/procedure.py.
"""

from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import partial
from typing import Any, ClassVar, Self

from mlsel_plugin.data.dataset import Dataset
from mlsel_plugin.data.fingerprints import label
from mlsel_plugin.data.splitting import schemes
from mlsel_plugin.data.splitting.divider import Divider, windowed
from mlsel_plugin.data.splitting.schemes import Folds, Scheme
from mlsel_plugin.data.splitting.sharing import SHARED, shared_inner_splits
from mlsel_plugin.data.splitting.splits import FINAL, Fold, Folding, Split
from mlsel_plugin.errors import MlselError, at

USUAL_FOLDS, FEWER_FOLDS = 5, (4, 3, 2)


@dataclass(frozen=True)
class Loop:
    """The outer or the inner loop of a protocol."""

    setting: str  # the protocol's field that an error should name
    scheme: Scheme
    repeats: int = 1


@dataclass(frozen=True)
class Protocol:
    """The base class of the protocols. It checks their fields."""

    _: KW_ONLY
    gap: int = 0
    """With `time`, the number of distinct times left out between training rows and held-out rows."""
    window: int | None = None
    """With `time`, every fit trains on only this many distinct times, the latest that it may see."""
    horizon: int | None = None
    """With `time`, the number of distinct times that each fold holds out."""

    kind: ClassVar[str]

    @property
    def shares_folds(self) -> bool:
        """Whether the inner splits are made of the outer ones."""
        return False

    def settled(self, shares: bool) -> Self:
        """Return the protocol with the usual folds where they were left open: shared ones if `shares`."""
        return self

    def smaller(self) -> list[Self]:
        """Return other ways to fill in the folds that were left open, for ever fewer groups or times."""
        return []

    @property
    def is_built_in(self) -> bool:
        """Whether mlsel itself draws the splits that give the estimate."""
        outer, inner = self._loops()
        return schemes.is_built_in((outer or inner).scheme)

    def __post_init__(self) -> None:
        for name, value in list(vars(self).items()):
            with at(f"protocol.{name}"):
                object.__setattr__(self, name, _CHECKS[name](value))

    def _loops(self) -> tuple[Loop | None, Loop]:
        """Return the outer loop, or None if there are no test rows, and the inner loop."""
        raise NotImplementedError


@dataclass(frozen=True)
class NestedCV(Protocol):
    """Nested cross-validation, the default protocol.

    Each outer split runs the whole search on inner splits of its training rows, and scores the winner on its
    test rows. The mean of those scores is the estimate. One more search, on all rows, gives the model.

    Args:
        outer: The splits for testing: a number of folds, "loo" for leave-one-out, a scikit-learn splitter, or
            a list of (training rows, test rows). Folds are shuffled, and stratified for classification. They
            keep each group whole, and with `time` they train on the past. By default there are 5, or as many
            as few groups or times allow.
        inner: The splits for choosing the hyperparameters and the candidate, in the same forms. Or
            "shared" for the other outer folds, so that one fit serves two searches. By default the quick
            preset shares three or more outer folds, and any other study has 5 inner folds. Where the
            groups or times are too few for those, it has shared or fewer ones.
        repeats: How many times to draw the outer folds, each time with another shuffle.
        select: "inner" delivers the candidate with the best validation score. "outer" delivers the one with
            the best test score, which is then marked as optimistic.
        gap: With `time`, the number of distinct times left out between training rows and held-out rows.
        window: With `time`, every fit trains on only this many distinct times, the latest that it may see.
        horizon: With `time`, the number of distinct times that each fold holds out.

    Example:
        Ten outer folds, drawn twice, with three inner folds. Pass it to `mlsel.run` as `protocol`.

        >>> import mlsel_plugin as mlsel
        >>> protocol = mlsel.NestedCV(outer=10, inner=3, repeats=2)
    """

    outer: Folds | None = None
    inner: Folds | None = None
    repeats: int = 1
    select: str = "inner"
    kind: ClassVar[str] = "nested"

    @property
    def shares_folds(self) -> bool:
        return _is_shared(self.inner)

    def settled(self, shares: bool) -> Self:
        outer = _or_usual(self.outer)
        if self.inner is None and shares and isinstance(outer, int) and outer >= 3:
            return replace(self, outer=outer, inner=SHARED)
        return replace(self, outer=outer, inner=_or_usual(self.inner))

    def smaller(self) -> list[Self]:
        outers = [USUAL_FOLDS, *FEWER_FOLDS] if self.outer is None else [self.outer]
        shared = [SHARED] if isinstance(outers[0], int) else []
        inners = [USUAL_FOLDS, *shared, *FEWER_FOLDS] if self.inner is None else [self.inner]
        return [replace(self, outer=outer, inner=inner) for outer in outers for inner in inners]

    def _loops(self) -> tuple[Loop | None, Loop]:
        return Loop("outer", _or_usual(self.outer), self.repeats), Loop("inner", _or_usual(self.inner))


@dataclass(frozen=True)
class Holdout(Protocol):
    """One split into training, validation and test rows, for very many rows or very slow fits.

    The validation rows choose the hyperparameters and the candidate. The test rows give the estimate, and the
    model that was tested is delivered.

    Args:
        validation: The fraction of all rows to validate on. It must be above 0.
        test: The fraction of all rows to test on. With 0, the estimate is a validation score, which is marked
            as optimistic, and the model is fitted on all rows.
        gap: With `time`, the number of distinct times left out between training rows and held-out rows.
        window: With `time`, every fit trains on only this many distinct times, the latest that it may see.

    Example:
        Train on 70% of the rows, choose on 10% and test on 20%. Pass it to `mlsel.run` as `protocol`.

        >>> import mlsel_plugin as mlsel
        >>> protocol = mlsel.Holdout(validation=0.1, test=0.2)
    """

    validation: float = 0.2
    test: float = 0.2
    kind: ClassVar[str] = "holdout"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.validation or self.validation + self.test >= 1:
            raise MlselError("protocol: validation must be above 0, and validation + test below 1.")

    def _loops(self) -> tuple[Loop | None, Loop]:
        outer = Loop("test", self.test) if self.test else None
        return outer, Loop("validation", self.validation / (1 - self.test))


@dataclass(frozen=True)
class KFoldCV(Protocol):
    """Cross-validation for choosing, with an optional test set for the estimate.

    The mean score over the folds chooses the hyperparameters and the candidate.

    Args:
        folds: A number of folds, "loo" for leave-one-out, a scikit-learn splitter, or a list of (training
            rows, validation rows). Folds are drawn as in `NestedCV`, and by default there are as many.
        repeats: How many times to draw the folds, each time with another shuffle.
        test: The fraction of the rows to set aside for testing. The model that was tested is delivered. With
            0, the estimate is a validation score, which is marked as optimistic.
        gap: With `time`, the number of distinct times left out between training rows and held-out rows.
        window: With `time`, every fit trains on only this many distinct times, the latest that it may see.
        horizon: With `time`, the number of distinct times that each fold holds out.

    Example:
        Test on 20% of the rows, and choose by ten folds of the rest. Pass it to `mlsel.run` as `protocol`.

        >>> import mlsel_plugin as mlsel
        >>> protocol = mlsel.KFoldCV(folds=10, test=0.2)
    """

    folds: Folds | None = None
    repeats: int = 1
    test: float = 0
    kind: ClassVar[str] = "kfold"

    def settled(self, shares: bool) -> Self:
        return replace(self, folds=_or_usual(self.folds))

    def smaller(self) -> list[Self]:
        return [replace(self, folds=folds) for folds in FEWER_FOLDS] if self.folds is None else []

    def _loops(self) -> tuple[Loop | None, Loop]:
        outer = Loop("test", self.test) if self.test else None
        return outer, Loop("folds", _or_usual(self.folds), self.repeats)


PROTOCOLS: dict[str, type[Protocol]] = {protocol.kind: protocol for protocol in (NestedCV, Holdout, KFoldCV)}


def settings_of(protocol: Protocol) -> dict[str, Any]:
    """Return the protocol's kind and fields as values that JSON can hold. Unset ones are left out."""
    protocol = protocol.settled(shares=False)
    values = {field.name: getattr(protocol, field.name) for field in fields(protocol)}
    return {"kind": protocol.kind} | {
        name: f"{len(value)} listed splits" if isinstance(value, list) else label(value)
        for name, value in values.items()
        if value is not None
    }


def count_inner_splits(protocol: Protocol, data: Dataset, seed: int, limit: int) -> int:
    """Return the number of inner splits in the whole study, without drawing them.

    Once the number is known to pass `limit`, counting stops, and the result is a lower bound.
    """
    divider = _divider(protocol, data, seed)
    outer, inner = protocol._loops()

    def count(loop: Loop, parent: Split | None = None) -> int:
        with at(f"protocol.{loop.setting}"):
            return divider.count(loop.scheme, parent, loop.repeats, limit)

    if outer is None:
        return count(inner)
    n_outer = count(outer)
    if protocol.shares_folds:
        return n_outer * (n_outer // _repeats(outer) - 1) // 2  # two searches share each fit
    total = 0 if n_outer == 1 else count(inner)  # those of the final search
    if _has_fixed_count(inner.scheme):
        return total + n_outer * count(inner)
    if n_outer > limit:
        return n_outer
    # An error of the outer loop is left for `draw` to report.
    with suppress(MlselError), closing(divider.splits(outer.scheme, None, outer.repeats)) as parents:
        for parent in parents:
            total += count(inner, parent)
            if total > limit:
                break
    return total


def draw(protocol: Protocol, data: Dataset, seed: int) -> Folding:
    """Return every split of a study. A single outer split delivers its model, so it has no final search."""
    folding = _draw_with_whole_past(protocol, data, seed)
    if protocol.window and data.time is not None:
        return windowed(folding, data.time, protocol.window)
    return folding


def _draw_with_whole_past(protocol: Protocol, data: Dataset, seed: int) -> Folding:
    divider = _divider(protocol, data, seed)

    def divide(loop: Loop, parent: Split | None = None) -> list[Split]:
        with at(f"protocol.{loop.setting}"):
            splits = list(divider.splits(loop.scheme, parent, loop.repeats))
            if not splits:
                raise MlselError("The splitter gave no split. A generator can be used only once.")
        return splits

    outer_loop, inner_loop = protocol._loops()
    outer = divide(outer_loop) if outer_loop else []
    if outer_loop and protocol.shares_folds:
        with at("protocol.inner"):
            return Folding(outer, shared_inner_splits(outer, _repeats(outer_loop), divider))
    inner: dict[Fold, list[Split]] = {fold: divide(inner_loop, split) for fold, split in enumerate(outer)}
    if len(outer) != 1:
        inner[FINAL] = divide(inner_loop)
    return Folding(outer, inner, _repeats(inner_loop))


def _repeats(loop: Loop) -> int:
    return loop.repeats * int(getattr(loop.scheme, "n_repeats", 1))


def _divider(protocol: Protocol, data: Dataset, seed: int) -> Divider:
    for name in ("gap", "window", "horizon"):
        if getattr(protocol, name) and data.time is None:
            raise MlselError(
                f"protocol.{name}: a {name} is counted in times. Declare time, or remove the {name}."
            )
    if protocol.horizon and any(loop and isinstance(loop.scheme, float) for loop in protocol._loops()):
        raise MlselError(
            "protocol.horizon: A fraction already says how many rows are held out. Use nested CV, or remove "
            "the horizon."
        )
    return Divider(data, seed, protocol.gap, protocol.horizon)


def _has_fixed_count(scheme: Scheme) -> bool:
    """Return whether the number of splits is the same for any rows."""
    return (
        isinstance(scheme, int | float | list) or hasattr(scheme, "n_splits") or hasattr(scheme, "n_repeats")
    )


def _is_shared(inner: object) -> bool:
    return isinstance(inner, str) and inner == SHARED


def _or_usual(folds: Folds | None) -> Folds:
    return USUAL_FOLDS if folds is None else folds


def _folds(value: object) -> object:
    return None if value is None else schemes.folds(value)


def _inner(value: object) -> object:
    return value if _is_shared(value) else _folds(value)


def _times(value: object) -> int | None:
    return None if value is None else schemes.whole_number(value, least=1)


def _select(value: object) -> object:
    if value not in ("inner", "outer"):
        raise MlselError(f'{value!r} is not a loop. Give "inner" or "outer".')
    return value


_CHECKS: dict[str, Callable[[object], object]] = {
    "outer": _folds,
    "inner": _inner,
    "folds": _folds,
    "validation": schemes.fraction,
    "test": schemes.fraction,
    "repeats": partial(schemes.whole_number, least=1),
    "gap": partial(schemes.whole_number, least=0),
    "window": _times,
    "horizon": _times,
    "select": _select,
}
