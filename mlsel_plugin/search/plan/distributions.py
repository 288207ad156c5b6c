"""Read SciPy's distributions, and other objects that RandomizedSearchCV can draw from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import optuna
from optuna.distributions import FloatDistribution, IntDistribution

from mlsel_plugin.data.fingerprints import label
from mlsel_plugin.errors import MlselError, one_line

TAIL = 1e-4  # left out at each end, where the value may be infinite
DRAWS = 2000
SHOWN_PERCENTILES = (1, 5, 25, 50, 75, 95, 99)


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
        return cls(name_of(given), [float(f"{v:.6g}") for v in values], isinstance(example, Integral), ppf)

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


def is_distribution(given: object) -> bool:
    """Return whether this is a distribution in SciPy's manner."""
    return hasattr(given, "ppf") or hasattr(given, "rvs")


def read_distribution(given: Any) -> FloatDistribution | IntDistribution | Quantiles:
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
    if (family := _family(given)) is None:
        return type(getattr(given, "dist", given)).__name__
    named = sorted(getattr(given, "kwds", {}).items())
    arguments = [*(f"{label(v)}" for v in getattr(given, "args", ())), *(f"{k}={label(v)}" for k, v in named)]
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
