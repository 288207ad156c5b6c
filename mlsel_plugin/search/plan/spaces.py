"""Describe a candidate's space of hyperparameters, and ask Optuna for points in it."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from mlsel_plugin.data.fingerprints import label
from mlsel_plugin.errors import MlselError, at, one_line

BRANCH = "mlsel_branch"  # the name of the Optuna parameter that picks a branch
FORMS = (
    "A space is a dict of lists or distributions, a list of such dicts, or a function that takes an Optuna "
    'trial and returns the parameters: lambda trial: {"C": trial.suggest_float("C", 0.1, 10)}.'
)
TAIL = 1e-4  # left out at each end, where the value may be infinite
DRAWS = 2000
SHOWN_PERCENTILES = (1, 5, 25, 50, 75, 95, 99)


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


@dataclass(frozen=True, slots=True)
class Quantiles:
    """A parameter that follows a distribution. Optuna proposes a quantile, so the shape is kept.

    With slots, its fingerprint is its repr. That leaves out SciPy's object, which holds a random state.
    """

    name: str
    percentiles: list[float]  # from 1 to 99
    whole: bool
    ppf: Callable[[float], float] = field(repr=False)

    @classmethod
    def of(cls, given: Any) -> Self:
        """Return the dimension for an object with `ppf`, or else with `rvs`."""
        ppf = given.ppf if hasattr(given, "ppf") else partial(_of_sorted, _sorted_draws(given))
        values = [ppf(k / 100) for k in range(1, 100)]
        if np.ndim(values) != 1 or not np.isfinite([*values, ppf(TAIL), ppf(1 - TAIL)]).all():
            raise MlselError(f"{name_of(given)} does not give one finite number. Check its arguments.")
        # SciPy's ppf gives floats even for counts.
        example = given.rvs(random_state=np.random.RandomState(0)) if hasattr(given, "rvs") else values[0]
        percentiles = [float(f"{value:.6g}") for value in values]
        return cls(name_of(given), percentiles, isinstance(example, Integral), ppf)

    @property
    def values(self) -> list[float]:
        """The least and the greatest value, which stand for the distribution in checks."""
        return [self._at(TAIL), self._at(1 - TAIL)]

    @property
    def size(self) -> None:
        """A distribution is never walked as a grid."""

    def point(self, index: int) -> float:
        """Raise, since a distribution has no grid points."""
        raise IndexError(index)

    def ask(self, trial: optuna.Trial, name: str) -> float:
        """Return the value at the quantile that Optuna proposes."""
        return self._at(trial.suggest_float(f"{name} (quantile)", TAIL, 1 - TAIL))

    def describe(self) -> dict[str, Any]:
        """Return the distribution as values that JSON can hold. Its ends are its outermost percentiles."""
        shown = {str(k): self.percentiles[k - 1] for k in SHOWN_PERCENTILES}
        ends = {"low": self.percentiles[0], "high": self.percentiles[-1], "log": False, "step": None}
        return {"distribution": self.name, **ends, "percentiles": shown}

    def _at(self, quantile: float) -> float:
        value = float(self.ppf(quantile))
        return round(value) if self.whole else value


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
        if given is None:
            return cls([{}])
        if callable(given):
            return cls([], given)
        branches: Sequence[Any] = given if isinstance(given, list | tuple) else [given]
        if not branches or not all(isinstance(branch, Mapping) for branch in branches):
            raise MlselError(f"A {type(given).__name__} like this is no space. {FORMS}")
        return cls([_branch(branch) for branch in branches])

    @property
    def size(self) -> int | None:
        """The number of points, or None if they cannot be counted."""
        sizes = [_size(branch) for branch in self.branches]
        return None if self.function or None in sizes else sum(size or 0 for size in sizes)

    @property
    def is_listed(self) -> bool:
        """Whether every dimension is a list of choices."""
        if self.function:
            return False
        return all(isinstance(each, Choices) for branch in self.branches for each in branch.values())

    def dimensions(self, name: str) -> list[Dimension]:
        """Return a parameter's dimension in each branch that has it."""
        return [branch[name] for branch in self.branches if name in branch]

    def values_of(self, name: str) -> list[Any]:
        """Return the values that are listed for a parameter, and the ends of its ranges."""
        return [value for dimension in self.dimensions(name) for value in dimension.values]

    def propose(self, trial: optuna.Trial) -> dict[str, Any]:
        """Return the θ that Optuna proposes for a trial."""
        if self.function:
            values = self.function(trial)
            if not isinstance(values, Mapping):
                raise MlselError(
                    f"It returns a {type(values).__name__}, not parameters. mlsel fits and scores the model "
                    f"itself, so it needs no Optuna objective. {FORMS}"
                )
            return dict(values)
        count = len(self.branches)
        index = trial.suggest_categorical(BRANCH, range(count)) if count > 1 else 0
        branch = self.branches[index]
        return {
            name: dimension.ask(trial, self.optuna_name(index, name)) for name, dimension in branch.items()
        }

    def point(self, number: int) -> dict[str, Any]:
        """Return a grid point, by Optuna's names and labels. The order is that of ParameterGrid."""
        for index, branch in enumerate(self.branches):
            size = _size(branch) or 0
            if number < size:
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
        return [{name: each.describe() for name, each in branch.items()} for branch in self.branches]

    def optuna_name(self, branch: int, name: str) -> str:
        """Return a parameter's name in Optuna, which allows only one distribution for each name."""
        own = self.branches[branch][name]
        return name if all(other is own for other in self.dimensions(name)) else f"{name} ({branch})"


