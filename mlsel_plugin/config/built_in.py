"""Give the built-in model families their default spaces."""

from dataclasses import dataclass, field
from math import comb
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution

from mlsel_plugin.models.families import (
    BasisRegressor,
    PolynomialRegressor,
    RBFRegressor,
    RidgePolynomialRegressor,
)

FAMILIES: dict[str, type[BasisRegressor]] = {
    "polynomial": PolynomialRegressor,
    "ridge_polynomial": RidgePolynomialRegressor,
    "rbf": RBFRegressor,
    "rbf_free": RBFRegressor,
}
COMPLEXITY = {
    PolynomialRegressor: ("degree",),
    RidgePolynomialRegressor: ("degree", "-alpha"),
    RBFRegressor: ("n_centers", "-width", "-alpha"),
}
MOST_DEFAULT_TERMS = 500


@dataclass(frozen=True)
class Family:
    """The name of a built-in family, with the parameters that the user fixed."""

    name: str
    params: dict[str, Any] = field(default_factory=dict)

    def model(self) -> BasisRegressor:
        """Return the family's estimator, with the fixed parameters set."""
        return FAMILIES[self.name](**self.params)

    def space(self, rows: int, features: int) -> "dict[str, BaseDistribution] | FreeCenters":
        """Return the default space for a table of this size, without the fixed parameters."""
        if self.name == "rbf_free":
            return FreeCenters(features, self.params.get("n_centers", 8))
        degrees = [d for d in range(2, 11) if comb(features + d, d) <= min(MOST_DEFAULT_TERMS, rows / 2)]
        ranges: dict[str, BaseDistribution] = {
            "degree": IntDistribution(1, max(degrees, default=1)),
            "n_centers": IntDistribution(1, min(50, max(2, rows // 4))),
            "width": FloatDistribution(0.05 * features, 50 * features, log=True),
            "alpha": FloatDistribution(1e-6, 1e3, log=True),
        }
        searched = set(self.model().get_params()) - set(self.params)
        return {name: values for name, values in ranges.items() if name in searched}


@dataclass(frozen=True)
class FreeCenters:
    """The space of "rbf_free": the number of centres, their places and widths, in standard deviations."""

    features: int
    most_centers: int

    def __call__(self, trial: optuna.Trial) -> dict[str, Any]:
        centers = range(trial.suggest_int("n_centers", 1, self.most_centers))
        axes, widest = range(self.features), 20 * self.features
        return {
            "n_centers": len(centers),
            "centers": [[trial.suggest_float(f"center_{j}_{i}", -2.5, 2.5) for i in axes] for j in centers],
            "widths": [trial.suggest_float(f"width_{j}", widest / 1000, widest, log=True) for j in centers],
        }
