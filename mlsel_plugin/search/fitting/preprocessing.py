"""Let a `ColumnTransformer` pick columns by name behind automatic preprocessing."""

from collections import defaultdict

from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.pipeline import Pipeline

from mlsel_plugin.models.preprocessing import Preprocessor
from mlsel_plugin.search.plan.estimators import SKIPPED

PASSED_ON = ("passthrough", "drop")


def preprocessor_for(model: BaseEstimator, style: str) -> Preprocessor:
    """Return the preprocessing for a model. It makes a DataFrame only if the model picks columns by name."""
    picker = _first_picker(model)
    entries = picker.transformers if picker else []
    if not any(_names(columns) or isinstance(columns, make_column_selector) for _, _, columns in entries):
        return Preprocessor(style)
    # A column that the user gives to a step of their own is that step's to encode.
    own = [name for _, step, columns in entries if step not in PASSED_ON for name in _names(columns)]
    return Preprocessor(style, as_table=True, unencoded=tuple(own))


def pass_on_encoded(step: BaseEstimator, fitted: Preprocessor) -> None:
    """Where an unfitted step passes on or drops a column, make it do so with all that was made of it."""
    picker = _first_picker(step)
    if picker is None:
        return
    made_of = defaultdict(list)
    for made, source in fitted.sources().items():
        made_of[source].append(made)
    entries = []
    for name, transformer, columns in picker.transformers:
        if transformer in PASSED_ON and _names(columns):
            columns = [made for column in _names(columns) for made in made_of.get(column, [column])]
        entries.append((name, transformer, columns))
    picker.transformers = entries


def _first_picker(model: BaseEstimator) -> ColumnTransformer | None:
    """The ColumnTransformer that is the first to get the model's rows, if there is one."""
    while model is not None and not isinstance(model, ColumnTransformer):
        if isinstance(model, Pipeline):
            model = next((step for _, step in model.steps if step not in SKIPPED), None)
        else:
            params = getattr(model, "__dict__", {})
            model = params.get("estimator", params.get("regressor"))
    return model


def _names(columns: object) -> list[str]:
    if isinstance(columns, str):
        return [columns]
    return [name for name in columns if isinstance(name, str)] if hasattr(columns, "__iter__") else []
