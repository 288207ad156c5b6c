"""Fit a model step by step, so that the steps which θ does not touch are fitted once for each split."""

import copy
import sys
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from cachetools import LRUCache
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from mlsel_plugin.data.dataset import Dataset, Rows, take
from mlsel_plugin.data.splitting.divider import Divider
from mlsel_plugin.data.splitting.splits import Fold, InnerSplitId
from mlsel_plugin.models.categories import STYLE, CategoryPreprocessor, FlatLabels
from mlsel_plugin.models.enriching import RichPreprocessor
from mlsel_plugin.models.functions import is_function
from mlsel_plugin.models.preprocessing import Features, Preprocessor
from mlsel_plugin.models.wrappers import NumberedClasses
from mlsel_plugin.search.fitting.conditions import convergence_flag, seeded_generators
from mlsel_plugin.search.fitting.curves import fit_trial
from mlsel_plugin.search.fitting.preprocessing import (
    PREPROCESS,
    encoding_folds,
    holds_preprocessing,
    pass_on_encoded,
    preprocessor_for,
)
from mlsel_plugin.search.plan.estimators import (
    SKIPPED,
    for_last_step,
    is_catboost,
    is_plain_pipeline,
    library,
    requested_by,
    stop_early,
    stopping_curve,
)
from mlsel_plugin.search.plan.jobs import Theta
from mlsel_plugin.search.plan.plan import Plan, Recipe
from mlsel_plugin.stats.metrics.responses import Truth

CACHE_BYTES = 256 * 2**20
ENTRY_BYTES = 2000  # about what an entry takes besides its arrays
TARGET = "mlsel_target"  # in fit_params: a function from the study's y to the y that the model takes
SplitId = tuple[Fold, int | None]  # an outer fold, and one of its inner splits or None for the whole
Step = tuple[str, BaseEstimator]  # the estimator may also be None or "passthrough"


@dataclass(frozen=True, eq=False)
class Chain:
    """A configured model as a list of unfitted steps."""

    candidate: str
    recipe: Recipe
    theta: Theta
    model: BaseEstimator
    steps: list[Step]
    keys: list[Hashable]  # for each leading step, the part of θ that touches it or an earlier one
    pairwise: bool
    is_split: bool  # whether the model is a pipeline whose steps are fitted one by one

    @property
    def last(self) -> BaseEstimator:
        """The step that predicts."""
        return self.steps[-1][1]

    def params_of(self, step: str) -> dict[str, Any]:
        """Return the fit_params for one step. Those that name no step are for the last."""
        names = [name for name, _ in self.steps] if self.is_split else []
        params = {}
        for name, value in self.recipe.fit_params.items():
            owner, separator, own_name = name.partition("__")
            if not separator or owner not in names:
                owner, own_name = self.steps[-1][0], name
            if owner == step and name != TARGET:
                params[own_name] = value
        return params

    def target(self, truth: Truth) -> Any:
        """Return a copy of the targets, as the steps take them."""
        convert = self.recipe.fit_params.get(TARGET)
        return convert(truth.y) if convert else truth.y.copy()


@dataclass(frozen=True, eq=False)
class Stage:
    """One split's rows after some leading steps. Its parts are "fit", "stop" and the scored ones."""

    key: Hashable
    rows: dict[str, Rows]
    truth: dict[str, Truth]
    features: dict[str, Features]
    steps: tuple[Step, ...] = ()
    unconverged: bool = False

    @property
    def scored_parts(self) -> list[str]:
        """The parts that a model is scored on. "twin" has the held-out rows of the job's twin."""
        return [part for part in ("train", "held", "twin") if part in self.rows]

    def copy_of(self, part: str) -> Features:
        """Return a copy of one part's features, since a step may write into what it is given."""
        X = self.features[part]
        if isinstance(X, np.ndarray):
            return X.copy(order="K")
        return X.copy() if hasattr(X, "copy") else X


