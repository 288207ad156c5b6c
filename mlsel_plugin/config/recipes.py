"""Fill in a candidate's defaults, and refuse what could not be fitted."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from difflib import get_close_matches
from numbers import Integral
from typing import Any

from sklearn.base import clone
from sklearn.model_selection import ParameterGrid
from sklearn.utils import get_tags

from mlsel_plugin.config.boosters import BOOSTERS, booster_loss, booster_model, booster_space, without_aliases
from mlsel_plugin.config.built_in import COMPLEXITY, FAMILIES, Family
from mlsel_plugin.config.candidates import Candidate, Portfolio
from mlsel_plugin.config.feature_sets import feature_positions
from mlsel_plugin.config.functions import check_call, for_task, is_training_function
from mlsel_plugin.config.metrics import asked_metric
from mlsel_plugin.config.settings import Settings
from mlsel_plugin.data.dataset import Dataset
from mlsel_plugin.data.text import quoted
from mlsel_plugin.errors import MlselError, at, one_line, suggest, under
from mlsel_plugin.models import categories
from mlsel_plugin.models.enriching import EXTRAS
from mlsel_plugin.models.families import BasisRegressor
from mlsel_plugin.models.functions import FunctionModel, is_function
from mlsel_plugin.models.preprocessing import encoded_width
from mlsel_plugin.search.fitting.preprocessing import after_own_steps, check_extra
from mlsel_plugin.search.plan.estimators import EarlyStopping, last_step, library
from mlsel_plugin.search.plan.plan import Plan, Recipe
from mlsel_plugin.search.plan.spaces import FORMS, Choices, Space
from mlsel_plugin.search.rules import are_numbers, is_size

DEFAULT_TRIALS, MOST_BUDGETED_TRIALS = 30, 1000
NEAR_MISS = 0.88  # a name that is so like a parameter's is a slip, and no alias
SAMPLERS = ("auto", "tpe", "random", "grid")
TREE_MODULES = (
    "sklearn.tree",
    "sklearn.ensemble._forest",
    "sklearn.ensemble._gb",
    "mlsel_plugin.models.boosting",
)


def estimator_of(candidate: Candidate, task: str | None = None) -> Any:
    """Return a candidate's estimator, also where it names a built-in family or is a function.

    A built-in booster serves any task, so without one it has no estimator.
    """
    model = candidate.model
    booster = _booster(candidate)
    if booster:
        stops_early = candidate.early_stopping is not False
        return task and booster_model(booster.name, booster.params, task, stops_early)
    if is_training_function(model):
        return FunctionModel(model)
    if isinstance(model, str) and model not in FAMILIES:
        raise MlselError(f'model: "{model}" is no built-in family. {suggest(model, [*FAMILIES, *BOOSTERS])}')
    if isinstance(model, str | Family):
        return _family(model).model()
    if isinstance(model, type):
        raise MlselError(f"model: {model.__name__} is a class. Give an instance: {model.__name__}().")
    if not (hasattr(model, "fit") and hasattr(model, "get_params")):
        raise MlselError(
            f"model: A {type(model).__name__} is no scikit-learn estimator. Give one, or a function."
        )
    try:
        return clone(model)
    except Exception as error:
        raise MlselError(f"model: It cannot be cloned ({one_line(error)}). Mend its __init__.") from None


def tags_of(model: Any) -> Any:
    """Return a model's scikit-learn tags, or None if it has none."""
    try:
        return get_tags(model)
    except (AttributeError, TypeError, ValueError):  # it is no BaseEstimator, or is unfinished
        return None


