"""Hold a checked study: all that the search and its workers need, and nothing about tracking."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import pandas as pd
from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler
from sklearn.base import BaseEstimator

from mlsel_plugin.data.dataset import Dataset, Rows
from mlsel_plugin.data.libraries import without_deprecated_parameters
from mlsel_plugin.data.splitting.protocols import Protocol
from mlsel_plugin.data.splitting.sharing import SharedFits
from mlsel_plugin.data.splitting.splits import FINAL, Fold, Folding
from mlsel_plugin.models.decisions import Decision
from mlsel_plugin.search.plan.estimators import EarlyStopping, configured
from mlsel_plugin.search.plan.jobs import DRAWS, MODEL, PREDICTIONS, SAMPLE, Arrays, Job, JobKind
from mlsel_plugin.search.plan.sample import PredictionSample
from mlsel_plugin.search.plan.spaces import Space
from mlsel_plugin.stats.metrics.built_in import Metric
from mlsel_plugin.stats.metrics.constraints import Constraint
from mlsel_plugin.stats.metrics.costs import Costs
from mlsel_plugin.stats.metrics.held_out import ModelOnRows
from mlsel_plugin.stats.metrics.responses import Responses, Truth
from mlsel_plugin.stats.units import runs_of_time

TPE_START_UP = 10  # until so many trials have ended, TPE proposes at random


@dataclass(frozen=True, eq=False)
class Recipe:
    """A candidate with every default filled in."""

    model: BaseEstimator
    space: Space
    sampler: str | Callable[[int], BaseSampler] = "grid"  # "grid", "tpe", "random", or a function of a seed
    trials: int = 1
    complexity: tuple[str, ...] = ()
    preprocess: str | None = None  # the Preprocessor's style, and after a "+" its extra
    fit_params: dict[str, Any] = field(default_factory=dict)
    early_stopping: EarlyStopping | None = None
    is_default: bool = False  # mlsel chose it, as the user named no candidates
    first: tuple[dict[str, Any], ...] = ()  # θ to try, in this order, before the sampler proposes any
    most_trials: int | None = None  # under a time budget, which raises `trials` up to this
    features: tuple[int, ...] | None = None  # the positions of its own columns, if it does not use them all
    column: pd.Series | None = None  # a baseline's predictions, which it gets in place of the features
    is_column_by_name: bool = False
    version: str | None = None  # of the user's own code in it

    @property
    def extra(self) -> str:
        """The kind of columns that preprocessing adds to the automatic ones, if it adds any."""
        return (self.preprocess or "").partition("+")[2]

    @property
    def preprocess_setting(self) -> str:
        """The candidate's `preprocess`."""
        return self.extra or ("auto" if self.preprocess else "none")

    def data_independent_trials(self, batch: int) -> float:
        """Return up to which trial θ depends on no data."""
        if self.sampler in ("grid", "random"):
            return math.inf
        start_up = math.ceil(TPE_START_UP / batch) * batch if self.sampler == "tpe" else 0
        return max(len(self.first), start_up)

    def estimator(self, values: dict[str, Any], seed: int, threads: int) -> BaseEstimator:
        """Return the unfitted estimator for a θ. A user's own candidate keeps its parameters' names."""
        if self.is_default:
            values = without_deprecated_parameters(self.model, values)
        return configured(self.model, values, seed, threads)


class Postprocessor(ABC):
    """A step after the model, which each trial learns from its own inner predictions."""

    @property
    @abstractmethod
    def takes_scores(self) -> bool:
        """Whether it can follow a model that gives scores but no probabilities."""

    gives_probabilities: ClassVar[bool] = False

    @property
    def is_learned(self) -> bool:
        """Whether the rows have a say in it."""
        return True

    @property
    def constraint(self) -> Constraint | None:
        """What its decisions must reach, if anything."""
        return None

    @abstractmethod
    def fit(self, truth: Truth, responses: Responses, earlier: Decision | None) -> Decision:
        """Return the decision of the earlier postprocessors, with what these held-out rows add to it."""


