"""Check the estimators inside a candidate for what would give a wrong or flattering number."""

import inspect
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import get_scorer
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV

from mlsel_plugin.data.dataset import Dataset
from mlsel_plugin.data.leaks import Finding
from mlsel_plugin.errors import MlselError, under
from mlsel_plugin.search.fitting.conditions import convergence_flag
from mlsel_plugin.search.fitting.stages import Stager, has_row_values
from mlsel_plugin.search.plan.estimators import configured, has_requests, is_plain_pipeline, last_step
from mlsel_plugin.search.plan.jobs import Theta
from mlsel_plugin.search.plan.plan import Plan, Recipe
from mlsel_plugin.search.samplers import quiet_optuna
from mlsel_plugin.stats.metrics.responses import Floats, ModelResponses, Truth

# A start for each row's prediction, in LightGBM, XGBoost, CatBoost and generalised linear models.
OFFSETS = {"init_score", "base_margin", "baseline", "offset", "exposure"}
# A FrozenEstimator is tried on so many splits, or until so many rows have been held out.
MOST_SPLITS, ENOUGH_ROWS = 30, 1000
FLATTERING = 1.2  # the ratio of two losses from which it matters


def check_parts(plan: Plan, names_positive: bool) -> None:
    """Check every estimator in the plan. `names_positive` says that the user chose the positive class."""
    for name, recipe in plan.recipes.items():
        with under(f"candidates.{name}"):
            _check_recipe(recipe, plan.data, names_positive)
    if plan.baseline:
        with under("baseline"):
            _check_recipe(plan.baseline, plan.data, names_positive)


def _check_recipe(recipe: Recipe, data: Dataset, names_positive: bool) -> None:
    per_row = [name for name, value in recipe.fit_params.items() if has_row_values(value, data)]
    for values in recipe.space.examples():
        model = configured(recipe.model, values, 0, 1)
        if recipe.early_stopping:
            _check_stopping(model)
        for part in _parts(model).values():
            if hasattr(part, "outer_cv"):
                raise MlselError(
                    f"A {type(part).__name__} would run a whole study in every fit. Give its estimator and "
                    "its space as a Candidate."
                )
            if recipe.preprocess and isinstance(part, FrozenEstimator) and hasattr(part, "predict"):
                raise MlselError(
                    'preprocess: A FrozenEstimator needs the columns that it was fitted on. Set it to "none".'
                )
            for name in per_row:
                _check_offset(part, name)
            if names_positive:
                _check_threshold(part, data)


def _parts(model: BaseEstimator) -> dict[str, BaseEstimator]:
    """Return the model and each estimator in it, by the path of its parameters."""
    parts = {"": model} | model.get_params()
    return {path: part for path, part in parts.items() if hasattr(part, "fit") and not isinstance(part, type)}


def _check_stopping(model: BaseEstimator) -> None:
    last = model.steps[-1][1] if is_plain_pipeline(model) else model
    if last is not last_step(model)[1]:
        raise MlselError(
            "early_stopping: It is for XGBoost, LightGBM, CatBoost and HistGradientBoosting, alone or as the "
            "last step of one plain Pipeline. Remove it."
        )


def _check_offset(part: BaseEstimator, given: str) -> None:
    """Refuse a value for each row that the predictions would need too."""
    name = given.rpartition("__")[2]
    if has_requests(part):
        aliases = part._metadata_request.fit.requests
        name = next((own for own, alias in aliases.items() if alias == given), name)
    in_predict = hasattr(part, "predict") and name in inspect.signature(part.predict).parameters
    if name in OFFSETS or (in_predict and name != "sample_weight"):
        raise MlselError(
            f'fit_params: "{given}" would be used in fitting and be absent in prediction, so every '
            "prediction would be off. For an exposure, predict the rate: give y / exposure as the target, "
            "and the exposure as sample_weight. Subtract any other offset from y, or make it a feature."
        )


def _check_threshold(part: BaseEstimator, data: Dataset) -> None:
    """Refuse a wrapper whose threshold is, only by scikit-learn's default, for the other class."""
    if data.classes is None:
        return
    if isinstance(part, FixedThresholdClassifier):
        if part.threshold == "auto" or part.pos_label is not None:
            return
        assumed, remedy = data.classes.tolist()[-1], "pos_label={!r}"
    elif isinstance(part, TunedThresholdClassifierCV):
        assumed, remedy = _default_label(part.scoring), "scoring=make_scorer(..., pos_label={!r})"
    else:
        return
    if assumed not in (None, data.positive):
        raise MlselError(
            f'Its {type(part).__name__} takes "{assumed}" for the positive class, but the study\'s is '
            f'"{data.positive}". Say which the threshold is for: give it {remedy.format(data.positive)} or '
            f"{remedy.format(assumed)}."
        )