def _size(branch: dict[str, Dimension]) -> int | None:
    sizes = [dimension.size for dimension in branch.values()]
    return None if None in sizes else math.prod(size or 0 for size in sizes)


def _branch(given: Mapping[Any, Any]) -> dict[str, Dimension]:
    return {str(name): _dimension(name, values) for name, values in given.items()}


def _dimension(name: object, given: object) -> Dimension:
    with at(str(name)):
        if is_distribution(given):
            given = _read_distribution(given)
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


def is_distribution(given: object) -> bool:
    """Return whether this is a distribution in SciPy's manner."""
    return hasattr(given, "ppf") or hasattr(given, "rvs")


def _read_distribution(given: Any) -> FloatDistribution | IntDistribution | Quantiles:
    """Return Optuna's own distribution where one has the same shape, and else the quantiles."""
    try:
        quantiles = Quantiles.of(given)
    except MlselError:
        raise
    except Exception as error:
        raise MlselError(
            f"{name_of(given)} gives no values ({one_line(error)}). Give a SciPy distribution with its "
            "arguments, such as loguniform(0.01, 100)."
        ) from None
    family = _family(given)
    if family not in ("uniform", "randint", "loguniform", "reciprocal"):
        return quantiles
    low, high = map(float, given.support())  # which leaves out the open upper end of randint
    if family == "randint":
        return IntDistribution(int(low), int(high))
    if family == "uniform":
        return FloatDistribution(low, high)
    is_shifted = low <= 0 or not np.isclose(given.median(), np.sqrt(low) * np.sqrt(high), rtol=1e-9, atol=0)
    return quantiles if is_shifted else FloatDistribution(low, high, log=True)


def name_of(given: Any) -> str:
    """Return a distribution as it is written, such as "expon(scale=100)"."""
    family = _family(given)
    if family is None:
        return type(getattr(given, "dist", given)).__name__
    arguments = [str(label(value)) for value in getattr(given, "args", ())]
    arguments += [f"{name}={label(value)}" for name, value in sorted(getattr(given, "kwds", {}).items())]
    return f"{family}({', '.join(arguments)})"


def _family(given: Any) -> str | None:
    """Return the name of one of SciPy's own families."""
    family = getattr(given, "dist", given)
    is_scipy = type(family).__module__.startswith("scipy.") and type(family).__name__.endswith("_gen")
    return getattr(family, "name", None) if is_scipy else None


def _sorted_draws(given: Any) -> list[float]:
    random = np.random.RandomState(0)
    draws = [given.rvs(random_state=random) for _ in range(DRAWS)]
    if not all(isinstance(draw, Real) for draw in draws):
        raise MlselError(f"{name_of(given)} draws values that are not numbers. Give a list of choices.")
    return sorted(draws)


def _of_sorted(draws: list[float], quantile: float) -> float:
    return draws[int(quantile * len(draws))]