class Stager:
    """Fits the steps of chains, and keeps each stage for the next fit that needs it."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.cache: LRUCache[Hashable, tuple[Any, int]] = LRUCache(
            CACHE_BYTES if plan.shortcuts else 0, getsizeof=lambda entry: entry[1]
        )
        self.chains: LRUCache[Hashable, Chain] = LRUCache(256)
        self.seeds_numpy = True

    def recall(self, key: Hashable) -> Any:
        """Return the value that was kept under `key`, or None."""
        return self.cache.get(key, (None,))[0]

    def keep(self, key: Hashable, value: Any, arrays: Iterable[Features]) -> None:
        """Keep a value if there is room. Its size is that of its `arrays`."""
        distinct = {id(array): array for array in arrays}
        size = ENTRY_BYTES + sum(map(_bytes, distinct.values()))
        if size <= self.cache.maxsize:
            self.cache[key] = value, size

    def chain(self, candidate: str, recipe: Recipe, theta: Theta) -> Chain:
        """Return the steps of a candidate with θ set."""
        if (candidate, theta.key) not in self.chains:
            self.chains[candidate, theta.key] = self._new_chain(candidate, recipe, theta)
        return self.chains[candidate, theta.key]

    def stage(
        self, chain: Chain, place: SplitId, twin: InnerSplitId | None = None, depth: int | None = None
    ) -> Stage:
        """Return the rows after `depth` steps: by default, as the last step gets them."""
        depth = len(chain.keys) if depth is None else depth
        theta_so_far = chain.keys[depth - 1] if depth else None
        key = (chain.candidate, place, twin, chain.pairwise, depth, theta_so_far)
        stage: Stage | None = self.recall(key)
        if stage is None:
            if depth:
                stage = self._advance(chain, self.stage(chain, place, twin, depth - 1), depth - 1, key)
            else:
                stage = self._slice(chain, place, twin, key)
            self.keep(key, stage, [*stage.features.values(), *stage.rows.values(), stage.truth["fit"].y])
        convergence_flag.unconverged |= stage.unconverged
        return stage

    def fit_last(self, chain: Chain, stage: Stage) -> BaseEstimator:
        """Return the last step, fitted on the stage's rows."""
        model, truth = self._copy_for(chain.last, stage), stage.truth["fit"]
        params = self._sliced(chain.params_of(chain.steps[-1][0]), stage.rows["fit"])
        weights = truth.weights
        if weights is not None and chain.recipe.extra:  # so that their unit does not change the penalties
            weights = weights / weights.mean()
        if weights is not None or params:
            params = for_last_step(model, params, weights, [step for _, step in stage.steps])
        stopping = chain.recipe.early_stopping
        if stopping:
            stop = stage.truth["stop"]
            extra = stop_early(model, stopping.rounds, stage.copy_of("stop"), stop.y, stop.weights)
            if "callbacks" in extra:
                params["callbacks"] = [*extra["callbacks"], *params.get("callbacks", [])]
            params = extra | params
        has_many_classes = truth.classes is not None and len(truth.classes) > 2
        if library(model) == "xgboost" and truth.classes is not None and not _is_numbered(truth.y):
            model = NumberedClasses(model)
        elif is_catboost(model) and chain.recipe.preprocess == STYLE and has_many_classes:
            model = FlatLabels(model)
        X, y = stage.copy_of("fit"), chain.target(truth)
        self._seed()
        if is_function(model):
            with seeded_generators(self.plan.seed), fit_trial() as trial:
                return model.fit(X, y, **params, **({"trial": trial} if model.takes("trial") else {}))
        model.fit(X, y, **params)
        if stopping:
            with fit_trial() as trial:
                for step, value in enumerate(stopping_curve(model)):
                    trial.report(value, step)
        return model

    def assemble(self, chain: Chain, stage: Stage, last: BaseEstimator) -> BaseEstimator:
        """Return the whole fitted model, which takes raw rows."""
        if not stage.steps and not chain.is_split:
            return last
        return Pipeline([*stage.steps, (chain.steps[-1][0], last)])

    def raw(self, chain: Chain, rows: Rows, fitted_on: Rows) -> Features:
        """Return the features of `rows` before any step."""
        if chain.recipe.column is not None:
            return chain.recipe.column.to_numpy()[rows, None]
        X = self.plan.data.features(rows, fitted_on if chain.pairwise else None)
        return X if chain.recipe.features is None else take(X, np.array(chain.recipe.features), axis=1)

    def _new_chain(self, candidate: str, recipe: Recipe, theta: Theta) -> Chain:
        model = recipe.estimator(theta.values, self.plan.seed, self.plan.threads)
        is_split = is_plain_pipeline(model)
        steps = list(model.steps) if is_split else [("model", model)]
        keys = [_theta_without(theta, steps[later:]) for later in range(1, len(steps))]
        if recipe.preprocess and not holds_preprocessing(model):
            if recipe.preprocess == STYLE:
                preprocessor: Preprocessor = CategoryPreprocessor(STYLE)
            elif recipe.extra:
                style = recipe.preprocess.partition("+")[0]
                preprocessor = RichPreprocessor(style, recipe.extra, self.plan.data.classes is not None)
            else:
                preprocessor = preprocessor_for(model, recipe.preprocess)
            steps = [(PREPROCESS, preprocessor), *steps]
            keys = [(preprocessor.as_table, preprocessor.unencoded, key) for key in [(), *keys]]
        first = next(step for _, step in steps if step not in SKIPPED)
        pairwise = hasattr(first, "__sklearn_tags__") and get_tags(first).input_tags.pairwise
        return Chain(candidate, recipe, theta, model, steps, keys, pairwise, is_split)

    def _slice(self, chain: Chain, place: SplitId, twin: InnerSplitId | None, key: Hashable) -> Stage:
        split, data = self.plan.folding.at(*place), self.plan.data
        train = split.train
        rows = {"fit": train}
        if len(split.held):
            rows["held"] = split.held
        if twin:
            rows["twin"] = self.plan.folding.at(*twin).held
        stopping = chain.recipe.early_stopping
        if stopping:
            fit, stop = self._stopping_divider(train).cut(train, stopping.fraction)
            rows |= {"fit": train[fit], "stop": train[stop]}
        truth = {part: Truth.of(data, positions) for part, positions in rows.items()}
        features = {part: self.raw(chain, positions, rows["fit"]) for part, positions in rows.items()}
        rows["train"], truth["train"], features["train"] = rows["fit"], truth["fit"], features["fit"]
        return Stage(key, rows, truth, features)

    def _stopping_divider(self, train: Rows) -> Divider:
        """Rows with too few times to hold the last ones out are shuffled. All of them are training rows."""
        data, gap = self.plan.data, self.plan.protocol.gap
        if data.time is not None and len(np.unique(data.time[train])) < gap + 2:
            return Divider(replace(data, time=None), self.plan.seed)
        return Divider(data, self.plan.seed, gap)

    def _advance(self, chain: Chain, stage: Stage, position: int, key: Hashable) -> Stage:
        name, step = chain.steps[position]
        features = stage.features
        if step not in SKIPPED:
            step = self._copy_for(step, stage)
            y, weights = chain.target(stage.truth["fit"]), stage.truth["fit"].weights
            params = self._sliced(chain.params_of(name), stage.rows["fit"])
            if isinstance(step, RichPreprocessor):
                y = stage.truth["fit"].y
                params = {
                    "sample_weight": weights,
                    "folds": encoding_folds(self.plan.data, stage.rows["fit"]),
                }
            elif weights is not None or chain.recipe.fit_params:
                shared = self._sliced(chain.params_of(chain.steps[-1][0]), stage.rows["fit"])
                params = requested_by(step, shared, weights) | params
            self._seed()
            if hasattr(step, "fit_transform"):
                fitted = step.fit_transform(stage.copy_of("fit"), y, **params)
            else:
                fitted = step.fit(stage.copy_of("fit"), y, **params).transform(stage.copy_of("fit"))
            # fit_transform may differ from transform, as a target encoder's does.
            features = {part: step.transform(stage.copy_of(part)) for part in features if part != "fit"}
            is_same = isinstance(fitted, np.ndarray) and np.array_equal(fitted, features["train"])
            features["fit"] = fitted
            if is_same:
                features["train"] = fitted  # the cache then holds one array
        steps = (*stage.steps, (name, step))
        return replace(
            stage, key=key, features=features, steps=steps, unconverged=convergence_flag.unconverged
        )

    def _copy_for(self, step: BaseEstimator, stage: Stage) -> BaseEstimator:
        """An unfitted copy of the step that comes after `stage`."""
        step = _unfitted_copy(step)
        fitted = [(name, earlier) for name, earlier in stage.steps if earlier not in SKIPPED]
        if fitted:
            name, previous = fitted[-1]
            if name == PREPROCESS and previous.as_table:
                pass_on_encoded(step, previous)
            if isinstance(previous, CategoryPreprocessor) and is_catboost(step):
                step.set_params(cat_features=list(previous.category_sizes()))
        return step

    def _sliced(self, params: dict[str, Any], rows: Rows) -> dict[str, Any]:
        """Cut each value that has an entry for each row."""
        data = self.plan.data

        def sliced(value: Any) -> Any:
            if not has_row_values(value, data):
                return value
            if sparse.issparse(value):
                value = value.tocsr()
            if _length(value) == len(data):
                return take(value, rows)
            return take(value, np.delete(np.arange(len(data) + len(data.dropped)), data.dropped)[rows])

        return {name: sliced(value) for name, value in params.items()}

    def _seed(self) -> None:
        if self.seeds_numpy:
            np.random.seed(self.plan.seed)


