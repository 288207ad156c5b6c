"""Hold a checked study: all that the search and its workers need, and nothing about tracking."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler
from sklearn.base import BaseEstimator

from mlsel_plugin.data.dataset import Dataset, Rows
from mlsel_plugin.data.libraries import without_deprecated_parameters
from mlsel_plugin.data.splitting.protocols import Protocol
from mlsel_plugin.data.splitting.sharing import SharedFits
from mlsel_plugin.data.splitting.splits import FINAL, Fold, Folding
from mlsel_plugin.search.plan.estimators import EarlyStopping, configured
from mlsel_plugin.search.plan.jobs import Job
from mlsel_plugin.search.plan.spaces import Space
from mlsel_plugin.stats.metrics.built_in import Metric
from mlsel_plugin.stats.metrics.costs import Costs

MOST_FOLDS, MOST_INNER_SPLITS = 5, 30
MOST_VALUES, FEWEST_ROWS = 20_000, 2000


class PredictionSample:
    """A few outer folds, and a sample of the rows in whole groups."""

    def __init__(self, data: Dataset, folding: Folding) -> None:
        self.data, self.folding = data, folding

    @cached_property
    def folds(self) -> set[Fold]:
        """Evenly spread outer folds. Not those with very many inner splits, whose models hardly differ."""
        outer, inner = self.folding.outer, self.folding.inner
        if len(outer) < 2 or self.data.time is not None or self.data.y.ndim > 1:
            return set()
        spread = np.linspace(0, len(outer) - 1, MOST_FOLDS).round().astype(int).tolist()
        return {fold for fold in spread if len(inner[fold]) <= MOST_INNER_SPLITS}

    @cached_property
    def step(self) -> int:
        """One of so many rows or groups is in the sample."""
        columns = 1 if self.data.classes is None else len(self.data.classes)
        return math.ceil(len(self.data) / max(FEWEST_ROWS, MOST_VALUES // columns))

    def among(self, rows: Rows) -> Rows | slice:
        """Return the positions in `rows` of those that are in the sample."""
        if self.step == 1:
            return slice(None)
        return np.flatnonzero((rows if self.data.groups is None else self.data.groups[rows]) % self.step == 0)


TPE_START_UP = 10  # until so many trials have ended, TPE proposes at random


@dataclass(frozen=True, eq=False)
class Recipe:
    """A candidate with every default filled in."""

    model: BaseEstimator
    space: Space
    sampler: str | Callable[[int], BaseSampler] = "grid"  # "grid", "tpe", "random", or a function of a seed
    trials: int = 1
    complexity: tuple[str, ...] = ()
    preprocess: str | None = None  # the Preprocessor's style
    fit_params: dict[str, Any] = field(default_factory=dict)
    early_stopping: EarlyStopping | None = None
    is_default: bool = False  # mlsel chose it, as the user named no candidates
    first: tuple[dict[str, Any], ...] = ()  # θ to try, in this order, before the sampler proposes any
    most_trials: int | None = None  # under a time budget, which raises `trials` up to this
    features: tuple[int, ...] | None = None  # the positions of its own columns, if it does not use them all
    column: pd.Series | None = None  # a baseline's predictions, which it gets in place of the features

    def common_trials(self, batch: int) -> float:
        """Return up to which trial θ depends on no data."""
        if self.sampler in ("grid", "random"):
            return math.inf
        return max(len(self.first), math.ceil(TPE_START_UP / batch) * batch if self.sampler == "tpe" else 0)

    def estimator(self, values: dict[str, Any], seed: int, threads: int) -> BaseEstimator:
        """Return the unfitted estimator for a θ. A user's own candidate keeps its parameters' names."""
        if self.is_default:
            values = without_deprecated_parameters(self.model, values)
        return configured(self.model, values, seed, threads)


@dataclass(frozen=True, eq=False)
class Plan:
    """A study that is ready to run: its data, candidates, splits and the settings that decide results."""

    data: Dataset
    recipes: dict[str, Recipe]
    protocol: Protocol
    folding: Folding
    metrics: list[Metric]  # the first one selects the model
    rule: str
    final: str
    seed: int
    batch: int
    pruner: BasePruner | None
    oracle: bool
    permutations: int
    threads: int
    shortcuts: bool
    sklearn_config: dict[str, Any]
    threshold: float | str | None = None
    calibrate: str | None = None
    costs: Costs | None = None
    importance: bool = False
    baseline: Recipe | None = None  # the user's own

    @property
    def metric(self) -> Metric:
        """The metric that selects the model."""
        return self.metrics[0]

    @property
    def decides(self) -> bool:
        """Whether a calibration or a threshold follows each model."""
        return self.threshold is not None or self.calibrate is not None

    @property
    def selects_by_test(self) -> bool:
        """Whether the candidate with the best test score is delivered."""
        return getattr(self.protocol, "select", None) == "outer"

    @cached_property
    def prediction_sample(self) -> PredictionSample:
        """The inner predictions that are kept."""
        return PredictionSample(self.data, self.folding)

    @cached_property
    def shared_fits(self) -> SharedFits | None:
        """Under shared folds, the splits that train on the same rows."""
        return SharedFits(self.folding) if self.protocol.shares_folds else None

    @property
    def refits_are_final_fits(self) -> bool:
        """Whether a fit of the final search can stand for an outer refit with the same θ."""
        return self.protocol.shares_folds and self.final == "refit" and not self.importance

    @property
    def n_tasks(self) -> int:
        """The number of inner scores and refits, if no θ is proposed twice or pruned."""
        inner = sum(map(len, self.folding.inner.values()))
        return sum(recipe.trials * inner + len(self.folding.inner) for recipe in self.recipes.values())

    @property
    def n_fits(self) -> int:
        """The number of fits that those need."""
        return sum(self.fits_of(recipe) for recipe in self.recipes.values())

    def with_trials(self, trials: Mapping[str, int]) -> "Plan":
        """Return the plan in which each candidate has this number of trials."""
        recipes = {name: replace(recipe, trials=trials[name]) for name, recipe in self.recipes.items()}
        return replace(self, recipes=recipes)

    def fits_of(self, recipe: Recipe) -> int:
        """Return the number of fits that one candidate needs, at most."""
        inner, refits = sum(map(len, self.folding.inner.values())), len(self.folding.inner)
        if not self.shared_fits:
            return recipe.trials * inner + refits
        common = int(min(recipe.trials, recipe.common_trials(self.batch)))
        if common == recipe.trials and self.refits_are_final_fits:
            refits -= len(self.folding.inner[FINAL])
        return common * self.shared_fits.n_fits + (recipe.trials - common) * inner + refits

    def fits_in(self, job: Job) -> int:
        """Return how many fits a job makes."""
        if job.kind == "permutation":
            return self.n_fits
        averaged = job.kind in ("refit", "oracle") and self.final == "average"
        return len(self.folding.inner[job.fold]) if averaged else 1
