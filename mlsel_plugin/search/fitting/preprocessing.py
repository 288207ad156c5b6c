"""Give automatic preprocessing its place in a model.

It stands in front, since most of scikit-learn's steps need numbers without gaps. But a step that reads the
values themselves, as the user's own code does, must get the table as it was given. Then it follows that step.
"""

from collections import defaultdict
from collections.abc import Callable

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import Binarizer, FunctionTransformer, OneHotEncoder, OrdinalEncoder, TargetEncoder

from mlsel_plugin.data.dataset import Dataset, Rows
from mlsel_plugin.errors import MlselError
from mlsel_plugin.models.enriching import FOLDS, Masks, shuffled_folds
from mlsel_plugin.models.preprocessing import Preprocessor, kind_of
from mlsel_plugin.search.plan.estimators import SKIPPED, configured
from mlsel_plugin.search.plan.spaces import Space

PREPROCESS = "mlsel_preprocess"  # the name of its step
PASSED_ON = ("passthrough", "drop")
ENCODERS = (OneHotEncoder, OrdinalEncoder, TargetEncoder)
NO_PLACE = (
    'preprocess: "auto" comes after your own steps, so it has no place where those are in one of several '
    'models, or in a model that the space swaps in. Set it to "none", and give each model its steps.'
)


def after_own_steps(
    model: BaseEstimator, space: Space, table: pd.DataFrame | None, style_for: Callable[[BaseEstimator], str]
) -> BaseEstimator:
    """Return the model with automatic preprocessing as a step, unless that can stand in front of it."""
    examples = list(space.examples())
    places = [_place(configured(model, values, 0, 1), table) for values in examples]
    path, position = max(filter(None, places), default=(None, 0))
    if path is None:
        return model
    if any(path.startswith(f"{name}__") for values in examples for name in values):
        raise MlselError(NO_PLACE)
    model = clone(model)
    pipeline = model.get_params()[path.removesuffix("__")] if path else model
    before, after = pipeline.steps[:position], pipeline.steps[position:]
    style = style_for(after[0][1]) if len(after) == 1 else "standard"
    pipeline.steps = [*before, (PREPROCESS, Preprocessor(style)), *after]
    return model


def holds_preprocessing(model: BaseEstimator) -> bool:
    """Return whether automatic preprocessing is a step somewhere in the model."""
    return any(name.endswith(PREPROCESS) for name in model.get_params())


def preprocessor_for(model: BaseEstimator, style: str) -> Preprocessor:
    """Return the preprocessing in front of a model. It makes a DataFrame if that picks columns by name."""
    picker = _first_picker(model)
    if picker is None or not _picks_by_name(picker):
        return Preprocessor(style)
    # A column that the user gives to a step of their own is that step's to encode.
    own = [
        name for _, step, columns in picker.transformers if step not in PASSED_ON for name in _names(columns)
    ]
    return Preprocessor(style, as_table=True, unencoded=tuple(own))


def check_extra(model: BaseEstimator, space: Space, table: pd.DataFrame | None, extra: str) -> None:
    """Refuse preprocessing that adds columns, if the model's own steps must see the table's."""
    for values in space.examples():
        example = configured(model, values, 0, 1)
        if _place(example, table) or _first_picker(example):
            raise MlselError(
                f'preprocess: "{extra}" adds columns in front of the model, whose own steps read those of '
                'the table. Set it to "auto".'
            )


def encoding_folds(data: Dataset, rows: Rows) -> Masks:
    """Return the folds in which training rows are encoded: by other groups, and by earlier times."""
    if data.time is None:
        return shuffled_folds(rows if data.clusters is None else data.clusters[rows])
    times = data.time[rows]
    period = np.searchsorted(np.sort(times), times) * FOLDS // len(rows)
    by_time = [(period < each, period == each) for each in np.unique(period)]
    if data.groups is None:
        return by_time
    by_group = shuffled_folds(data.groups[rows], FOLDS // 2)
    return [(past & others, present & own) for past, present in by_time for others, own in by_group]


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


def _place(model: BaseEstimator, table: pd.DataFrame | None, path: str = "") -> tuple[str, int] | None:
    """Return the prefix of the pipeline that takes the preprocessing, and its position among the steps."""
    if not isinstance(model, Pipeline):
        members = _members(model)
        places = [_place(member, table, f"{path}{name}__") for name, member in members.items()]
        if len(places) > 1 and any(places):
            raise MlselError(NO_PLACE)
        return places[0] if places else None
    *leading, (name, last) = model.steps
    in_last = _place(last, None if leading else table, f"{path}{name}__")
    if in_last:
        return in_last
    position = _count_own([step for _, step in leading], table)
    # With transform_input, the rows in fit_params go through the pipeline's steps, and through no others.
    return (path, position) if position or model.transform_input else None


def _members(model: BaseEstimator) -> dict[str, BaseEstimator]:
    """Return the models to which a wrapper or an ensemble passes its rows."""
    if not isinstance(model, BaseEstimator) or isinstance(model, FrozenEstimator):
        return {}
    return {
        name: part
        for name, part in model.get_params().items()
        if "__" not in name and name != "final_estimator" and hasattr(part, "predict")
    }


def _count_own(steps: list[BaseEstimator], table: pd.DataFrame | None) -> int:
    """Return how many of a pipeline's leading steps come before automatic preprocessing."""
    count, is_own = 0, False
    for number, step in enumerate(steps, 1):
        if step in SKIPPED:
            continue
        takes_labels = isinstance(step, (ColumnTransformer, *ENCODERS))
        is_misled = table is not None and _would_be_misled(step, table)
        is_own = _reads_values(step) or is_misled or (is_own and takes_labels)
        if is_own:
            count = number
        table = None  # only the first step gets the table itself
    return count


def _reads_values(step: BaseEstimator) -> bool:
    """Return whether a step is, or holds, code that may rely on the columns' names or units."""
    if isinstance(step, str | None):
        return False
    if isinstance(step, Pipeline):
        return any(_reads_values(part) for _, part in step.steps)
    if isinstance(step, FeatureUnion):
        return any(_reads_values(part) for _, part in step.transformer_list)
    if isinstance(step, ColumnTransformer):
        return _reads_values(step.remainder) or any(_reads_values(part) for _, part, _ in step.transformers)
    if type(step) is FunctionTransformer:
        return step.func is not None
    is_known = type(step).__module__.startswith(("sklearn.", "imblearn.", "mlsel_plugin.models.kernels"))
    return not is_known or isinstance(step, Binarizer | FrozenEstimator)


def _would_be_misled(first: BaseEstimator, table: pd.DataFrame) -> bool:
    """Return whether automatic preprocessing would do a first step's work, or move the columns it picks."""
    is_numeric = all(kind_of(column) == "number" for _, column in table.items())
    if isinstance(first, ColumnTransformer):
        return not is_numeric and not _picks_by_name(first)
    if type(first).__module__.startswith("sklearn.impute."):
        return is_numeric and bool(table.isna().any(axis=None))
    return isinstance(first, ENCODERS)


def _picks_by_name(picker: ColumnTransformer) -> bool:
    return any(
        _names(columns) or isinstance(columns, make_column_selector) for _, _, columns in picker.transformers
    )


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
