"""Compute a last step's predictions from work that an earlier fit has done.

Each shortcut gives the same numbers whatever the cache holds, so that the worker count changes nothing.
"""

import copy
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import linalg
from sklearn import ensemble
from sklearn.base import BaseEstimator, clone

from mlsel_plugin.models.boosting import BoostingClassifier, BoostingRegressor
from mlsel_plugin.models.families import Floats, PolynomialRegressor, RBFRegressor, RidgePolynomialRegressor
from mlsel_plugin.models.preprocessing import kind_of
from mlsel_plugin.search.fitting.preprocessing import PREPROCESS
from mlsel_plugin.search.fitting.stages import Chain, Stage, Stager
from mlsel_plugin.search.plan.estimators import has_requests, last_step
from mlsel_plugin.search.plan.jobs import Job
from mlsel_plugin.search.plan.plan import Recipe
from mlsel_plugin.stats.metrics.responses import ModelResponses, Responses, Truth, finite

# Beyond these, a shortcut's rounding could differ from the plain fit's by more than 1e-9.
WORST_CONDITION = 1e3
LEAST_LEVERAGE_GAP = 1e-3
LARGEST_SHARED_DESIGN = 2**22

# The parameter that counts an ensemble's members, and the attribute that holds them.
ENSEMBLES = {
    ensemble.RandomForestClassifier: ("n_estimators", "estimators_"),
    ensemble.RandomForestRegressor: ("n_estimators", "estimators_"),
    ensemble.ExtraTreesClassifier: ("n_estimators", "estimators_"),
    ensemble.ExtraTreesRegressor: ("n_estimators", "estimators_"),
    ensemble.GradientBoostingClassifier: ("n_estimators", "estimators_"),
    ensemble.GradientBoostingRegressor: ("n_estimators", "estimators_"),
}
# The method that gives a booster's sums of trees, and the one that yields them after each round.
STAGED = {
    ensemble.HistGradientBoostingClassifier: ("_raw_predict", "_staged_raw_predict"),
    ensemble.HistGradientBoostingRegressor: ("_raw_predict", "_staged_raw_predict"),
    BoostingClassifier: ("raw_predict", "staged_raw_predict"),
    BoostingRegressor: ("raw_predict", "staged_raw_predict"),
}
Answer = tuple[dict[str, Truth], dict[str, Responses]]


def size_parameter(recipe: Recipe) -> str | None:
    """Return the searched parameter that counts an ensemble's members: one large fit serves smaller ones."""
    prefix, model = last_step(recipe.model)
    name = _size_name(model)
    return prefix + name if name and recipe.space.dimensions(prefix + name) else None


def _size_name(model: BaseEstimator) -> str | None:
    if type(model) in STAGED:
        return "max_iter"
    return ENSEMBLES[type(model)][0] if type(model) in ENSEMBLES else None


@dataclass(frozen=True)
class _Ensemble:
    """The largest fit so far of one θ on one split."""

    key: Hashable
    size: int
    model: BaseEstimator
    raw: dict[tuple[str, int], Floats] = field(default_factory=dict)  # of a booster, by part and size


@dataclass(frozen=True)
class _Basis:
    """One QR decomposition of a polynomial design, whose first columns are those of every lower degree."""

    q: Floats
    r: Floats
    projected: Floats
    designs: dict[str, Floats]
    features: int
    sound_columns: int  # how many leading columns are well conditioned


