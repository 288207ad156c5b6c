"""Make every search try the θ that RandomizedSearchCV would draw."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial
from sklearn.model_selection import ParameterSampler

from mlsel_plugin.config.candidates import Branch
from mlsel_plugin.data.fingerprints import label
from mlsel_plugin.errors import MlselError, at
from mlsel_plugin.search.plan.distributions import Quantiles
from mlsel_plugin.search.plan.spaces import BRANCH, Choices, Space
from mlsel_plugin.search.samplers import GridWalk


class RandomizedSearch(GridWalk):
    """Proposes the given points in order. A point has Optuna's names and labels."""

    def __init__(self, points: list[dict[str, Any]], seed: int) -> None:
        self.points = points

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        return self.points[trial.number][param_name]


def draw_points(
    given: Any, n_iter: int, seed: int | np.random.RandomState | None
) -> tuple[Sequence[Branch], list[dict[str, Any]]]:
    """Return the space to search, and the points in it that RandomizedSearchCV draws with this seed."""
    with at("space"):
        space = Space.of(given)
    branches = [
        dict(each) for each in ([given] if isinstance(given, Mapping) else given if space.branches else [])
    ]
    values = [each for branch in branches for each in branch.values()]
    if not branches or not all(hasattr(each, "rvs") or hasattr(each, "__len__") for each in values):
        raise MlselError("n_iter: It draws from lists and SciPy distributions only. Use n_trials.")
    # Choices are drawn by their positions. The branch's one number takes nothing from the random stream.
    by_position = [
        {name: range(d.size) if isinstance(d, Choices) else branches[k][name] for name, d in branch.items()}
        | {BRANCH: [k]}
        for k, branch in enumerate(space.branches)
    ]
    with warnings.catch_warnings(action="ignore"):  # that the grid has fewer points than n_iter
        drawn = list(ParameterSampler(by_position, n_iter, random_state=seed))
    points = []
    for each in drawn:
        points.append(point := {BRANCH: (k := each[BRANCH])})
        for name, dimension in space.branches[k].items():
            value = dimension.point(each[name]) if isinstance(dimension, Choices) else each[name]
            point[space.optuna_name(k, name)] = label(value)
            if isinstance(dimension, Quantiles):  # Optuna would be asked for a quantile, not for the value
                branches[k][name] = sorted({other[name] for other in drawn if other[BRANCH] == k})
    return branches, points
