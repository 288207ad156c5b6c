"""Refuse, before any fit, the combinations that have no meaning."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from mlsel_plugin.config.feature_sets import in_use
from mlsel_plugin.config.recipes import tags_of
from mlsel_plugin.config.settings import Settings
from mlsel_plugin.data.files.typed_columns import check_finite
from mlsel_plugin.data.leaks import Finding
from mlsel_plugin.data.splitting.splits import held_group
from mlsel_plugin.data.text import count, listed
from mlsel_plugin.errors import MlselError, at, under
from mlsel_plugin.models.functions import is_function
from mlsel_plugin.search.plan.estimators import can_stop_early, configured, last_step, library
from mlsel_plugin.search.plan.plan import Plan, Recipe
from mlsel_plugin.search.pruning import can_prune
from mlsel_plugin.search.step_pruning import prunes_by_step
from mlsel_plugin.stats.metrics.built_in import Metric
from mlsel_plugin.stats.metrics.responses import Truth, gives
from mlsel_plugin.stats.metrics.scorers import takes_weights

TASKS = {"regressor": "regression", "classifier": "classification"}
FEWEST_OF_A_CLASS = 10
MOST_NAMED = 5
# These may drop, replace or ignore an infinite feature.
OPEN_TO_INFINITY = {
    "ColumnTransformer", "DummyClassifier", "DummyRegressor", "FeatureUnion", "FunctionTransformer",
    "SimpleImputer",
}  # fmt: skip


def example_models(recipe: Recipe) -> list[Any]:
    """Return a few configured models that between them have every kind of choice in the space."""
    return [configured(recipe.model, values, 0, 1) for values in recipe.space.examples()]


def task_of(model: Any) -> str | None:
    """Return "regression" or "classification", if the model says which it is for."""
    tags = tags_of(model)
    return TASKS.get(tags.estimator_type) if tags else None


def check_plan(plan: Plan, examples: dict[str, list[Any]]) -> None:
    """Refuse a plan whose metrics, models and options do not fit each other or the data."""
    if not all(_may_take_infinity(model) for models in examples.values() for model in models):
        check_finite(in_use(plan))
    for metric in plan.metrics:
        with at("metric" if metric is plan.metric else "metrics"):
            _check_metric(plan, metric)
    for name, recipe in plan.recipes.items():
        with under(f"candidates.{name}"):
            for model in examples[name]:
                _check_model(plan, recipe, model)
            if plan.rule == "one_se" and (recipe.most_trials or recipe.trials) > 1 and not recipe.complexity:
                raise MlselError('The rule "one_se" needs to know which θ is simpler. Give it a complexity.')
    _check_baseline(plan)
    folding = plan.folding
    data = plan.data
    if plan.rule == "one_se" and len(folding.inner[folding.delivering]) < 2:
        raise MlselError('rule: "one_se" needs at least two inner splits for a standard error. Use folds.')
    if plan.oracle and not folding.outer:
        raise MlselError(
            "oracle: It scores each θ on test rows, and this protocol has none. Set a test fraction."
        )
    if plan.permutations and data.time is not None:
        raise MlselError("permutations: Rows in time order cannot be shuffled for a test. Set it to 0.")
    if data.weights is not None and not all(data.weights[split.held].any() for _, _, split in folding):
        raise MlselError("sample_weight: All held-out rows of a split weigh 0. Remove the rows of weight 0.")


def check_positive(plan: Plan, settings: Settings) -> None:
    """Ask which class is positive, if that changes the result and the labels do not say it."""
    data = plan.data
    if data.classes is None or not data.positive_is_assumed or data.positive == 1:  # as in scikit-learn
        return
    reasons = [f'"{metric.name}"' for metric in plan.metrics if metric.needs_positive]
    if plan.costs and "fp" in settings.costs:
        reasons.append("fp and fn")
    if settings.recorded()["threshold"] is not None:
        reasons.append("the threshold")
    if reasons:
        choices = " or ".join(f'"{label}"' for label in data.classes.tolist())
        raise MlselError(
            f"positive: Which class is the positive one? It matters for {listed(reasons)}. Set positive "
            f"(data.positive in a study file, pos_label in a scorer) to {choices}."
        )


def idle_pruner(plan: Plan) -> Iterator[Finding]:
    """Warn of a pruner that can stop no trial. The result is right, so the study goes on."""
    if any(prunes_by_step(plan, recipe) for recipe in plan.recipes.values()):
        return
    splits = max(map(len, plan.folding.inner.values()))
    trials = max(recipe.most_trials or recipe.trials for recipe in plan.recipes.values())
    if plan.pruner and not can_prune(plan.pruner, splits, trials, plan.batch):
        yield Finding(
            "idle_pruner",
            f"With {count(splits, 'inner split')} and these trials, the pruner can never stop a trial. "
            "Remove it, let it start sooner, or use more inner folds or trials.",
        )


def rare_classes(plan: Plan) -> Iterator[Finding]:
    """Warn of classes that have too few rows."""
    data = plan.data
    if data.classes is not None and data.codes is not None:
        sizes = np.bincount(data.codes)
        rare = [
            f'"{data.classes[k]}" ({count(int(sizes[k]), "row")})'
            for k in np.flatnonzero(sizes < FEWEST_OF_A_CLASS)
        ]
        if len(rare) > MOST_NAMED:
            rare = [*rare[:MOST_NAMED], "..."]
        if rare:
            yield Finding(
                "rare_class",
                f"Too rare a class for a sound interval: {', '.join(rare)}. "
                "Some folds may lack it. Collect more rows of it, or merge it with another.",
            )


def check_weights_count(plan: Plan) -> None:
    """Refuse weights that would cancel in the estimate, which is a mean over splits."""
    weights = plan.data.weights
    splits = plan.folding.assessed_splits
    if weights is None or len(splits) < 2:
        return
    by_split = [weights[split.held] for split in splits]
    if np.ptp(np.concatenate(by_split)) and not any(map(np.ptp, by_split)):
        raise MlselError(
            "sample_weight: The rows that a split holds out all weigh the same, as under leave-one-out, so "
            "the weights would cancel in the estimate. Use fewer folds, or no weights."
        )


def _check_baseline(plan: Plan) -> None:
    baseline = plan.baseline
    if baseline and baseline.column is None:
        with under("baseline"):
            _check_model(replace(plan, final="refit"), baseline, example_models(baseline)[0])
    elif baseline:
        for metric in plan.metrics:
            if not _can_be_scored(baseline.model, metric, plan):
                raise MlselError(
                    f'baseline: The column holds labels, and "{metric.name}" needs probabilities. Use a '
                    'metric such as "accuracy", or give a column of probabilities.'
                )


def _can_be_scored(model: Any, metric: Metric, plan: Plan) -> bool:
    """Return whether the model gives a response that the metric reads."""
    return not metric.needs or any(gives(model, need, plan.data.classes) for need in metric.needs)


def _check_metric(plan: Plan, metric: Metric) -> None:
    data = plan.data
    name = metric.name
    if metric.task not in (None, data.task):
        remedy = "rmse" if data.task == "regression" else "accuracy"
        raise MlselError(
            f'"{name}" is for {metric.task}, and this is {data.task}. Use one such as "{remedy}".'
        )
    metric.check_targets(Truth(data.y, classes=data.classes, positive=data.positive))
    if plan.postprocessors and metric.scorer:
        raise MlselError(
            f'A threshold or a calibration is learned after the fits, and the scorer "{name}" needs the '
            "model itself. Make that scorer with sklearn.metrics.make_scorer."
        )
    if data.weights is not None and not takes_weights(metric):
        raise MlselError(f'"{name}" takes no sample_weight. Use another metric, or no weights.')
    folding = plan.folding
    if metric is plan.metric:
        splits = [*folding.assessed_splits, *(split for _, _, split in folding)]
    else:  # over several splits it can be given for all their rows at once
        splits = folding.assessed_splits if metric.scorer or len(folding.assessed_splits) == 1 else []
    if metric.needs_rows and any(len(split.held) < 2 for split in splits):
        remedy = "mse" if data.task == "regression" else "accuracy"
        raise MlselError(
            f'"{name}" means nothing on one row, and a split holds out only one, as leave-one-out does. '
            f'Use "{remedy}", or fewer folds.'
        )
    if metric.needs_classes and data.classes is not None:
        for split in splits:
            absent = np.setdiff1d(data.classes, data.y[split.held])
            if len(absent):
                group = held_group(data, split)
                place = "a split holds out" if group is None else f'{data.names["groups"]} "{group}" has'
                raise MlselError(
                    f'"{name}" is undefined where a class is absent, and {place} no "{absent[0]}". Use fewer '
                    'folds, or choose by "log_loss" and list it under metrics.'
                )


def _check_model(plan: Plan, recipe: Recipe, model: Any) -> None:
    last = last_step(model)[1]
    kind = type(last).__name__
    task = task_of(model)
    if task not in (None, plan.data.task):
        raise MlselError(
            f"{kind} is for {task}, and this is {plan.data.task}. Use another model, or set task."
        )
    if not hasattr(model, "predict"):
        raise MlselError(f"{kind} cannot predict. End with a regressor or a classifier.")
    postprocessors = () if recipe is plan.baseline else plan.postprocessors
    if postprocessors and not gives(model, "proba", plan.data.classes):
        _check_scores_will_do(plan, model, kind)
    gets_probabilities = any(each.gives_probabilities for each in postprocessors)
    for metric in plan.metrics:
        if not gets_probabilities and not _can_be_scored(model, metric, plan):
            raise MlselError(
                f'{kind} gives no probabilities, which "{metric.name}" needs. Use another metric, or set '
                "calibrate."
            )
    tags = tags_of(model)
    is_pairwise = tags and tags.input_tags.pairwise
    if plan.analyses and is_pairwise:
        raise MlselError(
            f"{plan.analyses[0].name}: It needs a dense 2-D array of features, and {kind} takes a "
            "precomputed kernel. Remove one of them."
        )
    if plan.final == "average" and (is_pairwise or (task == "classification" and plan.data.y.ndim > 1)):
        raise MlselError(
            'Models of a precomputed kernel, or of several labels, cannot be averaged. Set final to "refit".'
        )
    if plan.data.weights is not None and not _takes_weights(last):
        raise MlselError(f"{kind} takes no sample_weight. Use another model, or no weights.")
    if recipe.early_stopping and (not can_stop_early(last) or type(model).__module__.startswith("imblearn")):
        raise MlselError(
            "early_stopping: It is for XGBoost, LightGBM, CatBoost and HistGradientBoosting, alone or at the "
            "end of scikit-learn's Pipeline. Remove it."
        )


def _check_scores_will_do(plan: Plan, model: Any, kind: str) -> None:
    """Refuse a model without probabilities if the postprocessors cannot do without."""
    if not gives(model, "score", plan.data.classes):
        raise MlselError(
            f"{kind} gives neither probabilities nor scores, which a threshold or a calibration needs. Use "
            "another model."
        )
    if not plan.postprocessors[0].takes_scores:
        other = ', or set threshold to "tune"' if plan.data.is_binary else ""
        raise MlselError(f"{kind} gives no probabilities to decide by. Set calibrate{other}.")


def _takes_weights(model: Any) -> bool:
    if is_function(model) or has_fit_parameter(model, "sample_weight"):
        return True
    passes_on = has_fit_parameter(model, "fit_params") or has_fit_parameter(model, "params")
    inner = getattr(model, "regressor", getattr(model, "estimator", None))
    return bool(passes_on and (inner is None or _takes_weights(inner)))


def _may_take_infinity(model: BaseEstimator) -> bool:
    """Say whether the first step may accept an infinite feature. Most in scikit-learn and mlsel do not."""
    if isinstance(model, Pipeline):
        return _may_take_infinity(model.steps[0][1])
    is_known = type(model).__module__.startswith(("sklearn.", "mlsel_plugin."))
    if not is_known or library(model) or is_function(model) or type(model).__name__ in OPEN_TO_INFINITY:
        return True
    return any(_may_take_infinity(part) for part in model.get_params().values() if hasattr(part, "fit"))