def has_row_values(value: object, data: Dataset) -> bool:
    """Return whether a fit parameter has an entry for each row, with or without those that had no target."""
    return _length(value) in (len(data), len(data) + len(data.dropped))


def _length(value: object) -> int | None:
    if isinstance(value, list | tuple | range):
        return len(value)
    return next(iter(getattr(value, "shape", ())), None)


def _theta_without(theta: Theta, steps: list[Step]) -> Hashable:
    """Return the part of θ that touches none of these steps."""
    names = {name for name, _ in steps}
    return tuple((name, mark) for name, mark in theta.marks.items() if name.partition("__")[0] not in names)


def _unfitted_copy(step: BaseEstimator) -> BaseEstimator:
    """Copy a step, without `clone` where that is safe.

    `clone` reads the class's signature twice, which takes a tenth of a quick fit's time.
    """
    is_own = type(step).__module__.startswith("sklearn.")
    is_flat = is_own and all(isinstance(value, str | int | float | None) for value in vars(step).values())
    return copy.copy(step) if is_flat else clone(step)


def _is_numbered(labels: np.ndarray) -> bool:
    classes = np.unique(labels)
    return classes.dtype.kind in "iu" and np.array_equal(classes, np.arange(len(classes)))


def _bytes(X: Features) -> int:
    if sparse.issparse(X):
        return 12 * int(X.nnz)
    if isinstance(X, pd.DataFrame):
        return 8 * int(X.size) if len(X) < 10_000 else int(X.memory_usage().sum())
    if hasattr(X, "estimated_size"):  # polars
        return int(X.estimated_size())
    return int(getattr(X, "nbytes", sys.getsizeof(X)))