class Analysis(ABC):
    """Measures each outer refit on its test rows. It chooses nothing.

    What it measures of each fold's winner is stored as the record's table `name`.
    """

    name: ClassVar[str]
    is_repeatable: ClassVar[bool] = True
    """False if it measures something, such as a time, that `verify` would not get again."""

    @abstractmethod
    def measure(self, plan: "Plan", job: Job, tested: ModelOnRows) -> Arrays:
        """Return the columns of a table. They must hold no row's values."""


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
    blend: bool = False
    ranges: float | None = None
    postprocessors: tuple[Postprocessor, ...] = ()
    analyses: tuple[Analysis, ...] = ()
    costs: Costs | None = None
    baseline: Recipe | None = None  # the user's own

    @property
    def metric(self) -> Metric:
        """The metric that selects the model."""
        return self.metrics[0]

    @property
    def constraint(self) -> Constraint | None:
        """What the threshold must reach. A trial that meets it beats any that does not."""
        return next((each.constraint for each in self.postprocessors if each.constraint), None)

    @cached_property
    def held_runs(self) -> Rows | None:
        """The run of time of each held-out row, where one split in time gives the estimate."""
        first, *others = self.folding.assessed_splits
        if others or self.data.groups is not None:
            return None
        return runs_of_time(first.held, self.data.time)

    @property
    def selects_by_test(self) -> bool:
        """Whether the candidate with the best test score is delivered."""
        return getattr(self.protocol, "select", None) == "outer"

    @property
    def learns_from_inner_predictions(self) -> bool:
        """Whether each fold learns from its chosen trials' inner predictions, after its searches."""
        return self.blend or self.ranges is not None

    @property
    def refit_analyses(self) -> tuple[Analysis, ...]:
        """The analyses that each outer refit measures. A blend measures them in a job of its own."""
        return () if self.blend else self.analyses

    def features_of(self, candidates: Sequence[str]) -> tuple[int, ...] | None:
        """Return the positions of the columns that a model of these candidates takes, or None for all."""
        return joint_features([self.recipes[name].features for name in candidates])

    @cached_property
    def prediction_sample(self) -> PredictionSample:
        """The inner predictions that are kept."""
        return PredictionSample(self.data, self.folding, self.learns_from_inner_predictions)

    @cached_property
    def shared_fits(self) -> SharedFits | None:
        """Under shared folds, the splits that train on the same rows."""
        return SharedFits(self.folding) if self.protocol.shares_folds else None

    @property
    def refits_are_final_fits(self) -> bool:
        """Whether a fit of the final search can stand for an outer refit with the same θ."""
        return self.protocol.shares_folds and self.final == "refit" and not self.refit_analyses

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
        inner = sum(map(len, self.folding.inner.values()))
        outer = sum(self.fits_in_refit(fold) for fold in range(len(self.folding.outer)))
        final = self.fits_in_refit(FINAL) if FINAL in self.folding.inner else 0
        tested_trials = recipe.trials if self.oracle else 0
        if not self.shared_fits:
            return recipe.trials * inner + (1 + tested_trials) * outer + final

        common = int(min(recipe.trials, recipe.data_independent_trials(self.batch)))
        searching = common * self.shared_fits.n_fits + (recipe.trials - common) * inner
        testing = (1 + tested_trials) * outer
        if self.refits_are_final_fits:  # the final search has made those of the common θ
            tested_in_final = min(tested_trials, common)
            if common == recipe.trials or self.oracle:
                tested_in_final += 1
            testing -= tested_in_final * len(self.folding.inner[FINAL])
        return searching + testing + final

    def fits_in_refit(self, fold: Fold) -> int:
        """Return how many fits make the model of one fold."""
        return len(self.folding.inner[fold]) if self.final == "average" else 1

    def fits_in(self, job: Job) -> int:
        """Return how many fits a job makes."""
        if job.kind == "permutation":
            return self.n_fits
        return self.fits_in_refit(job.fold) if job.kind in ("refit", "oracle") else 1

    def outputs_of(self, kind: JobKind, fold: Fold) -> frozenset[str]:
        """Return what a job of this kind keeps in this fold."""
        scorers = [metric for metric in self.metrics if metric.scorer]
        if kind == "fit":
            has_use = self.learns_from_inner_predictions or len(scorers) < len(self.metrics)
            return frozenset([SAMPLE] if has_use and fold in self.prediction_sample.folds else [])
        keep = set()
        if kind in ("replay", "baseline") or (kind == "refit" and fold != FINAL):
            keep.add(PREDICTIONS)
            if scorers and len(self.folding.assessed_splits) == 1:
                keep.add(DRAWS)
        if kind == "refit" and fold != FINAL:
            keep.update(analysis.name for analysis in self.refit_analyses)
        if kind == "refit" and fold == self.folding.delivering:
            keep.add(MODEL)
        return frozenset(keep)


def joint_features(each: Sequence[tuple[int, ...] | None]) -> tuple[int, ...] | None:
    """Return the positions that any of these models uses, or None for all. One model keeps its order."""
    if len(each) == 1:
        return each[0]
    if None in each:
        return None
    return tuple(sorted({position for own in each for position in own or ()}))
