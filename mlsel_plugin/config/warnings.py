"""Warn, before any fit, of candidates that work against the study."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import suppress

from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import get_scorer
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.utils.validation import check_is_fitted

from mlsel_plugin.config.candidates import Candidate
from mlsel_plugin.data.fingerprints import label
from mlsel_plugin.data.leaks import MOST_ROWS, Finding
from mlsel_plugin.data.text import shorten
from mlsel_plugin.errors import MlselError
from mlsel_plugin.models.columns import READ_AS_GAPS
from mlsel_plugin.search.plan.estimators import last_step
from mlsel_plugin.search.plan.plan import Plan, Recipe
from mlsel_plugin.search.plan.spaces import is_distribution, name_of
from mlsel_plugin.search.samplers import quiet_optuna

EVALUATE = "To score a finished model, give mlsel.evaluate rows that it has not seen."


def fitted_candidates(plan: Plan, given: Mapping[str, Candidate | BaseEstimator] | None) -> Iterator[Finding]:
    """Find candidates that were fitted before the study."""
    for name, recipe in plan.recipes.items():
        candidate = (given or {}).get(name)
        if _has_frozen_part(recipe):
            yield Finding(
                "fitted_candidate",
                f'"{name}" holds a FrozenEstimator, which is never fitted again. If it was trained on any of '
                f"these rows, its scores are too good. {EVALUATE}",
            )
        elif _is_fitted(candidate.model if isinstance(candidate, Candidate) else candidate):
            yield Finding(
                "fitted_candidate",
                f'"{name}" is fitted already, and the study fits fresh copies of it. The scores are of its '
                f"settings, not of that model. {EVALUATE}",
            )


def words_like_gaps(plan: Plan) -> Iterator[Finding]:
    """Find columns whose categories pandas.read_csv would merge with their gaps, or with each other."""
    if not hasattr(plan.data.X, "columns"):
        return
    for name, column in plan.data.frame.head(MOST_ROWS).items():
        if column.dtype.kind != "O":
            continue
        labels = {label for label in column.dropna().tolist() if isinstance(label, str)}
        words = [f'"{word}"' for word in sorted(labels & READ_AS_GAPS)]
        if len(kinds := words + (["gaps"] if column.isna().any() else [])) > 1:
            yield Finding(
                "gap_or_category",
                f'The column "{name}" holds {" and ".join(kinds)}, which the model keeps apart, and which '
                "pandas.read_csv makes one. Read new rows with keep_default_na=False, or use mlsel predict.",
            )


def _has_frozen_part(recipe: Recipe) -> bool:
    with quiet_optuna():
        choices = [value for values in recipe.space.examples() for value in values.values()]
    models = [model for model in (recipe.model, *choices) if isinstance(model, BaseEstimator)]
    return any(isinstance(part, FrozenEstimator) for m in models for part in (m, *m.get_params().values()))


def _is_fitted(model: BaseEstimator | str | None) -> bool:
    """A model that needs no fit, or that always says it is fitted, does not count."""
    with suppress(Exception):  # NotFittedError, or whatever a user's class raises
        check_is_fitted(last := last_step(model)[1])
        with suppress(Exception):
            check_is_fitted(clone(last))
            return False
        return True
    return False


SPACES = ("param_grid", "param_distributions", "search_spaces", "space")  # as searches name them
LONGEST_PART = 200


def wrapped_candidates(plan: Plan) -> Iterator[Finding]:
    """Find candidates that hold a search of their own, or a threshold for the other class."""
    for name, recipe in plan.recipes.items():
        with quiet_optuna():
            parts = list(_parts(recipe))
        if search := next(((path, part) for path, part in parts if _space_of(part) is not None), None):
            yield _search_warning(name, *search)
        if plan.data.classes is None or (positive := plan.data.positive) is None:
            continue
        for _, part in parts:
            if (own := _threshold_class(part, plan.data.classes.tolist()[-1])) not in (None, positive):
                yield _threshold_warning(name, part, own, positive)
                break


def _parts(recipe: Recipe) -> Iterator[tuple[str, BaseEstimator]]:
    """Yield each estimator in a candidate, with the path of its parameters, for a few θ."""
    for values in recipe.space.examples():
        model = clone(recipe.model)
        model.set_params(**clone(values, safe=False))
        parts = {"": model} | model.get_params()
        yield from ((path, part) for path, part in parts.items() if isinstance(part, BaseEstimator))


def _space_of(part: BaseEstimator) -> object:
    spaces = [getattr(part, name, None) for name in SPACES] if hasattr(part, "estimator") else []
    return next((space for space in spaces if space is not None), None)


def _search_warning(name: str, path: str, search: BaseEstimator) -> Finding:
    kind, model = type(search).__name__, shorten(str(label(search.estimator)), LONGEST_PART)
    space = shorten(_written(_space_of(search), f"{path}__" if path else ""), LONGEST_PART)
    better = f"Give Candidate({model}, {space})."
    if path:
        better = f'Put {model} in its place at "{path}", and give the candidate the space {space}.'
    if hasattr(search, "outer_cv"):
        raise MlselError(f"candidates.{name}: A {kind} would run a whole study in every fit. {better}")
    return Finding(
        "search_candidate",
        f'"{name}" holds a {kind}, which searches again inside every fit. Its trials are not logged, and its '
        f"folds know nothing of the study's metric, groups or time. {better}",
    )


def _written(value: object, prefix: str = "") -> str:
    """Return a space as it would be written in Python."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f'"{prefix}{key}": {_written(each)}' for key, each in value.items()) + "}"
    if isinstance(value := getattr(value, "tolist", lambda: value)(), list):
        return f"[{', '.join(_written(each, prefix) for each in value)}]"
    if is_distribution(value):
        return name_of(value)
    return repr(value) if isinstance(value, str) else str(label(value))


def _threshold_class(part: BaseEstimator, last_class: object) -> object:
    """Return the class that a wrapper's threshold is for, or None if the class makes no difference."""
    if isinstance(part, FixedThresholdClassifier) and part.threshold != "auto":
        return last_class if part.pos_label is None else part.pos_label
    if not isinstance(part, TunedThresholdClassifierCV):
        return None
    try:
        scorer = get_scorer(part.scoring)
        parameters = inspect.signature(scorer._score_func).parameters.values()
    except (ValueError, AttributeError):  # a wrong name, or a plain function
        return None
    options = {each.name: each.default for each in parameters if each.default is not each.empty}
    options |= scorer._kwargs
    return options.get("pos_label") if options.get("average", "binary") == "binary" else None


def _threshold_warning(name: str, part: BaseEstimator, own: object, positive: object) -> Finding:
    remedy = f"pos_label={positive!r}"
    if isinstance(part, TunedThresholdClassifierCV):
        remedy = f"scoring=make_scorer({get_scorer(part.scoring)._score_func.__name__}, {remedy})"
    return Finding(
        "threshold_class",
        f'"{name}" holds a {type(part).__name__} that takes "{own}" for the positive class, but the study\'s '
        f'is "{positive}". So its threshold is for the other class. Give it {remedy}.',
    )
