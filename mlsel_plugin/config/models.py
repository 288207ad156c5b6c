"""The models of a plan: its candidates, and the user's own baseline."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mlsel_plugin.config.candidates import Candidate, Portfolio
from mlsel_plugin.config.checks import example_models, task_of
from mlsel_plugin.config.feature_sets import feature_positions
from mlsel_plugin.config.metrics import asked_metric, task_of_metric
from mlsel_plugin.config.presets import QUICK, Objective, portfolio
from mlsel_plugin.config.recipes import MOST_BUDGETED_TRIALS, estimator_of, make_recipe
from mlsel_plugin.config.settings import Settings, checked
from mlsel_plugin.data.dataset import Column, Dataset, Inputs, make_dataset
from mlsel_plugin.data.files.typed_columns import check_spellings, check_typed_column
from mlsel_plugin.data.side_columns import side_column
from mlsel_plugin.data.splitting.splits import Folding
from mlsel_plugin.errors import MlselError, under
from mlsel_plugin.models.preprocessing import as_label, encoded_width
from mlsel_plugin.record.formats.presets import FIRST_PORTFOLIO, earlier_preset
from mlsel_plugin.record.predictions import given_positions
from mlsel_plugin.record.summary import Setup
from mlsel_plugin.search.fitting.baseline import CopiedLabel, CopiedNumber, CopiedProbability
from mlsel_plugin.search.plan.plan import Recipe
from mlsel_plugin.search.plan.spaces import Space
from mlsel_plugin.stats.metrics.responses import Array, Floats


def named_candidates(given: Any) -> dict[str, Candidate]:
    """Return the setting `candidates`, with each bare estimator made a Candidate."""
    if given is None:
        return {}
    if not (isinstance(given, Mapping) and given and all(isinstance(name, str) and name for name in given)):
        raise MlselError(
            'candidates: Give at least one, each with a name: {"ridge": Candidate(Ridge(), ...)}.'
        )
    return {name: each if isinstance(each, Candidate) else Candidate(each) for name, each in given.items()}


def task_of_candidates(candidates: dict[str, Candidate]) -> str | None:
    """Return the task of the first candidate that says which it is for."""
    tasks = []
    for name, candidate in candidates.items():
        with under(f"candidates.{name}"):
            tasks.append(task_of(estimator_of(candidate)))
    return next(filter(None, tasks), None)


def default_candidates(
    X: Any, y: Any, preset: str = "quick", *, task: str | None = None, metric: Any = None
) -> dict[str, Candidate]:
    """Return a preset's candidates for this table, as a dict to change or extend.

    A study that has one of them shares its folds and blends, as a preset does.

    Args:
        X: The features, as for `run`.
        y: The target, as for `run`.
        preset: "quick" or "thorough".
        task: "regression" or "classification". By default the target decides.
        metric: The study's metric, if it has a loss of its own to fit, as "poisson" has.

    Example:
        >>> import mlsel_plugin as mlsel
        >>> from sklearn.datasets import load_diabetes
        >>> from sklearn.svm import SVR
        >>> X, y = load_diabetes(return_X_y=True)
        >>> candidates = mlsel.default_candidates(X, y) | {"svr": mlsel.Candidate(SVR(), {"C": [10, 100]})}
        >>> list(candidates)
        ['linear', 'forest', 'boosting', 'svr']
    """
    settings = checked(Settings, {"preset": preset, "task": task, "metric": metric})
    data = make_dataset(Inputs(X, y), task or task_of_metric(settings), None, True)
    return preset_candidates(settings, data, None)


def has_preset(settings: Settings) -> bool:
    """Return whether any of a study's candidates come from a preset."""
    named = named_candidates(settings.candidates).values()
    return settings.preset is not None or any(isinstance(each, Portfolio) for each in named)


def with_preset(settings: Settings, begun: Setup | None) -> Settings:
    """Return the settings in which `preset` is the one that gives candidates, or None."""
    preset = settings.preset
    if settings.candidates is None:
        preset = preset or "quick"
    elif begun and begun.preset_version < FIRST_PORTFOLIO:  # it was not added to named candidates then
        preset = None
    return settings.model_copy(update={"preset": preset})


def preset_candidates(settings: Settings, data: Dataset, begun: Setup | None) -> dict[str, Candidate]:
    """Return the candidates of the preset, fitted for the metric where that has a loss of its own."""
    if settings.preset is None:
        return {}
    metric = None if begun and begun.preset_version <= 1 else asked_metric(settings)
    objective = metric.objective if metric else None
    if begun and begun.preset_version < FIRST_PORTFOLIO:
        return _earlier_candidates(settings.preset, settings, data, objective)
    candidates = portfolio(data, objective)
    wanted = [*QUICK, *(settings.trials if isinstance(settings.trials, dict) else ())]
    if settings.time_budget:  # it leaves out those for which there is no time
        wanted += begun.candidates if begun else candidates
    elif settings.preset == "thorough":
        wanted += candidates
    return {name: each for name, each in candidates.items() if name in wanted}


