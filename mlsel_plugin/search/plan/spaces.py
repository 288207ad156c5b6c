"""Describe a candidate's space of hyperparameters, and ask Optuna for points in it."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Self

import numpy as np
import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from mlsel_plugin.data.fingerprints import label
from mlsel_plugin.errors import MlselError, at
from mlsel_plugin.search.plan.distributions import Quantiles, is_distribution, read_distribution

BRANCH = "mlsel_branch"  # the name of the Optuna parameter that picks a branch


@dataclass(frozen=True)
class Choices:
    """A parameter that takes one of a list of values, which may be any objects."""

    values: list[Any]
    labels: list[Any]  # what Optuna sees: it can hold only distinct plain values

    @classmethod
    def of(cls, values: Sequence[Any]) -> Self:
        """Return the choices, with a distinct label for each value."""
        labels = [str(text) if isinstance(text, list) else text for text in map(label, values)]
        if len(set(labels)) < len(labels):
            labels = [f"{position}: {text}" for position, text in enumerate(labels)]
        return cls(list(values), labels)

    @property
    def size(self) -> int:
        """The number of values."""
        return len(self.values)

    def point(self, index: int) -> Any:
        """Return the label of the value at this index."""
        return self.labels[index]

    def ask(self, trial: optuna.Trial, name: str) -> Any:
        """Return the value that Optuna proposes."""
        return self.values[self.labels.index(trial.suggest_categorical(name, self.labels))]

    def describe(self) -> list[Any]:
        """Return the choices as values that JSON can hold."""
        return self.labels


@dataclass(frozen=True)
class Range:
    """A parameter that takes a number from `low` to `high`, both included."""

    low: float
    high: float
    log: bool
    step: float | None
    whole: bool  # if so, `low`, `high` and `step` are ints

    @property
    def values(self) -> list[float]:
        """The two ends, which stand for the range in checks."""
        return [self.low, self.high]

    @property
    def size(self) -> int | None:
        """The number of values, or None if the range has no step."""
        if self.low == self.high:
            return 1
        return None if self.step is None else round((self.high - self.low) / self.step) + 1

    def point(self, index: int) -> float:
        """Return the value that is `index` steps above `low`."""
        exact = Decimal(str(self.low)) + index * Decimal(str(self.step or 0))
        return int(exact) if self.whole else float(exact)

    def ask(self, trial: optuna.Trial, name: str) -> float:
        """Return the value that Optuna proposes."""
        if self.whole:
            return trial.suggest_int(
                name, int(self.low), int(self.high), step=int(self.step or 1), log=self.log
            )
        return trial.suggest_float(name, self.low, self.high, step=self.step, log=self.log)

    def describe(self) -> dict[str, Any]:
        """Return the range as values that JSON can hold."""
        return {"low": self.low, "high": self.high, "log": self.log, "step": self.step}


Dimension = Choices | Range | Quantiles


@dataclass(frozen=True)
class Space:
    """The hyperparameters to search: one or more branches, or a function of an Optuna trial.

    A branch is a dict from parameter names to dimensions. Each trial uses one branch.
    """

    branches: list[dict[str, Dimension]]
    function: Callable[[optuna.Trial], Mapping[str, Any]] | None = None

    @classmethod
    def of(cls, given: object) -> Self:
        """Return the space for what a user gave: None, a dict, a list of dicts or a function."""
        if callable(given):
            return cls([], given)
        branches = [given or {}] if given is None or isinstance(given, Mapping) else given
        if not (
            isinstance(branches, list | tuple) and branches and all(isinstance(b, Mapping) for b in branches)
        ):
            raise MlselError("Give a dict of lists or distributions, a list of such dicts, or a function.")
        return cls([{str(name): _dimension(name, values) for name, values in b.items()} for b in branches])

    @property
    def size(self) -> int | None:
        """The number of points, or None if they cannot be counted."""
        sizes = [_size(branch) for branch in self.branches]
        return None if self.function or None in sizes else sum(size or 0 for size in sizes)

    @property
    def is_listed(self) -> bool:
        """Whether every dimension is a list of choices."""
        return not self.function and all(isinstance(d, Choices) for b in self.branches for d in b.values())

    def dimensions(self, name: str) -> list[Dimension]:
        """Return a parameter's dimension in each branch that has it."""
        return [branch[name] for branch in self.branches if name in branch]

    def propose(self, trial: optuna.Trial) -> dict[str, Any]:
        """Return the θ that Optuna proposes for a trial."""
        if self.function:
            return dict(self.function(trial))
        count = len(self.branches)
        index = trial.suggest_categorical(BRANCH, range(count)) if count > 1 else 0
        return {name: d.ask(trial, self.optuna_name(index, name)) for name, d in self.branches[index].items()}

    def point(self, number: int) -> dict[str, Any]:
        """Return a grid point, by Optuna's names and labels. The order is that of ParameterGrid."""
        for index, branch in enumerate(self.branches):
            if number < (size := _size(branch) or 0):
                point: dict[str, Any] = {BRANCH: index}
                for name in sorted(branch, reverse=True):
                    number, position = divmod(number, branch[name].size or 1)
                    point[self.optuna_name(index, name)] = branch[name].point(position)
                return point
            number -= size
        raise IndexError(number)

    def examples(self) -> Iterator[dict[str, Any]]:
        """Yield a few θ that together have every kind of choice, for checks before any fit."""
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
        """Return the space as values that JSON can hold."""
        if self.function:
            return label(self.function)
        return [{name: d.describe() for name, d in branch.items()} for branch in self.branches]

    def optuna_name(self, branch: int, name: str) -> str:
        """Return a parameter's name in Optuna, which allows only one distribution for each name."""
        own = self.branches[branch][name]
        return name if all(other is own for other in self.dimensions(name)) else f"{name} ({branch})"


def _size(branch: dict[str, Dimension]) -> int | None:
    sizes = [dimension.size for dimension in branch.values()]
    return None if None in sizes else math.prod(size or 0 for size in sizes)


def _dimension(name: object, given: object) -> Dimension:
    with at(str(name)):
        if is_distribution(given):
            given = read_distribution(given)
        if isinstance(given, Quantiles):
            return given
        if isinstance(given, CategoricalDistribution):
            return Choices.of(given.choices)
        if isinstance(given, IntDistribution | FloatDistribution):
            if not math.isfinite(given.high - given.low):
                raise MlselError("Give the range finite ends.")
            return Range(given.low, given.high, given.log, given.step, isinstance(given, IntDistribution))
        if not isinstance(given, list | tuple | range | np.ndarray) or not len(given):
            raise MlselError(
                f"{label(given)!r} is no set of values. Give a list of choices, an Optuna IntDistribution "
                "or FloatDistribution, or a SciPy distribution such as loguniform(0.01, 100)."
            )
        return Choices.of(list(given))