def _default_label(scoring: Any) -> object:
    """Return the positive class that a scorer assumes, or None if it names one or needs none."""
    try:
        scorer = get_scorer(scoring)
        parameters = inspect.signature(scorer._score_func).parameters
    except (ValueError, AttributeError):  # a wrong name, or a plain function
        return None
    options = scorer._kwargs
    if (
        "pos_label" in options
        or "pos_label" not in parameters
        or options.get("average", "binary") != "binary"
    ):
        return None
    return parameters["pos_label"].default


def frozen_parts(plan: Plan, is_resumed: bool) -> Iterator[Finding]:
    """Set each candidate that holds a FrozenEstimator beside one in which that is fitted again.

    If it does no better, its scores cannot flatter. If it predicts held-out rows as a fit predicts its own
    training rows, it is refused. In between, only the user knows what it was trained on. A study that
    is resumed only gets the warning.
    """
    for name, recipe in plan.recipes.items():
        with under(f"candidates.{name}"):
            is_suspect = [
                _is_suspect(plan, recipe, model, is_resumed) for model in _with_frozen_parts(recipe)
            ]
        if any(is_suspect):
            yield Finding(
                "fitted_candidate",
                f'"{name}" holds a FrozenEstimator, which is never fitted again. If it was trained on any of '
                "these rows, its scores are too good.",
            )


def _with_frozen_parts(recipe: Recipe) -> list[BaseEstimator]:
    """Return one model for each set of frozen estimators that the space can put in."""
    models = {}
    with quiet_optuna():
        for values in recipe.space.examples():
            model = configured(recipe.model, values, 0, 1)
            frozen = tuple(id(part) for part in _parts(model).values() if isinstance(part, FrozenEstimator))
            if frozen:
                models[frozen] = model
    return list(models.values())


def _is_suspect(plan: Plan, recipe: Recipe, model: BaseEstimator, is_resumed: bool) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            frozen = _row_losses(plan, replace(recipe, model=model))["held"]
            fresh = _row_losses(plan, replace(recipe, model=_thawed(model)))
    except Exception:  # it may not be possible to fit it again
        return True
    gains = fresh["held"] - frozen
    if gains.mean() <= 2 * gains.std() / np.sqrt(len(gains)):
        return False
    loss, honest, seen = frozen.mean(), fresh["held"].mean(), fresh["train"].mean()
    if honest > FLATTERING * loss and loss < (honest + seen) / 2 and not is_resumed:
        raise MlselError(
            "Its FrozenEstimator seems to have been trained on these rows: the mean squared error is "
            f"{loss:.3g} on held-out rows, and {honest:.3g} if it is fitted again without them. Give the "
            "estimator without FrozenEstimator. If it never saw these rows, put its output in a column, "
            'and use that as a feature or as baseline={"column": name}.'
        )
    return True


def _thawed(model: BaseEstimator) -> BaseEstimator:
    if isinstance(model, FrozenEstimator):
        return _thawed(model.estimator)
    parts = _parts(model).items()
    frozen = {path: _thawed(part) for path, part in parts if isinstance(part, FrozenEstimator)}
    return clone(model).set_params(**frozen)


def _row_losses(plan: Plan, recipe: Recipe) -> dict[str, Floats]:
    """Return the squared errors of the "train" and the "held" rows of a few splits."""
    stager = Stager(replace(plan, shortcuts=False))
    stager.seeds_numpy = False
    convergence_flag.unconverged = False
    chain = stager.chain("", recipe, Theta.of({}))
    losses: dict[str, list[float]] = {"train": [], "held": []}
    for split in plan.folding.assessed[:MOST_SPLITS]:
        stage = stager.stage(chain, split)
        model = stager.fit_last(chain, stage)
        for part, found in losses.items():
            truth = stage.truth[part]
            found.extend(_squared_errors(truth, ModelResponses(model, partial(stage.copy_of, part), truth)))
        if len(losses["held"]) >= min(ENOUGH_ROWS, len(plan.data)):
            break
    return {part: np.array(found) for part, found in losses.items()}


def _squared_errors(truth: Truth, responses: ModelResponses) -> Floats:
    if responses.has("proba"):
        errors = responses["proba"] - (truth.y[:, None] == truth.classes)
    elif truth.classes is not None:
        errors = responses["prediction"] != truth.y
    else:
        errors = responses["prediction"].astype(float) - truth.y
    return np.asarray(np.square(errors, dtype=float).reshape(len(truth.y), -1).mean(axis=1))
