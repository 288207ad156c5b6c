"""Find the columns that a candidate's `features` and `drop` name."""

from collections.abc import Iterable

import pandas as pd

from mlsel_plugin.config.candidates import Candidate
from mlsel_plugin.data.dataset import Dataset, Inputs
from mlsel_plugin.errors import MlselError, at, suggest
from mlsel_plugin.models.preprocessing import as_frame
from mlsel_plugin.search.plan.plan import Plan


def feature_positions(candidate: Candidate, data: Dataset, is_pairwise: bool) -> tuple[int, ...] | None:
    """Return the positions of a candidate's columns among the features, or None if it uses them all."""
    if candidate.features is None and candidate.drop is None:
        return None
    if is_pairwise or not data.feature_names:
        raise MlselError(
            "features: Columns can be picked from a DataFrame, a 2-D array or a sparse matrix, and not from "
            "a list or a precomputed kernel. Give X as one of those, or remove features and drop."
        )
    everything = tuple(range(len(data.feature_names)))
    with at("features"):
        listed = everything if candidate.features is None else _positions(candidate.features, data)
    with at("drop"):
        dropped = set() if candidate.drop is None else set(_positions(candidate.drop, data))
    kept = tuple(position for position in listed if position not in dropped)
    if not kept:
        raise MlselError("features: No column is left. Give at least one.")
    if len(kept) == len(everything) and kept != everything and not hasattr(data.X, "columns"):
        # The model could not tell rows in its own order from rows in that of X.
        raise MlselError("features: It only changes the order of unnamed columns. Remove it.")
    return None if kept == everything else kept


def in_use(plan: Plan) -> Dataset:
    """Return the data without the features that no candidate uses."""
    sets = [recipe.features for recipe in plan.recipes.values()]
    if None in sets:
        return plan.data
    return plan.data.only(tuple(sorted({position for own in sets for position in own or ()})))


def named_by_baseline(plan: Plan) -> list[str]:
    """Return the columns that the user's baseline is made of, which are thus known when predicting."""
    if plan.baseline is None:
        return []
    if plan.baseline.column is not None:
        return [str(plan.baseline.column.name)]
    return [str(plan.data.feature_names[position]) for position in plan.baseline.features or ()]


def unused_columns(inputs: Inputs, plan: Plan) -> pd.DataFrame | None:
    """Return the table's columns that have no role, and that no candidate uses."""
    used = set(in_use(plan).feature_names)
    names = [name for name in plan.data.feature_names if name not in used]
    if not (names and hasattr(inputs.X, "columns")):
        return inputs.unused
    return pd.concat([as_frame(inputs.X)[names].reset_index(drop=True), inputs.unused], axis=1)


def _positions(given: object, data: Dataset) -> tuple[int, ...]:
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if isinstance(given, set | frozenset):  # its order changes from one process to the next
        return tuple(sorted(_positions(names, data)))
    known = {name: position for position, name in enumerate(data.feature_names)}
    for name in names:
        if pd.api.types.is_bool(name) or not pd.api.types.is_hashable(name):
            raise MlselError(f"{name!r} cannot be used. Give a list of column names.")
        if name not in known and not hasattr(data.X, "columns"):
            raise MlselError(f"X has no column {name!r}. Give positions from 0 to {len(known) - 1}.")
        if name not in known:
            raise MlselError(f'"{name}" is not one of the study\'s features. {suggest(name, known)}')
    return tuple(dict.fromkeys(known[name] for name in names))