def make_recipe(candidate: Candidate, data: Dataset, settings: Settings) -> Recipe:
    """Fill in a candidate's defaults, and check it against the data."""
    model, given = estimator_of(candidate, data.task), candidate.space
    booster = _booster(candidate)
    if candidate.preprocess not in ("auto", "none", *EXTRAS):
        raise MlselError(
            f'preprocess: {candidate.preprocess!r} cannot be used. Give "auto" or "none", or one of '
            f"{quoted(EXTRAS)}."
        )
    if not isinstance(candidate.fit_params or {}, Mapping):
        raise MlselError("fit_params: Give a dict of arguments for fit.")
    fit_params = dict(candidate.fit_params or {})
    stopping = _stopping(candidate.early_stopping, by_default=bool(booster) or _names_stopping_rows(model))
    if is_function(model):
        model = for_task(model, candidate.predict, data)
        check_call(model, fit_params, stopping, data)
    elif candidate.predict is not None:
        raise MlselError("predict: It is only for a training function. Remove it.")
    tags = tags_of(model)
    columns = feature_positions(candidate, data, is_pairwise=bool(tags and tags.input_tags.pairwise))
    data = data.only(columns)
    style = _style(model) if candidate.preprocess == "auto" else None
    if booster:
        if data.y.ndim > 1:
            raise MlselError(f'model: "{booster.name}" predicts one target. Give an estimator for several.')
        metric = asked_metric(settings)
        model.set_params(**booster_loss(booster.name, metric.objective if metric else None, booster.params))
        style = categories.STYLE
        given = booster_space(booster.name, booster.params) if given is None else given
    if isinstance(model, BasisRegressor):
        features = data.X.shape[1] if data.frame is None else encoded_width(data.frame)
        if given is None and isinstance(candidate.model, str | Family):
            given = _family(candidate.model).space(len(data), features)
    with at("space"):
        space = Space.of(given)
        names = _searched_names(model, space)
        if isinstance(model, BasisRegressor):
            _check_design(model, space, len(data), features)
    if candidate.preprocess in EXTRAS and not booster:
        check_extra(model, space, data.frame, candidate.preprocess)
        style = f"{_style(model)}+{candidate.preprocess}"
    wanted = _wanted_trials(candidate, settings)
    first: tuple[dict[str, Any], ...] = ()
    if isinstance(candidate, Portfolio) and settings.sampler == "auto":
        first = tuple(ParameterGrid(candidate.space))
        sampler, trials = "grid", min(len(first), wanted or len(first))
        if candidate.wider and wanted and wanted > len(first):
            sampler, trials, space = "tpe", wanted, Space.of(candidate.wider)
    else:
        sampler, trials = _sampler_and_trials(space, settings.sampler, wanted)
    is_budgeted = settings.time_budget is not None and settings.sampler != "grid"
    complexity = _complexity(candidate, model, space, names)
    return Recipe(
        model,
        space,
        sampler,
        1 if is_budgeted else trials,
        complexity,
        style,
        fit_params,
        stopping,
        is_default=settings.candidates is None or isinstance(candidate, Portfolio),
        first=first,
        most_trials=trials if is_budgeted else None,
        features=columns,
        version=None if candidate.version is None else str(candidate.version),
    )


def with_own_steps_first(plan: Plan) -> Plan:
    """Return the plan in which automatic preprocessing follows the user's own steps."""

    def placed(key: str, recipe: Recipe) -> Recipe:
        if not recipe.preprocess:
            return recipe
        table = plan.data.only(recipe.features).frame
        with under(key):
            return replace(recipe, model=after_own_steps(recipe.model, recipe.space, table, _style))

    recipes = {name: placed(f"candidates.{name}", recipe) for name, recipe in plan.recipes.items()}
    return replace(plan, recipes=recipes, baseline=plan.baseline and placed("baseline", plan.baseline))


def check_names(model: Any, values: Mapping[str, Any]) -> None:
    """Refuse a parameter that the model does not have."""
    model = clone(model)
    # A step that θ swaps brings its own parameters, so the shallow names come first.
    for name in sorted(values, key=lambda name: name.count("__")):
        if name not in model.get_params():
            _check_unlisted(model, name)
        model.set_params(**{name: clone(values[name], safe=False)})


def _check_unlisted(model: Any, name: str) -> None:
    """Some models list only the parameters that were set. Others take aliases, or any name at all."""
    listed = model.get_params()
    owner, prefix = model, ""
    for path in sorted(listed, key=len):
        if name.startswith(f"{path}__") and hasattr(listed[path], "set_params"):
            owner, prefix = listed[path], f"{path}__"
    if is_function(owner):
        return
    own_name = name.removeprefix(prefix)
    arguments = inspect.signature(type(owner)).parameters
    if own_name in arguments:
        return
    takes_any = any(each.kind is each.VAR_KEYWORD for each in arguments.values())
    takes_any = takes_any or library(owner) in ("xgboost", "lightgbm")
    if takes_any and not get_close_matches(own_name, owner.get_params(), cutoff=NEAR_MISS):
        return
    known = [*listed, *(prefix + argument for argument in arguments)]
    raise MlselError(f'{type(owner).__name__} has no parameter "{name}". {suggest(name, known)}')


def _family(model: str | Family) -> Family:
    return Family(model) if isinstance(model, str) else model


def _booster(candidate: Candidate) -> Family | None:
    """Return the built-in booster that a candidate names, if it names one."""
    family = _family(candidate.model) if isinstance(candidate.model, str | Family) else None
    if family is None or family.name not in BOOSTERS:
        return None
    return replace(family, params=without_aliases(family.name, family.params))


def _searched_names(model: Any, space: Space) -> set[str]:
    names: set[str] = set()
    try:
        for values in space.examples():
            check_names(model, values)
            names |= set(values)
    except MlselError:
        raise
    except Exception as error:
        raise MlselError(f"It gives no usable parameters ({one_line(error)}). {FORMS}") from None
    return names


