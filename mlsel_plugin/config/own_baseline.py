"""Check the setting `baseline`, and make its recipe."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from mlsel_plugin.config.candidates import Candidate
from mlsel_plugin.config.recipes import make_recipe
from mlsel_plugin.config.settings import Settings
from mlsel_plugin.data.dataset import Column, Dataset, Inputs
from mlsel_plugin.data.side_columns import side_column
from mlsel_plugin.data.splitting.splits import Folding
from mlsel_plugin.errors import MlselError
from mlsel_plugin.models.preprocessing import as_label
from mlsel_plugin.search.fitting.baseline import CopiedLabel, CopiedNumber, CopiedProbability
from mlsel_plugin.search.plan.plan import Recipe
from mlsel_plugin.search.plan.spaces import Space
from mlsel_plugin.stats.metrics.responses import Floats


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
    numbers = pd.to_numeric(column.astype(object), errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    if data.classes is None:
        model, values, due = CopiedNumber(), numbers, "a finite number"
    else:
        model, values, due = CopiedLabel(data.classes), _class_positions(column, numbers, data), "a class"
        if data.is_binary:
            due += f', or the probability of "{data.positive}",'
            chances = np.where((numbers >= 0) & (numbers <= 1), numbers, np.nan)
            if np.isfinite(chances).sum() > np.isfinite(values).sum():
                model = CopiedProbability(data.classes)
                values = chances if data.positive == data.classes[1] else 1 - chances
    held = np.unique(np.concatenate([split.held for split in folding.assessed_splits]))
    if len(wrong := held[~np.isfinite(values[held])]):
        row = np.delete(np.arange(len(data) + len(data.dropped)), data.dropped)[wrong[0]] + 1
        found = "a gap" if pd.isna(column[wrong[0]]) else f'"{column[wrong[0]]}"'
        raise MlselError(
            f'The column "{name}" must hold {due} in each row that is held out, and data row {row} has '
            f"{found}. Mend or remove that row."
        )
    return Recipe(model, Space.of(None), column=pd.Series(values, name=name))


def _class_positions(column: pd.Series, numbers: Floats, data: Dataset) -> Floats:
    """Return the position of each value among the classes, or NaN where it is none of them."""
    assert data.classes is not None
    if data.classes.dtype.kind == "U":
        found = pd.Index(data.classes).get_indexer(column.astype(object).map(as_label))
    else:
        found = pd.Index(data.classes.astype(float)).get_indexer(numbers)
    return np.where((found < 0) | column.isna(), np.nan, found)
