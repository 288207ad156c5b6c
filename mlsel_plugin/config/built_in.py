"""Give the built-in model families their default spaces, and make the default candidates."""

from dataclasses import dataclass, field
from math import comb
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution
from sklearn import ensemble, linear_model

from mlsel_plugin.config.candidates import Candidate
from mlsel_plugin.data.dataset import Dataset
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


def default_candidates(data: Dataset, trials: int | None) -> dict[str, Candidate]:
    """Return a regularised linear model, a forest and, for a table with one target, gradient boosting."""
    strengths = [float(f"{value:.1g}") for value in np.logspace(-3, 3, 13)]
    if data.task == "regression":
        linear, space, order = linear_model.Ridge(), {"alpha": strengths}, "-alpha"
        forest, booster = ensemble.RandomForestRegressor, ensemble.HistGradientBoostingRegressor
    else:
        linear, space, order = linear_model.LogisticRegression(max_iter=1000), {"C": strengths}, "C"
        forest, booster = ensemble.RandomForestClassifier, ensemble.HistGradientBoostingClassifier
    candidates = {
        "linear": Candidate(linear, space, complexity=[order], preprocess="auto"),
        "forest": Candidate(
            forest(),
            {"min_samples_leaf": [1, 5, 20], "max_features": [0.3, 0.6]},
            complexity=["-min_samples_leaf", "max_features"],
            preprocess="auto",
        ),
    }
    if data.frame is not None and data.y.ndim == 1:
        candidates["boosting"] = Candidate(
            booster(early_stopping=False),  # its own stopping rows would ignore groups and time
            {
                "learning_rate": FloatDistribution(0.02, 0.3, log=True),
                "max_leaf_nodes": IntDistribution(2, 48, log=True),
                "min_samples_leaf": IntDistribution(2, 50, log=True),
            },
            complexity=["max_leaf_nodes", "learning_rate"],
            trials=trials or 12,
            preprocess="auto",
        )
    return candidates