def _check_design(model: BasisRegressor, space: Space, rows: int, features: int) -> None:
    largest = {}
    for name in ("degree", "n_centers"):
        sizes = [value for value in space.values_of(name) if isinstance(value, Integral)]
        if sizes:
            largest[name] = max(sizes)
    try:
        clone(model).set_params(**largest).check_size(rows, features)
    except (ValueError, TypeError) as error:
        raise MlselError(str(error)) from None


def _style(model: Any) -> str:
    if isinstance(model, BasisRegressor):
        return "unscaled"
    tags = tags_of(model)
    if tags and tags.input_tags.positive_only:
        return "positive"
    return "trees" if library(model) or type(model).__module__.startswith(TREE_MODULES) else "standard"


def _wanted_trials(candidate: Candidate, settings: Settings) -> int | None:
    """Return the trials that were asked for. Under a time budget, that is the most."""
    own = candidate.trials
    if own is not None:
        if isinstance(own, bool) or not isinstance(own, Integral) or int(own) < 1:
            raise MlselError(f"trials: {own!r} cannot be used. Give a whole number, 1 or more.")
        return int(own)
    if isinstance(settings.trials, int):
        return settings.trials
    if isinstance(candidate, Portfolio) and not candidate.pays_to_tune:
        return None
    return None if settings.time_budget is None or settings.sampler == "grid" else MOST_BUDGETED_TRIALS


def with_named_trials(candidates: dict[str, Candidate], settings: Settings) -> dict[str, Candidate]:
    """Give each candidate the trials that the setting `trials` has under its name."""
    named = settings.trials if isinstance(settings.trials, dict) else {}
    for name in named:
        if name not in candidates:
            raise MlselError(f'trials: There is no candidate "{name}". {suggest(name, candidates)}')
    return {name: replace(each, trials=named.get(name, each.trials)) for name, each in candidates.items()}


def _sampler_and_trials(space: Space, sampler: Any, trials: int | None) -> tuple[Any, int]:
    size = space.size
    if size == 1:
        return "grid", 1
    if sampler == "grid" and size is None:
        raise MlselError("space: A grid needs lists, or ranges with a step. Give those, or another sampler.")
    if sampler == "grid" and size and trials and trials < size:
        raise MlselError(
            f"The grid has {size:,} points, and trials is {trials}. Raise trials, or leave it out."
        )
    if not trials:
        is_walked = space.is_listed or sampler == "grid"
        trials = size if size and is_walked else DEFAULT_TRIALS
    if sampler in ("auto", "grid"):
        return ("grid", size) if size and size <= trials else ("tpe", trials)
    return sampler, trials


def _complexity(candidate: Candidate, model: Any, space: Space, searched: set[str]) -> tuple[str, ...]:
    given: Any = candidate.complexity
    if given is None:
        return _default_complexity(model, _booster(candidate), searched)
    entries = tuple(map(str, given)) if isinstance(given, list | tuple) else (str(given),)
    for name in (entry.removeprefix("-") for entry in entries):
        if name not in searched:
            raise MlselError(f'complexity: The space has no "{name}". {suggest(name, sorted(searched))}')
        if space.function:
            has_order = all(is_size(values.get(name)) for values in space.examples())
        else:
            is_listed = all(isinstance(each, Choices) for each in space.dimensions(name))
            has_order = is_listed or are_numbers(space.values_of(name))
        if not has_order:
            raise MlselError(
                f'complexity: The values of "{name}" have no order. Give numbers, or lists alone.'
            )
    return entries


def _default_complexity(model: Any, booster: Family | None, searched: set[str]) -> tuple[str, ...]:
    prefix, last = last_step(model)
    entries = []
    for entry in BOOSTERS[booster.name].complexity if booster else COMPLEXITY.get(type(last), ()):
        sign = "-" if entry.startswith("-") else ""
        name = prefix + entry.removeprefix("-")
        if name in searched:
            entries.append(sign + name)
    return tuple(entries)


def _names_stopping_rows(model: Any) -> bool:
    return is_function(model) and bool(model.takes("X_val") or model.takes("y_val"))


def _stopping(given: Any, by_default: bool) -> EarlyStopping | None:
    if given is None:
        given = by_default
    if isinstance(given, bool):
        return EarlyStopping() if given else None
    options = given
    if not isinstance(given, Mapping):
        options = {"rounds": given} if isinstance(given, int) else {"fraction": given}
    if set(options) <= {"fraction", "rounds"}:
        stopping = EarlyStopping(**options)
        has_share = isinstance(stopping.fraction, float) and 0 < stopping.fraction < 1
        if has_share and isinstance(stopping.rounds, int) and stopping.rounds > 0:
            return stopping
    raise MlselError(
        f"early_stopping: {given!r} cannot be used. Give true, or {{fraction: 0.1, rounds: 20}}."
    )
