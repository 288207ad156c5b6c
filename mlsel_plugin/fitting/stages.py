"""Fit a model step by step, so that the steps which θ does not touch are fitted once for each split."""

import copy
import sys
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from cachetools import LRUCache
from scipy import sparse
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from mlsel_plugin.data.dataset import Rows, take
from mlsel_plugin.fitting.conditions import convergence_flag
from mlsel_plugin.metrics.responses import Truth
from mlsel_plugin.models.preprocessing import Preprocessor
from mlsel_plugin.models.wrappers import NumberedClasses
from mlsel_plugin.plan.boosters import library, stop_early
from mlsel_plugin.plan.jobs import Theta
from mlsel_plugin.plan.plan import Plan, Recipe, configured, last_step
from mlsel_plugin.splitting.divider import Divider
from mlsel_plugin.splitting.splits import Fold

CACHE_BYTES = 256 * 2**20
PREPROCESS = "mlsel_preprocess"
Place = tuple[Fold, int | None]


@dataclass(frozen=True, eq=False)
class Chain:
    """A configured model as a list of unfitted steps."""

    candidate: str
    recipe: Recipe
    theta: Theta
    model: Any
    steps: list[tuple[str, Any]]
    keys: list[Hashable]  # for each leading step, the part of θ that touches it or an earlier one
    pairwise: bool

    @property
    def last(self) -> Any:
        return self.steps[-1][1]

    def params_of(self, step: str) -> dict[str, Any]:
        """The fit_params for one step. Those that name no step are for the last."""
        named = tuple(f"{name}__" for name, _ in self.steps) if type(self.model) is Pipeline else ()
        return {
            name.partition("__")[2] if name.startswith(named) else name: value
            for name, value in self.recipe.fit_params.items()
            if step == (name.partition("__")[0] if name.startswith(named) else self.steps[-1][0])
        }


@dataclass(frozen=True, eq=False)
class Stage:
    """One split's rows after some leading steps. Its parts are "fit", "train", "held" and maybe "stop"."""

    key: Hashable
    rows: dict[str, Rows]
    truth: dict[str, Truth]
    features: dict[str, Any]
    steps: tuple[tuple[str, Any], ...] = ()
    unconverged: bool = False

    def copy_of(self, part: str) -> Any:
        """A step may write into what it is given."""
        X = self.features[part]
        return X.copy(order="K") if isinstance(X, np.ndarray) else X.copy() if hasattr(X, "copy") else X


