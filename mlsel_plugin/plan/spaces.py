"""A candidate's space of hyperparameters, as Optuna is asked about it."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Self

import numpy as np
import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from mlsel_plugin.errors import MlselError, at
from mlsel_plugin.fingerprints import label

BRANCH = "mlsel_branch"


@dataclass(frozen=True)
class Choices:
    values: list[Any]
    labels: list[Any]  # what Optuna sees: it can hold only distinct plain values

    @classmethod
    def of(cls, values: Sequence[Any]) -> Self:
        labels = [str(text) if isinstance(text, list) else text for text in map(label, values)]
        if len(set(labels)) < len(labels):
            labels = [f"{position}: {text}" for position, text in enumerate(labels)]
        return cls(list(values), labels)

    @property
    def size(self) -> int:
        return len(self.values)

    def point(self, index: int) -> Any:
        return self.labels[index]

    def ask(self, trial: optuna.Trial, name: str) -> Any:
        return self.values[self.labels.index(trial.suggest_categorical(name, self.labels))]


@dataclass(frozen=True)
class Range:
    low: Any
    high: Any
    log: bool
    step: Any
    whole: bool

    @property
    def values(self) -> list[Any]:
        return [self.low, self.high]

    @property
    def size(self) -> int | None:
        if self.low == self.high:
            return 1
        return None if self.step is None else round((self.high - self.low) / self.step) + 1

    def point(self, index: int) -> Any:
        exact = Decimal(str(self.low)) + index * Decimal(str(self.step or 0))
        return int(exact) if self.whole else float(exact)

    def ask(self, trial: optuna.Trial, name: str) -> Any:
        suggest = trial.suggest_int if self.whole else trial.suggest_float
        return suggest(name, self.low, self.high, step=self.step, log=self.log)


Dimension = Choices | Range


@dataclass(frozen=True)
class Space:
    """Alternative branches of named dimensions, or a function of an Optuna trial."""

    branches: list[dict[str, Dimension]]
    function: Callable[[optuna.Trial], Mapping[str, Any]] | None = None

    @classmethod
    def of(cls, given: Any) -> Self:
        if callable(given):
            return cls([], given)
        branches = [given or {}] if given is None or isinstance(given, Mapping) else given
        if not (
            isinstance(branches, list | tuple) and branches and all(isinstance(b, Mapping) for b in branches)
        ):
            raise MlselError(
                "Give a dict of lists or Optuna distributions, a list of such dicts, or a function."
            )
        return cls([{str(name): _dimension(name, values) for name, values in b.items()} for b in branches])

    @property
    def size(self) -> int | None:
        """The number of points, or None if they cannot be counted."""
        sizes = [_size(branch) for branch in self.branches]
        return None if self.function or None in sizes else sum(size or 0 for size in sizes)

    @property
    def is_listed(self) -> bool:
        return not self.function and all(isinstance(d, Choices) for b in self.branches for d in b.values())

    def dimensions(self, name: str) -> list[Dimension]:
        return [branch[name] for branch in self.branches if name in branch]

    def propose(self, trial: optuna.Trial) -> dict[str, Any]:
        if self.function:
            return dict(self.function(trial))
        count = len(self.branches)
        index = trial.suggest_categorical(BRANCH, range(count)) if count > 1 else 0
        return {name: d.ask(trial, self._asked(index, name)) for name, d in self.branches[index].items()}

    def point(self, number: int) -> dict[str, Any]:
        """Optuna's view of a grid point, in the order of scikit-learn's ParameterGrid."""
        for index, branch in enumerate(self.branches):
            if number < (size := _size(branch) or 0):
                point: dict[str, Any] = {BRANCH: index}
                for name in sorted(branch, reverse=True):
                    number, position = divmod(number, branch[name].size or 1)
                    point[self._asked(index, name)] = branch[name].point(position)
                return point
            number -= size
        raise IndexError(number)

    def examples(self) -> Iterator[dict[str, Any]]:
        """A few points that between them hold every kind of choice, for checks before any fit."""
        if self.function:
            study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
            for _ in range(8):
                try:
                    yield self.propose(study.ask())
                except optuna.TrialPruned:
                    continue
        for branch in self.branches:
            first = {name: dimension.values[0] for name, dimension in branch.items()}
            yield first
            for name, dimension in branch.items():
                others = [value for value in dimension.values[1:50] if type(value) not in (int, float)]
                yield from (first | {name: value} for value in others)

    def describe(self) -> Any:
        if self.function:
            return label(self.function)
        return [
            {
                name: d.labels
                if isinstance(d, Choices)
                else {"low": d.low, "high": d.high, "log": d.log, "step": d.step}
                for name, d in branch.items()
            }
            for branch in self.branches
        ]

    def _asked(self, branch: int, name: str) -> str:
        # Optuna allows one name only one distribution.
        own = self.branches[branch][name]
        return name if all(other is own for other in self.dimensions(name)) else f"{name} ({branch})"


def _size(branch: dict[str, Dimension]) -> int | None:
    sizes = [dimension.size for dimension in branch.values()]
    return None if None in sizes else math.prod(size or 0 for size in sizes)


def _dimension(name: object, given: Any) -> Dimension:
    with at(str(name)):
        if isinstance(given, CategoricalDistribution):
            return Choices.of(given.choices)
        if isinstance(given, IntDistribution | FloatDistribution):
            if not math.isfinite(given.high - given.low):
                raise MlselError("Give the range finite ends.")
            return Range(given.low, given.high, given.log, given.step, isinstance(given, IntDistribution))
        if not isinstance(given, list | tuple | range | np.ndarray) or not len(given):
            raise MlselError(
                f"{label(given)!r} is no set of values. Give a list of choices, or an Optuna IntDistribution "
                "or FloatDistribution."
            )
        return Choices.of(list(given))
