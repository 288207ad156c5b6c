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
from mlsel_plugin.search.plan.spaces import BRANCH, Choices, Quantiles, Space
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
    branches = _drawable_branches(given)
    # Choices are drawn by their positions. The branch's one number takes nothing from the random stream.
    by_position = [branch | {BRANCH: [index]} for index, branch in enumerate(branches)]
    for branch, dimensions in zip(by_position, space.branches, strict=True):
        branch |= {name: range(each.size) for name, each in dimensions.items() if isinstance(each, Choices)}
    with warnings.catch_warnings(action="ignore"):  # that the grid has fewer points than n_iter
        draws = list(ParameterSampler(by_position, n_iter, random_state=seed))
    points = []
    for draw in draws:
        index = draw[BRANCH]
        point = {BRANCH: index}
        for name, dimension in space.branches[index].items():
            value = dimension.point(draw[name]) if isinstance(dimension, Choices) else draw[name]
            point[space.optuna_name(index, name)] = label(value)
            if isinstance(dimension, Quantiles):  # Optuna would be asked for a quantile, not for the value
                branches[index][name] = sorted({other[name] for other in draws if other[BRANCH] == index})
        points.append(point)
    return branches, points


def _drawable_branches(given: Any) -> list[dict[str, Any]]:
    """Return a copy of each branch. Refuse a function, and Optuna's distributions."""
    if not callable(given):
        branches = [given] if isinstance(given, Mapping) else given
        dimensions = [each for branch in branches for each in branch.values()]
        if all(hasattr(each, "rvs") or hasattr(each, "__len__") for each in dimensions):
            return [dict(branch) for branch in branches]
    raise MlselError("n_iter: It draws from lists and SciPy distributions only. Use n_trials.")