def _earlier_candidates(
    preset: str, settings: Settings, data: Dataset, objective: Objective | None
) -> dict[str, Candidate]:
    trials = None
    if isinstance(settings.trials, int):
        trials = settings.trials
    elif settings.time_budget:
        trials = MOST_BUDGETED_TRIALS
    entries = earlier_preset(preset, data, trials, objective)
    return {
        name: Portfolio(**each) if "wider" in each else Candidate(**each) for name, each in entries.items()
    }


def recipes_of(
    candidates: dict[str, Candidate], data: Dataset, settings: Settings
) -> tuple[dict[str, Recipe], dict[str, list[Any]]]:
    """Return each candidate's recipe, and a few examples of its models."""
    recipes = {}
    examples = {}
    for name, candidate in candidates.items():
        with under(f"candidates.{name}"):
            recipes[name] = make_recipe(candidate, data, settings)
            examples[name] = example_models(recipes[name])
    return recipes, examples


def check_tables(
    candidates: dict[str, Candidate], data: Dataset, max_width: int, checks_spellings: bool
) -> None:
    """Refuse a candidate's columns if they are unknown, or automatic preprocessing cannot take them."""
    checked_sets = set()
    for name, candidate in candidates.items():
        with under(f"candidates.{name}"):
            columns = feature_positions(candidate, data, is_pairwise=False)
        if candidate.preprocess != "none" and columns not in checked_sets:
            _check_table(data.only(columns), max_width, checks_spellings)
            checked_sets.add(columns)


def _check_table(data: Dataset, most: int, checks_spellings: bool) -> None:
    if data.frame is None:
        return
    for _, column in data.frame.items():
        check_typed_column(column)
        if checks_spellings:
            check_spellings(column)
    width = encoded_width(data.frame)
    if width > most:
        raise MlselError(
            f"Encoded, the table would have up to {width:,} columns, and the limit is {most:,}. Drop some "
            "columns, or raise max_width."
        )


def baseline_recipe(inputs: Inputs, data: Dataset, folding: Folding, settings: Settings) -> Recipe | None:
    """Return the recipe of the user's own baseline, or None if there is none."""
    given = settings.baseline
    if given is None:
        return None
    if isinstance(given, Mapping) and list(given) == ["column"]:
        return column_recipe(given["column"], inputs, data, folding)
    if not (isinstance(given, Candidate) or hasattr(given, "fit")):
        raise MlselError('Give {"column": name} for a column of predictions, or an estimator.')
    recipe = make_recipe(given if isinstance(given, Candidate) else Candidate(given), data, settings)
    if any(recipe.space.examples()):
        raise MlselError("A baseline is not tuned. Fix its parameters, or make it a candidate.")
    return replace(recipe, is_default=False)


def column_recipe(given: Column, inputs: Inputs, data: Dataset, folding: Folding) -> Recipe:
    """Return the recipe that predicts a column: numbers, labels, or the positive class's probability."""
    column = side_column(given, inputs, data)
    name = str(given) if pd.api.types.is_scalar(given) else str(column.name or "baseline")
    if data.y.ndim > 1:
        raise MlselError("One column cannot predict several targets. Give an estimator.")
    model, values = copy_of_column(column, data.classes, data.positive)
    held = np.unique(np.concatenate([split.held for split in folding.assessed_splits]))
    wrong = held[~np.isfinite(values[held])]
    if len(wrong):
        row = given_positions(len(data), data.dropped)[wrong[0]] + 1
        due = "a finite number" if data.classes is None else "a class"
        if data.is_binary:
            due += f', or the probability of "{data.positive}",'
        found = "a gap" if pd.isna(column[wrong[0]]) else f'"{column[wrong[0]]}"'
        raise MlselError(
            f'The column "{name}" must hold {due} in each row that is held out, and data row {row} has '
            f"{found}. Mend or remove that row."
        )
    return Recipe(
        model,
        Space.of(None),
        column=pd.Series(values, name=name),
        is_column_by_name=pd.api.types.is_scalar(given),
    )


def copy_of_column(column: pd.Series, classes: Array | None, positive: Any) -> tuple[Any, Floats]:
    """Return the model that predicts a column, and the column as that model takes it, NaN where unusable."""
    numbers = pd.to_numeric(column.astype(object), errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    if classes is None:
        return CopiedNumber(), numbers
    positions = _class_positions(column, numbers, classes)
    chances = np.where((numbers >= 0) & (numbers <= 1), numbers, np.nan)
    if len(classes) == 2 and np.isfinite(chances).sum() > np.isfinite(positions).sum():
        return CopiedProbability(classes), chances if positive == classes[1] else 1 - chances
    return CopiedLabel(classes), positions


def _class_positions(column: pd.Series, numbers: Floats, classes: Array) -> Floats:
    """Return the position of each value among the classes, or NaN where it is none of them."""
    if classes.dtype.kind == "U":
        found = pd.Index(classes).get_indexer(column.astype(object).map(as_label))
    else:
        found = pd.Index(classes.astype(float)).get_indexer(numbers)
    return np.where((found < 0) | column.isna(), np.nan, found)