class Shortcuts:
    """Answers a job without a fit of its own, where that gives the same numbers."""

    def __init__(self, stager: Stager) -> None:
        self.stager, self.plan = stager, stager.plan
        self.largest: _Ensemble | None = None

    def answer(self, chain: Chain, job: Job) -> Answer | None:
        """Return the targets and predictions of a job's rows, or None if no shortcut applies."""
        if chain.recipe.fit_params or chain.recipe.early_stopping or has_requests(chain.last):
            return None
        model = chain.last
        if type(model) is PolynomialRegressor:
            left_out = self._leave_one_out(chain, job)
            if left_out:
                return left_out
        stage = self.stager.stage(chain, (job.fold, job.split), job.twin)
        responses: dict[str, Responses] | None
        if type(model) in (RidgePolynomialRegressor, RBFRegressor):
            responses = self._any_penalty(chain, stage)
        elif type(model) is PolynomialRegressor:
            responses = self._any_degree(chain, stage)
        else:
            responses = self._first_members(chain, stage)
        return (stage.truth, responses) if responses else None

    def _any_penalty(self, chain: Chain, stage: Stage) -> dict[str, Responses]:
        alpha, name = chain.last.penalty(), last_step(chain.model)[0] + "alpha"
        key = (stage.key, "svd", chain.theta.key_without(name), bool(alpha))
        path, designs = self.stager.recall(key) or (None, {})
        if path is None:
            model, truth = clone(chain.last), stage.truth["fit"]
            path = model.decompose(stage.features["fit"], truth.y, truth.weights)
            designs = {part: model.design(stage.features[part]) for part in stage.scored_parts}
            self.stager.keep(key, (path, designs), [path.directions, *designs.values()])
        coef, intercept = path.solve(alpha)
        return {part: _predicted(design @ coef + intercept) for part, design in designs.items()}

    def _any_degree(self, chain: Chain, stage: Stage) -> dict[str, Responses] | None:
        basis, columns = self._basis(chain, stage)
        if basis is None:
            return None
        coef = linalg.solve_triangular(basis.r[:columns, :columns], basis.projected[:columns])
        return {part: _predicted(basis.designs[part][:, :columns] @ coef) for part in stage.scored_parts}

    def _leave_one_out(self, chain: Chain, job: Job) -> Answer | None:
        split, data = self.plan.folding.at(job.fold, job.split), self.plan.data
        if job.twin or len(split.held) > 1 or split.listed_train is not None or data.weights is not None:
            return None
        leading = [name for name, _ in chain.steps[:-1]]
        if leading and not (leading == [PREPROCESS] and self._only_scales):
            return None
        whole = self.stager.stage(chain, (job.fold, None))
        basis, columns = self._basis(chain, whole)
        if basis is None:
            return None
        is_held, truth = whole.rows["fit"] == split.held[0], whole.truth["fit"]
        q = basis.q[:, :columns]
        fitted, influence = q @ basis.projected[:columns], q @ q[is_held][0]
        gap = 1 - influence[is_held][0]
        if gap < LEAST_LEVERAGE_GAP:
            return None
        fitted = fitted - influence * (truth.y - fitted)[is_held][0] / gap
        parts = {"train": np.flatnonzero(~is_held), "held": np.flatnonzero(is_held)}
        truths = {part: truth.at(rows) for part, rows in parts.items()}
        return truths, {part: _predicted(fitted[rows]) for part, rows in parts.items()}

    @cached_property
    def _only_scales(self) -> bool:
        """Whether automatic preprocessing leaves the span of the polynomials as it is."""
        frame = self.plan.data.frame
        if frame is None:
            return False
        return all(kind_of(column) == "number" and not column.hasnans for _, column in frame.items())

    def _basis(self, chain: Chain, stage: Stage) -> tuple[_Basis | None, int]:
        """Return the decomposition that all degrees share, and how many of its columns this degree has."""
        name = last_step(chain.model)[0] + "degree"
        key = (stage.key, "qr", chain.theta.key_without(name))
        basis = self.stager.recall(key)
        if basis is None:
            basis = self._decompose(
                chain.last, stage, chain.recipe.space.values_of(name) or [chain.last.degree]
            )
            if basis is None:
                self.stager.keep(key, False, [])  # so that it is not tried again
            else:
                self.stager.keep(key, basis, [basis.q, *basis.designs.values()])
        if not basis:
            return None, 0
        columns = 1 + chain.last.n_terms(basis.features)
        return (basis, columns) if columns <= basis.sound_columns else (None, 0)

    def _decompose(self, template: PolynomialRegressor, stage: Stage, degrees: list[Any]) -> _Basis | None:
        X, truth = stage.features["fit"], stage.truth["fit"]
        if not all(type(degree) is int and degree >= 0 for degree in degrees) or len(np.shape(X)) != 2:
            return None
        rows, features = np.shape(X)
        model = clone(template).set_params(degree=max(degrees))
        terms = model.n_terms(features)
        if terms >= rows or rows * terms > min(LARGEST_SHARED_DESIGN, model.max_design_mb * 2**17):
            return None
        model.fit_basis(X, truth.y, truth.weights)
        parts = ["fit", *stage.scored_parts]
        designs = {part: np.insert(model.design(stage.features[part]), 0, 1, axis=1) for part in parts}
        root = np.ones(rows) if truth.weights is None else np.sqrt(truth.weights)
        q, r = linalg.qr(designs.pop("fit") * root[:, None], mode="economic")
        widths = [1 + PolynomialRegressor(degree).n_terms(features) for degree in range(max(degrees) + 1)]
        sound = [width for width in widths if np.linalg.cond(r[:width, :width]) < WORST_CONDITION]
        return _Basis(q, r, q.T @ (truth.y * root), designs, features, max(sound, default=0))

    def _first_members(self, chain: Chain, stage: Stage) -> dict[str, Responses] | None:
        name, parameter = size_parameter(chain.recipe), _size_name(chain.last)
        if not name or not parameter or type(chain.last.random_state) is not int:
            return None
        key, size = (stage.key, chain.theta.key_without(name)), getattr(chain.last, parameter)
        if type(size) is not int or size < 1:
            return None
        if not self.largest or self.largest.key != key or self.largest.size < size:
            self.largest = None  # frees the last ensemble before the next one grows
            self.largest = _Ensemble(key, size, self.stager.fit_last(chain, stage))
        model, raw = copy.copy(self.largest.model), self.largest.raw
        if type(model) not in STAGED:
            members = ENSEMBLES[type(model)][1]
            vars(model).update({parameter: size, members: getattr(model, members)[:size]})
            return _responses_of(model, stage, stage.copy_of)
        summed, staged = STAGED[type(model)]
        size = min(size, model.n_iter_)  # it may have stopped early
        if ("train", size) not in raw:  # one pass through the trees serves every listed size
            listed = [*chain.recipe.space.values_of(name), *(each[name] for each in chain.recipe.first)]
            for part in stage.scored_parts:
                for rounds, values in enumerate(getattr(model, staged)(stage.copy_of(part)), 1):
                    if rounds == size or rounds in listed:
                        raw[part, rounds] = values
        setattr(model, summed, np.copy)  # the copy is given those sums in place of features
        return _responses_of(model, stage, lambda part: raw[part, size])


def _responses_of(model: BaseEstimator, stage: Stage, rows: Callable[[str], object]) -> dict[str, Responses]:
    return {
        part: ModelResponses(model, partial(rows, part), stage.truth[part]) for part in stage.scored_parts
    }


def _predicted(values: Floats) -> Responses:
    return Responses({"prediction": finite(values)})
