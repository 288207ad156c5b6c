"""Describe all that decides a fit besides its rows and θ, so that fits of different code are never mixed."""

from dataclasses import fields

import pandas as pd

from mlsel_plugin.data.dataset import Dataset
from mlsel_plugin.data.fingerprints import fingerprint
from mlsel_plugin.record.code import code_of, names_a_file
from mlsel_plugin.record.summary import CandidateContent, Contents
from mlsel_plugin.search.plan.jobs import Theta
from mlsel_plugin.search.plan.plan import Plan, Recipe
from mlsel_plugin.search.samplers import quiet_optuna

# The other fields of a recipe say how a θ is fitted.
SEARCH_FIELDS = ("space", "sampler", "trials", "most_trials", "complexity", "first", "is_default")
UNKNOWN = "unread"


def contents_of(plan: Plan) -> Contents:
    """Return the digests of a study's candidates, metrics and column types."""
    everything = code_of(
        [*(_all_of(plan, recipe) for recipe in plan.recipes.values()), plan.baseline and plan.baseline.model]
    )
    return Contents(
        types=fingerprint(_types(plan.data)),
        sklearn_config=fingerprint(plan.sklearn_config),
        postprocessors=fingerprint([repr(each) for each in plan.postprocessors]),
        metrics={each.name: code_of(each.identity if each.source else each) for each in plan.metrics},
        candidates={name: _candidate(recipe) for name, recipe in plan.recipes.items()},
        everything=everything,
    )


def with_own_code(plan: Plan) -> list[str]:
    """Return the candidates whose scores rest on code of the user's own."""
    return [name for name, recipe in plan.recipes.items() if code_of(_all_of(plan, recipe)).own]


def _all_of(plan: Plan, recipe: Recipe) -> list[object]:
    """Return all of the user's objects that a candidate's scores rest on."""
    with quiet_optuna():
        thetas = list(recipe.space.examples())
    return [
        recipe.model,
        recipe.fit_params,
        thetas,
        [metric for metric in plan.metrics if metric.source is None],
    ]


def theta_digest(theta: Theta, recipe: Recipe) -> str:
    """Return a short text that is equal for equal θ. It starts with `UNKNOWN` if that proves nothing."""
    objects = {name: value for name, value in sorted(theta.values.items()) if not _is_plain(value)}
    if not objects:
        return fingerprint([theta.key])
    code = code_of(objects)
    if code.digest is None or (code.own and recipe.version is None):
        return f"{UNKNOWN} {fingerprint([theta.key])}"
    return fingerprint([theta.key, code.digest, code.libraries])


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or (isinstance(value, bool | int | float | str) and not names_a_file(value))


def _candidate(recipe: Recipe) -> CandidateContent:
    parts = [getattr(recipe, each.name) for each in fields(recipe) if each.name not in SEARCH_FIELDS]
    return CandidateContent(**code_of(parts).model_dump(exclude={"values"}), version=recipe.version)


def _types(data: Dataset) -> list[object]:
    """The digests of the data hold its values alone, but a model may see names and types too."""
    types = []
    for name, kind in [] if data.frame is None else data.frame.dtypes.items():
        is_categorical = isinstance(kind, pd.CategoricalDtype)
        types.append((name, [*kind.categories, kind.ordered] if is_categorical else str(kind)))
    return [type(data.X), str(getattr(data.X, "dtype", "")), types, data.y.dtype.kind, data.y.shape]
