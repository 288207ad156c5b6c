"""Hold a checked study: all that the search and its workers need, and nothing about tracking."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import pandas as pd
from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline

from mlsel_plugin.compat import without_deprecated_parameters
from mlsel_plugin.data.dataset import Dataset
from mlsel_plugin.metrics.built_in import Metric
from mlsel_plugin.metrics.costs import Costs
from mlsel_plugin.plan.boosters import EarlyStopping, library
from mlsel_plugin.plan.jobs import Job
from mlsel_plugin.plan.probe import Probe
from mlsel_plugin.plan.spaces import Space
from mlsel_plugin.splitting.protocols import Protocol
from mlsel_plugin.splitting.sharing import Coincidences
from mlsel_plugin.splitting.splits import FINAL, Folding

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
    def probe(self) -> Probe:
        """The inner predictions that are kept."""
        return Probe(self.data, self.folding)

    @cached_property
    def coincidences(self) -> Coincidences | None:
        """Under shared folds, the splits that train on the same rows."""
        return Coincidences(self.folding) if self.protocol.shares_folds else None

    @property
    def refits_are_final_fits(self) -> bool:
        """Whether a fit of the final search can stand for an outer refit with the same θ."""
        return self.protocol.shares_folds and self.final == "refit" and not self.importance

    @property
    def n_jobs(self) -> int:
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
        if not self.coincidences:
            return recipe.trials * inner + refits
        common = int(min(recipe.trials, recipe.common_trials(self.batch)))
        if common == recipe.trials and self.refits_are_final_fits:
            refits -= len(self.folding.inner[FINAL])
        return common * self.coincidences.n_fits + (recipe.trials - common) * inner + refits

    def fits_in(self, job: Job) -> int:
        """Return how many fits a job makes."""
        if job.kind == "permutation":
            return self.n_fits
        averaged = job.kind in ("refit", "oracle") and self.final == "average"
        return len(self.folding.inner[job.fold]) if averaged else 1


def configured(model: BaseEstimator, values: dict[str, Any], seed: int, threads: int) -> BaseEstimator:
    """Return an unfitted copy of the model with θ, any missing seeds and a booster's threads set."""
    model = clone(model)
    if values:
        model.set_params(**clone(values, safe=False))
    params = model.get_params()
    unseeded = [name for name, value in params.items() if value is None and _own_name(name) == "random_state"]
    for name in unseeded:
        params.get(name.rpartition("__")[0], model).set_params(random_state=seed)
    for part in (model, *params.values()):
        if library(part) in ("xgboost", "lightgbm"):
            part.set_params(n_jobs=threads)
            if library(part) == "lightgbm" and not {"verbose", "verbosity"} & set(part.get_params()):
                part.set_params(verbose=-1)
        elif hasattr(part, "get_n_splits") and getattr(part, "random_state", 0) is None:
            part.random_state = seed if getattr(part, "shuffle", True) else None
    return model


def last_step(model: BaseEstimator) -> tuple[str, BaseEstimator]:
    """Return the prefix of the last step's parameters, and that step. Nested pipelines are followed."""
    prefix = ""
    while isinstance(model, Pipeline):
        name, model = model.steps[-1]
        prefix += f"{name}__"
    return prefix, model


def _own_name(parameter: str) -> str:
    return parameter.rpartition("__")[2]