class Stager:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.cache: Any = LRUCache(CACHE_BYTES if plan.shortcuts else 0, getsizeof=lambda entry: entry[1])
        self.chains: Any = LRUCache(256)
        self.seeds_numpy = True

    def recall(self, key: Hashable) -> Any:
        return self.cache.get(key, (None,))[0]

    def keep(self, key: Hashable, value: Any, arrays: Any) -> None:
        size = 2000 + sum({id(array): _bytes(array) for array in arrays}.values())
        if size <= self.cache.maxsize:
            self.cache[key] = value, size

    def chain(self, candidate: str, recipe: Recipe, theta: Theta) -> Chain:
        if (candidate, theta.key) not in self.chains:
            model = configured(recipe.model, theta.values, self.plan.seed, self.plan.threads)
            steps = list(model.steps) if type(model) is Pipeline else [("model", model)]
            keys: list[Hashable] = []
            for position in range(len(steps) - 1):
                later = {name for name, _ in steps[position + 1 :]}
                keys.append(tuple(i for i in theta.marks.items() if i[0].partition("__")[0] not in later))
            if recipe.preprocess:
                steps, keys = [(PREPROCESS, Preprocessor(recipe.preprocess)), *steps], [(), *keys]
            first = next(step for _, step in steps if step not in (None, "passthrough"))
            pairwise = hasattr(first, "__sklearn_tags__") and get_tags(first).input_tags.pairwise
            self.chains[candidate, theta.key] = Chain(candidate, recipe, theta, model, steps, keys, pairwise)
        chain: Chain = self.chains[candidate, theta.key]
        return chain

    def stage(self, chain: Chain, place: Place, depth: int | None = None) -> Stage:
        """The rows after `depth` steps: by default, as the last step gets them."""
        depth = len(chain.keys) if depth is None else depth
        key = (chain.candidate, place, chain.pairwise, depth, chain.keys[depth - 1] if depth else None)
        stage: Stage | None = self.recall(key)
        if stage is None:
            if depth:
                stage = self._advance(chain, self.stage(chain, place, depth - 1), depth - 1, key)
            else:
                stage = self._slice(chain, place, key)
            self.keep(key, stage, [*stage.features.values(), *stage.rows.values(), stage.truth["fit"].y])
        convergence_flag.unconverged |= stage.unconverged
        return stage

    def fit_last(self, chain: Chain, stage: Stage) -> Any:
        model, truth = _unfitted_copy(chain.last), stage.truth["fit"]
        params = self._sliced(chain.params_of(chain.steps[-1][0]), stage.rows["fit"])
        if truth.weights is not None:
            params[f"{last_step(model)[0]}sample_weight"] = truth.weights.copy()
        if stopping := chain.recipe.early_stopping:
            stop = stage.truth["stop"]
            extra = stop_early(model, stopping.rounds, stage.copy_of("stop"), stop.y, stop.weights)
            if "callbacks" in extra:
                params["callbacks"] = [*extra["callbacks"], *params.get("callbacks", [])]
            params = extra | params
        if library(model) == "xgboost" and truth.classes is not None and not _is_numbered(truth.y):
            model = NumberedClasses(model)
        self._seed()
        model.fit(stage.copy_of("fit"), truth.y.copy(), **params)
        return model

    def assemble(self, chain: Chain, stage: Stage, last: Any) -> Any:
        """The fitted model that takes raw rows."""
        if not stage.steps and type(chain.model) is not Pipeline:
            return last
        return Pipeline([*stage.steps, (chain.steps[-1][0], last)])

    def raw(self, chain: Chain, rows: Rows, fitted_on: Rows) -> Any:
        return self.plan.data.features(rows, fitted_on if chain.pairwise else None)

    def _slice(self, chain: Chain, place: Place, key: Hashable) -> Stage:
        split, data = self.plan.folding.at(*place), self.plan.data
        train = split.train
        rows = {"fit": train} | ({"held": split.held} if len(split.held) else {})
        if stopping := chain.recipe.early_stopping:
            fit, stop = Divider(data, self.plan.seed, self.plan.protocol.gap).cut(train, stopping.fraction)
            rows |= {"fit": train[fit], "stop": train[stop]}
        truth = {part: Truth.of(data, positions) for part, positions in rows.items()}
        features = {part: self.raw(chain, positions, rows["fit"]) for part, positions in rows.items()}
        rows["train"], truth["train"], features["train"] = rows["fit"], truth["fit"], features["fit"]
        return Stage(key, rows, truth, features)

    def _advance(self, chain: Chain, stage: Stage, position: int, key: Hashable) -> Stage:
        name, step = chain.steps[position]
        features = stage.features
        if step not in (None, "passthrough"):
            step, y = _unfitted_copy(step), stage.truth["fit"].y.copy()
            params = self._sliced(chain.params_of(name), stage.rows["fit"])
            self._seed()
            if hasattr(step, "fit_transform"):
                fitted = step.fit_transform(stage.copy_of("fit"), y, **params)
            else:
                fitted = step.fit(stage.copy_of("fit"), y, **params).transform(stage.copy_of("fit"))
            # fit_transform may differ from transform, as a target encoder's does.
            features = {part: step.transform(stage.copy_of(part)) for part in features if part != "fit"}
            is_same = isinstance(fitted, np.ndarray) and np.array_equal(fitted, features["train"])
            features |= {"fit": fitted} | ({"train": fitted} if is_same else {})
        steps = (*stage.steps, (name, step))
        return replace(
            stage, key=key, features=features, steps=steps, unconverged=convergence_flag.unconverged
        )

    def _sliced(self, params: dict[str, Any], rows: Rows) -> dict[str, Any]:
        def is_by_row(value: Any) -> bool:
            length = len(value) if isinstance(value, list) else getattr(value, "shape", ())[:1]
            return length in (len(self.plan.data), (len(self.plan.data),))

        return {name: take(value, rows) if is_by_row(value) else value for name, value in params.items()}

    def _seed(self) -> None:
        if self.seeds_numpy:
            np.random.seed(self.plan.seed)


def _unfitted_copy(step: Any) -> Any:
    """`clone` reads the class's signature twice, which takes a tenth of a quick fit's time."""
    is_own = type(step).__module__.startswith("sklearn.")
    is_flat = is_own and all(isinstance(value, str | int | float | None) for value in vars(step).values())
    return copy.copy(step) if is_flat else clone(step)


def _is_numbered(labels: Any) -> bool:
    classes = np.unique(labels)
    return classes.dtype.kind in "iu" and np.array_equal(classes, np.arange(len(classes)))


def _bytes(X: Any) -> int:
    if sparse.issparse(X):
        return 12 * int(X.nnz)
    if isinstance(X, pd.DataFrame):
        return 8 * int(X.size) if len(X) < 10_000 else int(X.memory_usage().sum())
    return int(X.estimated_size() if hasattr(X, "estimated_size") else getattr(X, "nbytes", sys.getsizeof(X)))
